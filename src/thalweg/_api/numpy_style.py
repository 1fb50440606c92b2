"""The everyday part of `tf.experimental.numpy`: TensorFlow's ops with NumPy's names and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._api import arrays, creation, reductions
from thalweg._api.exports import EXPORTS, export, export_all, export_function
from thalweg._core import dtypes, nest
from thalweg._core.convert import convert, first_tensor
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops import operators
from thalweg._ops.casting import cast

_PATH = "experimental.numpy"
_NUMPYS_OWN = """
    bool_ complex64 complex128 e float16 float32 float64 iinfo inexact inf int_ int8 int16 int32
    int64 issubdtype newaxis pi uint8 uint16 uint32 uint64
"""
export_all({f"{_PATH}.{name}": getattr(np, name) for name in _NUMPYS_OWN.split()})
export_all({f"{_PATH}.ndarray": Tensor})


def _numpy_kind(value: Any) -> Any:
    """What NumPy's promotion sees of a value. Python's numbers adapt to the arrays' dtypes."""
    if isinstance(value, DType | str | type | np.dtype):
        return value._numpy if isinstance(value, DType) else np.dtype(value)
    if first_tensor(value) is not None:
        return as_dtype(first_tensor(value).dtype)._numpy
    dtype = np.asarray(value).dtype
    is_typed = any(hasattr(item, "dtype") for item in nest.flatten(value))
    return dtype if is_typed else np.zeros((), dtype).item()


@export(f"{_PATH}.result_type")
def result_type(*arrays_and_dtypes: Any) -> DType:
    return as_dtype(np.result_type(*map(_numpy_kind, arrays_and_dtypes)))


@export(f"{_PATH}.finfo")
def finfo(dtype: Any) -> Any:
    kind = result_type(dtype)
    if kind not in dtypes.INEXACT:
        raise ValueError(f"finfo needs a floating or complex dtype, not {kind.name}.")
    return kind.real_dtype._range()


@export(f"{_PATH}.asarray")
def asarray(a: Any, dtype: Any = None) -> Tensor:
    tensor = convert(np.asarray(a) if first_tensor(a) is None else a)
    return tensor if dtype is None else cast(tensor, result_type(dtype))


@export(f"{_PATH}.array")
def array(val: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Tensor:
    """Tensors never change, so a copy is as good as the original."""
    tensor = asarray(val, dtype)
    return tensor[(None,) * (ndmin - len(tensor.shape))] if ndmin else tensor


@export(f"{_PATH}.copy")
def copy(a: Any) -> Tensor:
    return raw.Identity(asarray(a))


def _promoted(*values: Any, inexact: bool = False) -> list[Tensor]:
    dtype = result_type(*values)
    if inexact and dtype not in dtypes.INEXACT:
        dtype = dtypes.float64
    return [asarray(value, dtype) for value in values]


def _unary(function: Any, inexact: bool) -> Any:
    return lambda x: function(*_promoted(x, inexact=inexact))


def _binary(function: Any, inexact: bool) -> Any:
    return lambda x1, x2: function(*_promoted(x1, x2, inexact=inexact))


def _export_table(make: Any, table: str, *, inexact: bool = False) -> None:
    """Each entry is NumPy's name and the one in `tf.math`, or one word if they are the same."""
    for entry in table.split():
        name, _, other = entry.partition(":")
        export_function(make(EXPORTS[f"math.{other or name}"], inexact), f"{_PATH}.{name}")


_export_table(_unary, "abs absolute:abs negative square")
_export_table(
    _unary,
    """arccos:acos arcsin:asin arctan:atan ceil cos cosh exp expm1 floor isfinite:is_finite
    isinf:is_inf isnan:is_nan log log1p sin sinh sqrt tan tanh""",
    inexact=True,
)
_export_table(
    _binary,
    """add divide equal floor_divide:floordiv greater greater_equal less less_equal maximum minimum
    mod multiply not_equal power:pow remainder:mod subtract true_divide:divide""",
)
_export_table(_binary, "arctan2:atan2", inexact=True)


def _filled(value: int) -> Any:
    return lambda shape, dtype=float: raw.Fill(shape, asarray(value, dtype or float))


export_function(_filled(0), f"{_PATH}.zeros")
export_function(_filled(1), f"{_PATH}.ones")


@export(f"{_PATH}.arange")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """As in NumPy, steps that lead away from `stop` give nothing."""
    first, last, delta = _promoted(*((0, start) if stop is None else (start, stop)), step)
    last = raw.SelectV2(delta > 0, raw.Maximum(first, last), raw.Minimum(first, last))
    return asarray(creation.range_(first, last, delta), dtype)


@export(f"{_PATH}.expand_dims")
def expand_dims(a: Any, axis: Any) -> Tensor:
    return arrays.expand_dims(asarray(a), axis)


@export(f"{_PATH}.matmul")
def matmul(x1: Any, x2: Any) -> Tensor:
    a, b = _promoted(x1, x2)
    if a.ndim == 1:
        return raw.Squeeze(matmul(a[None], b), squeeze_dims=(-1 if b.ndim == 1 else -2,))
    return operators.matmul(a, b[:, None])[..., 0] if b.ndim == 1 else operators.matmul(a, b)


@export(f"{_PATH}.sum")
def sum_(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Tensor:
    """Narrow integers are summed in 64 bits."""
    x = asarray(a, dtype)
    if dtype is None and x.dtype not in dtypes.INEXACT:
        x = cast(x, dtypes.integer_type(8, unsigned=x.dtype.is_unsigned))
    return reductions.reduce_sum(x, axis, keepdims)


@export(f"{_PATH}.mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = None
) -> Tensor:
    refuse(f"tf.{_PATH}.mean", out=out)
    (x,) = _promoted(a, inexact=True) if dtype is None else [asarray(a, dtype)]
    return reductions.reduce_mean(x, axis, keepdims)


@export(f"{_PATH}.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    """The choice whose condition is the first to hold."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"Got {len(condlist)} conditions for {len(choicelist)} choices.")
    result, *choices = _promoted(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = raw.SelectV2(asarray(condition, bool), choice, result)
    return result


@export(f"{_PATH}.random.randn")
def randn(*args: Any) -> Tensor:
    return EXPORTS["random.normal"](args, dtype=dtypes.float64)
