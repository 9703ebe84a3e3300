"""What a benchmark came to: a row for each pair and system, and their summary."""

import io
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.evaluation.intervals import Estimate, Frames, TooFew, frechet_of, mean_of
from pipelines.evaluation.metric_table import METRICS, Metric
from pipelines.evaluation.records import OF_SOURCE
from pipelines.evaluation.systems import REAL, UNDUBBED, ScorerIdentity, System

ROWS, SUMMARY = "results.parquet", "summary.parquet"
FORMAT = {"format": "lipsync-evaluation", "version": "1"}

_TEXT, _NUMBER = pa.string(), pa.float64()
_ROW_NAMES = ("category", "video", "audio", "system", "model", "dub", "error")
_ROWS = pa.schema(
    dict.fromkeys(_ROW_NAMES, _TEXT) | {each.key: _NUMBER for each in METRICS if not each.is_frechet}
)
_SUMMARY = pa.schema(
    {
        **dict.fromkeys(("category", "system", "figure"), _TEXT),
        **dict.fromkeys(("value", "low", "high"), _NUMBER),
        **dict.fromkeys(("pairs", "failed"), pa.int32()),
        "scorer": _TEXT,
        "independent": pa.bool_(),
        "refused": _TEXT,
    }
)


@dataclass(frozen=True)
class Row:
    category: str
    video: str
    audio: str
    system: str
    model: str | None = None
    dub: str | None = None
    """Within the evaluation's folder."""
    error: str | None = None
    figures: Mapping[str, float] = field(default_factory=dict)
    features: Mapping[str, np.ndarray] = field(default_factory=dict)

    def has(self, figure: Metric) -> bool:
        return figure.key in (self.features if figure.is_frechet else self.figures)


@dataclass(frozen=True)
class Summary:
    category: str
    system: str
    figure: str
    value: float | None
    low: float | None
    high: float | None
    pairs: int
    """Those that the value stands on."""
    failed: int
    scorer: str
    independent: bool
    refused: str | None = None
    """Why there is no value."""


class Results:
    def __init__(
        self, rows: Sequence[Row], systems: Sequence[System], scorers: Mapping[str, ScorerIdentity]
    ) -> None:
        self.rows, self.systems, self.scorers = rows, systems, scorers
        self.figures = [figure for figure in METRICS if figure.measured_by in scorers]
        self.categories = list(dict.fromkeys(row.category for row in rows))
        self._grouped: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in rows:
            self._grouped[row.category, row.system].append(row)
        cells = ((c, s, f) for c in self.categories for s in systems for f in self.figures)
        self.summaries = [summary for cell in cells if (summary := self._summary(*cell))]

    def of(self, category: str, system: str) -> list[Row]:
        """Every system has the same pairs, in the same order."""
        return self._grouped[category, system]

    def failed(self, category: str, system: str) -> int:
        return sum(bool(row.error) for row in self.of(category, system))

    def table(self, category: str) -> list[tuple[Metric, list[Summary | None]]]:
        """Each figure that some system has, with a cell for every system."""
        cells = {(each.figure, each.system): each for each in self.summaries if each.category == category}
        lines = (
            (each, [cells.get((each.key, system.label)) for system in self.systems]) for each in self.figures
        )
        return [(figure, line) for figure, line in lines if any(line)]

    def estimate(
        self,
        figure: Metric,
        category: str,
        rows: Sequence[Row],
        of: Callable[[np.ndarray], np.ndarray] = np.positive,
    ) -> Estimate:
        """From rows that all have this figure."""
        if not figure.is_frechet:
            return mean_of(
                of(np.array([row.figures[figure.key] for row in rows])), [row.video for row in rows]
            )
        sources = {
            (row.video, row.audio): row.features for row in self.of(category, UNDUBBED) if row.has(figure)
        }
        return frechet_of(
            [
                Frames(row.video, row.features[figure.key], source[OF_SOURCE + figure.key])
                for row in rows
                if (source := sources.get((row.video, row.audio)))
            ]
        )

    def files(self, facts: Mapping[str, str]) -> dict[str, bytes]:
        rows = [{name: getattr(row, name) for name in _ROW_NAMES} | dict(row.figures) for row in self.rows]
        metadata = {**FORMAT, **facts, **{f"scorer {role}": each.name for role, each in self.scorers.items()}}
        return {
            ROWS: parquet(pa.Table.from_pylist(rows, _ROWS), metadata),
            SUMMARY: parquet(pa.Table.from_pylist(list(map(asdict, self.summaries)), _SUMMARY), metadata),
        }

    def _summary(self, category: str, system: System, figure: Metric) -> Summary | None:
        rows = [row for row in self.of(category, system.label) if row.has(figure)]
        if (system.label == REAL) if figure.is_frechet else not rows:
            return None
        value, low, high, refused = None, None, None, None
        try:
            estimate = self.estimate(figure, category, rows)
            value, (low, high) = estimate.value, estimate.interval() or (None, None)
        except TooFew as error:
            refused = str(error)
        scorer = self.scorers[figure.measured_by]
        return Summary(
            category,
            system.label,
            figure.key,
            value,
            low,
            high,
            pairs=len(rows),
            failed=self.failed(category, system.label),
            scorer=scorer.name,
            independent=scorer.is_independent_of(system),
            refused=refused,
        )


def parquet(table: pa.Table, metadata: Mapping[str, str]) -> bytes:
    pq.write_table(table.replace_schema_metadata(metadata), buffer := io.BytesIO())
    return buffer.getvalue()
