from typing import Annotated

import baserate.analysis.project as analysis
from baserate.cli import flags
from baserate.cli.flags import Text, described
from baserate.cli.running import Outputs, run_report


def project(
    tpr: Annotated[Text, described("True-positive rate (recall): 0.92 or 92%.", "RATE")] = None,
    fpr: Annotated[Text, described("False-positive rate.", "RATE")] = None,
    sensitivity: Annotated[Text, described("The same as --tpr.", "RATE")] = None,
    specificity: Annotated[Text, described("1 - the false-positive rate.", "RATE")] = None,
    positives: Annotated[Text, described("Positives in the study, for intervals.", "N")] = None,
    negatives: Annotated[Text, described("Negatives in the study, for intervals.", "N")] = None,
    tp: flags.Tp = None,
    fp: flags.Fp = None,
    fn: flags.Fn = None,
    tn: flags.Tn = None,
    auc: Annotated[
        Text, described("ROC AUC; gives an estimate, for normal scores.", "AREA")
    ] = None,
    prevalence: flags.Prevalence = None,
    volume: flags.Volume = None,
    metric: flags.Metrics = None,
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
    """What do these published rates mean at my base rate?

    \b
    baserate project --sensitivity 92% --specificity 93% --prevalence 1%
    baserate project --tp 90 --fp 5 --fn 10 --tn 995 --prevalence 1/1000
    baserate project --auc 0.978 --prevalence 1%
    """
    given = flags.keywords(locals())
    run_report(lambda: analysis.project(**given), Outputs(format, output, plot))
