"""Numbers in words, and users' text made safe to show."""

import math
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_QUOTE = 60


def visible(text: str) -> str:
    """Spell out what a terminal would obey rather than show."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def quoted(value: object) -> str:
    text = visible(str(value))
    return f"'{text}'" if len(text) <= _LONGEST_QUOTE else f"'{text[: _LONGEST_QUOTE - 1]}…'"


def listed(values: Iterable[object], most: int = 12) -> str:
    items = list(values)
    shown = ", ".join(map(quoted, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(typed.lower(), by_lower, n=1)
    return f" Did you mean {quoted(by_lower[close[0]])}?" if close else ""


def counted(number: float, noun: str, plural: str | None = None) -> str:
    return f"{amount(number)} {noun if number == 1 else plural or noun + 's'}"


def amount(value: float) -> str:
    """A number of rows, which weights or a projection can make fractional."""
    return f"{value:,.0f}" if abs(value) >= 10 or value == round(value) else f"{value:.2g}"


def figure(value: float, decimals: int | None = None) -> str:
    """Three decimals, or more where three would show 0 or 1 for a value that is neither."""
    if math.isnan(value):
        return "undefined"
    size = abs(value)
    if math.isinf(value):
        return "infinite" if value > 0 else "-infinite"
    if 1e-12 < size < 1e-5:
        return f"{value:.1e}"
    if decimals is None or (round(size, decimals) in (0, 1) and size < 1 and (size or decimals)):
        decimals = max(_decimals(size), decimals or 0)
    return f"{value:z,.{decimals}f}"


def figure_in_interval(value: float, low: float, high: float) -> str:
    return "{} [{}, {}]".format(*figures_alike(value, low, high))


def figures_alike(value: float, low: float, high: float) -> list[str]:
    """A value and its limits, all with the same decimals."""
    decimals = _shared_decimals(value, low, high)
    return [figure(number, decimals) for number in (value, low, high)]


def signed(value: float, decimals: int | None = None) -> str:
    if not math.isfinite(value):
        return figure(value)
    return f"{value:+z,.{min(_decimals(abs(value)), 4) if decimals is None else decimals}f}"


def signed_in_interval(value: float, low: float, high: float) -> tuple[str, str, str]:
    decimals = _shared_decimals(max(abs(low), abs(high)), low, high)
    return signed(value, decimals), signed(low, decimals), signed(high, decimals)


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def _shared_decimals(value: float, low: float, high: float) -> int:
    """For a value and its limits alike: enough to tell the limits apart."""
    decimals = _decimals(abs(value))
    if 1e-12 < high - low < 1:
        decimals = max(decimals, min(-math.floor(math.log10((high - low) / 2)), 7))
    return decimals


def _decimals(size: float) -> int:
    if size >= 10:
        return 0 if size >= 100 else 1
    gap = min(size, 1 - size) if size < 1 else 1.0
    return 3 if gap >= 0.01 or gap <= 1e-12 else min(1 - math.floor(math.log10(gap)), 7)


def percent(share: float, digits: int = 2) -> str:
    """A share to so many digits, counted from 0% or 100%, whichever is nearer."""
    if math.isnan(share):
        return "undefined"
    points = 100 * share
    if points <= 1e-10 or points >= 100 - 1e-10:
        return f"{points:z.0f}%"
    decimals = digits - 1 - math.floor(math.log10(points))
    if points > 99:
        decimals = max(decimals, -math.floor(math.log10(100 - points)))
    text = f"{points:.{max(decimals, 0)}f}"
    return (text.rstrip("0").rstrip(".") if "." in text else text) + "%"


def rate(share: float) -> str:
    """A prevalence or confidence level, which reads as it was typed."""
    return percent(share, 3)


def exact(value: float) -> str:
    """The shortest text that reads back as this very number."""
    return str(value).removesuffix(".0")


def slice_name(key: Mapping[str, Any] | None) -> str:
    return ", ".join(
        f"{name} = {'(empty)' if value is None else value}" for name, value in (key or {}).items()
    )


def dropped_notes(by_reason: Mapping[str, int]) -> list[str]:
    return [f"Dropped {counted(rows, 'row')} {reason}." for reason, rows in by_reason.items()]


def moment(microseconds: int, seconds: bool = False) -> str:
    """A time since 1970, in UTC."""
    return str(np.datetime64(microseconds, "us").astype("M8[s]" if seconds else "M8[m]")).replace(
        "T", " "
    )


def iso_moment(microseconds: int) -> str:
    return moment(microseconds, seconds=True).replace(" ", "T") + "Z"


def time_span(seconds: float, exactly: bool = False) -> str:
    for unit, size in ("d", 86_400), ("h", 3600), ("m", 60):
        if seconds % size == 0 and seconds if exactly else seconds >= 1.5 * size:
            return f"{exact(seconds / size) if exactly else amount(seconds / size)}{unit}"
    return f"{exact(seconds) if exactly else amount(seconds)}s"
