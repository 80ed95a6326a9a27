"""What a picture shows, whatever finally draws it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from baserate._types import Array


@dataclass(frozen=True)
class Axis:
    """An axis's label and scale."""

    label: str
    unit: Literal["number", "percent", "count", "time"] = "number"
    is_log: bool = False
    limits: tuple[float | None, float | None] = (None, None)
    ticks: Sequence[float] = ()


@dataclass(frozen=True)
class Series:
    """For "area" and "steps", `x` holds the bins' edges, and so is one longer than `y`."""

    label: str | None
    x: Array
    y: Array
    colour: int | None = 0  # None is a grey line to compare with.
    look: Literal["line", "dotted line", "area", "steps"] = "line"
    band: tuple[Array, Array] | None = None
    dash: int | None = None  # The default is that of its colour.


@dataclass(frozen=True)
class Mark:
    """A point, or with no `y` an upright line."""

    label: str | None
    x: float
    y: float | None = None
    shape: int = 0


@dataclass(frozen=True)
class Lines:
    """Curves, with marks on them."""

    x: Axis
    y: Axis
    series: Sequence[Series]
    marks: Sequence[Mark] = ()


@dataclass(frozen=True)
class Span:
    """A value and its interval, on one row of a chart."""

    row: str
    value: float
    low: float | None
    high: float | None
    series: str | None = None


@dataclass(frozen=True)
class Spans:
    """Values with their intervals, a row for each."""

    x: Axis
    spans: Sequence[Span]
    reference: Mark | None = None


@dataclass(frozen=True)
class Bars:
    """A bar for each row in each series."""

    x: Axis
    rows: Sequence[str]
    series: Sequence[tuple[str, Sequence[float]]]


@dataclass(frozen=True)
class Matrix:
    """A grid of shaded cells."""

    x: str
    y: str
    columns: Sequence[str]
    rows: Sequence[str]
    shades: Array  # From 0 to 1.
    texts: Sequence[Sequence[str]]  # Empty, where there are too many cells to read.


Drawing: TypeAlias = Lines | Spans | Bars | Matrix


@dataclass(frozen=True)
class Chart:
    """What to draw, apart from how."""

    title: str
    caption: str  # How to read it. It also serves a reader who cannot see it.
    drawing: Drawing
