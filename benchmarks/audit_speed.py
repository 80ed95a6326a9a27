"""Speed with few labels, against a plain report on all of them. All rows are simulated."""

from functools import partial

import numpy as np
from audit_populations import hidden
from classifier_speed import ROWS, simulate
from harness import best_time, check_same, seconds

import baserate as br

LABELS = 2500  # Among the alarms, and again among the rest.


def few_labels(board):
    board.start("A pool of 10M rows, 1% positive, with 5,000 labels")
    label, score = simulate(ROWS, 0.01)
    threshold = float(np.quantile(score, 0.99))
    rng = np.random.default_rng(0)
    sides = np.flatnonzero(score >= threshold), np.flatnonzero(score < threshold)
    shown = hidden(label, np.concatenate([rng.choice(side, LABELS, False) for side in sides]))
    evaluate = partial(br.evaluate, score=score, threshold=threshold)

    plain, of_all = best_time(partial(evaluate, label=label))
    choosing, chosen = best_time(partial(br.sample, score, threshold=threshold, budget=2 * LABELS))
    auditing, audit = best_time(partial(evaluate, label=shown, audited=True))
    check_same("the pool's rows", chosen.rows["baserate_weight"].sum(), ROWS, 1e-3)
    check_same("alarm_rate", audit["alarm_rate"].value, of_all["alarm_rate"].value)
    for work, ours in ("`sample`", choosing), ("`evaluate` with `audited`", auditing):
        board.at_most(work, seconds(ours), f"`evaluate` {seconds(plain)}", ours / plain, 2)


PARTS = {"few_labels": few_labels}
