"""Labels that are missing for some kinds of row more than for others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from baserate._types import Array
from baserate.analysis.scorecard import Scorecard
from baserate.data.class_rows import ClassRows
from baserate.data.numbers import masses_of
from baserate.data.rows import Scores
from baserate.engines.unlabelled import label_histogram
from baserate.errors import flag
from baserate.results import Bias, Finding
from baserate.stats.label_gaps import Imbalance, cuts_to_try, weights_make_up, worst_imbalance
from baserate.text import counted, exact, percent, quoted

OF_ALARMS_ALONE = frozenset({"precision", "tp", "fp"})
_FEWEST_GAPS = 3
_OF_THE_POSITIVES = 0.01  # Fewer gaps than this cannot move a figure by much.
_NEXT_STEP = (
    "Label a random share of the rest too, and give each row 1 / its chance of a label as "
    f"{flag('weight')}."
)


def label_bias(holding: frozenset[str]) -> Bias:
    """All figures are biased but those named, and these only as sampled."""
    but = " but precision" if "precision" in holding else ""
    headline = f"The labelled rows are not a fair sample, so the figures{but} are not the field's."
    return Bias(holding_as_sampled=holding, headline=headline)


def recall_allowing_for(tp: float, fn: float, of_alarms: float, of_others: float) -> str:
    """What recall is if each side of the threshold is labelled at random, at these shares."""
    if not (tp and of_alarms and of_others):
        return ""
    allowed = tp / of_alarms / (tp / of_alarms + fn / of_others)
    return f": allowing for it, recall is about {percent(allowed)}, not {percent(tp / (tp + fn))}"


def labels_biased(card: Scorecard, threshold: float | None) -> Iterator[Finding]:
    """Rows were dropped for want of a label, and they score unlike the rest."""
    rows = card.rows
    least_gaps = max(_FEWEST_GAPS, _OF_THE_POSITIVES * card.class_rows[0])
    if rows.unlabelled is None or rows.unlabelled.total < least_gaps:
        return
    values = rows.predicted if rows.score is None else rows.score
    assert values is not None
    histogram = label_histogram(rows.unlabelled, rows.labelled or Scores(values, rows.count))
    scores, bins = histogram.least, histogram.mass
    if card.scale.lower_is_positive:
        scores, bins = -scores[::-1], bins[::-1]
    above = np.append(bins[::-1].cumsum(axis=0)[::-1], [[0, 0]], axis=0)

    def imbalance(cuts: Array, start: int = 0) -> Imbalance | None:
        """Among the rows from the bin `start` up. Its place is then a bin."""
        found = worst_imbalance(above[cuts], above[start], least_gaps)
        return found and replace(found, place=int(cuts[found.place]))

    inner = 1 if rows.score is None else threshold and card.scale.inward(threshold)
    first_alarm = None if inner is None else int(scores.searchsorted(inner))
    at_threshold = None if first_alarm is None else imbalance(np.array([first_alarm]))
    found = at_threshold or imbalance(cuts_to_try(bins))
    if found is None or _is_weighted_back(card, scores[found.place], above[found.place], above[0]):
        return
    precision_holds = False
    if (
        first_alarm is not None
        and above[first_alarm, 1]
        and not (rows.score is not None and rows.predicted is not None)
    ):
        cuts = first_alarm + cuts_to_try(bins[first_alarm:])
        precision_holds = imbalance(cuts, first_alarm) is None
    part, estimate = "alarms", ""
    if at_threshold is None or (rows.score is not None and rows.predicted is not None):
        sign = "≤" if card.scale.lower_is_positive else "≥"
        part = f"rows with {card.name} {sign} {exact(card.scale.unrounded(scores[found.place]))}"
    elif inner is not None and rows.weight is None:
        counts = card.sweep.confusion(inner)[0]
        estimate = recall_allowing_for(counts.tp, counts.fn, found.inside, found.outside)
    effect = "Recall, precision and AUC are not those of the field"
    if precision_holds:
        effect = (
            "Precision as counted holds, but recall, the false-positive rate and AUC are not those "
            "of the field"
        )
    yield Finding(
        "labels_biased",
        f"{percent(found.inside)} of {part} have a label, against {percent(found.outside)} of other "
        f"rows, and {counted(rows.unlabelled.total, 'row')} with none were dropped. "
        f"{effect}{estimate}. {_NEXT_STEP}",
        bias=label_bias(OF_ALARMS_ALONE if precision_holds else frozenset()),
    )


def _is_weighted_back(card: Scorecard, score: float, part: Array, totals: Array) -> bool:
    if card.rows.weight is None:
        return False
    weighted = card.sweep.confusion(score)[0]
    share = weighted.alarms / weighted.total
    return weights_make_up(share, part.sum() / totals.sum(), part[1] / totals[1])


def labels_biased_for_any(cards: Sequence[Scorecard]) -> Iterator[Finding]:
    """Models share their rows, so gaps that one model's scores reveal bias them all."""
    by_model = {card.name: list(labels_biased(card, card.threshold)) for card in cards}
    showing = [(name, findings[0]) for name, findings in by_model.items() if findings]
    if not showing:
        return
    name, first = showing[0]
    holds = all(found.bias and found.bias.holding_as_sampled for _, found in showing)
    holds = holds and len(showing) == len(cards)
    bias = label_bias(OF_ALARMS_ALONE if holds else frozenset())
    yield replace(first, message=f"For {name}: {first.message}", bias=bias)


def class_labels_biased(rows: ClassRows) -> Iterator[Finding]:
    """Rows were dropped for want of a label, more of them for some predicted class."""
    if rows.unlabelled is None:
        return
    size, length = len(rows.classes), len(rows.label)
    unlabelled = np.bincount(rows.unlabelled.values, rows.unlabelled.count, size)
    parts = np.column_stack((unlabelled, np.bincount(rows.predicted, rows.count, size)))
    totals = parts.sum(axis=0)
    found = worst_imbalance(parts, totals, _FEWEST_GAPS)
    if found is None:
        return
    mass = np.bincount(rows.predicted, masses_of(rows.weight, rows.count, length), size)
    part = parts[found.place]
    shares = mass[found.place] / mass.sum(), part.sum() / totals.sum(), part[1] / totals[1]
    if rows.weight is not None and weights_make_up(*shares):
        return
    yield Finding(
        "labels_biased",
        f"{percent(found.inside)} of rows predicted as {quoted(rows.classes[found.place])} have a "
        f"label, against {percent(found.outside)} of other rows, and "
        f"{counted(totals[0], 'row')} with none were dropped. Recall, accuracy and AUC are not "
        f"those of the field. {_NEXT_STEP}",
        bias=label_bias(frozenset()),
    )
