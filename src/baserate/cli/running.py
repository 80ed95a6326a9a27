"""Running a command's work: showing its progress, and sending its report where it was asked for."""

import shlex
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from baserate import parsers
from baserate.data.files.paths import open_stdin
from baserate.data.files.writing import OutputFile, local_path
from baserate.engines.kernels import reuse_freed_memory
from baserate.errors import InputError
from baserate.progress import listener
from baserate.report.formats import FORMATS, REPORT, format_for, image_format
from baserate.report.layouts import known_name
from baserate.report.names import as_asked
from baserate.report.report import Report
from baserate.report.sections import alert_line, failure_lines
from baserate.text import visible, without_secrets

GATE_FAILED = 1  # The exit code, for an alert too.
QUIET_SECONDS = 2.0  # Work that is done within this shows no progress.
_POLL_SECONDS = 0.1


@dataclass
class Invocation:
    """This run of the command, beyond the options that its question takes."""

    arguments: Sequence[str] = ()  # As they were typed.
    inputs: Sequence[str] = ()  # Every file that it may read.
    notes: list[str] = field(default_factory=list)  # For its report.


invocation: ContextVar[Invocation] = ContextVar("invocation")


def files_or_stdin(files: list[str] | None, example: str) -> list[str]:
    """The files that were named, or else stdin. It is an error if stdin is a terminal."""
    if not files and open_stdin().isatty():
        raise InputError(f"Name a file, as in `{example}`, or try `baserate demo`.")
    return files or ["-"]


@dataclass(frozen=True)
class Outputs:
    """Where a command's report goes: the output options as they were typed."""

    format: str | None
    output: str | None
    plot: Sequence[str] | None = None
    overwrite: bool = False
    formats: Sequence[str] = FORMATS  # Those that this command has.
    full: bool = False

    @cached_property
    def _stated_format(self) -> str | None:
        typed = "markdown" if self.format == "md" else self.format
        return typed and parsers.choice("format", typed, self.formats)

    @cached_property
    def _target(self) -> Path | None:
        """The file of `--output`, if it names one."""
        return local_path(self.output) if self.output and self.output != "-" else None

    @cached_property
    def plots(self) -> list[tuple[str | None, Path, str]]:
        """For each `--plot`: the plot's name or None for all, the file, and its format."""
        return [_parsed_plot(typed) for typed in self.plot or ()]

    def check(self, written: Sequence[str] = ()) -> None:
        """Refuses a bad format or file before the work, so that a typo does not cost a long run.

        `written` has the files that the work itself writes.
        """
        stated = self._stated_format
        targets = [path for _, path, _ in self.plots]
        if self._target is not None:
            if image_format(self._target):
                raise InputError(f"For a picture, use --plot {visible(str(self._target))}.")
            format_for(self._target, stated)
            targets.append(self._target)
        for target in targets:
            self.file(target).check(REPORT)
        paths = [
            self.file(target).path.resolve() for target in (*targets, *map(local_path, written))
        ]
        for path in paths:
            if paths.count(path) > 1:
                raise InputError(
                    f"{visible(path.name)} is named twice. Give each output a file of its own."
                )

    def file(self, name: str | Path) -> OutputFile:
        """A file to write, which may replace none of the command's inputs."""
        return OutputFile.named(name, self.overwrite, invocation.get().inputs)

    def deliver(self, text: Callable[[str, bool], str]) -> None:
        """Writes any file, and prints. `text` takes a format, and whether it is to be in full."""
        if self._target is not None:
            content = text(format_for(self._target, self._stated_format), True)
            self.file(self._target).write(content, REPORT)
        print(text(self._stated_format or "table", self.full), flush=True)


def _parsed_plot(typed: str) -> tuple[str | None, Path, str]:
    """From FILE or NAME=FILE."""
    name, equals, file = typed.partition("=")
    folder = Path(typed).parent  # One that exists may have = in its name, as partitions do.
    has_name = equals and name.replace("-", "_").isidentifier()
    is_named = has_name and not (folder.name and folder.is_dir())
    path = local_path(file if is_named else typed)
    if (format := image_format(path)) is None:
        raise InputError(
            f"--plot writes .png, .svg or .pdf, not {visible(typed)}. For one plot: "
            "--plot roc=roc.png."
        )
    return known_name(name) if is_named else None, path, format


def run_report(
    work: Callable[[], Report],
    outputs: Outputs,
    quiet: bool = False,
    written: Sequence[str] = (),
) -> None:
    """Makes a report, delivers it, and exits with 1 if a gate failed or an alert fired.

    Args:
        work: Asks the question.
        outputs: Where its report goes.
        quiet: Show no progress.
        written: The files that the work itself writes.
    """
    outputs.check(written)
    reuse_freed_memory()  # A file's blocks then take the place of earlier ones.
    with nullcontext() if quiet else showing_progress():
        report = work()
    typed = invocation.get()
    report._made_by = shlex.join(["baserate", *map(without_secrets, typed.arguments)])
    report._results = replace(report._results, notes=[*typed.notes, *report._results.notes])
    try:
        _write_plots(report, outputs)
    finally:  # A plot that the report lacks must not lose the report.
        outputs.deliver(lambda format, full: report.to_text(format, full=full))
    for line in as_asked(failure_lines(report.gates), report._results):
        print(f"Gate failed: {visible(line)}", file=sys.stderr)
    for alert in report.alerts:
        if alert.fired:
            print(f"Alert fired: {visible(alert_line(alert))}", file=sys.stderr)
    if not report.passed:
        sys.exit(GATE_FAILED)


def _write_plots(report: Report, outputs: Outputs) -> None:
    for name, path, format in outputs.plots:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as raised:
            outputs.file(path).write(report._image(name, format), REPORT)
        for warning in raised:
            print(f"Warning: {warning.message}", file=sys.stderr)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Shows on stderr the steps that the work announces, if it is slow and a person is watching."""
    if not sys.stderr.isatty():
        yield
        return
    display = _ProgressDisplay()
    thread = threading.Thread(target=display.show, daemon=True)
    token = listener.set(display.listen)
    thread.start()
    try:
        yield
    finally:
        display.done.set()
        thread.join()
        listener.reset(token)


class _ProgressDisplay:
    """The work's latest step, which a thread of its own shows beside a bar."""

    def __init__(self) -> None:
        self.done = threading.Event()
        self._start = time.monotonic()
        self._latest: tuple[str, float | None] = "Working", None  # The step, and the share done.

    def listen(self, step: str, share: float | None) -> None:
        # The small steps within a pass over the rows stay unsaid.
        if share is not None or self._latest[1] in (None, 1):
            self._latest = step, share

    def show(self) -> None:
        if not self.done.wait(QUIET_SECONDS):
            self._show_bar()

    def _show_bar(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        with Live(console=Console(stderr=True), transient=True) as live:
            while not self.done.wait(_POLL_SECONDS):
                step, share = self._latest
                line = Table.grid(padding=(0, 1))
                bar = ProgressBar(None if share is None else 1, share or 0, 20)
                line.add_row(bar, Text(f"{step} ({time.monotonic() - self._start:.0f} s)"))
                live.update(line)
