"""What each labelled row stands for.

Where the whole pool is known, its strata are divided further, by each model's alarms, the judge's
grade and the score. Rows drawn at random in a stratum are random in each of these parts too, and
the parts' sizes are known exactly. That is how the unlabelled rows sharpen the figures.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from baserate._types import Array
from baserate.columns.numbers import weight_of_each
from baserate.columns.rows import Rows, Weighting
from baserate.stats.strata import Audit, LabelledRows, Strata
from baserate.tasks.audit.design import Design
from baserate.tasks.audit.hiding import HidingPlaces, hiding_places
from baserate.tasks.audit.partition import Partition, with_at_least
from baserate.tasks.audit.pool import Outputs, Pool
from baserate.tasks.audit.ranks import FEWEST_IN_BAND

_FEWEST_ON_A_SIDE = 2  # Labels, among alarms or among the judge's positives.


@dataclass(frozen=True)
class Weighted:
    """The labelled rows of a pool or of a slice, with their weights."""

    pool: Pool
    audit: Audit
    labelled: Array  # Which rows of the pool the audit's are.
    hiding: HidingPlaces
    uncovered: Array  # The rows of strata that have no label.

    @classmethod
    def of(cls, design: Design) -> "Weighted":
        pool = design.pool
        parts, stratum_of_part = finest_parts(design)
        rows, labels = parts.sizes(pool)
        total: Array = rows * 1.0
        if pool.total_weight is not None:
            total = np.bincount(parts.of_row, pool.total_weight, parts.parts)
        population = rows if pool.is_whole else total
        unlabelled_share = np.ones(parts.parts)
        if pool.is_finite:
            unlabelled_share = (1 - labels / population).round(9).clip(0)

        labelled = pool.labelled
        part = parts.of_row[labelled].astype(np.int64)
        given = np.ones(len(part)) if pool.total_weight is None else pool.total_weight[labelled]
        weight = given * total[part] / np.bincount(part, given, parts.parts)[part]
        copies = weight_of_each(None, pool.labelled_count, len(part))
        unseen = _unseen_weights(pool, parts, stratum_of_part, total, rows, labels)

        is_covered = labels > 0
        renumbered = is_covered.cumsum() - 1
        strata = Strata(*(of[is_covered] for of in (total, labels, unlabelled_share, unseen)))
        labelled_rows = LabelledRows(
            renumbered[part], pool.rows.label[labelled], weight, weight**2 / copies
        )
        hiding = hiding_places(pool, parts, is_covered & (unlabelled_share > 0))
        uncovered = np.zeros(0, np.int64)
        if not is_covered.all():
            uncovered = np.flatnonzero(~is_covered[parts.of_row])
        has_judge = pool.is_whole and pool.rows.judge is not None
        audit = Audit(strata, labelled_rows, renumbered[hiding.part], has_judge=has_judge)
        return cls(pool, audit, labelled, hiding, uncovered)

    def rows_of(self, outputs: Outputs) -> Rows:
        rows = outputs.rows.take(self.labelled)
        weight = (
            self.audit.rows.weight if rows.count is None else self.audit.rows.weight / rows.count
        )
        return replace(rows, weight=weight, weighting=Weighting.BLIND)

    def within(self, members: Array) -> "Weighted":
        """A slice of a sample. Its size in each stratum is an estimate, so it shares the strata."""
        is_inside = np.zeros(len(self.pool), bool)
        is_inside[members] = True
        inside = is_inside[self.labelled]
        audit = replace(
            self.audit,
            rows=_some(self.audit.rows, inside),
            outside=_pooled(_some(self.audit.rows, ~inside)),
        )
        return replace(self, audit=audit, labelled=self.labelled[inside])

    def beside_the_rest_of(self, whole: "Weighted", members: Array) -> "Weighted":
        """A slice of a pool, with the other slices' labels, which its class weights rest on too."""
        rest = _some(whole.audit.rows, ~np.isin(whole.labelled, members))
        held, stratum = np.unique(rest.stratum, return_inverse=True)
        ours = self.audit.strata
        theirs = whole.audit.strata
        strata = Strata(
            np.append(ours.total, np.bincount(stratum, rest.weight)),
            np.append(ours.labels, np.bincount(stratum, rest.weight**2 / rest.squares).round()),
            np.append(ours.unlabelled_share, theirs.unlabelled_share[held]),
            np.append(ours.unseen, theirs.unseen[held]),
        )
        outside = _pooled(replace(rest, stratum=stratum + len(ours)))
        return replace(self, audit=replace(self.audit, strata=strata, outside=outside))


def finest_parts(design: Design, uses_judge: bool = True) -> tuple[Partition, Array]:
    """With the stratum that each part lies in."""
    parts = design.strata
    stratum_of_part = np.arange(parts.parts)
    for level, levels, fewest in _columns(design, uses_judge) if design.pool.is_whole else ():
        division = parts.divided(design.pool, level, levels, with_at_least(fewest))
        parts = division.partition
        stratum_of_part = stratum_of_part[division.parents]
    return parts, stratum_of_part


def _columns(design: Design, uses_judge: bool) -> Iterator[tuple[Array, int, int]]:
    """Each with its number of levels, and the fewest labels that a level needs to stand alone."""
    pool = design.pool
    # Unless strata were named, the first model's alarms divide them already.
    for _, alarms in pool.alarms[pool.rows.stratum is None :]:
        yield alarms, 2, _FEWEST_ON_A_SIDE
    judge = pool.rows.judge
    if judge is not None and uses_judge:
        if judge.is_positive is not None:
            yield judge.is_positive, 2, _FEWEST_ON_A_SIDE
        yield judge.grade, len(judge.grades), FEWEST_IN_BAND
    yield design.band, int(design.band.max()) + 1, FEWEST_IN_BAND


def _unseen_weights(
    pool: Pool, parts: Partition, stratum: Array, total: Array, rows: Array, labels: Array
) -> Array:
    """As a row of its stratum: a part that got few labels by chance hides no more than that."""
    of_strata = np.bincount(stratum, rows) / np.bincount(stratum, labels).clip(1)
    rows_per_label = np.minimum(rows / labels.clip(1), of_strata[stratum])
    heaviest = total / rows.clip(1)
    if pool.rows.weight is not None:
        np.maximum.at(heaviest, parts.of_row, pool.rows.weight)
    return np.asarray(rows_per_label * heaviest)


def _some(rows: LabelledRows, chosen: Array) -> LabelledRows:
    return LabelledRows(*(column[chosen] for column in vars(rows).values()))


def _pooled(rows: LabelledRows) -> LabelledRows:
    """One entry for each stratum and class."""
    keys, entry = np.unique(2 * rows.stratum + rows.label, return_inverse=True)
    sums = (np.bincount(entry, column, len(keys)) for column in (rows.weight, rows.squares))
    return LabelledRows(keys // 2, keys % 2 == 1, *sums)
