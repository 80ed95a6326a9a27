"""Every finding's code, for the options that name one."""

from typing import Any

from baserate.data.options import as_list
from baserate.errors import InputError, option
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
