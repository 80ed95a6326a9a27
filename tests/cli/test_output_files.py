"""No output replaces data or an input, and every command can be run again."""

import datetime
import os
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from gallery import MAKERS, report_of
from option_cases import table

import baserate as br

FIXTURES = ROOT / "tests" / "fixtures"
SAMPLE = "sample pool.csv --score score --budget 100"
APPLY = "calibrate pool.csv --score score --apply cal.json"
EVALUATE = "evaluate pool.csv --score score --no-interval"
ROW_FORMATS = ["csv", "tsv", "xlsx", "parquet"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(table()).select("id", "label", "score", "country").write_csv("pool.csv")
    shutil.copy(FIXTURES / "calibrator-1.json", "cal.json")
    return tmp_path


@pytest.fixture
def run(cli):
    return lambda line: cli(*line.split())


DATA = {
    "labelled.csv": b"id,label\n1,0\n2,1\n",
    "ragged.csv": b"id,label\n1,0,unsure\n2\n",
    "labels.txt": b"Exported on Monday\nid\tverdict\na\tspam\nb\tham\nc\tham\n",
    "qrels.txt": b"q1 0 d1 1\nq1 0 d2 0\n",
    "scores": b"0.5\n0.25\n",
    "column.txt": b"label\n1\n0\n",
    "rows.json": b'{"id": 1}\n{"id": 2}\n',
    "cal.json": (FIXTURES / "calibrator-1.json").read_bytes(),
    "live.db": (FIXTURES / "monitor-2.db").read_bytes(),
    "sketch.md": (FIXTURES / "sketch-1.bin").read_bytes(),
    "gates.conf": b'require = "recall>0.9"\n',
}


@pytest.mark.parametrize("name", DATA)
def test_a_report_replaces_data_only_when_told_to(run, folder, name):
    (folder / name).write_bytes(DATA[name])
    command = f"{EVALUATE} -o {name} --format json"
    refused = run(command)
    assert refused.code == 2 and "--overwrite" in refused.err
    assert (folder / name).read_bytes() == DATA[name]
    assert run(f"{command} --overwrite").code == 0
    assert b"roc_auc" in (folder / name).read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        f"{SAMPLE} -o kept.csv",
        f"{SAMPLE} --rows kept.csv",
        f"{APPLY} --rows kept.csv",
        "calibrate pool.csv --score score --save kept.json",
        "metrics -o kept.csv",
        "plan --max-fpr 0.1% --fpr 0.05% -o kept.json",
    ],
)
def test_every_output_keeps_a_table(run, folder, command):
    kept = folder / command.split()[-1]
    kept.write_bytes(DATA["labelled.csv"])
    refused = run(command)
    assert refused.code == 2 and "--overwrite" in refused.err
    assert kept.read_bytes() == DATA["labelled.csv"]
    replaced = run(f"{command} --overwrite")
    assert replaced.code == 0 and "no effect" not in replaced.out
    assert kept.read_bytes() != DATA["labelled.csv"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (f"{SAMPLE} --rows", f"{SAMPLE} -o"),
        (f"{SAMPLE} --rows", f"{APPLY} --rows"),
        (f"{APPLY} --rows", f"{SAMPLE} --rows"),
        (f"{SAMPLE} -o", f"{SAMPLE} --rows"),
    ],
)
def test_one_kind_of_output_does_not_replace_another(run, first, second):
    assert run(f"{first} out.csv").code == 0
    assert run(f"{second} out.csv").code == 2


def test_python_has_the_same_rule(folder):
    report = br.evaluate("pool.csv", score="score", interval=False)
    calibrator = br.Calibrator.load("cal.json")
    report.save("report.json")
    with pytest.raises(br.InputError, match="overwrite=True"):
        report.save("cal.json")
    with pytest.raises(br.InputError, match="overwrite=True"):
        calibrator.save("report.json")
    with pytest.raises(br.InputError, match="an input too"):
        report.save("pool.csv", overwrite=True)
    calibrator.save("report.json", overwrite=True)
    assert br.Calibrator.load("report.json") == calibrator


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        (f"{EVALUATE} -o pool.csv", "pool.csv"),
        (f"{EVALUATE} -o link.csv", "pool.csv"),
        ("evaluate p*.csv --score score -o ./pool.csv", "pool.csv"),
        (f"{EVALUATE} --config a.toml -o a.toml --format json", "a.toml"),
        (f"{APPLY} -o cal.json", "cal.json"),
        (f"{APPLY} --rows pool.csv", "pool.csv"),
        (f"{SAMPLE} --rows pool.csv", "pool.csv"),
        ("rank --score scores.npy --relevant scores.npy -o scores.npy --format json", "scores.npy"),
        ("rank --score a=scores.npy --relevant b.npy -o scores.npy --format json", "scores.npy"),
        ("monitor show live.db -o live.db --format json", "live.db"),
    ],
)
def test_not_even_overwrite_touches_an_input(run, folder, command, kept):
    (folder / "a.toml").write_text("seed = 1")
    (folder / "live.db").write_bytes(DATA["live.db"])
    os.link("pool.csv", "link.csv")
    np.save("scores.npy", np.eye(3))
    before = (folder / kept).read_bytes()
    refused = run(f"{command} --overwrite")
    assert refused.code == 2 and "an input too" in refused.err
    assert (folder / kept).read_bytes() == before


