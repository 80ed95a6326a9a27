"""Whom to screen, and at what threshold each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.decide import optimism, point, reach
from baserate.decide.costs import with_cost_interval
from baserate.decide.goal import Goal, alarming, best_of
from baserate.decide.search import best_thresholds, shown
from baserate.decide.segments import Segments
from baserate.engines.buckets import split_rows
from baserate.engines.memory import negated
from baserate.explain.estimates import Estimates
from baserate.metrics.registry import Request
from baserate.progress import announce
from baserate.results import Estimate, Results
from baserate.states.confusion import Confusion
from baserate.states.frontier import Frontier
from baserate.tasks.binary.memory import MemoryMeasurement
from baserate.tasks.estimates import Unavailable
from baserate.text import amount, counted, listed

_OUT_OF_REACH = "all_out_of_reach"
_FOLDS = 10
_MOST_ROUNDS = 20
Options = Sequence[Array]  # For each segment: tp and fp at each corner, and last with no alarm.


def best_choices(goal: Goal, options: Options, sizes: Array) -> tuple[Array | None, bool]:
    """A corner for each segment, and whether every combination was covered."""
    frontier = Frontier.of([(tp, fp) for tp, fp in options], "alarm_rate" in goal.targets)
    c = alarming(frontier.tp, frontier.fp, *sizes)
    merit = goal.merit(c)
    if not merit.max() > -np.inf:
        return None, frontier.is_whole
    choices = frontier.choices[best_of(merit, c)].copy()
    for _ in range(0 if frontier.is_whole else _MOST_ROUNDS):
        before = choices.copy()
        for segment, own in enumerate(options):
            rest = _totals(options, choices) - own[:, choices[segment]]
            c = alarming(own[0] + rest[0], own[1] + rest[1], *sizes)
            if (merit := goal.merit(c)).max() > -np.inf:
                choices[segment] = best_of(merit, c)
        if np.array_equal(before, choices):
            break
    return choices, frontier.is_whole


def _totals(options: Options, choices: Array) -> Array:
    return np.asarray(
        np.sum([own[:, at] for own, at in zip(options, choices, strict=True)], axis=0)
    )


@dataclass(frozen=True)
class Narrowing:
    sample: MemoryMeasurement  # The rows as they were given.
    measurement: MemoryMeasurement  # The rows as the field has them.
    segments: Segments
    goal: Goal
    seed: int

    @classmethod
    def of(
        cls, given: MemoryMeasurement, goal: Goal, prevalence: Any, share: Any, seed: int
    ) -> "Narrowing":
        """`prevalence` and `share` are the segments', as the user gave them."""
        segments = Segments.of(given.rows, given.settings.prevalences, prevalence, share)
        settings = replace(goal.settings, prevalences=segments.prevalences)
        if segments.rows is given.rows:
            return cls(given, given, segments, goal.at(settings), seed)
        sample = given.on(given.rows, settings)
        return cls(sample, sample.on(segments.rows), segments, goal.at(settings), seed)

    @cached_property
    def _corners(self) -> list[tuple[Array, Array]]:
        """For each segment: its positives' distinct scores, and how many of them each row reaches."""
        rows, found = self.measurement.rows, []
        assert rows.score is not None
        scores = negated(rows.score) if self.measurement.scale.lower_is_positive else rows.score
        for members in self.segments.members:
            corners = np.unique(scores[members][rows.label[members]])
            found.append((corners, corners.searchsorted(scores[members], "right")))
        return found

    def _options(self, weight: Array) -> tuple[Options, Array]:
        options, sizes, label = [], np.zeros(2), self.measurement.rows.label
        for members, (corners, steps) in zip(self.segments.members, self._corners, strict=True):
            cells = np.bincount(2 * steps + ~label[members], weight[members], 2 * len(corners) + 4)
            passing = np.cumsum(cells.reshape(-1, 2)[::-1], axis=0)[::-1]
            options.append(passing[1:].T)
            sizes += passing[0]
        return options, sizes

    @np.errstate(divide="ignore", invalid="ignore")
    def _optimism(self) -> Array:
        weight, sums = self.measurement.rows.total_weight, np.zeros((2, 2, 2))
        for part in split_rows(self.measurement.rows, [1 / _FOLDS] * _FOLDS, self.seed):
            sides = self._options(weight * (1 - part)), self._options(weight * part)
            choices = best_choices(self.goal, *sides[0])[0] if sides[0][1].all() else None
            if choices is not None:
                sums += [(_totals(options, choices), sizes) for options, sizes in sides]
        train, test = sums[:, 0] / sums[:, 1]
        return np.asarray(np.nan_to_num(train - test))

    def results(self, requested: list[Request]) -> Results:
        announce("Searching each segment's thresholds")
        measurement, settings, rows = (
            self.measurement,
            self.measurement.settings,
            self.measurement.rows,
        )
        choices, is_whole = best_choices(self.goal, *self._options(rows.total_weight))
        single = best_thresholds(measurement, self.goal, None)[0]
        if choices is None:
            return self._out_of_reach(requested)
        assert rows.score is not None
        measurements = [measurement.on(rows.take(members)) for members in self.segments.members]
        thresholds = [
            shown(own, corners[at] if at < len(corners) else None)
            for own, (corners, _), at in zip(measurements, self._corners, choices, strict=True)
        ]
        alarms = self._alarms(choices)
        figures, as_sampled = measurement.deciding(alarms), self.sample.deciding(alarms)
        requests, c = point.requests_at(settings), figures.confusion
        if measurement is not self.sample:  # The sample's own mix of segments is not the field's.
            requests = [
                pair for pair in requests if pair[1] or not pair[0].metric.moves_with_prevalence
            ]
        overall = point.with_sample_counts(
            point.estimates_of(figures, requests), as_sampled.confusion
        )
        overall += self.goal.f_beta_rows(figures)
        luck = self._optimism()
        corrected = optimism.corrected_figures(measurement, c, luck, None)
        expected = point.estimates_of(
            corrected, point.without_counts(requests)
        ) + self.goal.f_beta_rows(corrected)
        if self.goal.prices:
            cost = Estimate("cost", float(self.goal.cost(c)), prevalence=settings.populations[0])
            if figures.intervals is not None:
                cost = with_cost_interval(cost, c, figures.intervals, self.goal.prices)
            overall.append(cost)
            expected.append(optimism.corrected_cost(cost, c, self.goal, luck))
        held_out = optimism.held_out_rows(expected, overall)
        each = [
            row
            for own in zip(self.segments.keys, measurements, thresholds, strict=True)
            for row in self._segment_rows(c, *own)
        ]
        given_up = sum(
            e.value for e in each if e.metric == "misses" and math.isinf(e.threshold or 0)
        )
        overall += [
            point.threshold_row("threshold", None, measurement.name, "by_segment"),
            point.threshold_row(
                "single_threshold", single, measurement.name, "no_single_threshold"
            ),
            Estimate("given_up", given_up, prevalence=settings.populations[0]),
        ]
        for_all = (
            []
            if single is None
            else point.estimates_of(
                measurement.at_threshold(single), [p for p in requests if p[0].name in point.BRIEF]
            )
        )
        thinned = "There were too many combinations to try all, so a slightly better one may exist."
        metrics, points, held_out = (
            [replace(e, model=measurement.name) for e in own]
            for own in (overall + each, for_all, held_out)
        )
        return Results(
            "threshold",
            self._summary(thresholds, held_out, overall, for_all),
            metrics,
            self.sample.counts(),
            self._conventions(requested),
            point.evidence_findings(self.sample, overall, as_sampled.confusion),
            [*self.segments.notes, *[thinned] * (not is_whole), *point.row_notes(self.sample)],
            points,
            held_out=held_out,
            slices=self.segments.counts,
        )

    def _alarms(self, choices: Array) -> Array:
        alarms = np.zeros(len(self.measurement.rows.label), bool)
        for members, (_, steps), at in zip(
            self.segments.members, self._corners, choices, strict=True
        ):
            alarms[members] = steps > at
        return alarms

    def _out_of_reach(self, requested: list[Request]) -> Results:
        measurement, goal, options = (
            self.measurement,
            self.goal,
            self._options(self.measurement.rows.total_weight),
        )
        attempts = ((own, best_choices(own, *options)[0]) for own in goal.nearest_goals())
        nearest, choices = next((own, found) for own, found in attempts if found is not None)
        figures, requests = (
            measurement.deciding(self._alarms(choices)),
            point.requests_at(measurement.settings),
        )
        rows = point.estimates_of(Unavailable(_OUT_OF_REACH), requests, model=measurement.name)
        return Results(
            "threshold",
            [
                f"No choice of segments and thresholds gives {goal.limit_words} "
                f"{reach.field_words(goal)}.",
                reach.reach_line(nearest, figures.confusion, "with a threshold for each segment"),
            ],
            [point.threshold_row("threshold", None, measurement.name, _OUT_OF_REACH), *rows],
            self.sample.counts(),
            self._conventions(requested),
            [
                reach.out_of_reach(
                    goal, figures, self.sample, "Add a stage (cascade), or ease the target."
                )
            ],
            [*self.segments.notes, *point.row_notes(self.sample)],
            point.estimates_of(
                figures,
                point.requests_at(measurement.settings, point.BRIEF),
                model=measurement.name,
            ),
            held_out=rows,
        )

    def _conventions(self, requested: list[Request]) -> dict[str, object]:
        conventions = point.conventions_of(self.measurement, requested) | self.goal.conventions()
        return conventions | {"threshold": None, "guarantee": None}

    def _segment_rows(
        self,
        whole: Confusion,
        key: dict[str, object],
        measurement: MemoryMeasurement,
        threshold: float,
    ) -> list[Estimate]:
        """The class weights come from all rows, so the segment keeps its own prevalence."""
        field, sweep = self.measurement.settings.populations[0], measurement.sweep
        rate = whole.positives / whole.total if field is None else field
        pos, neg = (
            rate * sweep.positives / whole.positives,
            (1 - rate) * sweep.negatives / whole.negatives,
        )
        volume, own = (pos + neg) * whole.volume, pos / (pos + neg)
        figures = measurement.at_threshold(threshold).per(volume)
        rows = [
            point.threshold_row("threshold", threshold, measurement.name, ""),
            Estimate("volume", float(volume), prevalence=field),
            Estimate("prevalence", float(own), prevalence=field),
        ]
        for request, _ in point.requests_at(
            replace(measurement.settings, prevalences=()), point.BRIEF
        ):
            moves = request.metric.moves_with_prevalence
            row = figures.estimate(request, own if moves and field and 0 < own < 1 else None)
            rows.append(replace(row, prevalence=field if moves else None))
        return [replace(row, slice=key) for row in rows]

    def _summary(
        self,
        thresholds: list[float],
        held_out: list[Estimate],
        overall: list[Estimate],
        for_all: list[Estimate],
    ) -> list[str]:
        settings, names = self.measurement.settings, self.segments.names
        field = settings.populations[0]
        skipped = [name for name, own in zip(names, thresholds, strict=True) if math.isinf(own)]
        lead = f"Give each of the {len(names)} segments its own threshold"
        if skipped:
            lead = (
                f"Screen {len(names) - len(skipped)} of the {len(names)} segments, and leave out "
                f"{listed(skipped, 4)}"
            )
        lines = [f"{lead}, for {self.goal.words}.", *point.outcome_lines(held_out, settings)]
        ours, single = Estimates(overall, settings), Estimates(for_all, settings)
        if skipped:
            lost = counted(float(ours.get("given_up", field) or 0), "positive")
            lines.append(f"That gives up {lost} per {settings.volume:,} in the segments left out.")
        real, false = (single.get(name, field) for name in ("real_alarms", "false_alarms"))
        if real is None or false is None:
            return [*lines, "No one threshold for all meets the target."]
        own_real, own_false = (
            amount(float(ours.get(n, field) or 0)) for n in ("real_alarms", "false_alarms")
        )
        return [
            *lines,
            "On these rows, one threshold for all "
            f"({point.rule_words(self.measurement, real.threshold or 0)}) gives "
            f"{amount(real.value)} real and {amount(false.value)} false alarms, against {own_real} "
            f"and {own_false}.",
        ]
