"""The columns that say how a stratified sample was drawn, and the checks that they pass on reading.

`sample` adds a stratum and a weight to each row that it chooses. The file then goes to labellers,
often through a spreadsheet, where rows get added, deleted, repeated or sorted apart. Each stratum's
name records the design, so that most such damage can be seen when the file comes back.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.data.columns.keys import to_ids
from baserate.data.columns.loader import Loaded
from baserate.data.columns.numbers import to_numbers
from baserate.data.columns.parsed import Parsed, Parser
from baserate.data.columns.selection import InputTables, Pick
from baserate.data.columns.spec import RowSpec
from baserate.data.files.table import Column, Table, name_key
from baserate.errors import InputError, advice_as_typed, on_command_line, option
from baserate.text import counted, listed, quoted

STRATUM = "baserate_stratum"
WEIGHT = "baserate_weight"
LABEL = "baserate_label"  # The empty column's name, if the pool has labels of its own.

_NAME = re.compile(r"s(\d{1,4})of(\d{1,4})-(\d{1,15})rows-([0-9a-f]{8})-(\d{1,12})", re.IGNORECASE)
_WEIGHT_TOLERANCE = 1e-3  # A spreadsheet may round some cells and not others.
_BEYOND_CHANCE = 4  # Standard errors.
_FEWEST_TO_TEST = 50  # Fewer rows cannot show that scores have left their strata.


@dataclass(frozen=True)
class StratumName:
    """What a row's cell in the column `STRATUM` says. A spreadsheet takes it for no number or date.

    >>> print(StratumName(3, 12, 5000, "0a1b2c3d", 400))
    s03of12-5000rows-0a1b2c3d-400
    """

    number: int  # From 1.
    strata: int
    rows: int  # Of this stratum, in the pool.
    design: str  # A digest of the pool, its strata and the seed.
    budget: int  # The rows of the whole sample.

    @classmethod
    def parse(cls, text: object) -> StratumName | None:
        parts = _NAME.fullmatch(str(text).strip())
        if parts is None:
            return None
        return cls(int(parts[1]), int(parts[2]), int(parts[3]), parts[4].lower(), int(parts[5]))

    @property
    def sample(self) -> str:
        """What all the rows of one sample share."""
        return f"{self.design}-{self.budget}"

    def __str__(self) -> str:
        return f"s{self.number:02}of{self.strata}-{self.rows}rows-{self.sample}"


def stratum_names(column: Column) -> list[StratumName] | None:
    """Each row's stratum, all of one sample. None if the user has filled the column another way."""
    cells = to_ids(column).to_list()
    by_cell = {cell: StratumName.parse(cell) for cell in set(cells)}
    if not any(by_cell.values()):
        return None
    names: list[StratumName] = []
    for row, cell in enumerate(cells):
        name = by_cell[cell]
        if name is None:
            holds = "is empty" if cell is None else f"holds {quoted(cell)}"
            raise column.error(
                row,
                f"the cell {holds}, so this row is not one that was sampled. Remove it: a row "
                "added by hand would bias the figures.",
            )
        if names and name.sample != names[0].sample:
            raise column.error(
                row,
                f"this row is from the sample {name.sample}, and the first from {names[0].sample}. "
                f"Each sample's weights stand for the whole pool, so two cannot be stacked. Evaluate "
                f"one, or add to it with the {option('previous')} option of sample.",
            )
        names.append(name)
    return names


# Finding the columns.


def sample_columns(spec: RowSpec, source: InputTables) -> dict[str, str]:
    """The columns that `sample` added, by role, if the data has them and the user did not name them.

    Without both, a sample's rows would give wrong figures, so options that would drop one are refused.
    """
    holders = [number for number, table in enumerate(source.tables) if table.matches(STRATUM)]
    has_weights = any(table.matches(WEIGHT) for table in source.tables)
    if not (holders or has_weights):
        return {}
    origin = source.tables[next(iter(holders), 0)].origin
    if spec.stratum is not None and name_key(str(spec.stratum)) != STRATUM:
        raise InputError(
            f"{origin} holds rows that sample chose, whose strata are in {quoted(STRATUM)}. Leave out "
            f"{option('stratum')}. For the figures of each part, use {option('by')}.",
            advice=[{"stratum": None}],
        )
    if spec.weight is None and not (holders and has_weights):
        raise InputError(
            f"{origin} has only one of the columns {listed([STRATUM, WEIGHT])}, which sample adds. "
            "Its rows stand for the pool only with both: put the other back."
        )
    if spec.weight is not None and not (holders and spec.takes_strata):
        return {}
    if not spec.takes_strata:
        raise InputError(
            f"{origin} holds rows that sample chose, which stand for different numbers of rows. Only "
            f"evaluate and threshold use their strata, with {option('engine', 'memory')}. Otherwise, "
            f"add {option('weight', WEIGHT)}.",
            advice=[{"weight": WEIGHT}],
        )
    if spec.weight is not None and name_key(str(spec.weight)) != WEIGHT:
        raise InputError(
            f"{origin} holds rows that sample chose, whose weights are in {quoted(WEIGHT)}. They "
            f"take no other: leave out {option('weight')}.",
            advice=[{"weight": None}],
        )
    source.sample_in = holders[0]
    source.keeps_unlabelled = False
    columns = {"stratum": STRATUM, "weight": WEIGHT}
    return {role: name for role, name in columns.items() if getattr(spec, role) is None}


