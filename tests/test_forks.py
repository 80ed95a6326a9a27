"""Nothing is lost to a fork, and nothing hangs after one. The scenes are in fork_scenes.py."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import baserate as br

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")


def play(scene, *arguments):
    script = Path(__file__).with_name("fork_scenes.py")
    command = [sys.executable, "-W", "ignore::DeprecationWarning", script, scene, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def stored_predictions(store, namespace=None):
    if namespace is None:
        with closing(sqlite3.connect(store)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with br.Monitor(store, namespace=namespace) as monitor:
        return monitor.report(metrics="tp").to_dict()["counts"]["predictions"]


@pytest.mark.parametrize("whose_monitor", ["inherited", "new"])
@pytest.mark.parametrize(("parent_then", "sent"), [("closes", 1200), ("writes", 1700)])
def test_a_child_loses_no_write_to_sqlite(tmp_path, whose_monitor, parent_then, sent):
    assert play("parent_and_child", tmp_path / "m.db", whose_monitor, parent_then) is None
    assert stored_predictions(tmp_path / "m.db") == sent


@pytest.mark.parametrize("new_store", ["sqlite", "redis"], indirect=True)
def test_workers_forked_in_the_middle_of_a_write_lose_nothing(new_store):
    where = new_store()
    found = play("preloaded_workers", where["store"], where.get("namespace", ""))
    assert found["warnings"] == [[]] * 4
    assert stored_predictions(**where) == found["sent_by_parent"] + 4 * 500


def test_a_child_is_told_that_a_monitor_in_memory_is_a_copy():
    found = play("preloaded_workers", "", "")
    assert found["in_parent"] == found["sent_by_parent"]
    for raised in found["warnings"]:
        assert len(raised) == 1 and "never reach" in raised[0]


def test_a_fork_that_skips_pythons_hooks_is_refused(tmp_path):
    inherited, reopened, other_file, closed = play("fork_without_hooks", tmp_path / "m.db")
    assert "after the fork" in inherited and reopened == inherited
    assert other_file is None and closed is None
    assert stored_predictions(tmp_path / "m.db") == 200


def test_a_sketch_that_a_thread_is_updating_is_whole_in_the_child():
    assert [rows % 10_000 for rows in play("busy_sketch")] == [1] * 4


def test_a_child_reports_though_a_thread_was_reporting_at_the_fork():
    assert play("busy_report") == 100


def test_a_child_that_needs_polars_answers_or_names_spawn(tmp_path):
    found = play("polars_in_children", tmp_path)
    assert found["forked early"] == found["parent"] and "refused" not in str(found["parent"])
    assert found["grandchild"] == found["forked late"]
    need_no_threads = {
        "arrays",
        "arrays in chunks",
        "alarms",
        "series",
        "monitor of series",
        "to_frame",
        "curve",
    }
    for use, answer in found["parent"].items():
        if use in need_no_threads:
            assert found["forked late"][use] == answer
        else:
            assert "spawn" in found["forked late"][use]


IMPORTS_IN_THE_WORKER = """
import multiprocessing, polars as pl

def work():
    import baserate as br
    return br.gauc([0, 1], [0.1, 0.9], ["a", "a"])

for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply_async(work).get(30))
        except Exception as error:
            print(repr(error))
    pl.Series([2, 1]).sort()
"""


def test_a_pool_whose_worker_imports_baserate_does_not_hang():
    done = subprocess.run(
        [sys.executable, "-c", IMPORTS_IN_THE_WORKER], capture_output=True, text=True
    )
    before_polars_ran, after = done.stdout.splitlines()
    assert before_polars_ran == "1.0" and "spawn" in after
