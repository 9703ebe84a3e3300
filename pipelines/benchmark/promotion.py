"""Moving a registry alias to a candidate that is shown to be no worse than its holder."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pipelines import registry
from pipelines.benchmark.figures import FIGURES, Figure
from pipelines.benchmark.intervals import TooFew
from pipelines.benchmark.request import Request
from pipelines.benchmark.results import Results
from pipelines.benchmark.run import Benchmark, Finished
from pipelines.benchmark.systems import UNDUBBED, System, load_systems
from pipelines.errors import LipsyncError

NO_WORSE, WORSE, UNDECIDED, LEFT_OUT = "no worse", "worse", "undecided", "left out"

_NEGLIGIBLE = 0.25  # of a margin
_OF_SYNC = ("lse_d", "lse_c", "follow", "sync", "expert_sync")


@dataclass(frozen=True)
class Check:
    category: str
    figure: str
    verdict: str
    detail: str


@dataclass(frozen=True)
class Decision:
    candidate: str
    holder: str | None
    checks: list[Check]
    evaluation: Finished | None
    """There is none if the candidate holds the alias already."""

    @property
    def passed(self) -> bool:
        return all(check.verdict in (NO_WORSE, LEFT_OUT) for check in self.checks)


def promote(
    reference: str, alias: str, request: Request, ignored: Collection[str], dry_run: bool
) -> Decision:
    if unknown := set(ignored) - {figure.key for figure in FIGURES if figure.ideal}:
        raise LipsyncError(f"there is no figure {unknown.pop()!r} to ignore")
    candidate = registry.resolved(reference)
    holder = registry.holder_of(
        place := registry.Registration.parse(f"{registry.name_in(candidate)}@{alias}")
    )
    if holder == candidate:
        return Decision(candidate, holder, [], None)
    systems = load_systems([version for version in (holder, candidate) if version])
    finished = Benchmark(request).run(systems)
    checks = list(compare(finished.results, systems[-2], systems[-1], ignored))
    decision = Decision(candidate, holder, checks, finished)
    if decision.passed and not dry_run:
        registry.move_alias(place, holder, candidate)
    return decision


def compare(
    results: Results, holder: System, candidate: System, ignored: Collection[str] = ()
) -> Iterator[Check]:
    """Against the undubbed videos, which stand in for no holder, a candidate need only fail no more."""
    for category in results.categories:
        old, new = (results.of(category, system.label) for system in (holder, candidate))
        if lost := [ours for theirs, ours in zip(old, new, strict=True) if ours.error and not theirs.error]:
            yield Check(category, "failures", WORSE, f"fails {len(lost)} more, such as: {lost[0].error}")
        elif all(row.error for row in new):
            yield Check(category, "failures", UNDECIDED, "every pair failed")
        elif holder.label != UNDUBBED:
            checks = [
                Check(category, figure.key, LEFT_OUT, "as asked")
                if figure.key in ignored
                else Check(category, figure.key, *_verdict(results, category, figure, holder, candidate))
                for figure, _ in results.table(category)
                if figure.ideal
            ]
            if all(check.verdict == LEFT_OUT for check in checks if check.figure in _OF_SYNC):
                advice = "nothing independent measures it; add --syncnet, or pairs whose sound has a face"
                checks.append(Check(category, "lip sync", UNDECIDED, advice))
            yield from checks


def _verdict(results: Results, category: str, figure: Figure, *systems: System) -> tuple[str, str]:
    assert figure.ideal
    if not all(map((scorer := results.scorers[figure.measured_by]).is_independent_of, systems)):
        return LEFT_OUT, f"{scorer.name} is not independent"
    pairs = zip(*(results.of(category, system.label) for system in systems), strict=True)
    both = [pair for pair in pairs if all(row.has(figure) for row in pair)]
    if not both and not figure.is_frechet:
        return LEFT_OUT, "no pair has it for both"
    try:
        old, new = (
            results.estimate(figure, category, [pair[side] for pair in both], figure.ideal.shortfall)
            for side in (0, 1)
        )
    except TooFew as error:
        return LEFT_OUT, str(error)
    loss, margin = new - old, figure.margin * (old.value if figure.is_frechet else 1)
    if not (interval := loss.interval()):
        return UNDECIDED, "one video cannot tell"
    low, high = interval
    verdict = WORSE if low > _NEGLIGIBLE * margin else UNDECIDED if high > margin else NO_WORSE
    shown = (f"{value:+z.{figure.decimals + 1}f}" for value in (loss.value, low, high))
    return (
        verdict,
        "loses {} ({} to {}); the margin is {:.3g}".format(*shown, margin),
    )
