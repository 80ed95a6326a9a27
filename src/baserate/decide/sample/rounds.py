"""The file that a person fills in: its columns, and an earlier round's rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.columns.labels import to_classes
from baserate.columns.row_spec import USUAL_LABELS
from baserate.columns.sample_file import LABEL, STRATUM, WEIGHT, StratumName, stratum_names
from baserate.errors import InputError, option
from baserate.io.files import open_table
from baserate.io.layout import Hints
from baserate.io.table import Column, Table, name_key
from baserate.io.writing import as_saved_text, without_guards
from baserate.text import quoted, visible

_USUAL_LABEL = "label"


def _open(source: Any) -> Table:
    names = (STRATUM, WEIGHT)
    return open_table(source, Hints(frozenset(names), names))


def _is_empty(cells: "pl.Series") -> bool:
    return not cells.dtype.is_nested() and not any(
        str(cell).strip() for cell in cells.drop_nulls().drop_nans()
    )


@dataclass(frozen=True)
class Round:
    """An earlier sample, as the user has it now."""

    origin: str
    columns: Sequence[Column]
    names: Sequence[StratumName]  # Of each row's stratum.

    @classmethod
    def read(cls, source: Any) -> "Round":
        table = _open(source)
        columns = table.read(range(len(table.names)))
        places = table.matches(STRATUM)
        names = stratum_names(columns[places[0]]) if places else None
        if not names:
            raise InputError(
                f"{option('previous')} takes the rows of an earlier sample, with their column "
                f"{quoted(STRATUM)}. {table.origin} has none."
            )
        if len(names) != names[0].budget:
            raise InputError(
                f"{table.origin} has {len(names):,} rows of a sample of {names[0].budget:,}. A "
                "further round needs them all, labelled or not."
            )
        return cls(table.origin, columns, names)

    @property
    def stratum(self) -> Array:
        return np.array([name.number - 1 for name in self.names])

    def check_design(self, design: str) -> None:
        if self.names[0].design != design:
            raise InputError(
                f"{self.origin} was not drawn from this pool with these options. A further round "
                f"needs the same rows in the same order, and the same {option('score')}, "
                f"{option('threshold')} and {option('seed')}."
            )

    def label_name(self, given: str | None) -> str | None:
        usual = [given] if given else [LABEL, *(name for tier in USUAL_LABELS for name in tier)]
        held = {name_key(column.name): column.name for column in self.columns}
        return next((held[name_key(name)] for name in usual if name_key(name) in held), None)

    def labelled(self, label: str | None, strata: int) -> tuple[Array, Array] | None:
        """Each stratum's labels and positives, if the labels need no `positive` to be read."""
        for column in (column for column in self.columns if column.name == label):
            with suppress(InputError):  # They only sharpen the forecast.
                classes = to_classes(column, (), ())
                has_label = None if classes.missing is None else ~classes.missing
                labels = np.bincount(self.stratum, has_label, strata)
                return labels, np.bincount(self.stratum, classes.is_positive, strata)
        return None

    def followed_by(self, rows: "pl.DataFrame") -> "pl.DataFrame":
        """With every column of either, less the two that are about to change."""
        earlier = {
            column.name: column.series()
            for column in self.columns
            if name_key(column.name) not in (STRATUM, WEIGHT)
        }
        stacked = {}
        for name in dict.fromkeys([*rows.columns, *earlier]):
            ours = earlier.get(name)
            theirs = rows.get_column(name, default=None)
            if theirs is None:
                stacked[name] = earlier[name].extend_constant(None, len(rows))
            elif ours is None:
                stacked[name] = pl.concat([theirs.clear(len(self.names)), theirs])
            else:
                stacked[name] = pl.concat(_in_one_spelling(ours, theirs))
        return pl.DataFrame(stacked)


def _in_one_spelling(saved: "pl.Series", original: "pl.Series") -> list["pl.Series"]:
    """A column that has been through a file: in the pool's type if that loses nothing, or as text."""
    if saved.dtype == pl.String:
        saved = without_guards(saved).replace("", None)
    if saved.dtype == pl.String and original.dtype == pl.Boolean:
        saved = saved.str.to_lowercase()
        if saved.is_in(["true", "false"]).all():
            saved = saved == "true"
    with suppress(pl.exceptions.PolarsError):
        typed = saved.cast(original.dtype)
        if not saved.dtype.is_float() or original.dtype.is_float() or (typed == saved).all():
            return [typed, original]
    if saved.dtype.is_numeric() and original.dtype.is_numeric():
        return [saved.cast(pl.Float64), original.cast(pl.Float64)]
    return [as_saved_text(saved), as_saved_text(original)]


def label_column(rows: "pl.DataFrame", given: str | None, models: Sequence[str]) -> str:
    """The name of the column to fill in. One that the pool has already is kept as it is."""
    name = given or _USUAL_LABEL
    if name_key(name) in map(name_key, (*models, STRATUM, WEIGHT)):
        raise InputError(
            f"{option('label')} names the column to fill in, and {quoted(name)} is in use."
        )
    held = next((column for column in rows.columns if name_key(column) == name_key(name)), None)
    if held is None:
        return name
    return held if given or _is_empty(rows[held]) else LABEL


def refuse_to_lose_labels(path: Path, rows: "pl.DataFrame", label: str) -> None:
    """Only an earlier sample may be replaced, and only if nothing has been filled in."""
    if not path.is_file() or not path.stat().st_size:
        return
    of_pool = {column.name for column in rows if not _is_empty(column)} - {label}
    with suppress(InputError):
        table = _open(path)
        to_fill = [at for at, name in enumerate(table.names) if name not in of_pool]
        if table.matches(STRATUM) and all(
            _is_empty(cells.series()) for cells in table.read(to_fill)
        ):
            return
    raise InputError(
        f"{visible(str(path))} is there already, and any labels in it would be lost. Choose another "
        f"name for {option('rows')}. To add to a sample, give it as {option('previous')}."
    )
