"""The `baserate` command."""

import io
import os
import sys
from typing import TextIO

import click

from baserate._version import __version__
from baserate.cli.building import CommandGroup
from baserate.cli.running import Invocation, invocation
from baserate.errors import InputError, UnavailableError, on_command_line

BAD_INPUT = 2
UNAVAILABLE = 3
PIPE_CLOSED = 141

app = CommandGroup(
    "",
    "baserate.cli.questions",
    help="What will this model do in the field? Start with `baserate demo`.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_command(
    CommandGroup(
        "monitor", "baserate.cli.monitor", name="monitor", help="Does it still hold, live?"
    )
)
click.version_option(__version__, message="baserate %(version)s")(app)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8 whatever the locale; a terminal gets what it can show.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    # Polars's allocator would hand each chunk's pages back, only to fault them in for the next.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:5000")
    token = on_command_line.set(True)
    invocation.set(Invocation(sys.argv[1:] if arguments is None else arguments))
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
    """Not by Click's own `main`, which exits with 1 for many faults: 1 means a failed gate."""
    typed = sys.argv[1:] if arguments is None else arguments
    try:
        with app.make_context("baserate", list(typed)) as context:
            app.invoke(context)
    except click.exceptions.Exit as stop:
        sys.exit(stop.exit_code)
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except BrokenPipeError:
        _drop_output(sys.stdout)
        sys.exit(PIPE_CLOSED)
    sys.exit(0)


def _drop_output(stream: TextIO) -> None:
    """Python flushes the stream again as it exits, which would repeat the complaint."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fail(message: str, code: int = BAD_INPUT) -> None:
    try:
        print(f"Error: {message}", file=sys.stderr)
    except OSError:
        _drop_output(sys.stderr)
    sys.exit(code)
