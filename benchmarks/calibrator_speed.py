"""Fitting a calibrator on simulated rows."""

from functools import partial

import numpy as np
from classifier_speed import simulate
from harness import best_time, check_same
from sklearn.isotonic import IsotonicRegression

import baserate as br

ROWS = 10_000_000


def calibrate(board):
    board.start("A calibrator from 10M rows, with its whole report")
    for share in 0.01, 0.5:
        label, score = simulate(ROWS, share)
        ours, report = best_time(partial(br.calibrate, label=label, score=score))
        theirs, isotonic = best_time(partial(IsotonicRegression().fit, score, label), 2)
        some = score[:100_000]
        apart = np.abs(report.calibrator.apply(some) - isotonic.predict(some)).mean()
        check_same("The mean gap between the chances", apart, 0, 0.003)
        board.faster(f"{share:.0%} positive", ours, "scikit-learn's isotonic", theirs, 5)


PARTS = {"calibrate": calibrate}
