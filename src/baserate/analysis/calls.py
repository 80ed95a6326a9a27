"""The call that made a report, for the foot of its page."""

import os
import re
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec

from baserate.report import Report

Arguments = ParamSpec("Arguments")

_NEVER_ROWS = (
    *("prevalence", "threshold", "metrics", "require", "positive", "negative", "risk", "classes"),
    *("segment_prevalence", "segment_share", "tpr", "fpr", "cost", "on"),
    *("require_each", "fail_on", "mute"),
)
_SECRET = re.compile(r"(?i)(?<=password=)[^&]*|(?<=token=)[^;&]*|^(?:(?!password=|token=).)*@")


def recorded(function: Callable[Arguments, Report]) -> Callable[Arguments, Report]:
    @wraps(function)
    def recording(*values: Arguments.args, **named: Arguments.kwargs) -> Report:
        report = function(*values, **named)
        owner, _, name = function.__qualname__.rpartition(".")
        given = [_described(own) for own in values[bool(owner) :]]
        given += [
            f"{key}={_described(own, key not in _NEVER_ROWS)}"
            for key, own in named.items()
            if own is not None
        ]
        report._made_by = f"{owner.lower() or 'baserate'}.{name}({', '.join(given)})"
        return report

    return recording


def without_secrets(argument: str) -> str:
    """A URL with no user or password, wherever in it they are."""
    start, separator, rest = argument.partition("://")
    return start + separator + _SECRET.sub("", rest)


def _described(value: Any, may_be_rows: bool = True) -> str:
    """Options as they were given. Rows are never shown: the page may go to anyone."""
    if isinstance(value, str | os.PathLike):
        return repr(without_secrets(os.fspath(value)))
    if isinstance(value, bool | int | float):
        return str(value)
    if not may_be_rows and isinstance(value, list | tuple):
        return f"[{', '.join(_described(own) for own in value)}]"
    if not may_be_rows and isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_described(own)}" for key, own in value.items()) + "}"
    return f"<{type(value).__name__}>"
