"""What can mislead in a difference between models."""

from collections.abc import Iterator, Mapping, Sequence

from baserate.metrics.registry import Request
from baserate.results import Difference, Finding
from baserate.stats.paired import FEWEST_DIFFERING
from baserate.text import counted, figure, signed


def too_few_differences(
    differences: Sequence[Difference], shown: Sequence[Request], units: str
) -> Iterator[Finding]:
    names = {request.name for request in shown}
    by_model: dict[str | None, list[Difference]] = {}
    for row in differences:
        if row.unseen is not None and row.metric in names:
            by_model.setdefault(row.model, []).append(row)
    for first, *others in by_model.values():
        also = f" So it is for {', '.join(row.metric for row in others)}." if others else ""
        yield Finding(
            "too_few_differences",
            f"{first.model} differs from {first.baseline} on {first.metric} in only {first.differing} "
            f"of the {units}. A change that does great harm to a few may have harmed none of these, "
            f"so the difference could lie {figure(first.unseen or 0)} past either end of its "
            f"interval.{also} Add {units} until at least {FEWEST_DIFFERING} differ.",
            figures={
                "model": first.model,
                "metric": first.metric,
                "differing": first.differing,
                "unseen": first.unseen,
            },
        )


def lift_is_between_groups(changes: Mapping[str, Difference]) -> Iterator[Finding]:
    """`changes` are one model's, by metric."""
    auc = changes.get("roc_auc")
    gauc = changes.get("gauc")
    if auc is None or gauc is None or not (auc.value if auc.low is None else auc.low) > 0:
        return
    # A GAUC that is merely too noisy to tell must not be called flat.
    if gauc.value < auc.value / 4 and (gauc.high is None or gauc.high < auc.value):
        yield Finding(
            "lift_is_between_groups",
            f"{auc.model} moves AUC by {signed(auc.value)} but GAUC by {signed(gauc.value)}: it tells "
            "groups apart better, and no group's own ranking gains much. If the model ranks for each "
            "group, gate on gauc.delta.",
            figures={"model": auc.model, "roc_auc.delta": auc.value, "gauc.delta": gauc.value},
        )


def rows_not_shared(lacking: Mapping[str, int], shared: int) -> Iterator[Finding]:
    if lacking:
        who = ", ".join(f"{model} lacks {rows:,}" for model, rows in lacking.items())
        yield Finding(
            "rows_not_shared",
            f"Models are compared on the {counted(shared, 'row')} that all of them scored ({who}). If "
            "a model skips hard rows, that flatters it: score them all.",
            figures={"rows": shared, "lacking": dict(lacking)},
        )
