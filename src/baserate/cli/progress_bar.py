"""Progress on stderr."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from baserate.progress import listener

QUIET_SECONDS = 2.0


@contextmanager
def showing_progress() -> Iterator[None]:
    """Says nothing unless the work is slow. Then a terminal gets a bar and a log gets lines."""
    done = threading.Event()
    start = time.monotonic()
    now: list[Any] = ["Working", None]

    def tell(step: str, share: float | None) -> None:
        if share is not None or now[1] in (None, 1):  # A pass's own small steps stay unsaid.
            now[:] = step, share

    def spin() -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        with Live(console=Console(stderr=True), transient=True) as live:
            while not done.wait(0.1):
                (step, share) = now
                line = Table.grid(padding=(0, 1))
                bar = ProgressBar(None if share is None else 1, share or 0, 20)
                line.add_row(bar, Text(f"{step} ({time.monotonic() - start:.0f} s)"))
                live.update(line)

    def log() -> None:
        shown = ""
        while not done.wait(0.1):
            step, share = now
            if (
                line := f"{step}..."
                + (f" {int(share * 4) * 25}%" if share and share >= 0.25 else "")
            ) != shown:
                print(shown := line, file=sys.stderr)

    def watch() -> None:
        if not done.wait(QUIET_SECONDS):
            (spin if sys.stderr.isatty() else log)()

    watcher = threading.Thread(target=watch, daemon=True)
    token = listener.set(tell)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        listener.reset(token)
