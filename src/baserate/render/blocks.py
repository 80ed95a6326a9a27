"""The pieces of a page, whatever it is finally written as."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from baserate.results import Results


@dataclass(frozen=True)
class Lead:
    """The answer, a sentence to a line."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str | None = None
    align_right: bool = False  # All columns but the first.


@dataclass(frozen=True)
class Items:
    """Paragraphs, each under its own name."""

    title: str
    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]


Block: TypeAlias = Lead | Grid | Items | Notes


def findings_block(results: Results) -> list[Block]:
    return (
        [Items("Findings", [(f.code, f.message) for f in results.findings])]
        if results.findings
        else []
    )
