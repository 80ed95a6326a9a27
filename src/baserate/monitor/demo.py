"""A simulated stream whose base rate drifts while the model stays the same."""

import numpy as np

from baserate._scipy import special
from baserate.monitor.monitor import Monitor
from baserate.questions.demo import simulated
from baserate.report import Report
from baserate.stats.binormal import separation

_DAY = 86_400
_START = 1_704_067_200
_ROWS_A_DAY = 10_000
_BASE_RATES = (0.05, 0.05, 0.05, 0.05, 0.04, 0.025, 0.015, 0.01)


def stream_demo() -> Report:
    generator = np.random.default_rng(0)
    gap = separation(0.978)
    with Monitor(threshold=0.55, horizon="30d") as monitor:
        for day, rate in enumerate(_BASE_RATES):
            ids = np.arange(_ROWS_A_DAY) + day * _ROWS_A_DAY
            fraud = np.arange(_ROWS_A_DAY) < rate * _ROWS_A_DAY
            scores = special.expit(gap * generator.normal(gap * (fraud - 0.5)))
            times = _START + _DAY * (day + generator.random(_ROWS_A_DAY))
            labelled = times + generator.exponential(_DAY / 4, _ROWS_A_DAY)
            monitor.log_predictions(ids, scores, times, model="fraud")
            monitor.log_labels(ids, fraud, labelled)
            monitor.log_labels(
                ids[::50], fraud[::50], labelled[::50]
            )  # The queue delivers some twice.
        report = monitor.report(by="day")
    return simulated(report, "one fraud model, live for eight days while fraud gets rarer")
