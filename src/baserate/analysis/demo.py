"""Simulated data that shows the problem."""

from dataclasses import replace

import numpy as np
from scipy import special

from baserate.analysis.evaluate import classifier_results
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings
from baserate.data.rows import RowSpec, read_rows
from baserate.report import Report
from baserate.stats.binormal import separation
from baserate.stats.interval import IntervalPlan

_ROWS_PER_CLASS = 5_000


def base_rate_demo() -> Report:
    """A model with AUC 0.978, tested on balanced classes and put to work at 1%."""
    # Evenly spaced quantiles rather than random draws, so that every machine shows the same rows.
    noise = special.ndtri((np.arange(_ROWS_PER_CLASS) + 0.5) / _ROWS_PER_CLASS)
    gap = separation(0.978)
    columns = {
        "truth": ["fraud"] * _ROWS_PER_CLASS + ["legitimate"] * _ROWS_PER_CLASS,
        "score": special.expit(gap * np.concatenate((noise + gap / 2, noise - gap / 2))),
    }
    rows = read_rows(RowSpec(columns, label="truth", score="score", positive="fraud"))
    card = Scorecard(rows, Settings((0.01,), plan=IntervalPlan()), threshold=0.55)
    results = classifier_results(card, [])
    return Report(
        replace(
            results,
            summary=[
                "Simulated data: a fraud model, tested on balanced classes.",
                *results.summary,
            ],
            notes=[
                *results.notes,
                "Try your own: baserate evaluate FILE --label COLUMN --score COLUMN --prevalence 1%",
            ],
        )
    )
