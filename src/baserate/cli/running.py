"""Running a command's work: progress on stderr, the result on stdout and in a file."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from baserate.data import options
from baserate.data.content import expand
from baserate.errors import InputError
from baserate.progress import listener
from baserate.render.comparison_page import gate_line
from baserate.render.output import FORMATS, format_for, write_whole
from baserate.report import Report
from baserate.text import visible

GATE_FAILED = 1
QUIET_SECONDS = 2.0

Renderer = Callable[[str, bool], str]  # From a format, and whether it is for a file.


def files_or_stdin(files: list[str] | None, example: str) -> list[str]:
    if not files and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError(f"Name a file, as in `{example}`, or try `baserate demo`.")
    return files or ["-"]


def run_report(
    work: Callable[[], Report],
    format: str | None,
    output: str | None,
    inputs: Sequence[str] = (),
    formats: Sequence[str] = FORMATS,
    quiet: bool = False,
) -> None:
    reports: list[Report] = []

    def renderer() -> Renderer:
        reports.append(work())
        return lambda format, for_file: reports[0].to_text(format, all_slices=for_file)

    run(renderer, format, output, inputs, formats, quiet)
    for gate in (gate for gate in reports[0].gates if not gate.passed):
        print(f"Gate failed: {visible(gate_line(gate))}.", file=sys.stderr)
    if not reports[0].passed:
        sys.exit(GATE_FAILED)


def run(
    work: Callable[[], Renderer],
    format: str | None,
    output: str | None,
    inputs: Sequence[str] = (),
    formats: Sequence[str] = FORMATS,
    quiet: bool = False,
) -> None:
    """Where the result goes is checked first, so that a typo does not cost a long run."""
    stated = format and options.choice("format", "markdown" if format == "md" else format, formats)
    target = Path(output).expanduser() if output and output != "-" else None
    saved_as = target and format_for(target, stated)
    if target is not None:
        _check_target(target, inputs)
    with nullcontext() if quiet else _progress():
        render = work()
    if target and saved_as:
        write_whole(target, render(saved_as, True))
    print(render(stated or "table", False), flush=True)


def _check_target(target: Path, inputs: Sequence[str]) -> None:
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {visible(str(target))}: its folder does not exist.")
    read: set[Path] = set()
    for name in filter(None, inputs):
        with suppress(InputError):  # Reading it will say what is wrong.
            read.update(Path(own).resolve() for own in expand([name]))
    if target.resolve() in read:
        raise InputError(f"{visible(str(target))} is an input too. Choose another --output.")


@contextmanager
def _progress() -> Iterator[None]:
    """Says nothing unless the work is slow. Then a terminal gets a bar and a log gets lines."""
    done, start = threading.Event(), time.monotonic()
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
                (step, share), line = now, Table.grid(padding=(0, 1))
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

    watcher, token = threading.Thread(target=watch, daemon=True), listener.set(tell)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        listener.reset(token)
