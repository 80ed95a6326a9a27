"""The loader's parsers for columns of two classes: true labels, and hard predictions."""

from baserate.data.columns.labels import TwoClasses, class_key, named_alarms, to_alarms
from baserate.data.columns.parsed import Parsed
from baserate.data.columns.selection import InputTables
from baserate.data.columns.spec import RowSpec
from baserate.data.files.table import Column
from baserate.parsers import as_list
from baserate.text import counted


def parse_labels(classes: TwoClasses, source: InputTables) -> Parsed:
    """Whether each row is positive. One that a join made a negative does not lack its label."""
    missing = classes.missing
    if source.unlabelled is not None and missing is not None:
        missing = missing & ~source.unlabelled
        rows = counted(source.unlabelled.sum(), "row")
        source.notes.append(f"{rows} with no label count as negative.")
    return Parsed(classes.is_positive, missing, classes.neither)


def parse_alarms(
    spec: RowSpec, classes: TwoClasses, source: InputTables, column: Column, may_drop: bool = False
) -> Parsed:
    """Whether each row alarms. `classes` say how that is spelled, and `source` takes any notes.

    A prediction of neither class is an error, unless both classes were named or `may_drop` is true.
    """
    if named := as_list(spec.predicted_positive):
        alarms = named_alarms(column, named)
        source.notes += alarms.notes
    else:
        names_both_sides = bool(as_list(spec.positive) and as_list(spec.negative))
        alarms = to_alarms(column, classes, may_drop or names_both_sides, source.notes)
        has_minus_one = not alarms.is_positive.all() and "-1" in map(class_key, alarms.negative)
        if has_minus_one and "-1" not in map(class_key, classes.negative):
            source.doubts["minus_one_is_no_alarm"] = {"column": column.name}
    return Parsed(alarms.is_positive, alarms.missing, alarms.neither)
