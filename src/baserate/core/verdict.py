"""Is the new model better? One verdict for each model, on the task's leading figure.

The difference's interval and adjusted p-value decide first:

    better, worse   the interval excludes 0 ("different", if neither way is better)
    equivalent      it lies within the margin, even with one more row that only the new model gets wrong
    undecided       otherwise, with about how much data would decide it

A difference that has only bounds is decided in the same way, by those.
Then the caveats have their say. No verdict rests on a difference that a finding calls biased.
A feature says what its own caveats do to a verdict with `on_caveat`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from baserate.core.estimates import prevalence_words
from baserate.core.metrics import Metric
from baserate.core.results import ONLY_BOUNDS, Difference, Verdict, is_unresolved
from baserate.core.task import Support
from baserate.inference.interval import (
    FEWEST_CLUSTERS,
    FEWEST_ROWS,
    IDENTICAL,
    SAME_ORDER,
    IntervalPlan,
)
from baserate.text import amount, counted, figure, p_value, rate, signed, signed_in_interval

# A 95% interval that just reaches its goal needs so many times the data to do so with power 0.8.
_FOR_POWER = (2.8 / 1.96) ** 2
_MOST_TIMES_THE_DATA = 1000  # A greater need is not worth a number.


@dataclass(frozen=True)
class ModelComparison:
    """One model against the baseline on the figure that decides, with the phrases that describe it."""

    row: Difference
    metric: Metric
    before: float  # The baseline's figure.
    after: float  # The model's.
    support: Support
    plan: IntervalPlan | None

    @property
    def figure_name(self) -> str:
        """As in "precision at 1% prevalence"."""
        row = self.row
        if row.prevalence is None:
            return row.metric
        place = (
            "at the field mix" if self.support.has_class_mix else prevalence_words(row.prevalence)
        )
        return f"{row.metric} {place}"

    @property
    def values(self) -> str:
        """As in "0.910 against 0.880"."""
        return f"{figure(self.after)} against {figure(self.before)}"

    @property
    def bounds(self) -> str:
        """As in "from about -0.010 to +0.040"."""
        return f"from about {signed(self.row.bound_low or 0)} to {signed(self.row.bound_high or 0)}"

    def undecided(self, lack: str, doubt: str) -> Ruling:
        """The ruling where `doubt` keeps the difference from counting, for want of `lack`."""
        row = self.row
        return Ruling(
            "undecided",
            f"Undecided between {row.model} and {row.baseline} on {row.metric}, for want of {lack}: "
            f"{self.values} is {signed(row.value)}, but {doubt}.",
        )


class Ruling(NamedTuple):
    """A verdict's code, and its sentence."""

    code: str
    sentence: str


def verdict_on(comparison: ModelComparison, given_margin: float | None) -> Verdict:
    """The verdict, at the user's margin or else the usual one."""
    row = comparison.row
    margin = given_margin or _usual_margin(abs(comparison.before))
    if row.reason == ONLY_BOUNDS:
        code, sentence = _by_the_bounds(comparison, given_margin)
    else:
        ruling = _by_the_test(comparison, margin, is_margin_given=given_margin is not None)
        code, sentence = _heeding_caveats(comparison, ruling)
    return Verdict(
        code, row.metric, str(row.model), str(row.baseline), row.prevalence, margin, sentence
    )


def verdict_lines(verdict: Verdict, comparison: ModelComparison) -> list[str]:
    """The verdict's lines in a summary: its sentence, and any count of wins and losses."""
    row = comparison.row
    singular = {"queries": "query", "items": "item"}.get(comparison.support.unit)
    if singular is None or row.wins is None or verdict.code == "different":
        return [verdict.sentence]
    units = counted(comparison.support.size, singular, comparison.support.unit)
    outcomes = f"Of {units} it wins {row.wins:,}, ties {row.ties:,} and loses {row.losses:,}."
    return [verdict.sentence, outcomes]


