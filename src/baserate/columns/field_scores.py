"""Scores with no labels."""

from typing import Any

from baserate._types import Array
from baserate.columns.loader import load, no_rows_in
from baserate.columns.row_spec import RowSpec
from baserate.columns.selection import Pick, Source
from baserate.errors import option
from baserate.io.files import paths_in
from baserate.io.layout import Hints
from baserate.io.table import name_key
from baserate.text import dropped_notes, quoted


def read_field_scores(field: Any, named: Any, usual: str, missing: str) -> tuple[Array, list[str]]:
    """`field` is the scores themselves, or a table. Also gives what was assumed or skipped."""
    column = usual if named is None else named
    is_list = isinstance(field, list | tuple) and not any(
        isinstance(record, dict) for record in field[:1]
    )
    if paths_in(field) is None and (is_list or len(getattr(field, "shape", ())) == 1):
        source = Source([])
        pick = Pick("field", field)
    else:
        hints = Hints(frozenset({name_key(str(column))}), (str(column),))
        source = Source.open(field, hints, None, None, "error")
        pick = Pick("field_score", column)
        if (
            named is None
            and len(source.tables[0].names) == 1
            and not source.tables[0].matches(column)
        ):
            pick = Pick("field_score", source.tables[0].names[0])
            source.notes.append(
                f"The field's scores are its only column, {quoted(pick.reference)}."
            )
    columns = source.read({"score 0": pick})
    if not len(columns["score 0"]):
        raise no_rows_in(option("field"))
    loaded = load(RowSpec(missing=missing), source, columns)
    dropped = {f"of the field {reason}": rows for reason, rows in loaded.about.dropped.items()}
    return loaded.get("score 0"), [*source.notes, *dropped_notes(dropped)]
