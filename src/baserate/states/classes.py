"""Several classes: each one against the rest, along the last axis."""

from dataclasses import dataclass

import numpy as np

from baserate._types import Array, Value
from baserate.states.confusion import Confusion


@dataclass(frozen=True)
class ClassCounts:
    """For each class, the weight that is rightly predicted, truly of it, and predicted as it."""

    right: Array
    actual: Array
    predicted: Array

    @property
    def total(self) -> Value:
        return self.actual.sum(axis=-1)

    @property
    def each(self) -> Confusion:
        fp, fn = self.predicted - self.right, self.actual - self.right
        tn = self.actual.sum(axis=-1, keepdims=True) - self.actual - fp
        return Confusion(self.right, fp.clip(0), fn.clip(0), tn.clip(0))

    @property
    def pooled(self) -> Confusion:
        each, present = self.each, (self.actual + self.predicted) > 0
        return Confusion(
            *((cell * present).sum(axis=-1) for cell in (each.tp, each.fp, each.fn, each.tn))
        )


@dataclass(frozen=True)
class ClassScores:
    """Each row's class, and a column of scores for each class."""

    label: Array
    scores: list[Array]

    @property
    def of_true_class(self) -> Array:
        own = np.empty(len(self.label))
        for index, column in enumerate(self.scores):
            np.copyto(own, column, where=self.label == index)
        return own
