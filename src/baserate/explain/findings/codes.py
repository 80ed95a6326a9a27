"""Every finding's code, for the options that name one."""

from typing import Any

from baserate.errors import InputError, option
from baserate.metrics.registry import find
from baserate.options.parsers import as_list
from baserate.results import Results
from baserate.text import did_you_mean, listed, quoted

CODES = (
    "accuracy_paradox",
    "auc_is_between_groups",
    "coarse_scores",
    "few_groups_dominate",
    "field_is_no_mixture",
    "horizon_too_short",
    "immature_window",
    "independence_assumed",
    "labels_biased",
    "lift_is_between_groups",
    "many_groups_left_out",
    "many_unjudged",
    "miscalibrated",
    "missed_on_held_out",
    "no_false_alarms",
    "precision_collapses",
    "precision_moved",
    "prevalence_unclear",
    "queries_missing",
    "roc_flatters",
    "rows_not_shared",
    "scores_reversed",
    "simpsons_paradox",
    "slice_too_small",
    "stages_not_independent",
    "target_not_guaranteed",
    "target_out_of_reach",
    "ties_matter",
    "too_few_differences",
    "too_few_groups",
    "too_few_negatives",
    "too_few_positives",
    "unequal_judging",
    "weak_slice",
    "wide_bound",
)
OF_SLICES = ("weak_slice", "simpsons_paradox")
# The figures that a classifier's finding is read from.
_READ_FROM = {
    "accuracy_paradox": ("accuracy",),
    "auc_is_between_groups": ("roc_auc", "gauc"),
    "coarse_scores": ("roc_auc",),
    "few_groups_dominate": ("gauc", "gauc_macro"),
    "lift_is_between_groups": ("roc_auc", "gauc"),
    "precision_collapses": ("precision",),
    "roc_flatters": ("roc_auc", "average_precision"),
    "scores_reversed": ("roc_auc",),
}
# For these, any metric of the same family will do.
_READ_FROM_ONE_LIKE = {
    "many_groups_left_out": "gauc",
    "miscalibrated": "log_loss",
    "no_false_alarms": "precision",
}


def refuse_if_not_looked_for(code: str, results: Results) -> None:
    """A finding's absence is evidence only if the report would have given it."""
    gate = option("fail_on", code)
    if code in OF_SLICES and results.slices:
        if results.command not in ("evaluate", "rank"):
            raise InputError(
                f"{gate} could never fail here, as only evaluate and rank look for it. "
                f"Use {option('require_each')}."
            )
        if code == "weak_slice" and results.conventions.get("confidence") is None:
            raise InputError(f"{gate} needs intervals, which are turned off.")
    is_narrowed = results.command != "rank" and results.conventions.get("metrics")
    if is_narrowed and (lacking := _metrics_lacking(code, results)):
        more = " and ".join(lacking)
        raise InputError(f"{gate} could never fail here. Add {more} to {option('metrics')}.")


def _metrics_lacking(code: str, results: Results) -> list[str]:
    computed = {row.metric for row in results.metrics}
    if example := _READ_FROM_ONE_LIKE.get(code):
        families = {find(name).family for name in computed}
        return [] if find(example).family in families else [example]
    return [name for name in _READ_FROM.get(code, ()) if name not in computed]


def checked_codes(keyword: str, given: Any) -> tuple[str, ...]:
    """One code, several, or a list of them with commas."""
    typed = [part.strip() for item in as_list(given) for part in str(item).split(",")]
    codes = []
    for name in filter(None, typed):
        code = name.lower().replace("-", "_").replace(" ", "_")
        if code not in CODES:
            hint = did_you_mean(code, CODES) or f" The codes are {listed(CODES, len(CODES))}."
            raise InputError(f"{option(keyword)} names no finding: {quoted(name)}.{hint}")
        codes.append(code)
    return tuple(dict.fromkeys(codes))
