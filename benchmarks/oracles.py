"""Every metric of a classifier from its definition, without baserate.

The same code gives a population's true figures and, with a leading axis, a bootstrap's replicates.
"""

from functools import cached_property

import numpy as np
from scipy import optimize


class Figures:
    """`pos` and `neg` are each class's weight at each of the distinct, descending `scores`."""

    def __init__(self, scores, pos, neg, threshold, prevalence=None):
        positives = pos.sum(axis=-1, keepdims=True)
        negatives = neg.sum(axis=-1, keepdims=True)
        share = positives / (positives + negatives) if prevalence is None else prevalence
        self.scores = scores
        self.pos, self.neg = pos / positives, neg / negatives
        self.real, self.false = share * self.pos, (1 - share) * self.neg
        self.share = self.real.sum(axis=-1)
        alarms = np.count_nonzero(scores >= threshold)
        self.tp, self.fp = (part[..., :alarms].sum(axis=-1) for part in (self.real, self.false))
        self.fn, self.tn = (part[..., alarms:].sum(axis=-1) for part in (self.real, self.false))

    @cached_property
    def recalls(self):
        return self.pos.cumsum(axis=-1)

    @cached_property
    def fprs(self):
        return self.neg.cumsum(axis=-1)

    @cached_property
    def alarm_rates(self):
        return (self.real + self.false).cumsum(axis=-1)

    @cached_property
    def precisions(self):
        return self.real.cumsum(axis=-1) / self.alarm_rates.clip(1e-300)

    def mcc(self):
        tp, fp, fn, tn = self.tp, self.fp, self.fn, self.tn
        return (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))

    def partial_auc(self, limit):
        inside = (limit - (self.fprs - self.neg)).clip(0, self.neg)
        rise = self.pos * inside / self.neg.clip(1e-300) / 2
        area = (inside * (self.recalls - self.pos + rise)).sum(axis=-1)
        chance = limit**2 / 2
        return (1 + (area - chance) / (limit - chance)) / 2

    def eer(self):
        def of_one(fprs, recalls):
            return np.interp(1, np.append(0, fprs + recalls), np.append(0, fprs))

        return np.vectorize(of_one, signature="(n),(n)->()")(self.fprs, self.recalls)

    def brier(self):
        return self.real @ (1 - self.scores) ** 2 + self.false @ self.scores**2

    def ece(self):
        bins = np.minimum((1 - self.alarm_rates) * 10, 9).astype(int)
        gaps = self.real - (self.real + self.false) * self.scores
        return sum(np.abs(gaps.sum(axis=-1, where=bins == number)) for number in range(10))

    @cached_property
    def recalibrated_brier(self):
        def of_one(real, false):
            mass = (real + false)[real + false > 0]
            rates = real[real + false > 0] / mass
            fit = optimize.isotonic_regression(rates, weights=mass, increasing=False).x
            return mass @ (fit * (1 - fit))

        return np.vectorize(of_one, signature="(n),(n)->()")(self.real, self.false)


def best(values, allowed):
    return values.max(axis=-1, where=allowed, initial=0)


METRICS = {
    "precision": lambda f: f.tp / (f.tp + f.fp),
    "recall": lambda f: f.tp / (f.tp + f.fn),
    "fpr": lambda f: f.fp / (f.fp + f.tn),
    "npv": lambda f: f.tn / (f.tn + f.fn),
    "accuracy": lambda f: f.tp + f.tn,
    "f1": lambda f: 2 * f.tp / (2 * f.tp + f.fp + f.fn),
    "mcc": Figures.mcc,
    "youden": lambda f: f.tp / (f.tp + f.fn) - f.fp / (f.fp + f.tn),
    "eer": Figures.eer,
    "fpr@recall=0.9": lambda f: f.fprs.min(axis=-1, where=f.recalls >= 0.9 - 1e-12, initial=1),
    "roc_auc": lambda f: (f.pos * (1 - f.fprs + f.neg / 2)).sum(axis=-1),
    "roc_auc@fpr=0.1": lambda f: f.partial_auc(0.1),
    "average_precision": lambda f: (f.pos * f.precisions).sum(axis=-1),
    "ks": lambda f: np.abs(f.recalls - f.fprs).max(axis=-1),
    "precision@recall=0.8": lambda f: best(f.precisions, f.recalls >= 0.8 - 1e-12),
    "recall@precision=0.5": lambda f: best(f.recalls, f.precisions >= 0.5 - 1e-12),
    "recall@fpr=0.01": lambda f: best(f.recalls, f.fprs <= 0.01 + 1e-12),
    "log_loss": lambda f: -f.real @ np.log(f.scores) - f.false @ np.log1p(-f.scores),
    "brier": Figures.brier,
    "ece": Figures.ece,
    "observed_over_expected": lambda f: f.share / ((f.real + f.false) @ f.scores),
    "miscalibration": lambda f: np.maximum(f.brier() - f.recalibrated_brier, 0),
    "discrimination": lambda f: f.share * (1 - f.share) - f.recalibrated_brier,
}


def metrics_of(scores, pos, neg, threshold, prevalence=None, names=METRICS):
    figures = Figures(scores, pos, neg, threshold, prevalence)
    return {name: METRICS[name](figures) for name in names}
