"""What to say of runs of ranked lists."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.loader import ReadNotes
from baserate.errors import flag
from baserate.explain.counts import IDEAL_FROM_ROWS
from baserate.explain.estimates import interval_words
from baserate.explain.findings.differences import too_few_differences
from baserate.explain.findings.groups import too_few_clusters
from baserate.explain.findings.judging import unequal_judging
from baserate.explain.findings.lists import (
    many_unjudged,
    negatives_sampled,
    only_relevant_judged,
    queries_missing,
    ties_matter,
)
from baserate.explain.findings.reading import doubts_on_lists
from baserate.explain.narrator import merged_findings, with_each_models_counts
from baserate.metrics.registry import Request
from baserate.results import Curves, Estimate, Finding, Results
from baserate.tasks.lists.run import MeasuredRun, Rules
from baserate.tasks.lists.task import ListMeasurement
from baserate.tasks.task import Task
from baserate.text import counted, dropped_notes, exact, figure, percent

_WORST_SHOWN = 5
_FORM_NOTES = {
    "flat": IDEAL_FROM_ROWS,
    "lists": "A retrieved item that is not listed as relevant counts as not relevant.",
}


@dataclass(frozen=True)
class ListNarrator:
    """A run's means, counts, findings and worst queries."""

    task: Task[ListMeasurement]
    rules: Rules
    per_query: bool
    about_queries: ReadNotes  # Of their slices, weights and clusters.

    @property
    def _metrics(self) -> list[Request]:
        return [request for request, _ in self.task.requests]

    def report(self, measurement: ListMeasurement, estimates: Sequence[Estimate]) -> Results:
        run = measurement.run
        index = measurement.queries.index
        names = run.queries.gather(index).to_list()
        sizes = {key: size[index] for key, size in run.sizes.items()}

        def of_queries(chosen: Sequence[int]) -> Iterator[Estimate]:
            for request in self._metrics if chosen else ():
                values = measurement.figures.per_query(request).tolist()
                for at in chosen:
                    yield Estimate(request.name, values[at], model=run.name, query=names[at])

        lead = measurement.figures.per_query(self._metrics[0])
        worst = np.argsort(lead, kind="stable")[:_WORST_SHOWN].tolist() if len(names) > 1 else []
        shown = range(len(names) if self.per_query else 0)
        counts = self._counts(run, sizes)
        return Results(
            command="rank",
            summary=self._summary(measurement, estimates[0], lead),
            metrics=[*estimates, *of_queries(shown)],
            counts=counts,
            conventions=self._conventions(measurement),
            findings=list(self._findings(measurement, estimates)),
            notes=list(self._notes(run, counts)),
            worst_queries=list(of_queries(worst)),
            query_counts={
                names[at]: {key: int(size[at]) for key, size in sizes.items()} for at in shown
            },
            curves={run.name: self._curves(measurement)},
        )

    def _absent(self, run: MeasuredRun) -> Array:
        """The queries that would count, had the run answered them."""
        return np.asarray((run.sizes["retrieved"] == 0) & self.rules.eligible(run))

    def _counts(self, run: MeasuredRun, sizes: Mapping[str, Array]) -> dict[str, int]:
        return {
            "rows": run.counts["rows"],
            "queries": len(sizes["relevant"]),
            "queries_absent": int(self._absent(run).sum()),
            "queries_empty": int((run.sizes["relevant"] == 0).sum()),
            "queries_unjudged": run.counts["unjudged_queries"],
            **{key: int(size.sum()) for key, size in sizes.items()},
            "dropped": sum(run.dropped.values()) + run.counts["dropped_judgments"],
        }

    def _conventions(self, measurement: ListMeasurement) -> dict[str, Any]:
        plan = self.task.plan
        conventions = {
            **asdict(self.rules),
            "input": measurement.run.form,
            "run_tag": measurement.run.tag,
            "metrics": [request.name for request in self._metrics],
            "trec_names": {request.name: request.trec_name for request in self._metrics},
            "confidence": plan and plan.confidence,
        }
        names = self.about_queries.names
        conventions |= {key: names[key] for key in ("by", "weight") if key in names}
        if measurement.queries.stratum is not None:
            conventions["average"] = "slices"
        return conventions

    def _curves(self, measurement: ListMeasurement) -> Curves:
        # The sums are of all that the run would count alone, and each query weighs the same there.
        queries = measurement.queries
        is_whole = len(queries) == self.rules.included(measurement.run).sum()
        if not len(queries) or not is_whole or queries.weight is not None:
            return {}
        return {"cut_offs": {None: measurement.run.means_by_cut_off(len(queries))}}

    def _findings(
        self, measurement: ListMeasurement, estimates: Sequence[Estimate]
    ) -> Iterator[Finding]:
        run = measurement.run
        absent = run.queries.filter(self._absent(run)).to_list()
        eligible = int(self.rules.eligible(run).sum())
        yield from doubts_on_lists(run.doubts)
        yield from ties_matter(estimates)
        yield from queries_missing(absent, eligible, self.rules.absent == "skip")
        yield from many_unjudged(run)
        yield from only_relevant_judged(run, self.rules.unjudged == "skip")
        yield from negatives_sampled(run, self._metrics[0])
        if estimates[0].low is not None:
            yield from too_few_clusters(measurement.queries.effective_units, _units(measurement))

    def _summary(self, measurement: ListMeasurement, lead: Estimate, values: Array) -> list[str]:
        if not len(values):
            return [self._why_no_queries(measurement.run)]
        over = counted(len(values), "query", "queries")
        if weight := self.about_queries.names.get("weight"):
            over += f" weighted by {weight}"
        if self.task.slices and measurement.queries.stratum is not None:
            over += f", as the mean of {counted(len(self.task.slices.sizes), 'slice')}"
        interval = interval_words(lead, self.task.plan)
        lines = [f"{lead.metric} is {figure(lead.value)}{interval}, over {over}."]
        if len(values) > 1:
            low, high = np.quantile(values, [0.25, 0.75])
            zeros = int((values == 0).sum())
            at_zero = f"; {zeros:,} ({percent(zeros / len(values))}) score 0" if zeros else ""
            which = "them" if measurement.queries.weight is None else "the queries"
            lines.append(
                f"The middle half of {which} score from {figure(low)} to {figure(high)}{at_zero}."
            )
        return lines

    def _why_no_queries(self, run: MeasuredRun) -> str:
        least = self.rules.min_grade
        if run.top_grade >= least:
            return (
                "The run answers no query that has a relevant item, so every figure is undefined."
            )
        return (
            f"No query has a relevant item: the highest grade is {exact(float(run.top_grade))}, and "
            f"relevance starts at {flag('min_grade', exact(least))}."
        )

    def _notes(self, run: MeasuredRun, counts: Mapping[str, int]) -> Iterator[str]:
        yield from run.notes
        yield from (note for note in self.about_queries.notes if note not in run.notes)
        yield from dropped_notes(run.dropped)
        for reason, queries in self.about_queries.dropped.items():
            yield f"Dropped {counted(queries, 'query', 'queries')} {reason}."
        if ungraded := run.counts["dropped_judgments"]:
            yield f"Dropped {counted(ungraded, 'judgment')} with no grade."
        if empty := counts["queries_empty"]:
            fate = "left out" if self.rules.empty == "skip" else "counted as 0"
            yield f"Nothing is relevant for {counted(empty, 'query', 'queries')}: {fate}."
        if unjudged := counts["queries_unjudged"]:
            yield f"No judgments for {counted(unjudged, 'query', 'queries')} of the run: left out."
        if self.rules.unjudged == "skip":
            yield "Ranks count judged items alone. That flatters a run that retrieves many others."
        elif run.form in _FORM_NOTES:
            yield _FORM_NOTES[run.form]

    def comparison(self, together: Results, reports: Sequence[Results]) -> Results:
        baseline, *others = self.task.measurements
        lead = self._metrics[0]
        differences = list(together.differences)
        findings = []
        for number, other in enumerate(others):
            unequal = unequal_judging(baseline.run, other.run, self._metrics)
            if unequal is None:
                continue
            findings.append(unequal)
            if len(other.queries) and not lead.metric.ignores_unjudged:
                at = number * len(self._metrics)
                differences[at] = replace(
                    differences[at],
                    bound_low=-baseline.best_lead_over(other, lead),
                    bound_high=other.best_lead_over(baseline, lead),
                )
        findings += too_few_differences(differences, self._metrics, _units(baseline))
        names = list(together.conventions["models"])
        findings += merged_findings(names, [report.findings for report in reports])
        results = with_each_models_counts(together, reports)
        return replace(results, differences=differences, findings=findings)


def _units(measurement: ListMeasurement) -> str:
    return "queries" if measurement.queries.cluster is None else "clusters"
