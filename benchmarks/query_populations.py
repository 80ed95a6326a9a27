"""Simulated lists of 20 with one relevant item, whose queries do not all count alike."""

from dataclasses import dataclass

import numpy as np
from scipy import special

LENGTH = 20
TRUTH_QUERIES = 2_000_000
SLICE_SHARES = (0.7, 0.2, 0.1)
SLICE_HARDNESS = np.array([-1.0, 0.5, 1.5])


@dataclass(frozen=True)
class UnevenQueries:
    """The item is at a geometric rank, and first with about `top_chance`.

    plain: all queries count alike. weights: a query weighs exp(z), and is harder by z. slices: three
    slices of fixed and unlike sizes and hardness, whose means are averaged.
    """

    kind: str
    queries: int
    top_chance: float

    def __str__(self):
        return f"{self.queries} queries, top chance {self.top_chance}; {self.kind}"

    def _ranks(self, hardness, rng):
        chance = special.expit(special.logit(self.top_chance) - 0.7 * hardness)
        return rng.geometric(chance).clip(max=LENGTH)

    def draw(self, rng, models=("score",)):
        """Every model is as good as the others."""
        hardness = rng.standard_normal(self.queries)
        extra = {}
        if self.kind == "weights":
            extra = {"weight": np.exp(hardness).repeat(LENGTH)}
        if self.kind == "slices":
            part = np.cumsum(SLICE_SHARES).searchsorted(
                (np.arange(self.queries) + 0.5) / self.queries
            )
            hardness += SLICE_HARDNESS[part]
            extra = {"by": part.repeat(LENGTH), "average": "slices"}
        is_relevant = np.arange(LENGTH) == 0

        def scores():
            ranks = self._ranks(hardness, rng)
            return np.where(is_relevant, 0.5 - ranks[:, None], -np.arange(LENGTH)).ravel()

        return {
            "query": np.arange(self.queries).repeat(LENGTH),
            "label": np.tile(is_relevant, self.queries),
            "score": {name: scores() for name in models},
            **extra,
        }

    def truth(self):
        rng = np.random.default_rng(0)
        hardness = rng.standard_normal(TRUTH_QUERIES)
        if self.kind == "weights":
            hardness += 1  # As its own weights make it.
        if self.kind == "slices":
            hardness += np.resize(SLICE_HARDNESS, TRUTH_QUERIES)
        ranks = self._ranks(hardness, rng)
        return {
            "mrr": (1 / ranks).mean(),
            "hit@3": (ranks <= 3).mean(),
            "ndcg@10": ((ranks <= 10) / np.log2(1 + ranks)).mean(),
            "recall@5": (ranks <= 5).mean(),
        }


TUNING = [UnevenQueries("weights", 150, 0.6), UnevenQueries("slices", 150, 0.6)]
REPORTED = [
    UnevenQueries("weights", 100, 0.4),
    UnevenQueries("weights", 600, 0.85),
    UnevenQueries("slices", 100, 0.4),
    UnevenQueries("slices", 600, 0.85),
]
