"""One declaration for each metric. Help, the reference page, errors and law tests read it."""

import inspect
import math
import re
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
    GROUPS = "Within groups"
    LISTS = "Ranked lists"
    CLASSES = "Several classes"
    ANSWERS = "From threshold, cascade, plan and prevalence"


# What a metric may need, as an attribute of its state, and the reason given when it is absent.
NEEDS = {
    "positives": "there are no positives",
    "negatives": "there are no negatives",
    "alarms": "no row alarms",
    "passes": "every row alarms",
    "mixed_groups": "no group has both classes",
    "pairs_between": "there is only one group",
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
    # Noise may raise one model's more than another's: by so many times what the replicates show.
    paired_bias: float = 0
    # Its condition comes and goes along the curve, so luck can meet it somewhere.
    wavers: bool = False
    is_count: bool = False
    takes_cut_off: bool = False  # As in ndcg@10.
    trec_name: str | None = None  # trec_eval's name, before any cut-off.

    @property
    def is_same_in_field(self) -> bool:
        """Whether it is the same at any prevalence. Other figures that do not move are as sampled."""
        is_of_rates = self.family in (Family.THRESHOLD, Family.SWEEP) and not self.is_count
        return is_of_rates and not self.moves_with_prevalence

    @property
    def meaning(self) -> str:
        return self._paragraphs[0]

    @property
    def detail(self) -> str:
        return " ".join(self._paragraphs[1:])

    @property
    def example(self) -> str:
        if self.takes_cut_off:
            return f"{self.name}@k"
        return Request(self, self.parameter.example if self.parameter else None).name

    @property
    def _paragraphs(self) -> list[str]:
        return [" ".join(p.split()) for p in (inspect.getdoc(self.formula) or "").split("\n\n")]


@dataclass(frozen=True)
class Request:
    """A metric with its parameter filled in."""

    metric: Metric
    argument: float | None = None
    average: str | None = None  # Over classes: macro, micro or weighted.

    @property
    def name(self) -> str:
        if self.average is not None:
            return f"{Request(self.metric, self.argument).name}_{self.average}"
        if self.argument is None:
            return self.metric.name
        return (
            f"{self.metric.name}{'@' if self.metric.takes_cut_off else '='}{exact(self.argument)}"
        )

    @property
    def trec_name(self) -> str:
        stem = self.metric.trec_name or self.metric.name
        if self.argument is not None:
            return f"{stem}_{exact(self.argument)}"
        return f"set_{stem}" if stem in ("P", "recall") else stem.removesuffix("_cut")

    def __call__(self, state: Any) -> Value:
        extra = () if self.argument is None else (self.argument,)
        return self.metric.formula(state, *extra)


REGISTRY: list[Metric] = []
# Lists have names of their own: their `precision` is for one query, not at a threshold.
_OF_ROWS: dict[str, Metric] = {}
_OF_LISTS: dict[str, Metric] = {}
_CUT_OFF = re.compile(r"(.+?)(?:@|_cut[_.]|_at_|[_.])(-?[\d.]+|k)")


def declare(family: Family, name: str | None = None, **traits: Any) -> Callable[[Formula], Formula]:
    """Register a formula. Its docstring is the meaning, then the formula and any caveat."""

    def register(formula: Formula) -> Formula:
        metric = Metric(name or formula.__name__, family, formula, **traits)
        REGISTRY.append(metric)
        names = _OF_LISTS if family is Family.LISTS else _OF_ROWS
        names.update(dict.fromkeys((metric.name, *metric.aliases), metric))
        return formula

    return register


def _parse(name: str, lists_first: bool) -> tuple[Metric, str | None]:
    """The metric of this name or alias, in any letter case, and the number typed with it."""
    stem, equals, typed = "".join(str(name).split()).partition("=")
    stem = re.sub(r"(?<!@)-", "_", stem.lower())
    if not equals and (cut := _CUT_OFF.fullmatch(stem)) and cut[1] in _OF_LISTS:
        return _OF_LISTS[cut[1]], cut[2]
    if "@" in stem:
        stem = "@".join(_OF_ROWS[p].name if p in _OF_ROWS else p for p in stem.split("@"))
    for names in (_OF_LISTS, _OF_ROWS) if lists_first else (_OF_ROWS, _OF_LISTS):
        if stem in names:
            return names[stem], typed if equals else None
    known = [*_OF_LISTS, *(f"{own}@{cut[2]}" for own in _OF_LISTS if not equals and cut)]
    if not lists_first:
        known += [own + m.example[len(m.name) :] for own, m in _OF_ROWS.items()]
    raise InputError(
        f"There is no metric {quoted(name)}.{did_you_mean(str(name), known)} "
        "`baserate metrics` lists them all."
    )


def find(name: str) -> Metric:
    stem = re.sub(r"(?i)(?<!gauc)_(macro|micro|weighted)$", "", name)
    return _parse(stem, lists_first=False)[0]


def request(name: str, lists_first: bool = False) -> Request:
    stem, _, average = str(name).strip().lower().rpartition("_")
    if average in ("macro", "micro", "weighted") and f"{stem}_{average}" not in _OF_ROWS:
        base = request(stem)
        families = (Family.THRESHOLD,) if average == "micro" else (Family.THRESHOLD, Family.SWEEP)
        if base.metric.family not in families or base.metric.is_count or base.average:
            raise InputError(f"{quoted(name)}: {base.name} has no {average} average.")
        return Request(base.metric, base.argument, average)
    metric, typed = _parse(name, lists_first)
    parameter = metric.parameter
    if metric.takes_cut_off and typed is not None and "=" not in str(name):
        if not typed.isdecimal() or not 1 <= int(typed[:16]) < 10**15:
            raise InputError(
                f"{quoted(name)} needs a cut-off of 1 or more, as in {metric.name}@10."
            )
        return Request(metric, float(typed))
    if parameter is None:
        if typed is not None:
            raise InputError(f"{quoted(name)}: write it as {metric.example}.")
        return Request(metric)
    argument = parse_number(typed)
    if argument is None or math.isinf(argument) or not parameter.allows(argument):
        raise InputError(f"{quoted(name)} needs {parameter.rule}, as in {metric.example}.")
    return Request(metric, argument)


def requests(names: Iterable[str], lists_first: bool = False) -> list[Request]:
    """A name may be a list with commas, in which `ndcg@5,10` is two cut-offs."""
    found: list[Request] = []
    for name in (part.strip() for item in names for part in str(item).split(",") if part.strip()):
        follows_cut_off = name.isdecimal() and found and found[-1].metric.takes_cut_off
        found.append(
            request(f"{found[-1].metric.name}@{name}" if follows_cut_off else name, lists_first)
        )
    refuse_answers(found)
    return list(dict.fromkeys(found))


def refuse_answers(wanted: Iterable[Request]) -> None:
    if name := next((own.name for own in wanted if own.metric.family is Family.ANSWERS), None):
        raise InputError(
            f"{name} is no metric of rows: it comes with the answer of threshold, cascade, plan or "
            f"prevalence. `baserate metrics {name}` says which."
        )


def without_parameters(*families: Family) -> list[Request]:
    return [Request(m) for m in REGISTRY if m.family in families and not m.parameter]


def missing_need(needs: Iterable[str], state: Any) -> str | None:
    """Why a metric with these needs is undefined on this state, if it is."""
    return next((NEEDS[need] for need in needs if not getattr(state, need) > 0), None)
