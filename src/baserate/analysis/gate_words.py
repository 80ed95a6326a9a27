"""A failed gate in words: what was required, what was found, and what falls short."""

from baserate.analysis.gates import Gate
from baserate.errors import flag
from baserate.results import Difference, Estimate
from baserate.text import exact, figure, figure_in_interval, rate, signed, signed_in_interval

_COMPARISONS = {">=": "at least", "<=": "at most", ">": "above", "<": "below"}
_SHORTFALLS = {
    "figure": "The figure itself falls short.",
    "interval": "The figure meets that, and only its interval falls short: more data could settle it.",
    "bound": "The figure meets that, and only its bound falls short.",
    "pending": "That does not settle it: wait for the labels, or ask for an older window.",
}


def failure(
    gate: Gate, row: Estimate, cause: str, note: str | None, confidence: float | None
) -> str:
    required = _required(gate, row, confidence)
    if cause == "undefined":
        return f"{required} There is no such figure, as {note}."
    if cause in _SHORTFALLS:
        return f"{required} {_found(row)} {_SHORTFALLS[cause]}"
    accept = f"To accept that, add {flag('mute', cause.replace(' ', ''))}."
    if cause == "too_few_differences":
        doubt = "But too few differ to rule out rare, larger changes (see too_few_differences)."
    else:
        doubt = f"But the finding {cause} calls that figure biased, so it is no evidence."
    return f"{required} {_found(row)} {doubt} {accept}"


def too_small(gate: Gate, row: Estimate, reason: str, confidence: float | None) -> str:
    return f"{_required(gate, row, confidence)} This slice is too small to judge: {reason}."


def _required(gate: Gate, row: Estimate, confidence: float | None) -> str:
    subject = f"The {row.metric}"
    if isinstance(row, Difference):
        subject = f"The change in {row.metric} from {row.baseline} to {row.model}"
    elif gate.suffix == ".held_out":
        subject += " to expect on new rows"
    end = "low" if gate.field.endswith("low") else "high"
    where = ""
    if gate.is_on_interval:
        where = f" at the {end} end of its {rate(confidence or 0.95)} interval"
    elif gate.field != "value":
        where = f" at its {end}er bound"
    return f"{subject} had to be {_COMPARISONS[gate.comparison]} {exact(gate.bound)}{where}."


def _found(row: Estimate) -> str:
    is_change = isinstance(row, Difference)
    if row.low is not None and row.high is not None:
        if is_change:
            return "It is {} [{}, {}].".format(*signed_in_interval(row.value, row.low, row.high))
        return f"It is {figure_in_interval(row.value, row.low, row.high)}."
    shown = signed if is_change else figure
    if row.bound_low is not None and row.bound_high is not None and row.bound_low < row.bound_high:
        return f"It could be from {shown(row.bound_low)} to {shown(row.bound_high)}."
    return f"It is {shown(row.value)}."
