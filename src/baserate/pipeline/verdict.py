"""Is the new model better? One verdict for each, on one metric."""

import math
from dataclasses import replace

from baserate.explain import verdict as words
from baserate.explain.verdict import Contest
from baserate.metrics.registry import Metric
from baserate.results import Verdict
from baserate.stats.paired import IDENTICAL

# From an interval that just reaches its goal to one that does so four times in five.
_FOR_POWER = (2.8 / 1.96) ** 2
_MENDED_BY_MORE_DATA = ("too_few_negatives", "too_few_rewards")


def verdict_on(contest: Contest, metric: Metric, margin: float | None) -> Verdict:
    row = contest.row
    limit = margin or _usual_margin(abs(contest.before))
    code, sentence = _judged(contest, metric, limit, is_margin_given=margin is not None)
    verdict = Verdict(
        code, row.metric, str(row.model), str(row.baseline), row.prevalence, limit, sentence
    )
    return _heeding_bias(verdict, contest)


def _usual_margin(size: float) -> float:
    return float(f"{min(0.05 * size, 0.01 * max(size, 1)):.1g}") if 0 < size < math.inf else 0.01


def _judged(
    contest: Contest, metric: Metric, limit: float, is_margin_given: bool
) -> tuple[str, str]:
    """The verdict's code, and its sentence."""
    row = contest.row
    plan = contest.plan
    if math.isnan(row.value):
        return "undecided", words.not_comparable(contest)
    if plan is None or row.low is None or row.high is None or row.p_adjusted is None:
        return "undecided", words.untested(contest)
    if row.method == IDENTICAL:
        return "equivalent", words.identical(contest)
    least = row.low - (row.unseen or 0)
    most = row.high + (row.unseen or 0)
    is_real = row.p_adjusted < 1 - plan.confidence and (least > 0 or most < 0)
    is_small = -limit <= least and most <= limit
    # Unless the user has set a margin, a difference that is real is never waved away.
    if is_small and contest.support.is_enough and (is_margin_given or not is_real):
        return "equivalent", words.within_margin(contest, limit)
    if is_real:
        code = _direction(contest, metric)
        return code, words.real(contest, code)
    if row.unseen is not None:
        return "undecided", words.too_few_differ(contest)
    if is_small:
        return "undecided", words.too_small_to_call_alike(contest)
    goal = max(abs(row.value), limit - abs(row.value))
    excess = (row.high - row.low) / 2 / goal
    # Where models never differ, the interval only allows for rows not yet seen, and shrinks as 1/n.
    times = 1.1 * excess if row.se == 0 else _FOR_POWER * excess**2
    return "undecided", words.needs_more(contest, max(times, 2))


def _direction(contest: Contest, metric: Metric) -> str:
    if metric.better is None:
        return "different"
    gains = {
        "higher": contest.row.value,
        "lower": -contest.row.value,
        "nearer 1": abs(contest.before - 1) - abs(contest.after - 1),
    }
    return "better" if gains[metric.better] > 0 else "worse"


def _heeding_bias(verdict: Verdict, contest: Contest) -> Verdict:
    """No verdict rests on a biased difference, unless the bias has bounds that cannot change it."""
    row = contest.row
    if row.low is None or row.high is None:
        return verdict
    if row.reason == "classes_left_out" and verdict.code != "undecided" and row.method != IDENTICAL:
        return replace(verdict, code="undecided", sentence=words.leaves_out_classes(contest))
    is_open = row.reason == "curve_unknown" and (row.bound_low or 0) < 0 < (row.bound_high or 0)
    if row.biased_by is None and not is_open:
        return verdict
    if is_open:
        return replace(verdict, code="undecided", sentence=words.wants_a_curve(contest))
    if row.bound_low is None or row.bound_high is None or row.biased_by != "unequal_judging":
        if verdict.code == "undecided" and row.biased_by in _MENDED_BY_MORE_DATA:
            return verdict
        return replace(verdict, code="undecided", sentence=words.biased(contest))
    lowest = row.low + row.bound_low - row.value
    highest = row.high + row.bound_high - row.value
    if verdict.code in ("better", "worse") and (lowest > 0 or highest < 0):
        return replace(verdict, sentence=words.despite_unjudged(contest, verdict))
    return replace(verdict, code="undecided", sentence=words.wants_judgments(contest))
