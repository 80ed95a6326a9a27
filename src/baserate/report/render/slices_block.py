"""The table of slices: all of them in a file, the notable ones on a screen."""

import math

from baserate.report.render.blocks import Block, Grid, with_caveat
from baserate.results import Estimate, Results
from baserate.text import rate, slice_name

_ON_SCREEN = 12
_ENDS = 5


def slices_block(results: Results, whole: bool) -> Block:
    conventions = results.conventions
    names, field = conventions["slice_metrics"], next(iter(conventions["prevalences"]), None)
    cells: dict[str, dict[str, Estimate]] = {slice_name(own["slice"]): {} for own in results.slices}
    models = list(conventions.get("models", ()))
    for row in (*results.metrics, *results.differences):
        if (
            row.slice is None
            or row.prevalence not in (None, field)
            or (models and row.metric != names[0])
        ):
            continue
        column = (
            f"{row.model} − {models[0]}"
            if hasattr(row, "baseline")
            else row.model
            if models
            else row.metric
        )
        cells[slice_name(row.slice)][str(column)] = row  # The field's figure comes last, and wins.
    sizes = {slice_name(own["slice"]): own for own in results.slices}
    columns = list(next(iter(cells.values())))
    shown, title = list(cells), f"{names[0]} by slice" if models else "Slices"
    if not whole and len(shown) > _ON_SCREEN:
        lead = columns[-1 if models else 0]
        ranked = sorted(
            (n for n in shown if not math.isnan(cells[n][lead].value)),
            key=lambda n: cells[n][lead].value,
        )
        title += f": the lowest and highest of {len(shown):,} by {lead} (-o FILE holds all)"
        shown = list(dict.fromkeys(ranked[:_ENDS] + ranked[-_ENDS:]))
    rows = [
        [
            name,
            f"{sizes[name]['rows']:,}",
            f"{sizes[name]['positives']:,}",
            *(with_caveat(str(cells[name][c]), cells[name][c]) for c in columns),
        ]
        for name in shown
    ]
    at_field = {c for own in cells.values() for c, row in own.items() if row.prevalence is not None}
    header = [f"{c} at {rate(field)}" if field and c in at_field else c for c in columns]
    return Grid(["", "rows", "positives", *header], rows, title)
