"""A monitor's report, from its counters."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from baserate.analysis.curves import curves_of
from baserate.analysis.figures.estimate import Wanted, at_each
from baserate.analysis.findings.base_rate import sample_size_findings
from baserate.analysis.headline import precision_lines
from baserate.analysis.settings import Settings
from baserate.analysis.sheet import Sheet, sentence, where
from baserate.analysis.sketches.binned import bound_findings
from baserate.analysis.sketches.sketch import OF_ROWS
from baserate.columns.events import DEFAULT_MODEL, SECOND
from baserate.errors import InputError, flag
from baserate.metrics.registry import Request, requests, shown_unasked
from baserate.monitor import findings
from baserate.monitor.books import EVERY_HOUR, TOTAL, Books, first_kept_hour
from baserate.monitor.gated_windows import GatedWindows
from baserate.monitor.ledger import Bucket
from baserate.monitor.rules import HOUR, Rules
from baserate.monitor.stores.interface import Span, Store
from baserate.monitor.view import View, counts_of
from baserate.monitor.windows import Calendar, Period, ends, span_words
from baserate.results import MATURE, Estimate, Finding, Results
from baserate.states.confusion import Confusion
from baserate.text import counted, figure, listed, moment, percent, quoted, time_span

_IN_SERIES = ("precision", "recall", "fpr", "roc_auc", "tp", "fp", "fn", "tn")
_ASSUMPTION = (
    "Figures at a prevalence assume that each class's scores are distributed there as among the "
    "labelled rows."
)


@dataclass(frozen=True)
class Question:
    period: Period
    model: str | None
    threshold: float | None
    settings: Settings
    named: Sequence[Request]
    extra: Sequence[Request]

    def wanted(self, usual: list[Request]) -> list[Wanted]:
        return at_each([*(self.named or usual), *self.extra], (None, *self.settings.prevalences))


@dataclass(frozen=True)
class _Spans:
    asked: Span
    mature: Span | None
    earlier: Span | None  # Than the mature one, if there is one.
    series: Span | None

    @classmethod
    def of(cls, period: Period, rules: Rules, newest: int | None) -> "_Spans":
        calendar = Calendar(newest, rules.horizon)
        asked = calendar.span(period)
        mature = calendar.mature_like(asked) if rules.unlabelled == "negative" else None
        series = None if period.by is None else EVERY_HOUR if asked == TOTAL else asked
        return cls(asked, mature, calendar.before(mature or asked), series)

    @property
    def young(self) -> Span | None:
        """All that is mature is the total less this, which does not grow with the store's age."""
        return (
            (self.mature[1], EVERY_HOUR[1])
            if self.mature and self.mature[0] == EVERY_HOUR[0]
            else None
        )

    def to_read(self) -> list[Span]:
        mature = [TOTAL, self.young] if self.young else [self.mature]
        return list(filter(None, (self.asked, *mature, self.earlier, self.series)))


def monitor_results(store: Store, rules: Rules, question: Question) -> tuple[Results, GatedWindows]:
    newest = store.snapshot([], journal=False).status.newest
    while True:  # The windows depend on the newest event, which a writer may move meanwhile.
        spans = _Spans.of(question.period, rules, newest)
        snapshot = store.snapshot(spans.to_read())
        newest = snapshot.status.newest
        if _Spans.of(question.period, rules, newest) == spans:
            results = _Reading(Books(snapshot, rules), spans, question).results(store.warnings())
            return results, GatedWindows(spans.asked, spans.mature)


