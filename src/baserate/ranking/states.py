"""Ranked lists, reduced to what the metrics read.

Only the ranks of judged items matter to relevance. Items with equal scores form a block, which is
kept whole, so that a metric can take the exact mean over all orders of ties.

    Ordering     a run's rows in rank order, which gives
    Placed       each judged item's block. With the `Ideal` of the judgments, that gives
    RankedLists  the blocks of each query, which the metrics of relevance read

Clicks are read from `ExaminedRows`, and figures of what is recommended from `TopItems`.
All are flat arrays over many queries, each of which is a number from 0.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.engines.ids import looked_up
from baserate.engines.kernels import CHUNK_ROWS, by_chunk, in_threads, sorted_in_place
from baserate.errors import InputError, option
from baserate.parsers import as_list, parse_number
from baserate.text import quoted

TIES = ("average", "best", "worst", "trec", "input")  # The rules for tied scores.
NO_ITEM = -1  # It pads a list that is too short.
_STEEPEST = 5  # A larger number is no exponent of an examination curve.


@dataclass(frozen=True)
class Ordering:
    """All rows in rank order within each query, and where the judged ones are in that order."""

    placed: Placed
    rows: Array | None  # Their indices, in rank order. None if they came in order.
    position: Array  # Of each placed item: its index in that order,
    block_start: Array  # and that of the first row in its block.

    @classmethod
    def of(cls, query: Array, score: Array, judged: Array, grades: Array) -> Ordering:
        """`judged` holds the rows that have `grades`. Rows that are in order are not sorted."""
        is_first = _is_first(query)
        rows = None
        position = judged
        heads = query[is_first]
        is_scattered = len(heads) > 0 and np.bincount(heads).max() > 1
        if is_scattered or ((score[1:] > score[:-1]) & ~is_first[1:]).any():
            rows, query, score = _in_rank_order(query, score)
            is_first = _is_first(query)
            # The judged rows too, so that every later step walks through them in order.
            grade_of_row = np.full(len(rows), np.nan)
            grade_of_row[judged] = grades
            in_order = looked_up(grade_of_row, rows)
            position = np.flatnonzero(~np.isnan(in_order))
            grades = in_order[position]
        query_start, _ = _stretch_around(is_first, position)
        is_first[1:] |= score[1:] != score[:-1]
        start, stop = _stretch_around(is_first, position)
        placed = Placed(query[position].astype(np.int64), start - query_start, stop - start, grades)
        return cls(placed, rows, position, start)

    @property
    def placed_rows(self) -> Array:
        """The row of each placed item."""
        return self.position if self.rows is None else self.rows[self.position]

    def in_given_order(self) -> Placed:
        """With tied items in the order of their rows."""
        return self.placed.untied(self.position - self.block_start)

    def broken_by(self, rank_of: Callable[[Array], Array]) -> Placed:
        """With ties broken by a rank, highest first. `rank_of` is given only the tied rows."""
        tied = self.placed.tied > 1
        starts, first = np.unique(self.block_start[tied], return_index=True)
        sizes = self.placed.tied[tied][first]
        block = np.repeat(starts, sizes)
        within = places_among_equals(block)
        members = block + within
        ranks = rank_of(members if self.rows is None else self.rows[members])
        offsets = np.empty(len(members), np.int64)
        offsets[np.lexsort((-ranks.astype(np.int64), block))] = within
        offset = np.zeros(len(tied), np.int64)
        offset[tied] = offsets[np.searchsorted(members, self.position[tied])]
        return self.placed.untied(offset)


@dataclass(frozen=True)
class Placed:
    """Each judged item that was retrieved, with the block of tied items that it is in."""

    query: Array
    above: Array  # How many items outrank its block.
    tied: Array  # The size of its block, itself included.
    grade: Array

    def take(self, items: Array) -> Placed:
        return Placed(self.query[items], self.above[items], self.tied[items], self.grade[items])

    def untied(self, offset: Array) -> Placed:
        """With each item alone, this many places below the top of its block."""
        return replace(self, above=self.above + offset, tied=np.ones_like(self.tied))

    def at_extreme(self, best: bool) -> Placed:
        """With ties in the order that is best for every metric, by grade; or in the reverse."""
        order = np.lexsort((-self.grade, self.above, self.query))
        ordered = self.take(order)
        offset = _places_since_first(_is_first(ordered.query, ordered.above))
        return ordered.untied(offset if best else ordered.tied - 1 - offset)


@dataclass(frozen=True)
class Ideal:
    """What the judgments allow for each query, and how long the run's list is."""

    # Counts of each query's items.
    retrieved: Array
    relevant: Array
    irrelevant: Array  # Judged, and below the least relevant grade.

    # The ideal lists: every item with a grade above 0, best first within each query.
    query: Array
    above: Array
    grade: Array

    min_grade: float
    top_of_scale: float  # The highest grade of any query, among these or not.

    @classmethod
    def of(
        cls, retrieved: Array, query: Array, grade: Array, min_grade: float, top_of_scale: float
    ) -> Ideal:
        """From the length of each list, and the query and grade of every judgment."""

        def count(rows: Array) -> Array:
            return np.bincount(query[rows], minlength=len(retrieved))

        relevant = count(grade >= min_grade)
        irrelevant = count((grade >= 0) & (grade < min_grade))
        query = query[grade > 0]
        grade = grade[grade > 0]
        if (query[1:] < query[:-1]).any() or (grade != grade[:1]).any():
            order = np.lexsort((-grade, query))
            query = query[order]
            grade = grade[order]
        above = places_among_equals(query)
        return cls(retrieved, relevant, irrelevant, query, above, grade, min_grade, top_of_scale)

    @cached_property
    def has_one_grade(self) -> bool:
        """Whether every item with a gain is relevant, and they all gain the same."""
        return bool((self.grade == self.top_of_scale).all()) and self.top_of_scale >= self.min_grade

    @cached_property
    def top_grade(self) -> Array:
        """Of each query."""
        top = np.zeros(len(self.retrieved))
        top[self.query[self.above == 0]] = self.grade[self.above == 0]
        return top


