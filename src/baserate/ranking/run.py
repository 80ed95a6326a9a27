"""A run reduced to its figures for each query, and the rules by which it was scored.

Every engine and every form of input ends in a `MeasuredRun`. It holds few or none of the run's rows,
so several can be compared, and those of a run's parts can be joined.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from baserate import parsers
from baserate._polars import pl
from baserate._types import Array
from baserate.core.metrics import RANKED_LISTS, Request
from baserate.data.columns.selection import Doubts
from baserate.engines.dataset import sum_by_key
from baserate.errors import InputError, option
from baserate.progress import announce
from baserate.ranking.clicks import ClickLog
from baserate.ranking.exposure import exposure_depth, top_items_of
from baserate.ranking.means import per_query_values
from baserate.ranking.metrics import CLICKS, EXPOSURE, judged, ndcg, precision, recall
from baserate.ranking.rows.long_table import Form
from baserate.ranking.rows.matching import MatchedRun
from baserate.ranking.rows.positions import merged_doubts
from baserate.ranking.rows.queries import QueryColumns
from baserate.ranking.sampled import SampledRanks, first_hits
from baserate.ranking.states import (
    TIES,
    Examination,
    Ideal,
    Ordering,
    Placed,
    RankedLists,
    TieOrders,
    TopItems,
    with_missed_relevant,
    with_unjudged_relevant,
)
from baserate.text import quoted

# How far down a list its share of judged items is taken, where the first metric has no cut-off.
_USUAL_DEPTH = 10
_DEEPEST_TO_JUDGE = 1000  # Deeper unjudged items are never supposed to be relevant.

# The plot of the figures down the list.
_CUT_OFFS = (1, 2, 3, 5, 10, 20, 50, 100, 1000)
_AT_CUT_OFFS = (ndcg, precision, recall)

# To join a run's parts: its fields that have an entry for each query, and those that add up.
_PER_QUERY = (
    *("retrieved", "relevant", "relevant_retrieved", "unscored"),
    *("judged_shares", "whole_ndcg", "first_hits", "if_judged"),
)
_TOTALS = (
    *("rows", "irrelevant", "unjudged_queries", "dropped_judgments", "relevant_seen"),
    "cut_off_sums",
)


@dataclass(frozen=True)
class Rules:
    """The conventions on which evaluation tools differ. Each is the option of `rank` of its name."""

    ties: str
    absent: str
    empty: str
    min_grade: float
    trec_eval: bool
    unjudged: str
    examination: Examination | None = None
    catalogue: int | None = None
    averages_slices: bool = False

    @classmethod
    def of(
        cls,
        ties: Any,
        absent: Any,
        empty: Any,
        min_grade: Any,
        trec_eval: bool,
        unjudged: Any,
        examination: Any = None,
        catalogue: Any = None,
        average: Any = "queries",
    ) -> Rules:
        """From the options as they were given."""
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
            None if examination is None else Examination.of(examination),
            None if catalogue is None else parsers.whole_number("catalogue", catalogue, 2),
            parsers.choice("average", average, ("queries", "slices")) == "slices",
        )

    def eligible(self, run: MeasuredRun) -> Array:
        """Which queries count if the run answers them."""
        return np.asarray((run.relevant > 0) | (self.empty == "zero"))

    def unanswered(self, run: MeasuredRun) -> Array:
        """Which eligible queries the run has nothing for."""
        return np.asarray(self.eligible(run) & (run.retrieved == 0))

    def included(self, *runs: MeasuredRun) -> Array:
        """Which queries count, for all of these runs."""
        each = [
            self.eligible(run) & ((run.retrieved > 0) | (self.absent == "zero")) for run in runs
        ]
        return np.asarray(np.all(each, axis=0))


@dataclass(frozen=True)
class MeasuredRun:
    """A run's figures and counts for each judged query, and what its findings need besides."""

    name: str
    form: Form
    queries: pl.Series  # Their ids: in text order, or in that of a matrix's rows.

    # Of each query, along the last axis.
    values: Mapping[
        str, Array
    ]  # By metric: under the tie rule, and with ties at worst and at best.
    retrieved: Array
    relevant: Array
    relevant_retrieved: Array
    unscored: Array  # Rows that were dropped for want of a score.
    judged_shares: Array  # The share of the list that is judged, down to each of `_depths`.
    whole_ndcg: Array  # With no cut-off, so it changes if any relevant item moves.
    first_hits: (
        Array | None
    )  # With a catalogue: the items above the first relevant one, and its ties.

    # Of the whole run.
    depth: float | None  # How far down to look for unjudged items. None if there can be none.
    top_grade: float
    cut_off_sums: Array  # `_AT_CUT_OFFS` × `_CUT_OFFS`, summed over the queries.
    rows: int
    irrelevant: int  # Judgments below the least relevant grade.
    unjudged_queries: int = 0
    dropped_judgments: int = 0
    relevant_seen: int | None = None  # Relevant items that were seen in training, if that is known.
    fingerprint: int = 0

    # As it was read.
    tag: str | None = None
    cluster: pl.Series | None = None
    query_columns: QueryColumns | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    doubts: Doubts = field(default_factory=dict)
    # A matrix scores only some candidates: it masks the rest, or has every test item in one column.
    has_candidates: bool = False

    # For a comparison: each query's first metric, if another run's unjudged items were relevant,
    # and if its own were.
    if_judged: Array | None = None
    # For the figures that are not plain means of relevance.
    clicks: ClickLog | None = None
    top_items: TopItems | None = None
    sampled: SampledRanks | None = None  # Its figures are then corrected to the catalogue.

    @classmethod
    def of(
        cls, run: MatchedRun, rules: Rules, requested: Sequence[Request], is_compared: bool
    ) -> MeasuredRun:
        """Rank a run's rows, and measure each query."""
        judgments = run.judgments
        ordering = _ordering(run, rules.ties)
        placed = _with_ties_broken(ordering, run, rules.ties)
        lists = TieOrders.of(ordering.placed, _ideal(run, rules.min_grade), rules.ties, placed)
        measured = cls.of_lists(run.name, run.form, judgments.queries, lists, rules, requested)
        if run.lengths_as_given is not None:
            measured = replace(measured, retrieved=run.lengths_as_given)
        if run.seen is not None:
            is_seen = run.seen.holds(judgments.query, judgments.item)
            relevant_seen = np.count_nonzero(is_seen & (judgments.grade >= rules.min_grade))
            measured = replace(measured, relevant_seen=int(relevant_seen))
        if is_compared and measured.depth and requested[0].metric.family == RANKED_LISTS:
            depth = int(min(measured.depth, _DEEPEST_TO_JUDGE))
            grade = max(judgments.top_grade, rules.min_grade)
            cases = with_missed_relevant, with_unjudged_relevant
            if_judged = [requested[0](case(lists.chosen, depth, grade)) for case in cases]
            measured = replace(measured, if_judged=np.array(if_judged))
        if any(request.metric.family == CLICKS for request in requested):
            log = ClickLog.of(run, ordering, placed, rules.ties, rules.examination)
            measured = replace(measured, clicks=log)
        if top := exposure_depth(requested):
            top_items = top_items_of(run, ordering, top, rules.catalogue)
            measured = measured.with_top_items(top_items, requested)
        return replace(
            measured,
            unscored=np.bincount(run.unscored, minlength=len(judgments.queries)).astype(np.int32),
            rows=len(run.score),
            irrelevant=measured.irrelevant - len(run.repeats),
            unjudged_queries=run.unjudged_queries,
            dropped_judgments=judgments.dropped,
            fingerprint=run.fingerprint,
            tag=run.tag,
            cluster=run.cluster,
            query_columns=run.query_columns,
            dropped=run.dropped,
            notes=run.notes,
            doubts=run.doubts,
        )

    @classmethod
    def of_lists(
        cls,
        name: str,
        form: Form,
        queries: pl.Series,
        lists: TieOrders,
        rules: Rules,
        requested: Sequence[Request],
    ) -> MeasuredRun:
        """All that follows from where the judged items fall."""
        chosen = lists.chosen
        ideal = chosen.ideal
        of_relevance = [request for request in requested if request.metric.family == RANKED_LISTS]
        depth = None
        # Lists and matrices judge only the relevant.
        if form in ("flat", "qrels") and of_relevance:
            depth = of_relevance[0].cut_off or _USUAL_DEPTH
        depths = _depths(depth)
        shares = {k: judged(chosen, k) if depth else np.ones(len(queries)) for k in set(depths)}
        return cls(
            name,
            form,
            queries,
            values={request.name: per_query_values(lists, request) for request in of_relevance},
            retrieved=ideal.retrieved,
            relevant=ideal.relevant,
            relevant_retrieved=chosen.per_query(chosen.hits).astype(np.int64),
            unscored=np.zeros(len(queries), np.int32),
            judged_shares=np.array([shares[k] for k in depths]),
            whole_ndcg=ndcg(chosen.with_gain),
            first_hits=None if rules.catalogue is None else first_hits(chosen),
            depth=depth,
            top_grade=ideal.top_of_scale,
            cut_off_sums=_sums_at_cut_offs(chosen.with_gain),
            rows=int(ideal.retrieved.sum()),
            irrelevant=int(ideal.irrelevant.sum()),
        )

    @classmethod
    def end_to_end(cls, parts: Sequence[MeasuredRun], keeps_order: bool = False) -> MeasuredRun:
        """One run, from parts that each hold other queries. Those go into text order by default."""
        first = parts[0]
        queries = pl.concat([part.queries for part in parts])
        order: Any = slice(None) if keeps_order else queries.arg_sort().to_numpy()

        def joined(arrays: Sequence[Array]) -> Array:
            return np.concatenate(arrays, axis=-1)[..., order]

        def joined_values(arrays: Sequence[Array]) -> Array:
            if any(array.strides[0] for array in arrays):
                return joined(arrays)
            # Nothing is tied, so the three rows are one.
            return np.broadcast_to(joined([array[0] for array in arrays]), (3, len(queries)))

        fields: dict[str, Any] = {
            name: combine([getattr(part, name) for part in parts])
            for names, combine in ((_PER_QUERY, joined), (_TOTALS, sum))
            for name in names
            if getattr(first, name) is not None
        }
        clusters = [part.cluster for part in parts if part.cluster is not None]
        columns = first.query_columns
        return replace(
            first,
            **fields,
            queries=queries[order],
            values={
                name: joined_values([part.values[name] for part in parts]) for name in first.values
            },
            top_grade=max(part.top_grade for part in parts),
            fingerprint=sum(part.fingerprint for part in parts) % 2**64,
            cluster=pl.concat(clusters)[order] if clusters else None,
            query_columns=columns
            and columns.with_rows_of(part.query_columns for part in parts[1:]),
            dropped=reduce(sum_by_key, (dict(part.dropped) for part in parts)),
            doubts=reduce(merged_doubts, (part.doubts for part in reversed(parts))),
        )

    def with_top_items(self, top_items: TopItems, requested: Sequence[Request]) -> MeasuredRun:
        """With the items that it recommends, and each query's figures of them."""
        values = {
            request.name: np.broadcast_to(request(top_items), (3, len(self.queries)))
            for request in requested
            if request.metric.family == EXPOSURE and request.metric.is_of_each_query
        }
        return replace(self, top_items=top_items, values={**self.values, **values})

    def imputed(self, requested: Sequence[Request], rules: Rules, at_best: bool) -> MeasuredRun:
        """With the best or the worst figure for each query that lacks a score, or was skipped."""
        is_unknown = (self.unscored > 0) | ((rules.absent == "skip") & (self.retrieved == 0))
        if not is_unknown.any():
            return self
        values = dict(self.values)
        for request in requested:
            bound = request.metric.bounds[at_best]
            if request.metric.family != RANKED_LISTS or self.sampled or np.isinf(bound):
                raise InputError(f"{request.name} has no bound for a single query.")
            values[request.name] = np.where(is_unknown, bound, values[request.name])
        return replace(self, values=values)

    @property
    def cluster_codes(self) -> Array | None:
        """Each query's cluster, as a number from 0."""
        if self.cluster is None:
            return None
        return self.cluster.rank("dense").to_numpy().astype(np.int64) - 1

    @property
    def has_one_positive(self) -> Array:
        """Which queries have exactly one relevant item, and that in their list."""
        return np.asarray((self.relevant == 1) & (self.relevant_retrieved == 1))

    @property
    def unjudged_shares(self) -> dict[float, float]:
        """By depth, the mean share of a list's top that has no judgment."""
        answered = (self.retrieved > 0) & (self.relevant > 0)
        is_known = answered.any() and self.depth
        return {
            depth: 1 - float(shares[answered].mean()) if is_known else 0.0
            for depth, shares in zip(_depths(self.depth), self.judged_shares, strict=True)
        }

    @property
    def relevant_in_top(self) -> dict[int, float]:
        """By cut-off, how many relevant items lie within it, over all queries."""
        sums = self.cut_off_sums[_AT_CUT_OFFS.index(precision)]
        return {k: k * float(total) for k, total in zip(_CUT_OFFS, sums, strict=True)}

    def means_by_cut_off(self, queries: int) -> dict[str, Array]:
        """The columns of the curve `cut_offs`, as far down as the run goes."""
        kept = max(int(np.searchsorted(_CUT_OFFS, self.retrieved.max(), "right")), 2)
        sums = zip(_AT_CUT_OFFS, self.cut_off_sums, strict=True)
        means = {formula.__name__: totals[:kept] / queries for formula, totals in sums}
        return {"k": np.array(_CUT_OFFS[:kept]), **means}


