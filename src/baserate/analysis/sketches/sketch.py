"""Where pickles of a released sketch look for it."""

from baserate.questions.sketch import Sketch

__all__ = ["Sketch"]
