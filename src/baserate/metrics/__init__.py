"""The registry and the formulas. Importing a family's module declares its metrics."""

from baserate.metrics import (
    across_thresholds,
    answers,
    at_threshold,
    calibration,
    classes,
    clicks,
    exposure,
    groups,
    lists,
    money,
    policy,
)  # isort: skip

__all__ = [
    "across_thresholds",
    "answers",
    "at_threshold",
    "calibration",
    "classes",
    "clicks",
    "exposure",
    "groups",
    "lists",
    "money",
    "policy",
]
