"""Protecting users' own files in the folders that lipsync writes to.

Each command names the files that it will write, with a test that recognises its own earlier output. A file
that fails its test is never replaced: the command is refused instead.
"""

from collections.abc import Callable, Mapping

from pipelines.errors import UnusableFile
from pipelines.storage.files import exists, is_folder, open_file
from pipelines.storage.locations import join

IsOurs = Callable[[str], bool]
"""Takes the location of a file that exists, and returns whether lipsync wrote it."""


def check_output_folder(folder: str, outputs: Mapping[str, IsOurs], option: str = "--out") -> None:
    """Refuse a folder that is really a file, or that holds someone else's file under an output's name."""
    if exists(folder) and not is_folder(folder):
        raise UnusableFile(folder, "is a file, not a folder")
    for name, is_ours in outputs.items():
        check_output_file(join(folder, name), is_ours, option)


def check_output_file(location: str, is_ours: IsOurs, option: str) -> None:
    """Refuse to replace a file that lipsync did not write. `option` is how the user chose the location."""
    if exists(location) and not is_ours(location):
        raise UnusableFile(
            location,
            "was not written by this command, or is from a later lipsync",
            f"move it, or choose another {option}",
        )


def is_our_page(kind: str, location: str) -> bool:
    """Return whether there is an HTML page here that `utils.pages.render` made, of this kind."""
    if not exists(location):
        return False
    with open_file(location, block_size=2**18) as file:
        return f'<meta name="generator" content="lipsync-{kind}">'.encode() in file.read(1024)
