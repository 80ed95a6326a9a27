from typing import Annotated

import baserate.analysis.remedies.cascade as analysis
from baserate.cli import flags
from baserate.cli.flags import Text, Texts, described
from baserate.cli.running import Outputs, files_or_stdin, run_report


def cascade(
    files: flags.Files = None,
    label: flags.Label = None,
    stages: Annotated[
        Texts, described("A stage's scores. Repeats, in order.", "COLUMN", "--stages", "--stage")
    ] = None,
    threshold: Annotated[
        Texts,
        described(
            "One for each stage, in order, or STAGE=SCORE. With a target, the rest are found.",
            "SCORE",
        ),
    ] = None,
    cost: Annotated[
        Texts, described("A stage's cost for a row: in order, or STAGE=COST.", "COST")
    ] = None,
    tpr: Annotated[
        Texts, described("With no file: a stage's published recall. Repeats.", "RATE")
    ] = None,
    fpr: Annotated[
        Texts, described("With no file: its false-positive rate. Repeats.", "RATE")
    ] = None,
    review_tpr: Annotated[
        Text, described("People review last, and keep this share of real alarms.", "RATE")
    ] = None,
    review_fpr: Annotated[
        Text, described("The share of false alarms that they keep.", "RATE")
    ] = None,
    review_cost: Annotated[Text, described("What reviewing a row costs.", "COST")] = None,
    positive: flags.Positive = None,
    negative: flags.Negative = None,
    prevalence: flags.FieldRate = None,
    min_precision: flags.MinPrecision = None,
    min_recall: flags.MinRecall = None,
    max_fpr: flags.MaxFpr = None,
    max_alarms: flags.MaxAlarms = None,
    volume: flags.Volume = None,
    max_cost: Annotated[
        Text, described("The most that the stages may cost, per --volume.", "COST")
    ] = None,
    cost_fp: Annotated[Text, described("What a false alarm costs.", "COST")] = None,
    cost_fn: Annotated[Text, described("What a miss costs.", "COST")] = None,
    beta: flags.Beta = None,
    holdout: Annotated[
        str, described("Share of rows kept out of the search. Default: 30%.", "RATE")
    ] = "0.3",
    lower_is_positive: flags.LowerForSome = False,
    lower_for: flags.LowerFor = None,
    weight: flags.Weight = None,
    count: flags.Count = None,
    cluster: flags.Cluster = None,
    join: flags.Join = None,
    on: flags.On = None,
    unmatched: flags.Unmatched = "error",
    missing: flags.Missing = "error",
    metric: flags.Shown = None,
    require: flags.Require = None,
    require_each: flags.RequireEach = None,
    fail_on: flags.FailOn = None,
    mute: flags.Mute = None,
    interval: flags.Interval = None,
    no_interval: flags.NoInterval = False,
    confidence: flags.Confidence = "0.95",
    replicates: flags.Replicates = None,
    seed: flags.Seed = 0,
    format: flags.Format = None,
    output: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """What do several checks in a row give, and where should their thresholds be?

    \b
    baserate cascade scores.csv --stage cheap --stage dear --prevalence 1% --min-precision 50%
    baserate cascade --tpr 95% --fpr 5% --tpr 90% --fpr 1% --prevalence 0.1%
    """
    given = flags.keywords(locals())
    example = "baserate cascade scores.csv --stage cheap --stage dear --threshold 0.5"
    data = files or None if tpr or fpr else files_or_stdin(files, example)
    run_report(
        lambda: analysis.cascade(data, **given),
        Outputs(format, output, plot),
        [*(data or ()), *(join or ())],
    )
