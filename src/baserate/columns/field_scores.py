"""Scores with no labels."""

from functools import partial
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.labels import Classes
from baserate.columns.loader import ReadNotes, load, no_rows_in
from baserate.columns.row_spec import RowSpec
from baserate.columns.scores import scores
from baserate.columns.selection import Pick, Source
from baserate.columns.vectors import element_of, with_elements
from baserate.errors import option
from baserate.io.layout import Hints
from baserate.io.paths import paths_in
from baserate.io.table import name_key
from baserate.options.parsers import checked_encoding
from baserate.text import dropped_notes, quoted


def read_field_scores(
    field: Any, named: Any, sample: ReadNotes, spec: RowSpec
) -> tuple[Array, list[str]]:
    """`field` is the scores themselves, or a table. Also gives what was assumed or skipped."""
    column = sample.model if named is None else named
    is_list = isinstance(field, list | tuple) and not any(
        isinstance(record, dict) for record in field[:1]
    )
    if paths_in(field) is None and (is_list or len(getattr(field, "shape", ())) == 1):
        source = Source([])
        pick = Pick("field", field)
    else:
        name = (element_of(column) or (str(column),))[0]
        hints = Hints(
            frozenset({name_key(name)}),
            (name,),
            numeric=frozenset({name_key(name)}),
            encoding=checked_encoding(spec.encoding),
        )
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
    columns = with_elements({"score 0": pick.reference}, source.read({"score 0": pick}))
    if not len(columns["score 0"]):
        raise no_rows_in(option("field"))
    classes = Classes(np.zeros(0, bool), sample.positive, sample.negative)
    parser = partial(scores, classes=classes, notes=[])
    loaded = load(RowSpec(missing=spec.missing), source, columns, {"score": parser})
    dropped = {f"of the field {reason}": rows for reason, rows in loaded.about.dropped.items()}
    return loaded.get("score 0"), [*source.notes, *dropped_notes(dropped)]
