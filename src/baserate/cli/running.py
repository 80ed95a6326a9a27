"""Running a command's work, and sending the result where it was asked for."""

import shlex
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from baserate.cli.progress_bar import showing_progress
from baserate.errors import InputError
from baserate.io.paths import expand
from baserate.io.stdin import open_stdin
from baserate.options import parsers
from baserate.questions.calls import without_secrets
from baserate.report import Report
from baserate.report.pictures.catalogue import known_name
from baserate.report.render.gates_block import failure_lines
from baserate.report.render.output import FORMATS, format_for, image_format, write_whole
from baserate.text import visible

GATE_FAILED = 1

typed_arguments: ContextVar[Sequence[str]] = ContextVar("typed_arguments", default=())


def files_or_stdin(files: list[str] | None, example: str) -> list[str]:
    if not files and open_stdin().isatty():
        raise InputError(f"Name a file, as in `{example}`, or try `baserate demo`.")
    return files or ["-"]


@dataclass(frozen=True)
class Outputs:
    """Where a command's report goes: the terminal, files and plots."""

    format: str | None
    output: str | None
    plot: Sequence[str] | None = None
    formats: Sequence[str] = FORMATS

    @cached_property
    def _stated(self) -> str | None:
        typed = "markdown" if self.format == "md" else self.format
        return typed and parsers.choice("format", typed, self.formats)

    @cached_property
    def _target(self) -> Path | None:
        return Path(self.output).expanduser() if self.output and self.output != "-" else None

    @cached_property
    def plots(self) -> list[tuple[str | None, Path, str]]:
        """Each with its name, if it is of one plot, and its format."""
        found = []
        for typed in self.plot or ():
            name, equals, file = typed.partition("=")
            # A folder may have = in its name, as partitions do.
            is_named = (
                equals
                and name.replace("-", "_").isidentifier()
                and not (Path(typed).parent.name and Path(typed).parent.is_dir())
            )
            path = Path(file if is_named else typed).expanduser()
            if (format := image_format(path)) is None:
                raise InputError(
                    f"--plot writes .png, .svg or .pdf, not {visible(typed)}. For one plot: "
                    "--plot roc=roc.png."
                )
            found.append((known_name(name) if is_named else None, path, format))
        return found

    def check(self, inputs: Sequence[str] = (), written: Sequence[str] = ()) -> None:
        """Before the work, so that a typo does not cost a long run."""
        stated = self._stated
        targets = [path for _, path, _ in self.plots]
        if self._target is not None:
            if image_format(self._target):
                raise InputError(f"For a picture, use --plot {visible(str(self._target))}.")
            format_for(self._target, stated)
            targets.append(self._target)
        read: set[Path] = set()
        for name in filter(None, inputs if targets else ()):
            with suppress(InputError):  # Reading it will say what is wrong.
                read.update(Path(match).resolve() for match in expand([name]))
        all_written = [path.expanduser().resolve() for path in (*targets, *map(Path, written))]
        for target in targets:
            if not target.parent.is_dir():
                raise InputError(f"Cannot write {visible(str(target))}: its folder does not exist.")
            if target.resolve() in read:
                raise InputError(
                    f"{visible(str(target))} is an input too. Choose another --output."
                )
            if all_written.count(target.resolve()) > 1:
                raise InputError(
                    f"{visible(str(target))} is named twice. Give each output a file of its own."
                )

    def deliver(self, text: Callable[[str, bool], str]) -> None:
        """`text` takes a format, and whether it is for a file."""
        if self._target is not None:
            write_whole(self._target, text(format_for(self._target, self._stated), True))
        print(text(self._stated or "table", False), flush=True)


def run_report(
    work: Callable[[], Report],
    outputs: Outputs,
    inputs: Sequence[str] = (),
    quiet: bool = False,
    written: Sequence[str] = (),
) -> None:
    """`written` has the files that the work itself writes."""
    outputs.check(inputs, written)
    with nullcontext() if quiet else showing_progress():
        report = work()
    report._made_by = shlex.join(["baserate", *map(without_secrets, typed_arguments.get())])
    try:
        for name, path, format in outputs.plots:
            with warnings.catch_warnings(
                record=True, action="always", category=UserWarning
            ) as raised:
                write_whole(path, report._image(name, format))
            for warning in raised:
                print(f"Warning: {warning.message}", file=sys.stderr)
    finally:  # A plot that the report lacks must not lose the report.
        outputs.deliver(report._text)
    for line in failure_lines(report.gates):
        print(f"Gate failed: {visible(line)}", file=sys.stderr)
    for alert in (alert for alert in report.alerts if alert.fired):
        line = f"{alert.alert} for {alert.model}: {alert.explanation}"
        print(f"Alert fired: {visible(line)}", file=sys.stderr)
    if not report.passed:
        sys.exit(GATE_FAILED)
