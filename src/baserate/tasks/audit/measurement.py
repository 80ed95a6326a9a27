"""One classifier on an audit's labelled rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.columns.rows import Rows
from baserate.engines.memory import build_sweep
from baserate.metrics.registry import Family, Request
from baserate.results import Estimate
from baserate.states.confusion import Confusion
from baserate.stats.strata import Audit
from baserate.stats.stratified_sampling import StratifiedSampling
from baserate.tasks.audit.pairing import AuditPairing
from baserate.tasks.audit.pool import Outputs
from baserate.tasks.audit.uncovered import completions, within_bounds
from baserate.tasks.audit.weighting import Weighted
from baserate.tasks.binary.memory import MemoryMeasurement, RowStates
from baserate.tasks.binary.model import Model
from baserate.tasks.estimates import Figures, RequestAt, undefined
from baserate.tasks.settings import Settings
from baserate.tasks.task import Evidence, Pairing


class AuditStates(RowStates):
    """The weighted rows give the figures, and their strata the intervals."""

    sampling: StratifiedSampling

    def __init__(
        self, outputs: Outputs, audit: Audit, hiding_scores: Array, hiding_alarms: Array | None
    ) -> None:
        rows = outputs.rows
        if audit.class_weights is not None:
            rows = rows.reweighted(np.where(rows.label, *audit.class_weights))
        super().__init__(rows, outputs.model.scale.lower_is_positive, has_intervals=False)
        self.sampling = StratifiedSampling(
            self.sampling.sweep, audit, outputs.scores, hiding_scores
        )
        self._hiding_alarms = hiding_alarms

    def _unseen_at(self, model: Model) -> Confusion:
        """A row of either class could hide among the heaviest on its side."""
        rows = self.rows
        assert rows.weight is not None
        up, down = self.sampling.audit.class_weights or (1, 1)
        drawn = rows.weight / np.where(rows.label, up, down)
        alarms = self._alarms(model)
        above, below = (drawn.max(where=side, initial=drawn.min()) for side in (alarms, ~alarms))
        return Confusion(up * above, down * above, up * below, down * below)

    @cached_property
    def of_predictions(self) -> StratifiedSampling:
        alarms = self.rows.predicted
        assert alarms is not None and self._hiding_alarms is not None
        sweep = build_sweep(self.rows, alarms)
        return StratifiedSampling(sweep, self.sampling.audit, alarms, self._hiding_alarms)


class AuditMeasurement(MemoryMeasurement):
    """Where a stratum has no label, a figure that depends on it has only bounds."""

    states: AuditStates

    def __init__(
        self,
        weighted: Weighted,
        number: int,
        settings: Settings,
        completed: tuple[Rows, Audit] | None = None,
    ) -> None:
        """`completed` has, besides the labelled rows, made-up labels for the strata with none."""
        self.weighted = weighted
        self.number = number
        self.outputs = weighted.pool.with_judge[number]
        self._is_covered = completed is not None or not len(weighted.uncovered)
        rows, audit = completed or (weighted.rows_of(self.outputs), weighted.audit)
        hiding = weighted.hiding
        model = self.outputs.model
        states = AuditStates(
            Outputs(model, rows), audit, hiding.scores[number], hiding.predicted[number]
        )
        super().__init__(model, states, settings, rows.about)
        self._completed: dict[tuple[int, bool], AuditMeasurement] = {}

    def on(self, rows: Rows, settings: Settings | None = None) -> MemoryMeasurement:
        """Other rows are only weighted ones. Their intervals hold too, but are wider."""
        return MemoryMeasurement.of_model(self.model, rows, settings or self.settings)

    def _figures_of(self, family: Family) -> Figures:
        if family is Family.ANSWERS:  # The prevalence, which any threshold gives.
            return self._at(self.sampling, -math.inf, None)
        return super()._figures_of(family)

    def prepare(self, requests: Sequence[RequestAt]) -> None:
        super().prepare(requests)
        self._completed.clear()

    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        if self._is_covered:
            return super().estimate(request, prevalence)
        if request.metric.family is Family.MONEY:  # Made-up labels have no amounts.
            return replace(undefined(request, prevalence, "amounts_unlabelled"), model=self.name)

        def if_completed(way: int, has_interval: bool) -> Estimate:
            return self._completed_in(way, has_interval).estimate(request, prevalence)

        return within_bounds(if_completed, len(self._completions), self.weighted)

    @cached_property
    def _completions(self) -> list[tuple[Rows, Audit]]:
        return completions(self.weighted, self.outputs)

    def _completed_in(self, way: int, has_intervals: bool) -> "AuditMeasurement":
        if (way, has_intervals) not in self._completed:
            settings = self.settings if has_intervals else replace(self.settings, plan=None)
            twin = AuditMeasurement(self.weighted, self.number, settings, self._completions[way])
            twin.prepare(self._requests)
            self._completed[way, has_intervals] = twin
        return self._completed[way, has_intervals]

    def paired_with(self, baseline: "AuditMeasurement") -> AuditPairing:  # type: ignore[override]
        return AuditPairing(baseline, self)


@dataclass(frozen=True)
class Unlabelled:
    """A model on a slice in which no row has a label."""

    name: str

    def estimates(self, requests: Sequence[RequestAt]) -> list[Estimate]:
        rows = (undefined(*pair, "no_labelled_rows") for pair in requests)
        return [replace(row, model=self.name) for row in rows]

    def paired_with(self, baseline: "Unlabelled") -> Pairing:
        return self

    def evidence(self, request: Request, row: Estimate, change: float) -> Evidence:
        return Evidence()
