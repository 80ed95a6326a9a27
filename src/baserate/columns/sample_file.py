"""The two columns that `sample` adds to its rows, and what they must show when they come back."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from baserate._types import Array
from baserate.columns.keys import to_ids
from baserate.errors import InputError, option
from baserate.io.table import Column
from baserate.text import counted, quoted

STRATUM = "baserate_stratum"
WEIGHT = "baserate_weight"
LABEL = "baserate_label"  # The empty column's name, if the pool has labels of its own.
SAME_WEIGHT = 1e-3  # A spreadsheet may round some cells and not others.

_NAME = re.compile(r"s(\d{1,4})of(\d{1,4})-(\d{1,15})rows-([0-9a-f]{8})-(\d{1,12})", re.IGNORECASE)
_EVEN_LOSS = 4  # Standard errors.


@dataclass(frozen=True)
class StratumName:
    """A stratum's cell, which a spreadsheet takes for neither a number nor a date."""

    number: int  # From 1.
    strata: int
    rows: int  # In the pool.
    design: str  # A digest of the pool, its strata and the seed.
    budget: int

    @classmethod
    def parse(cls, text: object) -> "StratumName | None":
        parts = _NAME.fullmatch(str(text).strip())
        if parts is None:
            return None
        return cls(int(parts[1]), int(parts[2]), int(parts[3]), parts[4].lower(), int(parts[5]))

    @property
    def sample(self) -> str:
        return f"{self.design}-{self.budget}"

    def __str__(self) -> str:
        return f"s{self.number:02}of{self.strata}-{self.rows}rows-{self.sample}"


def stratum_names(column: Column) -> list[StratumName] | None:
    """Of each row, all from one sample. None if the user has filled the column in another way."""
    cells = to_ids(column).to_list()
    by_cell = {cell: StratumName.parse(cell) for cell in set(cells)}
    if not any(by_cell.values()):
        return None
    names: list[StratumName] = []
    for row, cell in enumerate(cells):
        name = by_cell[cell]
        if name is None:
            holds = "is empty" if cell is None else f"holds {quoted(cell)}"
            raise column.error(
                row,
                f"the cell {holds}, so this row is not one that was sampled. Remove it: a row "
                "added by hand would bias the figures.",
            )
        if names and name.sample != names[0].sample:
            raise column.error(
                row,
                f"this row is from the sample {name.sample}, and the first from {names[0].sample}. "
                f"Each sample's weights stand for the whole pool, so two cannot be stacked. Evaluate "
                f"one, or add to it with the {option('previous')} option of sample.",
            )
        names.append(name)
    return names


def checked_weights(
    strata: Column, weights: Column, weight: Array, count: Array | None, notes: list[str]
) -> Array:
    """Each row's weight, made up for any rows that were deleted at random."""
    names = stratum_names(strata)
    if names is None:
        return weight
    present: Counter[StratumName] = Counter()
    usual: dict[StratumName, float] = {}
    for row, name in enumerate(names):
        present[name] += 1 if count is None else int(count[row])
        if not abs(weight[row] / usual.setdefault(name, weight[row]) - 1) <= SAME_WEIGHT:
            raise disagreeing_weights(weights, row, str(name), weight[row], usual[name])
    held = np.array(list(present.values()))
    drawn = np.array([name.rows / usual[name] for name in present])
    budget = names[0].budget
    if held.sum() > budget:
        raise InputError(
            f"{strata.place(0).origin or 'The data'} has {held.sum():,} rows of a sample of "
            f"{budget:,}. Remove the rows that are repeated."
        )
    # The cell's own count is exact, where a spreadsheet may have rounded the weight.
    exact = np.array([name.rows / present[name] for name in names])
    if held.sum() < budget:
        _refuse_uneven_loss(strata, held, drawn, names[0])
        notes.append(
            f"{counted(budget - held.sum(), 'row')} of the sample's {budget:,} are missing, evenly "
            "over its strata. They were taken as lost at random."
        )
    return exact


def disagreeing_weights(
    column: Column, row: int, stratum: object, weight: float, usual: float
) -> InputError:
    return column.error(
        row,
        f"the weight is {weight:g}, but another row of the stratum {quoted(stratum)} has {usual:g}. "
        "Rows drawn at random within a stratum all weigh the same: its rows in the population over "
        "its rows here.",
    )


def _refuse_uneven_loss(column: Column, held: Array, drawn: Array, name: StratumName) -> None:
    """Then the rest could be a slice or the labelled rows, and their weights would differ."""
    kept_share = held.sum() / name.budget
    noise = np.sqrt(drawn * kept_share * (1 - kept_share))
    is_even = np.abs(held - drawn * kept_share) <= _EVEN_LOSS * noise + 1
    if len(held) < name.strata or not is_even.all():
        raise InputError(
            f"{column.place(0).origin or 'The data'} has {held.sum():,} rows of a sample of "
            f"{name.budget:,}, and some strata have lost more than others. Keep every row, with an "
            f"empty label where there is none. For a part of the pool, use {option('by')}."
        )
