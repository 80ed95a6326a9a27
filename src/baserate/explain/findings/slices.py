"""Slices that tell another story than the whole."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from scipy import special

from baserate.columns.slice_keys import SliceKey
from baserate.errors import flag
from baserate.metrics.registry import Request
from baserate.results import Estimate, Finding, Results
from baserate.stats.interval import IntervalPlan
from baserate.text import counted, figure, listed, signed, slice_name

Row = TypeVar("Row", bound=Estimate)

_MATERIAL_GAP = 0.02
_NAMED = 3


def _by_model(
    rows: Sequence[Row], request: Request, prevalence: float | None
) -> dict[str | None, list[Row]]:
    found: dict[str | None, list[Row]] = {}
    for row in rows:
        if (row.metric, row.prevalence, row.query) == (
            request.name,
            prevalence,
            None,
        ) and math.isfinite(row.value):
            found.setdefault(row.model, []).append(row)
    return found


def weak_slices(
    results: Results, request: Request, prevalence: float | None, plan: IntervalPlan | None
) -> Iterator[Finding]:
    """Each slice is set against the mean of the others, at Bonferroni's level."""
    sign = {"higher": 1, "lower": -1}.get(str(request.metric.better))
    if plan is None or sign is None:
        return
    sizes = {id(size["slice"]): size.get("queries") or size["rows"] for size in results.slices}
    for model, all_rows in _by_model(results.metrics, request, prevalence).items():
        rows = [row for row in all_rows if row.slice is not None and row.low is not None]
        if len(rows) < 2 or model == results.conventions.get("baseline"):
            continue
        value, low, high, size = np.array(
            [(r.value, r.low, r.high, sizes[id(r.slice)]) for r in rows]
        ).T
        z, rest = special.ndtri(plan.tail), size.sum() - size
        own_error, error = (high - value if sign > 0 else value - low) / z, (high - low) / (2 * z)
        others = (size @ value - size * value) / rest
        variance = (
            own_error**2 + (np.square(size * error).sum() - np.square(size * error)) / rest**2
        )
        gap = sign * (others - value)
        is_sure = gap > -special.ndtri(plan.tail / len(rows)) * np.sqrt(variance.clip(0))
        weak = np.flatnonzero(is_sure & (gap >= np.minimum(_MATERIAL_GAP, 0.1 * np.abs(others))))
        if len(weak):
            worst_first = weak[np.argsort(-gap[weak])]
            worst = worst_first[:_NAMED]
            named = "; ".join(f"{slice_name(rows[i].slice)} has {figure(value[i])}" for i in worst)
            whose = f" of {model}" if results.verdicts else ""
            yield Finding(
                "weak_slice",
                f"{request.name}{whose} is worse than chance explains in "
                f"{len(weak):,} of {len(rows):,} slices: "
                f"{named}, against {figure(others[worst[0]])} elsewhere. Check the data there, or train "
                "on more of it.",
                figures={
                    "metric": request.name,
                    "model": model,
                    "slices": [rows[i].slice for i in worst_first],
                },
            )


def simpsons_paradox(
    results: Results, request: Request, prevalence: float | None
) -> Iterator[Finding]:
    for model, (whole, *parts) in _by_model(results.differences, request, prevalence).items():
        if (
            whole.slice is None
            and len(parts) > 1
            and all(part.value * whole.value < 0 for part in parts)
        ):
            yield Finding(
                "simpsons_paradox",
                f"{model} moves {request.name} by {signed(whole.value)} "
                "over all rows, but the other way in "
                f"each of {len(parts):,} slices. If each slice is used on its own, go by the slices.",
                figures={
                    "metric": request.name,
                    "model": model,
                    "change": whole.value,
                    "slices": len(parts),
                },
            )
    if results.verdicts or request.name != "roc_auc":
        return
    for whole, *parts in _by_model(results.metrics, request, None).values():  # type: ignore[assignment]
        values = [part.value for part in parts]
        if (
            len(parts) > 1
            and not min(values) - _MATERIAL_GAP < whole.value < max(values) + _MATERIAL_GAP
        ):
            yield Finding(
                "simpsons_paradox",
                f"AUC is {figure(whole.value)} over all rows, but from {figure(min(values))} to "
                f"{figure(max(values))} in each of {len(parts):,} slices: "
                "the rest is how slices differ in "
                "score and base rate. If each slice is used on its own, go by the slices.",
                figures={"roc_auc": whole.value, "least": min(values), "most": max(values)},
            )


def slice_too_small(names: Sequence[str]) -> Finding:
    return Finding(
        "slice_too_small",
        f"{counted(len(names), 'slice is', 'slices are')} too small to judge ({listed(names, 5)}), so "
        "a gate on each slice fails. Label more rows there, merge small slices, or skip them with "
        f"{flag('mute', 'slice_too_small')}.",
        figures={"slices": len(names)},
    )


def emptied_slices_note(keys: Sequence[SliceKey]) -> str:
    names = listed(map(slice_name, keys), 5)
    return f"Every row was dropped in {counted(len(keys), 'slice')}: {names}."
