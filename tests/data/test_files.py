"""Files as people save them give the same rows as a clean one."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
import zstandard

import baserate as br
from baserate.binary.reading import read_rows
from baserate.data.columns.spec import RowSpec
from baserate.data.files import json_rows

LABEL = [1, 0, 1, 0, 0, 1, 0]
SCORE = [0.91, 0.007, 0.5, 0.625, 0.25, 0.75, 0.125]
FRAME = pl.DataFrame({"id": list("abcdefg"), "truth": LABEL, "p": SCORE})
CSV = FRAME.write_csv()
HEADER, BODY = CSV.split("\n", 1)
LINES = BODY.splitlines()
RECORDS = FRAME.to_dicts()


def assert_same(data, **options):
    rows = read_rows(RowSpec(data, **{"label": "truth", "score": "p"} | options))
    assert rows.label.tolist() == LABEL
    assert rows.score.tolist() == SCORE
    return rows


def written(method):
    buffer = io.BytesIO()
    getattr(FRAME, method)(buffer)
    return buffer.getvalue()


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("rows.csv", text)
    return buffer.getvalue()


def workbook(sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return buffer.getvalue()


def lines(row, header=HEADER):
    return "\n".join([header, *(row(*cells) for cells in FRAME.rows())]) + "\n"


GRID = [FRAME.columns, *FRAME.rows()]
EUROPEAN = CSV.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CSV,
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "spaces": CSV.replace(",", "   "),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": lines(lambda i, y, s: f'{i},{y},"{str(s).replace(".", ",")}"'),
    "sep line": "sep=;\r\n" + EUROPEAN,
    "BOM": CSV.encode("utf-8-sig"),
    "UTF-16": CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": CSV.encode("utf-16-be"),
    "cp1252": CSV.replace("a,", "é€,").encode("cp1252"),
    "CRLF": CSV.replace("\n", "\r\n"),
    "CRCRLF": CSV.replace("\n", "\r\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "no last line end": CSV.strip(),
    "title": "Scores, final\n\n" + CSV,
    "padded title": "Scores,,\n,,\n" + CSV,
    "export details": "Exported,2026-01-05\nRows,7\n\n" + CSV,
    "comments": '# made by "the model\n' + CSV.replace("\nc,", "\n# checked, twice\nc,"),
    "header after #": "# " + CSV,
    "NumPy's savetxt": lines(lambda i, y, s: f"{y:.18e} {s:.18e}", "# truth p"),
    "ids that start with #": lines(lambda i, y, s: f"#{i},{y},{s}"),
    "empty rows": CSV.replace("\nc,", "\n\n  \n,,\nc,") + ",,\n\n",
    "header again": CSV.replace("\nc,", f"\n{HEADER}\nc,"),
    "totals": CSV + "Total,3,3.167\n",
    "spaces and case": lines(lambda i, y, s: f" {i} , {y} , {s} ", " ID , Truth , P "),
    "quotes after spaces": lines(lambda i, y, s: f'"{i}", "{y}", "{s}"'),
    "all quoted": FRAME.write_csv(quote_style="always"),
    "line breaks in cells": lines(lambda i, y, s: f'"{i},\n""x""",{y},{s}'),
    "inch marks": lines(lambda i, y, s: f'{i} 5" disk,{y},{s}'),
    "backslash quotes": lines(lambda i, y, s: f'"\\"{i}\\", x",{y},{s}'),
    "trailing separator": lines(lambda i, y, s: f"{i},{y},{s},"),
    "percentages": lines(lambda i, y, s: f"{i},{y},{s * 100:g} %"),
    "booleans": lines(lambda i, y, s: f"{i},{'TRUE' if y else 'False'},{s}"),
    "minus one": lines(lambda i, y, s: f"{i},{2 * y - 1}.0,{s}"),
    "R row names": "truth p\n" + "".join(f'"{n + 1}" {LABEL[n]} {SCORE[n]}\n' for n in range(7)),
    "Markdown": lines(lambda i, y, s: f"| {y} | {s} |", "| truth | p |\n|---|--:|"),
    "psql": lines(lambda i, y, s: f" {y} | {s}", " truth | p\n-------+---") + "(7 rows)\n",
    "code fence": f"```csv\n{CSV}```\n",
    "gzip": gzip.compress(CSV.encode()),
    "zstd in two frames": zstandard.compress(CSV[:30].encode())
    + zstandard.compress(CSV[30:].encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zip": zipped(CSV),
    "Parquet": written("write_parquet"),
    "gzipped Parquet": gzip.compress(written("write_parquet")),
    "Arrow": written("write_ipc"),
    "Arrow stream": written("write_ipc_stream"),
    "JSON": json.dumps(RECORDS, indent=2),
    "JSON columns": json.dumps(FRAME.to_dict(as_series=False)),
    "JSON envelope": json.dumps({"model": "v2", "tags": ["a"], "results": RECORDS}),
    "JSON rows": json.dumps(GRID),
    "JSON with comments": "// scores\n" + json.dumps(RECORDS)[:-1] + ",]",
    "JSON from jq": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    **{
        f"pandas {orient}": FRAME.to_pandas().to_json(orient=orient)
        for orient in ("columns", "index", "split", "table")
    },
    "JSON Lines": FRAME.write_ndjson().replace("\n", "\r\n\r\n"),
    "xlsx": workbook({"Data": GRID}),
    "xlsx behind notes": workbook(
        {"Notes": [["Read me"]], "Data": [["Scores"], [], *GRID, [], ["Total", 3]]}
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_is_read_by_its_content(form, write):
    assert_same(write(SAVED[form]))


@pytest.mark.parametrize("form", ["clean", "decimal commas", "title", "JSON", "xlsx behind notes"])
def test_usual_names_are_found_and_the_choice_is_printed(form, write):
    rows = assert_same(write(SAVED[form]), label=None, score=None)
    assert "Found by name: 'truth' as the label, 'p' as the score." in rows.about.notes


@pytest.mark.parametrize("text", [BODY, EUROPEAN.split("\n", 1)[1], "Scores\n" + BODY, CSV])
def test_columns_go_by_number_with_or_without_a_header(text, write):
    assert_same(write(text), label=2, score="3")


def test_pandas_numbering_is_a_header_not_a_row(write):
    assert_same(
        write(pd.DataFrame(zip(LABEL, SCORE, strict=True)).to_csv(index=False)),
        label="0",
        score="1",
    )


@pytest.mark.parametrize("comment", ["", "# checked\n"], ids=["fast", "careful"])
def test_a_row_that_equals_pandas_numbering_is_data(write, comment):
    text = "0,1\n" + "0,0\n0,1\n1,1\n0,1\n" * 5 + comment + "1,0\n"
    report = br.evaluate(write(text), label="0", predicted="1", metrics=["fp", "tp"])
    assert (report["fp"].value, report["tp"].value) == (10, 5)


def test_a_headerless_class_that_is_also_a_usual_name_is_data(write):
    text = "".join(f"{'fraud' if y else 'ok'},{s}\n" for y, s in zip(LABEL, SCORE, strict=True))
    assert_same(write(text), label=1, score=2, positive="fraud")


@pytest.mark.parametrize(
    ("encoding", "name", "yes", "no"),
    [
        ("cp1251", "метка", "да", "нет"),
        ("cp932", "正解", "陽性", "陰性"),
        ("mac_roman", "vérité", "réel", "non"),
    ],
)
def test_typed_names_reveal_a_legacy_encoding(encoding, name, yes, no, write):
    text = lines(lambda i, y, s: f"{yes if y else no},{s}", f"{name},p")
    assert_same(write(text.encode(encoding)), label=name, positive=yes)


def test_labels_meet_whatever_their_case_spacing_or_composition(write):
    spellings = iter(["Réel", "ok", " RÉEL ", "OK", "ｏｋ", "Re\u0301el", "ok\x00"])
    assert_same(write(lines(lambda i, y, s: f"{i},{next(spellings)},{s}")), positive="réel")


def test_none_can_be_a_class(write):
    assert_same(write(lines(lambda i, y, s: f"{i},{'DoS' if y else 'None'},{s}")), positive="DoS")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7]),
        (["1,234", "0,5", "7"], [1.234, 0.5, 7]),
        (["1 234,5", "−2", "$7"], [1234.5, -2, 7]),
        (["1.234", "2.000", "7"], [1.234, 2, 7]),
        (["1,5E-3", "inf", "０．５"], [0.0015, np.inf, 0.5]),
    ],
)
def test_spellings_of_numbers(cells, numbers):
    assert read_rows(RowSpec(label=[0, 1, 0], score=cells)).score.tolist() == numbers


