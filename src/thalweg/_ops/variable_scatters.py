"""Updates of some of a variable's rows or elements, at a cost that follows their number."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, raw
from thalweg._core.resident import Resident
from thalweg._core.sizes import Dims, merge
from thalweg._core.tensor import EagerTensor, Tensor, dims, unwrap
from thalweg._ops.casting import cast
from thalweg._ops.checks import require_in_range
from thalweg._ops.coordinates import flat_indices
from thalweg._ops.state import Storage, assign, check_dtype, value_of

# From a table, places along its first axis and an update for each, the new table.
Change = Callable[[Tensor, Tensor, Tensor], Tensor]
_OPTIONS: dict[str, Any] = {
    "own": {"resource": {dtypes.resource}, "ref": {dtypes.resource}, "indices": dtypes.INTEGERS},
    "returns": (),
    "stateful": "writes",
}


def _combined(combine: str | None, table: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    return raw._Scatter(table, places, updates, axis=0, combine=combine)


def _subtracted(table: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    return _combined("AddV2", table, places, -updates)


def _divided(table: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    if not table.dtype.is_integer:
        return _combined("RealDiv", table, places, updates)
    # Truncated divisions in a row are one division by the product.
    wide = dtypes.integer_type(8, unsigned=table.dtype.is_unsigned)
    divisors, rough = (
        _combined("Mul", raw.OnesLike(cast(table, dtype)), places, cast(updates, dtype))
        for dtype in (wide, dtypes.float64)
    )
    # A product that has wrapped around is far from its estimate, and greater than any dividend.
    fits = ~(abs(cast(divisors, dtypes.float64) - rough) > 2.0**62)
    quotients = raw.TruncateDiv(cast(table, wide), raw.SelectV2(fits, divisors, 1))
    return cast(raw.SelectV2(fits, quotients, 0), table.dtype)


def _write(resource: Tensor, shape: Dims, places: Tensor, updates: Tensor, change: Change) -> None:
    """Changes the variable, seen as a table of this shape."""
    check_dtype(resource, updates)
    expected = (*dims(places), *shape[1:])
    merge(dims(updates), expected, "the shape of the updates and the one that the indices imply")
    if not state.context.is_eager or isinstance(unwrap(resource).held, Resident):
        # The compiler finds whether this can be done in place.
        current = value_of(resource)
        changed = change(raw.Reshape(current, shape), places, updates)
        assign(resource, raw.Reshape(changed, dims(current)))
        return
    touched, among_touched = np.unique(np.asarray(places), return_inverse=True)
    local = EagerTensor(among_touched.astype(np.int64).reshape(dims(places)), dtypes.int64)
    storage: Storage = unwrap(resource)
    with storage.lock:
        table = storage.writable().reshape(shape)
        table[touched] = change(EagerTensor(table[touched], updates.dtype), local, updates)._value


def _define(name: str, change: Change, types: Any, *, by_coordinates: bool = True) -> None:
    @composite(f"ResourceScatter{name}", types=types, **_OPTIONS)
    def scatter_rows(resource: Tensor, indices: Tensor, updates: Tensor) -> None:
        shape = dims(value_of(resource))
        if not shape:
            raise invalid("a scalar variable has no rows to update.")
        require_in_range("indices", indices, shape[0])
        if not dims(updates):
            updates = raw.BroadcastTo(updates, (*dims(indices), *shape[1:]))
        _write(resource, shape, indices, updates, change)

    def scatter_nd(ref: Tensor, indices: Tensor, updates: Tensor) -> None:
        places, shape = flat_indices(dims(value_of(ref)), indices, "")
        _write(ref, shape, places, updates, change)

    if by_coordinates:
        composite(f"ResourceScatterNd{name}", types=types, **_OPTIONS)(scatter_nd)


_define("Update", partial(_combined, None), None)
_define("Add", partial(_combined, "AddV2"), dtypes.NUMBERS)
_define("Sub", _subtracted, dtypes.NUMBERS)
_define("Max", partial(_combined, "Maximum"), dtypes.REALS)
_define("Min", partial(_combined, "Minimum"), dtypes.REALS)
_define("Mul", partial(_combined, "Mul"), dtypes.NUMBERS, by_coordinates=False)
_define("Div", _divided, dtypes.NUMBERS, by_coordinates=False)
