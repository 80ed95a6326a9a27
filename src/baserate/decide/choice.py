"""One threshold for a goal: the report."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from baserate.columns.loader import ReadNotes
from baserate.decide import optimism, point, reach
from baserate.decide.costs import Costs
from baserate.decide.goal import Goal
from baserate.decide.search import best_thresholds, nearest_threshold
from baserate.errors import InputError, flag, option
from baserate.explain.estimates import Estimates, sentence
from baserate.explain.findings.scores import scores_reversed
from baserate.explain.reasons import reason_words
from baserate.metrics.registry import Request, request
from baserate.progress import announce
from baserate.results import Estimate, Finding, Results
from baserate.stats.guarantee import Guarantee
from baserate.tasks.binary.curves import curves_of
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.estimates import Figures, Unavailable
from baserate.text import amount, counted, exact, figure, percent, rate

DEFAULT_GUARANTEE = 0.95
_POOR_LEAD = 0.05  # Of recall over the false-positive rate.
_OUT_OF_REACH = "out_of_reach"
_OTHER_FIXES = (
    "Add a stage (cascade), screen where positives are commoner (--by), or ease the target."
)
_UNCERTIFIED = "not_guaranteed"


def why_no_guarantee(goal: Goal, about: ReadNotes) -> str | None:
    """As the code of a reason."""
    if not goal.limits:
        return "guarantee_needs_target"
    if "weight" in about.names:
        return "guarantee_needs_equal_weights"
    return "guarantee_needs_independence" if about.has_clusters else None


@dataclass(frozen=True)
class Choice:
    measurement: BinaryMeasurement
    goal: Goal
    guarantee: float | None  # As asked for.
    seed: int

    def results(self, requested: list[Request]) -> Results:
        measurement, chosen = self.measurement, self._chosen
        confusion = None if chosen is None else measurement.at_threshold(chosen).confusion
        return Results(
            "threshold",
            self._summary(),
            [*self._threshold_rows(), *self._counted, *self._rows_needed],
            measurement.counts(),
            point.conventions_of(measurement, requested)
            | self.goal.conventions()
            | {"threshold": chosen, "guarantee": self.guarantee},
            [
                *self._reversed(),
                *self._findings(),
                *point.evidence_findings(measurement, self._counted, confusion, chosen),
            ],
            point.row_notes(measurement),
            [row for other in self._alternatives for row in self._brief(other)],
            held_out=self._held_out,
            curves={
                measurement.name: curves_of(
                    measurement, [*filter(math.isfinite, self._alternatives)]
                )
            },
        )

    @cached_property
    def _no_guarantee(self) -> str | None:
        return why_no_guarantee(self.goal, self.measurement.about)

    @cached_property
    def _surety(self) -> Guarantee | None:
        if self._no_guarantee is None:
            fields, level = (
                self.measurement.settings.prevalences,
                self.guarantee or DEFAULT_GUARANTEE,
            )
            return Guarantee(self.measurement.sweep, self.goal.targets, fields, level)
        if self.guarantee is None:
            return None
        step = f" Leave out {option('guarantee')}, and go by the intervals." * bool(
            self.goal.limits
        )
        raise InputError(f"{sentence(reason_words(self._no_guarantee))}.{step}")

    @cached_property
    def _costs(self) -> Costs | None:
        return self.goal.prices and Costs(self.measurement, self.goal.prices)

    @cached_property
    def _found(self) -> tuple[float | None, float | None]:
        """The plain threshold and the guaranteed one."""
        announce("Searching the thresholds")
        allowed = None if self._surety is None else self._surety.allowed()
        plain, *sure = best_thresholds(self.measurement, self.goal, self._costs, allowed)
        return plain, next(iter(sure), None)

    @property
    def _chosen(self) -> float | None:
        return self._found[self.guarantee is not None]

    @property
    def _why_none(self) -> str:
        return _OUT_OF_REACH if self._found[0] is None else _UNCERTIFIED

    @cached_property
    def _nearest(self) -> tuple[float, str] | None:
        if self._found[0] is not None:
            return None
        threshold, goal = nearest_threshold(self.measurement, self.goal)
        c = self.measurement.at_threshold(threshold).confusion
        return threshold, reach.reach_line(
            goal, c, f"at {point.rule_words(self.measurement, threshold)}"
        )

    @property
    def _alternatives(self) -> list[float]:
        others = (*self._found, self._nearest and self._nearest[0])
        return [own for own in dict.fromkeys(others) if own is not None]

    def _brief(self, threshold: float) -> list[Estimate]:
        requests = point.requests_at(self.measurement.settings, point.BRIEF)
        return point.estimates_of(
            self.measurement.at_threshold(threshold), requests, model=self.measurement.name
        )

    def _threshold_rows(self) -> list[Estimate]:
        (plain, sure), name = self._found, self.measurement.name
        rows = [
            point.threshold_row("threshold", self._chosen, name, self._why_none),
            point.threshold_row("plain_threshold", plain, name, _OUT_OF_REACH),
            point.threshold_row(
                "guaranteed_threshold", sure, name, self._no_guarantee or self._why_none
            ),
        ]
        if self._nearest:
            rows.append(point.threshold_row("nearest_threshold", self._nearest[0], name, ""))
        return rows

    def _figures(self, figures: Figures, counts: bool) -> list[Estimate]:
        requests = point.requests_at(self.measurement.settings)
        rows = point.estimates_of(
            figures,
            requests if counts else point.without_counts(requests),
            model=self.measurement.name,
        )
        return rows + [
            replace(row, model=self.measurement.name) for row in self.goal.f_beta_rows(figures)
        ]

    @cached_property
    def _counted(self) -> list[Estimate]:
        if self._chosen is None:
            return self._figures(Unavailable(self._why_none), counts=True)
        rows = self._figures(self.measurement.at_threshold(self._chosen), counts=True)
        return rows + (self._costs.estimates(self._chosen) if self._costs else [])

    @cached_property
    def _held_out(self) -> list[Estimate]:
        measurement, chosen = self.measurement, self._chosen
        if chosen is None:
            return self._figures(Unavailable(self._why_none), counts=False)
        c = measurement.at_threshold(chosen).confusion
        if not c.alarms:  # Never alarming owes nothing to luck.
            requests = point.without_counts(point.requests_at(measurement.settings))
            kept = {own.name for own, _ in requests} | {"cost"}
            return [row for row in self._counted if row.metric in kept]
        goal = self.goal if self.guarantee is None else self.goal.tightened_to(c)
        luck = optimism.threshold_optimism(measurement, goal, self._costs, chosen, self.seed)
        rows = self._figures(optimism.corrected_figures(measurement, c, luck, chosen), counts=False)
        rows += [
            optimism.corrected_cost(e, c, goal, luck[2:])
            for e in self._counted
            if e.metric == "cost"
        ]
        return optimism.held_out_rows(rows, self._counted)

    @cached_property
    def _rows_needed(self) -> list[Estimate]:
        if self._surety is None or self._found[1] is not None:
            return []
        scale = None if self._found[0] is None else self._surety.scale_needed()
        sweep, targets = self.measurement.sweep, set(self.goal.targets)
        if scale is None:
            return []
        needed = {
            "positives_needed": sweep.positives * (1 if targets == {"fpr"} else scale),
            "negatives_needed": sweep.negatives * (1 if targets == {"recall"} else scale),
        }
        return [
            Estimate(k, math.ceil(v), reason="if_rates_hold", model=self.measurement.name)
            for k, v in needed.items()
        ]

    def _summary(self) -> list[str]:
        measurement, goal, chosen = self.measurement, self.goal, self._chosen
        if self._nearest:
            return [
                f"No threshold gives {goal.limit_words} {reach.field_words(goal)}.",
                self._nearest[1],
            ]
        if chosen is None:
            plain = point.rule_words(measurement, self._found[0] or 0)
            return [
                f"These rows cannot guarantee {goal.limit_words} with {self._level} probability.",
                f"{plain} meets it in the sample, but may not on new data.",
            ]
        rule = (
            "Never alarm"
            if math.isinf(chosen) and not self._counted[0].value
            else f"Alarm when {point.rule_words(measurement, chosen)}"
        )
        sure = f", guaranteed with {self._level} probability" if self.guarantee else ""
        return [
            f"{rule}, for {goal.words}{sure}.",
            *point.outcome_lines(self._held_out, measurement.settings),
            *self._objective_lines(),
            *self._guarantee_lines(),
        ]

    @property
    def _level(self) -> str:
        return rate(self.guarantee or DEFAULT_GUARANTEE)

    def _objective_lines(self) -> list[str]:
        settings = self.measurement.settings
        expected, as_counted = (
            Estimates(self._held_out, settings),
            Estimates(self._counted, settings),
        )
        cost, everyone, no_one = (
            estimates.get(name, settings.populations[0])
            for estimates, name in (
                (expected, "cost"),
                (as_counted, "cost_all"),
                (as_counted, "cost_none"),
            )
        )
        if cost and everyone and no_one:
            return [
                f"Mistakes cost {amount(cost.value)} per {settings.volume:,} screened, against "
                f"{amount(everyone.value)} for alarming on all and {amount(no_one.value)} on none.",
                *["The sample's best threshold may owe its lead to luck: expect no gain from it."]
                * (cost.value > min(everyone.value, no_one.value) * (1 + 1e-9)),
            ]
        if score := expected.get("f_beta", settings.populations[0]):
            return [
                f"F{exact(self.goal.beta or 1)} is "
                f"{figure(score.value)}{expected.interval_words(score)}."
            ]
        return []

    def _guarantee_lines(self) -> list[str]:
        plain, sure = self._found
        if plain is None or self._surety is None:
            return []
        if sure is None:
            return ["That may miss the target on new data: these rows can guarantee no threshold."]
        if sure == plain:
            return (
                []
                if self.guarantee
                else [f"It meets the target on new data with {self._level} probability."]
            )
        sheets = [Estimates(self._brief(own), self.measurement.settings) for own in (plain, sure)]
        name, noun = (
            ("fpr", "a false-positive rate")
            if list(self.goal.targets) == ["recall"]
            else ("recall", "recall")
        )
        before, after = (percent(float(estimates.get(name) or 0)) for estimates in sheets)
        if self.guarantee:
            return [
                f"Without the guarantee it would be {exact(plain)}, with {noun} of {before} rather "
                f"than {after}."
            ]
        return [
            f"It could well miss the target on new data. To be {self._level} sure, use {exact(sure)} "
            f"({flag('guarantee', DEFAULT_GUARANTEE)}), with {noun} of {after}."
        ]

    def _reversed(self) -> list[Finding]:
        """Checked only for a poor point, since AUC takes another pass."""
        measurement, c = (
            self.measurement,
            self.measurement.at_threshold(self._alternatives[0]).confusion,
        )
        if c.tp / c.positives - c.fp / c.negatives > _POOR_LEAD:
            return []
        auc = measurement.estimates([(request("roc_auc"), None)])
        positives, negatives = measurement.sampling.effective_rows
        return [
            *filter(
                None,
                [
                    scores_reversed(
                        measurement,
                        Estimates(auc, measurement.settings, (), None, None, positives, negatives),
                    )
                ],
            )
        ]

    def _findings(self) -> list[Finding]:
        if self._nearest:
            return [
                reach.out_of_reach(
                    self.goal,
                    self.measurement.at_threshold(self._nearest[0]),
                    self.measurement,
                    _OTHER_FIXES,
                )
            ]
        if self._surety is None:
            if not self.goal.limits:
                return []
            message = (
                f"The threshold may miss its target on new data: "
                f"{reason_words(self._no_guarantee or '')}. Go by the "
                "intervals."
            )
        elif self._found[1] is not None:
            return []
        elif self._rows_needed:
            positives, negatives = (int(row.value) for row in self._rows_needed)
            message = (
                f"Guaranteeing {self.goal.limit_words} would take about "
                f"{counted(positives, 'positive')} "
                f"and {counted(negatives, 'negative')}, if the rates seen here hold; there are "
                f"{amount(self.measurement.sweep.positives)} and {amount(self.measurement.sweep.negatives)}. "
                "Label more, or ease the target."
            )
        else:
            message = (
                f"The sample only just meets {self.goal.limit_words}, so no amount of rows like these "
                "would guarantee it. Ease the target."
            )
        return [Finding("target_not_guaranteed", message)]
