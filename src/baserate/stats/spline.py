"""Log-odds as a rising broken line, fitted to counts of positives and negatives.

A straight line (Platt's) is wrong for most shapes of score, and free steps (isotonic) follow the
noise. Here each bend has a price. So a few rows give nearly a straight line, and many give its shape.
"""

from dataclasses import dataclass

import numpy as np

from baserate._types import Array

_LEAST_SLOPE = 1e-3  # For a standard deviation of x. It keeps the line strictly rising.
_MOST_STEPS = 60
_MOST_HALVINGS = 20
_SETTLED = 1e-4  # In log-likelihood.
_RIDGE = 1e-3  # It keeps the equations solvable where the classes never overlap.


@dataclass(frozen=True)
class Spline:
    """The log-odds at each knot."""

    knots: Array
    log_odds: Array
    evidence: float  # The log marginal likelihood, by Laplace's method.


def fitted_spline(x: Array, hits: Array, misses: Array, knots: Array, bend: float) -> Spline:
    """`bend` is how far the log of the slope is expected to move over the whole line."""
    problem = _Problem.of(x, hits, misses, knots, bend)
    guess = np.append(np.log(hits.sum() / misses.sum()), np.zeros(len(knots) - 1))
    loss = problem.loss(guess)
    for _ in range(_MOST_STEPS):
        gradient, curvature = problem.derivatives(guess)
        step = np.linalg.solve(curvature, gradient)
        step /= max(np.abs(step[1:]).max() / 2, 1)  # A slope is an exponential, so steps overshoot.
        for _ in range(_MOST_HALVINGS):
            if (tried := problem.loss(guess - step)) <= loss:
                break
            step /= 2
        guess -= step
        gain = loss - tried
        loss = tried
        if gain < _SETTLED:
            break
    complexity = np.linalg.slogdet(curvature)[1] + 2 * (len(knots) - 2) * np.log(bend)
    return Spline(knots, problem.log_odds(guess, problem.at_knots), float(-loss - complexity / 2))


@dataclass(frozen=True)
class _Problem:
    """A guess is the log-odds at the middle, and then the log of each segment's slope."""

    ramps: (
        Array  # For each point and segment: how much of it lies between the middle and the point.
    )
    at_knots: Array
    hits: Array
    misses: Array
    price: Array  # Of bends, as a quadratic form.

    @classmethod
    def of(cls, x: Array, hits: Array, misses: Array, knots: Array, bend: float) -> "_Problem":
        rows = hits + misses
        middle = np.average(x, weights=rows)
        spread = np.sqrt(np.average((x - middle) ** 2, weights=rows)) or 1.0

        def ramps(at: Array) -> Array:
            starts, ends = knots[:-1], knots[1:]
            return np.asarray((at[:, None].clip(starts, ends) - middle.clip(starts, ends)) / spread)

        segments = len(knots) - 1
        bends = np.diff(np.eye(segments + 1)[1:], axis=0)
        price = bends.T @ bends * segments / bend**2 + _RIDGE * np.eye(segments + 1)
        return cls(ramps(x), ramps(knots), hits, misses, price)

    def log_odds(self, guess: Array, ramps: Array) -> Array:
        return np.asarray(guess[0] + ramps @ (np.exp(guess[1:]) + _LEAST_SLOPE))

    def loss(self, guess: Array) -> float:
        log_odds = self.log_odds(guess, self.ramps)
        misfit = (self.hits + self.misses) @ np.logaddexp(0, log_odds) - self.hits @ log_odds
        return float(misfit + guess @ self.price @ guess / 2)

    def derivatives(self, guess: Array) -> tuple[Array, Array]:
        """The gradient, and Fisher's information."""
        chance = np.exp(-np.logaddexp(0, -self.log_odds(guess, self.ramps)))
        rows = self.hits + self.misses
        pulls = np.column_stack((np.ones(len(rows)), self.ramps * np.exp(guess[1:])))
        gradient = pulls.T @ (rows * chance - self.hits) + self.price @ guess
        return gradient, (pulls.T * (rows * chance * (1 - chance))) @ pulls + self.price
