"""Stores of earlier formats, as those releases wrote them."""

import base64
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import redis
from conftest import ROOT
from pytest import approx
from support import prose
from test_read_only_store import contents, run

import baserate as br

pytestmark = pytest.mark.xdist_group("migration")

START, DAY = 1_704_067_200, 86_400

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


@pytest.fixture(params=["sqlite", "redis"])
def nine_days(request, tmp_path):
    """Of format 1. Of each day's 100 rows, 40 score 0.8 (30 positive) and 60 score 0.2 (10 positive).

    The second day and the last have no labels.
    """
    if request.param == "sqlite":
        return {"store": shutil.copy(ROOT / "tests/fixtures/monitor-1-days.db", tmp_path)}
    url = request.getfixturevalue("own_redis").url
    dumps = json.loads((ROOT / "tests/fixtures/monitor-1-days.redis.json").read_text("utf-8"))
    with redis.Redis.from_url(url) as client:
        for key, dump in dumps.items():
            client.restore(key, 0, base64.b64decode(dump))
    return {"store": url, "namespace": "days"}


@pytest.fixture
def format_1(tmp_path):
    return shutil.copy(ROOT / "tests/fixtures/monitor-1.db", tmp_path)


def format_of(path):
    with closing(sqlite3.connect(path)) as db:
        return json.loads(db.execute("SELECT settings FROM status").fetchone()[0])["format"]


def test_a_migrated_store_is_whole_and_goes_on(nine_days):
    with br.Monitor(**nine_days) as monitor:
        report = monitor.report(by="day", interval=False)
        days = [row for row in report.to_dict()["metrics"] if row["metric"] == "precision"]
        assert [row["value"] for row in days if row["slice"]] == [0.75, None, *[0.75] * 6, None]
        assert report.to_dict()["counts"]["pending"] == 200

        monitor.log_labels(range(800, 900), [1] * 100, START + 10 * DAY)
        assert monitor.report()["precision"].value == approx((7 * 30 + 40) / (8 * 40))


def test_a_migrated_store_says_which_scores_it_lacks(nine_days):
    with br.Monitor(**nine_days) as monitor:
        old_day = monitor.report(since=START + DAY, until=START + 2 * DAY)
        assert "format 1" in prose(old_day)
        assert {row["value"] for row in old_day.to_dict()["estimated"]} == {None}
        monitor.log_predictions(range(900, 1000), [0.8] * 40 + [0.2] * 60, START + 9 * DAY)
        new_day = monitor.report(since=START + 9 * DAY)
        assert new_day.get("prevalence", assumption="same_calibration").value == approx(0.4)


def test_a_migrated_store_turns_away_a_writer_that_is_still_open(format_1):
    with closing(sqlite3.connect(format_1)) as db:
        br.Monitor(format_1).close()
        # Each batch of format 1 ends with such an update, and does not count its write.
        with pytest.raises(sqlite3.IntegrityError, match="format 2"):
            db.execute("UPDATE status SET newest = newest + 1")


@pytest.mark.parametrize("nine_days", ["redis"], indirect=True)
def test_a_migrated_redis_has_new_settings_which_every_batch_checks(nine_days):
    br.Monitor(**nine_days).close()
    with redis.Redis.from_url(nine_days["store"]) as client:
        assert json.loads(client.hget("baserate:{days}:status", "settings"))["format"] == 2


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
