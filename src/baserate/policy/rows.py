"""A log of actions: the roles of its columns, and how it is read and reduced to sums.

In memory the whole log is one chunk. The other engines sum each chunk in the same way, and merge the
results. Before either, `core.dependence` decides which clusters the intervals go by.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.core.dependence import (
    RowResiduals,
    dependence_in_chunks,
    dependence_in_memory,
    with_row_numbers,
)
from baserate.core.systems import of_one_system_in_chunks, of_one_system_in_memory
from baserate.data.columns.dropped import no_rows_left
from baserate.data.columns.loader import Loaded, load
from baserate.data.columns.numbers import to_numbers, with_elements
from baserate.data.columns.parsed import Parsed
from baserate.data.columns.roles import Role, Rule
from baserate.data.columns.selection import InputTables
from baserate.data.columns.slice_keys import slice_as_text
from baserate.data.columns.spec import RowSpec, keyword_of, model_names
from baserate.data.columns.unscored import CHANCES, Imputation, extreme_scores
from baserate.data.files.chunks import Cells
from baserate.data.files.table import Column
from baserate.engines.checking import checked_fold, chosen_columns, chunk_rows
from baserate.engines.choice import Engine
from baserate.engines.ids import hashed
from baserate.engines.slicing import SliceCodes
from baserate.errors import InputError, option
from baserate.inference.dependence import Residuals
from baserate.policy.actions import unnamed_actions, with_targets_as_chances
from baserate.policy.states import BUCKETS, PolicyRows, PolicySums, SummedLog
from baserate.text import counted

# Past these, products of weights and rewards leave a float's range.
_LEAST_PROPENSITY = 1e-30
_LARGEST = 1e30

_ONE_SIGN = "Judge gains and costs as two rewards, one at a time"

_FINITE = Rule(np.isfinite, "a finite number")
_NOT_HUGE = Rule(
    lambda values: np.abs(values) <= _LARGEST, f"within ±{_LARGEST:g}. Use another unit"
)

REWARD = Role(
    "reward",
    is_truth=True,
    usual_names=("reward", "rewards", "click", "clicked"),
    parser=to_numbers,  # It is not `is_numeric`, since a click may be written as true or false.
    rules=(
        Rule(
            lambda values: ((values >= 0) | ~(values > 0).any()) & np.isfinite(values),
            f"finite, and 0 or more, unless none is above 0. {_ONE_SIGN}",
        ),
        _NOT_HUGE,
    ),
)
PROPENSITY = Role(
    "propensity",
    is_numeric=True,
    usual_names=("propensity", "propensity_score", "pscore"),
    rules=(
        Rule(
            lambda values: (values > 0) & (values <= 1),
            "above 0 and at most 1: the chance that the logging policy had of this action",
        ),
        Rule(lambda values: values >= _LEAST_PROPENSITY, f"at least {_LEAST_PROPENSITY:g}"),
    ),
)
TARGET = Role(
    "target",
    repeats=True,
    is_numeric=True,
    is_model_output=True,
    usual_names=("target", "target_propensity"),
    rules=(
        Rule(
            lambda values: (values >= 0) & (values <= 1),
            "from 0 to 1: the chance that the new policy would take the logged action",
        ),
    ),
)
ACTION = Role("action")
PREDICTED_REWARD = Role("predicted_reward", is_numeric=True, rules=(_FINITE, _NOT_HUGE))
TARGET_REWARD = Role("target_reward", repeats=True, is_numeric=True, rules=(_FINITE, _NOT_HUGE))


def in_order_of_targets(target_reward: Any, target: Any) -> Any:
    """`target_reward` in the order of the targets. A dict is matched to them by its keys."""
    if not isinstance(target_reward, Mapping):
        return target_reward
    names = list(target) if isinstance(target, Mapping | list | tuple) else [target]
    if not all(isinstance(name, str) for name in names) or set(names) != set(target_reward):
        raise InputError(
            f"The keys of {option('target_reward')} must be the names in {option('target')}."
        )
    return {name: target_reward[name] for name in names}


def check_predictions(spec: RowSpec) -> None:
    """Refuses `predicted_reward` without one `target_reward` for each target, and the reverse.

    One column alone would bias the estimate, if the prediction depends on the action.
    """
    keywords = list(map(keyword_of, spec.columns()))
    targets = max(keywords.count("target"), 1)
    if "predicted_reward" not in keywords and "target_reward" in keywords:
        raise InputError(f"{option('target_reward')} needs {option('predicted_reward')}.")
    if "predicted_reward" in keywords and keywords.count("target_reward") != targets:
        raise InputError(
            f"{option('predicted_reward')} is for the logged action. Give also one "
            f"{option('target_reward')} for each target ({counted(targets, 'column')}): the prediction "
            "averaged over that policy's actions. If it does not depend on the action, name the same "
            "column."
        )


def read_log(
    spec: RowSpec, engine: Engine | None, looks_for_actions: bool
) -> tuple[SummedLog, list[str]]:
    """The log's sums, and the names of the targets. With no engine, it is read in memory."""
    if engine is None:
        source = spec.open()
        columns = spec.read_columns(source)
        if looks_for_actions and (action := unnamed_actions(source, columns)):
            spec, notes = spec.with_columns({"action": action}), source.notes
            source = spec.open()
            columns = spec.read_columns(source)
            source.notes[:] = notes
        spec = of_one_system_in_memory(spec, source, columns)
        spec, source, columns = dependence_in_memory(spec, source, columns, _residuals)
        log = _summed(spec, source, columns)
    else:
        log, columns = _read_in_chunks(spec.as_table(), engine, looks_for_actions)
    if not log.by_slice:
        raise no_rows_left(log.about.dropped)
    if log.overall[0].min_reward < 0 < log.overall[0].max_reward:  # They were in different chunks.
        raise InputError(f"Some rewards are above 0, and some below. {_ONE_SIGN}.")
    columns = with_elements(spec.columns(), columns)
    targets = [column for role, column in columns.items() if keyword_of(role) == "target"]
    return log, model_names(spec, "target", targets)


