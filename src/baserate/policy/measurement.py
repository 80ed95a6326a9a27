"""The task that `core.run` is given: each policy measured on the log, and on each slice of it.

The logging policy is the first model, and so the baseline that each target is compared with.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from baserate.core.estimates import RequestAt, at_each_prevalence, defined, undefined
from baserate.core.metrics import Request, request
from baserate.core.results import Estimate
from baserate.core.task import Cases, Evidence, Selection, Slices, SliceSearch, Support, Task
from baserate.data.columns.numbers import weight_of_each
from baserate.data.columns.ranges import slice_order
from baserate.data.columns.slice_keys import SliceKey
from baserate.engines.slicing import Parts
from baserate.errors import InputError, option
from baserate.inference.interval import (
    FEWEST_CLUSTERS,
    FEWEST_ROWS,
    NO_DIFFERENCE,
    Interval,
    IntervalPlan,
)
from baserate.policy.direction import Direction
from baserate.policy.intervals import DEFAULT_UNLOGGED, PolicyIntervals
from baserate.policy.records import PolicyCounts, PolicySliceCounts
from baserate.policy.states import (
    DOUBLY_ROBUST,
    ONE,
    REWARD,
    WEIGHT,
    WEIGHTED_REWARD,
    PolicyRows,
    PolicySums,
    SummedLog,
)
from baserate.text import exact, figure, quoted

# The term whose mean tests each metric's difference. That of `reward` is the one of `ips`, since a
# test of self-normalised means finds too many gains. Its limits allow for the gap between the two.
_TERM_OF = {"reward": WEIGHTED_REWARD, "ips": WEIGHTED_REWARD, "doubly_robust": DOUBLY_ROBUST}

NO_SHARED_ACTION = "no_shared_action"  # Why a policy whose weights are all 0 has no figures.


ACTIONS_UNSEEN = "actions_unseen"  # The reason on a difference whose log may lack telling actions.


def policy_task(
    log: SummedLog,
    targets: Sequence[str],
    selection: Selection,
    direction: Direction,
    unlogged: float,
    max_weight: float | None,
    plan: IntervalPlan | None,
) -> Task[PolicyMeasurement]:
    """The logging policy and the targets, ready to be measured. With no `plan`, without intervals."""
    log = log.negated() if direction.is_negative else log
    overall = log.overall
    if max_weight is not None:
        _check_max_weight(max_weight, targets, overall[1:])
    names = [_name_of_logging_policy(targets), *targets]
    max_weights = [None, *[max_weight] * len(targets)]  # The logging policy's own are all 1.
    max_reward = overall[0].max_reward or 1.0

    def measurements(of_each_policy: Sequence[PolicySums]) -> list[PolicyMeasurement]:
        return [
            PolicyMeasurement(
                name, PolicyIntervals(sums, max_reward, unlogged, most), plan, direction
            )
            for name, sums, most in zip(names, of_each_policy, max_weights, strict=True)
        ]

    def directed(requests: Sequence[Request]) -> list[RequestAt]:
        return at_each_prevalence(list(map(direction.applied_to, requests)), [None])

    usual = [request("reward"), request("ips")]
    if "predicted_reward" in log.about.names:
        usual.insert(0, request("doubly_robust"))
    requests = directed(selection.for_all_rows(usual))

    of_slices = directed(selection.for_slices(usual))

    def slices_from(keys: Sequence[SliceKey], sums: Sequence[Sequence[PolicySums]]) -> Slices:
        return Slices(
            sizes=[_slice_counts(key, own[0]) for key, own in zip(keys, sums, strict=True)],
            requests=of_slices,
            lead=of_slices[0],
            each=lambda measure: [measure(measurements(own)) for own in sums],
            with_gaps=log.about.slices_with_gaps,
        )

    def slices_of(parts: Parts) -> Slices:
        sums = [[PolicySums.of(rows.take(own)) for rows in log.rows] for own in parts.members()]
        if direction.is_negative:
            sums = [[each.negated() for each in own] for own in sums]
        return slices_from(parts.keys, sums)

    slices: Slices | SliceSearch | None = None
    if log.about.searched is not None:
        slices = SliceSearch(log.by, log.about, slices_of, partial(_cases, log.rows))
    elif log.about.slice_columns:
        order = sorted(log.keys, key=lambda text: slice_order(log.keys[text]))
        slices = slices_from(
            [log.keys[text] for text in order], [log.by_slice[text] for text in order]
        )
    return Task(
        measurements(overall),
        requests,
        lead=requests[0],
        support=partial(PolicyMeasurement.support, is_in_blocks=bool(log.about.blocks)),
        plan=plan,
        slices=slices,
        unscored=log.about.left_out(),
    )


@dataclass(frozen=True)
class PolicyMeasurement:
    """One policy on one set of rows: the core's `Measurement`, and its `Pairing` too."""

    name: str
    intervals: PolicyIntervals
    plan: IntervalPlan | None
    direction: Direction

    @property
    def sums(self) -> PolicySums:
        return self.intervals.sums

    @property
    def has_intervals(self) -> bool:
        """Whether they were asked for and can be had. One cluster shows no variance."""
        return self.plan is not None and not self.sums.is_one_cluster

    def estimates(self, requests: Sequence[RequestAt]) -> list[Estimate]:
        """Each metric's value and interval, in the order asked."""
        return [replace(self._estimate(asked), model=self.name) for asked, _ in requests]

    def _estimate(self, asked: Request) -> Estimate:
        if not self.sums.total(WEIGHT):
            return undefined(asked, None, NO_SHARED_ACTION)
        value, interval = float(asked(self.sums)), self._interval(asked)
        if self.direction.is_negative:
            value = -value
            interval = interval and interval._replace(low=-interval.high, high=-interval.low)
        return defined(asked, None, value, interval)

    def _interval(self, asked: Request) -> Interval | None:
        if self.plan is None or not self.has_intervals:
            return None
        if asked.name == "reward" or self._is_mean_reward(asked):
            return self.intervals.reward(self.plan.tail)
        return self.intervals.mean(_TERM_OF[asked.name], self.plan.tail)

    def _is_mean_reward(self, asked: Request) -> bool:
        """Whether this figure is just the log's mean reward, as the logging policy's are."""
        return self.sums.is_as_logged and not self.sums.total(_TERM_OF[asked.name] - REWARD)

    def paired_with(self, baseline: Any) -> PolicyMeasurement:
        """Itself, since its sums hold the logged rewards too."""
        return self

    def evidence(self, request: Request, row: Estimate, change: float) -> Evidence:
        """A figure's difference from the logging policy's, with its test."""
        evidence = self._evidence_on_sizes(request)
        return _negated(evidence) if self.direction.is_negative else evidence

    def _evidence_on_sizes(self, request: Request) -> Evidence:
        if self.plan is None or not self.has_intervals or not self.sums.total(WEIGHT):
            return Evidence()
        if self._is_mean_reward(request):
            return Evidence(NO_DIFFERENCE)
        intervals, term, tail = self.intervals, _TERM_OF[request.name], self.plan.tail
        estimate = float(request(self.sums))
        test = intervals.difference(term, estimate, tail)
        at_best = intervals.beyond_unlogged(tail)
        is_by_default = intervals.max_weight is None and intervals.unlogged == DEFAULT_UNLOGGED
        if is_by_default and test.high < 0 <= test.high + at_best:
            # A verdict would rest on an assumption that the user never made.
            bounds = test.low, test.high + at_best, ACTIONS_UNSEEN
            if self.direction.smaller_is_better:  # Nor may a gate pass on it.
                test = replace(intervals, unlogged=math.inf).difference(term, estimate, tail)
            return Evidence(test, bounds=bounds)
        return Evidence(test)

    def support(self, is_in_blocks: bool) -> Support:
        """Whether the log is large enough to call two policies alike."""
        sums = self.sums
        clusters = None if is_in_blocks else sums.effective_clusters  # Blocks are few by design.
        independent = clusters or sums.effective_rows(ONE)
        rewards = sums.effective_rows(WEIGHTED_REWARD)
        is_enough = independent >= FEWEST_CLUSTERS and rewards >= FEWEST_ROWS
        needs = f"{FEWEST_ROWS} rewards of equal weight, from {FEWEST_CLUSTERS} clusters if any"
        return Support(round(sums.rows), "rows", is_enough, needs=needs)

    def counts(self) -> PolicyCounts:
        sums = self.sums
        return PolicyCounts(
            rows=round(sums.rows),
            rewarded_rows=round(sums.rewarded_rows),
            mean_weight=sums.mean(WEIGHT),
            effective_rows=sums.effective_rows(WEIGHT),
            effective_rewards=sums.effective_rows(WEIGHTED_REWARD),
            effective_clusters=sums.effective_clusters,
        )


