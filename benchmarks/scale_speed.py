"""Speed and memory on more rows than fit, and on Spark. All rows are simulated."""

import os
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import file_speed
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import best_time, check_same, seconds
from scipy import special

import baserate as br

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import spark_session

MILLION = 10**6
BY_GROUPS = """
    SELECT sum(pos * (through - neg / 2)) / (sum(pos) * sum(neg))
    FROM (
        SELECT pos, neg, sum(neg) OVER (ORDER BY score ROWS UNBOUNDED PRECEDING) AS through
        FROM (
            SELECT score, sum(label)::BIGINT AS pos, (count(*) - sum(label))::BIGINT AS neg
            FROM read_parquet($path) GROUP BY score
        )
    ) WHERE $rows > 0"""
# The fastest exact query found: Mann and Whitney's, from mid-ranks in one window.
BY_RANKS = """
    SELECT (sum(first + round(last_share * $rows)::BIGINT) / 2 - count(*) * (count(*) + 1) / 2)
        / (count(*) * ($rows - count(*)))
    FROM (
        SELECT label, rank() OVER by_score AS first, cume_dist() OVER by_score AS last_share
        FROM read_parquet($path) WINDOW by_score AS (ORDER BY score)
    ) WHERE label = 1"""


def data_folder():
    """BASERATE_BENCH_DATA keeps the 4 GB of files from one run to the next."""
    kept = os.environ.get("BASERATE_BENCH_DATA")
    return nullcontext(kept) if kept else tempfile.TemporaryDirectory()


def parquet(folder, rows, share):
    path, rng = Path(folder, f"{rows}-{share}.parquet"), np.random.default_rng(0)
    if not path.exists():
        schema = pa.schema({"label": pa.int8(), "score": pa.float64()})
        with pq.ParquetWriter(path, schema, use_dictionary=["label"]) as writer:
            for _ in range(rows // MILLION):
                label = rng.random(MILLION) < share
                score = special.expit(rng.normal(2.0 * label) - 2)
                writer.write_table(pa.table({"label": label.view(np.int8), "score": score}))
    return str(path)


def command(path):
    return file_speed.command(
        "evaluate", path, "-m", "auc", "--engine", "chunked", "--memory", "1GB"
    )


def in_duckdb(query, path, runs):
    """With all the memory that it wants."""
    import duckdb

    with (
        tempfile.TemporaryDirectory() as spill,
        duckdb.connect(config={"temp_directory": spill}) as db,
    ):
        db.execute("SET enable_progress_bar = false")
        return best_time(
            lambda: db.execute(query, {"path": path, "rows": 200 * MILLION}).fetchone()[0], runs
        )


def chunked(board):
    board.start("Exact AUC of a Parquet file, by the command with `--memory 1GB`")
    with data_folder() as folder:
        for share, target in (0.01, 5), (0.5, 2):
            small, large = (parquet(folder, rows * MILLION, share) for rows in (20, 200))
            quick, _, little = min(command(small) for _ in range(2))
            # The first run reads the file into the page cache, where DuckDB will find it too.
            ours, auc, peak = min(command(large) for _ in range(2))
            for name, query in ("grouping by score", BY_GROUPS), ("by mid-ranks", BY_RANKS):
                theirs, true = in_duckdb(query, large, 2 if query is BY_RANKS else 1)
                check_same("AUC against DuckDB", auc, true)
                board.faster(
                    f"200M rows, {share:.0%} positive", ours, f"DuckDB, {name},", theirs, target
                )
            sizes = f"{peak / MILLION:.0f} MB ({little / MILLION:.0f} MB for 20M)"
            board.at_most("Its resident memory", sizes, "1 GB", max(peak, little) / 1e9, 1)
            board.at_most("Its time", seconds(ours), f"20M rows {seconds(quick)}", ours / quick, 13)


def spark(board):
    from pyspark.ml.evaluation import BinaryClassificationEvaluator

    board.start("Exact AUC of a cached Spark DataFrame, on local[2]")
    with data_folder() as folder, spark_session.start(**{"spark.driver.memory": "8g"}) as session:
        frame = session.read.parquet(parquet(folder, 10 * MILLION, 0.01))
        frame = frame.selectExpr("double(label) AS label", "score").cache()
        frame.count()
        ours, report = best_time(lambda: br.evaluate(frame, metrics="auc"), 2)
        for bins, target in (0, 3), (1000, 0):
            evaluator = BinaryClassificationEvaluator(rawPredictionCol="score", numBins=bins)
            theirs, auc = best_time(lambda bound=evaluator: bound.evaluate(frame), 1)
            check_same("AUC against Spark", report["auc"].value, auc, 1e-3 if bins else 1e-9)
            board.faster(
                "10M rows, 1% positive", ours, f"its evaluator, `numBins={bins}`,", theirs, target
            )


PARTS = {"chunked": chunked, "spark": spark}
