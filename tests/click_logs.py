"""Simulated click logs whose truth is known."""

import numpy as np
from scipy import special


def click_log(sessions=2000, shown=10, exponent=1.0, old_noise=1.5, new_noise=0.7, seed=0):
    """The old ranker chose the order. A click needs a look, and then the item's `appeal`."""
    rng = np.random.default_rng(seed)
    quality = rng.normal(size=(sessions, shown))
    old, new = (
        quality + noise * rng.normal(size=quality.shape) for noise in (old_noise, new_noise)
    )
    position = (-old).argsort(axis=1).argsort(axis=1) + 1
    appeal = special.expit(quality - 1.5)
    columns = {
        "session": np.arange(sessions).repeat(shown),
        "item": np.tile(np.arange(shown), sessions),
        "position": position,
        "click": (rng.random(quality.shape) < appeal * position**-exponent).astype(int),
        "old": old,
        "new": new,
        "appeal": appeal,
    }
    return {name: values.ravel() for name, values in columns.items()}
