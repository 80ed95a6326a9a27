"""What a cell of text looks like, which is how a reader tells a header from a row."""

import re
from collections.abc import Iterable

MISSING_WORDS = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "<na>", "\\n", "-", "?", "."}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)

UNSURE_MARK = "?"  # The file may well use points for thousands, but nothing in it settles that.

_NUMERIC = re.compile(
    r"[-+−]?[$€£¥]?\s?(\d+([ \u00a0\u202f'’]\d{3}|[.,]\d+)*\.?"
    r"|[.,]\d+|inf|infinity)(e[-+]?\d+)?\s?[%$€£¥]?",
    re.IGNORECASE,
)
EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234: a thousand, or one and a bit.
_ONE_MARK = re.compile(r"[-+]?\d+([.,])\d+%?")


def looks_numeric(cell: str) -> bool:
    return len(cell) < 80 and bool(_NUMERIC.fullmatch(cell.strip()))


def decimal_mark_of(cells: Iterable[str]) -> str | None:
    """The one mark that these cells use where it cannot be a thousands separator."""
    found = (_ONE_MARK.fullmatch(cell.strip()) for cell in cells)
    marks = {match[1] for match in found if match and not re.match(EITHER_WAY, match[0])}
    return marks.pop() if len(marks) == 1 else None
