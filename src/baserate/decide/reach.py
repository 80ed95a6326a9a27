"""A target that nothing meets: how near one can come, and whether more labels could change that."""

import math

from baserate.decide.funnel import Reviewed
from baserate.decide.goal import Goal
from baserate.explain.estimates import where
from baserate.metrics.registry import request
from baserate.results import Finding
from baserate.states.confusion import Confusion
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.figures.at_threshold import ThresholdFigures
from baserate.text import counted


def field_words(goal: Goal) -> str:
    fields = goal.settings.populations
    return where(fields[0]) if len(fields) == 1 else "at every prevalence given"


def reach_line(nearest: Goal, c: Confusion, rule: str) -> str:
    limit = nearest.approaching
    assert limit is not None
    keeping = f"With {nearest.limit_words}, the" if nearest.limits else "The"
    reached = limit.words(float(limit.value(c)))
    if len(nearest.settings.prevalences) > 1 and limit.hardest(c):
        reached += f" {where(limit.hardest(c))}"
    return f"{keeping} best that can be reached is {reached}, {rule}."


def out_of_reach(
    goal: Goal, nearest: ThresholdFigures | Reviewed, measurement: BinaryMeasurement, step: str
) -> Finding:
    limit = next((own for own in goal.limits if not own.is_met(nearest.confusion)), goal.limits[0])
    row = nearest.estimate(request(limit.metric), limit.hardest(nearest.confusion))
    hope = row.high if limit.is_floor else row.low
    if hope is None or row.value == limit.bound:
        message = f"Nothing gives {goal.limit_words}."
    elif (hope < limit.bound) == limit.is_floor:
        message = (
            f"The target is {limit.words()}, and even the interval reaches only {limit.words(hope)}, so "
            "more labels are unlikely to help."
        )
    else:  # An interval narrows as the root of the rows. Twice that many gives it a fair chance.
        scale = 2 * ((hope - row.value) / (limit.bound - row.value)) ** 2
        positives, negatives = (math.ceil(scale * rows) for rows in measurement.states.class_rows)
        message = (
            f"The sample is too small to rule {limit.words()} out: the interval reaches "
            f"{limit.words(hope)}. "
            f"About {counted(positives, 'positive')} and {counted(negatives, 'negative')} would "
            "settle it."
        )
    return Finding("target_out_of_reach", f"{message} {step}")
