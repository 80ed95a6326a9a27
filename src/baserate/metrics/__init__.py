"""The registry and the formulas. Importing a family's module declares its metrics."""

from baserate.metrics import at_threshold, across_thresholds, calibration, groups, lists, classes  # isort: skip

__all__ = ["across_thresholds", "at_threshold", "calibration", "classes", "groups", "lists"]
