"""One declaration for each metric. Help, the reference page, errors and law tests read it."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, TypeVar

from baserate._types import Value
from baserate.data.options import parse_number
from baserate.errors import InputError
from baserate.text import did_you_mean, exact, quoted

Formula = TypeVar("Formula", bound=Callable[..., Value])


class Family(Enum):
    """Which state a formula reads."""

    THRESHOLD = "At a threshold"
    SWEEP = "Across thresholds"
    CALIBRATION = "Calibration"


# What a metric may need, as an attribute of its state, and the reason given when it is absent.
NEEDS = {
    "positives": "there are no positives",
    "negatives": "there are no negatives",
    "alarms": "no row alarms",
    "passes": "every row alarms",
}
BOTH_CLASSES = ("positives", "negatives")


@dataclass(frozen=True)
class Parameter:
    """The number after the `=` in a name such as `recall@fpr=0.001`."""

    example: float
    rule: str
    allows: Callable[[float], bool]


@dataclass(frozen=True)
class Metric:
    name: str
    family: Family
    formula: Callable[..., Value]
    better: Literal["higher", "lower", "nearer 1"] | None = "higher"
    bounds: tuple[float, float] = (0, 1)
    needs: tuple[str, ...] = ()
    moves_with_prevalence: bool = True
    aliases: tuple[str, ...] = ()
    parameter: Parameter | None = None
    # A sweep formula gives a term for each corner: the metric is their sum, or their best.
    takes_best: bool = False
    # What the sum is divided by, once, so that whole counts give a correctly rounded result.
    over: Callable[[Any], Value] = lambda corners: 1.0
    # A best or a fit, which noise only ever raises.
    optimistic: bool = False
    # Its condition comes and goes along the curve, so luck can meet it somewhere.
    wavers: bool = False
    is_count: bool = False

    @property
    def meaning(self) -> str:
        return self._paragraphs[0]

    @property
    def detail(self) -> str:
        return " ".join(self._paragraphs[1:])

    @property
    def example(self) -> str:
        return Request(self, self.parameter.example if self.parameter else None).name

    @property
    def _paragraphs(self) -> list[str]:
        return [" ".join(p.split()) for p in (inspect.getdoc(self.formula) or "").split("\n\n")]


@dataclass(frozen=True)
class Request:
    """A metric with its parameter filled in."""

    metric: Metric
    argument: float | None = None

    @property
    def name(self) -> str:
        suffix = "" if self.argument is None else f"={exact(self.argument)}"
        return self.metric.name + suffix

    def __call__(self, state: Any) -> Value:
        extra = () if self.argument is None else (self.argument,)
        return self.metric.formula(state, *extra)


REGISTRY: dict[str, Metric] = {}
_BY_ANY_NAME: dict[str, Metric] = {}


def declare(family: Family, name: str | None = None, **traits: Any) -> Callable[[Formula], Formula]:
    """Register a formula. Its docstring is the meaning, then the formula and any caveat."""

    def register(formula: Formula) -> Formula:
        metric = Metric(name or formula.__name__, family, formula, **traits)
        REGISTRY[metric.name] = metric
        _BY_ANY_NAME.update(dict.fromkeys((metric.name, *metric.aliases), metric))
        return formula

    return register


def find(name: str) -> Metric:
    """The metric of this name or alias, in any letter case, whatever its parameter."""
    stem = "".join(str(name).split()).lower().partition("=")[0].replace("-", "_")
    head, at, tail = stem.partition("@")
    if stem not in _BY_ANY_NAME and at:
        stem = "@".join(_BY_ANY_NAME[p].name if p in _BY_ANY_NAME else p for p in (head, tail))
    if stem not in _BY_ANY_NAME:
        known = [metric.example for metric in REGISTRY.values()] + [
            alias for metric in REGISTRY.values() for alias in metric.aliases
        ]
        raise InputError(
            f"There is no metric {quoted(name)}.{did_you_mean(str(name), known)} "
            "`baserate metrics` lists them all."
        )
    return _BY_ANY_NAME[stem]


def request(name: str) -> Request:
    metric, (_, equals, typed) = find(name), str(name).partition("=")
    if metric.parameter is None:
        if equals:
            raise InputError(f"{quoted(name)}: {metric.name} takes no number.")
        return Request(metric)
    argument = parse_number(typed)
    if argument is None or math.isinf(argument) or not metric.parameter.allows(argument):
        raise InputError(f"{quoted(name)} needs {metric.parameter.rule}, as in {metric.example}.")
    return Request(metric, argument)


def requests(names: Iterable[str]) -> list[Request]:
    return list(dict.fromkeys(map(request, names)))


def without_parameters(*families: Family) -> list[Request]:
    return [Request(m) for m in REGISTRY.values() if m.family in families and not m.parameter]


def missing_need(needs: Iterable[str], state: Any) -> str | None:
    """Why a metric with these needs is undefined on this state, if it is."""
    return next((NEEDS[need] for need in needs if not getattr(state, need) > 0), None)
