"""A run reduced to its figures for each query, whichever engine ranked it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from baserate._types import Array
from baserate.columns.selection import Doubts
from baserate.engines.dataset import added
from baserate.engines.lists import run_lists
from baserate.errors import InputError, option
from baserate.metrics.lists import judged, ndcg, precision, recall
from baserate.metrics.registry import Request
from baserate.options import parsers
from baserate.states.lists import TIES
from baserate.states.unjudged import with_others_relevant, with_retrieved_relevant
from baserate.tasks.figures.lists import list_values
from baserate.text import quoted

if TYPE_CHECKING:
    import polars as pl

    from baserate.columns.list_inputs import Rankings
    from baserate.columns.query_columns import QueryColumns

_USUAL_DEPTH = 10
_DEEPEST_TO_JUDGE = 1000
CUT_OFFS = (1, 2, 3, 5, 10, 20, 50, 100, 1000)
AT_CUT_OFFS = (ndcg, precision, recall)


@dataclass(frozen=True)
class Rules:
    """The conventions on which evaluation tools differ."""

    ties: str
    absent: str
    empty: str
    min_grade: float
    trec_eval: bool
    unjudged: str

    def eligible(self, run: "MeasuredRun") -> Array:
        return (run.sizes["relevant"] > 0) | (self.empty == "zero")

    def included(self, run: "MeasuredRun") -> Array:
        answered: Array = (run.sizes["retrieved"] > 0) | (self.absent == "zero")
        return np.logical_and(self.eligible(run), answered)

    @classmethod
    def of(
        cls, ties: Any, absent: Any, empty: Any, min_grade: Any, trec_eval: bool, unjudged: Any
    ) -> "Rules":
        least = parsers.parse_number(min_grade)
        if least is None or not 0 < least < np.inf:
            raise InputError(
                f"{option('min_grade')} must be a number above 0, not {quoted(min_grade)}."
            )
        return cls(
            parsers.choice("ties", ties or ("trec" if trec_eval else "average"), TIES),
            parsers.choice("absent", absent or "zero", ("zero", "skip")),
            parsers.choice("empty", empty or ("zero" if trec_eval else "skip"), ("skip", "zero")),
            least,
            trec_eval,
            parsers.choice("unjudged", unjudged, ("zero", "skip")),
        )


@dataclass(frozen=True)
class MeasuredRun:
    """Arrays have an entry for each judged query, in text order."""

    name: str
    tag: str | None
    form: str
    queries: "pl.Series"
    sizes: Mapping[str, Array]  # retrieved, relevant and relevant_retrieved.
    values: Mapping[str, Array]  # By metric: as tied items were ordered, at worst and at best.
    depth: float | None  # How far down to look for unjudged documents, if any can be.
    judged: Array  # The share that is judged: down to that depth, and at the very top.
    cluster: "pl.Series | None"
    counts: Mapping[str, int]  # rows, unjudged_queries, dropped_judgments and irrelevant.
    dropped: Mapping[str, int]
    top_grade: float
    notes: Sequence[str]
    cut_off_sums: Array  # AT_CUT_OFFS × CUT_OFFS, summed over the queries.
    placement: Array  # NDCG of the whole list, which changes if any relevant item moves.
    fingerprint: int
    # For a comparison, the first metric if unjudged documents are relevant: another run's, or its own.
    if_judged: Array | None = None
    doubts: Doubts = field(default_factory=dict)
    of_queries: "QueryColumns | None" = None

    @classmethod
    def of(
        cls, rankings: "Rankings", rules: Rules, requested: Sequence[Request], is_compared: bool
    ) -> "MeasuredRun":
        run = rankings.run
        judgments = rankings.judgments
        lists = run_lists(run, judgments, rules.ties, rules.min_grade)
        ideal = lists.chosen.ideal
        found = lists.chosen.per_query(lists.chosen.hits).astype(np.int64)
        retrieved = ideal.retrieved if run.listed is None else run.listed
        # Columns of lists judge only the relevant.
        depth = None if rankings.form == "lists" else requested[0].cut_off or _USUAL_DEPTH
        top_grade = judgments.top_grade
        if_judged = None
        if is_compared and depth is not None:
            deepest = int(min(depth, _DEEPEST_TO_JUDGE))
            grade = max(top_grade, rules.min_grade)
            cases = with_others_relevant, with_retrieved_relevant
            if_judged = np.array(
                [requested[0](case(lists.chosen, deepest, grade)) for case in cases]
            )
        return cls(
            run.name,
            run.tag,
            rankings.form,
            judgments.queries,
            {"retrieved": retrieved, "relevant": ideal.relevant, "relevant_retrieved": found},
            {request.name: list_values(lists, request) for request in requested},
            depth,
            np.array([judged(lists.chosen, k) for k in _depths(depth)]),
            rankings.cluster,
            {
                "rows": len(run.score),
                "unjudged_queries": run.unjudged_queries,
                "dropped_judgments": judgments.dropped,
                "irrelevant": int(ideal.irrelevant.sum()) - len(run.repeats),
            },
            run.dropped,
            top_grade,
            rankings.notes,
            np.array(
                [
                    [metric(lists.chosen.gainful, k).sum() for k in CUT_OFFS]
                    for metric in AT_CUT_OFFS
                ]
            ),
            ndcg(lists.chosen.gainful),
            run.fingerprint,
            if_judged,
            rankings.doubts,
            rankings.of_queries,
        )

    @classmethod
    def end_to_end(cls, parts: Sequence["MeasuredRun"]) -> "MeasuredRun":
        import polars as pl

        first = parts[0]
        queries = pl.concat([part.queries for part in parts])
        order = queries.arg_sort().to_numpy()
        counts = dict[str, int]()
        dropped = dict[str, int]()
        for part in parts:
            counts = added(counts, dict(part.counts))
            dropped = added(dropped, dict(part.dropped))

        def joined(arrays: Sequence[Array]) -> Array:
            return np.concatenate(arrays, axis=-1)[..., order]

        clusters = [part.cluster for part in parts if part.cluster is not None]
        if_judged = [part.if_judged for part in parts if part.if_judged is not None]
        return replace(
            first,
            of_queries=first.of_queries
            and first.of_queries.with_rows_of(p.of_queries for p in parts[1:]),
            if_judged=joined(if_judged) if if_judged else None,
            queries=queries[order],
            sizes={key: joined([part.sizes[key] for part in parts]) for key in first.sizes},
            values={key: joined([part.values[key] for part in parts]) for key in first.values},
            judged=joined([part.judged for part in parts]),
            cluster=pl.concat(clusters)[order] if clusters else None,
            counts=counts,
            cut_off_sums=np.sum([part.cut_off_sums for part in parts], axis=0),
            dropped=dropped,
            doubts={code: facts for part in parts for code, facts in part.doubts.items()},
            placement=joined([part.placement for part in parts]),
            fingerprint=sum(part.fingerprint for part in parts) % 2**64,
            top_grade=max(part.top_grade for part in parts),
        )

    @property
    def cluster_codes(self) -> Array | None:
        return (
            None
            if self.cluster is None
            else self.cluster.rank("dense").to_numpy().astype(np.int64) - 1
        )

    @property
    def unjudged_share(self) -> float:
        return self.unjudged_shares[self.depth or 1]

    @property
    def unjudged_shares(self) -> dict[float, float]:
        """By depth."""
        answered = (self.sizes["retrieved"] > 0) & (self.sizes["relevant"] > 0)
        is_known = answered.any() and self.depth
        return {
            depth: 1 - float(judged[answered].mean()) if is_known else 0.0
            for depth, judged in zip(_depths(self.depth), self.judged, strict=True)
        }

    def means_by_cut_off(self, queries: int) -> dict[str, Array]:
        """As far down as the run goes."""
        kept = max(int(np.searchsorted(CUT_OFFS, self.sizes["retrieved"].max(), "right")), 2)
        sums = zip(AT_CUT_OFFS, self.cut_off_sums, strict=True)
        means = {formula.__name__: totals[:kept] / queries for formula, totals in sums}
        return {"k": np.array(CUT_OFFS[:kept]), **means}

    @property
    def relevant_in_top(self) -> dict[int, float]:
        """By cut-off, over all queries."""
        precisions = self.cut_off_sums[AT_CUT_OFFS.index(precision)]
        return {k: k * float(precision) for k, precision in zip(CUT_OFFS, precisions, strict=True)}


def _depths(depth: float | None) -> tuple[float, float]:
    """A deep cut-off hides judgments that were pooled from the very top of one run."""
    return depth or 1, min(depth or 1, _USUAL_DEPTH)
