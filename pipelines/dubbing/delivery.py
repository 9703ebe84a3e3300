"""Writing a dub's videos: the dub itself, marked as synthetic, and its comparison with the source."""

import os
from array import array
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from pipelines import storage
from pipelines.dubbing.engine import Engine
from pipelines.dubbing.options import Location, Options
from pipelines.dubbing.painting import Shown
from pipelines.errors import UnusableFile
from pipelines.media.comparison import side_by_side
from pipelines.media.encodings import Encoding, container_format
from pipelines.media.label import labelled, refuse_undrawable
from pipelines.media.sound import Sound
from pipelines.media.subtitles import refuse_unkeepable_subtitles
from pipelines.media.video import Video
from pipelines.media.writer import Contents, refuse_unkeepable_sound, writing

SYNTHETIC = "Synthetic: lips redrawn by lipsync"

_COMPARISON_QUALITY = 20


class Delivery(ExitStack):
    """Its videos are drafts until the block ends without an error."""

    def __init__(self, outfile: Location, options: Options) -> None:
        super().__init__()
        self._options = options
        self._outfile, self._comparison = os.fspath(outfile), os.fspath(options.compare or "")
        for name in filter(None, (self._outfile, self._comparison)):
            container_format(name)
        refuse_undrawable(options.label or "")

    def plan(self, video: Video) -> None:
        """Refuse now what could not be written later."""
        options, self._video = self._options, video
        self._encoding = Encoding.choose(self._outfile, video.layout, options.codec, options.quality)
        if options.subtitles:
            refuse_unkeepable_subtitles(video, self._encoding.format)
        self._sounds = list[Sound]()
        if options.keep_original_sound:
            self.put_first(_original_sound(video))
        self.draft = self.enter_context(storage.publishing(self._outfile))
        if self._comparison:
            self._comparison_encoding = Encoding.choose(
                self._comparison, video.layout, quality=_COMPARISON_QUALITY
            )
            self._comparison_draft = self.enter_context(storage.publishing(self._comparison))

    def put_first(self, sound: Sound) -> None:
        refuse_unkeepable_sound(sound, self._encoding.format)
        self._sounds.insert(0, sound)

    def write(
        self, shown: Iterable[Shown], seconds: float, engine: Engine, voice: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the source's index, and the time, of each frame that was written."""
        mark, label = f"{SYNTHETIC} ({engine.name})", self._options.label
        mark += f", and speech made from text ({voice})" if voice else ""
        if forebears := sorted(each for each in engine.lineage if each not in engine.name):
            mark += f"; lineage {' '.join(forebears)}"
        contents = Contents(self._video, self._sounds, seconds, mark, self._options.subtitles)
        frames, times = array("i"), array("d")
        with ExitStack() as stack:
            add = stack.enter_context(writing(self.draft, self._encoding, contents))
            if self._comparison:
                bare = replace(contents, sounds=self._sounds[:1], subtitles=False)
                compare = stack.enter_context(
                    writing(self._comparison_draft, self._comparison_encoding, bare)
                )
            for frame, before, after in shown:
                add(after := labelled(after, label) if label else after)
                if self._comparison:
                    compare(side_by_side(before, after))
                frames.append(frame)
                times.append(float(after.time))
        return np.array(frames), np.array(times)


def _original_sound(video: Video) -> Sound:
    try:
        return Sound.open(video.path, video.start)
    except UnusableFile as error:
        raise UnusableFile(error.path, error.reason, "leave out --keep-original-sound") from error
