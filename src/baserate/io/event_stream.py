"""JSON Lines as they come, in whatever batches they come in."""

import io
import json
import re
from collections.abc import Iterator

from baserate.errors import InputError

LONGEST_EVENT = 1 << 20
_READ_BYTES = 1 << 18


def starts_json_lines(stream: io.BufferedReader) -> bool:
    """Whether it is one event to a line. A whole JSON document or any other file is not."""
    head = stream.peek(1).removeprefix(b"\xef\xbb\xbf").lstrip()
    lines = [line.rstrip() for line in head.split(b"\n", 5)[:5] if re.match(rb'{\s*"', line)]
    if not lines or head.startswith((b"[\n", b"[{")):
        return not head
    try:
        return not all(isinstance(value, list | dict) for value in json.loads(lines[0]).values())
    except (ValueError, RecursionError):  # A bad line, or one long document of columns.
        return not re.match(rb'{\s*"[^"]*"\s*:\s*[\[{]', lines[0])


def line_batches(stream: io.BufferedReader) -> Iterator[list[tuple[int, bytes | InputError]]]:
    """The lines that have arrived, with their numbers. It never waits for a batch to fill."""
    rest = b""
    number = 0
    is_overlong = False
    while True:
        piece = stream.read1(_READ_BYTES)
        *lines, rest = (rest + (piece or b"\n")).split(b"\n")
        batch: list[tuple[int, bytes | InputError]] = []
        for line in lines:
            number += 1
            if is_overlong or len(line) > LONGEST_EVENT:
                batch.append((number, InputError(f"It is longer than {LONGEST_EVENT >> 20} MiB.")))
            elif line.strip():
                batch.append((number, line))
            is_overlong = False
        if len(rest) > LONGEST_EVENT:
            rest = b""
            is_overlong = True
        if batch:
            yield batch
        if not piece:
            return
