"""Reading a table of attempts, down to sums for each system, item and slice.

In memory the whole table is one chunk. The other engines sum each chunk in the same way, and merge
the results. Before either, `core.dependence` decides which clusters the intervals go by.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.core.dependence import (
    RowResiduals,
    dependence_in_chunks,
    dependence_in_memory,
    with_row_numbers,
)
from baserate.data.columns.dropped import no_rows_left
from baserate.data.columns.judge import parse_grades
from baserate.data.columns.loader import Loaded, ReadNotes, load
from baserate.data.columns.numbers import with_elements
from baserate.data.columns.parsed import Parsed
from baserate.data.columns.selection import InputTables
from baserate.data.columns.spec import RowSpec, keyword_of, model_names
from baserate.data.files.chunks import Cells
from baserate.data.files.table import Column
from baserate.engines.checking import checked_fold, chosen_columns, chunk_rows
from baserate.engines.choice import Engine
from baserate.engines.ids import Codes, as_text, hashed
from baserate.errors import InputError, option
from baserate.inference.dependence import Residuals
from baserate.outcomes.columns import AttemptSpec, to_outcomes, with_found_columns
from baserate.outcomes.judge import corrected, refuse_unlabelled
from baserate.text import quoted

_BYTES_PER_ITEM = 300  # While its sums are merged and measured.
_FEWEST_ITEMS_ALLOWED = 1_000_000  # However little memory was granted.


@dataclass(frozen=True)
class Attempts:
    """What is kept of a table of attempts. Those of chunks can be merged."""

    # Frames with a row for each system, item and slice, and with the sums of `Items`. `lacking` counts
    # the attempts with no outcome. An item may come again in another frame.
    sums: Sequence[pl.DataFrame]
    systems: Mapping[str, int]  # Each one's first row.
    about: ReadNotes
    least: float  # Of the outcomes.
    most: float
    are_passes: bool  # Every outcome is 0 or 1.
    is_cost: bool = False
    settings: frozenset[tuple[str, str, str]] = frozenset()  # Each is (column, system, value).
    # With a judge: each system's gold labels, and the most attempts that one misgrading can move.
    gold: Mapping[str, tuple[int, float]] = field(default_factory=dict)

    def merged(self, other: Attempts, most_items: int) -> Attempts:
        sums = [*self.sums, *other.sums]
        if sum(map(len, sums)) > most_items:
            sums = [summed(pl.concat(sums, how="diagonal_relaxed"))]
        if len(sums[0]) > most_items:
            raise InputError(
                f"The sums of each item must fit in {option('memory')}, and there are over "
                f"{most_items:,}. Raise it."
            )
        firsts = sorted([*self.systems.items(), *other.systems.items()], key=lambda pair: -pair[1])
        return Attempts(
            sums,
            dict(firsts),
            self.about.merged(other.about),
            min(self.least, other.least),
            max(self.most, other.most),
            self.are_passes and other.are_passes,
            self.is_cost or other.is_cost,
            self.settings | other.settings,
        )


def summed(frame: pl.DataFrame) -> pl.DataFrame:
    """One row for each system, item and slice. An item's cluster is the least of its rows'."""
    keys = [name for name in frame.columns if keyword_of(name) in ("system", "item", "by")]
    others = [name for name in frame.columns if name not in keys]
    ends = {"cluster": pl.min, "copies": pl.min, "last_cluster": pl.max}
    sums = [ends.get(name, pl.sum)(name) for name in others]
    rows = [] if "rows" in others else [pl.len().alias("rows")]
    # In a fixed order, so that later sums round alike on every run.
    return (
        frame.lazy()
        .group_by(keys, maintain_order=True)
        .agg(*sums, *rows)
        .collect(engine="in-memory")
    )


def read_attempts(spec: RowSpec, engine: Engine | None) -> Attempts:
    """With no engine, they are read in memory."""
    if engine is None:
        source = spec.open()
        spec = with_found_columns(spec, source)
        spec, source, columns = dependence_in_memory(
            spec, source, spec.read_columns(source), _residuals
        )
        attempts = _attempts(spec, source, columns, start=0)
    else:
        attempts = _read_in_chunks(spec.as_table(), engine)
    if not attempts.systems:
        raise no_rows_left(attempts.about.dropped)
    return attempts


def _read_in_chunks(spec: RowSpec, engine: Engine) -> Attempts:
    with engine.opened(spec.data, spec.hints()) as source:
        head = InputTables([source.head])
        spec = with_found_columns(spec, head)

        def select(table: Any) -> dict[str, Column]:
            return spec.read_columns(InputTables([table]))

        spec = dependence_in_chunks(spec, engine, source, select, _residuals)
        columns, indices = chosen_columns(source, select)
        chunks = source.cells(indices, chunk_rows(engine, len(indices)))
        # This step may be sent to Spark's workers, so it must not hold the data.
        step = partial(_attempts_in_chunk, replace(spec, data=[]), list(columns), head.notes)
        most_items = max(engine.budget.rows(_BYTES_PER_ITEM), _FEWEST_ITEMS_ALLOWED)
        merge = partial(Attempts.merged, most_items=2 * most_items)
        attempts: Attempts = checked_fold(chunks, source, step, merge, "Reading the attempts")
    return attempts


def _attempts_in_chunk(spec: RowSpec, roles: list[str], notes: list[str], chunk: Cells) -> Attempts:
    source = InputTables([], notes=list(dict.fromkeys([*notes, *chunk.notes])))
    return _attempts(spec, source, dict(zip(roles, chunk.columns, strict=True)), chunk.start)


def _attempts(
    spec: RowSpec, source: InputTables, columns: Mapping[str, Column], start: int
) -> Attempts:
    """Checks some rows, and sums them. `start` is the number of the first."""
    loaded = _loaded(spec, source, columns)
    outcomes = loaded.all_of("outcome")
    if not len(outcomes[0]):
        return Attempts([], {}, loaded.about, np.inf, -np.inf, True)
    of_rows = _keys_and_design(loaded, start)
    frames, gold, settings = [], {}, set()
    systems: dict[str, int] = {}
    for name, number, rows in _each_system(spec, loaded):
        values = outcomes[number]
        extra: dict[str, Array] = {}
        frame = of_rows if name is None else of_rows.with_columns(system=pl.lit(name))
        if rows is not None:
            frame, values = frame[rows], values[rows]
        own = slice(None) if rows is None else rows
        if loaded.roles_of("judge"):
            assert name is not None
            values, extra, gold[name] = _judged(spec, loaded, name, number, own, frame)
        for role in loaded.roles_of("setting"):
            seen = frame.select("system", value=pl.Series(loaded.get(role)[own])).unique()
            pairs = zip(as_text(seen["system"]), as_text(seen["value"]), strict=True)
            settings |= {(loaded.columns[role].name, *pair) for pair in pairs}
        frames.append(_sums(frame, values, extra, has_items=bool(loaded.roles_of("item"))))
        named = frame["system"].arg_unique().cast(pl.Int64).to_numpy()
        firsts = start + (number + named if rows is None else rows[named])
        systems |= dict(zip(as_text(frame["system"][named]), firsts.tolist(), strict=True))
    return Attempts(
        frames,
        systems,
        loaded.about,
        float(min(np.fmin.reduce(values, initial=values[0]) for values in outcomes)),
        float(max(np.fmax.reduce(values, initial=values[0]) for values in outcomes)),
        all(map(_are_passes, outcomes)),
        _is_cost(spec, loaded.columns),
        frozenset(settings),
        gold,
    )


def _loaded(spec: RowSpec, source: InputTables, columns: Mapping[str, Column]) -> Loaded:
    """An attempt with no outcome keeps its row, as nan, since other systems may have one there."""
    columns = with_elements(spec.columns(), columns)
    judges, outcomes = (
        sum(keyword_of(role) == kind for role in columns) for kind in ("judge", "outcome")
    )
    if judges not in (0, outcomes):
        raise InputError(f"Give one {option('judge')} for each {option('outcome')}.")
    if judges and spec.missing.lower() == "negative":
        raise InputError(
            f"With a {option('judge')}, an empty outcome is an attempt with no gold label, so "
            f"{option('missing', 'negative')} cannot make it a fail."
        )
    rule = "drop" if judges else spec.missing.lower()

    def parse(column: Column) -> Parsed:
        values = to_outcomes(column, spec.positive, spec.negative)
        is_zero_a_fail = not (_is_cost(spec, columns) or (values < 0).any())
        if rule == "negative" and not is_zero_a_fail:
            raise InputError(
                f"{option('missing', 'negative')} makes an empty outcome 0, but 0 is not the worst "
                f"that {quoted(column.name)} can be, so a crash would look good. Fill those cells in."
            )
        if values.dtype.kind == "f" and (is_empty := np.isnan(values)).any():
            if rule == "error":
                raise column.missing_error(is_empty, may_be_negative=is_zero_a_fail)
            if rule == "negative":
                source.notes.append("An attempt with no outcome counts as 0, a fail.")
                return Parsed(np.nan_to_num(values))
        return Parsed(values)

    parsers = {"outcome": parse, "judge": parse_grades}
    return load(spec, source, columns, parsers, may_be_empty=True, case="item")


def _is_cost(spec: RowSpec, columns: Mapping[str, Column]) -> bool:
    assert isinstance(spec, AttemptSpec)
    outcomes = [column for role, column in columns.items() if keyword_of(role) == "outcome"]
    return spec.is_cost(model_names(spec, "outcome", outcomes))


def _keys_and_design(loaded: Loaded, start: int) -> pl.DataFrame:
    """Each row's system, item, slice, cluster, weight and count. With no items, each row is one."""
    items = loaded.all_of("item") or [start + np.arange(len(loaded.get("outcome 0")))]
    columns = {f"item {at}": ids for at, ids in enumerate(items)}
    columns |= {f"by {at}": ids for at, ids in enumerate(loaded.by.values())}
    columns |= {
        role: loaded.get(role) for role in ("system", "weight", "count") if role in loaded.parsed
    }
    if "count" in columns and not loaded.roles_of("item"):
        columns["copies"] = columns.pop("count")
    if clusters := loaded.clusters():
        columns["cluster"] = hashed(clusters)
        if loaded.about.dependence is None:  # Those that the user named must hold whole items.
            columns["last_cluster"] = columns["cluster"]
    return pl.DataFrame(columns)


