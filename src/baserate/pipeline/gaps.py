"""The largest gap, and the least ratio, in each figure between its slices."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from baserate.inference.interval import IntervalPlan
from baserate.metrics.registry import Metric
from baserate.results import Estimate, Results
from baserate.stats.extremes import METHOD, Spread
from baserate.tasks.estimates import RequestAt
from baserate.text import slice_name


def with_gaps(
    results: Results, requests: Sequence[RequestAt], plan: IntervalPlan | None
) -> Results:
    metrics = {
        request.name: request.metric
        for request, _ in requests
        if not (request.metric.is_count or request.metric.is_of_top_rows)
    }
    by_figure: dict[tuple[object, ...], list[Estimate]] = {}
    for row in results.metrics:
        if row.slice is not None and row.metric in metrics:
            key = row.model, row.metric, row.prevalence, row.class_label
            by_figure.setdefault(key, []).append(row)
    slices = len(results.slices) + len(results.counts.get("emptied_slices", ()))
    gaps = []
    ratios = []
    for rows in by_figure.values():
        metric = metrics[rows[0].metric]
        gap, ratio = _gap_and_ratio(rows, slices, metric, plan)
        gaps.append(gap)
        if metric.bounds[0] >= 0:
            ratios.append(ratio)
    return replace(results, gaps=gaps, ratios=ratios)


def _gap_and_ratio(
    of_slices: Sequence[Estimate], slices: int, metric: Metric, plan: IntervalPlan | None
) -> tuple[Estimate, Estimate]:
    first = of_slices[0]
    blank = Estimate(
        first.metric,
        math.nan,
        model=first.model,
        prevalence=first.prevalence,
        class_label=first.class_label,
        reason="one_slice",
    )
    rows = [row for row in of_slices if math.isfinite(row.value)]
    if len(rows) < 2:
        return blank, blank
    lowest = min(rows, key=float)
    highest = max(reversed(rows), key=float)
    facts = {
        "lowest": slice_name(lowest.slice),
        "highest": slice_name(highest.slice),
        "left_out": slices - len(rows),
    }
    gap = replace(blank, value=highest.value - lowest.value, reason="between_slices", facts=facts)
    ratio = replace(gap, value=lowest.value / highest.value if highest.value else math.nan)

    if any(row.reason == "curve_unknown" for row in rows):
        gap, ratio = _by_any_curve(gap, ratio, rows)
    if plan is not None and all(row.low is not None and row.high is not None for row in rows):
        value, low, high = np.array([(row.value, row.low, row.high) for row in rows]).T
        each = Spread(value, value - low, high - value)
        together = each.widened(plan.tail, *metric.bounds)
        most = min(each.largest_gap(), metric.span)
        gap = replace(gap, low=together.least_gap(), high=most, method=METHOD)
        ratio = replace(ratio, low=each.least_ratio(), high=together.largest_ratio(), method=METHOD)
    return gap, ratio if highest.value else replace(blank, reason="all_slices_zero")


def _by_any_curve(
    gap: Estimate, ratio: Estimate, rows: Sequence[Estimate]
) -> tuple[Estimate, Estimate]:
    """Their least and greatest values, with every slice under the same curve."""
    by_curve = ((row.facts or {}).get("by_curve", row.value) for row in rows)
    values = np.array(np.broadcast_arrays(*by_curve))
    lowest = values.min(axis=0)
    highest = values.max(axis=0)
    gaps = highest - lowest
    ratios = lowest / np.where(highest > 0, highest, math.nan)
    return (
        replace(gap, bound_low=float(gaps.min()), bound_high=float(gaps.max())),
        replace(ratio, bound_low=float(ratios.min()), bound_high=float(ratios.max())),
    )
