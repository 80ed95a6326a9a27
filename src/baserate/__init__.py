"""baserate: what a model will do in the field."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from baserate import _pickled_names as _pickled_names
from baserate._version import __version__ as __version__

if TYPE_CHECKING:
    from baserate._exports import *  # noqa: F403
else:
    # Each export loads on first use, so that the command can catch Ctrl-C during the slow imports,
    # and waits only for the question that it asks.
    _QUESTIONS = {
        "calibrate": "calibrate",
        "cascade": "cascade",
        "estimate_prevalence": "prevalence",
        "evaluate": "evaluate",
        "plan": "plan",
        "policy": "policy",
        "project": "project",
        "rank": "rank",
        "threshold": "threshold",
    }

    def _load() -> None:
        exports = import_module("baserate._exports")
        globals().update({name: getattr(exports, name) for name in ["__all__", *exports.__all__]})

    def __getattr__(name: str) -> object:
        if name in _QUESTIONS:
            return getattr(import_module(f"baserate.questions.{_QUESTIONS[name]}"), name)
        if name.isalpha() and find_spec(f"baserate.{name}"):
            return import_module(f"baserate.{name}")
        if name == "__all__" or not name.startswith("_"):
            _load()
        if name not in globals():
            raise AttributeError(f"module 'baserate' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _load()
        return sorted(globals())
