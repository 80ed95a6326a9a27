from typing import Annotated

import typer

import baserate.analysis.evaluate as analysis
from baserate.cli import flags
from baserate.cli.flags import Text, Texts, described
from baserate.cli.running import files_or_stdin, run_report
from baserate.report import Report
from baserate.states.confusion import DEFAULT_VOLUME


def evaluate(
    files: Annotated[
        Texts,
        typer.Argument(
            metavar="FILE",
            help="CSV, TSV, Parquet, Arrow, JSON, JSON Lines or xlsx, compressed or not; a glob; "
            "or - for stdin.",
            show_default=False,
        ),
    ] = None,
    label: Annotated[Text, described("True classes: a name, or a number from 1.", "COLUMN")] = None,
    score: Annotated[
        Texts, described("A model's scores. Repeats: the first is the baseline.", "COLUMN")
    ] = None,
    predicted: Annotated[Texts, described("Hard predictions. Repeats.", "COLUMN")] = None,
    positive: Annotated[
        Texts, described("The positive label; not needed for 0/1 or true/false. Repeats.", "VALUE")
    ] = None,
    negative: Annotated[
        Texts, described("The negative label; rows with any other are dropped. Repeats.", "VALUE")
    ] = None,
    prevalence: flags.Prevalence = None,
    threshold: Annotated[
        Texts,
        described(
            "Alarm at this score and above; MODEL=SCORE for one model. Default: 0.5 for probabilities.",
            "SCORE",
        ),
    ] = None,
    volume: flags.Volume = str(DEFAULT_VOLUME),
    trained_prevalence: Annotated[
        Text, described("Shift the scores from this rate before judging calibration.", "RATE")
    ] = None,
    lower_is_positive: Annotated[
        bool,
        typer.Option(
            "--lower-is-positive", help="Low scores mean positive; =COLUMN for one model."
        ),
    ] = False,
    lower_for: Annotated[Texts, typer.Option(flags.LOWER_FOR, hidden=True)] = None,
    weight: Annotated[Text, described("Sampling or importance weights.", "COLUMN")] = None,
    count: Annotated[Text, described("How many identical rows each stands for.", "COLUMN")] = None,
    group: Annotated[
        Texts, described("Rank within these, such as users. Repeats.", "COLUMN")
    ] = None,
    cluster: Annotated[
        Texts, described("Rows that are not independent. Default: --group. Repeats.", "COLUMN")
    ] = None,
    by: Annotated[
        Texts, described("Slice by this; TIME:hour, :day, :week or :month. Repeats.", "COLUMN")
    ] = None,
    class_score: Annotated[
        Texts,
        described(
            "For several classes: CLASS=COLUMN, or a column named as its class. Repeats.",
            "COLUMN",
            "--class-score",
            "--class-scores",
        ),
    ] = None,
    classes: Annotated[
        Texts, described("All the classes, in order, with commas between.", "A,B,C")
    ] = None,
    join: Annotated[
        Texts, described("Another file, with labels or scores. Repeats.", "FILE")
    ] = None,
    on: Annotated[
        Texts, described("The key that matches the files' rows. Repeats.", "COLUMN")
    ] = None,
    unmatched: Annotated[
        str, described("A row with no partner: error (default), drop or negative.", "HOW")
    ] = "error",
    missing: flags.Missing = "error",
    clip: Annotated[
        Text, described("Keep scores this far from 0 and 1 in log loss.", "EPS")
    ] = None,
    metric: flags.Metrics = None,
    margin: flags.Margin = None,
    require: flags.Require = None,
    interval: flags.Interval = None,
    no_interval: flags.NoInterval = False,
    confidence: flags.Confidence = "0.95",
    replicates: flags.Replicates = None,
    seed: flags.Seed = 0,
    format: flags.Format = None,
    output: flags.Output = None,
) -> None:
    """How good is this classifier, here and at my base rate?

    \b
    baserate evaluate scores.csv --label fraud --score p --prevalence 0.1%
    """
    data = files_or_stdin(files, "baserate evaluate scores.csv")

    def work() -> Report:
        return analysis.evaluate(
            data,
            label=label,
            score=score,
            predicted=predicted,
            positive=positive,
            negative=negative,
            prevalence=prevalence,
            trained_prevalence=trained_prevalence,
            threshold=threshold,
            volume=volume,
            weight=weight,
            count=count,
            group=group or None,
            cluster=cluster or None,
            by=by,
            class_scores=class_score,
            classes=classes and (classes[0].split(",") if len(classes) == 1 else classes),
            join=join,
            on=on,
            unmatched=unmatched,
            missing=missing,
            lower_is_positive=lower_is_positive or lower_for or False,
            clip=clip,
            metrics=metric,
            margin=margin,
            require=require,
            interval=flags.interval_choice(interval, no_interval),
            confidence=confidence,
            replicates=replicates,
            seed=seed,
        )

    run_report(work, format, output, [*data, *(join or ())])
