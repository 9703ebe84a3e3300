"""Training the lips model, which drives the built-in engine."""
