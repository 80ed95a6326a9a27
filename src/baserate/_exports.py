"""What `baserate` exports. The package loads this on the first use of any name."""

from baserate._version import __version__
from baserate.analysis.evaluate import evaluate
from baserate.analysis.functions import (
    average_precision,
    brier,
    gauc,
    log_loss,
    roc_auc,
    shift_prior,
)
from baserate.analysis.project import project
from baserate.analysis.rank import rank
from baserate.analysis.remedies.cascade import cascade
from baserate.analysis.remedies.plan import plan
from baserate.analysis.remedies.prevalence import estimate_prevalence
from baserate.analysis.remedies.threshold import threshold
from baserate.analysis.scorer import scorer
from baserate.analysis.sketches.sketch import Sketch
from baserate.errors import BaserateError, InputError, UnavailableError, UndefinedMetricWarning
from baserate.monitor.monitor import Monitor
from baserate.report import Report
from baserate.results import Difference, Estimate, Finding

__all__ = [
    "BaserateError",
    "Difference",
    "Estimate",
    "Finding",
    "InputError",
    "Monitor",
    "Report",
    "Sketch",
    "UnavailableError",
    "UndefinedMetricWarning",
    "__version__",
    "average_precision",
    "brier",
    "cascade",
    "estimate_prevalence",
    "evaluate",
    "gauc",
    "log_loss",
    "plan",
    "project",
    "rank",
    "roc_auc",
    "scorer",
    "shift_prior",
    "threshold",
]