def test_the_rest_of_a_file_settles_its_thousands(write):
    rows = read_rows(RowSpec(write("label;score;n\n1;0,9;1.200\n0;0,25;7\n"), count="n"))
    assert rows.count.tolist() == [1200, 7]


def test_a_spreadsheet_keeps_every_digit(write):
    score = [1e-12, 3e-12, 0.1234567890123, 0.1234567890124]
    path = write(workbook({"Data": [["label", "score"], *zip([0, 1, 0, 1], score, strict=True)]}))
    assert read_rows(RowSpec(path)).score.tolist() == score


def test_a_sheet_can_be_named(write):
    path = write(workbook({"Old": [GRID[0], ("z", 1, 0.5)], "New": GRID}), "book.xlsx")
    assert "#New" in read_rows(RowSpec(path)).about.notes[0]
    assert_same(f"{path}#new")


@pytest.mark.parametrize("small_bytes", [0, 10**6])
def test_json_lines_read_alike_when_large(small_bytes, write, monkeypatch):
    monkeypatch.setattr(json_rows, "_SMALL_BYTES", small_bytes)
    mixed = [
        {"truth": bool(y) if y else 0, "p": str(s) if y else s}
        for y, s in zip(LABEL, SCORE, strict=True)
    ]
    assert_same(write("\n".join(map(json.dumps, mixed))))
    nested = ({"truth": r["truth"], "model": {"p": r["p"]}} for r in RECORDS)
    assert_same(write("\n".join(map(json.dumps, nested))), score="model.p")


