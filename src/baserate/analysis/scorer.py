"""Where pickles of a released scorer look for it."""

from baserate.questions.scorer import Scorer, _Measure, scorer

__all__ = ["Scorer", "_Measure", "scorer"]
