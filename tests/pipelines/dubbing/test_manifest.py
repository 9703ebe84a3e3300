import pytest

from pipelines import storage
from pipelines.dubbing.manifest import Item, read_manifest
from pipelines.errors import LipsyncError


@pytest.mark.parametrize(
    "text",
    [
        "id,video,audio\n007,v/é 1.mp4,../a.wav\n",
        "\ufeffID;Video;Audio\r\n;;\r\n007;v/é 1.mp4;../a.wav\r\n;;\r\n",
        "Spring catalog\n\naudio\tnotes\tid\tvideo\n../a.wav\ta, b\t007\tv\\é 1.mp4",
        'id, video, audio,\n007, "v/é 1.mp4", ../a.wav ,\n',
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "m.csv").write_bytes(text.encode())
    expected = Item("007", f"{tmp_path}/v/é 1.mp4", f"{tmp_path.parent}/a.wav")
    assert read_manifest(str(tmp_path / "m.csv")) == [expected]


def test_paths_are_relative_to_a_remote_manifest_too():
    storage.write_bytes("memory://bucket/lists/m.csv", b"id,video,audio\na,../v.mp4,s3://other/a.wav")
    assert read_manifest("memory://bucket/lists/m.csv") == [
        Item("a", "memory://bucket/v.mp4", "s3://other/a.wav")
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (b"a,v,s\nA,v,s", "line 3: the id 'A' is already used on line 2"),
        (b"../a,v,s", "cannot name a file"),
        (b",v,s", "the id is empty"),
        (b"a,v, part 2,s", "more cells than the header"),
        (b"\xe9,v,s", "not UTF-8"),
        (b"", "no rows"),
    ],
)
def test_what_is_ambiguous_or_unsafe_is_refused(tmp_path, rows, message):
    (tmp_path / "m.csv").write_bytes(b"id,video,audio\n" + rows)
    with pytest.raises(LipsyncError, match=message):
        read_manifest(str(tmp_path / "m.csv"))
