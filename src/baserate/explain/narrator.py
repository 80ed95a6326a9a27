"""What the pipeline needs to put one task's figures into words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from baserate.results import Estimate, Finding, Results

Subject = TypeVar("Subject", contravariant=True)  # The task's kind of measurement.


class Narrator(Protocol[Subject]):
    """Each task has one."""

    def report(self, measurement: Subject, estimates: Sequence[Estimate]) -> Results:
        """One model's report: its summary, counts, conventions, findings and notes.

        The shared tables read two conventions: "metrics", the names of their rows, and
        "confidence", which is None without intervals.
        """

    def comparison(self, together: Results, reports: Sequence[Results]) -> Results:
        """`together` has every model's figures and their differences. The verdicts come after."""


def merged_findings(models: Sequence[str], findings: Sequence[Sequence[Finding]]) -> list[Finding]:
    """A finding that all models share is about the data. Any other names its model."""
    shared = [finding for finding in findings[0] if all(finding in found for found in findings)]
    return shared + [
        about_model(finding, model)
        for model, found in zip(models, findings, strict=True)
        for finding in found
        if finding not in shared
    ]


def about_model(finding: Finding, model: str) -> Finding:
    return replace(
        finding,
        message=f"For {model}: {finding.message}",
        figures={**finding.figures, "model": model},
    )


def with_each_models_counts(together: Results, reports: Sequence[Results]) -> Results:
    """A count that differs between the models is None, and each one's is under "models"."""
    shared = {
        name: count if all(report.counts[name] == count for report in reports) else None
        for name, count in together.counts.items()
    }
    by_model = zip(together.conventions["models"], reports, strict=True)
    return replace(
        together,
        counts={**shared, "models": {name: report.counts for name, report in by_model}},
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
    )
