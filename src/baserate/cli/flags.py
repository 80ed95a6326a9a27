"""Flags that several commands share. Values stay text: the library parses and checks them."""

from typing import Annotated, Any, Literal

import typer

from baserate.errors import InputError


def described(help: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


LOWER_FOR = "--lower-for"  # What --lower-is-positive=COLUMN becomes: Typer has no optional values.

Text = str | None
Texts = list[str] | None

Missing = Annotated[str, described("An empty or NaN cell: error (default) or drop.", "HOW")]
Prevalence = Annotated[
    list[str] | None,
    described(
        "Share of positives in the field: 0.001, 0.1%, 1/1000 or 1:999; "
        "for several classes, CLASS=RATE. Repeats.",
        "RATE",
    ),
]
Volume = Annotated[str, described("Rows screened, for counts of alarms. Default: 100,000.", "N")]
Metrics = Annotated[
    list[str] | None,
    described("Compute only this; see `baserate metrics`. Repeats.", "NAME", "--metric", "-m"),
]
Margin = Annotated[Text, described("The smallest difference between models that matters.", "SIZE")]
Require = Annotated[
    Texts, described("Exit 1 unless this holds, as in 'roc_auc.delta.low>0'. Repeats.", "GATE")
]
Interval = Annotated[
    str | None, described("`bootstrap` resamples even where a formula exists.", "bootstrap")
]
NoInterval = Annotated[bool, typer.Option("--no-interval", help="Skip the intervals.")]
Confidence = Annotated[str, described("Level of the intervals. Default: 0.95.", "RATE")]
Replicates = Annotated[int | None, described("Resamples for an interval. Default: 1,000.", "N")]
Seed = Annotated[int, described("Fixes the resampling. Default: 0.", "N")]
Format = Annotated[str | None, described("table (default), json, csv or markdown.", "NAME")]
Output = Annotated[
    str | None,
    described("Also write to a .json, .csv, .md or .txt file.", "FILE", "--output", "-o"),
]


def interval_choice(interval: Any, no_interval: bool) -> bool | Literal["bootstrap"]:
    if interval and no_interval:
        raise InputError("Give --interval or --no-interval, not both.")
    return interval or not no_interval
