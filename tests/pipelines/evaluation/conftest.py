from pathlib import Path

import pytest

from tests.pipelines.evaluation.support import AWKWARD_NAME
from tests.support import write_media


@pytest.fixture
def clips(tmp_path, monkeypatch, talker, other_talker, sentence):
    """Two short videos and a list that pairs them, in the working directory."""
    monkeypatch.chdir(tmp_path)
    for name, frames in ((AWKWARD_NAME, talker), ("b.mp4", other_talker)):
        write_media(tmp_path / name, frames[20:40], sentence[None, 12_800:25_600])
    Path("list.txt").write_text(f"{AWKWARD_NAME} b.mp4\nb.mp4 {AWKWARD_NAME}\n")
