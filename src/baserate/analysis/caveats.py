"""What the findings say of the figures, carried to each figure, the verdict and the headline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from baserate.results import Difference, Estimate, Finding, Results, Verdict
from baserate.text import figure, signed

Row = TypeVar("Row", bound=Estimate)


def with_caveats(results: Results, muted: Sequence[str]) -> Results:
    findings = [finding for finding in results.findings if finding.code not in muted]
    biasing = [finding for finding in findings if finding.bias is not None]
    results = replace(results, findings=findings)
    if not biasing:
        return results
    results = replace(
        results,
        metrics=_marked(results.metrics, biasing),
        differences=_marked(results.differences, biasing),
        held_out=_marked(results.held_out, biasing),
        operating_points=_marked(results.operating_points, biasing),
    )
    verdicts = [_heeding_bias(verdict, results) for verdict in results.verdicts]
    reworded = {
        old.sentence: new.sentence for old, new in zip(results.verdicts, verdicts, strict=True)
    }
    headlines = (finding.bias.headline for finding in biasing if finding.bias)
    summary = [reworded.get(line, line) for line in results.summary]
    summary += filter(None, dict.fromkeys(headlines))
    return replace(results, verdicts=verdicts, summary=summary)


def _marked(rows: Sequence[Row], biasing: Sequence[Finding]) -> list[Row]:
    marked = []
    for row in rows:
        codes = dict.fromkeys(f.code for f in biasing if f.bias and f.bias.touches(row))
        marked.append(replace(row, biased_by=", ".join(codes)) if codes else row)
    return marked


def _heeding_bias(verdict: Verdict, results: Results) -> Verdict:
    """No verdict rests on a biased difference, unless the bias has bounds that cannot change it."""
    row = next(row for row in results.differences if _is_about(verdict, row))
    if row.biased_by is None or row.low is None or row.high is None:
        return verdict
    if row.bound_low is None or row.bound_high is None:
        if verdict.code == "undecided":
            return verdict
        doubt = f"but that figure is biased (see {row.biased_by})"
    else:
        reach = f"from about {signed(row.bound_low)} to {signed(row.bound_high)}"
        lowest = row.low + row.bound_low - row.value
        highest = row.high + row.bound_high - row.value
        if verdict.code in ("better", "worse") and (lowest > 0 or highest < 0):
            still = f"Judging the unjudged documents could put it {reach}: still {verdict.code}."
            return replace(verdict, sentence=f"{verdict.sentence} {still}")
        doubt = f"but judging the unjudged documents could put it anywhere {reach}"
    before, after = (
        next(e.value for e in results.metrics if _is_about(replace(verdict, model=model), e))
        for model in (verdict.baseline, verdict.model)
    )
    lack = "judgments" if row.bound_low is not None else "fair evidence"
    sentence = (
        f"Undecided between {verdict.model} and {verdict.baseline} on {verdict.metric}, for want of "
        f"{lack}: {figure(after)} against {figure(before)} is {signed(row.value)}, {doubt}."
    )
    return replace(verdict, code="undecided", sentence=sentence)


def _is_about(verdict: Verdict, row: Estimate | Difference) -> bool:
    key = verdict.metric, verdict.model, verdict.prevalence
    return (
        (row.metric, row.model, row.prevalence) == key and row.slice is None and row.query is None
    )
