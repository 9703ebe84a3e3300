"""Made-up evaluations, whose systems can be told apart by their frames alone."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import read_frames

MODEL = '</script><b>"größer" & {more}'
LEVELS = {"undubbed": 40, "morph": 120, MODEL: 200}


def row(category, video, system, error=None):
    dub = None if error or system == "real" else f"{category}-{video}-{LEVELS[system]}.mp4"
    return {
        "category": category,
        "video": video,
        "audio": "speech",
        "system": system,
        "dub": dub,
        "error": error,
    }


def write_results(folder, rows):
    folder.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "results.parquet")
    return folder


def system_seen_in(clip):
    level = read_frames(clip)[1].mean()
    return min(LEVELS, key=lambda system: abs(LEVELS[system] - level))


def keys_of(evaluation):
    return [json.loads(path.read_bytes()) for path in sorted(evaluation.glob("studies/*.json"))]
