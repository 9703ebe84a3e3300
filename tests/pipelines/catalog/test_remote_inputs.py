"""Rows whose files lie behind passwords and signatures."""

import os
from pathlib import Path

import boto3
import pyarrow.parquet as pq
import pytest
from botocore.config import Config

from jobs.cli import main
from pipelines import storage
from tests.support import tone, untrained, write_media
from tests.web import serving

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("s3", "embedded_ray")]


def test_urls_work_leak_nothing_and_are_redone_only_if_their_content_changes(
    talker, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIPSYNC_VERBOSE", "0")
    client, model = (
        boto3.Session().client("s3", config=Config(signature_version="s3v4")),
        untrained(tmp_path / "model"),
    )
    video, audio = (
        write_media(tmp_path / "www/v.mp4", talker[:8]),
        write_media(tmp_path / "www/a b.wav", sound=tone(0.3)),
    )
    storage.upload(video, "s3://bucket/signed/é+1.mp4")
    (tmp_path / "www/words.srt").write_text("1\n00:00:00,000 --> 00:00:00,300\nHi\n")
    out = f"s3://bucket/{tmp_path.name}"

    def run(host, seconds):
        signed = client.generate_presigned_url(
            "get_object", {"Bucket": "bucket", "Key": "signed/é+1.mp4"}, seconds
        )
        signed += "&X-Amz-Security-Token=SECRET" + "x" * 600
        rows = [
            f"signed,{signed},www/a b.wav,",
            f"web,www/v.mp4,http://anna:SECRET@{host}/a b.wav,",
            f"text,www/v.mp4,,http://{host}/words.srt?token=SECRET{seconds}",
            f"gone,http://anna:SECRET@{host}/gone.mp4?sig=SECRET,www/a b.wav,",
            f"late,http://{host}/v.mp4?expired=SECRET,www/a b.wav,",
        ]
        Path("m.csv").write_text("\n".join(["id,video,audio,text_file", *rows]))
        assert (
            main(["dub-catalog", "m.csv", "--out", out, "--model", str(model), "--workers", "1", "--verbose"])
            == 1
        )
        storage.download(f"{out}/results.parquet", tmp_path / "results.parquet")
        return {row["id"]: row for row in pq.read_table("results.parquet").to_pylist()}

    def statuses(table):
        return [row["status"] for row in table.values()][:3]

    with serving(tmp_path / "www") as host:
        table = run(host, 600)
        assert statuses(table) == ["dubbed"] * 3
        assert table["gone"]["error"] == f"http://{host}/gone.mp4: no such file"
        assert "HTTP 403; the password or signature may have expired" in table["late"]["error"]
        assert statuses(run(host, 700)) == ["kept"] * 3
        before = audio.stat()
        os.utime(write_media(audio, sound=tone(0.3) / 2), ns=(before.st_atime_ns, before.st_mtime_ns))
        assert audio.stat().st_size == before.st_size
        table = run(host, 800)
        assert statuses(table) == ["dubbed", "dubbed", "kept"]

    written = [storage.read_bytes(f"{out}/{name}") for name in storage.list_files(out)]
    written += [path.read_bytes() for path in Path(os.environ["LIPSYNC_HOME"]).rglob("*") if path.is_file()]
    for content in (*written, "".join(capfd.readouterr()).encode(), str(table).encode()):
        assert b"SECRET" not in content and b"X-Amz-Signature" not in content
    types = {
        name: client.head_object(Bucket="bucket", Key=f"{tmp_path.name}/{name}")["ContentType"]
        for name in ("report.html", "web.mp4", "web.mp4.report.json")
    }
    assert list(types.values()) == ["text/html; charset=utf-8", "video/mp4", "application/json"]