def test_globs_folders_and_lists_stack_their_files(write, tmp_path):
    first = write("\n".join([HEADER, *LINES[:3]]), "part-0.csv")
    FRAME[3:].select("p", "id", "truth").write_parquet(second := tmp_path / "part-1.parquet")
    write("", "_SUCCESS")
    for data in tmp_path / "part-*", tmp_path, [first, second, first]:
        assert_same(data)


def test_a_name_that_looks_like_a_glob_is_a_name(write):
    assert_same(write(SAVED["Parquet"], "scores [v2].parquet"))


@pytest.mark.parametrize(
    "data",
    [
        FRAME,
        FRAME.lazy(),
        FRAME.to_pandas(),
        FRAME.to_pandas().convert_dtypes(),
        FRAME.to_pandas().astype({"truth": "category"}).set_index("p"),
        FRAME.to_pandas(use_pyarrow_extension_array=True),
        FRAME.with_columns(pl.col("p").cast(pl.Decimal(9, 3))),
        FRAME.to_arrow(),
        FRAME.to_dict(as_series=False),
        FRAME.to_numpy(structured=True),
        RECORDS,
    ],
)
def test_frames_in_memory(data):
    assert_same(data)


@pytest.mark.parametrize(
    "kind", [list, tuple, iter, np.array, pd.Series, pl.Series, pa.array, np.vstack]
)
def test_arrays_in_memory(kind):
    assert_same(None, label=kind(LABEL), score=kind(SCORE))


def test_the_callers_arrays_are_left_alone(backend):
    label, score = np.array(LABEL), np.array(SCORE)
    br.evaluate(label=label, score=score, weight=score)
    assert (label.tolist(), score.tolist()) == (LABEL, SCORE)


@pytest.mark.parametrize(
    ("cells", "role"), [([1, 0, 1, 1], "predicted"), ([0.9, 0.1, 0.8, 0.7], "score")]
)
def test_a_column_called_prediction_is_told_by_its_values(cells, role):
    assert (
        read_rows(RowSpec({"y_true": [1, 0, 1, 0], "y_pred": cells})).about.names[role] == "y_pred"
    )


@pytest.mark.parametrize("predicted", [["Fraud", "ok", "ok"], [1, 0, 0], [True, False, False]])
def test_hard_predictions_are_words_or_flags(predicted):
    report = br.evaluate(label=["fraud", "fraud", "ok"], predicted=predicted, positive="fraud")
    assert [report[name].value for name in ("tp", "fp", "fn", "tn")] == [1, 0, 1, 1]
    assert "no scores" in report["auc"].note


