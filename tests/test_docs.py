"""The manual agrees with the code: its reference is current, its links resolve and its commands parse."""

import argparse
import re
import shlex
from pathlib import Path

import pytest

from tests.command_reference import REFERENCE, describe_command, root_parser, subcommands, updated_reference

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "lipsync_models/shipped/README.md", *MANUAL]
MAX_MANUAL_PAGES = 16
FENCED_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
INDENTED_BLOCK = re.compile(r"(?<=\n\n)(?:    .*\n)+")
# Hidden files such as infra/.env are left out, because the reader creates them.
SOURCE_PATH = re.compile(r"\b(?:benchmarks|infra|jobs|lipsync_models|pipelines|tests)/\w[\w/.-]*\w")

each_page = pytest.mark.parametrize("page", PAGES, ids=[str(page.relative_to(ROOT)) for page in PAGES])


@pytest.fixture(scope="module")
def parser():
    return root_parser()


def prose(page):
    return FENCED_BLOCK.sub("", page.read_text())


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(text):
    """Return the arguments of each lipsync command in a text's code blocks, including Ray jobs."""
    blocks = FENCED_BLOCK.findall(text) + INDENTED_BLOCK.findall(FENCED_BLOCK.sub("", text))
    commands = []
    for line in "\n".join(blocks).replace("\\\n", " ").splitlines():
        if line.startswith(("kubectl", "aws")):  # here lipsync is the name of a namespace or a policy
            continue
        if match := re.search(r"(?:(?:^|\s|bin/)lipsync |job jobs\.)(.*)", line):
            arguments = match[1]
            if arguments.count('"') % 2:  # the whole command is inside a quoted argument
                arguments = arguments.removesuffix('"')
            name, *rest = shlex.split(arguments, comments=True)
            commands.append([name.replace("_", "-"), *rest])
    return commands


def test_the_reference_lists_the_current_commands():
    assert REFERENCE.read_text() == updated_reference(), "docs/reference.md is out of date; run `make docs`"


def test_nested_commands_get_sections_and_their_shared_options_are_listed_once():
    tool = argparse.ArgumentParser()
    models = tool.add_subparsers().add_parser("train").add_subparsers()
    for name in ("expert", "voice"):
        model = models.add_parser(name)
        model.add_argument("--steps", metavar="N", default=3, help="default: %(default)s")
        model.add_argument(f"--{name}-size", choices=["s", "l"], required=True)
    text = "\n".join(describe_command(tool, "tool"))
    assert text.count("| `--steps N` | default: 3 |") == 1
    assert r"| `--voice-size s\|l` | **required** |" in text.partition("#### tool train voice")[2]


def test_the_reference_lists_every_environment_variable():
    variables = set()
    for folder in ("jobs", "pipelines", "lipsync_models", "benchmarks"):
        for path in (ROOT / folder).rglob("*.py"):
            variables.update(re.findall(r"\bLIPSYNC_[A-Z_]+", path.read_text()))
    assert variables
    assert variables <= set(re.findall(r"^\| `(LIPSYNC_\w+)`", REFERENCE.read_text(), re.MULTILINE))


def test_the_manual_is_short_and_the_readme_links_to_every_page():
    assert len(MANUAL) <= MAX_MANUAL_PAGES
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"({page.relative_to(ROOT)})" not in readme] == []


@each_page
def test_relative_links_and_their_anchors_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@each_page
def test_the_source_files_that_a_page_names_exist(page):
    paths = SOURCE_PATH.findall(page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_commands_are_found_in_every_form_that_the_manual_uses():
    text = """Example:

    .venv/bin/lipsync score a.mp4  # a comment

```sh
$ lipsync dub --text "Good morning." \\
    --label
job jobs.dub_catalog all.csv
ray exec cluster.yaml "RAY_ADDRESS=auto lipsync inspect data"
kubectl -n lipsync get rayjob
```
"""
    assert command_lines(text) == [
        ["dub", "--text", "Good morning.", "--label"],
        ["dub-catalog", "all.csv"],
        ["inspect", "data"],
        ["score", "a.mp4"],
    ]


@each_page
def test_command_lines_parse(page, parser):
    for arguments in command_lines(page.read_text()):
        try:
            parser.parse_args(arguments)
        except SystemExit as stop:
            assert stop.code == 0, f"this does not parse: lipsync {shlex.join(arguments)}"  # --help gives 0


@each_page
def test_commands_that_sentences_mention_exist_and_have_those_options(page, parser):
    """A sentence gives only part of a command, so its required arguments may be missing."""
    for mention in re.findall(r"`lipsync ([a-z][^`]*)`", prose(page)):
        name, *words = mention.split()
        assert name in subcommands(parser), mention
        command = subcommands(parser)[name]
        if words:
            command = subcommands(command).get(words[0], command)
        options = {word for word in words if word.startswith("--")}
        assert options <= set(command._option_string_actions), mention
