"""One model's estimates, looked up by findings and headlines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from baserate.inference.interval import IntervalPlan
from baserate.results import Estimate
from baserate.states.confusion import Confusion
from baserate.tasks.settings import Settings
from baserate.text import figure, percent, rate


@dataclass(frozen=True)
class Estimates:
    """The figures, with what a sentence about them needs to know of the sample."""

    rows: Sequence[Estimate]
    settings: Settings
    ladder: tuple[float, ...] = ()
    confusion: Confusion | None = None  # In rows, where the rows are known.
    sample_prevalence: float | None = None
    positives: float | None = None  # Effective rows.
    negatives: float | None = None
    threshold_arguments: Sequence[str] | None = None  # For `baserate threshold` on these rows.
    has_scores: bool = False
    as_given: str = "in this sample"  # Where a figure at no stated prevalence holds.

    def where(self, prevalence: float | None) -> str:
        return self.as_given if prevalence is None else where(prevalence)

    @property
    def leading_rung(self) -> float:
        """The prevalence of the ladder that the headline quotes."""
        return next((rung for rung in self.ladder if rung <= 0.01), self.ladder[0])

    def get(self, metric: str, prevalence: float | None = None) -> Estimate | None:
        """The estimate, if it was computed and is defined."""
        for row in self.rows:
            if (row.metric, row.prevalence) == (metric, prevalence):
                return None if math.isnan(row.value) else row
        return None

    def interval_words(self, row: Estimate, as_percent: bool = False) -> str:
        return interval_words(row, self.settings.plan, as_percent)


def interval_words(row: Estimate, plan: IntervalPlan | None, as_percent: bool = False) -> str:
    if row.low is None or row.high is None or plan is None:
        return ""
    low, high = map(percent if as_percent else figure, (row.low, row.high))
    return f" ({rate(plan.confidence)} interval {low} to {high})"


def range_words(row: Estimate) -> str | None:
    """Its interval, in place of a value that would mislead."""
    if row.low is None or row.high is None:
        return None
    return f"between {figure(row.low)} and {figure(row.high)}"


def where(prevalence: float | None) -> str:
    return "in this sample" if prevalence is None else f"at {rate(prevalence)} prevalence"


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]
