from typing import Annotated

import baserate.analysis.project as analysis
from baserate.cli import flags
from baserate.cli.flags import Text, described
from baserate.cli.running import run_report
from baserate.report import Report
from baserate.states.confusion import DEFAULT_VOLUME


def project(
    tpr: Annotated[Text, described("True-positive rate (recall): 0.92 or 92%.", "RATE")] = None,
    fpr: Annotated[Text, described("False-positive rate.", "RATE")] = None,
    sensitivity: Annotated[Text, described("The same as --tpr.", "RATE")] = None,
    specificity: Annotated[Text, described("1 - the false-positive rate.", "RATE")] = None,
    positives: Annotated[Text, described("Positives in the study, for intervals.", "N")] = None,
    negatives: Annotated[Text, described("Negatives in the study, for intervals.", "N")] = None,
    tp: Annotated[Text, described("True positives.", "N")] = None,
    fp: Annotated[Text, described("False positives.", "N")] = None,
    fn: Annotated[Text, described("False negatives.", "N")] = None,
    tn: Annotated[Text, described("True negatives.", "N")] = None,
    auc: Annotated[
        Text, described("ROC AUC; gives an estimate, for normal scores.", "AREA")
    ] = None,
    prevalence: flags.Prevalence = None,
    volume: flags.Volume = str(DEFAULT_VOLUME),
    metric: flags.Metrics = None,
    interval: flags.Interval = None,
    no_interval: flags.NoInterval = False,
    confidence: flags.Confidence = "0.95",
    replicates: flags.Replicates = None,
    seed: flags.Seed = 0,
    format: flags.Format = None,
    output: flags.Output = None,
) -> None:
    """What do these published rates mean at my base rate?

    \b
    baserate project --sensitivity 92% --specificity 93% --prevalence 1%
    baserate project --tp 90 --fp 5 --fn 10 --tn 995 --prevalence 1/1000
    baserate project --auc 0.978 --prevalence 1%
    """

    def work() -> Report:
        return analysis.project(
            tpr=tpr,
            fpr=fpr,
            sensitivity=sensitivity,
            specificity=specificity,
            positives=positives,
            negatives=negatives,
            tp=tp,
            fp=fp,
            fn=fn,
            tn=tn,
            auc=auc,
            prevalence=prevalence,
            volume=volume,
            metrics=metric,
            interval=flags.interval_choice(interval, no_interval),
            confidence=confidence,
            replicates=replicates,
            seed=seed,
        )

    run_report(work, format, output)
