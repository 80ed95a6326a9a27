"""Ranked lists, reduced to where the judged items fall."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array

TIES = ("average", "best", "worst", "trec", "input")

# Orders rows by each key in turn, descending, and keeps the order of rows that are alike.
Sorter = Callable[[list[Array]], Array]


@dataclass(frozen=True)
class Placed:
    """Each judged item that was retrieved, with the block of tied items that it is in."""

    query: Array
    above: Array  # How many items outrank its block.
    tied: Array  # The size of its block, itself included.
    grade: Array

    def take(self, items: Array) -> "Placed":
        return Placed(self.query[items], self.above[items], self.tied[items], self.grade[items])

    def untied(self, offset: Array) -> "Placed":
        return replace(self, above=self.above + offset, tied=np.ones_like(self.tied))

    def at_extreme(self, best: bool) -> "Placed":
        """Ties in order of grade with the unjudged last, or the reverse; either suits every metric."""
        order = np.lexsort((-self.grade, self.above, self.query))
        ordered = self.take(order)
        offset = _place_in_run(_opens(ordered.query, ordered.above))
        return ordered.untied(offset if best else ordered.tied - 1 - offset)


@dataclass(frozen=True)
class Ordering:
    """All rows in rank order within each query, and where the judged ones are in that order."""

    placed: Placed
    rows: Array | None  # None if the rows came in order.
    position: Array
    block_start: Array

    @classmethod
    def of(
        cls, query: Array, score: Array, judged: Array, grades: Array, sort: Sorter
    ) -> "Ordering":
        opens = _opens(query)
        rows = None
        position = judged
        heads = query[opens]
        is_scattered = len(heads) > 0 and np.bincount(heads).max() > 1
        if is_scattered or ((score[1:] > score[:-1]) & ~opens[1:]).any():
            rows = sort([query, score])
            query = query[rows]
            score = score[rows]
            opens = _opens(query)
            # The judged rows too, so that every later step walks through them in order.
            grade_of_row = np.full(len(rows), np.nan)
            grade_of_row[judged] = grades
            in_order = grade_of_row[rows]
            position = np.flatnonzero(~np.isnan(in_order))
            grades = in_order[position]
        query_start, _ = _run_around(opens, position)
        opens[1:] |= score[1:] != score[:-1]
        start, stop = _run_around(opens, position)
        placed = Placed(query[position].astype(np.int64), start - query_start, stop - start, grades)
        return cls(placed, rows, position, start)

    @property
    def placed_rows(self) -> Array:
        """The row of each placed item."""
        return self.position if self.rows is None else self.rows[self.position]

    def in_given_order(self) -> Placed:
        return self.placed.untied(self.position - self.block_start)

    def broken_by(self, rank_of: Callable[[Array], Array]) -> Placed:
        """Ties broken by a rank over the rows in them, highest first."""
        tied = self.placed.tied > 1
        starts, first = np.unique(self.block_start[tied], return_index=True)
        sizes = self.placed.tied[tied][first]
        block = np.repeat(starts, sizes)
        within = places_in_runs(block)
        members = block + within
        ranks = rank_of(members if self.rows is None else self.rows[members])
        offsets = np.empty(len(members), np.int64)
        offsets[np.lexsort((-ranks.astype(np.int64), block))] = within
        offset = np.zeros(len(tied), np.int64)
        offset[tied] = offsets[np.searchsorted(members, self.position[tied])]
        return self.placed.untied(offset)


@dataclass(frozen=True)
class Ideal:
    """What the judgments allow for each query, and how long the run's list is."""

    retrieved: Array
    relevant: Array
    irrelevant: Array  # Judged, and below the least relevant grade.
    query: Array  # These three list the positive grades, best first within each query.
    above: Array
    grade: Array
    min_grade: float
    top_of_scale: float  # The highest grade of any query, among these or not.

    @classmethod
    def of(
        cls, retrieved: Array, query: Array, grade: Array, min_grade: float, top_of_scale: float
    ) -> "Ideal":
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
        return cls(
            retrieved,
            relevant,
            irrelevant,
            query,
            places_in_runs(query),
            grade,
            min_grade,
            top_of_scale,
        )

    @cached_property
    def has_one_grade(self) -> bool:
        """Whether every item with a gain is relevant, and they all gain the same."""
        return bool((self.grade == self.top_of_scale).all()) and self.top_of_scale >= self.min_grade

    @cached_property
    def top_grade(self) -> Array:
        top = np.zeros(len(self.retrieved))
        top[self.query[self.above == 0]] = self.grade[self.above == 0]
        return top


