"""Writing the folder that viewers get: the clips, and the page on which they rate them.

The key is stored first and the page last, so that a rerun can finish an interrupted folder. The page's
script is inline, because mail servers refuse archives that contain a .js file.
"""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipelines import storage
from pipelines.errors import UnusableFile, one_line
from pipelines.evaluation.study.exports import EXPORT_FORMAT, EXPORT_VERSION
from pipelines.evaluation.study.key import BlindedPair, StudyKey, find_or_create_key, key_location, store_key
from pipelines.evaluation.study.selection import StudySelection, study_fingerprint
from pipelines.media.preview import write_preview
from pipelines.media.video import Video
from pipelines.storage import guard
from pipelines.utils import pages
from pipelines.utils.progress import progress_bar, with_progress
from pipelines.utils.scratch import scratch_folder

_PAGE_FILE = "index.html"
_SYNTHETIC_TAG = "Synthetic: sound replaced, and lips perhaps redrawn, by lipsync"  # the same in every clip
_MAX_CLIP_SECONDS = 30


@dataclass(frozen=True)
class WrittenStudy:
    """What `write_study` wrote."""

    key_location: str
    page_location: str
    pairs: list[BlindedPair]
    failures: list[str]
    """The error of each selected pair that is not on the page."""


def write_study(evaluation: str, selection: StudySelection, folder: str) -> WrittenStudy:
    """Write a study to `folder`, and its key to the evaluation's folder. Existing clips are kept."""
    key = find_or_create_key(evaluation, selection, study_fingerprint(evaluation, selection))
    key_file = key_location(evaluation, key.study)
    if storage.resolved(key_file).startswith(storage.join(storage.resolved(folder), "")):
        raise UnusableFile(folder, "would show viewers the key", "choose another --out")
    existing = [name for name in storage.list_files(folder) if not Path(name).name.startswith(".")]
    _check_folder(folder, existing, key)
    store_key(evaluation, key)
    shown = {}
    failures = []
    with progress_bar("Encoding", len(key.pairs), "pairs") as bar:
        for name, pair in with_progress(key.pairs.items(), bar):
            # Clips are written in the order of their blinded names, or their dates would reveal the systems.
            missing = [clip for clip in sorted(pair.clips) if _clip_path(clip) not in existing]
            with scratch_folder() as scratch:
                try:
                    _encode_clips(evaluation, pair, missing, scratch)
                except UnusableFile as error:
                    failures.append(one_line(error))
                    continue
                for clip in missing:
                    storage.upload(scratch / clip, storage.join(folder, _clip_path(clip)))
            shown[name] = pair
    if not shown:
        raise UnusableFile(evaluation, "none of the chosen pairs can be shown", failures[0])
    page = storage.join(folder, _PAGE_FILE)
    storage.write_bytes(page, _render_page(key.study, shown))
    return WrittenStudy(key_file, page, list(shown.values()), failures)


def _clip_path(blinded_name: str) -> str:
    return f"clips/{blinded_name}.mp4"


def _check_folder(folder: str, existing: Sequence[str], key: StudyKey) -> None:
    """Refuse a folder unless it has this study's page, or nothing but this study's clips."""
    guard.check_output_folder(folder, {})
    page = storage.join(folder, _PAGE_FILE)
    if guard.is_our_page("study", page):
        if key.study not in storage.read_text(page):
            raise UnusableFile(
                folder, "holds a study of other pairs, systems or dubs", "choose another --out"
            )
        return
    own_clips = {_clip_path(clip) for pair in key.pairs.values() for clip in pair.clips}
    if foreign := [name for name in existing if name not in own_clips]:
        raise UnusableFile(folder, f"holds {foreign[0]}, which is not of this study", "choose another --out")


def _encode_clips(evaluation: str, pair: BlindedPair, clips: Sequence[str], scratch: Path) -> None:
    """Encode some of a pair's clips into `scratch`, each under its blinded name."""
    if not clips:
        return
    with ExitStack() as stack:
        dubs = {
            system: stack.enter_context(storage.local_copy(storage.join(evaluation, dub)))
            for system, dub in pair.dubs.items()
        }
        # All are cut to one length: a system whose dubs are a frame longer could be recognised by that.
        seconds = min(
            _MAX_CLIP_SECONDS, *(Video.open(dub).seconds or _MAX_CLIP_SECONDS for dub in dubs.values())
        )
        for clip in clips:
            write_preview([dubs[pair.clips[clip]]], scratch / clip, _SYNTHETIC_TAG, seconds=seconds)


def _render_page(study_id: str, pairs: Mapping[str, BlindedPair]) -> bytes:
    render = partial(
        pages.render,
        "evaluation/study/page.html",
        "study",
        script=Path(__file__).with_name("page.js").read_text("utf-8"),
        study={
            "header": {"format": EXPORT_FORMAT, "version": EXPORT_VERSION, "study": study_id},
            "pairs": {
                name: {clip: _clip_path(clip) for clip in sorted(pair.clips)} for name, pair in pairs.items()
            },
        },
    )
    # The content security policy names the style and the script by their digests, so render twice.
    inline = re.findall(rb"<(style|script)>(.*?)</\1>", render(digests={}), re.DOTALL)
    digests = {tag.decode(): base64.b64encode(hashlib.sha256(text).digest()).decode() for tag, text in inline}
    return render(digests=digests)
