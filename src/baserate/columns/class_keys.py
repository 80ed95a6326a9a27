"""Which cells are the same class, however they are spelled."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from baserate._polars import pl
from baserate.errors import InputError, option
from baserate.io.cells import MISSING_WORDS, looks_numeric
from baserate.io.table import Column
from baserate.io.values import without_tensors
from baserate.text import listed, quoted

Keying = Callable[[Any], str]
Spellings = dict[str, list[Any]]  # By key, in order of appearance.

MOST_CLASSES = 25_000
_MOST_FRACTIONS = 1000
# Spreadsheets write booleans in their own language.
_TRUE = ("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "falsch", "faux", "falso", "onwaar")
_BOOLEANS = dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")
# Not 042, which is a code.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,99})(\.\d{0,99}|,0{0,2})?|\.\d{1,99})(e[-+]?\d{1,2})?")
# As in tensor(1), np.int64(1), [1] and tensor([1.], device='cuda:0').
_PRINTED = re.compile(
    r"(?:(?:tensor|tf\.tensor|array|np\.\w+)\(\[?([-+.\w]+)\]?(?:, *\w+=.*)?\)|\[([-+.\d]+)\])"
)
_UNKNOWN_TO_WEKA = re.compile(r"\d+:\?")
WORDS_THAT_MAY_BE_CLASSES = frozenset({"none", "-"})


def class_key(value: Any) -> str:
    """One spelling for each class, whatever its case, spacing or numeric type."""
    text = str(value if type(value) is str else without_tensors(value))
    text = unicodedata.normalize("NFKC", text).strip().strip("\x00").casefold()
    if printed := _PRINTED.fullmatch(text):
        text = printed[1] or printed[2]
    if _NUMBER.fullmatch(text):
        digits = f"{Decimal(text.replace(',', '.')):zf}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "?" if _UNKNOWN_TO_WEKA.fullmatch(text) else _BOOLEANS.get(text, text)


def keeping_apart(names: Iterable[Any]) -> Keying:
    """`class_key`, but for spellings that the user has named as different classes."""
    keys = Counter(class_key(text) for text in {str(name).strip() for name in names})
    shared = {key for key, spellings in keys.items() if spellings > 1}
    if not shared:
        return class_key

    def key_of(value: Any) -> str:
        key = class_key(value)
        return f"={str(value).strip()}" if key in shared else key

    return key_of


def empty_keys(keys: Collection[str]) -> frozenset[str]:
    """Those that mean no label. Among words, "None" is a word too, as in None, Mild, Severe."""
    has_words = any(key not in MISSING_WORDS and not looks_numeric(key) for key in keys)
    return MISSING_WORDS - WORDS_THAT_MAY_BE_CLASSES if has_words else MISSING_WORDS


def distinct_values(column: Column, key_of: Keying = class_key) -> tuple["pl.Series", Spellings]:
    """The cells, and each class's spellings."""
    cells = column.series()
    if isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    if isinstance(cells.dtype, pl.List) and (cells.list.len() == 1).all():
        cells = cells.list.first()
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        raise column.error(
            0,
            "each cell must be one label, not a list or an object. For several labels on a row, "
            f"add {option('multilabel', True)}.",
            [{"multilabel": True}],
        )
    if not (cells.dtype.is_integer() or cells.dtype.is_float()):
        cells = cells.cast(pl.String)
    values = cells.drop_nulls().unique(maintain_order=True)
    if len(values) > _MOST_FRACTIONS:
        _refuse_too_many(column, values)
    spellings: Spellings = {}
    for value in values:
        spellings.setdefault(key_of(value), []).append(value)
    return cells, spellings


def _refuse_too_many(column: Column, values: "pl.Series") -> None:
    numbers = values.cast(pl.Float64, strict=False)
    are_fractions = not numbers.null_count() and numbers.is_between(0, 1).mean() > 0.99  # type: ignore[operator]
    if are_fractions or (values.dtype.is_float() and (numbers != numbers.floor()).any()):
        raise column.error(
            0,
            f"it holds {len(values):,} different values, such as {listed(values[:3])}, so it is no "
            f"column of labels. Are the label and the score swapped? {soft_label_words()}",
        )
    if len(values) > MOST_CLASSES:
        raise too_many_classes(column, values[:3])


def too_many_classes(column: Column, examples: Iterable[Any]) -> InputError:
    return column.error(
        0,
        f"it holds more different values than the limit of {MOST_CLASSES:,} classes, such as "
        f"{listed(examples)}. Are the label and the score swapped?",
    )


def soft_label_words() -> str:
    return (
        "For soft labels y, give each row twice: with label 1 and weight y, and with label 0 and "
        f"weight 1 − y. Then name that column with {option('weight')}."
    )


def shown(value: Any) -> str:
    return value.strip() if isinstance(value, str) else str(value).removesuffix(".0")


def merge_notes(name: str, spellings: Mapping[str, Sequence[Any]]) -> list[str]:
    merged = []
    for key, values in spellings.items():
        texts = sorted({str(value).strip() for value in values})
        if len(texts) > 1 and key not in MISSING_WORDS:
            merged.append(" and ".join(map(quoted, texts[:4])))
    if not merged:
        return []
    more = f"; and {len(merged) - 3:,} more" if len(merged) > 3 else ""
    return [
        f"In {quoted(name)}, these were read as one class: {'; '.join(merged[:3])}{more}. To keep "
        "two spellings apart, name both as classes."
    ]
