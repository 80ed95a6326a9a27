"""Speed of choosing thresholds. All rows are simulated."""

from functools import partial

import numpy as np
from classifier_speed import ROWS, simulate
from harness import best_time, check_same, seconds
from sklearn.metrics import precision_recall_curve

import baserate as br


def thresholds(board):
    board.start("Choosing thresholds, for 30% precision at 0.1% prevalence")
    target, rng = {"prevalence": 0.001, "min_precision": 0.3}, np.random.default_rng(1)
    for share in 0.01, 0.5:
        label, score = simulate(ROWS, share)
        auc, _ = best_time(partial(br.roc_auc, label, score))
        ours, report = best_time(partial(br.threshold, label=label, score=score, **target))
        theirs, (precision, recall, _) = best_time(partial(precision_recall_curve, label, score), 1)
        shift = (0.001 / 0.999) / (label.mean() / (1 - label.mean()))
        field = precision * shift / (precision * shift + 1 - precision)
        check_same("the recall", report["recall"].value, recall[field >= 0.3].max())
        allowed, work = 2 * auc + 0.2, f"`threshold`, 10M rows, {share:.0%} positive"
        board.at_most(
            work, seconds(ours), f"2 × `roc_auc` + 0.2 s = {seconds(allowed)}", ours / allowed, 1
        )

        label, first = label[: ROWS // 10], score[: ROWS // 10]
        second = rng.normal(2.0 * label)
        stages = {"first": first, "second": second}
        ours, report = best_time(partial(br.cascade, label=label, stages=stages, **target), 3)
        cuts = [report.get("threshold", stage=name).value for name in stages]
        check_same(
            "tp", report["tp"].value, (label & (first >= cuts[0]) & (second >= cuts[1])).sum()
        )
        work = f"Two-stage search, 1M rows, {share:.0%} positive"
        board.faster(work, ours, "`precision_recall_curve` on 10M", theirs, 1)


PARTS = {"thresholds": thresholds}
