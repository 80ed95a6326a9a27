"""A calibrator's chances, written beside a file's own columns."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from baserate._polars import pl
from baserate.columns.pool_scores import PoolScores
from baserate.columns.row_spec import RowSpec
from baserate.decide.calibration.calibrator import Calibrator
from baserate.errors import InputError, option
from baserate.explain.calibration import COLUMN, applied_results
from baserate.io.table import name_key
from baserate.io.writing import file_bytes, frame_of
from baserate.report.render.output import write_whole
from baserate.results import Results
from baserate.text import quoted


def write_chances(calibrator: Calibrator, spec: RowSpec, target: Path) -> Results:
    """A row whose empty score is to be dropped stays in the file, with an empty chance."""
    pool = PoolScores.of(spec)
    if len(pool.models) > 1:
        raise InputError(f"A calibrator is for one {option('score')}.")
    (chunk,) = pool.chunks(True)
    table = chunk.table
    if COLUMN in map(name_key, table.names):
        raise InputError(f"{table.origin} has a column {quoted(COLUMN)} already. Rename it.")
    columns = zip(table.names, table.read(range(len(table.names))), strict=True)
    if not len(chunk.scores[0]):
        raise InputError(f"{table.origin} has no row with a score.")
    frame = frame_of([[replace(column, name=name) for name, column in columns]])
    chances = calibrator.apply(chunk.scores[0])
    cells = np.full(len(frame), np.nan)
    cells[slice(None) if chunk.kept is None else chunk.kept] = chances
    frame = frame.with_columns(pl.Series(COLUMN, cells, nan_to_null=True))
    write_whole(target, file_bytes(frame, target))
    return applied_results(
        pool.models[0],
        chances,
        chunk.dropped,
        calibrator._beside(chunk.scores[0], spec.score_column(pool.models[0])),
        target,
        pool.notes,
    )
