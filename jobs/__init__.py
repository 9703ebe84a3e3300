"""Commands: each module parses its arguments, calls a pipeline and prints."""
