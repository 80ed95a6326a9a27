"""JSON documents and JSON Lines."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from baserate.data.decoding import check_line_lengths
from baserate.data.frames import field_at, mapping_table, record_paths, records_table, series_of
from baserate.data.layout import Hints
from baserate.data.table import DEEPEST_NESTING, Column, Table
from baserate.errors import InputError

_OPENING = re.compile(rb'(?:\s|//[^\n]*\n)*+(\{\s*["}\'/]|\[\s*[\[{\]"\d/-][^\n]*)')
_COMMENT_OR_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+")|//[^\n]*|,(?=\s*[\]}])')
_SMALL_BYTES = 1 << 22
_SAMPLE_RECORDS = 2000
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))


def is_json(data: bytes) -> bool:
    opening = _OPENING.match(data[:65536])
    # "[1] Export" is a title.
    return bool(opening) and not re.match(rb"\s*\[[^\[{\n]*\][^\n]*\w", data[:1000])


def json_table(origin: str, data: bytes, hints: Hints) -> Table:
    check_nesting(origin, data)
    if is_json_lines(data):
        return _lines_table(origin, data, hints)
    return _document_table(origin, parse_document(origin, data), hints)


def is_json_lines(data: bytes) -> bool:
    lines = list(islice(_lines(data), 2))
    return len(lines) == 2 and lines[0][1].endswith(b"}") and all(t[:1] == b"{" for _, t in lines)


def check_nesting(origin: str, data: bytes) -> None:
    """Parsers recurse, so depth is checked before any of them runs."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    skeleton = data.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    marks = np.frombuffer(re.sub(rb'"[^"\n]*"?', b"", skeleton), np.uint8)
    steps = np.zeros(256, np.int8)
    steps[list(b"[{")], steps[list(b"]}")] = 1, -1
    too_deep = np.cumsum(steps[marks], dtype=np.int32) > DEEPEST_NESTING
    if too_deep.any():
        line = np.count_nonzero(marks[: too_deep.argmax()] == ord("\n")) + 1
        raise InputError(
            f"{origin}, line {line}: nested deeper than the limit of {DEEPEST_NESTING} levels. "
            "Save flat records."
        )


def parse_document(origin: str, data: bytes) -> Any:
    text = data.decode()
    try:
        return json.loads(text)
    except ValueError:
        text = _COMMENT_OR_COMMA.sub(lambda found: found[1] or "", text)
    decoder, values, at, gap = json.JSONDecoder(strict=False), [], 0, re.compile(r"[\s,]*")
    try:
        # Several values one after another, as jq prints them.
        while (at := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = decoder.raw_decode(text, at)
            values.append(value)
    except ValueError as error:
        raise _invalid(origin, getattr(error, "lineno", 1), error) from None
    return values[0] if len(values) == 1 else values


def _invalid(origin: str, line: int, error: ValueError) -> InputError:
    return InputError(
        f"{origin}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). "
        "The file may be cut off: mend or remove that line."
    )


def _document_table(origin: str, document: Any, hints: Hints) -> Table:
    def place(row: int) -> str:
        return f"{origin}, record {row + 1}"

    if isinstance(document, dict):
        document = _unwrapped(document, hints)
    if isinstance(document, dict):
        return mapping_table(document, origin, place)
    if not document:
        raise InputError(f"{origin} has no rows. Check that the export finished.")
    shape = type(document[0])
    for row, record in enumerate(document):
        if not isinstance(record, shape) or shape not in (dict, list):
            raise InputError(f"{place(row)}: not an object with a field for each column.")
        if shape is list and len(record) != len(document[0]):
            raise InputError(f"{place(row)}: {len(record)} values, unlike the first record.")
    if shape is dict:
        return records_table(document, origin, place)
    if all(isinstance(cell, str) for cell in document[0]) and hints.matched(document[0]):
        return _document_table(origin, {"columns": document[0], "data": document[1:]}, hints)
    columns = zip(*document, strict=True)
    return mapping_table({f"column {i + 1}": c for i, c in enumerate(columns)}, origin, place)


def _unwrapped(document: dict[str, Any], hints: Hints) -> Any:
    """Columns or records from an object: any of pandas' orients, or an envelope round a list."""
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(type(r) is list for r in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    tables = [value for value in lists.values() if value and isinstance(value[0], dict)]
    if tables and hints.matched(lists) < 2:
        return max(tables, key=lambda records: (hints.matched(records[0]), len(records)))
    if len(lists) >= 2:
        return lists
    inner = [value for value in document.values() if isinstance(value, dict)]
    if len(inner) == 1 and hints.matched(document) < 2:
        return _unwrapped(inner[0], hints)
    if not inner or len(inner) < len(document):
        return [document]
    if hints.matched(inner[0]) > hints.matched(document) or len(document) > len(inner[0]) * 10:
        return [{"index": key, **record} for key, record in document.items()]
    index = list(dict.fromkeys(key for column in inner for key in column))
    return {name: [column.get(key) for key in index] for name, column in document.items()}


def _lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(io.BytesIO(data), 1):
        text = line.strip().removeprefix(b"\xef\xbb\xbf").removesuffix(b",")
        if text and not text.startswith(b"//"):
            yield number, text


def _records(origin: str, data: bytes) -> Iterator[dict[str, Any]]:
    for number, text in _lines(data):
        try:
            record = json.loads(text)
        except ValueError:
            try:
                mended = _COMMENT_OR_COMMA.sub(lambda found: found[1] or "", text.decode())
                record = json.loads(mended, strict=False)
            except ValueError as error:
                raise _invalid(origin, number, error) from None
        if not isinstance(record, dict):
            raise InputError(f"{origin}, line {number}: not an object. Mend or remove that line.")
        yield record


def _lines_table(origin: str, data: bytes, hints: Hints) -> Table:
    check_line_lengths(origin, data)

    def place(row: int) -> str:
        return f"{origin}, line {next(islice(_lines(data), row, None))[0]}"

    if len(data) < _SMALL_BYTES:
        return records_table(list(_records(origin, data)), origin, place)
    sample = list(islice(_records(origin, data), _SAMPLE_RECORDS))
    paths = record_paths(sample)
    # A field that was asked for may first appear further down.
    paths += [(w,) for w in hints.typed if (w,) not in paths and f'"{w}":'.encode() in data]
    names = [".".join(path) for path in paths]

    def read(indices: Sequence[int]) -> list[Column]:
        wanted = [paths[i] for i in indices]
        columns = _read_flat(data, wanted, sample)
        if columns is None:
            rows = [[field_at(r, path) for path in wanted] for r in _records(origin, data)]
            columns = [series_of(values) for values in zip(*rows, strict=True)]
        return [Column(names[i], v, place) for i, v in zip(indices, columns, strict=True)]

    return Table(origin, names, read)


def _read_flat(
    data: bytes, paths: list[tuple[str, ...]], sample: list[dict[str, Any]]
) -> list[pl.Series] | None:
    """Top-level scalars as text, by Polars. None leaves the reading, and any error, to Python."""
    if any(len(p) > 1 or isinstance(r.get(p[0]), list | dict) for p in paths for r in sample):
        return None
    try:
        frame = pl.read_ndjson(data, schema={path[0]: pl.String for path in paths})
    except pl.exceptions.PolarsError:
        return None
    return [frame[path[0]] for path in paths]
