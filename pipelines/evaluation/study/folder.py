"""Writing the folder that viewers get: the key first, then the clips, and last the page."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pipelines import storage
from pipelines.errors import UnusableFile, one_line
from pipelines.evaluation.study.key import BlindedPair, Key, keep_key, key_for, key_location
from pipelines.evaluation.study.page import PAGE, clip_path, page_bytes
from pipelines.evaluation.study.selection import Selection
from pipelines.media.preview import preview
from pipelines.media.video import Video
from pipelines.storage import guard
from pipelines.utils.progress import progress_bar, with_progress
from pipelines.utils.scratch import scratch_folder
from pipelines.utils.threads import map_in_threads

_MARK = "Synthetic: sound replaced, and lips perhaps redrawn, by lipsync"
_MOST_SECONDS = 30


@dataclass(frozen=True)
class Study:
    key: str
    page: str
    pairs: list[BlindedPair]
    failures: list[str]
    """For each pair that is not on the page, why."""


def write_study(evaluation: str, selection: Selection, folder: str) -> Study:
    key = key_for(evaluation, selection, _fingerprint(evaluation, selection))
    location = key_location(evaluation, key.study)
    if storage.resolved(location).startswith(storage.join(storage.resolved(folder), "")):
        raise UnusableFile(folder, "would show viewers the key", "choose another --out")
    present = [name for name in storage.list_files(folder) if not Path(name).name.startswith(".")]
    _refuse_occupied(folder, present, key)
    keep_key(evaluation, key)
    shown, failures = {}, []
    with progress_bar("Encoding", len(key.pairs), "pairs") as bar:
        for name, pair in with_progress(key.pairs.items(), bar):
            with scratch_folder() as scratch:
                missing = [clip for clip in sorted(pair.clips) if clip_path(clip) not in present]
                try:
                    _encode(evaluation, pair, missing, scratch)
                except UnusableFile as error:
                    failures.append(one_line(error))
                    continue
                for clip in missing:  # by blinded name, or the files' dates would be in the systems' order
                    storage.upload(Path(scratch, clip), storage.join(folder, clip_path(clip)))
            shown[name] = pair
    if not shown:
        raise UnusableFile(evaluation, "none of the chosen pairs can be shown", failures[0])
    storage.write_bytes(page := storage.join(folder, PAGE), page_bytes(key.study, shown))
    return Study(location, page, list(shown.values()), failures)


def _fingerprint(evaluation: str, selection: Selection) -> str:
    """Of the dubs' bytes too: ratings of an earlier dub are not ratings of the one that replaced it."""

    def digest(dub: str) -> str | None:
        return storage.digest(location) if storage.exists(location := storage.join(evaluation, dub)) else None

    dubs = sorted(dub for pair in selection.pairs for dub in pair.dubs.values())
    pairs = sorted(storage.fingerprint(vars(pair)) for pair in selection.pairs)
    return storage.fingerprint(pairs, map_in_threads(digest, dubs, at_once=4))


def _refuse_occupied(folder: str, present: Sequence[str], key: Key) -> None:
    guard.check_output_folder(folder, {})
    if guard.is_our_page("study", page := storage.join(folder, PAGE)):
        if key.study not in storage.read_text(page):
            raise UnusableFile(
                folder, "holds a study of other pairs, systems or dubs", "choose another --out"
            )
        return
    ours = {clip_path(clip) for pair in key.pairs.values() for clip in pair.clips}
    if foreign := [name for name in present if name not in ours]:
        raise UnusableFile(folder, f"holds {foreign[0]}, which is not of this study", "choose another --out")


def _encode(evaluation: str, pair: BlindedPair, clips: Sequence[str], scratch: Path) -> None:
    if not clips:
        return
    with ExitStack() as stack:
        dubs = {
            system: stack.enter_context(storage.local_copy(storage.join(evaluation, dub)))
            for system, dub in pair.dubs.items()
        }
        # A system whose dubs are a frame longer could be told by that.
        seconds = min(_MOST_SECONDS, *(Video.open(dub).seconds or _MOST_SECONDS for dub in dubs.values()))
        for clip in clips:
            preview([dubs[pair.clips[clip]]], scratch / clip, _MARK, seconds=seconds)
