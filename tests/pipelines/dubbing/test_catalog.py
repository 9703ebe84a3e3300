import json

import mlflow
import pyarrow.parquet as pq
import pytest

from pipelines import experiments
from pipelines.dubbing.catalog import dub_catalog
from tests.support import read_frames, tone, untrained, write_media

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("embedded_ray")]


def test_bad_rows_fail_alone_and_nothing_is_done_twice_or_overwritten(tmp_path, talker):
    out = tmp_path / "out"
    write_media(tmp_path / "-épisode 1; $(final) [v2].MP4", talker[:10])
    write_media(tmp_path / "de.wav", sound=tone(0.4))
    (tmp_path / "broken.mp4").write_text("<html>")
    rows = [
        "007,-épisode 1; $(final) [v2].MP4,de.wav",
        "gone,gone.mp4,de.wav",
        "broken,broken.mp4,de.wav",
        "theirs,-épisode 1; $(final) [v2].MP4,de.wav",
    ]
    (tmp_path / "m.csv").write_text("\n".join(["id,video,audio", *rows]))
    out.mkdir()
    (out / "theirs.mp4").write_text("someone's only copy")
    old, new = untrained(tmp_path / "old"), untrained(tmp_path / "new", seed=1)

    def run(model, **options):
        catalog = dub_catalog(str(tmp_path / "m.csv"), str(out), str(model), workers=1, **options)
        return catalog, {row["id"]: row for row in pq.read_table(catalog.table).to_pylist()}

    catalog, table = run(old)
    assert [row["status"] for row in table.values()] == ["dubbed", "failed", "failed", "failed"]
    assert table["gone"]["error"].endswith("gone.mp4: no such file")
    assert "broken.mp4: not readable" in table["broken"]["error"]
    assert (out / "theirs.mp4").read_text() == "someone's only copy"
    assert len(read_frames(out / "007.mp4")[1]) == table["007"]["frames_dubbed"] == 10
    assert json.loads((out / "007.mp4.report.json").read_text())["frames_dubbed"] == 10
    client = mlflow.MlflowClient(experiments.store_uri())
    metrics = client.get_run(catalog.mlflow_run).data.metrics
    assert (metrics["dubbed"], metrics["failed"]) == (1, 3)
    assert [artifact.path for artifact in client.list_artifacts(catalog.mlflow_run)] == ["results.parquet"]

    (tmp_path / "broken.mp4").unlink()
    approved = (out / "007.mp4").read_bytes()
    assert [run(model)[1]["007"]["status"] for model in (old, new)] == ["kept", "stale"]
    assert (out / "007.mp4").read_bytes() == approved
    assert run(new, redo_stale=True)[1]["007"]["status"] == "dubbed"
    assert (out / "007.mp4").read_bytes() != approved