def _read_in_chunks(
    spec: RowSpec, engine: Engine, looks_for_actions: bool
) -> tuple[SummedLog, dict[str, Column]]:
    """The log's sums, and its columns as the first rows have them."""
    notes: list[str] = []
    with engine.opened(spec.data, spec.hints()) as source:
        if looks_for_actions:
            first_rows = InputTables([source.head], notes=notes)
            action = unnamed_actions(first_rows, spec.read_columns(first_rows))
            spec = spec.with_columns({"action": action})
        in_head = spec.read_columns(InputTables([source.head]))
        spec = of_one_system_in_chunks(spec, source, in_head)
        spec = dependence_in_chunks(
            spec, engine, source, lambda head: spec.read_columns(InputTables([head])), _residuals
        )
        columns, indices = chosen_columns(
            source, lambda head: spec.read_columns(InputTables([head], notes=notes))
        )
        chunks = source.cells(indices, chunk_rows(engine, len(indices)))
        # This step may be sent to Spark's workers, so it must not hold the data.
        step = partial(_summed_chunk, replace(spec, data=[]), list(columns), notes)
        return checked_fold(chunks, source, step, SummedLog.merged, "Reading the log"), columns


def _summed_chunk(spec: RowSpec, roles: list[str], notes: list[str], chunk: Cells) -> SummedLog:
    source = InputTables([], notes=list(dict.fromkeys([*notes, *chunk.notes])))
    return _summed(spec, source, dict(zip(roles, chunk.columns, strict=True)))


def _summed(spec: RowSpec, source: InputTables, columns: Mapping[str, Column]) -> SummedLog:
    """Checks some rows of the log, and sums them for each policy in each slice."""
    columns = with_targets_as_chances(with_elements(spec.columns(), columns))
    loaded = load(spec, source, columns, may_be_empty=True, imputer=_imputed_target)
    if not len(loaded.get("reward")):
        return SummedLog({}, {}, loaded.about)
    policies = _rows_of_each_policy(loaded)
    is_search = loaded.about.searched is not None
    if is_search or not loaded.by:
        log = SummedLog({(): list(map(PolicySums.of, policies))}, {(): {}}, loaded.about)
        return replace(log, rows=policies, by=loaded.by) if is_search else log
    codes = SliceCodes.of(loaded.by)
    keys = {slice_as_text(key): key for key in codes.keys}
    by_slice = {
        text: [PolicySums.of(rows.take(members)) for rows in policies]
        for text, members in zip(keys, codes.members(), strict=True)
    }
    return SummedLog(by_slice, keys, loaded.about)


def _imputed_target(assumed: Imputation, role: str, parsed: Mapping[str, Parsed]) -> Array:
    """A target's chance at its worst or best: it is right to take an action that was rewarded.

    That holds for costs too: a gate asks for the case that moves its figure the wrong way.
    """
    return extreme_scores(assumed.alarms(parsed["reward"].values > 0), CHANCES)


def _rows_of_each_policy(loaded: Loaded) -> list[PolicyRows]:
    """The logging policy comes first. It is its own target, so its weights are all 1."""
    clusters = loaded.clusters()
    logged = PolicyRows(
        reward=loaded.get("reward"),
        propensity=loaded.get("propensity"),
        target=loaded.get("propensity"),
        sampling_weight=loaded.get("weight"),
        count=loaded.get("count"),
        bucket=hashed(clusters) % BUCKETS if clusters else None,
    )
    predicted = loaded.get("predicted_reward")
    targets = [
        replace(
            logged,
            target=target,
            predicted_reward=predicted,
            target_reward=loaded.get(f"target_reward {number}"),
        )
        for number, target in enumerate(loaded.all_of("target"))
    ]
    return [logged, *targets]


def _residuals(spec: RowSpec, source: InputTables, columns: Mapping[str, Column]) -> RowResiduals:
    """The residuals of each policy's weighted rewards, which show whether rows are dependent."""
    columns = with_targets_as_chances(with_elements(spec.columns(), columns))
    loaded = load(
        spec, source, with_row_numbers(columns), may_be_empty=True, imputer=_imputed_target
    )
    row_numbers = loaded.get("cluster 0")
    reward = loaded.get("reward").astype(np.float64)
    if not len(reward):
        return RowResiduals(row_numbers, [])
    earned = [reward * target / loaded.get("propensity") for target in loaded.all_of("target")]
    weights = loaded.get("weight"), loaded.get("count")
    return RowResiduals(
        row_numbers, [Residuals.of(each, None, *weights) for each in (reward, *earned)]
    )
