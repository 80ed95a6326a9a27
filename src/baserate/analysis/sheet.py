"""One model's estimates, looked up by findings and headlines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from baserate.analysis.settings import Settings
from baserate.results import Estimate
from baserate.states.confusion import Confusion
from baserate.text import figure, percent, rate


@dataclass(frozen=True)
class Sheet:
    estimates: Sequence[Estimate]
    settings: Settings
    ladder: tuple[float, ...] = ()
    confusion: Confusion | None = None  # In rows, where the rows are known.
    sample_prevalence: float | None = None
    positives: float | None = None  # Effective rows.
    negatives: float | None = None
    threshold_arguments: Sequence[str] | None = None  # For `baserate threshold` on these rows.
    has_scores: bool = False
    lead: str | None = None  # The figure that a report at a prevalence opens with.

    def get(self, metric: str, prevalence: float | None = None) -> Estimate | None:
        """The estimate, if it was computed and is defined."""
        for estimate in self.estimates:
            if (estimate.metric, estimate.prevalence) == (metric, prevalence):
                return None if math.isnan(estimate.value) else estimate
        return None

    def interval_words(self, estimate: Estimate, as_percent: bool = False) -> str:
        plan = self.settings.plan
        if estimate.low is None or estimate.high is None or plan is None:
            return ""
        low, high = map(percent if as_percent else figure, (estimate.low, estimate.high))
        return f" ({rate(plan.confidence)} interval {low} to {high})"


def where(prevalence: float | None) -> str:
    return "in this sample" if prevalence is None else f"at {rate(prevalence)} prevalence"


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]
