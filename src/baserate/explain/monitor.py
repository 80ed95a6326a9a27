"""A monitor's window in words."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from baserate.errors import flag
from baserate.explain.estimates import Estimates
from baserate.explain.headline import precision_lines
from baserate.explain.narrator import about_model
from baserate.results import Finding, LeadIn
from baserate.text import counted, figure, moment, percent

ALL_TIME = "over all time"
ASSUMPTION = (
    "Figures at a prevalence assume that each class's scores are distributed there as among the "
    "labelled rows."
)
DEFAULT_THRESHOLD = "The threshold is 0.5 by default; a store takes its own when it is made."
NO_THRESHOLD = (
    "Not every score is a probability of the positive class, so there is no default threshold. "
    f"For precision and recall, add {flag('threshold')}."
)
WHOLE_BUCKETS = "Windows are whole hours, and whole days further back than a week."


def newest_event_note(newest: int) -> str:
    return f"Times are in UTC. The newest event is at {moment(newest)}."


def window_line(
    counts: Mapping[str, Any], span: str, model: str | None, is_newest_mature: bool = False
) -> str:
    """What the window holds. `model` is given where the report has several."""
    whose = "" if model is None else f"For {model}: "
    if not counts["predictions"]:
        return f"{whose}There are no predictions {'yet' if span == ALL_TIME else span}."
    predictions = counted(counts["predictions"], "prediction")
    labelled = percent(counts["labelled_share"])
    which = ", the newest window that is past the horizon" if is_newest_mature else ""
    return LeadIn(f"{whose}{predictions} {span}, {labelled} labelled{which}.")


def outcome_lines(counts: Mapping[str, Any], estimates: Estimates, is_immature: bool) -> list[str]:
    if is_immature:
        return _pending_lines(counts["pending"], estimates)
    lines = []
    if estimates.get("precision"):
        share = percent(counts["positives"] / counts["rows"], 3)
        as_sampled = Estimates(estimates.rows, replace(estimates.settings, prevalences=()))
        lines += precision_lines(as_sampled, place=f"at their base rate of {share}")
    if estimates.settings.prevalences:
        lines += precision_lines(estimates)
    if auc := estimates.get("roc_auc"):
        without = f", without the {counts['pending']:,} pending" if counts["pending"] else ""
        lines.append(f"AUC is {figure(auc.value)}{estimates.interval_words(auc)}{without}.")
    return lines


def _pending_lines(pending: int, estimates: Estimates) -> list[str]:
    precision = estimates.get("precision")
    if precision is None or precision.bound_low is None or precision.bound_high is None:
        return []
    bounds = f"from {percent(precision.bound_low)} to {percent(precision.bound_high)}"
    return [f"With {pending:,} still pending, precision will be {bounds}."]


def of_model(finding: Finding, model: str, is_one_of_several: bool) -> Finding:
    """Each model has rows of its own, so a finding biases only that model's figures."""
    bias = finding.bias and replace(finding.bias, models=frozenset({model}))
    if not is_one_of_several:
        return replace(finding, bias=bias)
    if bias is not None and bias.headline is not None:
        bias = replace(bias, headline=f"For {model}: {bias.headline}")
    return replace(about_model(finding, model), bias=bias)
