"""Ranked lists as they would be if unjudged documents proved to be of the top grade."""

from dataclasses import replace

import numpy as np

from baserate.states.lists import Ideal, Placed, RankedLists


def with_retrieved_relevant(lists: RankedLists, depth: int, grade: float) -> RankedLists:
    """Every unjudged item in the top `depth` is relevant. The ideal stays, so this errs high."""
    near = lists.above < depth
    unjudged = ((lists.size - lists.judged) * near).astype(np.int64)
    block = np.concatenate((lists.item_block, np.arange(len(near)).repeat(unjudged)))
    # The other places are in no block, since blocks are kept only around a judged item.
    shown = np.minimum(lists.ideal.retrieved, depth)
    start = np.cumsum(shown) - shown
    opened = np.zeros(shown.sum() + 1, np.int64)
    query = lists.query[near]
    above = lists.above[near]
    np.add.at(opened, start[query] + above, 1)
    np.add.at(opened, start[query] + np.minimum(above + lists.size[near], shown[query]), -1)
    free = np.flatnonzero(opened.cumsum()[:-1] == 0)
    free_query = np.arange(len(shown)).repeat(shown)[free]
    placed = Placed(
        query=np.concatenate((lists.query[block], free_query)),
        above=np.concatenate((lists.above[block], free - start[free_query])),
        tied=np.concatenate((lists.size[block], np.ones(len(free), np.int64))),
        grade=np.concatenate((lists.item_grade, np.full(unjudged.sum() + len(free), grade))),
    )
    return RankedLists.of(placed, lists.ideal)


def with_others_relevant(lists: RankedLists, depth: int, grade: float) -> RankedLists:
    """Each query has `depth` more relevant items, which another run found and this one did not."""
    ideal = lists.ideal
    query = np.concatenate((ideal.query, np.arange(len(ideal.retrieved)).repeat(depth)))
    grades = np.concatenate((ideal.grade, np.full(len(ideal.retrieved) * depth, grade)))
    return replace(
        lists, ideal=Ideal.of(ideal.retrieved, query, grades, ideal.min_grade, ideal.top_of_scale)
    )
