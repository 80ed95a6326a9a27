"""What a feature supplies to `run`.

A `Measurement` is one model on one set of rows, and gives estimates.
A `Task` holds one for each model, with the figures to estimate.
A `Narrator` puts the estimates in words.

From those the core makes the differences, verdicts, slices, gaps and gates.
`run.py` has a small example.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from baserate._types import Array
from baserate.core.estimates import RequestAt
from baserate.core.metrics import Request
from baserate.core.records import Counts, SliceCounts
from baserate.core.results import Estimate, Finding, Results
from baserate.data.columns.loader import ReadNotes
from baserate.data.columns.searched import SearchedColumns
from baserate.data.columns.slice_keys import SliceKey
from baserate.data.columns.unscored import Unscored
from baserate.data.files.table import Values
from baserate.engines.slicing import Parts, SliceCodes
from baserate.inference.interval import IntervalPlan, Test

AnyMeasurement = TypeVar("AnyMeasurement", bound="Measurement")
Narrated = TypeVar("Narrated", contravariant=True)  # A narrator's kind of measurement.
Result = TypeVar("Result")


@dataclass(frozen=True)
class Task(Generic[AnyMeasurement]):
    """The models of one question, ready to be measured.

    Attributes:
        measurements: One for each model. The first is the baseline.
        requests: The figures to estimate on all rows, each a metric at a prevalence.
            They must include those that the gates need: see `Selection.for_all_rows`.
        lead: The one of `requests` that a verdict is about. It must give one row for each model.
        support: Says how much data a verdict on a model rests on.
            It is None where the models are not on the same rows.
            They then stand side by side, with no differences and no verdicts.
        plan: How intervals are made. None if they are turned off.
        slices: The same models in each slice, if `by` was given; or the search for slices.
        unscored: The labelled rows that were dropped for having no score.
            The gates are then judged again with those rows put back: see `worst_case.py`.
        verdict_opening: Words to put before the first verdict.
            They say where it holds, if the rest of the answer is about other rows.
    """

    measurements: Sequence[AnyMeasurement]
    requests: Sequence[RequestAt]
    lead: RequestAt
    support: Callable[[AnyMeasurement], Support] | None
    plan: IntervalPlan | None
    slices: Slices | SliceSearch | None = None
    unscored: Unscored | None = None
    verdict_opening: str = ""


class Measurement(Protocol):
    """One model on one set of rows: all of them, or one slice.

    It holds what the rows were reduced to, so that any engine can make one.
    """

    def estimates(self, requests: Sequence[RequestAt]) -> list[Estimate]:
        """A row for each request, in the order asked, with its interval and the model's name.

        Make them with `defined` and `undefined`: a figure that has no value still gets its row.
        A metric of each class gives a row for each class.
        Every model must give the same rows in the same order, since they are paired by place.
        """

    def paired_with(self, baseline: Any) -> Pairing:
        """This model and the baseline, ready to test their differences.

        The baseline is a measurement of the same kind and rows. Both have given their estimates.
        """


class Narrator(Protocol[Narrated]):
    """Puts a task's estimates in words. It never sees a slice's: the core reports on those."""

    def report(self, measurement: Narrated, estimates: Sequence[Estimate]) -> Results:
        """One model's results: the estimates as its `metrics`, and what to say of them.

        It supplies `command`, `summary`, `counts`, `conventions`, `findings`, `notes` and any `curves`.
        The shared tables read two of the conventions: `metrics`, the names of their rows, and
        `confidence`, which is None without intervals.
        """

    def comparison(self, together: Results, reports: Sequence[Results]) -> Results:
        """The results for several models: `together`, with a summary and findings added.

        `together` has every model's figures and differences, and the baseline's counts and notes.
        `reports` are what `report` gave for each model.
        `merged_findings` and `with_each_models_counts` do the usual merging.
        The verdicts are made afterwards, heed these findings, and go before this summary.
        """


class Pairing(Protocol):
    """A model and the baseline, on the same rows."""

    def evidence(self, request: Request, row: Estimate, change: float) -> Evidence:
        """What is known of their difference in one figure. `Evidence()` if nothing is.

        `row` is the model's own estimate, and `change` is its value less the baseline's.
        It is asked of every row, so `change` may be nan or infinite.
        """


@dataclass(frozen=True)
class Evidence:
    """All that is known of one difference between two models, beside its value.

    Attributes:
        test: Its interval and p-value. Without one, the verdict is undecided.
        outcomes: The queries won, tied and lost.
        span: How large the difference can be, if not as the metric's bounds say.
        change: Its own estimate, where that is surer than one figure less the other.
        bounds: The least and the most that it can be, and the code of the reason why it is not exact.
    """

    test: Test | None = None
    outcomes: WinsAndLosses | None = None
    span: float | None = None
    change: float | None = None
    bounds: tuple[float, float, str] | None = None


@dataclass(frozen=True)
class WinsAndLosses:
    """On how many queries a model does better than the baseline, as well, and worse."""

    wins: int
    ties: int
    losses: int
    p_randomisation: float | None  # Of the paired randomisation test on the same queries.


@dataclass(frozen=True)
class Support:
    """How much data a verdict rests on.

    Attributes:
        size: The number of independent units. An undecided verdict says how many it would take.
        unit: Their name, as a plural such as "rows" or "queries".
        is_enough: Whether there are enough of them to call two models equivalent.
        has_class_mix: Whether a figure's prevalence stands for the shares of all classes.
        needs: What would be enough, in words, if not the usual rows of each class or groups.
        attempts: How often each unit was tried, where it could be tried more often.
        share_within: The share of the difference's variance that lies between a unit's attempts.
    """

    size: int
    unit: str
    is_enough: bool
    has_class_mix: bool = False
    needs: str | None = None
    attempts: float | None = None
    share_within: float = 0.0


Measure = Callable[[Sequence[Measurement]], Result]  # A function of one slice's measurements.


@dataclass(frozen=True)
class Slices:
    """A task's rows, divided by the `by` columns.

    Attributes:
        sizes: Each slice's key and counts, in the order of the report.
        requests: The figures to estimate in each: see `Selection.for_slices`.
        lead: The one of `requests` by which a slice can be called weak.
        each: Calls a function on each slice's measurements, one for each model, and gives the
            results in the order of `sizes`. It may do so wherever the engine keeps those rows.
        with_gaps: The keys of the slices from which rows were dropped.
            Any that is not in `sizes` has lost all its rows, and fails a gate on each slice.
    """

    sizes: Sequence[SliceCounts]
    requests: Sequence[RequestAt]
    lead: RequestAt
    each: Callable[[Measure[Any]], list[Any]]
    with_gaps: Sequence[SliceKey] = ()


@dataclass(frozen=True)
class Cases:
    """What a search for slices needs to know of each case: a row, a query, a unit or an item.

    It only guides the search. What is reported comes from the task's own measurements.

    Attributes:
        merits: For each model, a number whose mean stands in for the leading figure.
            Higher is better, and nan is a case that the model was not tried on.
        weight: What each case counts for. One that weighs 0 tells nothing of that figure.
        clusters: The columns that name each case's cluster. None of those is split.
        label: Each case's class, from 0. Columns that copy it are not searched.
        outputs: Nor are those that copy these, or else the merits.
        are_scores: The merits are scores for the two classes in `label`, and the figure is AUC.
    """

    merits: Sequence[Array]
    weight: Array | None = None
    clusters: Sequence[Values] = ()
    label: Array | None = None
    outputs: Sequence[Array] = ()
    are_scores: bool = False


@dataclass(frozen=True)
class SliceSearch:
    """In place of `Slices`, for `by=":auto"`. `sliced` makes one."""

    by: Mapping[str, Values]  # Each case's level in each column that may be searched.
    about: ReadNotes
    slices_of: Callable[[Parts], Slices]
    cases_for: Callable[[Request], Cases]

    @property
    def columns(self) -> SearchedColumns:
        assert self.about.searched is not None
        return self.about.searched


def sliced(
    by: Mapping[str, Values],
    about: ReadNotes,
    slices_of: Callable[[Parts], Slices],
    cases_for: Callable[[Request], Cases],
) -> Slices | SliceSearch | None:
    """A task's `slices`, for cases that are in memory.

    Args:
        by: Each case's value in each column, from `Loaded.by`.
        about: How they were read, which tells whether a search was asked for.
        slices_of: Gives the `Slices` of any parts of the cases. There may be none, or they may overlap.
        cases_for: Gives what a search needs, from the leading metric.
    """
    if about.searched is not None:
        return SliceSearch(by, about, slices_of, cases_for)
    return slices_of(SliceCodes.of(by)) if by else None


@dataclass(frozen=True)
class Selection:
    """The metrics that a task must compute. `Checks.selection` makes one.

    Attributes:
        requested: Those that the user named. With none, the task's usual ones are computed.
        gate_metrics: Those that any gate is on.
        slice_gate_metrics: Those that a gate needs in each slice.
        implied: Those that another option asks for, as a cost does. They lead the usual ones.
    """

    requested: Sequence[Request] = ()
    gate_metrics: Sequence[Request] = ()
    slice_gate_metrics: Sequence[Request] = ()
    implied: Sequence[Request] = ()

    def for_all_rows(self, usual: Sequence[Request]) -> list[Request]:
        """The metrics to compute on all rows, given the task's usual ones."""
        shown = self.requested or [*self.implied, *usual]
        return list(dict.fromkeys([*shown, *self.gate_metrics]))

    def for_slices(self, usual: Sequence[Request]) -> list[Request]:
        """The metrics to compute in each slice, given the task's usual ones."""
        shown = self.requested or [*self.implied, *usual]
        return list(dict.fromkeys([*shown, *self.slice_gate_metrics]))

    @property
    def everything(self) -> list[Request]:
        """All that the user named, in `metrics` or in a gate."""
        return [*self.requested, *self.gate_metrics]

    def less(self, names: Sequence[str]) -> Selection:
        """Without the metrics of these names."""
        parts = self.requested, self.gate_metrics, self.slice_gate_metrics, self.implied
        return Selection(*([kept for kept in part if kept.name not in names] for part in parts))

    def implying(self, implied: Sequence[Request]) -> Selection:
        """With these as `implied`. Each also replaces any request of its name."""
        by_name = {request.name: request for request in implied}
        parts = self.requested, self.gate_metrics, self.slice_gate_metrics, implied
        return Selection(*([by_name.get(old.name, old) for old in part] for part in parts))


