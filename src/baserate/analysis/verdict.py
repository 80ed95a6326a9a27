"""Is the new model better? One sentence for each, on one metric."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from baserate.analysis.sheet import where
from baserate.errors import InputError, option
from baserate.metrics.registry import Metric
from baserate.options.parsers import parse_number
from baserate.results import Difference, Estimate, Verdict
from baserate.stats.interval import IntervalPlan
from baserate.stats.paired import IDENTICAL
from baserate.text import amount, figure, p_value, quoted, rate, signed_in_interval

# From an interval that just reaches its goal to one that does so four times in five.
_FOR_POWER = (2.8 / 1.96) ** 2
_MOST_WORTH_NAMING = 1000


def checked_margin(margin: Any, models: int) -> float | None:
    if margin is None:
        return None
    number = parse_number(margin)
    if number is None or not 0 < number < math.inf:
        raise InputError(f"{option('margin')} must be a number above 0, not {quoted(margin)}.")
    if models < 2:
        raise InputError(f"{option('margin')} is for a difference, so it needs two models.")
    return number


def _usual_margin(size: float) -> float:
    return float(f"{min(0.05 * size, 0.01 * max(size, 1)):.1g}") if 0 < size < math.inf else 0.01


def as_heeded(row: Difference, muted: Sequence[str]) -> Difference:
    """Without its allowance for rare, larger changes, if the user has accepted that risk."""
    return replace(row, unseen=None) if "too_few_differences" in muted else row


def verdict_on(
    row: Difference,
    metric: Metric,
    estimates: tuple[Estimate, Estimate],
    margin: float | None,
    plan: IntervalPlan | None,
    evidence: tuple[int, str, bool],
) -> Verdict:
    """`evidence` is the amount of data, its unit, and whether it is enough to call models alike."""
    before, after = (estimate.value for estimate in estimates)
    name = row.metric + ("" if row.prevalence is None else f" {where(row.prevalence)}")
    # Unless the user has set a margin, a difference that is real is never waved away.
    limit = margin or _usual_margin(abs(before))

    def verdict(code: str, sentence: str) -> Verdict:
        return Verdict(
            code, row.metric, str(row.model), str(row.baseline), row.prevalence, limit, sentence
        )

    if math.isnan(row.value):
        return verdict(
            "undecided", f"{row.model} and {row.baseline} cannot be compared on {name}: {row.note}."
        )
    values = f"{figure(after)} against {figure(before)}"
    if plan is None or row.low is None or row.high is None or row.p_adjusted is None:
        untested = f"as {row.note}" if row.note else "with no interval to say whether that is noise"
        return verdict(
            "undecided", f"{row.model} has {name} {values} for {row.baseline}, {untested}."
        )
    if row.method == IDENTICAL:
        alike = f"{row.model} is identical to {row.baseline} on {name}"
        return verdict("equivalent", f"{alike}: both have {figure(after)}, and no row differs.")
    change, low, high = signed_in_interval(row.value, row.low, row.high)
    facts = (
        f"{values}, {change} ({rate(plan.confidence)} interval {low} "
        f"to {high}, {p_value(row.p_adjusted)})"
    )
    least = row.low - (row.unseen or 0)
    most = row.high + (row.unseen or 0)
    is_real = row.p_adjusted < 1 - plan.confidence and (least > 0 or most < 0)
    size, unit, is_enough = evidence
    if -limit <= least and most <= limit and is_enough and (margin or not is_real):
        alike = f"No difference that matters between {row.model} and {row.baseline} on {name}"
        return verdict("equivalent", f"{alike}: {facts}, within a margin of {limit:g}.")
    if is_real and metric.better is None:
        return verdict("different", f"{row.model} differs from {row.baseline} on {name}: {facts}.")
    if is_real:
        gain = {"higher": row.value, "lower": -row.value}.get(
            str(metric.better), abs(before - 1) - abs(after - 1)
        )
        code = "better" if gain > 0 else "worse"
        return verdict(code, f"{row.model} is {code} than {row.baseline} on {name}: {facts}.")
    unsure = f"Too little data to tell {row.model} from {row.baseline} on {name}: {facts}"
    if row.unseen is not None:
        few = f"only {row.differing} of {size:,} {unit} differ, too few to rule out rare, larger changes"
        return verdict("undecided", f"{unsure}; {few}.")
    if not is_enough and -limit <= row.low and row.high <= limit:
        return verdict(
            "undecided", f"{unsure}; it takes 50 rows of each class, or 30 groups or queries."
        )
    goal = max(abs(row.value), limit - abs(row.value))
    excess = (row.high - row.low) / 2 / goal
    # Where models never differ, the interval only allows for rows not yet seen, and shrinks as 1/n.
    times = max(1.1 * excess if row.se == 0 else _FOR_POWER * excess**2, 2)
    if times > _MOST_WORTH_NAMING:
        return verdict(
            "undecided", f"{unsure}; it would take over {_MOST_WORTH_NAMING:,} times the {unit}."
        )
    needed = amount(float(f"{times * size:.2g}"))
    return verdict("undecided", f"{unsure}; it would take about {needed} {unit}, not {size:,}.")
