from typing import Annotated

import typer

import baserate.analysis.remedies.threshold as analysis
from baserate.cli import flags
from baserate.cli.flags import Text, Texts, described
from baserate.cli.running import Outputs, files_or_stdin, run_report


def threshold(
    files: flags.Files = None,
    label: flags.Label = None,
    score: flags.Score = None,
    positive: flags.Positive = None,
    negative: flags.Negative = None,
    prevalence: flags.FieldRate = None,
    min_precision: flags.MinPrecision = None,
    min_recall: flags.MinRecall = None,
    max_fpr: flags.MaxFpr = None,
    max_alarms: flags.MaxAlarms = None,
    volume: flags.Volume = None,
    cost_fp: Annotated[
        Text, described("What a false alarm costs: a number or a column.", "COST")
    ] = None,
    cost_fn: Annotated[Text, described("What a miss costs: a number or a column.", "COST")] = None,
    beta: flags.Beta = None,
    guarantee: Annotated[
        Text, described("Meet the target on new data with this probability, such as 0.95.", "RATE")
    ] = None,
    net_benefit: Annotated[
        bool,
        typer.Option("--net-benefit", help="Add net benefit, against alarming on all and on none."),
    ] = False,
    risk: Annotated[
        Texts, described("Give net benefit at this risk. Default: 1% to 99%. Repeats.", "RATE")
    ] = None,
    harm: Annotated[
        Text, described("For net benefit: what scoring a row costs, in real alarms.", "RATE")
    ] = None,
    by: Annotated[
        Texts,
        described("Give each of these segments its own threshold, or leave it out.", "COLUMN"),
    ] = None,
    segment_prevalence: Annotated[
        Texts, described("A segment's prevalence in the field. Repeats.", "NAME=RATE")
    ] = None,
    segment_share: Annotated[
        Texts, described("A segment's share of the field. Repeats.", "NAME=RATE")
    ] = None,
    lower_is_positive: flags.Lower = False,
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
    engine: flags.Engine = "auto",
    memory: flags.Memory = None,
    master: flags.Master = None,
    format: flags.Format = None,
    output: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """Where should the threshold be, and whom should I screen?

    \b
    baserate threshold scores.csv --prevalence 1% --min-precision 30% --guarantee 0.95
    baserate threshold scores.csv --prevalence 1% --cost-fp 5 --cost-fn amount
    """
    given = flags.keywords(locals())
    data = files_or_stdin(files, "baserate threshold scores.csv --min-precision 30%")
    run_report(
        lambda: analysis.threshold(data, **given),
        Outputs(format, output, plot),
        [*data, *(join or ())],
    )
