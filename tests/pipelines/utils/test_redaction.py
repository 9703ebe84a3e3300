import pytest

from jobs.cli import main
from pipelines import storage
from pipelines.utils.redaction import redact, remember_secrets
from tests.support import free_port


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://anna:SECRET@host/a.mp4: no such file", "https://host/a.mp4: no such file"),
        ("postgresql://anna:SE@C/RET@host:5432/db", "postgresql://host:5432/db"),
        ("ftp://SECRET@host/a and s3://key:SECRET@bucket/a", "ftp://host/a and s3://bucket/a"),
        ("(at 'https://host/a%20b.mp4?X-Amz-Signature=SECRET&e=a:b')", "(at 'https://host/a%20b.mp4')"),
        ("http://host/a.mp4?SECRET, then", "http://host/a.mp4, then"),
        (
            "retries exceeded with url: /?token=SECRET/api/2.0 (refused)",
            "retries exceeded with url: / (refused)",
        ),
        ("http://host:8080/@anna/a.mp4", "http://host:8080/@anna/a.mp4"),
        (
            "s3://bucket/me@home/why?.mp4 or models:/lips@best?",
            "s3://bucket/me@home/why?.mp4 or models:/lips@best?",
        ),
    ],
)
def test_secrets_go_and_all_else_stays(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (
            "https://host/a b.mp4?disposition=attachment; filename=a.mp4&Signature=SECRET",
            "https://host/a b.mp4",
        ),
        ("http://anna:my SECRET@host/a@2x.mp4#token=SECRET", "http://host/a@2x.mp4"),
        ("http://host/a.mp4;jsessionid=SECRET", "http://host/a.mp4"),
        ("postgresql://anna:123/SECRET@host/db", "postgresql://host/db"),
        ("postgresql://me@corp:a/SECRET@host/db?user=a@b&password=SECRET", "postgresql://host/db"),
        ("mssql+pyodbc:///?odbc_connect=DRIVER={ODBC Driver 17};PWD=SECRET", "mssql+pyodbc:///"),
        *(
            (kept, kept)
            for kept in ("/films/why?a=b.mp4", "abfs://box@account/a.mp4", "sqlite:////me@home/a.db")
        ),
    ],
)
def test_the_secrets_of_a_url_that_was_given_go_however_it_is_spelt(url, shown):
    assert redact(f"cannot read {remember_secrets(url)}: gone") == f"cannot read {shown}: gone"


def test_a_fresh_signature_names_the_same_file_and_another_query_does_not():
    first, second, third = (
        storage.identity(url)
        for url in (
            "https://a:b@host/get?id=1&X-Amz-Date=1&X-Amz-Signature=a",
            "https://host/get?X-Amz-Signature=b&id=1&X-Amz-Date=2",
            "https://host/get?id=2",
        )
    )
    assert first == second != third


@pytest.mark.parametrize("verbose", [[], ["--verbose"]])
@pytest.mark.parametrize("uri", ["http://anna:SECRET@127.0.0.1:{}", "http://127.0.0.1:{}/?token=SECRET"])
def test_the_address_of_an_mlflow_that_is_down_is_printed_without_its_secret(
    uri, verbose, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIPSYNC_VERBOSE", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(free_port()))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    (tmp_path / "m.csv").write_text("id,video,audio\na,a.mp4,a.wav")
    assert main(["dub-catalog", "m.csv", "--out", "out", *verbose]) == 1
    assert main(["dub-catalog", "m.csv", "--out", "out", "--model", "models:/a@b", *verbose]) == 2
    printed = "".join(capfd.readouterr())
    assert "MLflow at http://127.0.0.1" in printed
    assert "SECRET" not in printed
