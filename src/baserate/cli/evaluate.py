from typing import Annotated

import baserate.analysis.evaluate as analysis
from baserate.cli import flags
from baserate.cli.flags import Text, Texts, described
from baserate.cli.running import Outputs, files_or_stdin, run_report


def evaluate(
    files: flags.Files = None,
    label: flags.Label = None,
    score: Annotated[
        Texts, described("A model's scores. Repeats: the first is the baseline.", "COLUMN")
    ] = None,
    predicted: Annotated[Texts, described("Hard predictions. Repeats.", "COLUMN")] = None,
    positive: flags.Positive = None,
    negative: flags.Negative = None,
    prevalence: flags.Prevalence = None,
    threshold: Annotated[
        Texts,
        described(
            "Alarm at this score and above; MODEL=SCORE for one model. Default: 0.5 for probabilities.",
            "SCORE",
        ),
    ] = None,
    volume: flags.Volume = None,
    trained_prevalence: Annotated[
        Text, described("Shift the scores from this rate before judging calibration.", "RATE")
    ] = None,
    lower_is_positive: flags.LowerForSome = False,
    lower_for: flags.LowerFor = None,
    weight: flags.Weight = None,
    count: flags.Count = None,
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
    join: flags.Join = None,
    on: flags.On = None,
    unmatched: flags.Unmatched = "error",
    missing: flags.Missing = "error",
    clip: Annotated[
        Text, described("Keep scores this far from 0 and 1 in log loss.", "EPS")
    ] = None,
    metric: flags.Metrics = None,
    margin: flags.Margin = None,
    require: flags.Require = None,
    require_each: flags.RequireEach = None,
    fail_on: flags.FailOn = None,
    mute: flags.Mute = None,
    interval: flags.Interval = None,
    no_interval: flags.NoInterval = False,
    confidence: flags.Confidence = "0.95",
    replicates: flags.Replicates = None,
    seed: flags.Seed = 0,
    engine: flags.Engine = "auto",
    memory: flags.Memory = None,
    master: flags.Master = None,
    format: flags.Format = None,
    output: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """How good is this classifier, here and at my base rate?

    \b
    baserate evaluate scores.csv --label fraud --score p --prevalence 0.1%
    """
    given = flags.keywords(locals())
    data = files_or_stdin(files, "baserate evaluate scores.csv")
    given["class_scores"] = given.pop("class_score", None)
    if classes and len(classes) == 1:
        given["classes"] = classes[0].split(",")
    run_report(
        lambda: analysis.evaluate(data, **given),
        Outputs(format, output, plot),
        [*data, *(join or ())],
    )
