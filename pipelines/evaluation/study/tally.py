"""What viewers said of each system. Studies are tallied apart, because a rating depends on its neighbours."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pipelines.evaluation.study.exports import MEASURES, SCALE, Rating, Returns
from pipelines.evaluation.study.intervals import estimate
from pipelines.evaluation.study.key import Key


@dataclass(frozen=True)
class _Vote:
    viewer: str
    pair: str
    category: str
    system: str
    rating: Rating
    preferred: bool


def tally(returns: Returns) -> dict[str, Any]:
    studies = []
    for study, key in sorted(returns.keys.items()):
        if votes := _unblinded(returns, key):
            categories = {
                name: _figures([vote for vote in votes if vote.category == name], key.systems)
                for name in sorted({vote.category for vote in votes})
            }
            studies.append({"study": study, "all": _figures(votes, key.systems), "categories": categories})
    return {
        "studies": studies,
        "counted": list(returns.counted),
        "repeated": returns.repeated,
        "refused": returns.refused,
    }


def _unblinded(returns: Returns, key: Key) -> list[_Vote]:
    return [
        _Vote(
            export.viewer,
            name,
            key.pairs[name].category,
            system,
            answer.clips[clip],
            clip == answer.preferred,
        )
        for export in sorted(returns.counted.values(), key=lambda export: export.viewer)
        if export.study == key.study
        for name, answer in sorted(export.pairs.items())
        for clip, system in key.pairs[name].clips.items()
    ]


def _figures(votes: Sequence[_Vote], systems: Sequence[str]) -> dict[str, Any]:
    return {
        "viewers": len({vote.viewer for vote in votes}),
        "pairs": len({vote.pair for vote in votes}),
        "ratings": len(votes) // len(systems),
        "systems": {name: _means([vote for vote in votes if vote.system == name]) for name in systems},
    }


def _means(votes: Sequence[_Vote]) -> dict[str, Any]:
    groups = [vote.viewer for vote in votes], [vote.pair for vote in votes]
    means = {
        name: estimate([getattr(vote.rating, name) for vote in votes], *groups, SCALE) for name in MEASURES
    }
    means["preference"] = estimate([vote.preferred for vote in votes], *groups, (0, 1))
    return {name: asdict(mean) for name, mean in means.items()}
