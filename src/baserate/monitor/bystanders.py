"""The entries of a batch's ids that the batch cannot change, which the join need not look at."""

from dataclasses import dataclass, replace

import numpy as np

from baserate._types import Array
from baserate.monitor.stores.interface import ENTRY, NEVER, POSITIVE_LABEL, Change, Held

_WHOLE_ENTRY = np.dtype((np.void, ENTRY.itemsize))  # Copied in one piece, not field by field.


@dataclass(frozen=True)
class Bystanders:
    """Other models' predictions, for ids that get no label and are too young to be forgotten."""

    sizes: Array  # Entries of each held id.
    entries: Array
    latest: Array  # The last time among each id's entries, or NEVER.

    @classmethod
    def none(cls, ids: int) -> "Bystanders":
        return cls(np.zeros(ids, np.int64), np.zeros(0, ENTRY), np.full(ids, NEVER))

    @classmethod
    def set_aside(
        cls, held: Held, models: list[int], labelled: Array, cutoff: int
    ) -> tuple["Bystanders", Held]:
        """Them, and the rest. `labelled` are places of ids, and ids up to `cutoff` are forgotten."""
        keys = np.ascontiguousarray(held.entries["key"])
        is_aside = (keys > POSITIVE_LABEL) & np.isin(keys, models, invert=True)
        latest = _by_id(
            np.maximum, np.where(is_aside, held.entries["last"], NEVER), held.sizes, NEVER
        )
        is_quiet = latest > cutoff
        is_quiet[labelled] = False
        if not is_quiet.any():
            return cls.none(len(held.ids)), held
        is_aside &= is_quiet.repeat(held.sizes)
        sizes = _by_id(np.add, is_aside, held.sizes, 0)
        rest = replace(held, sizes=held.sizes - sizes, entries=_where(~is_aside, held.entries))
        return cls(sizes, _where(is_aside, held.entries), np.where(is_quiet, latest, NEVER)), rest

    def put_back(self, change: Change) -> Change:
        """Each changed record, with its bystanders at its end."""
        if not len(self.entries):
            return change
        is_changed = np.zeros(len(self.sizes), bool)
        is_changed[change.places] = True
        aside = (
            self.entries
            if is_changed.all()
            else _where(is_changed.repeat(self.sizes), self.entries)
        )
        runs = np.column_stack((change.sizes, self.sizes[change.places]))
        is_aside = np.tile([False, True], len(runs)).repeat(runs.ravel())
        entries = np.empty(len(is_aside), _WHOLE_ENTRY)
        entries[is_aside] = aside.view(_WHOLE_ENTRY)
        entries[~is_aside] = change.entries.view(_WHOLE_ENTRY)
        return replace(change, sizes=runs.sum(axis=1), entries=entries.view(ENTRY))


def _where(mask: Array, entries: Array) -> Array:
    return entries.view(_WHOLE_ENTRY)[mask].view(ENTRY)


def _by_id(reduction: np.ufunc, values: Array, sizes: Array, if_none: int) -> Array:
    found = np.full(len(sizes), if_none)
    starts = np.cumsum(sizes) - sizes
    found[sizes > 0] = reduction.reduceat(values, starts[sizes > 0], dtype=np.int64)
    return found
