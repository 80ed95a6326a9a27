"""JSON Lines as they come, in whatever batches they come in."""

import io
from collections.abc import Iterator

from baserate.errors import InputError

LONGEST_EVENT = 1 << 20
_READ_BYTES = 1 << 18


def starts_json_lines(stream: io.BufferedReader) -> bool:
    """Whether it is one event to a line. A whole JSON document or any other file is not."""
    head = stream.peek(1).removeprefix(b"\xef\xbb\xbf").lstrip()
    first = head.partition(b"\n")[0].strip()
    return not head or (
        first.startswith(b"{") and first != b"{" and b":[" not in first.replace(b" ", b"")[:40]
    )


def line_batches(stream: io.BufferedReader) -> Iterator[list[tuple[int, bytes | InputError]]]:
    """The lines that have arrived, with their numbers. It never waits for a batch to fill."""
    rest, number, is_overlong = b"", 0, False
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
            rest, is_overlong = b"", True
        if batch:
            yield batch
        if not piece:
            return
