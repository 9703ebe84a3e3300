"""One training loop on Ray Train and DeepSpeed, and what each model brings to it."""
