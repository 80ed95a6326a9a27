"""Signs that a log cannot bear the weight of a policy's estimate."""

from collections.abc import Iterator

from baserate.results import Bias, Finding
from baserate.states.policy import LARGEST_KEPT, WEIGHT, WEIGHTED
from baserate.tasks.policy import PolicyMeasurement
from baserate.text import amount, counted, figure, percent

_SURE = 0.001  # The tail of the test that the mean weight is 1.
_MATERIAL_GAP = 0.05
_FEWEST_REWARDS = 50
_DOMINANT_SHARE = 0.25
_TIMES_THEIR_DUE = 4


def policy_findings(policy: PolicyMeasurement) -> Iterator[Finding]:
    yield from filter(None, (_mean_weight(policy), _few_rows(policy), _few_rewards(policy)))


def _mean_weight(policy: PolicyMeasurement) -> Finding | None:
    mean = policy.log.mean(WEIGHT)
    buckets = policy.log.by_bucket
    if abs(mean - 1) < _MATERIAL_GAP or (buckets is not None and len(buckets.buckets) < 2):
        return None
    low, high, _, _ = policy.limits.mean_weight(_SURE)
    if low <= 1 <= high:
        return None
    cause = "Check that both columns are chances of the logged action, and that no rows were lost."
    if mean < 1:
        cause = (
            f"The log may lack {percent(1 - mean)} of what this policy would do: then log with more "
            f"exploration. {cause}"
        )
    return Finding(
        "mean_weight_is_off",
        f"The mean weight is {figure(mean)}, where right propensities give 1. {cause}",
        bias=Bias(models=frozenset({policy.name})),
        figures={"mean_weight": mean},
    )


def _few_rows(policy: PolicyMeasurement) -> Finding | None:
    log = policy.log
    if not log.total(WEIGHTED):
        return None
    share = float(log.largest.sum()) / log.total(WEIGHTED)
    if share < max(_DOMINANT_SHARE, _TIMES_THEIR_DUE * LARGEST_KEPT / log.rewarded_rows):
        return None
    return Finding(
        "few_rows_dominate",
        f"{LARGEST_KEPT} of {log.rewarded_rows:,.0f} rewarded rows carry {percent(share)} of the "
        "estimate. Check those rows, or try a policy that is nearer the logged one.",
        figures={"rows": LARGEST_KEPT, "share": share},
    )


def _few_rewards(policy: PolicyMeasurement) -> Finding | None:
    log = policy.log
    effective = log.effective_rows(WEIGHTED)
    if effective >= _FEWEST_REWARDS - 1e-6:
        return None
    return Finding(
        "too_few_rewards",
        f"The log has {counted(round(log.rewarded_rows), 'rewarded row')}, worth {amount(effective)} "
        f"of equal weight. It takes {_FEWEST_REWARDS} to tell policies apart: log for longer, or with "
        "more exploration.",
        figures={"effective_rewards": effective, "needed": _FEWEST_REWARDS},
    )
