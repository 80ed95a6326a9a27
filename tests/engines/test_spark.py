"""Spark with executors in their own processes, Spark Connect, and the command line."""

import json
import subprocess
import sys

import polars as pl
import pytest
from conftest import ROOT, program
from pytest import approx
from sklearn import metrics as sk
from support import simulated

# Each needs a session of another kind, and a process holds one.
SCRIPT = """
import json, os, pathlib, sys, baserate as br, spark_session
master, path, marker = sys.argv[1:]
os.environ |= spark_session.QUICK_START
settings = spark_session.FEW_ROWS | {"spark.task.maxFailures": "2"}
spark = spark_session.start(master, **settings)

def failing_once(batches):
    import pyspark
    for batch in batches:
        yield batch
    if pyspark.TaskContext.get().partitionId() == 1 and not pathlib.Path(marker).exists():
        pathlib.Path(marker).touch()
        raise OSError("lost")

frame = spark.read.parquet(path).repartition(3, "user")
frame = frame.mapInArrow(failing_once, frame.schema) if marker else frame
print(json.dumps(br.evaluate(frame, memory="200KB", metrics=["auc", "ap", "tp"]).to_dict()))
spark.stop()
"""


@pytest.fixture
def rows(tmp_path):
    program("java")
    frame = pl.DataFrame(simulated(500, 2500)).with_columns(user=pl.int_range(3000) % 97)
    frame.write_parquet(tmp_path / "rows.parquet")
    return frame


def figures(rows):
    label, score = rows["label"], rows["score"]
    return [
        sk.roc_auc_score(label, score),
        sk.average_precision_score(label, score),
        (label & (score >= 0.5)).sum(),
    ]


@pytest.mark.parametrize("master", ["local-cluster[2,1,1024]", "sc:local[2]"])
def test_executors_elsewhere_give_the_exact_answer_though_a_task_fails(rows, tmp_path, master):
    marker = tmp_path / "failed" if "cluster" in master else ""
    command = [sys.executable, "-c", SCRIPT, master, tmp_path / "rows.parquet", marker]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "tests", timeout=300)
    assert done.returncode == 0, done.stderr[-2000:]
    report = json.loads(done.stdout.splitlines()[-1])
    assert [row["value"] for row in report["metrics"]] == approx(figures(rows))
    assert report["counts"]["rows"] == 3000 and (not marker or marker.exists())


@pytest.mark.xdist_group("spark")
def test_the_command_reads_files_with_spark(rows, tmp_path, spark, cli):
    rows.write_csv(tmp_path / "rows.csv", separator=";")
    arguments = "--engine spark --master local[2] -m auc,ap,tp --format json"
    report = cli("evaluate", tmp_path / "rows.csv", *arguments.split()).json
    assert [row["value"] for row in report["metrics"]] == approx(figures(rows))
