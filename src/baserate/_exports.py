"""What `baserate` exports. The package loads this on the first use of any name."""

from baserate._version import __version__
from baserate.decide.calibration.calibrator import Calibrator
from baserate.errors import BaserateError, InputError, UnavailableError, UndefinedMetricWarning
from baserate.monitor.monitor import Monitor
from baserate.questions.calibrate import CalibratorReport, calibrate
from baserate.questions.cascade import cascade
from baserate.questions.evaluate import evaluate
from baserate.questions.functions import (
    average_precision,
    brier,
    gauc,
    log_loss,
    roc_auc,
    shift_prior,
)
from baserate.questions.plan import plan
from baserate.questions.policy import policy
from baserate.questions.prevalence import estimate_prevalence
from baserate.questions.project import project
from baserate.questions.rank import rank
from baserate.questions.sample import Sample, sample
from baserate.questions.scorer import scorer
from baserate.questions.sketch import Sketch
from baserate.questions.threshold import threshold
from baserate.report import Report
from baserate.results import Difference, Estimate, Finding

__all__ = [
    "BaserateError",
    "Calibrator",
    "CalibratorReport",
    "Difference",
    "Estimate",
    "Finding",
    "InputError",
    "Monitor",
    "Report",
    "Sample",
    "Sketch",
    "UnavailableError",
    "UndefinedMetricWarning",
    "__version__",
    "average_precision",
    "brier",
    "calibrate",
    "cascade",
    "estimate_prevalence",
    "evaluate",
    "gauc",
    "log_loss",
    "plan",
    "policy",
    "project",
    "rank",
    "roc_auc",
    "sample",
    "scorer",
    "shift_prior",
    "threshold",
]
