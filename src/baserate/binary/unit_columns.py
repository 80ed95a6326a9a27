"""Reading the columns of `unit`, and the clusters that follow from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from baserate._types import Array
from baserate.binary.rows import Rows
from baserate.data.columns.dependence import TIME, unasked_times
from baserate.data.columns.keys import key_ids
from baserate.data.columns.loader import Loaded
from baserate.data.columns.parsed import Parsed, Parser
from baserate.data.columns.spec import RowSpec, keyword_of
from baserate.data.columns.times import TimeColumn
from baserate.data.files.table import Column
from baserate.engines.ids import hashed


def unit_parsers(
    spec: RowSpec, columns: Mapping[str, Column], notes: list[str]
) -> dict[str, Parser]:
    """The parser of each column of `unit`, by role; and of the cluster, where that is the first."""
    parsers: dict[str, Parser] = {
        role: partial(_parse_key, spec.periods().get(role), notes)
        for role in columns
        if keyword_of(role) == "unit"
    }
    if parsers and columns.get("cluster 0") is columns["unit 0"]:
        parsers["cluster 0"] = partial(_parse_key, spec.periods().get("unit 0"), [])
    return parsers


def _parse_key(period: TimeColumn | None, notes: list[str], column: Column) -> Parsed:
    if period is not None:
        column = replace(column, values=period.labels(column, notes))
    return Parsed(*key_ids(column))


def with_cluster_of_units(columns: Mapping[str, Column]) -> dict[str, Column]:
    """The columns, with the first of a unit's several as the cluster, unless one is named."""
    columns = dict(columns)
    if "unit 1" in columns:
        columns.setdefault("cluster 0", columns["unit 0"])
    return columns


def with_times_for_blocks(rows: Rows, loaded: Loaded) -> Rows:
    """The rows with times in place of any blocks of time, which are cut from the units' own times."""
    dependence = loaded.about.dependence
    if dependence is None:
        return rows
    if not dependence.is_unasked:
        return replace(rows, cluster=[loaded.get(TIME)])
    if dependence.starts is not None:
        times = unasked_times(loaded.columns[dependence.role])
        rows = replace(rows, cluster=[loaded.among_kept(times)])
    has_named_blocks = TIME in loaded.columns and not loaded.roles_of("cluster")
    return replace(rows, named_cluster=[loaded.get(TIME)]) if has_named_blocks else rows


def unlabelled_with_units(
    spec: RowSpec, loaded: Loaded, roles: Sequence[str], parse: Parser
) -> tuple[list[Array], Array | None, Sequence[Array]] | None:
    """As `Loaded.without_label`, and then a hash of each column of those rows' units."""
    dropped = loaded.without_label(roles, parse)
    if dropped is None or not spec.has_units:
        return dropped and (*dropped, ())
    keys = loaded.roles_of("unit")
    parsers = unit_parsers(spec, loaded.columns, [])

    def as_hashes(ids: Parsed) -> Parsed:
        return Parsed(hashed([ids.values]), ids.missing)

    def parse_any(column: Column) -> Parsed:
        key = next((role for role in keys if loaded.unmatched.get(role) is column), None)
        return parse(column) if key is None else as_hashes(parsers[key](column))

    parsed = {**loaded.parsed, **{role: as_hashes(loaded.parsed[role]) for role in keys}}
    dropped = replace(loaded, parsed=parsed).without_label([*roles, *keys], parse_any)
    if dropped is None:
        return None
    columns, count = dropped
    return columns[: len(roles)], count, columns[len(roles) :]
