"""Writing a dub's videos: the dub itself, marked as synthetic, and its comparison with the source."""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipelines import storage
from pipelines.dubbing.engine import Engine
from pipelines.dubbing.options import Location, Options, report_location
from pipelines.dubbing.overwriting import SYNTHETIC, refuse_foreign_output, refuse_foreign_report
from pipelines.dubbing.rendering import Shown
from pipelines.errors import UnusableFile
from pipelines.media.audio import AudioTrack
from pipelines.media.closed_captions import can_carry_captions
from pipelines.media.comparison import side_by_side
from pipelines.media.encodings import Encoding, container_format
from pipelines.media.inventory import not_carried
from pipelines.media.label import labelled, refuse_undrawable
from pipelines.media.subtitles import refuse_unkeepable_subtitles
from pipelines.media.video import Video
from pipelines.media.writer import Contents, refuse_unkeepable_sound, video_writer

_COMPARISON_QUALITY = 20


@dataclass
class Written:
    """What went into a dub's video."""

    frames: "array[int]" = field(default_factory=lambda: array("i"))
    """The index in the source of each frame."""
    times: "array[float]" = field(default_factory=lambda: array("d"))
    covered: set[int] = field(default_factory=set)
    """The source's frames in which an occlusion mask hid most of the mouth."""
    doubts: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    had_captions: bool = False

    def add(self, shown: Shown) -> None:
        self.frames.append(shown.frame)
        self.times.append(float(shown.after.time))
        self.had_captions |= bool(shown.after.captions)
        if shown.covered:
            self.covered.add(shown.frame)
        for doubt in shown.doubts:
            self.doubts[doubt].add(shown.frame)


class OutputWriter(ExitStack):
    """Its videos and its report are drafts until the block ends without an error."""

    def __init__(self, outfile: Location, options: Options) -> None:
        super().__init__()
        self._options = options
        self._outfile, self._comparison = os.fspath(outfile), os.fspath(options.compare or "")
        for name in filter(None, (self._outfile, self._comparison)):
            container_format(name)
        refuse_undrawable(options.label or "")
        self.refuse_foreign_files()

    def refuse_foreign_files(self) -> None:
        if not self._options.overwrite:
            for name in filter(None, (self._outfile, self._comparison)):
                refuse_foreign_output(name, report_location(self._outfile))
            refuse_foreign_report(report_location(self._outfile))

    def plan(self, video: Video) -> None:
        """Refuse now what could not be written later."""
        options, self._video = self._options, video
        yuv420p = options.pixel_format == "yuv420p"
        self._encoding = Encoding.choose(self._outfile, video.layout, options.codec, options.quality, yuv420p)
        if options.subtitles:
            refuse_unkeepable_subtitles(video, self._encoding.format)
        self._sounds = list[AudioTrack]()
        if options.keep_original_sound:
            self.put_first(_original_sound(video))
        self.report_draft = self._drafted(report_location(self._outfile))
        self.draft = self._drafted(self._outfile)
        if self._comparison:
            self._comparison_encoding = Encoding.choose(
                self._comparison, video.layout, quality=_COMPARISON_QUALITY, yuv420p=yuv420p
            )
            self._comparison_draft = self._drafted(self._comparison)

    def _drafted(self, location: str) -> Path:
        storage.remove_abandoned_drafts(storage.parent(location))
        return self.enter_context(storage.publishing(location))

    def put_first(self, sound: AudioTrack) -> None:
        refuse_unkeepable_sound(sound, self._encoding.format)
        self._sounds.insert(0, sound)

    def write(self, shown: Iterable[Shown], seconds: float, engine: Engine, voice: str | None) -> Written:
        mark, label = f"{SYNTHETIC} ({engine.name})", self._options.label
        mark += f", and speech made from text ({voice})" if voice else ""
        if forebears := sorted(each for each in engine.lineage if each not in engine.name):
            mark += f"; lineage {' '.join(forebears)}"
        contents = Contents(self._video, self._sounds, seconds, mark, self._options.subtitles)
        written = Written()
        with ExitStack() as stack:
            add = stack.enter_context(video_writer(self.draft, self._encoding, contents))
            if self._comparison:
                bare = replace(contents, sounds=self._sounds[:1], subtitles=False)
                compare = stack.enter_context(
                    video_writer(self._comparison_draft, self._comparison_encoding, bare)
                )
            for each in shown:
                add(after := labelled(each.after, label) if label else each.after)
                if self._comparison:
                    compare(side_by_side(each.before, after))
                written.add(each)
        return written

    def not_carried(self, written: Written) -> list[str]:
        """Name all that the source holds and the finished draft does not, but the sound that was replaced."""
        if self._video.still:
            return []
        lost = not_carried(self._video.path, self.draft)
        with suppress(UnusableFile):
            original = AudioTrack.open(self._video.path)
            for track, language in enumerate(original.languages):
                if track != original.track:
                    lost.append(
                        f"sound track {track + 1}"
                        + (f" ({language})" if language not in (None, "und") else "")
                    )
        if (
            written.had_captions
            and self._options.subtitles
            and not can_carry_captions(self._encoding.encoder)
        ):
            lost.append("closed captions, which only h264 and hevc hold")
        return lost


def _original_sound(video: Video) -> AudioTrack:
    try:
        return AudioTrack.open(video.path, video.start)
    except UnusableFile as error:
        raise UnusableFile(error.path, error.reason, "leave out --keep-original-sound") from error
