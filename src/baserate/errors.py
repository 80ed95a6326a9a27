"""Errors and warnings."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from baserate.text import quoted, visible

on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)


@dataclass(frozen=True)
class Location:
    """A place in the user's data, numbered as their editor or their code would number it."""

    origin: str | None  # A file or another named source. None is data in memory.
    number: int | None = None
    unit: str = "line"
    column: str | None = None

    def in_column(self, name: str) -> "Location":
        return replace(self, column=name)

    def __str__(self) -> str:
        parts = [] if self.origin is None else [self.origin]
        if self.number is not None:
            parts.append(f"{self.unit} {self.number}" if parts else f"At {self.unit} {self.number}")
        if self.column is not None:
            parts.append(f"column {quoted(self.column)}")
        return ", ".join(parts)


Locator = Callable[[int], Location]  # From the index of a row that was read.
# The ways out that a message names. Each has the options to set, by keyword; None leaves one out.
Advice = Sequence[Mapping[str, Any]]


class BaserateError(Exception):
    """The base of every error that baserate raises on purpose."""


class InputError(BaserateError, ValueError):
    """The data or an option is wrong. The message names the cause and the way out."""

    def __init__(
        self, problem: str = "", location: Location | None = None, advice: Advice = ()
    ) -> None:
        self.problem = problem
        self.location = location
        self.advice = advice
        super().__init__(problem if location is None else f"{location}: {problem}")

    def at(self, location: Location) -> "InputError":
        """The same fault, from a caller that knows better where it is."""
        problem = self.problem
        if self.location is None:
            problem = problem[:1].lower() + problem[1:]
        return InputError(problem, location, self.advice)


class NotInReportError(InputError, KeyError):
    """A report was asked for a figure that it does not hold."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put quotes round it.


class UnavailableError(BaserateError):
    """A store or an engine cannot be reached or used just now. It is safe to try again."""


class UndefinedMetricWarning(UserWarning):
    """A metric has no value on this data. The message says why."""


def flag(keyword: str, value: object = None) -> str:
    """An option as the command line spells it."""
    name = "--" + keyword.replace("_", "-")
    if value is False and keyword in ("cluster", "time"):
        return f"--no-{keyword}"
    return name if value is None or value is True else f"{name} {shlex.quote(visible(str(value)))}"


def option(keyword: str, value: object = None) -> str:
    """An option as this caller would spell it: a flag or a Python keyword."""
    if on_command_line.get():
        return flag(keyword, value)
    if value is None:
        return f"`{keyword}`"
    return f'{keyword}="{visible(value)}"' if isinstance(value, str) else f"{keyword}={value}"


def spelled(way_out: Mapping[str, Any]) -> str:
    """Options as this caller would type them. A list is a flag that repeats."""
    if not on_command_line.get():
        return " and ".join(option(keyword, value) for keyword, value in way_out.items())
    flags = []
    for keyword, value in way_out.items():
        flags += [flag(keyword, item) for item in (value if isinstance(value, list) else [value])]
    return " ".join(flags)


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{what} needs {error.name}. Install baserate with its `{extra}` extra: from a clone, "
            f"pip install '.[{extra}]'."
        ) from None