def test_standard_input_is_an_input(folder):
    before = (folder / "pool.csv").read_bytes()
    command = [sys.executable, "-m", "baserate", "evaluate", "-o", "pool.csv", "--overwrite"]
    with (folder / "pool.csv").open() as stdin:
        refused = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    assert refused.returncode == 2 and "an input too" in refused.stderr
    assert (folder / "pool.csv").read_bytes() == before


def test_a_store_that_the_command_has_just_made_is_an_input(run):
    command = "monitor ingest new.db --predictions pool.csv --score score -o new.db --format json"
    assert "an input too" in run(f"{command} --overwrite").err
    assert run("monitor show new.db").code == 0


def test_a_column_named_like_a_folder_is_no_input(run, folder):
    (folder / "country").mkdir()
    assert [run(f"{EVALUATE} --by country -o country/r.json").code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("kind", MAKERS)
def test_every_report_can_be_saved_again(kind):
    for format in "table", "markdown", "json", "csv", "table":
        report_of(kind).save("report.out", format=format)


@pytest.mark.parametrize(
    "command",
    [
        f"{EVALUATE} -o r.html --plot roc=r.png --plot roc=r.svg --plot roc=r.pdf",
        "rank pool.csv --query country --score score --format trec -o r.run",
        "rank pool.csv --query country --score score --format trec --per-query -o r.txt",
        *(f"metrics -o glossary.{suffix}" for suffix in ("csv", "json", "md", "txt")),
        "calibrate pool.csv --score score --no-interval --save cal.json",
        *(f"{APPLY} --rows chances.{suffix}" for suffix in ROW_FORMATS),
    ],
)
def test_a_command_can_be_run_again(run, command):
    assert [run(command).code for _ in range(2)] == [0, 0]


def test_the_files_of_earlier_releases_are_known(run):
    shutil.copy(FIXTURES / "report-1.json", "report.json")
    assert run(f"{EVALUATE} -o report.json").code == 0


def test_notes_may_be_replaced(run, folder):
    (folder / "notes.txt").write_text("Last week's run.\nIt looked fine, on the whole.\n")
    assert run(f"{EVALUATE} -o notes.txt").code == 0


def test_overwrite_with_no_file_gets_a_note(run):
    assert "--overwrite has no effect" in run(f"{EVALUATE} --overwrite").prose


def awkward_pool():
    size = len(table()["id"])
    texts = ["=1+1", " padded ", "two\r\nlines", "007", "NA", "naïve", None, "1,5", "TRUE"]
    return pl.DataFrame(
        {
            "id": table()["id"] + 2**60,
            "score": table()["new"],
            "narrow": pl.Series(table()["w"], dtype=pl.Float32),
            "odd": [np.nan, np.inf, 0.0] * (size // 3),
            "text": texts * (size // len(texts)),
            "flag": table()["alarm"],
            "at": [datetime.datetime(2024, 1, 2, 3)] * size,
            "tags": [[1, 2]] * size,
            "notes": ["seen", None, None] * (size // 3),
        }
    )


@pytest.mark.parametrize("suffix", ROW_FORMATS)
@pytest.mark.parametrize("pool", [awkward_pool(), table()["new"]], ids=["table", "scores"])
def test_an_untouched_sample_is_replaced_whatever_the_options(pool, suffix):
    for options in {}, {}, {"seed": 1}, {"threshold": 0.8, "label": "verdict"}:
        chosen = br.sample(pool, budget=60, rows=f"rows.{suffix}", **options)
    assert br.sample(pool, budget=9, threshold=0.8, previous=f"rows.{suffix}").rows.height == 69
    assert chosen.rows.height == 60


@pytest.mark.parametrize("column", ["notes", "label", "text", "added"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_sample_in_which_anyone_has_typed_is_kept(folder, column, suffix):
    path = folder / f"rows.{suffix}"
    br.sample(awkward_pool(), budget=60, rows=path)
    saved = pl.read_parquet(path) if suffix == "parquet" else pl.read_csv(path, infer_schema=False)
    cells = saved.get_column(column, default=pl.Series([None] * 60, dtype=pl.String))
    typed = saved.with_columns(cells.clone().scatter(7, "ask again").alias(column))
    getattr(typed, f"write_{suffix}")(path)
    before = path.read_bytes()
    with pytest.raises(br.InputError, match="would be lost"):
        br.sample(awkward_pool(), budget=60, rows=path)
    assert path.read_bytes() == before


def test_a_second_round_can_be_drawn_again_with_the_labels_of_the_first(run):
    run(f"{SAMPLE} --rows first.csv")
    pl.read_csv("first.csv").with_columns(baserate_label="label").write_csv("first.csv")
    command = f"{SAMPLE} --previous first.csv --rows second.csv"
    assert [run(command).code for _ in range(2)] == [0, 0]


def test_chances_beside_which_labels_were_added_are_kept(run):
    run(f"{APPLY} --rows chances.csv")
    chances = pl.read_csv("chances.csv")
    for labelled in (
        chances.with_columns(verdict=1),
        chances.select(pl.lit(1).alias("my call"), "*"),
    ):
        labelled.write_csv("chances.csv")
        assert run(f"{APPLY} --rows chances.csv").code == 2
