"""From a table's columns to checked arrays, by role. This is the only place that validates rows.

The path of a question's rows, in reading order:

    roles       what a column can be for, and how a feature declares its own
    spec        `RowSpec`: the options that say where the rows are
    selection   finds those columns in the tables; `joins` matches the tables' rows
    periods     which times count, by `last` and `mature`
    loader      parses them, drops the rows that do not count, and notes what it did

The loader leaves empty cells to `parsed`, and the columns of `by` to `slice_keys`.
`condition` is the option `where`, and `systems` divides a table that stacks several models.
Slices by a number are in `ranges`, and the columns of a search for slices in `searched`.
How each kind of cell is read: `numbers`, `labels`, `keys` (ids), `times` and `nested` (lists).
`class_parsers` gives the loader a classifier's labels and hard predictions.
"""