def _negated(evidence: Evidence) -> Evidence:
    test, bounds = evidence.test, evidence.bounds
    return Evidence(
        test=test and replace(test, low=0 - test.high, high=0 - test.low),
        bounds=bounds and (-bounds[1], -bounds[0], bounds[2]),
    )


def _check_max_weight(
    max_weight: float, names: Sequence[str], targets: Sequence[PolicySums]
) -> None:
    """Refuses a `max_weight` that the log itself exceeds, by more than rounding."""
    for name, sums in zip(names, targets, strict=True):
        if sums.max_importance_weight > max_weight * (1 + 1e-6):
            raise InputError(
                f"{option('max_weight')} is {exact(max_weight)}, but the log has a weight of "
                f"{figure(sums.max_importance_weight)} for {quoted(name)}. Give the most that the "
                "target's chance of any action can be, over the logging policy's."
            )


def _name_of_logging_policy(targets: Sequence[str]) -> str:
    """It is "logged", unless a target has that name."""
    name = "logged"
    while name in targets:
        name += " policy"
    return name


def _cases(policies: Sequence[PolicyRows], lead: Request) -> Cases:
    """What a search for slices needs: each row's term in each policy's estimate."""
    first = policies[0]
    sign = 1 if lead.metric.better == "higher" else -1
    merits = [
        sign * _TERM_OF[lead.name] @ replace(rows, sampling_weight=None).terms()
        for rows in policies
    ]
    weight = weight_of_each(first.sampling_weight, first.count, len(first.reward))
    clusters = [] if first.bucket is None else [first.bucket]
    return Cases(merits, weight, clusters, outputs=[first.reward])


def _slice_counts(key: SliceKey, sums: PolicySums) -> PolicySliceCounts:
    return PolicySliceCounts(slice=key, rows=round(sums.rows), rewards=round(sums.rewarded_rows))