@dataclass(frozen=True)
class RankedLists:
    """Blocks of tied items that hold a judged one, in rank order within each query."""

    ideal: Ideal
    query: Array
    above: Array
    size: Array
    hits: Array  # Relevant items in the block.
    judged: Array
    item_block: Array  # For each judged item: its block, and its grade.
    item_grade: Array

    @classmethod
    def of(cls, placed: Placed, ideal: Ideal) -> "RankedLists":
        places = placed.query * (placed.above.max(initial=0) + 1) + placed.above
        order = np.argsort(places, kind="stable")  # Quick where runs are in order already.
        query = placed.query[order]
        above = placed.above[order]
        grade = placed.grade[order]
        opens = _opens(query, above)
        block = np.cumsum(opens) - 1
        hits = np.bincount(block, grade >= ideal.min_grade)
        judged = np.bincount(block)
        return cls(
            ideal, query[opens], above[opens], placed.tied[order][opens], hits, judged, block, grade
        )

    @cached_property
    def gainful(self) -> "RankedLists":
        """Only the items with a grade above 0. That serves any metric that adds up their worth."""
        items = np.flatnonzero(self.item_grade > 0)
        if len(items) == len(self.item_grade):
            return replace(self)  # Not itself, as a cycle would keep its arrays alive.
        block = self.item_block[items]
        placed = Placed(
            self.query[block], self.above[block], self.size[block], self.item_grade[items]
        )
        return RankedLists.of(placed, self.ideal)

    def per_query(self, terms: Array) -> Array:
        return np.bincount(self.query, terms, len(self.ideal.retrieved)).astype(np.float64)

    def slots(self, cut_off: float | Array | None) -> Array:
        """How many of each block's places lie within the cut-off."""
        if cut_off is None:
            return self.size
        inside: Array = np.clip(cut_off - self.above, 0, self.size).astype(np.int64)
        return inside

    def total_down_to(self, values: Array, cut_offs: Array) -> Array:
        """Over all queries, with each block's value spread evenly over its places."""
        deepest = cut_offs.max()
        starts, ends = (np.minimum(at, deepest) for at in (self.above, self.above + self.size))
        each = values / self.size
        steps = np.bincount(starts, each, deepest + 1) - np.bincount(ends, each, deepest + 1)
        return np.asarray(steps.cumsum().cumsum()[cut_offs - 1])

    def sum_above(self, values: Array) -> Array:
        """For each block, the sum over the blocks above it in its query."""
        before = np.cumsum(values) - values
        sums: Array = before - before[np.arange(len(values)) - places_in_runs(self.query)]
        return sums

    @cached_property
    def hits_above(self) -> Array:
        return self.sum_above(self.hits)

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


def places_in_runs(key: Array) -> Array:
    """Each row's place, from 0, among the equal keys that it follows."""
    return _place_in_run(_opens(key))


def _opens(*keys: Array) -> Array:
    """Where a run of equal keys begins."""
    opens = np.zeros(len(keys[0]), bool)
    opens[:1] = True
    for key in keys:
        opens[1:] |= key[1:] != key[:-1]
    return opens


def _place_in_run(opens: Array) -> Array:
    index = np.arange(len(opens))
    places: Array = index - np.maximum.accumulate(np.where(opens, index, 0))
    return places


def _run_around(opens: Array, position: Array) -> tuple[Array, Array]:
    starts = np.flatnonzero(np.append(opens, True))
    is_dense = 8 * len(position) > len(opens)
    run = opens.cumsum()[position] if is_dense else np.searchsorted(starts, position, "right")
    return starts[run - 1], starts[run]
