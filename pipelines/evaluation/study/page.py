"""The page that viewers rate on. Its script is inline: mail servers refuse archives with a .js file."""

import base64
import hashlib
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from pipelines.evaluation.study.exports import FORMAT, VERSION
from pipelines.evaluation.study.key import BlindedPair
from pipelines.utils import pages

PAGE = "index.html"


def clip_path(name: str) -> str:
    return f"clips/{name}.mp4"


def page_bytes(study: str, pairs: Mapping[str, BlindedPair]) -> bytes:
    render = partial(
        pages.render,
        "evaluation/study/page.html",
        "study",
        script=Path(__file__).with_name("page.js").read_text("utf-8"),
        study={
            "header": {"format": FORMAT, "version": VERSION, "study": study},
            "pairs": {name: {clip: clip_path(clip) for clip in sorted(pairs[name].clips)} for name in pairs},
        },
    )
    # The policy names the style and the script by their digests, so a first rendering has to show them.
    inline = re.findall(rb"<(style|script)>(.*?)</\1>", render(digests={}), re.DOTALL)
    digests = {tag.decode(): base64.b64encode(hashlib.sha256(text).digest()).decode() for tag, text in inline}
    return render(digests=digests)