def _usual_margin(baseline: float) -> float:
    """0.01; but 5% of a baseline under 0.2, and 1% of one above 1. It has one significant digit."""
    if not 0 < baseline < math.inf:
        return 0.01
    return float(f"{min(0.05 * baseline, 0.01 * max(baseline, 1)):.1g}")


def _by_the_bounds(comparison: ModelComparison, given_margin: float | None) -> Ruling:
    """The verdict that holds whatever the missing labels are.

    There is no default margin, since that is a share of a figure which is not known here.
    """
    row, direction = comparison.row, comparison.metric.direction
    pair = f"{row.model} and {row.baseline}"
    facts = (
        f"{comparison.figure_name}: whatever the rows with no label are, the difference is "
        f"{comparison.bounds}"
    )
    if row.biased_by is not None:
        return Ruling("undecided", f"Undecided between {pair} on {facts}, but see {row.biased_by}.")
    if row.low is not None and row.high is not None and comparison.support.is_enough:
        if given_margin and -given_margin <= row.low and row.high <= given_margin:
            return Ruling("equivalent", f"No difference that matters between {pair} on {facts}.")
        if direction and (row.low > 0 or row.high < 0):
            code = "better" if (row.low > 0) == (direction > 0) else "worse"
            return Ruling(code, f"{row.model} is {code} than {row.baseline} on {facts}.")
    return Ruling("undecided", f"Undecided between {pair} on {facts}.")


def _by_the_test(comparison: ModelComparison, margin: float, is_margin_given: bool) -> Ruling:
    """What the interval and the p-value say, if the difference is taken as it stands."""
    row, plan, support = comparison.row, comparison.plan, comparison.support
    model, baseline, name = row.model, row.baseline, comparison.figure_name
    if math.isnan(row.value):
        return Ruling(
            "undecided", f"{model} and {baseline} cannot be compared on {name}: {row.note}."
        )
    if plan is None or row.low is None or row.high is None or row.p_adjusted is None:
        no_interval = "with no interval to say whether that is noise"
        why = f"as {row.note}" if math.isinf(row.value) else no_interval
        return Ruling("undecided", f"{model} has {name} {comparison.values} for {baseline}, {why}.")
    if row.method == IDENTICAL:
        return Ruling(
            "equivalent",
            f"{model} is identical to {baseline} on {name}: both have {figure(comparison.after)}, "
            "and no row differs.",
        )
    if row.method == SAME_ORDER:
        return Ruling(
            "equivalent",
            f"{model} is equivalent to {baseline} on {name}: their scores differ, but put the rows "
            "that it compares in the same order.",
        )

    change, low, high = signed_in_interval(row.value, row.low, row.high)
    interval = f"{rate(plan.confidence)} interval {low} to {high}"
    facts = f"{name}: {comparison.values}, {change} ({interval}, {p_value(row.p_adjusted)})"
    least, most = limits_with_unseen(row, comparison.metric)
    is_real = row.p_adjusted < 1 - plan.confidence and (row.low > 0 or row.high < 0)
    is_small = -margin <= least and most <= margin
    # Unless the user has set a margin, a real difference is reported however small it is.
    if is_small and support.is_enough and (is_margin_given or not is_real):
        return Ruling(
            "equivalent",
            f"No difference that matters between {model} and {baseline} on {facts}, within a "
            f"margin of {margin:g}.",
        )
    if is_real:
        code = _direction(comparison)
        relation = "differs from" if code == "different" else f"is {code} than"
        return Ruling(code, f"{model} {relation} {baseline} on {facts}.")
    usual = f"{FEWEST_ROWS} rows of each class, or {FEWEST_CLUSTERS} groups or queries"
    need = f"it takes {support.needs or usual}" if is_small else _data_needed(comparison, margin)
    return Ruling(
        "undecided", f"Too little data to tell {model} from {baseline} on {facts}; {need}."
    )


def limits_with_unseen(row: Difference, metric: Metric) -> tuple[float, float]:
    """A difference's limits, allowing for one more row that only the new model gets wrong."""
    assert row.low is not None and row.high is not None
    unseen = row.unseen or 0.0
    low = row.low if metric.better == "lower" else row.low - unseen
    high = row.high if metric.better == "higher" else row.high + unseen
    return low, high


