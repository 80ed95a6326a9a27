"""Scores with no labels."""

from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.numbers import to_numbers
from baserate.columns.rows import Leaving, no_rows_in
from baserate.columns.selection import Pick, Source
from baserate.errors import option
from baserate.io.files import paths_in
from baserate.io.layout import Hints
from baserate.io.table import name_key
from baserate.options.parsers import MISSING, choice
from baserate.text import dropped_notes, quoted


def read_field_scores(field: Any, named: Any, usual: str, missing: str) -> tuple[Array, list[str]]:
    """`field` is the scores themselves, or a table. Also gives what was assumed or skipped."""
    column = usual if named is None else named
    is_list = isinstance(field, list | tuple) and not any(
        isinstance(own, dict) for own in field[:1]
    )
    if paths_in(field) is None and (is_list or len(getattr(field, "shape", ())) == 1):
        source, pick = Source([]), Pick("field", field)
    else:
        hints = Hints(frozenset({name_key(str(column))}), (str(column),))
        source, pick = Source.open(field, hints, None, None, "error"), Pick("field_score", column)
        if (
            named is None
            and len(source.tables[0].names) == 1
            and not source.tables[0].matches(column)
        ):
            pick = Pick("field_score", source.tables[0].names[0])
            source.notes.append(
                f"The field's scores are its only column, {quoted(pick.reference)}."
            )
    cells = source.read({"score": pick})["score"]
    if not len(cells):
        raise no_rows_in(option("field"))
    scores, gaps = to_numbers(cells)
    leaving = Leaving(len(scores), {})
    leaving.add_missing(cells, gaps, choice("missing", missing, MISSING) == "drop")
    kept = leaving.kept()
    dropped = {f"of the field {reason}": rows for reason, rows in leaving.reasons.items()}
    return np.asarray(scores if kept is None else scores[kept]), [
        *source.notes,
        *dropped_notes(dropped),
    ]