@dataclass(frozen=True)
class RankedLists:
    """Blocks of tied items that hold a judged one, in rank order within each query."""

    ideal: Ideal

    # Of each block.
    query: Array
    above: Array  # How many items outrank it.
    size: Array
    hits: Array  # How many of its items are relevant,
    judged: Array  # and how many are judged.

    # Of each judged item.
    item_block: Array
    item_grade: Array

    @classmethod
    def of(cls, placed: Placed, ideal: Ideal) -> RankedLists:
        places = placed.query * (placed.above.max(initial=0) + 1) + placed.above
        is_in_order = (places[1:] >= places[:-1]).all()
        order = slice(None) if is_in_order else np.argsort(places, kind="stable")
        query = placed.query[order]
        above = placed.above[order]
        grade = placed.grade[order]
        is_first = _is_first(query, above)
        block = np.cumsum(is_first) - 1
        hits = np.bincount(block, grade >= ideal.min_grade)
        judged = np.bincount(block)
        return cls(
            ideal,
            query[is_first],
            above[is_first],
            placed.tied[order][is_first],
            hits,
            judged,
            block,
            grade,
        )

    @cached_property
    def with_gain(self) -> RankedLists:
        """Only the items with a grade above 0, which is quicker for a metric that needs no others."""
        items = np.flatnonzero(self.item_grade > 0)
        if len(items) == len(self.item_grade):
            return replace(self)  # Not itself, as a cycle would keep its arrays alive.
        block = self.item_block[items]
        placed = Placed(
            self.query[block], self.above[block], self.size[block], self.item_grade[items]
        )
        return RankedLists.of(placed, self.ideal)

    def per_query(self, terms: Array) -> Array:
        """The sum over each query's blocks."""
        return np.bincount(self.query, terms, len(self.ideal.retrieved)).astype(np.float64)

    def slots(self, cut_off: float | Array | None) -> Array:
        """How many of each block's places lie within the cut-off."""
        if cut_off is None:
            return self.size
        inside: Array = np.clip(cut_off - self.above, 0, self.size).astype(np.int64, copy=False)
        return inside

    def total_down_to(self, values: Array, cut_offs: Array) -> Array:
        """For each cut-off, the sum over all queries. A block's value is spread over its places."""
        deepest = cut_offs.max()
        starts, ends = (np.minimum(at, deepest) for at in (self.above, self.above + self.size))
        each = values / self.size
        steps = np.bincount(starts, each, deepest + 1) - np.bincount(ends, each, deepest + 1)
        return np.asarray(steps.cumsum().cumsum()[cut_offs - 1])

    def sum_above(self, values: Array) -> Array:
        """For each block, the sum over the blocks above it in its query."""
        before = np.cumsum(values) - values
        sums: Array = before - before[np.arange(len(values)) - places_among_equals(self.query)]
        return sums

    @cached_property
    def hits_above(self) -> Array:
        return self.sum_above(self.hits)

    @property
    def has_first_hit(self) -> Array:
        """Which blocks hold their query's first relevant item."""
        return np.asarray((self.hits > 0) & (self.hits_above == 0))

    @cached_property
    def harmonic(self) -> Array:
        """Σ 1/rank over the first n ranks, at index n."""
        return np.append(0, np.cumsum(1 / self._ranks))

    @cached_property
    def discounts(self) -> Array:
        """Σ 1/log₂(1 + rank) over the first n ranks, at index n."""
        return np.append(0, np.cumsum(1 / np.log2(1 + self._ranks)))

    @property
    def _ranks(self) -> Array:
        return np.arange(1, (self.above + self.size).max(initial=0) + 1)


