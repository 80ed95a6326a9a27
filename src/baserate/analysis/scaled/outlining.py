"""From chunks to each model's outline, by the cheaper of two routes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from baserate._types import Array
from baserate.analysis.scale import Scale
from baserate.analysis.scaled.outline import Brief, Outline
from baserate.analysis.settings import Settings
from baserate.engines.choice import Engine
from baserate.engines.chunk import Chunk, Tagging
from baserate.engines.dataset import Dataset, added
from baserate.engines.sections import Sorter, around_the_positives, sections
from baserate.engines.survey import Survey
from baserate.metrics.registry import request
from baserate.states.sweep import Sweep

_SPARK_ROWS = 1_000_000  # Smaller ranges than memory allows, so that every executor has some.
_SPARK_RANGES = 256


@dataclass(frozen=True)
class Surveyed:
    engine: Engine
    chunks: Dataset
    survey: Survey

    @classmethod
    def of(
        cls, engine: Engine, chunks: Dataset, alarms: Callable[[Chunk], list[Array]] = lambda _: []
    ) -> "Surveyed":
        survey = chunks.fold(
            lambda own: Survey.of(own, alarms(own), 0),
            partial(Survey.merged, most_positives=0),
            "Surveying the rows",
        )
        return cls(engine, chunks, survey)

    @contextmanager
    def outliner(
        self, briefs: Sequence[Brief]
    ) -> Iterator[Callable[[Sequence[Brief]], list[Outline]]]:
        """The rows are divided once, and may then be read for several briefs."""
        survey, first = self.survey, briefs[0]
        sorter = Sorter(survey, [brief.scale.lower_is_positive for brief in briefs])
        tags, lines = survey.tagging.count if survey.tagging else None, survey.size

        def read(own: Dataset, in_gaps: bool, briefs: Sequence[Brief]) -> list[Outline]:
            def outline(section: tuple[int, int, Sweep]) -> dict[int, Outline]:
                model, place, sweep = section
                return {model: Outline.of(sweep, place, briefs[model], tags, lines, in_gaps)}

            found = own.fold(outline, added, "Measuring each range of scores")
            return [found[model] for model in range(len(briefs))]

        # Calibration needs the negatives' own scores, and pairing needs their rows.
        is_plain = len(briefs) == 1 and tags is None and not first.calibrates
        if is_plain and survey.positives is not None and survey.lines[1] <= survey.lines[0]:
            cuts = [cut for cut in (first.threshold, *first.other_thresholds) if cut is not None]
            yield partial(read, around_the_positives(self.chunks, sorter, cuts), True)
            return
        fewest = min(lines // _SPARK_ROWS + 2, _SPARK_RANGES) if self.engine.name == "spark" else 1
        with sections(self.chunks, sorter, self.engine.budget, fewest) as divided:
            yield partial(read, divided, False)

    def auc_outlines(self, lower: Sequence[bool], tagging: Tagging | None = None) -> list[Outline]:
        """For AUC alone. `tagging` is that of the rows that these came from."""
        own = (
            self
            if tagging is None
            else replace(self, survey=replace(self.survey, units=tagging.units))
        )
        wanted = [(request("roc_auc"), None)]
        briefs = [
            Brief(Scale(scores.dtype, low), Settings(), wanted, None)
            for scores, low in zip(self.survey.ranges, lower, strict=True)
        ]
        with own.outliner(briefs) as read:
            return read(briefs)
