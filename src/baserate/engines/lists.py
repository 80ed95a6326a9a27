"""Ranked lists from rows in memory."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.progress import announce
from baserate.states.clicks import ClickLog
from baserate.states.exposure import NO_ITEM
from baserate.states.lists import Ideal, Ordering, Placed, RankedLists, places_in_runs

if TYPE_CHECKING:
    from baserate.columns.rankings import Judgments, Run


@dataclass(frozen=True)
class Lists:
    """The lists under the tie rule asked for; and at their worst and best, if anything is tied."""

    chosen: RankedLists
    extremes: tuple[RankedLists, RankedLists] | None

    @classmethod
    def of(cls, placed: Placed, chosen: Placed, ideal: Ideal) -> "Lists":
        extremes = None
        if (placed.tied > 1).any():
            worst, best = (RankedLists.of(placed.at_extreme(best), ideal) for best in (False, True))
            extremes = worst, best
        return cls(RankedLists.of(chosen, ideal), extremes)


@dataclass(frozen=True)
class OrderedRun:
    """A run's rows in rank order, and where its judged ones fall under the tie rule."""

    run: "Run"
    judgments: "Judgments"
    ordering: Ordering
    ties: str

    @classmethod
    def of(cls, run: "Run", judgments: "Judgments", ties: str) -> "OrderedRun":
        announce(f"Ranking {len(run.score):,} documents")
        score = run.score
        if len(run.tied_repeats) and ties != "input":
            # Whichever copy comes first earns, so a shuffle must not put a repeat above it.
            score = 2 * np.unique(score, return_inverse=True)[1]
            score[run.tied_repeats] -= 1
        ordering = Ordering.of(run.query, score, run.judged_rows, run.grades, _descending)
        return cls(run, judgments, ordering, ties)

    def _whatever_the_grades(self) -> Placed:
        if self.ties == "input":
            return self.ordering.in_given_order()
        if self.ties == "trec":
            return self.ordering.broken_by(
                lambda rows: self.run.item.gather(rows).cast(str).rank("dense").to_numpy()
            )
        return self.ordering.placed

    def lists(self, min_grade: float) -> Lists:
        run = self.run
        judgments = self.judgments
        chosen = self._whatever_the_grades()
        if self.ties in ("best", "worst"):
            chosen = chosen.at_extreme(self.ties == "best")
        queries = len(judgments.queries)
        retrieved = np.bincount(run.query, minlength=queries)[:queries]
        ideal = Ideal.of(
            retrieved, judgments.query, judgments.grade, min_grade, judgments.top_grade
        )
        if len(run.repeats):  # Each is judged, and not relevant.
            irrelevant = ideal.irrelevant + np.bincount(run.repeats, None, queries)
            ideal = replace(ideal, irrelevant=irrelevant)
        return Lists.of(self.ordering.placed, chosen, ideal)

    def click_log(self) -> ClickLog:
        assert self.run.position is not None
        rows = self.ordering.placed_rows
        as_logged = np.argsort(rows)
        return ClickLog(
            self.ordering.placed.take(as_logged),
            self._whatever_the_grades().take(as_logged),
            self.run.position[rows[as_logged]],
            len(self.judgments.queries),
            self.ties,
        )

    def top_items(self, item_of_row: Array, depth: float) -> Array:
        """A row for each judged query. Tied items keep their given order."""
        rows = np.arange(len(item_of_row)) if self.ordering.rows is None else self.ordering.rows
        query = self.run.query[rows]
        place = places_in_runs(query)
        queries = len(self.judgments.queries)
        shown = (place < depth) & (query < queries)
        items = np.full((queries, place[shown].max(initial=0) + 1), NO_ITEM, np.int32)
        items[query[shown], place[shown]] = item_of_row[rows[shown]]
        return items


def group_lists(group: Array, label: Array, score: Array, count: Array | None) -> Lists:
    """Each group's rows as a list, in which every row is judged."""
    if count is not None:
        group, label, score = (np.repeat(c, count.astype(np.int64)) for c in (group, label, score))
    grade = label.astype(np.float64)
    placed = Ordering.of(group, score, np.arange(len(group)), grade, _descending).placed
    return Lists.of(
        placed, placed, Ideal.of(np.bincount(group), group, grade, min_grade=1, top_of_scale=1)
    )


def _descending(keys: list[Array]) -> Array:
    # Adding 0 makes −0.0 the same as 0.0, and widens what Polars has no type for.
    columns = (key.astype(np.float64) + 0.0 if key.dtype.kind == "f" else key for key in keys)
    frame = pl.DataFrame({str(i): column for i, column in enumerate(columns)})
    order = pl.arg_sort_by(frame.columns, descending=True, maintain_order=True)
    return frame.select(order).to_series().to_numpy()
