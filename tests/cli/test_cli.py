import gzip
import json
import os
import re
import shlex
import subprocess
import sys
import time

import pytest

import baserate as br
from baserate.cli import monitor, questions  # noqa: F401 (They add the commands.)
from baserate.cli import running as progress_bar
from baserate.cli.building import COMMANDS as EVERY_COMMAND
from baserate.core.metrics import all_metrics
from baserate.progress import announce

ROWS = "label,score\n1,0.9\n0,0.6\n1,0.4\n0,0.1\n"


def test_demo_is_called_simulated_and_shows_the_collapse(cli):
    lines = cli("demo").out.splitlines()
    assert lines[0].startswith("Simulated")
    assert "about 12% of alarms are real" in lines[1] and "AUC is 0.978" in lines[2]
    assert "    baserate threshold FILE --prevalence 0.01 --min-precision 50%" in lines


def test_version(cli):
    assert cli("--version").out == f"baserate {br.__version__}\n"


@pytest.mark.parametrize("arguments", [["-"], []])
def test_stdin(cli, arguments):
    outcome = cli(
        "evaluate", *arguments, "-m", "auc", "--format", "json", stdin=gzip.compress(ROWS.encode())
    )
    assert [row["value"] for row in outcome.json["metrics"]] == [0.75]


def test_output_goes_to_the_file_by_extension_and_to_stdout(cli, write, tmp_path):
    outcome = cli("evaluate", write(ROWS), "-o", tmp_path / "r.json")
    assert outcome.out.startswith("AUC is 0.750") and not outcome.err
    assert json.loads((tmp_path / "r.json").read_text())["counts"]["rows"] == 4


def test_an_input_is_never_overwritten(cli, write):
    path = write(ROWS, "rows.csv")
    assert cli("evaluate", path, "-o", path).code == 2
    assert path.read_text() == ROWS


def test_project(cli):
    outcome = cli(
        "project", "--sensitivity", "92%", "--specificity", "0.93", "--prevalence", "1:99"
    )
    assert outcome.out.startswith("At 1% prevalence, about 12% of alarms are real.")


def test_metrics_lists_the_registry_and_explains_one(cli):
    listed = cli("metrics", "--format", "json").json["metrics"]
    assert [row["metric"] for row in listed] == [metric.example for metric in all_metrics()]
    assert all(row["meaning"].endswith(".") for row in listed)
    assert "not a trapezoid" in cli("metrics", "PR_AUC").prose
    assert cli("metrics", "nonsense").code == 2


@pytest.mark.parametrize("arguments", [["evaluate", "--lable", "x"], ["evalute"], []])
def test_bad_usage_is_exit_2(cli, arguments):
    outcome = cli(*arguments)
    assert outcome.code == 2 and "Usage" in outcome.err + outcome.out


@pytest.mark.parametrize("is_terminal", [True, False])
def test_slow_work_shows_progress_on_a_terminal_alone(is_terminal, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress_bar, "QUIET_SECONDS", 0)
    with progress_bar.showing_progress():
        announce("Sorting")
        time.sleep(0.5 if is_terminal else 0.2)
    out, err = capsys.readouterr()
    assert not out and ("Sorting" in err if is_terminal else not err)


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_an_ascii_locale_gets_the_whole_report(write):
    printed = python(
        "-m", "baserate", "evaluate", write(ROWS), "--full", LC_ALL="C", PYTHONIOENCODING="ascii"
    )
    assert "score ≥ 0.5" in printed


def test_small_input_loads_nothing_heavy():
    script = (
        "import sys, baserate as br; br.evaluate(label=[0, 1] * 500, score=range(1000));"
        "print({'numba', 'polars', 'scipy.stats', 'scipy.optimize'} & set(sys.modules))"
    )
    assert python("-c", script) == "set()\n"


def test_large_input_works_with_nowhere_to_cache_and_after_a_fork():
    script = """
import multiprocessing, numpy as np, baserate as br
from numba.core import caching
caching.CacheImpl._locator_classes = []
def auc(_):
    return br.roc_auc(np.arange(2_000_000) >= 10**6, np.arange(2e6))
first = auc(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(first, pool.map(auc, [0]))
"""
    assert python("-c", script) == "1.0 [1.0]\n"


def test_a_closed_pipe_is_not_a_failed_gate():
    command = [sys.executable, "-m", "baserate", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        # On a busy machine it says what it is doing, in lines that end with dots.
        errors = [line for line in process.stderr.read().splitlines() if not line.endswith(b"...")]
        assert (errors, process.wait()) == ([], 141)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plan --max-fpr 1% --confidence 0.99", "For a certificate, give --guarantee"),
        ("plan --width 5% --tpr 0.9 --power 0.9", "For a width, give --confidence"),
        ("cascade --tpr .9 --fpr .1 --tpr .9 --fpr .1 --weight w", "--weight is for rows"),
        ("prevalence --alarms 5 --positive yes", "--positive is for rows"),
        ("evaluate f --predicted label --label id --clip 0.1", "--clip applies to scores"),
        ("threshold f --net-benefit -m f1", "give a target too"),
        ("monitor ingest m.db --predictions f --label label", "needs --labels FILE"),
        ("monitor ingest m.db --predictions f --time year", "look like years"),
        ("monitor ingest m.db", "add --predictions -"),
    ],
)
def test_an_option_that_would_mislead_is_refused(cli, write, monkeypatch, line, cause):
    file = write("id,label,score,year\n" + "0,1,0.9,2016\n1,0,0.1,2017\n" * 20, "f")
    monkeypatch.chdir(file.parent)
    done = cli(*line.split(), stdin=file.read_bytes())
    assert done.code == 2 and cause in done.err and done.err.count("\n") < 25


def test_help_lists_every_command_under_its_job(cli):
    page = cli("--help").out
    names = re.findall(r"^  (\w+)  ", page, re.M)
    assert names[0] == "demo" and "Measure and compare:\n  evaluate" in page
    assert sorted(names) == sorted({command.name.split()[0] for command in EVERY_COMMAND})
    assert "Commands:" not in page and page.count("\n") <= 28


@pytest.mark.parametrize("command", EVERY_COMMAND, ids=lambda command: command.name)
def test_short_help_fits_a_screen_and_long_help_has_every_option(cli, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short, whole = (cli(*command.name.split(), flag).out for flag in ("-h", "--help"))
    assert short.count("\n") <= 26 and max(map(len, (short + whole).splitlines())) <= 80
    for page, names in (short, command.help.usual), (whole, command.options):
        flags = {command.options[name].flags[0] for name in names}
        assert flags and flags <= set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", page, re.M))
    assert "\nOutput and settings:\n" in whole

    shown = re.findall(rf"^  .*baserate {command.name} (.*)", short.replace("\\\n", ""), re.M)
    assert len(shown) == len(command.help.examples)
    for example in shown:  # A flag that it lacks would raise.
        command.built().make_context(command.name, shlex.split(example))
