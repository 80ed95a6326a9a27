"""ROC, precision-recall and calibration curves, as columns."""

import numpy as np

from baserate._types import Array
from baserate.analysis.figures.calibration import CalibrationView
from baserate.analysis.scorecard import Scorecard
from baserate.states.bands import Bands, corners_of, cuts_below, spread_cuts
from baserate.states.sweep import Sweep

Curve = dict[str, Array]

_WHOLE_UP_TO = 10_000
_THINNED_DETAIL = 600


@np.errstate(divide="ignore", invalid="ignore")
def curves_of(card: Scorecard) -> dict[str, dict[float | None, Curve]]:
    """Each curve that the rows allow, as sampled and at each prevalence given."""
    curves: dict[str, dict[float | None, Curve]] = {}
    if card.has_scores and card.sweep.positives and card.sweep.negatives:
        bands = Bands.of(card.sweep, _curve_cuts(card.sweep))
        corners = corners_of(bands.pos, bands.neg)
        shared = {
            "threshold": (-bands.lowest if card.scale.lower_is_positive else bands.lowest)[::-1]
        }
        recall = (corners.tp / corners.positives)[::-1]
        fpr = (corners.fp / corners.negatives)[::-1]
        curves["roc"] = {None: {**shared, "fpr": fpr, "recall": recall}}
        curves["pr"] = {
            prevalence: {
                **shared,
                "recall": recall,
                "precision": corners.at(prevalence).precision[::-1],
            }
            for prevalence in (None, *card.settings.prevalences)
        }
    if card.calibration is not None:
        views = card.calibration.views
        curves["calibration"] = {
            key: _reliability(view, view.state.bins) for key, view in views.items()
        }
        curves["isotonic"] = {
            key: _reliability(view, view.state.blocks) for key, view in views.items()
        }
    return curves


def _curve_cuts(sweep: Sweep) -> Array:
    """Every distinct score if there are few, or else a spread that keeps both ends in full."""
    distinct = []
    for tally in sweep.pos, sweep.neg:
        # A thin sample shows at once whether there are too many.
        if len(np.unique(tally.scores[:: len(tally) // (2 * _WHOLE_UP_TO) + 1])) >= _WHOLE_UP_TO:
            return spread_cuts(sweep, _THINNED_DETAIL)
        distinct.append(tally.scores[np.append(True, tally.scores[1:] != tally.scores[:-1])])
    scores = np.unique(np.concatenate(distinct))
    if len(scores) > _WHOLE_UP_TO:
        return spread_cuts(sweep, _THINNED_DETAIL)
    return cuts_below(sweep, scores)


def _reliability(view: CalibrationView, cuts: Array) -> Curve:
    pos, whole = view.state.pooled(cuts)
    return {
        "lowest_score": view.bands.lowest[cuts[:-1]],
        "mean_score": view.state.expected(cuts) / whole,
        "observed": pos / whole,
        "share": whole,
    }
