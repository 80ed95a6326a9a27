"""Is the new model better? One verdict for each, on one metric."""

import math
from dataclasses import replace

from baserate.explain import verdict as words
from baserate.explain.verdict import Contest
from baserate.inference.interval import IDENTICAL, SAME_ORDER
from baserate.metrics.registry import Metric
from baserate.pipeline.measured import limits_with_unseen
from baserate.results import Verdict, is_unresolved
from baserate.tasks.policy import ACTIONS_UNSEEN

# From an interval that just reaches its goal to one that does so four times in five.
_FOR_POWER = (2.8 / 1.96) ** 2
_MENDED_BY_MORE_DATA = ("too_few_rewards",)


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
    if row.method == SAME_ORDER:
        return "equivalent", words.in_the_same_order(contest)
    least, most = limits_with_unseen(row, metric)
    is_real = row.p_adjusted < 1 - plan.confidence and (row.low > 0 or row.high < 0)
    is_small = -limit <= least and most <= limit
    # Unless the user has set a margin, a difference that is real is never waved away.
    if is_small and contest.support.is_enough and (is_margin_given or not is_real):
        return "equivalent", words.within_margin(contest, limit)
    if is_real:
        code = _direction(contest, metric)
        return code, words.real(contest, code)
    if is_small:
        return "undecided", words.too_small_to_call_alike(contest)
    # The noise shrinks as 1 / √n, and the allowance for one more row as 1 / n.
    noise = (row.high - row.low) / 2 if row.se else 0.0
    to_tell = _FOR_POWER * (noise / row.value) ** 2 if row.value and noise else math.inf
    to_call_alike = math.inf
    if (room := limit - abs(row.value)) > 0:
        to_call_alike = max(
            _FOR_POWER * (noise / room) ** 2,
            (max(most - row.value, row.value - least) - noise) / room,
        )
    times = max(min(to_tell, to_call_alike), 2)
    if -limit <= row.low and row.high <= limit:
        return "undecided", words.could_hide_harm(contest, times)
    return "undecided", words.needs_more(contest, times)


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
    if is_unresolved(row):
        return replace(verdict, code="undecided", sentence=words.wants_negatives(contest))
    if row.low is None or row.high is None:
        return verdict
    if row.reason == "classes_left_out" and verdict.code != "undecided" and row.method != IDENTICAL:
        return replace(verdict, code="undecided", sentence=words.leaves_out_classes(contest))
    if row.reason == ACTIONS_UNSEEN and row.biased_by is None and verdict.code == "worse":
        return replace(verdict, code="undecided", sentence=words.wants_the_largest_weight(contest))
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
