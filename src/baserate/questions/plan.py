"""What does a target need: of the model, of the field, and in labels?"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from baserate._types import Number
from baserate.errors import InputError, flag, option
from baserate.explain.estimates import where
from baserate.options import parsers
from baserate.pipeline.checks import Checks
from baserate.pipeline.gates import with_gates
from baserate.questions.calls import question
from baserate.questions.modes import GATES, Mode
from baserate.report import Report
from baserate.results import Estimate, Finding, Results
from baserate.stats import sample_size
from baserate.stats.certainty import ratio_needed
from baserate.text import counted, percent, rate

_USUAL_LEVELS = {"guarantee": 0.95, "power": 0.8, "confidence": 0.95}


def _certificate_of(limits: set[str], *rates: str) -> Mode:
    """Each rate is out of one class, so its study needs no prevalence."""
    targets = {"min_precision", "min_recall", "max_fpr", "width"}
    return Mode(
        "on this certificate",
        lambda call: targets & set(call.given) == limits,
        takes=(*limits, *rates, "guarantee", "power", *GATES),
    )


@question(
    "plan",
    _certificate_of({"min_recall"}, "tpr"),
    _certificate_of({"max_fpr"}, "fpr"),
    _certificate_of({"min_recall", "max_fpr"}, "tpr", "fpr"),
)
def plan(
    *,
    min_precision: Number = None,
    min_recall: Number = None,
    max_fpr: Number = None,
    width: Number = None,
    prevalence: Number = None,
    tpr: Number = None,
    fpr: Number = None,
    guarantee: float | str = 0.95,
    power: float | str = 0.8,
    confidence: float | str = 0.95,
    require: str | Iterable[str] | None = None,
    require_each: str | Iterable[str] | None = None,
    fail_on: str | Iterable[str] | None = None,
    mute: str | Iterable[str] | None = None,
) -> Report:
    """What does a target need, and how many labels does it take to be sure of it?

    Args:
        min_precision: With `tpr`, gives `fpr_needed` at a `prevalence`, and `prevalence_needed`
            for an `fpr`. With all three, also the labels that certify it.
        min_recall: Gives the positives that certify it.
        max_fpr: Gives the negatives that certify it.
        width: Gives the labels for an interval this wide: precision's with a `prevalence`, and
            otherwise that of each rate given.
        prevalence: The share of positives in the field.
        tpr: The recall that you expect. Without it, the plan is for no miss.
        fpr: The false-positive rate that you expect. Without it, the plan is for no false alarm.
        guarantee: How sure a certificate must be.
        power: The chance that the study gives the certificate, if the rates are as expected.
        confidence: The level of the interval that `width` is about.
        require: Gates, such as "negatives_needed<=20000".

    `positives_needed` and `negatives_needed` serve all that was asked.

    >>> plan(max_fpr="0.1%")["negatives_needed"].value
    2995
    """
    checks = Checks.of(require, require_each, fail_on, mute, has_intervals=False, answers=True)
    open_rates = {"min_precision": min_precision, "min_recall": min_recall, "max_fpr": max_fpr}
    open_rates |= {"width": width, "prevalence": prevalence}
    given = {k: parsers.share(k, v) for k, v in open_rates.items() if v is not None}
    given |= {
        k: parsers.share(k, v, closed=True)
        for k, v in (("tpr", tpr), ("fpr", fpr))
        if v is not None
    }
    levels = {"guarantee": guarantee, "power": power, "confidence": confidence}
    given |= {k: parsers.probability(k, v) for k, v in levels.items()}
    if given.get("tpr") == 0:
        raise InputError(
            f"{option('tpr')} must be above 0: a model that catches nothing meets no target."
        )
    steps = {"min_precision": _precision, "min_recall": _recall, "max_fpr": _fpr, "width": _width}
    if not set(steps) & set(given):
        raise InputError(
            f"Say what to plan for: {option('min_precision')}, {option('min_recall')}, "
            f"{option('max_fpr')} or {option('width')}."
        )
    changed = {key: given[key] != usual for key, usual in _USUAL_LEVELS.items()}
    if "width" not in given:
        reason = f"is for {option('width')}. For a certificate, give {option('guarantee')}"
        parsers.refuse_unused(reason, confidence=changed["confidence"])
    elif set(steps) & set(given) == {"width"}:
        reason = f"is for a certificate. For a width, give {option('confidence')}"
        parsers.refuse_unused(reason, guarantee=changed["guarantee"], power=changed["power"])
    made = _Plan(given)
    for keyword, step in steps.items():
        if keyword in given:
            step(made)
    return Report(with_gates(made.results(), checks))


@dataclass
class _Plan:
    given: dict[str, float]
    lines: list[str] = field(default_factory=list)
    rows: list[Estimate] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    sizes: dict[str, list[int | None]] = field(default_factory=dict)

    @property
    def risk(self) -> float:
        return 1 - self.given["guarantee"]

    def needs(self, purpose: str, condition: str = "", **sizes: int | None) -> None:
        for noun, rows in sizes.items():
            self.sizes.setdefault(noun, []).append(rows)
        if None in sizes.values():
            self.lines.append(f"No study of a feasible size can {purpose}{condition}.")
        else:
            labels = " and ".join(counted(rows or 0, noun[:-1]) for noun, rows in sizes.items())
            self.lines.append(f"To {purpose}, label {labels}{condition}.")

    def certify(self, target: str) -> str:
        return f"certify {target} with {rate(self.given['guarantee'])} confidence"

    def powered(self, truth: str) -> str:
        return f" ({rate(self.given['power'])} power, if {truth})"

    def out_of_reach(self, message: str) -> None:
        self.findings.append(Finding("target_out_of_reach", message))

    def results(self) -> Results:
        for noun, sizes in self.sizes.items():
            known = [size for size in sizes if size is not None]
            if len(known) == len(sizes):
                self.rows.append(Estimate(f"{noun}_needed", max(known)))
            else:
                self.rows.append(Estimate(f"{noun}_needed", math.nan, reason="no_feasible_study"))
        note = (
            "Sizes are of independent rows, for a threshold fixed beforehand. Choosing it on the "
            "same rows "
            f"(threshold {flag('guarantee')}) can take more."
        )
        fields = [self.given["prevalence"]] if "prevalence" in self.given else []
        return Results(
            "plan",
            self.lines,
            self.rows,
            {"rows": None, "positives": None, "negatives": None, "dropped": 0},
            {k: v for k, v in self.given.items() if k != "prevalence"} | {"prevalences": fields},
            self.findings,
            [note] * bool(self.sizes),
        )


def _precision(plan: _Plan) -> None:
    target, fpr, prevalence = (
        plan.given["min_precision"],
        plan.given.get("fpr"),
        plan.given.get("prevalence"),
    )
    recall = plan.given.get("tpr")
    if recall is None or (fpr is None and prevalence is None):
        raise InputError(
            f"{option('min_precision')} needs {option('tpr')}, and {option('prevalence')} or "
            f"{option('fpr')}."
        )
    aim = f"{rate(target)} precision"
    if prevalence is not None:
        most = min(recall / ratio_needed(target, prevalence), 1)
        plan.rows.append(Estimate("fpr_needed", most, prevalence=prevalence))
        plan.lines.append(
            f"For {aim} {where(prevalence)} with {rate(recall)} recall, the false-positive rate "
            f"must be at most {rate(most)}."
        )
    if fpr is not None:
        least = target * fpr / (target * fpr + (1 - target) * recall)
        plan.rows.append(Estimate("prevalence_needed", least))
        plan.lines.append(
            f"With {rate(recall)} recall and a false-positive rate of {rate(fpr)}, {aim} needs a "
            f"prevalence of at least {rate(least)}."
        )
    if prevalence is None:
        return
    ratio = ratio_needed(target, prevalence)
    if fpr is not None:
        now = prevalence * recall / (prevalence * recall + (1 - prevalence) * fpr)
        plan.rows.append(Estimate("precision", now, prevalence=prevalence))
        if recall <= ratio * fpr:
            plan.sizes.setdefault("positives", []).append(None)
            plan.sizes.setdefault("negatives", []).append(None)
            plan.out_of_reach(
                f"These rates give {percent(now)} precision {where(prevalence)}, so no labels can "
                "certify "
                f"{rate(target)}. Raise the threshold, add a stage, or screen where positives are "
                "commoner."
            )
            return
    sizes = sample_size.sizes_to_certify(recall, fpr or 0, ratio, plan.risk, plan.given["power"])
    positives, negatives = sizes or (None, None)
    truth = "none of the negatives alarms" if fpr is None else "the rates are as given"
    plan.needs(plan.certify(aim), plan.powered(truth), positives=positives, negatives=negatives)


def _recall(plan: _Plan) -> None:
    target, recall = plan.given["min_recall"], plan.given.get("tpr")
    truth = None if recall is None else (1 - recall, f"recall is {rate(recall)}")
    _one_rate(
        plan, "positives", f"at least {rate(target)} recall", 1 - target, truth, "none is missed"
    )


def _fpr(plan: _Plan) -> None:
    target, fpr = plan.given["max_fpr"], plan.given.get("fpr")
    truth = None if fpr is None else (fpr, f"it is {rate(fpr)}")
    _one_rate(
        plan,
        "negatives",
        f"a false-positive rate of at most {rate(target)}",
        target,
        truth,
        "none alarms",
    )


def _one_rate(
    plan: _Plan, noun: str, aim: str, most: float, truth: tuple[float, str] | None, flawless: str
) -> None:
    """`most` and the truth are rates of mistakes."""
    at_best = math.ceil(math.log(plan.risk) / math.log1p(-most) - 1e-9)
    plan.rows.append(Estimate(f"{noun}_needed_at_best", at_best))
    if truth is None:
        plan.needs(plan.certify(aim), f", if {flawless}", **{noun: at_best})
        return
    rows = sample_size.rows_to_certify(most, truth[0], plan.risk, plan.given["power"])
    plan.needs(plan.certify(aim), plan.powered(truth[1]), **{noun: rows})
    if truth[0] >= most:
        plan.out_of_reach(
            f"No labels can certify {aim} if {truth[1]}. Move the threshold, or ease the target."
        )
    else:
        plan.lines.append(f"If {flawless}, {at_best:,} are enough.")


def _width(plan: _Plan) -> None:
    width, tail = plan.given["width"], (1 - plan.given["confidence"]) / 2
    recall, fpr, prevalence = (plan.given.get(name) for name in ("tpr", "fpr", "prevalence"))

    def purpose(figure: str) -> str:
        return (
            f"narrow the {rate(plan.given['confidence'])} interval of {figure} to a width of "
            f"{rate(width)}"
        )

    if prevalence is not None and recall is not None and fpr is not None:
        positives, negatives = sample_size.sizes_for_width(
            recall, fpr, prevalence, width, tail
        ) or (None, None)
        plan.needs(
            purpose(f"precision {where(prevalence)}"), positives=positives, negatives=negatives
        )
        return
    if prevalence is not None or (recall is None and fpr is None):
        raise InputError(
            f"{option('width')} needs the rates that you expect: {option('tpr')} or "
            f"{option('fpr')} for its "
            f"own interval, or both with {option('prevalence')} for precision's."
        )
    if recall is not None:
        plan.needs(purpose("recall"), positives=sample_size.rows_for_width(recall, width, tail))
    if fpr is not None:
        plan.needs(
            purpose("the false-positive rate"),
            negatives=sample_size.rows_for_width(fpr, width, tail),
        )