# The scores.


def check_sample_scores(source: InputTables, picks: Iterable[Pick]) -> None:
    """Refuses a sample in which a column of scores was sorted on its own, and so has left its rows."""
    if source.sample_in is None:
        return
    table = source.tables[source.sample_in]
    scores = [pick for pick in picks if pick.keyword == "score" and pick.is_name]
    for holder, index in map(source.place_of, scores):
        if holder == source.sample_in and not _scores_fit_strata(table, table.names[index]):
            raise InputError(
                f"In {table.origin}, the scores in {quoted(table.names[index])} do not fit their "
                "strata, as when that column alone was sorted. Undo that, or take the scores from the "
                f"pool again with {option('join')}, which also suits a model that had no say in the "
                "sample."
            )


def _scores_fit_strata(table: Table, score: str) -> bool:
    """Strata are bands of a score, so Spearman's correlation between the two is beyond chance."""
    strata, scores = table.read([table.find("stratum", STRATUM), table.find("score", score)])
    names = stratum_names(strata)
    if names is None or len(names) < _FEWEST_TO_TEST:
        return True
    stratum = np.array([name.number for name in names])
    spearman = pl.corr("stratum", "value", method="spearman").abs().fill_nan(None)
    correlation = _numbers_by_stratum(stratum, scores).select(spearman).item()
    if correlation is None or correlation > _BEYOND_CHANCE / np.sqrt(len(stratum)):
        return True
    # A model that had no say in the choice need not agree with it, while the one that chose does.
    others = [at for at, name in enumerate(table.names) if name_key(name) not in (STRATUM, WEIGHT)]
    return any(_is_banded(stratum, column) for column in table.read(others))


def _is_banded(stratum: Array, column: Column) -> bool:
    """Whether each stratum's values lie wholly above, or wholly below, those of the one before."""
    frame = _numbers_by_stratum(stratum, column)
    value = pl.col("value")
    ranges = frame.group_by("stratum").agg(least=value.min(), most=value.max()).sort("stratum")
    least, most = ranges["least"], ranges["most"]
    return len(ranges) > 1 and ((least[1:] > most[:-1]).all() or (most[1:] < least[:-1]).all())


def _numbers_by_stratum(stratum: Array, column: Column) -> pl.DataFrame:
    """The column's filled cells beside their strata. It is empty if they are not numbers."""
    try:
        values, missing = to_numbers(column)
    except InputError:
        return pl.DataFrame(schema={"stratum": pl.Int64, "value": pl.Float64})
    frame = pl.DataFrame({"stratum": stratum, "value": values})
    return frame if missing is None else frame.filter(~missing)


# The weights.


def sample_parsers(source: InputTables, columns: Mapping[str, Column]) -> dict[str, Parser]:
    """The parser of the weights that `sample` wrote, by its role, if these are its rows."""

    def sample_weights(column: Column) -> Parsed:
        weight, missing = to_numbers(column)
        # Before any error about a weight: a row that was added by hand has a better message.
        names = stratum_names(columns["stratum"])
        if names is None or missing is not None or not (weight > 0).all():
            return Parsed(weight, missing)
        count = to_numbers(columns["count"])[0] if "count" in columns else None
        return Parsed(_checked_weights(names, column, weight, count, columns["stratum"], source))

    is_sample = "stratum" in columns and name_key(columns["stratum"].name) == STRATUM
    return {"weight": sample_weights} if is_sample else {}


