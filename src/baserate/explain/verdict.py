"""A verdict in words."""

import math
from dataclasses import dataclass

from baserate.errors import flag
from baserate.explain.estimates import where
from baserate.inference.interval import FEWEST_CLUSTERS, FEWEST_ROWS, IntervalPlan
from baserate.results import Difference, Verdict
from baserate.tasks.task import Support
from baserate.text import amount, counted, figure, p_value, rate, signed, signed_in_interval

_MOST_WORTH_NAMING = 1000  # Times the data.


@dataclass(frozen=True)
class Contest:
    """One model against the baseline, on the figure that decides."""

    row: Difference
    before: float
    after: float
    support: Support
    plan: IntervalPlan | None


def verdict_lines(verdict: Verdict, contest: Contest) -> list[str]:
    row = contest.row
    if contest.support.unit != "queries" or row.wins is None or verdict.code == "different":
        return [verdict.sentence]
    queries = counted(contest.support.size, "query", "queries")
    outcomes = f"Of {queries} it wins {row.wins:,}, ties {row.ties:,} and loses {row.losses:,}."
    return [verdict.sentence, outcomes]


def not_comparable(contest: Contest) -> str:
    row = contest.row
    return f"{row.model} and {row.baseline} cannot be compared on {_name(contest)}: {row.note}."


def untested(contest: Contest) -> str:
    row = contest.row
    why = (
        f"as {row.note}"
        if math.isinf(row.value)
        else "with no interval to say whether that is noise"
    )
    return f"{row.model} has {_name(contest)} {_values(contest)} for {row.baseline}, {why}."


def in_the_same_order(contest: Contest) -> str:
    row = contest.row
    return (
        f"{row.model} is equivalent to {row.baseline} on {_name(contest)}: their scores differ, but put "
        "the rows that it compares in the same order."
    )


def identical(contest: Contest) -> str:
    row = contest.row
    return (
        f"{row.model} is identical to {row.baseline} on {_name(contest)}: both have "
        f"{figure(contest.after)}, and no row differs."
    )


def within_margin(contest: Contest, margin: float) -> str:
    row = contest.row
    return (
        f"No difference that matters between {row.model} and {row.baseline} on {_facts(contest)}, "
        f"within a margin of {margin:g}."
    )


def real(contest: Contest, code: str) -> str:
    relation = "differs from" if code == "different" else f"is {code} than"
    return f"{contest.row.model} {relation} {contest.row.baseline} on {_facts(contest)}."


def could_hide_harm(contest: Contest, times: float) -> str:
    harm = (
        f"a rare harm that the sample missed could move that by {figure(contest.row.unseen or 0)}"
    )
    return f"{_unsure(contest)}; {harm}, and ruling it out would take {_needed(contest, times)}."


def too_small_to_call_alike(contest: Contest) -> str:
    usual = f"{FEWEST_ROWS} rows of each class, or {FEWEST_CLUSTERS} groups or queries"
    return f"{_unsure(contest)}; it takes {contest.support.needs or usual}."


def needs_more(contest: Contest, times: float) -> str:
    return f"{_unsure(contest)}; it would take {_needed(contest, times)}."


def _needed(contest: Contest, times: float) -> str:
    support = contest.support
    if times > _MOST_WORTH_NAMING:
        return f"over {_MOST_WORTH_NAMING:,} times the {support.unit}"
    rounded = amount(float(f"{times * support.size:.2g}"))
    return f"about {rounded} {support.unit}, not {support.size:,}"


def wants_the_largest_weight(contest: Contest) -> str:
    doubt = f"actions that the log lacks could put it anywhere {_bounds(contest)}"
    return _undecided(contest, flag("max_weight"), doubt)


def biased(contest: Contest) -> str:
    doubt = f"that figure is biased (see {contest.row.biased_by})"
    return _undecided(contest, "fair evidence", doubt)


def wants_negatives(contest: Contest) -> str:
    row = contest.row
    return (
        f"Undecided between {row.model} and {row.baseline} on {_name(contest)}: there are too few "
        "negatives to resolve it (see too_few_negatives)."
    )


def wants_a_curve(contest: Contest) -> str:
    doubt = f"other curves put it anywhere {_bounds(contest)}"
    return _undecided(contest, "an examination curve", doubt)


def leaves_out_classes(contest: Contest) -> str:
    return _undecided(contest, "fair evidence", f"one model's average {contest.row.note}")


def wants_judgments(contest: Contest) -> str:
    doubt = f"judging the unjudged documents could put it anywhere {_bounds(contest)}"
    return _undecided(contest, "judgments", doubt)


def despite_unjudged(contest: Contest, verdict: Verdict) -> str:
    return (
        f"{verdict.sentence} Judging the unjudged documents could put it {_bounds(contest)}: still "
        f"{verdict.code}."
    )


def _name(contest: Contest) -> str:
    row = contest.row
    if row.prevalence is None:
        return row.metric
    place = "at the field mix" if contest.support.has_class_mix else where(row.prevalence)
    return f"{row.metric} {place}"


def _values(contest: Contest) -> str:
    return f"{figure(contest.after)} against {figure(contest.before)}"


def _facts(contest: Contest) -> str:
    row = contest.row
    assert contest.plan and row.low is not None and row.high is not None
    assert row.p_adjusted is not None
    change, low, high = signed_in_interval(row.value, row.low, row.high)
    interval = f"{rate(contest.plan.confidence)} interval {low} to {high}"
    return f"{_name(contest)}: {_values(contest)}, {change} ({interval}, {p_value(row.p_adjusted)})"


def _unsure(contest: Contest) -> str:
    row = contest.row
    return f"Too little data to tell {row.model} from {row.baseline} on {_facts(contest)}"


def _bounds(contest: Contest) -> str:
    row = contest.row
    return f"from about {signed(row.bound_low or 0)} to {signed(row.bound_high or 0)}"


def _undecided(contest: Contest, lack: str, doubt: str) -> str:
    row = contest.row
    return (
        f"Undecided between {row.model} and {row.baseline} on {row.metric}, for want of {lack}: "
        f"{_values(contest)} is {signed(row.value)}, but {doubt}."
    )