def counts(path, **options):
    rows = read_rows(RowSpec(path, **options))
    return len(rows.label), int(rows.label.sum())


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("A/5 21,1,0.05\n175,1,0.9\n310,0,0.2\n113,1,0.8\n", {"label": 2, "score": 3}, (4, 3)),
        ("spam,spam\nham,ham\nham,ham\n", {"label": 1, "predicted": 2, "positive": "spam"}, (3, 1)),
        ("a,b\nb,a\nb,a\na,b\n", {"label": 1, "predicted": 2, "positive": "b"}, (4, 2)),
        ("0,1\n1,0.9\n0,0.2\n1,0.8\n0,1e-05\n", {"label": 0, "score": 1}, (4, 2)),
        ('t\tlabel\tscore\n"Hi\t1\t0.9\nso\t0\t0.95\nbye"\t0\t0.1\n', {}, (3, 1)),
        ('t\tlabel\tscore\n"a\tb"\t1\t0.9\n"c\nd"\t0\t0.1\n', {}, (2, 1)),
        ('t,label,score\n"great day\n#happy",1,0.9\nb,0,0.1\n', {}, (2, 1)),
        ('t,label,score\n"size 5\\", ok",1,0.9\n"C:\\dir\\",0,0.1\n', {}, (2, 1)),
        ("id,label,score\n1,1,0.9\n2,0,0.2\n# 3,1,0.1\n", {}, (2, 1)),
        ("word,label,score\nthe,0,0.2\nsum,1,0.7\ntotal,1,0.1\n", {}, (3, 2)),
        ('"label" "score"\n"7" 1 0.9\n"x" 0 0.2\n"3" 0 0.1\n', {}, (3, 1)),
        ("\ufefflabel,score\n1,0.9\n" * 2, {}, (2, 2)),
        ("1 0,52\n0 0,25\n0 0,1\n", {"label": 1, "score": 2}, (3, 1)),
        ('{"meta": {"n": 2}, "results": {"label": [1, 0], "score": [2, 1]}}', {}, (2, 1)),
        ('{"columns": ["label", "score"], "rows": [[1, 2], [0, 1]]}', {}, (2, 1)),
        ('{"range": "A1", "values": [["label", "score"], [1, 2], [0, 1]]}', {}, (2, 1)),
    ],
)
def test_no_row_is_lost_or_invented(text, options, expected, write):
    assert counts(write(text), **options) == expected


def test_an_unused_column_does_not_set_the_decimal_mark(write):
    path = write('label,score,tags\n1,2.125,"1,2"\n0,1.512,"3,4"\n')
    assert read_rows(RowSpec(path)).score.tolist() == [2.125, 1.512]


def test_one_of_several_json_tables_can_be_named(write):
    path = write(json.dumps({"train": RECORDS * 2, "test": RECORDS}))
    with pytest.raises(br.InputError, match="several tables: 'train', 'test'"):
        assert_same(path)
    assert_same(f"{path}#test")


def test_a_partitioned_folder_keeps_its_columns(tmp_path):
    FRAME.to_pandas().to_parquet(tmp_path, partition_cols=["truth"])
    (tmp_path / "part-9.csv").touch()
    assert counts(tmp_path) == (7, 3)


def test_a_hidden_sheet_yields_to_a_visible_one(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        old, new = book.add_worksheet(), book.add_worksheet()
        for sheet, rows in (old, GRID[:3]), (new, GRID):
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        new.activate()
        old.hide()
    assert_same(path)


def skipped(data, **options):
    report = br.evaluate(data, label="truth", score="p", interval=False, **options).to_dict()
    notes = [note.partition(": ")[2] for note in report["notes"] if "skipped" in note]
    return report["counts"]["rows"], notes


@pytest.mark.parametrize("options", [{}, {"engine": "chunked", "memory": "2KB"}])
@pytest.mark.parametrize("empty", [",,", '"","",""', " , ,\r", ",", "\t\t", ";;"])
@pytest.mark.parametrize("among", [0, 1])
def test_rows_of_only_separators_are_counted(empty, among, options, write):
    separator = empty[0] if empty[0] in "\t;" else ","
    lines = [",,", HEADER, *LINES, *[empty] * among, "", *LINES * 3, *[empty] * 90, "", "  "]
    path = write("\n".join(lines).replace(",", separator))
    assert skipped(path, **options) == (28, [f"skipped {90 + among} empty rows."])


@pytest.mark.parametrize("engine", ["memory", "chunked"])
def test_blank_lines_and_lines_in_a_cell_are_no_empty_rows(engine, write):
    lines = [HEADER, *LINES, "", '"a\n,,\nb",1,0.5', *LINES, "", ""]
    assert skipped(write("\n".join(lines)), engine=engine) == (15, [])
    path = write("\n".join([*lines, ",,"]))
    assert skipped(path, engine=engine) == (15, ["skipped 1 empty row."])


def test_empty_rows_of_a_sheet_are_counted(write):
    rows = FRAME.rows()
    sheet = [[], FRAME.columns, *rows[:3], [], [], *rows[3:], [], []]
    assert skipped(write(workbook({"rows": sheet}))) == (7, ["skipped 2 empty rows."])
