"""Generates the commands in docs/reference.md from the real argument parsers. `make docs` runs it.

The text is built from the parsers' actions and not from argparse's help formatter, whose layout depends on
the terminal's width and on the version of Python.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

from jobs import cli, command

REFERENCE = Path(__file__).parents[1] / "docs/reference.md"
_BEGIN = "<!-- BEGIN COMMANDS: `make docs` generates this part from the argument parsers. Do not edit it. -->"
_END = "<!-- END COMMANDS -->"


def root_parser() -> argparse.ArgumentParser:
    """Return the parser that `lipsync` builds, without running a command."""
    with mock.patch.object(command, "execute") as execute:
        cli.main([])
    return execute.call_args.args[0]


def subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    """Return a parser's sub-parsers by name."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return dict(action.choices)
    return {}


def updated_reference() -> str:
    """Return the text of the reference page, with its commands generated afresh."""
    before, rest = REFERENCE.read_text().split(_BEGIN)
    _, after = rest.split(_END)
    commands = "\n\n".join(describe_command(root_parser(), "lipsync"))
    return f"{before}{_BEGIN}\n\n{commands}\n\n{_END}{after}"


def describe_command(
    parser: argparse.ArgumentParser, name: str, listed_above: Sequence[str] = ()
) -> Iterator[str]:
    """Yield the Markdown paragraphs for a command and its sub-commands.

    An option that all sub-commands share is listed once, under their parent. `listed_above` holds the table
    rows that the command's ancestors have already listed.
    """
    if depth := name.count(" "):
        yield f"{'#' * (depth + 2)} {name}"
        if parser.description:
            yield " ".join(parser.description.split())
    children = subcommands(parser)
    rows = [row for row in _shared_rows(parser) if row not in listed_above]
    if children:
        links = [f"[`{child}`](#{name.replace(' ', '-')}-{child})" for child in children]
        yield f"`{name}` is followed by one of {', '.join(links)}."
    if rows:
        heading = "Shared option" if children else "Argument"
        yield "\n".join([f"| {heading} | Description |", "| --- | --- |", *rows])
    for child_name, child in children.items():
        yield from describe_command(child, f"{name} {child_name}", [*listed_above, *rows])


def _shared_rows(parser: argparse.ArgumentParser) -> list[str]:
    """Return the table rows of a parser's own arguments, and of those that all its sub-commands have."""
    skipped = (argparse._HelpAction, argparse._SubParsersAction)
    rows = []
    for action in parser._actions:
        if not isinstance(action, skipped) and action.help != argparse.SUPPRESS:
            cells = [f"`{_syntax(action)}`", _description(parser, action)]
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    if children := [_shared_rows(child) for child in subcommands(parser).values()]:
        rows += [row for row in children[0] if row not in rows and all(row in child for child in children)]
    return rows


def _syntax(action: argparse.Action) -> str:
    """Return an argument as it is typed, such as `--label [TEXT]`."""
    if action.metavar:
        value = action.metavar
    elif action.choices:
        value = "|".join(map(str, action.choices))
    else:
        value = action.dest.upper()

    if action.nargs == 0:
        values = ""
    elif isinstance(value, tuple):
        values = " ".join(value)
    elif isinstance(action.nargs, int):
        values = " ".join([value] * action.nargs)
    else:
        values = {None: value, "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}[action.nargs]
    return f"{', '.join(action.option_strings)} {values}".strip()


def _description(parser: argparse.ArgumentParser, action: argparse.Action) -> str:
    """Return an argument's help, with its default filled in and with any rule about giving it."""
    if isinstance(action, argparse._VersionAction):
        return f"print the version; give it directly after `{parser.prog}`"
    notes = []
    if action.help:
        notes.append(" ".join((action.help % vars(action)).split()).rstrip("."))
    if action.required and action.option_strings:
        notes.append("**required**")
    for group in parser._mutually_exclusive_groups:
        if action in group._group_actions:
            options = ", ".join(f"`{member.option_strings[0]}`" for member in group._group_actions)
            count = "exactly" if group.required else "at most"
            notes.append(f"give {count} one of {options}")
    return "; ".join(notes)


if __name__ == "__main__":
    REFERENCE.write_text(updated_reference())
