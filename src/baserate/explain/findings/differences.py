"""What can mislead in a difference between models."""

from collections.abc import Iterator, Mapping, Sequence

from baserate.metrics.registry import Request
from baserate.results import Difference, Finding
from baserate.text import counted, figure, signed


def too_few_differences(
    differences: Sequence[Difference], shown: Sequence[Request], units: str
) -> Iterator[Finding]:
    """Where one more row that only the new model gets wrong would outweigh the noise."""
    names = {request.name for request in shown}
    by_model: dict[str | None, list[Difference]] = {}
    for row in differences:
        if row.metric in names and (row.unseen or 0) > ((row.high or 0) - (row.low or 0)) / 2:
            by_model.setdefault(row.model, []).append(row)
    for first, *others in by_model.values():
        also = f" So it is for {', '.join(row.metric for row in others)}." if others else ""
        where = (
            "by little"
            if first.differing is None
            else f"in only {first.differing:,} of the {units}"
        )
        yield Finding(
            "too_few_differences",
            f"{first.model} differs from {first.baseline} on {first.metric} {where}. A change that "
            "does great harm to a few may have harmed none of these, so it could be "
            f"{figure(first.unseen or 0)} worse than its interval says.{also} Only more data can rule "
            "that out.",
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
