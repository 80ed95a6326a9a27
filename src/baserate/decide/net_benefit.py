"""The decision curve (Vickers and Elkin 2006): is acting on the model better than all or none?"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from baserate.errors import InputError, option
from baserate.metrics.registry import Request, find
from baserate.options import parsers
from baserate.results import Estimate, Results
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.estimates import moved
from baserate.text import figure, rate

_DEFAULT_RISKS = tuple(step / 100 for step in range(1, 100))


def checked_risks(net_benefit: bool, risk: Any, harm: Any) -> tuple[list[float], float]:
    risks = sorted({parsers.share("risk", own, closed=True) for own in parsers.as_list(risk)})
    if 1 in risks:
        raise InputError(
            f"{option('risk')} must be below 1: at 1, no false alarm is ever worth it."
        )
    if harm is not None and not (risks or net_benefit):
        raise InputError(
            f"{option('harm')} is part of net benefit: add {option('net_benefit', True)}."
        )
    cost = 0.0 if harm is None else parsers.share("harm", harm, closed=True)
    return risks or list(_DEFAULT_RISKS if net_benefit else ()), cost


def with_net_benefit(
    results: Results, measurement: BinaryMeasurement, risks: Sequence[float], harm: float
) -> Results:
    if not measurement.model.holds_probabilities:
        raise InputError(
            f"Net benefit alarms where the risk is high enough, but {measurement.name} holds no probabilities "
            f"of the positive class. Calibrate it, or use {option('cost_fp')} and {option('cost_fn')}."
        )
    fields, rows = (None, *measurement.settings.prevalences), []
    for risk in risks:
        figures = measurement.at_threshold(risk)
        for name in "net_benefit", "net_benefit_all":
            for prevalence in fields:
                row = figures.estimate(Request(find(name), risk), prevalence)
                rows.append(
                    _less(
                        replace(row, metric=name, model=measurement.name),
                        harm * (name == "net_benefit"),
                    )
                )
    curves = {prevalence: _curve(rows, prevalence) for prevalence in fields}
    notes = [
        "Net benefit is real alarms per row, less false ones at the odds of the risk"
        + (f", less a harm of {figure(harm)}" if harm else "")
        + ". A row alarms when its score, as it is, reaches the risk."
    ]
    return replace(
        results,
        summary=[
            *results.summary,
            _verdict(curves[measurement.settings.populations[0]], measurement.name),
        ],
        metrics=[*results.metrics, *rows],
        conventions={**results.conventions, "harm": harm},
        notes=[*notes, *results.notes],
        curves={
            measurement.name: {**results.curves.get(measurement.name, {}), "net_benefit": curves}
        },
    )


def _less(row: Estimate, harm: float) -> Estimate:
    return moved(row, lambda own: own - harm)


def _curve(rows: Sequence[Estimate], prevalence: float | None) -> dict[str, Any]:
    own = [row for row in rows if row.prevalence == prevalence]
    return {
        "threshold": np.array([row.threshold for row in own[::2]]),
        "net_benefit": np.array([row.value for row in own[::2]]),
        "all": np.array([row.value for row in own[1::2]]),
        "none": np.zeros(len(own) // 2),
    }


def _verdict(curve: dict[str, Any], model: str) -> str:
    wins = curve["net_benefit"] > np.maximum(curve["all"], 0) + 1e-12
    runs = [
        [risk for risk, _ in run]
        for won, run in groupby(zip(curve["threshold"], wins, strict=True), lambda pair: pair[1])
        if won
    ]
    if not runs:
        return (
            f"At no risk tried does {model} have more net benefit than alarming on all or on none."
        )
    longest = max(runs, key=len)
    span = f"a risk of {rate(longest[0])}"
    if len(longest) > 1:
        span = f"risks from {rate(longest[0])} to {rate(longest[-1])}"
    others = ", and at some others" * (len(runs) > 1)
    return f"{model} has more net benefit than alarming on all or on none at {span}{others}."