def merged_findings(models: Sequence[str], findings: Sequence[Sequence[Finding]]) -> list[Finding]:
    """Several models' findings as one list.

    One that all models share is about the data, and comes once. Any other names its model.
    """
    shared = [finding for finding in findings[0] if all(finding in found for found in findings)]
    return shared + [
        about_model(finding, model)
        for model, found in zip(models, findings, strict=True)
        for finding in found
        if finding not in shared
    ]


def about_model(finding: Finding, model: str) -> Finding:
    """The finding with its model's name in its message and its figures."""
    return replace(
        finding,
        message=f"For {model}: {finding.message}",
        figures={**finding.figures, "model": model},
    )


def with_each_models_counts(together: Results, reports: Sequence[Results]) -> Results:
    """A comparison with every model's notes, and its counts under `counts.models`.

    At the top level, a count that differs between the models becomes None.
    """
    each = [report.counts.as_dict() for report in reports]
    shared = {
        name: count if all(counts[name] == count for counts in each) else None
        for name, count in together.counts.as_dict().items()
    }
    models = zip(together.conventions.models, reports, strict=True)
    return replace(
        together,
        counts=Counts.of(shared) | Counts(models={name: own.counts for name, own in models}),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
    )


class LoneMeasurement(ABC):
    """A measurement that is the only one of its task, such as a chosen threshold."""

    @property
    @abstractmethod
    def requests(self) -> Sequence[RequestAt]:
        """The figures that its report holds."""

    @abstractmethod
    def estimates(self, requests: Sequence[RequestAt]) -> list[Estimate]:
        """Those figures, with any rows that say what was measured, such as the threshold itself."""

    def paired_with(self, baseline: Any) -> NoReturn:
        raise NotImplementedError


class LoneNarrator:
    """The narrator of a `LoneMeasurement`. A subclass gives `report`."""

    def comparison(self, together: Results, reports: Sequence[Results]) -> NoReturn:
        raise NotImplementedError


def lone_task(measurement: LoneMeasurement, unscored: Unscored) -> Task[Any]:
    """The task of measuring it. With no differences and no slices, `run` needs no interval plan."""
    requests = measurement.requests
    return Task([measurement], requests, requests[0], support=None, plan=None, unscored=unscored)
