"""A model's estimates, and their differences from another's."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Generic

import numpy as np

from baserate._types import Array
from baserate.explain.reasons import worded
from baserate.inference import max_t
from baserate.inference.interval import Test
from baserate.metrics.registry import Metric, Request
from baserate.results import Difference, Estimate
from baserate.tasks.estimates import RequestAt
from baserate.tasks.task import AnyMeasurement, Evidence


@dataclass(frozen=True)
class Measured(Generic[AnyMeasurement]):
    """A measurement with its estimates."""

    measurement: AnyMeasurement
    requests: Sequence[RequestAt]
    estimates: Sequence[Estimate]

    @classmethod
    def of(
        cls, measurement: AnyMeasurement, requests: Sequence[RequestAt]
    ) -> "Measured[AnyMeasurement]":
        return cls(measurement, requests, [worded(row) for row in measurement.estimates(requests)])

    def against(self, baseline: "Measured[AnyMeasurement]") -> list[Difference]:
        return [row for row, _ in self.tested_against(baseline)]

    def tested_against(
        self, baseline: "Measured[AnyMeasurement]"
    ) -> list[tuple[Difference, Test | None]]:
        pairing = self.measurement.paired_with(baseline.measurement)
        by_name = {request.name: request for request, _ in self.requests}
        rows = []
        for before, after in zip(baseline.estimates, self.estimates, strict=True):
            request = by_name[after.metric]
            evidence = pairing.evidence(request, after, after.value - before.value)
            row = _with_evidence(_difference(before, after), request, evidence)
            rows.append((row, evidence.test))
        return rows


def differences_among(models: Sequence[Measured[AnyMeasurement]]) -> list[Difference]:
    """Of each model from the first."""
    baseline, *others = models
    return [row for other in others for row in other.against(baseline)]


def _difference(before: Estimate, after: Estimate) -> Difference:
    row = Difference(
        after.metric,
        after.value - before.value,
        model=after.model,
        prevalence=after.prevalence,
        class_label=after.class_label,
        baseline=before.model,
    )
    if math.isfinite(row.value):
        # A mean that leaves out some classes is no better for being a difference.
        for reason in "classes_left_out", "classes_absent":
            if side := next((side for side in (after, before) if side.reason == reason), None):
                return replace(row, reason=reason, note=side.note)
        return row
    is_cause = math.isinf if math.isinf(row.value) else math.isnan
    cause = next((side for side in (before, after) if is_cause(side.value)), None)
    if cause is None:
        return worded(replace(row, reason="both_infinite"))
    facts = {"model": cause.model, "note": cause.note}
    return worded(replace(row, reason="of_one_model", facts=facts))


def _with_evidence(row: Difference, request: Request, evidence: Evidence) -> Difference:
    if evidence.outcomes is not None:
        row = replace(row, **asdict(evidence.outcomes))
    if evidence.change is not None:
        row = replace(row, value=evidence.change)
    if evidence.bounds is not None:
        least, most, reason = evidence.bounds
        row = replace(row, bound_low=least, bound_high=most, reason=reason)
    test = evidence.test
    if test is None:
        return row
    span = evidence.span or request.metric.span
    row = replace(
        row,
        low=max(min(test.low, row.value), -span),
        high=min(max(test.high, row.value), span),
        se=test.se,
        method=test.method,
        p_value=test.p_value,
    )
    is_shown_better = {"higher": test.low > 0, "lower": test.high < 0}.get(
        str(request.metric.better)
    )
    if is_shown_better or not test.unseen:
        return row
    return replace(row, unseen=test.unseen, differing=test.differing)


def limits_with_unseen(row: Difference, metric: Metric) -> tuple[float, float]:
    """Allowing for one more row that only the new model gets wrong."""
    assert row.low is not None and row.high is not None
    unseen = row.unseen or 0.0
    return row.low - unseen * (metric.better != "lower"), row.high + unseen * (
        metric.better != "higher"
    )


def adjusted_among(models: Sequence[Measured[AnyMeasurement]]) -> list[Difference]:
    """Of each model from the first. Sharing that baseline correlates them, which max-t allows for."""
    baseline, *others = models
    tested = [pair for other in others for pair in other.tested_against(baseline)]
    tests = [test if len(others) > 1 and row.class_label is None else None for row, test in tested]
    return adjusted([row for row, _ in tested], tests)


def adjusted(rows: Sequence[Difference], tests: Sequence[Test | None] = ()) -> list[Difference]:
    """A family is one metric at one prevalence, over the models, slices and classes compared."""
    families: dict[tuple[str, float | None], dict[int, float]] = {}
    for index, row in enumerate(rows):
        if row.p_value is not None:
            families.setdefault((row.metric, row.prevalence), {})[index] = row.p_value
    found: dict[int, float] = {}
    for p_values in families.values():
        pulls = _pulls_of([tests[index] for index in p_values] if tests else ())
        found.update(zip(p_values, max_t.adjusted(list(p_values.values()), pulls), strict=True))
    return [replace(row, p_adjusted=found.get(index)) for index, row in enumerate(rows)]


def _pulls_of(tests: Sequence[Test | None]) -> Array | None:
    """Tests × buckets. One that has no pulls is taken as independent of the others."""
    pulls = [test.pulls() if test and test.pulls else np.zeros(1) for test in tests]
    if sum(len(each) > 1 for each in pulls) < 2:
        return None
    return np.asarray(np.nan_to_num(np.broadcast_arrays(*pulls), posinf=0, neginf=0))
