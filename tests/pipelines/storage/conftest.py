import pytest


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    """A folder on disk or on S3. The local name has brackets, which fsspec could take for a pattern."""
    if request.param == "local":
        return str(tmp_path / "a [1]")
    request.getfixturevalue("s3")
    return f"s3://bucket/{tmp_path.name}"