def _checked_weights(
    names: Sequence[StratumName],
    column: Column,
    weight: Array,
    count: Array | None,
    strata: Column,
    source: InputTables,
) -> Array:
    """Each row's weight: its stratum's rows in the pool, over its rows here.

    That makes up for rows that were deleted at random, and for a spreadsheet's rounding.
    """
    present: Counter[StratumName] = Counter()
    written: dict[StratumName, float] = {}  # Each stratum's first weight.
    for row, name in enumerate(names):
        present[name] += 1 if count is None else int(count[row])
        if not abs(weight[row] / written.setdefault(name, weight[row]) - 1) <= _WEIGHT_TOLERANCE:
            raise column.error(
                row,
                f"the weight is {weight[row]:g}, but another row of the stratum {quoted(name)} has "
                f"{written[name]:g}. Rows drawn at random within a stratum all weigh the same: its "
                "rows in the population over its rows here.",
            )
    rows, budget = present.total(), names[0].budget
    has_rows = f"{strata.place(0).origin or 'The data'} has {rows:,} rows of a sample of {budget:,}"
    if rows > budget:
        raise InputError(f"{has_rows}. Remove the rows that are repeated.")
    if rows < budget:
        held = np.array(list(present.values()))
        drawn = np.array([name.rows / written[name] for name in present])
        # After an uneven loss the rest could be a slice, or the labelled rows. Their weights differ.
        if len(present) < names[0].strata or not _were_lost_evenly(held, drawn, rows / budget):
            raise InputError(
                f"{has_rows}, and some strata have lost more than others. Keep every row, with an "
                f"empty label where there is none. For a part of the pool, use {option('by')}."
            )
        source.notes.append(
            f"{counted(budget - rows, 'row')} of the sample's {budget:,} are missing, evenly "
            "over its strata. They were taken as lost at random."
        )
    return np.array([name.rows / present[name] for name in names])


def _were_lost_evenly(held: Array, drawn: Array, kept_share: float) -> bool:
    """Whether each stratum holds that share of the rows drawn from it, within binomial noise."""
    noise = np.sqrt(drawn * kept_share * (1 - kept_share))
    return bool((np.abs(held - drawn * kept_share) <= _BEYOND_CHANCE * noise + 1).all())


# Strata of the user's own, beside clusters.


def refuse_ids_numbered_within_strata(
    loaded: Loaded, models: Sequence[tuple[Array, Array]]
) -> None:
    """Refuses cluster ids that are all in every stratum, since they could mean two things.

    A survey often calls the clusters of each stratum 1, 2, 3, though no two are the same.
    `models` has each one's labels and outputs.
    """
    key = loaded.all_of("cluster")
    if "stratum" not in loaded.columns or len(key) != 1:
        return
    stratum_name = loaded.about.names["stratum"]
    cluster_name = loaded.about.names["cluster"]
    if name_key(stratum_name) == STRATUM:
        return
    stratum, cluster = (
        pl.Series(ids).rank("dense").to_numpy().astype(np.int64) - 1
        for ids in (loaded.get("stratum"), key[0])
    )
    strata = int(stratum.max()) + 1
    clusters = int(cluster.max()) + 1
    if strata < 2 or len(np.unique(stratum * clusters + cluster)) < strata * clusters:
        return
    if any(_follow_label_and_output(stratum, *model, loaded.has_label) for model in models):
        return
    advice = [{"cluster": [name, cluster_name]} for name in (stratum_name, cluster_name)]
    nested, shared = (
        advice_as_typed(way) if on_command_line.get() else option("cluster", way["cluster"])
        for way in advice
    )
    raise InputError(
        f"Every {quoted(cluster_name)} is in every {quoted(stratum_name)}, as when clusters are "
        f"numbered within strata. If so, give {nested}. If an id is the same cluster in every "
        f"stratum, name it twice to say so: {shared}.",
        advice=advice,
    )


def _follow_label_and_output(
    stratum: Array, label: Array, output: Array, has_label: Array | None
) -> bool:
    """Whether the strata are classes, ranges of scores or both. Such strata cut across clusters."""
    is_labelled = np.ones(len(stratum), bool) if has_label is None else has_label
    frame = pl.DataFrame({"stratum": stratum, "label": label, "output": output})
    ranges = (
        frame.filter(is_labelled)
        .group_by("label", "stratum")
        .agg(least=pl.min("output"), most=pl.max("output"))
        .sort("least")
    )
    overlaps = pl.col("least") <= pl.col("most").shift().over("label")
    return not ranges.select(overlaps.any()).item()
