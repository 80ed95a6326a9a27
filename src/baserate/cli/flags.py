"""Flags that several commands share. Values stay text: the library parses and checks them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import typer

from baserate.errors import InputError


def described(help: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


LOWER_FOR = "--lower-for"  # What --lower-is-positive=COLUMN becomes: Typer has no optional values.

Text = str | None
Texts = list[str] | None

Files = Annotated[
    Texts,
    typer.Argument(
        metavar="FILE",
        help="CSV, TSV, Parquet, Arrow, JSON, JSON Lines or xlsx, compressed or not; a glob; "
        "or - for stdin.",
        show_default=False,
    ),
]
Label = Annotated[Text, described("True classes: a name, or a number from 1.", "COLUMN")]
Positive = Annotated[
    Texts, described("The positive label; not needed for 0/1 or true/false. Repeats.", "VALUE")
]
Negative = Annotated[
    Texts, described("The negative label; rows with any other are dropped. Repeats.", "VALUE")
]
Weight = Annotated[Text, described("Sampling or importance weights.", "COLUMN")]
Count = Annotated[Text, described("How many identical rows each stands for.", "COLUMN")]
Join = Annotated[Texts, described("Another file, with labels or scores. Repeats.", "FILE")]
On = Annotated[Texts, described("The key that matches the files' rows. Repeats.", "COLUMN")]
Unmatched = Annotated[
    str, described("A row with no partner: error (default), drop or negative.", "HOW")
]
LowerFor = Annotated[Texts, typer.Option(LOWER_FOR, hidden=True)]
LowerForSome = Annotated[
    bool,
    typer.Option("--lower-is-positive", help="Low scores mean positive; =COLUMN for one model."),
]
Score = Annotated[Text, described("The model's scores.", "COLUMN")]
Cluster = Annotated[Texts, described("Rows that are not independent. Repeats.", "COLUMN")]
Lower = Annotated[bool, typer.Option("--lower-is-positive", help="Low scores mean positive.")]
FieldRate = Annotated[
    Texts,
    described("Share of positives in the field: 0.001, 0.1%, 1/1000 or 1:999. Repeats.", "RATE"),
]
MinPrecision = Annotated[Text, described("The least share of alarms that must be real.", "RATE")]
MinRecall = Annotated[Text, described("The least share of positives to catch.", "RATE")]
MaxFpr = Annotated[Text, described("The highest false-positive rate.", "RATE")]
MaxAlarms = Annotated[Text, described("The most alarms per --volume screened.", "N")]
Beta = Annotated[Text, described("Choose the best F-beta; 1 is F1.", "BETA")]
Shown = Annotated[
    Texts,
    described("Show this metric at the threshold. Repeats.", "NAME", "--metric", "--metrics", "-m"),
]
Tp = Annotated[Text, described("True positives.", "N")]
Fp = Annotated[Text, described("False positives.", "N")]
Fn = Annotated[Text, described("False negatives.", "N")]
Tn = Annotated[Text, described("True negatives.", "N")]
Missing = Annotated[str, described("An empty or NaN cell: error (default) or drop.", "HOW")]
Prevalence = Annotated[
    list[str] | None,
    described(
        "Share of positives in the field: 0.001, 0.1%, 1/1000 or 1:999; "
        "for several classes, CLASS=RATE. Repeats.",
        "RATE",
    ),
]
Volume = Annotated[Text, described("Rows screened, for counts of alarms. Default: 100,000.", "N")]
Metrics = Annotated[
    list[str] | None,
    described(
        "Compute only this; see `baserate metrics`. Repeats.", "NAME", "--metric", "--metrics", "-m"
    ),
]
Margin = Annotated[Text, described("The smallest difference between models that matters.", "SIZE")]
Require = Annotated[
    Texts, described("Exit 1 unless this holds, as in 'precision.low>=0.4'. Repeats.", "GATE")
]
RequireEach = Annotated[
    Texts, described("Exit 1 unless this holds in every slice. Needs slices. Repeats.", "GATE")
]
FailOn = Annotated[Texts, described("Exit 1 if the report has this finding. Repeats.", "CODE")]
Mute = Annotated[Texts, described("Hide this finding, and let it fail no gate. Repeats.", "CODE")]
Interval = Annotated[
    str | None, described("`bootstrap` resamples even where a formula exists.", "bootstrap")
]
NoInterval = Annotated[bool, typer.Option("--no-interval", help="Skip the intervals.")]
Confidence = Annotated[str, described("Level of the intervals. Default: 0.95.", "RATE")]
Replicates = Annotated[int | None, described("Resamples for an interval. Default: 1,000.", "N")]
Seed = Annotated[int, described("Fixes the resampling. Default: 0.", "N")]
Engine = Annotated[str, described("auto (default), memory, chunked or spark.", "NAME")]
Memory = Annotated[Text, described("The most memory to use, such as 1GB.", "SIZE")]
Master = Annotated[
    Text, described("Where Spark is: local[*], spark://HOST:PORT or sc://HOST.", "URL")
]
Format = Annotated[str | None, described("table (default), json, csv, markdown or html.", "NAME")]
Output = Annotated[
    str | None,
    described("Also write to an .html, .json, .csv, .md or .txt file.", "FILE", "--output", "-o"),
]
Plot = Annotated[
    Texts,
    described("Draw the plots in a .png, .svg or .pdf file; NAME=FILE draws one. Repeats.", "FILE"),
]


def interval_choice(interval: Any, no_interval: bool) -> bool | Literal["bootstrap"]:
    if interval and no_interval:
        raise InputError("Give --interval or --no-interval, not both.")
    return interval or not no_interval


def keywords(flags: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments as its function takes them."""
    given = {
        k: v for k, v in flags.items() if k not in ("files", "format", "output", "plot") and v != []
    }
    if given.get("volume", "") is None:  # Its default is not the same as that number, given.
        del given["volume"]
    if "metric" in given:
        given["metrics"] = given.pop("metric")
    if "no_interval" in given:
        given["interval"] = interval_choice(given.get("interval"), given.pop("no_interval"))
    if named := given.pop("lower_for", None):
        given["lower_is_positive"] = given["lower_is_positive"] or named
    return given