def _each_system(spec: RowSpec, loaded: Loaded) -> Iterator[tuple[str | None, int, Array | None]]:
    """The parts to sum: each one's system, its column of outcomes by number, and its rows.

    The name is None where a column gives it for each row, and the rows None where they are all.
    """
    roles = loaded.roles_of("outcome")
    system = loaded.get("system")
    if system is None:
        names = model_names(spec, "outcome", [loaded.columns[role] for role in roles])
        yield from ((name, number, None) for number, name in enumerate(names))
    elif len(roles) > 1:
        raise InputError(f"With {option('system')}, give one {option('outcome')} for them all.")
    elif not loaded.roles_of("judge"):
        yield None, 0, None
    else:
        codes = Codes.of([system]).of_row
        for code in range(codes.max() + 1):
            rows = np.flatnonzero(codes == code)
            yield as_text(system[rows[:1]])[0], 0, rows


def _judged(
    spec: RowSpec, loaded: Loaded, system: str, number: int, rows: Any, frame: pl.DataFrame
) -> tuple[Array, dict[str, Array], tuple[int, float]]:
    """One system's corrected outcomes; the judge's own, if they read as outcomes; and its `gold`."""
    labels = loaded.get(f"outcome {number}")[rows].astype(np.float64)
    copies = np.ones(len(labels)) if (count := loaded.get("count")) is None else count[rows]
    found = corrected(system, labels, loaded.get(f"judge {number}")[rows], copies)
    for name, ids in loaded.by.items():
        slices = Codes.of([ids[rows]]).of_row
        names = as_text(pl.Series(ids[rows][np.unique(slices, return_index=True)[1]]))
        refuse_unlabelled(system, labels, copies, slices, name, names.to_list())
    own = {}
    with suppress(InputError):
        grades = to_outcomes(loaded.columns[f"judge {number}"], spec.positive, spec.negative)
        grades = np.nan_to_num(loaded.among_kept(grades)[rows])  # No verdict is no pass.
        if min(np.nanmin(labels), 0) <= grades.min() and grades.max() <= max(np.nanmax(labels), 1):
            own["by_judge"] = grades
    # Where an item's attempts were labelled together, the judge may err on them all at once.
    item = Codes.of([frame[name] for name in frame.columns if keyword_of(name) == "item"]).of_row
    together = np.bincount(item, ~np.isnan(labels))
    return (
        found.outcomes,
        own,
        (found.labels, found.stands_for * together @ together / together.sum()),
    )


