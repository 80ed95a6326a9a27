"""Stores of format 1, and the writers that made them."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from conftest import ROOT
from pytest import approx
from releases import environment_of_release
from support import prose
from test_read_only_store import contents, run

import baserate as br

pytestmark = pytest.mark.xdist_group("migration")

START, DAY = 1_704_067_200, 86_400

# Each line of stdin is a day to log. Each line of output is the report, or the error.
WRITER = """
import json, sys, numpy as np, baserate as br
try:
    monitor = br.Monitor(**json.loads(sys.argv[1]), threshold=0.5)
except br.InputError as error:
    sys.exit(print(json.dumps(str(error))))
for day in map(int, sys.stdin):
    rng = np.random.default_rng(day)
    label = rng.random(9000) < 0.2
    ids = np.arange(9000) + 9000 * day
    scores = 1 / (1 + np.exp(1 - rng.normal(2.0 * label)))
    times = 1_704_067_200 + 86_400 * (day + rng.random(9000))
    try:
        monitor.log_predictions(ids, scores, times)
        if day not in (1, 8, 9):
            monitor.log_labels(ids, label, times)
        print(monitor.report(by="day", interval=False).to_text("json").replace("\\n", ""), flush=True)
    except (br.InputError, br.UnavailableError) as error:
        print(json.dumps(str(error)), flush=True)
"""
KILLED_AT = """
import os, signal, sqlite3, sys, baserate as br
connect = sqlite3.connect
def die_at(statement):
    if sys.argv[2] in statement:
        os.kill(os.getpid(), signal.SIGKILL)
def traced(*arguments, **options):
    db = connect(*arguments, **options)
    db.set_trace_callback(lambda statement: db.total_changes and die_at(statement))
    return db
sqlite3.connect = traced
br.Monitor(sys.argv[1])
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    try:
        return environment_of_release(tmp_path_factory.mktemp("release"))
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("the first release is not in this copy's git history")


@pytest.fixture(params=["sqlite", "redis"])
def where(request, tmp_path):
    if request.param == "sqlite":
        return {"store": str(tmp_path / "m.db")}
    return {"store": request.getfixturevalue("redis_server").url, "namespace": tmp_path.name}


@pytest.fixture
def format_1(tmp_path):
    return shutil.copy(ROOT / "tests/fixtures/monitor-1.db", tmp_path)


@contextmanager
def writer(where, environment=None):
    command = [sys.executable, "-c", WRITER, json.dumps(where)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def log(day):
            print(day, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield log


def figures(report):
    """But for the alarm rate, in which the release left out the unlabelled rows."""
    rows = (row for row in report["metrics"] if row["metric"] != "alarm_rate")
    return {(row["metric"], str(row["slice"])): row["value"] for row in rows}


def format_of(path):
    with closing(sqlite3.connect(path)) as db:
        return json.loads(db.execute("SELECT settings FROM status").fetchone()[0])["format"]


def test_a_store_of_the_release_is_whole_and_turns_its_old_writers_away(release, where):
    with writer(where, release) as log_as_before:
        before = [log_as_before(day) for day in range(9)][-1]
        with br.Monitor(**where) as monitor:
            migrated = monitor.report(by="day", interval=False).to_dict()
            assert figures(migrated) == approx(figures(migrated) | figures(before))
            assert migrated["counts"] == migrated["counts"] | before["counts"]

            refusal = log_as_before(9)
            assert "format 2" in refusal or "settings" in refusal
            assert monitor.report(by="day", interval=False).to_dict() == migrated
    with writer(where, release) as log_as_before:
        assert "Upgrade baserate" in log_as_before(9)


def test_a_migrated_store_says_which_scores_it_lacks_and_goes_on(release, where):
    with writer(where, release) as log:
        for day in range(9):
            log(day)
    with writer(where) as log:
        log(9)
    with br.Monitor(**where) as monitor:
        old_day = monitor.report(since=START + DAY, until=START + 2 * DAY)
        assert "format 1" in prose(old_day)
        assert {row["value"] for row in old_day.to_dict()["estimated"]} == {None}
        new_day = monitor.report(since=START + 9 * DAY)
        assert new_day.get("prevalence", assumption="same_classes").value == approx(0.2, abs=0.02)

        monitor.log_labels(range(8 * 9000, 9 * 9000), [1] * 9000, START + 10 * DAY)
        assert monitor.report().to_dict()["counts"]["pending"] == 2 * 9000


@pytest.mark.parametrize("statement", ["ADD COLUMN writes", "CREATE TRIGGER", "COMMIT"])
def test_a_migration_that_is_killed_leaves_format_1_whole(format_1, statement):
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, format_1, statement])
    assert killed.returncode == -9 and format_of(format_1) == 1
    with br.Monitor(format_1) as monitor:
        assert monitor.report(model="v1")["auc"].value == approx(2 / 3)
    assert format_of(format_1) == 2


def test_showing_a_store_leaves_its_format(cli, format_1):
    assert cli("monitor", "show", format_1, "--format", "json").json["counts"]["labelled"] == 5
    assert format_of(format_1) == 1


def test_a_store_of_format_1_that_cannot_be_written_is_read(tmp_path):
    folder = tmp_path / "archive"
    folder.mkdir()
    store = shutil.copy(ROOT / "tests/fixtures/monitor-1.db", folder / "m.db")
    store.chmod(0o444)
    folder.chmod(0o555)
    before = contents(folder)
    program = "import sys, baserate as br; print(br.Monitor(sys.argv[1]).report().to_text('json'))"
    assert json.loads(run("-c", program, store).stdout)["counts"]["labelled"] == 5
    assert contents(folder) == before


def test_a_stored_monitor_of_format_2_opens_and_goes_on(tmp_path):
    """Of every ten rows, four score 0.8 (three positive) and six 0.2 (one positive).

    It has 1,000 such rows in a day's bucket, with their labels. Two weeks later come 100 rows with
    none, half of them at 0.8: 60 in an hour's bucket, and 40 in the journal.
    """
    with br.Monitor(shutil.copy(ROOT / "tests/fixtures/monitor-2.db", tmp_path)) as monitor:
        assert monitor.report()["precision"].value == 0.75
        young = monitor.report(last="24h")
        assert young.get("prevalence", assumption="same_calibration").value == approx(11 / 24)
        assert young.to_dict()["conventions"]["newest_label"] == "2024-01-01T13:00:00Z"
        monitor.log_labels(range(1000, 1100), [0] * 100, "2024-01-16")
        assert monitor.report()["precision"].value == approx(300 / 450)
