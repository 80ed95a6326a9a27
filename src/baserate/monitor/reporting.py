"""A monitor's report, from its counters."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from baserate.columns.events import DEFAULT_MODEL, SECOND
from baserate.errors import InputError
from baserate.explain import monitor as words
from baserate.explain.estimates import Estimates
from baserate.explain.findings.base_rate import sample_size_findings
from baserate.explain.findings.bounds import FOR_A_MONITOR, wide_bound
from baserate.explain.findings.monitor import label_findings, precision_moved
from baserate.metrics.registry import Request, parse_requests, shown_unasked
from baserate.monitor.buckets import TOTAL, Buckets, first_kept_hour
from baserate.monitor.counters import Bucket
from baserate.monitor.gated_windows import GatedWindows
from baserate.monitor.rules import HOUR, Rules
from baserate.monitor.spans import Spans
from baserate.monitor.stores.interface import Span, Store
from baserate.monitor.view import View, counts_of
from baserate.monitor.windows import Period, ends, span_words
from baserate.pipeline.slices import slice_rows
from baserate.results import MATURE, Curves, Estimate, Finding, Results
from baserate.states.confusion import Confusion
from baserate.tasks.binary.curves import curves_of
from baserate.tasks.binary.task import FAMILIES_OF_ROWS
from baserate.tasks.estimates import RequestAt, at_each
from baserate.tasks.settings import Settings
from baserate.tasks.task import Slices
from baserate.text import listed, moment, quoted, time_span

_IN_SERIES = ("precision", "recall", "fpr", "roc_auc", "tp", "fp", "fn", "tn")
_CELLS = ("tp", "fp", "fn", "tn")


@dataclass(frozen=True)
class Question:
    """The options of one report."""

    period: Period
    model: str | None
    threshold: float | None
    settings: Settings
    requested: Sequence[Request]
    gate_metrics: Sequence[Request]

    def requests(self, usual: list[Request]) -> list[RequestAt]:
        metrics = [*(self.requested or usual), *self.gate_metrics]
        return at_each(metrics, (None, *self.settings.prevalences))


class _Step(NamedTuple):
    """One hour or day of a series."""

    start: int
    view: View


@dataclass
class _Sections:
    """The parts of the report, which each model adds to."""

    summary: list[str] = field(default_factory=list)
    metrics: list[Estimate] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    slices: list[Mapping[str, Any]] = field(default_factory=list)
    curves: dict[str, Curves] = field(default_factory=dict)


def monitor_results(store: Store, rules: Rules, question: Question) -> tuple[Results, GatedWindows]:
    newest = store.snapshot([], journal=False).status.newest
    while True:  # The windows depend on the newest event, which a writer may move meanwhile.
        spans = Spans.of(question.period, rules, newest)
        snapshot = store.snapshot(spans.to_read())
        newest = snapshot.status.newest
        if Spans.of(question.period, rules, newest) == spans:
            results = _Reading(Buckets(snapshot, rules), spans, question).results(store.warnings())
            return results, GatedWindows(spans.requested, spans.mature)


@dataclass(frozen=True)
class _Reading:
    """One question, put to one snapshot of the store."""

    buckets: Buckets
    spans: Spans
    question: Question

    def results(self, warnings: list[str]) -> Results:
        views = self._views
        sections = _Sections()
        for view in views:
            self._add_model(view, sections)
        sections.metrics.sort(key=lambda row: (row.slice is not None, _by_version(row.model or "")))
        counts = counts_of([view.counters for view in views], views[0].shared)
        notes = [*self._notes(), *warnings]
        if self.question.settings.prevalences:
            notes.append(words.ASSUMPTION)
        return Results(
            "monitor",
            sections.summary,
            sections.metrics,
            counts | {"models": {view.model: view.counts for view in views}},
            self._conventions(),
            sections.findings,
            notes,
            slices=sections.slices,
            curves=sections.curves,
        )

    @property
    def _newest(self) -> int | None:
        return self.buckets.snapshot.status.newest

    @cached_property
    def _mature(self) -> Bucket:
        if self.spans.young is None:
            return self.buckets.within(self.spans.mature) if self.spans.mature else {}
        young = self.buckets.within(self.spans.young)
        return {
            key: counters.less(young[key]) if key in young else counters
            for key, counters in self.buckets.within(TOTAL).items()
        }

    @cached_property
    def _series(self) -> list[tuple[int, Bucket]]:
        if self.spans.series is None:
            return []
        hours = 24 if self.question.period.by == "day" else 1
        return list(self.buckets.series(self.spans.series, hours))

    def _view(self, model: str, bucket: Bucket) -> View:
        question = self.question
        return View(model, bucket, self.buckets.rules, question.settings, question.threshold)

    @cached_property
    def _views(self) -> list[View]:
        """Each model in the window that was asked for."""
        known = self.buckets.snapshot.status.models
        chosen = self.question.model
        if chosen is not None and chosen not in known:
            raise InputError(
                f"The store has no model {quoted(chosen)}. It has {listed(known) or 'none yet'}."
            )
        models = [chosen] if chosen else sorted(known, key=_by_version)
        bucket = self.buckets.within(self.spans.requested)
        views = [self._view(model, bucket) for model in models or [DEFAULT_MODEL]]
        # A model that was retired before this window must not fail its gates.
        return [view for view in views if view.counts["predictions"]] or views

    def _add_model(self, view: View, sections: _Sections) -> None:
        requests = self.question.requests(shown_unasked(*FAMILIES_OF_ROWS))
        rows = view.estimates(requests)
        sections.metrics += rows
        is_one_of_several = len(self._views) > 1
        whose = view.model if is_one_of_several else None
        mature = self._view(view.model, self._mature)
        steps = self._steps(view.model)
        findings = list(self._findings(view, rows, steps))
        if view.is_immature and self.spans.mature and mature.measurement:
            settled = mature.estimates(requests)
            since, until = ends(self.spans.mature)
            sections.summary += _lines(mature, settled, self.spans.mature, whose, True)
            sections.metrics += [replace(row, slice=MATURE) for row in settled]
            window = {"slice": MATURE, "model": view.model, "since": since, "until": until}
            sections.slices.append(window | mature.counts)
            findings += _sample_size_findings(mature, settled)
            whose = None  # The first line has named the model.
        sections.summary += _lines(view, rows, self.spans.requested, whose)
        series = self._slices(steps)
        sections.metrics += slice_rows(series)[0]
        sections.slices += series.sizes
        sections.findings += [
            words.of_model(finding, view.model, is_one_of_several) for finding in findings
        ]
        if measurement := (mature if view.is_immature else view).measurement:
            sections.curves[view.model] = curves_of(measurement)

    def _steps(self, model: str) -> list[_Step]:
        steps = [_Step(start, self._view(model, bucket)) for start, bucket in self._series]
        return [step for step in steps if step.view.counts["predictions"]]

    def _slices(self, steps: list[_Step]) -> Slices:
        sizes = [
            {"slice": {"time": self._label(start)}, "model": view.model, **view.counts}
            for start, view in steps
        ]
        requests = self.question.requests(parse_requests(_IN_SERIES))
        return Slices(
            sizes, requests, requests[0], lambda measure: [measure([view]) for _, view in steps]
        )

    def _is_day(self, start: int) -> bool:
        return self.question.period.by == "day" or start < first_kept_hour(self._newest)

    def _label(self, start: int) -> str:
        return moment(start * HOUR)[: 10 if self._is_day(start) else None]

    def _findings(self, view: View, rows: list[Estimate], steps: list[_Step]) -> Iterator[Finding]:
        if moved := self._moved(view, steps):
            yield moved
        newest = self._newest or 0
        end = newest if self.spans.requested == TOTAL else self.spans.requested[1] * HOUR
        yield from label_findings(view.labelling(age=max(newest - end, 0) / SECOND))
        if view.measurement is not None and not view.is_immature:
            yield from wide_bound(rows, self.question.settings.prevalences, FOR_A_MONITOR)
            yield from _sample_size_findings(view, rows)

    def _moved(self, view: View, steps: list[_Step]) -> Finding | None:
        """Against the window before; or else within the series."""
        spans = self.spans
        latest = self._view(view.model, self._mature) if spans.mature else view
        earlier = self._view(
            view.model, self.buckets.within(spans.earlier) if spans.earlier else {}
        )
        before = earlier.confusion
        after = latest.confusion
        if before and after and spans.earlier and latest.is_as_settled_as(earlier):
            now = span_words(spans.mature or spans.requested)
            return precision_moved(before, after, span_words(spans.earlier), now)
        return self._moved_in_series(steps)

    def _moved_in_series(self, steps: list[_Step]) -> Finding | None:
        """The last step against the first half."""
        settled = {
            start: view.confusion
            for start, view in steps
            if view.confusion and view.is_as_settled_as(steps[0].view)
        }
        starts = list(settled)
        if len(starts) < 2:
            return None
        early = starts[: len(starts) // 2]
        last = starts[-1]
        sums = (sum(getattr(settled[start], cell) for start in early) for cell in _CELLS)
        then = span_words((early[0], self._end_of(early[-1])))
        now = span_words((last, self._end_of(last)))
        return precision_moved(Confusion(*sums), settled[last], then, now)

    def _end_of(self, start: int) -> int:
        return start + (24 if self._is_day(start) else 1)

    def _notes(self) -> Iterator[str]:
        models = [view.measurement.model for view in self._views if view.measurement]
        if any(model.threshold_is_default for model in models):
            yield words.DEFAULT_THRESHOLD
        if any(model.threshold is None for model in models):
            yield words.NO_THRESHOLD
        if self._is_rounded_to_buckets:
            yield words.WHOLE_BUCKETS
        if self._newest is not None:
            yield words.newest_event_note(self._newest)

    @property
    def _is_rounded_to_buckets(self) -> bool:
        period = self.question.period
        start, end = self.spans.requested
        for given, hour in (period.since, start), (period.until, end):
            if given is not None and given != hour * HOUR:
                return True
        if period.last and self._newest is not None and period.last != end - start:
            return True
        return period.by == "hour" and bool(self._series) and self._is_day(self._series[0][0])

    def _conventions(self) -> dict[str, Any]:
        rules = self.buckets.rules
        question = self.question
        since, until = ends(self.spans.requested)
        thresholds = (
            question.threshold,
            rules.threshold,
            *(view.measurement.model.threshold for view in self._views if view.measurement),
        )
        newest = None
        if self._newest is not None:
            newest = moment(self._newest, seconds=True).replace(" ", "T") + "Z"
        return {
            "models": {view.model: {} for view in self._views},
            "threshold": next((cut for cut in thresholds if cut is not None), None),
            "lower_is_positive": rules.lower_is_positive,
            "horizon": rules.horizon and time_span(rules.horizon / SECOND, exactly=True),
            "unlabelled": rules.unlabelled,
            "since": since,
            "until": until,
            "by": question.period.by,
            "newest": newest,
            "metrics": [request.name for request in question.requested] or None,
            **question.settings.conventions(()),
        }


def _lines(
    view: View, rows: list[Estimate], span: Span, whose: str | None, is_newest_mature: bool = False
) -> list[str]:
    return [
        words.window_line(view.counts, span_words(span), whose, is_newest_mature),
        *words.outcome_lines(view.counts, Estimates(rows, view.settings), view.is_immature),
    ]


def _sample_size_findings(view: View, rows: list[Estimate]) -> list[Finding]:
    sizes = view.counts["positives"], view.counts["negatives"]
    return sample_size_findings(Estimates(rows, view.settings, (), view.confusion, None, *sizes))


def _by_version(model: str) -> tuple[str, str]:
    """So that v10 comes after v9."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), model), model
