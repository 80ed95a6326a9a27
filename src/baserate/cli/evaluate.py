import sys
from typing import Annotated

import typer

import baserate.analysis.evaluate as analysis
from baserate.cli import flags
from baserate.cli.flags import described
from baserate.cli.running import Renderer, run
from baserate.errors import InputError
from baserate.states.confusion import DEFAULT_VOLUME

Text = str | None
Texts = list[str] | None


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
    score: Annotated[Texts, described("The model's scores.", "COLUMN")] = None,
    predicted: Annotated[Text, described("Hard predictions.", "COLUMN")] = None,
    positive: Annotated[
        Texts, described("The positive label; not needed for 0/1 or true/false. Repeats.", "VALUE")
    ] = None,
    negative: Annotated[
        Texts, described("The negative label; rows with any other are dropped. Repeats.", "VALUE")
    ] = None,
    prevalence: flags.Prevalence = None,
    threshold: Annotated[
        Text, described("Alarm at this score and above. Default: 0.5 for probabilities.", "SCORE")
    ] = None,
    volume: flags.Volume = str(DEFAULT_VOLUME),
    trained_prevalence: Annotated[
        Text, described("Shift the scores from this rate before judging calibration.", "RATE")
    ] = None,
    lower_is_positive: Annotated[
        bool, typer.Option("--lower-is-positive", help="Low scores mean positive.")
    ] = False,
    weight: Annotated[Text, described("Sampling or importance weights.", "COLUMN")] = None,
    count: Annotated[Text, described("How many identical rows each stands for.", "COLUMN")] = None,
    join: Annotated[
        Texts, described("Another file, with labels or scores. Repeats.", "FILE")
    ] = None,
    on: Annotated[
        Texts, described("The key that matches the files' rows. Repeats.", "COLUMN")
    ] = None,
    unmatched: Annotated[
        str, described("A row with no partner: error (default), drop or negative.", "HOW")
    ] = "error",
    missing: Annotated[
        str, described("An empty or NaN cell: error (default) or drop.", "HOW")
    ] = "error",
    clip: Annotated[
        Text, described("Keep scores this far from 0 and 1 in log loss.", "EPS")
    ] = None,
    metric: flags.Metrics = None,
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
    if not files and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError(
            "Name a file, as in `baserate evaluate scores.csv`, or try `baserate demo`."
        )
    if score and len(score) > 1:
        raise InputError("Give one --score.")

    def work() -> Renderer:
        return analysis.evaluate(
            files or "-",
            label=label,
            score=score[0] if score else None,
            predicted=predicted,
            positive=positive,
            negative=negative,
            prevalence=prevalence,
            trained_prevalence=trained_prevalence,
            threshold=threshold,
            volume=volume,
            weight=weight,
            count=count,
            join=join,
            on=on,
            unmatched=unmatched,
            missing=missing,
            lower_is_positive=lower_is_positive,
            clip=clip,
            metrics=flags.metric_names(metric),
            interval=flags.interval_choice(interval, no_interval),
            confidence=confidence,
            replicates=replicates,
            seed=seed,
        ).to_text

    run(work, format, output, [*(files or ()), *(join or ())])
