"""A difference between models that rests on a handful of queries or groups."""

from collections.abc import Iterator, Sequence

from baserate.metrics.registry import Request
from baserate.results import Difference, Finding
from baserate.stats.paired import FEWEST_DIFFERING
from baserate.text import figure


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
        )