def _sums(
    frame: pl.DataFrame, outcomes: Array, own: Mapping[str, Array], has_items: bool
) -> pl.DataFrame:
    """The sums of each item in these rows. Those that say nothing new are left out, to save time."""
    count = pl.col("count") if "count" in frame.columns else pl.lit(1)
    weight = count * pl.col("weight") if "weight" in frame.columns else count
    outcome = pl.col("outcome").cast(pl.Float64)
    terms = {"total": count * outcome}
    if not _are_passes(outcomes):
        terms["squares"] = count * outcome**2
    if "count" in frame.columns:
        terms["rows"] = count
    if "weight" in frame.columns:
        terms |= {"weight": weight * outcome.is_not_null(), "weighted_total": weight * outcome}
    if outcomes.dtype.kind == "f" and np.isnan(outcomes).any():
        terms |= {
            "lacking": count * outcome.is_null(),
            "lacking_weight": weight * outcome.is_null(),
        }
    terms |= {name: weight * pl.col(name) for name in own}
    frame = frame.with_columns(outcome=pl.Series(outcomes, nan_to_null=True), **own)
    frame = frame.with_columns(**terms).drop("outcome", "count", strict=False)
    frame = summed(frame) if has_items else frame.with_columns(rows=1).fill_null(0)
    if "squares" not in terms:
        frame = frame.with_columns(squares="total")
    # As text or hashes, the ids of any two chunks agree.
    items = [name for name in frame.columns if keyword_of(name) == "item"]
    texts = [name for name in frame.columns if keyword_of(name) in ("system", "by")]
    frame = frame.with_columns(as_text(frame[name]) for name in texts)
    return frame.drop(items).with_columns(item=hashed(frame[name] for name in items))


def _are_passes(outcomes: Array) -> bool:
    return not ((outcomes < 0) | (outcomes > 1) | ((outcomes > 0) & (outcomes < 1))).any()


def _residuals(spec: RowSpec, source: InputTables, columns: Mapping[str, Column]) -> RowResiduals:
    """The residuals of the items' mean outcomes, which show whether items are dependent."""
    loaded = _loaded(spec, source, with_row_numbers(columns))
    outcomes = np.array(loaded.all_of("outcome"), np.float64)
    is_known = ~np.isnan(outcomes)
    rows = np.flatnonzero(is_known.any(axis=0))
    if not len(rows):
        return RowResiduals(rows, [])
    items = [ids[rows] for ids in loaded.all_of("item")]
    item = Codes.of(items).of_row if items else np.arange(len(rows))
    totals = np.bincount(item, np.nansum(outcomes, axis=0)[rows])
    means = totals / np.bincount(item, is_known.sum(axis=0)[rows])
    examples = rows[np.unique(item, return_index=True)[1]]
    return RowResiduals(loaded.get("cluster 0")[examples], [Residuals.of(means, None, None, None)])
