"""Standard input, which the caller may have closed."""

import io
import os
import sys
from typing import TextIO

from baserate.errors import InputError


def open_stdin() -> TextIO:
    if sys.stdin is None or sys.stdin.closed or not _is_for_reading(sys.stdin):
        raise InputError(
            "Stdin is closed, so there is nothing to read. Name a file, or pipe one in."
        )
    return sys.stdin


def _is_for_reading(stream: TextIO) -> bool:
    """`nohup`, for one, leaves it open for writing only."""
    try:
        if not stream.isatty():  # Reading a terminal would stop a background job.
            os.read(stream.fileno(), 0)
    except io.UnsupportedOperation:  # It is in memory.
        return True
    except OSError:
        return False
    return True
