"""The `baserate` command."""

import io
import os
import sys
from typing import Annotated, TextIO

import typer

from baserate._version import __version__
from baserate.cli import monitor, questions  # noqa: F401  They add to COMMANDS.
from baserate.cli.building import COMMANDS
from baserate.cli.running import typed_arguments
from baserate.errors import InputError, UnavailableError, on_command_line

BAD_INPUT = 2
UNAVAILABLE = 3
PIPE_CLOSED = 141

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


_monitor = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Does it still hold, live?"
)
app.add_typer(_monitor, name="monitor")
for command in COMMANDS:
    command.add_to(_monitor if command.name.startswith("monitor ") else app)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"baserate {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """What will this model do in the field? Start with `baserate demo`."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8 whatever the locale; a terminal gets what it can show.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    # Polars's allocator would hand each chunk's pages back, only to fault them in for the next.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:5000")
    token = on_command_line.set(True)
    typed_arguments.set(sys.argv[1:] if arguments is None else arguments)
    try:
        _run(arguments)
    except InputError as error:
        _fail(str(error))
    except UnavailableError as error:
        _fail(str(error), UNAVAILABLE)
    except MemoryError:
        _fail("The data does not fit in memory. Add --engine chunked.")
    except OSError as error:
        _drop_output(sys.stdout)
        _fail(f"Cannot write the output: {error.strerror}.")
    finally:
        on_command_line.reset(token)


def _run(arguments: list[str] | None) -> None:
    """Typer exits with 1 for a closed pipe and for an EOFError, but 1 means a failed gate."""
    try:
        app(arguments, prog_name="baserate")
    except SystemExit as stop:
        cause = stop.__context__
        if isinstance(cause, BrokenPipeError):
            _drop_output(sys.stdout)
            sys.exit(PIPE_CLOSED)
        if isinstance(cause, typer.Abort):
            raise cause.__cause__ or cause from None
        raise


def _drop_output(stream: TextIO) -> None:
    """Python flushes the stream again as it exits, which would repeat the complaint."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fail(message: str, code: int = BAD_INPUT) -> None:
    try:
        print(f"Error: {message}", file=sys.stderr)
    except OSError:
        _drop_output(sys.stderr)
    sys.exit(code)
