"""Release gates, such as `precision.low>=0.4`."""

import math
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from baserate.data.options import as_list, parse_number
from baserate.errors import InputError, option
from baserate.metrics.registry import Request, refuse_answers, request
from baserate.results import Estimate, GateResult, Results
from baserate.text import listed, quoted

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_GATE = re.compile(
    r"([^<>]+?)(\.delta|\.held_out)?(?:\.(low|high|bound_low|bound_high|value))?(>=|<=|>|<)([^<>=]+)",
    re.IGNORECASE,
)
_ROUNDING = 1e-12  # So that 0.7 − 0.6 reaches 0.1.


@dataclass(frozen=True)
class Gate:
    text: str
    request: Request
    suffix: str  # ".delta", ".held_out" or none.
    field: str
    comparison: str
    bound: float

    def holds(self, value: float | None) -> bool:
        if value is None:
            return False
        near = abs(value - self.bound) <= _ROUNDING * abs(self.bound)
        return bool(_COMPARISONS[self.comparison](self.bound if near else value, self.bound))


def parse_gates(
    require: Any, has_intervals: bool, lists_first: bool = False, answers: bool = False
) -> list[Gate]:
    gates = []
    for typed in as_list(require):
        text = "".join(str(typed).split()).replace("≥", ">=").replace("≤", "<=")
        parts = _GATE.fullmatch(text)
        bound = parts and parse_number(parts[5])
        if not parts or not isinstance(bound, float):
            raise InputError(
                f"{quoted(typed)} is not a gate. Write a metric, a comparison and a number, in quotes "
                f"so that a shell leaves the > alone: {option('require', 'precision.low>=0.4')}."
            )
        suffix, field = (parts[2] or "").lower(), (parts[3] or "value").lower()
        gate = Gate(text, request(parts[1], lists_first), suffix, field, parts[4], bound)
        if field in ("low", "high") and not has_intervals:
            raise InputError(f"The gate {quoted(typed)} needs intervals, which are turned off.")
        if gate.request.metric.is_count and field != "value":
            raise InputError(f"The gate {quoted(typed)} is on a count, which has no .low or .high.")
        _check_bound(gate)
        gates.append(gate)
    if not answers:
        refuse_answers(gate.request for gate in gates)
    return gates


def _check_bound(gate: Gate) -> None:
    """A forgotten % would give a gate that cannot fail."""
    low, high = gate.request.metric.bounds
    high = 2 if gate.request.name == "brier" else high  # That of several classes.
    if gate.suffix == ".delta":
        low, high = low - high, high - low
    if not low <= gate.bound <= high:
        hint = f" For {gate.bound:g} percent, write {gate.bound:g}%." * (1 < abs(gate.bound) <= 100)
        raise InputError(
            f"The gate {quoted(gate.text)} does not depend on the data: that figure is always from "
            f"{low:g} to {high:g}.{hint}"
        )


def with_gates(results: Results, gates: Sequence[Gate]) -> Results:
    """A gate must hold at every prevalence given, for every class and every model but the baseline."""
    return replace(
        results, gates=[outcome for gate in gates for outcome in _outcomes(gate, results)]
    )


def _outcomes(gate: Gate, results: Results) -> Iterator[GateResult]:
    baseline = results.conventions.get("baseline")
    if gate.suffix == ".delta" and baseline is None:
        raise InputError(
            f"The gate {quoted(gate.text)} is on a difference, so it needs two models."
        )
    held = {"": results.metrics, ".delta": results.differences, ".held_out": results.held_out}
    overall = [r for r in held[gate.suffix] if (r.query, r.slice, r.stage) == (None, None, None)]
    rows = [r for r in overall if r.metric == gate.request.name]
    if not rows:
        names = listed(dict.fromkeys(r.metric + gate.suffix for r in overall), 30) or "none like it"
        raise InputError(
            f"The gate {quoted(gate.text)} is on a figure that this report lacks. It has {names}."
        )
    fields = results.conventions.get("prevalences", ())
    for row in [r for r in rows if r.prevalence in fields] or [
        r for r in rows if r.prevalence is None
    ]:
        if baseline is None or row.model != baseline:
            yield _outcome(gate, row, bool(results.conventions.get("class_mix")))


def _outcome(gate: Gate, row: Estimate, at_mix: bool) -> GateResult:
    value, note = getattr(row, gate.field), "at the field mix" if at_mix else None
    if gate.request.average and row.note:  # Never predicting a class must not lift its average.
        value, note = None, f"the average {row.note}"
    elif value is None or math.isnan(value):
        note = row.note or f"there is no {'bound' if 'bound' in gate.field else 'interval'}"
    whose, prevalence = row.class_label or row.model, None if at_mix else row.prevalence
    return GateResult(
        gate.text, row.metric, whose, prevalence, value, gate.bound, gate.holds(value), note
    )
