"""Moving a registry alias to a candidate that is shown to be no worse than its holder."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pipelines.errors import LipsyncError
from pipelines.evaluation.config import EvaluationConfig
from pipelines.evaluation.intervals import FEWEST_VIDEOS, TooFew
from pipelines.evaluation.metric_table import METRICS, Metric
from pipelines.evaluation.results import Results
from pipelines.evaluation.run import EvaluationRun, EvaluationSummary
from pipelines.evaluation.systems import UNDUBBED, System, load_systems
from pipelines.model_store import registry

NO_WORSE, WORSE, UNDECIDED, LEFT_OUT = "no worse", "worse", "undecided", "left out"

_NEGLIGIBLE = 0.25  # of a margin
_OF_SYNC = ("lse_d", "lse_c", "follow", "sync", "expert_sync")


@dataclass(frozen=True)
class Check:
    category: str
    figure: str
    verdict: str
    detail: str
    pairs: int = 0
    """Those that the verdict stands on."""


@dataclass(frozen=True)
class Decision:
    candidate: str
    holder: str | None
    checks: list[Check]
    evaluation: EvaluationSummary | None
    """There is none if the candidate holds the alias already."""

    @property
    def passed(self) -> bool:
        return all(check.verdict in (NO_WORSE, LEFT_OUT) for check in self.checks)


def promote(
    reference: str, alias: str, request: EvaluationConfig, ignored: Collection[str], dry_run: bool
) -> Decision:
    if unknown := set(ignored) - {figure.key for figure in METRICS if figure.ideal}:
        raise LipsyncError(f"there is no figure {unknown.pop()!r} to ignore")
    candidate = registry.resolve_version(reference)
    place = registry.Registration.parse(f"{registry.model_name(candidate)}@{alias}")
    if (holder := registry.alias_holder(place)) == candidate:
        return Decision(candidate, holder, [], None)
    systems = load_systems([version for version in (holder, candidate) if version])
    finished = EvaluationRun(request).run(systems)
    by_version = {system.model.version: system for system in systems if system.model}
    checks = compare(finished.results, by_version.get(holder), by_version[candidate], ignored)
    if (decision := Decision(candidate, holder, list(checks), finished)).passed and not dry_run:
        registry.move_alias(place, holder, candidate)
    return decision


def compare(
    results: Results, holder: System | None, candidate: System, ignored: Collection[str] = ()
) -> Iterator[Check]:
    """Where no holder manages a pair, the undubbed videos stand in for it, and only sync counts."""
    for category in results.categories:
        figures = [figure for figure, _ in results.table(category) if figure.ideal]
        if holder and not all(row.error for row in results.of(category, holder.label)):
            rival = holder
        else:
            rival, figures = System(UNDUBBED), [figure for figure in figures if figure.key in _OF_SYNC]
        old, new = (results.of(category, system.label) for system in (rival, candidate))
        if lost := [ours for theirs, ours in zip(old, new, strict=True) if ours.error and not theirs.error]:
            yield Check(
                category, "failures", WORSE, f"fails {len(lost)} that {rival.label} manages: {lost[0].error}"
            )
            continue
        checks = [
            Check(category, figure.key, LEFT_OUT, "as asked")
            if figure.key in ignored
            else _check(results, category, figure, rival, candidate)
            for figure in figures
        ]
        yield from checks
        if not any(check.figure in _OF_SYNC and 2 * check.pairs >= len(new) for check in checks):
            needed = f"{FEWEST_VIDEOS} videos and half of the pairs"
            advice = "add videos, --syncnet, or pairs whose sound has a face"
            yield Check(
                category, "lip sync", UNDECIDED, f"no independent figure stands on {needed}; {advice}"
            )


def _check(results: Results, category: str, figure: Metric, rival: System, candidate: System) -> Check:
    def left_out(why: str) -> Check:
        return Check(category, figure.key, LEFT_OUT, why)

    assert figure.ideal
    if not all(map((scorer := results.scorers[figure.measured_by]).is_independent_of, (rival, candidate))):
        return left_out(f"{scorer.name} is not independent")
    pairs = zip(results.of(category, rival.label), results.of(category, candidate.label), strict=True)
    both = [(old, new) for old, new in pairs if old.has(figure) and new.has(figure)]
    if (videos := len({old.video for old, _ in both})) < FEWEST_VIDEOS:
        return left_out(f"only {videos} videos have it")
    try:
        old, new = (
            results.estimate(figure, category, rows, figure.ideal.shortfall)
            for rows in zip(*both, strict=True)
        )
    except TooFew as error:
        return left_out(str(error))
    loss, margin = new - old, figure.margin * (old.value if figure.is_frechet else 1)
    low, high = loss.interval() or (loss.value, loss.value)
    verdict = WORSE if low > _NEGLIGIBLE * margin else UNDECIDED if high > margin else NO_WORSE
    value, *ends = (f"{each:+z.{figure.decimals + 1}f}" for each in (loss.value, low, high))
    detail = f"loses {value} ({' to '.join(ends)}) against {rival.label} on {len(both)} pairs"
    detail += f"; the margin is {margin:.3g}" + "; more videos may decide" * (verdict == UNDECIDED)
    return Check(category, figure.key, verdict, detail, len(both))