@dataclass(frozen=True)
class TieOrders:
    """The same lists under the tie rule that was asked for, and with ties at worst and at best."""

    chosen: RankedLists
    extremes: tuple[RankedLists, ...]  # Empty if nothing is tied.

    @classmethod
    def of(
        cls, placed: Placed, ideal: Ideal, ties: str = "average", broken: Placed | None = None
    ) -> TieOrders:
        """`broken` is `placed` with its ties broken, for a rule that goes by rows or ids."""
        extremes: tuple[RankedLists, ...] = ()
        if (placed.tied > 1).any():
            extremes = tuple(
                RankedLists.of(placed.at_extreme(best), ideal) for best in (False, True)
            )
            if ties in ("worst", "best"):
                return cls(extremes[ties == "best"], extremes)
        return cls(RankedLists.of(broken or placed, ideal), extremes)


def with_unjudged_relevant(lists: RankedLists, depth: int, grade: float) -> RankedLists:
    """As if each unjudged item in the top `depth` had this grade. The ideal stays, so it errs high."""
    near = lists.above < depth
    unjudged = ((lists.size - lists.judged) * near).astype(np.int64)
    block = np.concatenate((lists.item_block, np.arange(len(near)).repeat(unjudged)))
    # The other places are in no block, since blocks are kept only around a judged item.
    shown = np.minimum(lists.ideal.retrieved, depth)
    start = np.cumsum(shown) - shown
    block_edges = np.zeros(shown.sum() + 1, np.int64)
    query = lists.query[near]
    above = lists.above[near]
    np.add.at(block_edges, start[query] + above, 1)
    np.add.at(block_edges, start[query] + np.minimum(above + lists.size[near], shown[query]), -1)
    free = np.flatnonzero(block_edges.cumsum()[:-1] == 0)
    free_query = np.arange(len(shown)).repeat(shown)[free]
    placed = Placed(
        query=np.concatenate((lists.query[block], free_query)),
        above=np.concatenate((lists.above[block], free - start[free_query])),
        tied=np.concatenate((lists.size[block], np.ones(len(free), np.int64))),
        grade=np.concatenate((lists.item_grade, np.full(unjudged.sum() + len(free), grade))),
    )
    return RankedLists.of(placed, lists.ideal)


def with_missed_relevant(lists: RankedLists, depth: int, grade: float) -> RankedLists:
    """As if each query had `depth` more items of this grade, which only another run found."""
    ideal = lists.ideal
    query = np.concatenate((ideal.query, np.arange(len(ideal.retrieved)).repeat(depth)))
    grades = np.concatenate((ideal.grade, np.full(len(ideal.retrieved) * depth, grade)))
    return replace(
        lists, ideal=Ideal.of(ideal.retrieved, query, grades, ideal.min_grade, ideal.top_of_scale)
    )


@dataclass(frozen=True)
class Examination:
    """The relative chance that each position is looked at: as listed, or position^−exponent."""

    exponent: float | None = None
    chances: tuple[float, ...] = ()

    @classmethod
    def of(cls, given: Any) -> Examination:
        """From the option `examination`: a list, its text, or one exponent."""
        parts = given.strip("[] ").split(",") if isinstance(given, str) else as_list(given)
        numbers = np.array([parse_number(part) for part in parts], float)  # None becomes nan.
        if len(numbers) == 1 and np.ndim(given) == 0:
            if 0 <= numbers[0] <= _STEEPEST:
                return cls(float(numbers[0]))
        elif len(numbers) and numbers[0] > 0 and (np.isfinite(numbers) & (numbers >= 0)).all():
            return cls(chances=tuple(numbers.tolist()))
        raise InputError(
            f"{option('examination')} is the chance that each position is looked at, such as "
            f"1,0.5,0.33, or one exponent from 0 to {_STEEPEST}. It cannot be {quoted(given)}."
        )

    def at(self, positions: Array) -> Array:
        """The chance at each position, counted from 1. It is 0 past the end of a list of chances."""
        if self.exponent is not None:
            return positions.astype(np.float64) ** -self.exponent
        chances: Array = np.append(self.chances, 0)
        return np.asarray(chances[np.minimum(positions - 1, len(self.chances))])