def _ordering(run: MatchedRun, ties: str) -> Ordering:
    announce(f"Ranking {len(run.score):,} documents")
    score = run.score
    if len(run.tied_repeats) and ties != "input":
        # Whichever copy comes first earns, so a shuffle must not put a repeat above it.
        score = 2 * np.unique(score, return_inverse=True)[1]
        score[run.tied_repeats] -= 1
    return Ordering.of(run.query, score, run.judged_rows, run.grades)


def _with_ties_broken(ordering: Ordering, run: MatchedRun, ties: str) -> Placed:
    """Under the two rules that do not look at grades. Under any other, the ties stay."""
    if ties == "input":
        return ordering.in_given_order()
    if ties == "trec":
        return ordering.broken_by(
            lambda rows: run.item.gather(rows).cast(str).rank("dense").to_numpy()
        )
    return ordering.placed


def _ideal(run: MatchedRun, min_grade: float) -> Ideal:
    judgments = run.judgments
    ideal = Ideal.of(run.lengths, judgments.query, judgments.grade, min_grade, judgments.top_grade)
    # A repeat that holds a place is judged, and not relevant.
    repeats = np.bincount(run.repeats, minlength=len(judgments.queries))
    return replace(ideal, irrelevant=ideal.irrelevant + repeats)


def _depths(depth: float | None) -> tuple[float, float]:
    """That depth and the very top: a deep cut-off hides judgments pooled from one run's top."""
    return depth or 1, min(depth or 1, _USUAL_DEPTH)


def _sums_at_cut_offs(lists: RankedLists) -> Array:
    cut_offs = np.array(_CUT_OFFS)
    relevant = np.maximum(lists.ideal.relevant, 1)[lists.query]
    ndcgs = [ndcg(lists, k).sum() for k in _CUT_OFFS]
    precisions = lists.total_down_to(lists.hits, cut_offs) / cut_offs
    return np.array([ndcgs, precisions, lists.total_down_to(lists.hits / relevant, cut_offs)])
