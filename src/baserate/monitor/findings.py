"""What can mislead in live figures, and what a change in them came from."""

import math
from collections.abc import Iterator

from baserate.analysis.findings.labels import OF_ALARMS_ALONE, label_bias, recall_words
from baserate.columns.events import SECOND
from baserate.errors import flag
from baserate.monitor.join import Kind
from baserate.monitor.view import View
from baserate.results import Finding
from baserate.states.confusion import Confusion
from baserate.stats.label_gaps import BIASED_RATIO
from baserate.text import counted, exact, percent, time_span

_SURE = 3  # Standard errors. Reports are read again and again, so chance gets many tries.
_MANY_PENDING = 0.1
_MANY_LOST = 0.05
_MATERIAL_MOVE = 0.02


def label_findings(view: View, age: float) -> Iterator[Finding]:
    """`age` is how many seconds the window ended before the newest event."""
    immature = _immature(view, age)
    yield from filter(
        None, (immature, _biased(view, immature is not None), _horizon_too_short(view))
    )


def _differ(hits: tuple[float, float], rows: tuple[float, float]) -> bool:
    if not all(rows):
        return False
    share = sum(hits) / sum(rows)
    spread = math.sqrt(share * (1 - share) * (1 / rows[0] + 1 / rows[1]))
    return bool(abs(hits[0] / rows[0] - hits[1] / rows[1]) > _SURE * spread)


def _immature(view: View, age: float) -> Finding | None:
    counts, horizon = view.counts, view.rules.horizon
    waiting = f"{counts['pending']:,} of {counted(counts['predictions'], 'prediction')}"
    if view.is_immature and horizon:
        return Finding(
            "immature_window",
            f"There is no label for {waiting} within the horizon of {time_span(horizon / SECOND)}, "
            "so each may yet prove positive. Go by the bounds, or by a window that is past the horizon.",
        )
    usual = counts["label_delay_seconds"]["p90"]
    if counts["pending"] <= _MANY_PENDING * counts["predictions"] or (
        usual is not None and age > usual
    ):
        return None
    return Finding(
        "immature_window",
        f"There is no label yet for {waiting}. Labels that come early may not be typical, so the "
        "figures can "
        f"still move. Compare with an older window ({flag('until')}).",
    )


def _biased(view: View, is_young: bool) -> Finding | None:
    if view.rules.unlabelled == "negative":
        return None
    kinds = view.ledger.kinds
    labelled = kinds[Kind.NEGATIVE] + kinds[Kind.POSITIVE]
    rows = labelled + kinds[Kind.PENDING] + kinds[Kind.LEFT_OUT]
    if not _differ(tuple(labelled), tuple(rows)):
        return None
    quiet, loud = labelled / rows
    if max(quiet, loud) < BIASED_RATIO * min(quiet, loud):
        return None
    fn, tp = kinds[Kind.POSITIVE]
    estimate = ""
    if quiet and loud:
        estimate = recall_words(tp / loud, tp / loud + fn / quiet, Confusion(tp, 0, fn, 0))
    if view.uses_stored_threshold and loud * BIASED_RATIO < 1:
        # The store keeps no scores of unlabelled rows, so it cannot show which alarms were chosen.
        return Finding(
            "labels_biased",
            f"{percent(loud)} of alarms have a label, against {percent(quiet)} of other rows. Recall, "
            f"the false-positive rate and AUC are not those of the field{estimate}. Nor is precision, "
            "unless those alarms were picked at random. Have a random share of all rows labelled.",
            bias=label_bias(frozenset({"alarm_rate"})),
        )
    proviso = (
        "If that is for being alarms, and not because positives are labelled sooner, precision"
        if is_young
        else "Precision"
    )
    if not view.uses_stored_threshold:  # Only at the store's are the unlabelled rows counted.
        cut = exact(view.rules.sign * view.rules.inner_threshold)
        return Finding(
            "labels_biased",
            f"{percent(loud)} of the rows that alarm at {cut} have a label, against {percent(quiet)} of "
            "other rows, so these figures are not those of the field. Have a random share of all "
            "rows labelled.",
            bias=label_bias(frozenset()),
        )
    return Finding(
        "labels_biased",
        f"{percent(loud)} of alarms have a label, against {percent(quiet)} of other rows. {proviso} as "
        "counted holds, but recall, the false-positive rate and AUC are not those of the field"
        f"{estimate}. Have a random share of all rows labelled.",
        bias=label_bias(OF_ALARMS_ALONE | {"alarm_rate"}),
    )


def _horizon_too_short(view: View) -> Finding | None:
    counts, horizon = view.counts, view.rules.horizon
    # A label that waits may be for a prediction that has been forgotten.
    unmatched = counts["unmatched_labels"] + min(counts["early_labels"], counts["expired"])
    late = counts["late_predictions"]
    lost = {
        f"{counted(late, 'prediction')} came older than it": late
        > _MANY_LOST * (late + counts["predictions"]),
        f"{counted(unmatched, 'label')} found no prediction within it": unmatched
        > _MANY_LOST * (unmatched + counts["labelled"]),
    }
    if horizon is None or not any(lost.values()):
        return None
    return Finding(
        "horizon_too_short",
        f"The horizon is {time_span(horizon / SECOND)}, and "
        f"{' and '.join(text for text, many in lost.items() if many)}. "
        "They are not in the figures. Unless old events were sent again, ingest them into a new "
        f"store with a longer {flag('horizon')}.",
    )


def precision_moved(before: Confusion, after: Confusion, then: str, now: str) -> Finding | None:
    if not _differ((before.tp, after.tp), (before.alarms, after.alarms)):
        return None
    old, new = (c.tp / c.alarms for c in (before, after))
    if abs(new - old) < _MATERIAL_MOVE or not all(
        c.positives and c.negatives for c in (before, after)
    ):
        return None
    rates = [float(c.positives / c.total) for c in (before, after)]
    # Each cause changed first and changed last, averaged, so that the two parts add up.
    grid = [[c.at(rate).tp / c.at(rate).alarms for rate in rates] for c in (before, after)]
    of_rate = sum(own[1] - own[0] for own in grid) / 2
    of_model = new - old - of_rate
    step = "Look for drift in the inputs, or retrain."
    if abs(of_rate) > abs(of_model):
        step = "Choose the threshold anew for today's base rate."
    recalls, fprs = (
        [percent(c.tp / c.positives) for c in (before, after)],
        [percent(c.fp / c.negatives) for c in (before, after)],
    )
    return Finding(
        "precision_moved",
        f"Precision was {percent(old)} {then}, and {percent(new)} {now}. The base rate accounts for "
        f"{100 * of_rate:+z.1f} points: it went from {percent(rates[0])} to {percent(rates[1])}. "
        "The model accounts "
        f"for {100 * of_model:+z.1f}: recall went from {recalls[0]} to {recalls[1]}, and the "
        "false-positive rate from "
        f"{fprs[0]} to {fprs[1]}. {step}",
    )
