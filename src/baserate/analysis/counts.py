"""How many rows and groups a classifier's report rests on."""

from typing import Any

from baserate.analysis.figures.lists import IDEAL_FROM_ROWS
from baserate.analysis.scorecard import Scorecard
from baserate.columns.rows import Weighting
from baserate.errors import flag
from baserate.metrics.registry import Family
from baserate.text import amount, counted, dropped_notes, percent

_NOTABLE_SHARE = 0.05


def counts_of(card: Scorecard) -> dict[str, Any]:
    rows, sweep = card.rows, card.sweep
    positives, negatives = card.class_rows
    counts: dict[str, Any] = {
        "rows": positives + negatives,
        "positives": positives,
        "negatives": negatives,
        "dropped": sum(rows.dropped.values()),
    }
    if rows.weight is not None:
        squares = sweep.pos.total_squares + sweep.neg.total_squares
        counts["effective_rows"] = (sweep.positives + sweep.negatives) ** 2 / squares
    if rows.weight is not None or card.grouping is not None:
        counts["effective_positives"], counts["effective_negatives"] = card.sampling.effective_rows
    if card.grouping is not None:
        counts["clusters"] = card.grouping.clusters.count
    if card.within_groups is not None:
        pairs = card.within_groups.pairs
        groups, all_pairs = pairs.census.groups, sweep.positives * sweep.negatives
        counts |= {
            "groups": groups,
            "groups_left_out": groups - pairs.mixed_groups,
            "groups_left_out_share": 1 - pairs.mixed_groups / groups,
            "groups_without_positives": pairs.census.without_positives,
            "pairs_within_share": float(pairs.pairs.sum() / all_pairs) if all_pairs else None,
        }
    return counts


def count_notes(card: Scorecard, counts: dict[str, Any], families: set[Family]) -> list[str]:
    notes = dropped_notes(card.rows.dropped)
    if "effective_rows" in counts:
        notes.append(
            f"Weighted, the {counts['rows']:,} rows hold the evidence of "
            f"{amount(counts['effective_rows'])}."
        )
        notes += _unseen_note(card)
    if counts.get("groups_left_out") and Family.GROUPS in families:
        notes.append(
            f"{counts['groups_left_out']:,} of {counted(counts['groups'], 'group')} "
            f"({percent(counts['groups_left_out_share'])}) have one class, and gauc leaves them out."
        )
    if Family.LISTS in families:
        notes.append(IDEAL_FROM_ROWS)
    if Family.LISTS in families and counts.get("groups_without_positives"):
        lacking = counted(counts["groups_without_positives"], "group")
        notes.append(f"Ranked-list metrics leave out the {lacking} with no positive.")
    if card.grouping is None:
        return notes
    key = card.rows.names.get("cluster") or card.rows.names["group"]
    if counts["clusters"] < 2:
        notes.append(f"There are no intervals, since every row has the same {key}.")
    elif card.settings.plan is not None:
        notes.append(
            f"Intervals allow for rows being alike within each {key} ({counts['clusters']:,})."
        )
        if card.grouping.is_crossed:
            notes.append("Groups span clusters, so figures within groups take each group as one.")
    return notes


def _unseen_note(card: Scorecard) -> list[str]:
    """How the weights were read, where that decides the intervals."""
    sampling = card.sampling
    found = card.sweep.positives
    if sampling.weights and sampling.weights.weighting is not Weighting.BLIND:
        return [
            "The weights follow the label, so intervals take one class as thinned after all rows "
            "were labelled."
        ]
    if not sampling.heavy_stratum or not sampling.unseen.fn > _NOTABLE_SHARE * found > 0:
        return []
    return [
        f"Some low-scoring rows weigh {amount(sampling.unseen.fn)} each, and all the positives found "
        f"weigh {amount(found)}. Intervals allow for a positive missed among those rows: to narrow "
        "them, label more of those. If they are negatives that were thinned after labelling, give "
        f"{flag('prevalence')} in place of {flag('weight')}."
    ]