def _direction(comparison: ModelComparison) -> str:
    """The code for a difference that is real."""
    better = comparison.metric.better
    if better is None:
        return "different"
    gains = {
        "higher": comparison.row.value,
        "lower": -comparison.row.value,
        "nearer 1": abs(comparison.before - 1) - abs(comparison.after - 1),
    }
    return "better" if gains[better] > 0 else "worse"


def _data_needed(comparison: ModelComparison, margin: float) -> str:
    """In words, how much data would show the difference to be real, or to lie within the margin."""
    row, support = comparison.row, comparison.support
    assert row.low is not None and row.high is not None
    # The noise shrinks as 1 / √n, and the allowance for one more row as 1 / n.
    noise = (row.high - row.low) / 2 if row.se else 0.0
    to_tell_apart = _FOR_POWER * (noise / row.value) ** 2 if row.value and noise else math.inf
    to_call_alike = math.inf
    if (room := margin - abs(row.value)) > 0:
        least, most = limits_with_unseen(row, comparison.metric)
        allowance = max(most - row.value, row.value - least) - noise
        to_call_alike = max(_FOR_POWER * (noise / room) ** 2, allowance / room)
    times = max(min(to_tell_apart, to_call_alike), 2)
    if times > _MOST_TIMES_THE_DATA:
        needed = f"over {_MOST_TIMES_THE_DATA:,} times the {support.unit}"
    else:
        rounded = amount(math.ceil(float(f"{times * support.size:.2g}")))
        needed = f"about {rounded} {support.unit}, not {support.size:,}"
    if support.attempts is not None and times <= _MOST_TIMES_THE_DATA:
        needed += _attempts_needed(support.attempts, support.share_within, times)
    if -margin <= row.low and row.high <= margin:
        return (
            f"a rare harm that the sample missed could move that by {figure(row.unseen or 0)}, and "
            f"ruling it out would take {needed}"
        )
    return f"it would take {needed}"


def _attempts_needed(attempts: float, share_within: float, times: float) -> str:
    """A clause on whether more attempts at the same items would divide the variance by `times`.

    They shrink only the share of it that lies within items.
    """
    room = 1 / times - (1 - share_within)
    if room <= share_within / _MOST_TIMES_THE_DATA:
        return "; more attempts at these would not do"
    needed = math.ceil(attempts * share_within / room)
    return f"; or about {needed:,} attempts at each, not {amount(attempts)}"


def _heeding_caveats(comparison: ModelComparison, ruling: Ruling) -> Ruling:
    """The ruling that stands, given the difference's `reason` and the findings that call it biased."""
    row = comparison.row
    if is_unresolved(row):
        return Ruling(
            "undecided",
            f"Undecided between {row.model} and {row.baseline} on {comparison.figure_name}: there "
            "are too few negatives to resolve it (see too_few_negatives).",
        )
    if row.low is None or row.high is None:
        return ruling
    for code in row.reason, row.biased_by:
        if code in _CAVEAT_RULES and (revised := _CAVEAT_RULES[code](comparison, ruling)):
            return revised
    if row.biased_by is None:
        return ruling
    return comparison.undecided("fair evidence", f"that figure is biased (see {row.biased_by})")


CaveatRule = Callable[[ModelComparison, Ruling], Ruling | None]
_CAVEAT_RULES: dict[str | None, CaveatRule] = {}


def on_caveat(code: str) -> Callable[[CaveatRule], CaveatRule]:
    """Declares what a feature's caveat does to a verdict.

    `code` is a difference's `reason`, or the one finding that calls it biased.
    The function is given a comparison that has an interval, and the test's ruling.
    It returns the final ruling, or None to leave that to the usual rule.
    """

    def register(rule: CaveatRule) -> CaveatRule:
        _CAVEAT_RULES[code] = rule
        return rule

    return register
