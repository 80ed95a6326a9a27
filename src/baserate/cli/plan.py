from typing import Annotated

import baserate.analysis.remedies.plan as analysis
from baserate.cli import flags
from baserate.cli.flags import Text, described
from baserate.cli.running import Outputs, run_report


def plan(
    min_precision: flags.MinPrecision = None,
    min_recall: flags.MinRecall = None,
    max_fpr: flags.MaxFpr = None,
    width: Annotated[Text, described("The width of interval wanted, such as 10%.", "RATE")] = None,
    prevalence: Annotated[Text, described("Share of positives in the field.", "RATE")] = None,
    tpr: Annotated[Text, described("The recall that you expect.", "RATE")] = None,
    fpr: Annotated[Text, described("The false-positive rate that you expect.", "RATE")] = None,
    guarantee: Annotated[
        str, described("How sure a certificate must be. Default: 0.95.", "RATE")
    ] = "0.95",
    power: Annotated[str, described("The chance of getting it. Default: 0.8.", "RATE")] = "0.8",
    confidence: flags.Confidence = "0.95",
    require: flags.Require = None,
    require_each: flags.RequireEach = None,
    fail_on: flags.FailOn = None,
    mute: flags.Mute = None,
    format: flags.Format = None,
    output: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """What does a target need, and how many labels does it take?

    \b
    baserate plan --min-precision 50% --prevalence 0.1% --tpr 90%
    baserate plan --max-fpr 0.1% --fpr 0.05%
    baserate plan --width 10% --prevalence 1% --tpr 90% --fpr 2%
    """
    given = flags.keywords(locals())
    run_report(lambda: analysis.plan(**given), Outputs(format, output, plot))