@dataclass(frozen=True)
class _Reading:
    books: Books
    spans: _Spans
    question: Question

    @cached_property
    def _asked(self) -> Bucket:
        return self.books.within(self.spans.asked)

    @cached_property
    def _mature(self) -> Bucket:
        if self.spans.young is None:
            return self.books.within(self.spans.mature) if self.spans.mature else {}
        young, whole = self.books.within(self.spans.young), self.books.within(TOTAL)
        return {key: own.less(young[key]) if key in young else own for key, own in whole.items()}

    @cached_property
    def _series(self) -> list[tuple[int, Bucket]]:
        span, hours = self.spans.series, 24 if self.question.period.by == "day" else 1
        return [] if span is None else list(self.books.series(span, hours))

    def _view(self, model: str, bucket: Bucket) -> View:
        return View(
            model, bucket, self.books.rules, self.question.settings, self.question.threshold
        )

    def _views(self) -> list[View]:
        known, named = self.books.snapshot.status.models, self.question.model
        if named is not None and named not in known:
            raise InputError(
                f"The store has no model {quoted(named)}. It has {listed(known) or 'none yet'}."
            )
        views = [
            self._view(model, self._asked)
            for model in ([named] if named else sorted(known, key=_by_version) or [DEFAULT_MODEL])
        ]
        # A model that was retired before this window must not fail its gates.
        return [view for view in views if view.counts["predictions"]] or views

    def results(self, warnings: list[str]) -> Results:
        views, question = self._views(), self.question
        wanted = question.wanted(shown_unasked(*OF_ROWS))
        summary, metrics, found, slices = (
            [],
            list[Estimate](),
            list[Finding](),
            list[dict[str, Any]](),
        )
        curves = {}
        for view in views:
            rows, mature = view.estimates(wanted), self._view(view.model, self._mature)
            lines = _outcome(view, rows, self.spans.asked)
            of_mature = []
            if view.is_immature and self.spans.mature and mature.card:
                settled = mature.estimates(wanted)
                lead = _outcome(mature, settled, self.spans.mature)
                lines = [
                    f"{lead[0][:-1]}, the newest window that is past the horizon.",
                    *lead[1:],
                    *lines,
                ]
                metrics += [replace(row, slice=MATURE) for row in settled]
                of_mature = _sample_size_findings(mature, settled)
                since, until = ends(self.spans.mature)
                slices.append(
                    {
                        "slice": MATURE,
                        "model": view.model,
                        "since": since,
                        "until": until,
                        **mature.counts,
                    }
                )
            if card := (mature if view.is_immature else view).card:
                curves[view.model] = curves_of(card)
            steps = [(start, self._view(view.model, bucket)) for start, bucket in self._series]
            steps = [(start, step) for start, step in steps if step.counts["predictions"]]
            for start, step in steps:
                key = {"time": self._label(start)}
                metrics += [
                    replace(row, slice=key)
                    for row in step.estimates(question.wanted(requests(_IN_SERIES)))
                ]
                slices.append({"slice": key, "model": view.model, **step.counts})
            whose = f"For {view.model}: " * (len(views) > 1)
            summary += [whose + lines[0], *lines[1:]]
            metrics[:0] = rows
            found += [
                _about(finding, view.model, whose)
                for finding in (*self._findings(view, rows, steps), *of_mature)
            ]
        counts = counts_of([view.ledger for view in views], views[0].shared)
        notes = [
            *self._notes(views),
            *warnings,
            *[_ASSUMPTION] * bool(question.settings.prevalences),
        ]
        return Results(
            "monitor",
            summary,
            sorted(metrics, key=lambda row: (row.slice is not None, _by_version(row.model or ""))),
            counts | {"models": {view.model: view.counts for view in views}},
            self._conventions(views),
            found,
            notes,
            slices=slices,
            curves=curves,
        )

    def _is_day(self, start: int) -> bool:
        return self.question.period.by == "day" or start < first_kept_hour(
            self.books.snapshot.status.newest
        )

    def _label(self, start: int) -> str:
        return moment(start * HOUR)[: 10 if self._is_day(start) else None]

    def _findings(
        self, view: View, rows: list[Estimate], steps: list[tuple[int, View]]
    ) -> Iterator[Finding]:
        newest, settings = self.books.snapshot.status.newest or 0, self.question.settings
        end = newest if self.spans.asked == TOTAL else self.spans.asked[1] * HOUR
        if moved := self._moved(view, steps):
            yield moved
        yield from findings.label_findings(view, max(newest - end, 0) / SECOND)
        if view.card is not None and not view.is_immature:
            step = "Scores that differ only after their third digit share bins: centre or rescale them."
            yield from bound_findings(rows, settings.prevalences, step)
            yield from _sample_size_findings(view, rows)

    def _moved(self, view: View, steps: list[tuple[int, View]]) -> Finding | None:
        """Against the window before; or else the last step of the series against its first half."""
        spans = self.spans
        latest = self._view(view.model, self._mature) if spans.mature else view
        earlier = self._view(view.model, self.books.within(spans.earlier) if spans.earlier else {})
        before, after = earlier.confusion, latest.confusion
        if before and after and spans.earlier and latest.is_as_settled_as(earlier):
            return findings.precision_moved(
                before, after, span_words(spans.earlier), span_words(spans.mature or spans.asked)
            )
        counted_steps = [
            (start, step.confusion)
            for start, step in steps
            if step.confusion and step.is_as_settled_as(steps[0][1])
        ]
        if len(counted_steps) < 2:
            return None
        early, (last, after) = counted_steps[: len(counted_steps) // 2], counted_steps[-1]
        before = Confusion(
            *(sum(getattr(c, cell) for _, c in early) for cell in ("tp", "fp", "fn", "tn"))
        )
        then, now = (
            (first, final + (24 if self._is_day(final) else 1))
            for first, final in ((early[0][0], early[-1][0]), (last, last))
        )
        return findings.precision_moved(before, after, span_words(then), span_words(now))

    def _notes(self, views: list[View]) -> Iterator[str]:
        period, (start, end), newest = (
            self.question.period,
            self.spans.asked,
            self.books.snapshot.status.newest,
        )
        if any(view.card and view.card.threshold_is_default for view in views):
            yield "The threshold is 0.5 by default; a store takes its own when it is made."
        if any(view.card and view.card.threshold is None for view in views):
            yield (
                "Not every score is a probability of the positive class, so there is no default "
                "threshold. "
                f"For precision and recall, add {flag('threshold')}."
            )
        moved = any(
            own is not None and own != hour * HOUR
            for own, hour in ((period.since, start), (period.until, end))
        )
        if (
            moved
            or (period.last and newest is not None and period.last != end - start)
            or (period.by == "hour" and self._series and self._is_day(self._series[0][0]))
        ):
            yield "Windows are whole hours, and whole days further back than a week."
        if newest is not None:
            yield f"Times are in UTC. The newest event is at {moment(newest)}."

    def _conventions(self, views: list[View]) -> dict[str, Any]:
        rules, question, newest = self.books.rules, self.question, self.books.snapshot.status.newest
        since, until = ends(self.spans.asked)
        cuts = (
            question.threshold,
            rules.threshold,
            *(view.card.threshold for view in views if view.card),
        )
        return {
            "models": {view.model: {} for view in views},
            "threshold": next((cut for cut in cuts if cut is not None), None),
            "lower_is_positive": rules.lower_is_positive,
            "horizon": rules.horizon and time_span(rules.horizon / SECOND, exactly=True),
            "unlabelled": rules.unlabelled,
            "since": since,
            "until": until,
            "by": question.period.by,
            "newest": None
            if newest is None
            else moment(newest, seconds=True).replace(" ", "T") + "Z",
            "metrics": [own.name for own in question.named] or None,
            **question.settings.conventions(()),
        }


def _sample_size_findings(view: View, rows: list[Estimate]) -> list[Finding]:
    sizes = view.counts["positives"], view.counts["negatives"]
    return sample_size_findings(Sheet(rows, view.settings, (), view.confusion, None, *sizes))


def _about(finding: Finding, model: str, lead_in: str) -> Finding:
    """Each model has rows of its own, so a finding biases only that model's figures."""
    bias = finding.bias and replace(finding.bias, models=frozenset({model}))
    if bias is not None and bias.headline is not None:
        bias = replace(bias, headline=lead_in + bias.headline)
    return replace(finding, message=lead_in + finding.message, bias=bias)


def _by_version(model: str) -> tuple[str, str]:
    """So that v10 comes after v9."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), model), model


def _outcome(view: View, rows: list[Estimate], span: Span) -> list[str]:
    counts, sheet = view.counts, Sheet(rows, view.settings)
    if not counts["predictions"]:
        return [f"There are no predictions {span_words(span)}.".replace("over all time", "yet")]
    labelled = f"{percent(counts['labelled_share'])} labelled"
    lines = [f"{counted(counts['predictions'], 'prediction')} {span_words(span)}, {labelled}."]
    precision, auc = sheet.get("precision"), sheet.get("roc_auc")
    if view.is_immature:
        if precision and precision.bound_low is not None and precision.bound_high is not None:
            span_of = f"from {percent(precision.bound_low)} to {percent(precision.bound_high)}"
            lines.append(f"With {counts['pending']:,} still pending, precision will be {span_of}.")
        return lines
    if precision:
        share = percent(counts["positives"] / counts["rows"], 3)
        own = precision_lines(Sheet(rows, replace(view.settings, prevalences=())))[0]
        lines.append(own.replace(sentence(where(None)), f"At their base rate of {share}"))
    lines += precision_lines(sheet) if view.settings.prevalences else []
    if auc:
        without = f", without the {counts['pending']:,} pending" if counts["pending"] else ""
        lines.append(f"AUC is {figure(auc.value)}{sheet.interval_words(auc)}{without}.")
    return lines
