"""What the findings say of the figures, carried to each figure and to the headline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from baserate.explain.reasons import worded
from baserate.results import Estimate, Finding, Results

Row = TypeVar("Row", bound=Estimate)


def with_caveats(results: Results, muted: Sequence[str]) -> Results:
    """Each figure gets its note in words, and the codes of the findings that call it biased."""
    findings = [finding for finding in results.findings if finding.code not in muted]
    headlines = dict.fromkeys(finding.bias.headline for finding in findings if finding.bias)

    def finished(rows: Sequence[Row], of_judge: bool = False) -> list[Row]:
        return marked_as_biased([worded(row) for row in rows], findings, of_judge)

    return replace(
        results,
        findings=findings,
        summary=[*results.summary, *filter(None, headlines)],
        metrics=finished(results.metrics),
        differences=finished(results.differences),
        gaps=finished(results.gaps),
        ratios=finished(results.ratios),
        held_out=finished(results.held_out),
        operating_points=finished(results.operating_points),
        estimated=finished(results.estimated),
        judged=finished(results.judged, of_judge=True),
    )


def marked_as_biased(
    rows: list[Row], findings: Sequence[Finding], of_judge: bool = False
) -> list[Row]:
    biases = [
        (finding.code, finding.bias)
        for finding in findings
        if finding.bias and finding.bias.of_judge == of_judge
    ]
    if not biases:
        return rows
    marked = []
    for row in rows:
        codes = dict.fromkeys(code for code, bias in biases if bias.touches(row))
        marked.append(replace(row, biased_by=", ".join(codes)) if codes else row)
    return marked
