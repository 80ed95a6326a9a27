"""NumPy's .npy and .npz."""

import io
import zipfile
from functools import partial

import numpy as np

from baserate._types import Array
from baserate.errors import InputError, Location
from baserate.io.content import damaged
from baserate.io.frames import mapping_table
from baserate.io.table import Table
from baserate.text import listed, quoted


def numpy_table(origin: str, data: bytes, part: str | None) -> Table:
    """An archive has a column for each array. A lone matrix has its own columns."""

    def place(row: int) -> Location:
        return Location(origin, row, "index")

    if not data.startswith(b"PK"):
        return mapping_table(_columns(origin, _array(origin, data)), origin, place)
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {name.removesuffix(".npy"): name for name in archive.namelist()}
    if part is not None and part not in members:
        raise InputError(f"{origin} has no array {quoted(part)}. It has {listed(members)}.")
    if part is not None or len(members) == 1:
        array = _array(origin, archive.read(members[part or next(iter(members))]))
        if part is not None or array.ndim != 1:
            return mapping_table(_columns(origin, array), origin, place)

    def column(name: str) -> Array:
        return _array(f"{origin}, array {quoted(name)},", archive.read(members[name]))

    return mapping_table({name: partial(column, name) for name in members}, origin, place)


def _array(origin: str, data: bytes) -> Array:
    try:
        array: Array = np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        if b"|O" in data[:1000].partition(b"\n")[0]:
            raise InputError(
                f"{origin} holds Python objects, which could run code if they were loaded. Save "
                "numbers or text, as with astype(str)."
            ) from None
        raise damaged(origin, "NumPy file", error) from None
    return array


def _columns(origin: str, array: Array) -> dict[str, Array]:
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.ndim not in (1, 2):
        raise InputError(f"{origin} has shape {array.shape}, where a table is rows × columns.")
    columns = array.T if array.ndim == 2 else [array]
    return {f"column {number}": column for number, column in enumerate(columns, 1)}
