"""The short way through the commonest eager case: arithmetic on one or two small tensors."""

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
_QUICK = SMALL // 2

# NumPy keeps its warnings' settings in a context variable, and `np.errstate` is slow to set it.
_SILENT = contextvars.Context()
_SILENT.run(np.seterr, all="ignore")
silently = _SILENT.copy


Quick = Callable[..., EagerTensor | None]
_new_object = object.__new__


def quick_form(op: Op, reference: Callable[..., Any]) -> Quick | None:
    """A function of one or two operands. It gives None for anything that needs the long way."""
    if op.own or not (op.returns is None or op.returns is dtypes.bool_) or len(op.parameters) > 2:
        return None
    names = ("float32", "float64", "int32", "int64", "bool")
    allowed = [x for x in map(dtypes.as_dtype, names) if op.types is None or x in op.types]
    results = {x._enum: op.returns or x for x in allowed}
    is_unary = len(op.parameters) == 1

    def run(x: Any, y: Any = None) -> EagerTensor | None:
        if type(x) is not EagerTensor or state.tapes or state.device or state.task:
            return None
        dtype, array = x.dtype, x._value
        if array.size >= _QUICK or not state.context.allows_shortcuts:
            return None
        try:
            result_type = results[dtype._enum]
            if is_unary:
                if y is not None:
                    return None
                value = silently().run(reference, array)
            elif type(y) is EagerTensor and y.dtype is dtype and y._value.size < _QUICK:
                value = silently().run(reference, array, y._value)
            elif type(y) in _EXACT[dtype._kind] and -2e9 < y < 2e9:
                value = silently().run(reference, array, np.array(y, array.dtype))
            else:
                return None
        except (KeyError, ValueError, OpError, MemoryError):
            return None
        if type(value) is not np.ndarray or value.dtype is not result_type._numpy:
            value = np.asarray(value, result_type._numpy)
        # Calling the constructor would add a fifth to the time.
        result = _new_object(EagerTensor)
        result._value, result._dims, result.dtype = value, value.shape, result_type
        return result

    return run


# The Python numbers that simply take a tensor's dtype.
_EXACT = {dtypes.float32._kind: (int, float), dtypes.int32._kind: (int,), dtypes.bool_._kind: ()}
