"""Files from the Hugging Face Hub, which keeps them in its own cache."""

import sys
from pathlib import Path

from pipelines.errors import LipsyncError, one_line


def fetch(repository: str, name: str, advice: str = "") -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    print(f"Fetching {name} of {repository} (once)", file=sys.stderr)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the hub's client, its transport and its storage each have their own
        raise LipsyncError(f"cannot fetch {name} of {repository} ({one_line(error)}){advice}") from error
