"""The short way through the commonest eager case: an element-wise primitive on small tensors."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.errors import OpError
from thalweg._core.tensor import EagerTensor

if TYPE_CHECKING:
    from thalweg._core.registry import Op

# An op on fewer elements than this is never worth compiling.
SMALL = 1 << 14

# NumPy keeps its warnings' settings in a context variable, and `np.errstate` is slow to set it.
_SILENT = contextvars.Context()
_SILENT.run(np.seterr, all="ignore")
silently = _SILENT.copy


def quick_form(op: Op) -> Callable[..., EagerTensor | None] | None:
    """A function of one or two operands. It gives None for anything that needs the long way."""
    if (
        op.own
        or not (op.returns is None or op.returns is dtypes.bool_)
        or len(op.parameters) > 2
        or op.defaults
    ):
        return None
    names = ("float32", "float64", "int32", "int64", "bool")
    allowed = [x for x in map(dtypes.as_dtype, names) if op.types is None or x in op.types]
    results = {x._enum: (op.returns or x, (op.returns or x)._numpy) for x in allowed}
    reference = op.function

    def run(x: Any, y: Any = None) -> EagerTensor | None:
        if type(x) is not EagerTensor or state.tapes or state.device:
            return None
        if not state.context.allows_shortcuts:
            return None
        dtype, array = x.dtype, x._value
        result = results.get(dtype._enum)
        if result is None or array.size >= SMALL:
            return None
        try:
            if type(y) is EagerTensor and y.dtype is dtype and y._value.size < SMALL:
                value = silently().run(reference, array, y._value)
            elif y is None and len(op.parameters) == 1:
                value = silently().run(reference, array)
            elif type(y) in _EXACT[dtype._kind] and -2e9 < y < 2e9:
                value = silently().run(reference, array, np.array(y, array.dtype))
            else:
                return None
        except (ValueError, OpError, MemoryError):
            return None
        return EagerTensor(np.asarray(value, result[1]), result[0])

    return run


# The Python numbers that simply take a tensor's dtype.
_EXACT = {dtypes.float32._kind: (int, float), dtypes.int32._kind: (int,), dtypes.bool_._kind: ()}
