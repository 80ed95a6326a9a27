"""What the laws of every task share."""

import math

from pytest import approx


def assert_mirrored(forward, backward):
    """Two lists of differences, the second with the models swapped."""

    def number(value):
        return math.nan if value is None else float(value)

    for one, other in zip(forward, backward, strict=True):
        expected = [-number(one[key]) for key in ("value", "high", "low")]
        expected += [number(one[key]) for key in ("se", "p_value")]
        found = [number(other[key]) for key in ("value", "low", "high", "se", "p_value")]
        assert found == approx(expected, nan_ok=True, abs=1e-12, rel=1e-12), one
        assert one["method"] == other["method"]
