"""The short form of a report: what it must fit, and what it must never cut."""

import numpy as np
import pytest
from gallery import MAKERS, report_of, rows
from support import full_text, prose

import baserate as br
from baserate.report.names import as_asked
from baserate.report.sections import failure_lines

# What is never cut takes more than a screen in these: an answer with its assumptions, and more.
LONGER = {"monitor without labels": 27, "threshold with no labels": 26}


def words(text):
    return " ".join(str(text).split())


def check_screen(report, height=25):
    results, lines = report._results, str(report).splitlines()
    assert len(lines) <= height + max(len(results.conventions.models) - 2, 0)
    assert max(len(line) for line in lines if not line.startswith("    br.")) <= 80  # To be copied.
    marks = " ".join(row.biased_by or "" for kind in results.by_suffix.values() for row in kind)
    never_cut = [
        as_asked(results.summary[0], results),
        *failure_lines(report.gates),
        *(alert.explanation for alert in report.alerts if alert.fired),
        *(finding.message for finding in report.findings if finding.code in marks),
    ]
    assert not [text for text in never_cut if words(text) not in words(report)]
    assert lines[-1].startswith("to_text(full=True) adds") == (str(report) != full_text(report))


@pytest.mark.parametrize("kind", MAKERS)
def test_a_report_fits_a_screen_and_keeps_what_matters(kind):
    check_screen(report_of(kind), LONGER.get(kind, 25))


def test_failed_gates_and_named_metrics_are_kept_however_many():
    metrics = ["npv", "brier", "mcc", "f1", "accuracy", "specificity"]
    gates = {
        "require_each": "recall>0.99",
        "fail_on": "accuracy_paradox",
        "by": rows()["user"] % 15,
    }
    report = br.evaluate(
        rows(), label="label", score="new", metrics=metrics, prevalence=0.01, **gates
    )
    assert len(failure_lines(report.gates)) == 16
    check_screen(report, height=80)
    assert {*metrics} <= {line.partition(" ")[0] for line in str(report).splitlines()}
    assert "- accuracy_paradox: " in str(report)


def test_of_many_slices_it_shows_the_lowest_and_the_highest():
    report = br.evaluate(rows(), label="label", score="new", by="user", metrics="recall")
    check_screen(report)
    recall = {user: report.get("recall", slice={"user": user}).value for user in range(60)}
    shown = [
        int(line.split()[2]) for line in str(report).splitlines() if line.startswith("user = ")
    ]
    assert f"{len(shown)} of 60, the lowest and highest" in str(report)
    assert {min(recall.values()), max(recall.values())} <= {recall[user] for user in shown}


def test_a_leaderboard_of_runs_has_one_line_for_each():
    rng = np.random.default_rng(0)
    runs = {f"a_long_name_of_run_{n}": rows()["new"] + rng.normal(0, n / 9, 3000) for n in range(6)}
    report = br.rank(query=rows()["user"], label=rows()["label"], score=runs)
    check_screen(report)
    assert str(report).count("\na_long_name_of_run_5  ") == 1


@pytest.mark.parametrize(("tied_rows", "is_shown"), [(4, False), (3000, True)])
def test_ties_are_shown_only_if_they_could_matter(tied_rows, is_shown):
    table = {"query": rows()["id"] // 10, "label": rows()["id"] % 10 == 0}
    score = np.where(rows()["id"] < tied_rows, 2, rows()["new"])
    report = br.rank(**table, score=score, metrics="mrr")
    assert "ties_matter" in prose(report) and ("ties_matter" in str(report)) == is_shown


def test_digits_that_show_nothing_and_only_for_most_items_are_left_out():
    text = str(report_of("outcomes"))
    assert "0000000" not in text and "in only" not in text


def test_a_lesser_row_never_stands_in_for_the_leading_ones(monkeypatch):
    report = report_of("runs")
    lead = report.verdicts[0].metric
    for height in range(5, 25):
        monkeypatch.setattr("baserate.report.screen.HEIGHT", height)
        text = str(report)
        assert ("   difference" in text) == (f"\n{lead}  " in text)


def test_a_policy_states_its_limits_once():
    assert prose(report_of("policy")).count("The limits assume") == 1


def test_the_command_prints_the_rest_with_full(cli, tmp_path):
    counts = "project", "--tp", 92, "--fp", 70, "--fn", 8, "--tn", 930, "--prevalence", "1%"
    short = cli(*counts, "-o", tmp_path / "r.txt", as_typed=True).out
    full = cli(*counts, "--full", as_typed=True).out
    assert short.splitlines()[-1].startswith("--full adds") and "npv" not in short
    assert "npv" in full and full == (tmp_path / "r.txt").read_text("utf-8")
