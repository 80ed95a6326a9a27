from typing import Annotated

import baserate.analysis.remedies.prevalence as analysis
from baserate.cli import flags
from baserate.cli.flags import Text, Texts, described
from baserate.cli.running import Outputs, files_or_stdin, run_report


def prevalence(
    files: flags.Files = None,
    label: flags.Label = None,
    score: flags.Score = None,
    field: Annotated[Texts, described("Unlabelled scores from the field. Repeats.", "FILE")] = None,
    field_score: Annotated[
        Text, described("Their column, if not named as --score is.", "COLUMN")
    ] = None,
    threshold: Annotated[
        Text, described("Use only the alarms at this score (Rogan-Gladen).", "SCORE")
    ] = None,
    positive: flags.Positive = None,
    negative: flags.Negative = None,
    alarms: Annotated[Text, described("With no file: rows that alarmed in the field.", "N")] = None,
    volume: Annotated[Text, described("With no file: rows screened in the field.", "N")] = None,
    tp: flags.Tp = None,
    fp: flags.Fp = None,
    fn: flags.Fn = None,
    tn: flags.Tn = None,
    lower_is_positive: flags.Lower = False,
    weight: flags.Weight = None,
    count: flags.Count = None,
    cluster: flags.Cluster = None,
    join: flags.Join = None,
    on: flags.On = None,
    unmatched: flags.Unmatched = "error",
    missing: flags.Missing = "error",
    require: flags.Require = None,
    require_each: flags.RequireEach = None,
    fail_on: flags.FailOn = None,
    mute: flags.Mute = None,
    confidence: flags.Confidence = "0.95",
    format: flags.Format = None,
    output: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """How common are positives in the field, where nothing is labelled?

    \b
    baserate prevalence labelled.csv --field last_week.parquet
    baserate prevalence --alarms 1200 --volume 100k --tp 180 --fn 20 --fp 10 --tn 990
    """
    given = flags.keywords(locals())
    example = "baserate prevalence labelled.csv --field unlabelled.csv"
    data = files_or_stdin(files, example) if files or field else None
    inputs = [*(data or ()), *(join or ()), *(field or ())]
    run_report(
        lambda: analysis.estimate_prevalence(data, **given), Outputs(format, output, plot), inputs
    )
