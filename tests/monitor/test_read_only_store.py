"""A SQLite store that the user may read and not write, and a backup of one."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from conftest import ROOT, program

import baserate as br


def unprivileged(*arguments):
    """A Python to which the files' modes apply. Root would write in spite of them."""
    command = [sys.executable, *map(str, arguments)]
    if os.getuid():
        return command
    dropped = "-dac_override,-dac_read_search"
    return [program("setpriv"), f"--bounding-set={dropped}", f"--inh-caps={dropped}", *command]


def run(*arguments, stdin=""):
    return subprocess.run(unprivileged(*arguments), input=stdin, capture_output=True, text=True)


def copy_of_a_store(folder, suffixes, folder_mode=0o555):
    """It has one prediction in the file itself, and two more in its log."""
    source = folder.with_suffix(".db")
    with br.Monitor(source) as monitor:
        monitor.log_predictions(["a"], [0.9])
    folder.mkdir()
    with br.Monitor(source) as monitor:
        monitor.log_predictions(["b", "c"], [0.9, 0.1])
        for suffix in suffixes:
            shutil.copy(f"{source}{suffix}", folder / f"m?#.db{suffix}").chmod(0o444)
    folder.chmod(folder_mode)
    return folder / "m?#.db"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("suffixes", "folder_mode", "predictions"),
    [
        ([""], 0o555, 1),
        (["", "-wal"], 0o555, 3),
        (["", "-wal", "-shm"], 0o555, 3),
        (["", "-wal"], 0o755, 3),
    ],
)
def test_it_is_shown_with_what_its_log_holds_and_refuses_a_write(
    tmp_path, suffixes, folder_mode, predictions
):
    store = copy_of_a_store(tmp_path / "copy", suffixes, folder_mode)
    before = contents(store.parent)
    shown = run("-m", "baserate", "monitor", "show", store, "--format", "json")
    assert shown.stderr == "" and json.loads(shown.stdout)["counts"]["predictions"] == predictions
    written = run("-m", "baserate", "monitor", "ingest", store, stdin='{"id": 1, "score": 0.5}')
    assert written.returncode == 3 and "read-only" in written.stderr
    assert "again" not in written.stderr and contents(store.parent) == before


def test_a_log_that_cannot_be_read_is_an_error(tmp_path):
    store = copy_of_a_store(tmp_path / "copy", ["", "-wal"])
    store.with_suffix(".db-wal").chmod(0)
    shown = run("-m", "baserate", "monitor", "show", store)
    assert shown.returncode == 3 and "no permission to read m?#.db-wal" in shown.stderr


READER = """
import sys, baserate as br
with br.Monitor(sys.argv[1]) as monitor:
    for _ in sys.stdin:
        print(monitor.report().to_dict()["counts"]["predictions"], flush=True)
"""


def test_a_reader_follows_a_writer_who_has_more_rights(tmp_path):
    store = copy_of_a_store(tmp_path / "copy", [""])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def allow_writing(allowed):
        store.parent.chmod(0o755 if allowed else 0o555)
        for path in store.parent.iterdir():
            path.chmod(0o644 if allowed else 0o444)

    with subprocess.Popen(unprivileged("-c", READER, store), **pipes) as reader:

        def seen():
            allow_writing(False)
            print(file=reader.stdin, flush=True)
            predictions = int(reader.stdout.readline())
            allow_writing(True)
            return predictions

        assert seen() == 1
        with br.Monitor(store) as writer:
            writer.log_predictions(["d"], [0.5])
        assert seen() == 2
        with br.Monitor(store) as writer:
            writer.log_predictions(["e"], [0.5])
            assert seen() == 3


def test_the_backup_of_the_manual_is_whole_and_a_writer_puts_it_in_wal_mode(
    tmp_path, monkeypatch, cli
):
    def execute(path, statement):
        with closing(sqlite3.connect(path)) as db:
            return db.execute(statement).fetchone()

    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs/live.md").read_text("utf-8")
    with br.Monitor("fraud.db") as monitor:
        monitor.log_predictions(["a", "b"], [0.9, 0.1])
        execute(*re.search('^sqlite3 (.+) "(.+)"', manual, re.M).groups())
    assert cli("monitor", "show", "backup.db", "--format", "json").json["counts"]["pending"] == 2
    assert execute("backup.db", "PRAGMA journal_mode") == ("delete",)

    (tmp_path / "backup.db").chmod(0o444)
    assert run("-c", READER, "backup.db", stdin="\n").stdout == "2\n"
    (tmp_path / "backup.db").chmod(0o644)
    br.Monitor("backup.db").close()
    assert execute("backup.db", "PRAGMA journal_mode") == ("wal",)
