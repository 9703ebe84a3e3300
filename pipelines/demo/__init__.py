"""The `demo` command, which runs the whole chain briefly."""
