"""What to say of a calibrator."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from baserate._types import Array
from baserate.errors import flag
from baserate.explain.classifier import row_conventions
from baserate.explain.counts import count_notes
from baserate.explain.estimates import Estimates, sentence
from baserate.explain.findings.scores import scores_reversed
from baserate.explain.operating_point import evidence_findings
from baserate.metrics.registry import request
from baserate.results import NO_COUNTS, Assumption, Curve, Estimate, Finding, Results
from baserate.tasks.binary.curves import curves_of
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.task import Selection, Task
from baserate.text import counted, dropped_notes, figure, rate, visible

COLUMN = "calibrated"


@dataclass(frozen=True)
class CalibrationNarrator:
    """The scores as they are, and then calibrated."""

    task: Task[BinaryMeasurement]
    selection: Selection
    judged: BinaryMeasurement  # Of the rows that the findings are about.
    class_rows: tuple[int, int]  # Of all the labelled rows, of which only some may be checked.
    curve: Curve
    is_fitted: bool

    def report(self, measurement: BinaryMeasurement, estimates: Sequence[Estimate]) -> Results:
        settings = measurement.settings
        positives, negatives = self.class_rows
        counts = measurement.counts()
        counts |= {"checked_rows": counts["rows"], "rows": positives + negatives}
        counts |= {"positives": positives, "negatives": negatives}
        curves = {
            name: curve for name, curve in curves_of(measurement).items() if name == "calibration"
        }
        if measurement is self.task.measurements[-1]:
            curves["calibrator"] = {None: self.curve}
        conventions = {
            **row_conventions(measurement),
            "metrics": [requested.name for requested in self.selection.requested],
            **settings.conventions(()),
        }
        notes = list(self._notes(measurement, counts["checked_rows"]))
        return Results(
            "calibrate",
            [],
            estimates,
            counts,
            conventions,
            (),
            notes,
            curves={measurement.name: curves},
        )

    def _notes(self, measurement: BinaryMeasurement, checked: int) -> Iterator[str]:
        about = measurement.about
        yield from about.notes
        if checked == sum(self.class_rows) or about.audit:
            yield from count_notes(measurement, measurement.counts())
        else:
            yield from dropped_notes(about.dropped)
        if self.is_fitted:
            yield (
                f"The figures are of {counted(checked, 'row')}, each calibrated by a fit that left it "
                "out. The calibrator itself is fitted on all the rows."
            )
        yield Assumption(
            "The chances hold while each class scores as it does here, and positives are "
            f"{rate(measurement.settings.populations[0] or measurement.positive_share)} of the rows. "
            f"If that share is another, give {flag('prevalence')}."
        )

    def comparison(self, together: Results, reports: Sequence[Results]) -> Results:
        return replace(together, findings=list(self._findings()))

    def _findings(self) -> Iterator[Finding]:
        judged = self.judged
        auc = judged.estimates([(request("roc_auc"), None)])
        positives, negatives = judged.sampling.effective_rows
        estimates = Estimates(auc, judged.settings, positives=positives, negatives=negatives)
        yield from filter(None, [scores_reversed(judged, estimates)])
        yield from evidence_findings(judged, [], None)

    def with_summary(self, results: Results, saved_as: Path | None) -> Results:
        """The answer comes before the verdict, which says nothing if the scores were no chances."""
        settings = self.task.measurements[0].settings
        field = settings.populations[0]
        before, after = (
            Estimates(
                [row for row in results.metrics if (row.model, row.slice) == (m.name, None)],
                settings,
            )
            for m in self.task.measurements
        )
        lines = [sentence(f"{before.where(field)}, {_loss_words(before, after, field)}.")]
        lines += _promise_line(before, after, field or self.task.measurements[0].positive_share)
        if before.get("log_loss", field):
            lines += results.summary
        if saved_as is not None:
            lines.append(
                f"The calibrator is in {visible(str(saved_as))}. It keeps the scores' order."
            )
        elif self.is_fitted:
            lines.append(
                f"It keeps the scores' order. To keep it, add {flag('save', 'calibrator.json')}."
            )
        return replace(results, summary=lines)


def _loss_words(before: Estimates, after: Estimates, field: float | None) -> str:
    was, now = (side.get("log_loss", field) for side in (before, after))
    if now is None:
        return "log loss is undefined"
    if was is None:
        interval = after.interval_words(now)
        return f"the scores become chances, with a log loss of {figure(now.value)}{interval}"
    start = figure(was.value) if math.isfinite(was.value) else "infinite"
    return f"calibrating takes log loss from {start} to {figure(now.value)}"


def _promise_line(before: Estimates, after: Estimates, share: float) -> list[str]:
    field = before.settings.populations[0]
    was, now = (side.get("observed_over_expected", field) for side in (before, after))
    if not (now and now.value):
        return []
    earlier = f"; the scores averaged {rate(share / was.value)}" if was and was.value else ""
    return [
        f"The chances average {rate(share / now.value)} where {rate(share)} are positive{earlier}."
    ]


def applied_results(
    model: str, chances: Array, unscored: int, prevalence: float, target: Path, notes: Sequence[str]
) -> Results:
    summary = [
        f"Wrote {counted(len(chances) + unscored, 'row')} to {visible(str(target))}, with the "
        f"chance of a positive in the column {COLUMN}.",
        f"The chances average {rate(float(chances.mean()))}, where the calibrator was made for "
        f"{rate(prevalence)}.",
    ]
    assumed = Assumption(
        "The chances hold while the base rate and each class's scores are as at the fit."
    )
    gaps = (
        [f"{counted(unscored, 'row has', 'rows have')} no score, and so no chance."]
        if unscored
        else []
    )
    counts = NO_COUNTS | {"rows": len(chances) + unscored}
    conventions = {"score": model, "file": str(target), "confidence": None}
    return Results("calibrate", summary, [], counts, conventions, notes=[*notes, *gaps, assumed])
