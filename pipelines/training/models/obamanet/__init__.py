"""Training ObamaNet on one speaker."""
