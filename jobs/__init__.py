"""The commands. Each module has `add_arguments`, and a `run` that calls a pipeline and prints.

`cli` lists the commands, and `command` holds what they share.
"""
