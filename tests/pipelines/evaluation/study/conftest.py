import shutil

import av
import numpy as np
import pytest

from tests.pipelines.evaluation.study.evaluations import LEVELS, row, write_results
from tests.support import tone, write_media


@pytest.fixture(scope="session")
def dubs(tmp_path_factory):
    """A dub for each system, of its own grey and its own length, with tags that name it."""
    folder = tmp_path_factory.mktemp("dubs")
    for extra, (system, level) in enumerate(LEVELS.items()):
        frames = np.full((8 + extra, 37, 65, 3), level, np.uint8)
        plain = write_media(folder / "plain.mp4", frames, tone(len(frames) / 25), pix_fmt="yuv444p")
        copy_with_tags(plain, folder / f"{level}.mp4", system)
    return folder


def copy_with_tags(video, path, system):
    with av.open(str(video)) as source, av.open(str(path), "w") as target:
        target.metadata.update(title=system, comment=f"Synthetic: lips redrawn by lipsync ({system})")
        copies = [target.add_stream_from_template(stream, opaque=True) for stream in source.streams]
        for packet in source.demux():
            if packet.size:
                packet.stream = copies[packet.stream.index]
                target.mux(packet)


@pytest.fixture
def evaluation(dubs, tmp_path, monkeypatch):
    """An evaluation of three pairs, in the working directory."""
    monkeypatch.chdir(tmp_path)
    pairs = [("dubbed", "lecture"), ("dubbed", "interview"), ("tts", "lecture")]
    rows = [row(*pair, system) for pair in pairs for system in ("real", *LEVELS)]
    folder = write_results(tmp_path / "evaluation", rows)
    for each in rows:
        if each["dub"]:
            shutil.copy(dubs / f"{LEVELS[each['system']]}.mp4", folder / each["dub"])
    return folder
