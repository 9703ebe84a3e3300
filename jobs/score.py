"""Measure how well the lips in a video agree with its sound."""

import argparse
import json
from dataclasses import asdict, astuple
from typing import Any

from jobs import command

_LSE = ("lse_d", "lse_c", "lse_offset_ms")
_PARTIALITY = {
    True: "",
    False: ", which is not independent: it drove this dub, or taught the model that did",
    None: "; the file does not say whether that taught the model that dubbed it",
}
_BARS, _MOST_BARS = "▁▂▃▄▅▆▇█", 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", metavar="VIDEO")
    command.add_scorers(parser.add_argument)
    parser.add_argument("--json", action="store_true", help="print JSON")
    command.add_face_models(parser)


def run(args: argparse.Namespace) -> int:
    from pipelines.faces.model_files import load_face_models
    from pipelines.faces.networks import FaceNetworks
    from pipelines.metrics.lse import load_syncnet
    from pipelines.metrics.scoring import score_video
    from pipelines.metrics.sync_scorers import load_sync_scorer
    from pipelines.sync.agreement import MIN_OFFSET_CONFIDENCE

    critic = load_sync_scorer(args.expert, args.face_models)
    syncnet = load_syncnet(args.syncnet) if args.syncnet else None
    networks = FaceNetworks(load_face_models(args.face_models))
    scores = score_video(args.video, critic, networks, syncnet, shown=True)
    faces: list[dict[str, Any]] = [
        {"start": face.start, "end": face.end, "box": face.box, **asdict(face.agreement)}
        | (dict(zip(_LSE, astuple(face.lse) if face.lse else [None] * 3, strict=True)) if syncnet else {})
        for face in scores.faces
    ]
    if args.json:
        main = {key: faces[0][key] for key in ("offset_ms", "confidence", *(_LSE if syncnet else ()))}
        scorers = {"scorer": critic.name, "independent": scores.independent}
        print(
            json.dumps(main | scorers | ({"lse_scorer": syncnet.name} if syncnet else {}) | {"faces": faces})
        )
        return command.DONE
    for number, face in enumerate(faces):
        where = "at ({}, {})".format(*face["box"]) + " from {start:.1f} to {end:.1f} s".format(**face)
        is_sure = face["confidence"] >= MIN_OFFSET_CONFIDENCE
        print(f"{'Other face' if number else 'Main speaker'} {where}: {_verdict(face, is_sure)}")
        if is_sure:
            print(f"  {_bars([value for _, value in face['curve']])}")
        if face.get("lse_d") is not None:
            print(
                "  LSE-D {lse_d:.3f} and LSE-C {lse_c:.3f}, with the sound {lse_offset_ms} ms late".format(
                    **face
                )
            )
    print(f"Scored by {critic.name}{_PARTIALITY[scores.independent]}")
    if syncnet:
        print(f"LSE by {syncnet.name}")
    return command.DONE


def _verdict(face: dict[str, Any], is_sure: bool) -> str:
    offset, confidence = face["offset_ms"], face["confidence"]
    if offset is None:
        return "the mouth is still, or nothing is said"
    if not is_sure:
        return f"no clear agreement with the sound, confidence {confidence:.2f}"
    return f"the sound is {abs(offset)} ms {'early' if offset < 0 else 'late'}, confidence {confidence:.2f}"


def _bars(curve: list[float | None]) -> str:
    """The curve in a line. Each bar is the worst of the moments that it stands for."""
    each = -(-len(curve) // _MOST_BARS)
    groups = (
        [value for value in curve[at : at + each] if value is not None] for at in range(0, len(curve), each)
    )
    return "".join(_BARS[round(max(min(group), 0) * (len(_BARS) - 1))] if group else " " for group in groups)


if __name__ == "__main__":
    command.main(__name__)