@dataclass(frozen=True)
class ExaminedRows:
    """A click log's rows in the places that a ranker gives them.

    A grade is the row's clicks, divided by the chance of a look where it was shown.
    """

    placed: Placed
    curve: Examination
    queries: int

    def attention(self, cut_off: float | None) -> Array:
        """Each row's chance of a look, as a mean over the places that it ties for."""
        placed = self.placed
        ends = placed.above + placed.tied
        places = np.arange(1, ends.max(initial=0) + 1)
        down_to = np.append(0, np.cumsum(self.curve.at(places) * (places <= (cut_off or np.inf))))
        return np.asarray((down_to[ends] - down_to[placed.above]) / placed.tied)


@dataclass(frozen=True)
class TopItems:
    """The top of each query's list. An item is a number from 0."""

    items: Array  # A row for each query, padded with NO_ITEM.
    catalogue: int  # 0 if it is not known.
    # From training, if it is known: how many users have each item, and how many users there are.
    users_of: Array | None
    users: int

    def down_to(self, cut_off: float | None) -> Array:
        return self.items[:, : int(cut_off) if cut_off else None]

    def mean_of(self, by_item: Array, cut_off: float | None) -> Array:
        """The mean over each list's items. An empty list has 0."""
        items = self.down_to(cut_off)
        sizes = np.count_nonzero(items != NO_ITEM, axis=1)
        return np.asarray(np.append(by_item, 0)[items].sum(axis=1) / np.maximum(sizes, 1))


def _in_rank_order(query: Array, score: Array) -> tuple[Array, Array, Array]:
    """The rows in order of query and then of score, highest first; and those two columns in it.

    Equal rows keep their order. Each query's rows are brought together first, so that scores are
    sorted a few queries at a time, within the processor's cache.
    """
    keys = by_chunk(
        lambda part: query[part].astype(np.int64) << 32 | np.arange(part.start, part.stop),
        len(query),
        np.int64,
    )
    sorted_in_place(keys)
    query = by_chunk(lambda part: keys[part] >> 32, len(keys), query.dtype)
    rows = np.bitwise_and(keys, 0xFFFFFFFF, out=keys)
    ordered = np.empty_like(score)

    def sort(ends: tuple[int, int]) -> None:
        part = slice(*ends)
        scores = score.take(rows[part])
        highest_first = -scores if scores.dtype.kind == "f" else ~scores
        order = np.lexsort((highest_first, query[part]))
        rows[part] = rows[part].take(order)
        ordered[part] = scores.take(order)

    starts = np.unique(query.searchsorted(query[::CHUNK_ROWS]))
    in_threads(sort, pairwise([*starts, len(query)]))
    return rows, query, ordered


def places_among_equals(key: Array) -> Array:
    """Each row's place, from 0, among the equal keys that it follows."""
    return _places_since_first(_is_first(key))


def _is_first(*keys: Array) -> Array:
    """Which rows begin a stretch of equal keys."""
    is_first = np.zeros(len(keys[0]), bool)
    is_first[:1] = True
    for key in keys:
        is_first[1:] |= key[1:] != key[:-1]
    return is_first


def _places_since_first(is_first: Array) -> Array:
    index = np.arange(len(is_first))
    places: Array = index - np.maximum.accumulate(np.where(is_first, index, 0))
    return places


def _stretch_around(is_first: Array, position: Array) -> tuple[Array, Array]:
    """The start and the stop of the stretch that holds each of these rows."""
    starts = np.flatnonzero(np.append(is_first, True))

    def stretches(part: slice) -> Array:
        # A search of only these rows' span stays in the cache.
        first, last = starts.searchsorted([position[part].min(), position[part].max()], "right")
        return np.asarray(starts[first:last].searchsorted(position[part], "right") + first - 1)

    stretch = by_chunk(stretches, len(position), np.int64)
    return looked_up(starts, stretch), looked_up(starts[1:], stretch)
