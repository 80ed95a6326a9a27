"""Are intervals as narrow as the last release's, and do comparisons find as much?

Both versions get the same samples. The release is taken from this clone's history.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from harness import markdown

RELEASE = "cdce750"
MEDIAN_WIDTH, MOST_WIDTH, LEAST_POWER = 1.05, 1.25, 0.9
WIDTH_TRIALS, POWER_TRIALS = 30, 300
COVERED = 0.1  # The release is compared only where it missed no more often.
POWER_TO_COMPARE = 0.3  # Under this, a ratio of two powers is mostly noise.


def environment_of_release(folder):
    """In it, Python imports the release."""
    command = ["git", "-C", Path(__file__).parent.parent, "archive", RELEASE, "src"]
    subprocess.run(["tar", "-x", "-C", folder], input=subprocess.check_output(command), check=True)
    return os.environ | {"PYTHONPATH": str(Path(folder) / "src")}


def side_by_side(study, keys, *arguments):
    """A study's cells by both versions. The release's columns end in _then."""
    with tempfile.TemporaryDirectory() as folder:
        tables = []
        for environment in os.environ, environment_of_release(folder):
            path = Path(folder) / f"{len(tables)}.csv"
            command = [sys.executable, Path(__file__).with_name(study), "--once", "--csv", path]
            # So few trials miss the study's own targets by chance, so its exit code says nothing.
            subprocess.run([*command, *arguments], env=environment, capture_output=True)
            tables.append(pl.read_csv(path, infer_schema_length=None))
    return tables[0].join(tables[1], on=keys, suffix="_then")


def width():
    keys = ["shape", "cell", "metric", "prevalence"]
    cells = side_by_side("interval_coverage.py", keys, f"--trials={WIDTH_TRIALS}")
    cells = cells.filter(pl.col("missed_then") <= COVERED, pl.col("width_then") > 0)
    cells = cells.with_columns(ratio=pl.col("width") / pl.col("width_then"))
    ratio = pl.col("ratio")
    figures = (
        ratio.median(),
        ratio.quantile(0.9).alias("top"),
        (ratio > MOST_WIDTH).mean().alias("over"),
    )
    by_shape = cells.group_by("shape", maintain_order=True).agg(*figures)
    rows = [
        [shape, f"{median:.2f}×", f"{top:.2f}×", f"{over:.0%}"]
        for shape, median, top, over in [*by_shape.rows(), ("all", *cells.select(*figures).row(0))]
    ]
    print(markdown(["shape", "median", "nine in ten are under", f"over {MOST_WIDTH}×"], rows))
    return cells["ratio"].median() > MEDIAN_WIDTH or by_shape["ratio"].max() > MOST_WIDTH


def power():
    metrics = "--metric=roc_auc", "--metric=average_precision"
    cells = side_by_side(
        "paired_tests.py", ["pair", "metric"], f"--trials={POWER_TRIALS}", *metrics
    )
    cells = cells.filter(pl.col("found_then") >= POWER_TO_COMPARE)
    cells = cells.select("pair", "metric", "found", "found_then")
    rows = [[pair, metric, f"{now:.0%}", f"{then:.0%}"] for pair, metric, now, then in cells.rows()]
    print(markdown(["pair", "metric", "found", "by the release"], rows))
    return (cells["found"] / cells["found_then"]).min() < LEAST_POWER


if __name__ == "__main__":
    parts = {"width": width, "power": power}
    missed = [name for name in sys.argv[1:] or parts if parts[name]()]
    sys.exit(bool(missed))
