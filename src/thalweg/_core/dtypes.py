"""Element types."""

from __future__ import annotations

import builtins
from functools import cached_property
from typing import Any

import numpy as np

_BY_KEY: dict[Any, DType] = {}
_BEYOND_NUMPY = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


class DType:
    """The type of a tensor's elements. There is one instance for each type."""

    _name: str
    _enum: int
    _kind: str

    def __new__(cls, type_enum: Any) -> DType:
        return as_dtype(type_enum)

    @cached_property
    def _numpy(self) -> np.dtype[Any]:
        if self._name in _BEYOND_NUMPY:
            return np.dtype(getattr(_ml_dtypes(), self._name))
        return np.dtype(object if self._kind in ("string", "handle") else self._name)

    @property
    def name(self) -> str:
        return self._name

    @property
    def as_datatype_enum(self) -> int:
        return self._enum

    @property
    def as_numpy_dtype(self) -> Any:
        return self._numpy.type

    @property
    def size(self) -> int:
        return self._numpy.itemsize

    @property
    def is_bool(self) -> builtins.bool:
        return self._kind == "bool"

    @property
    def is_integer(self) -> builtins.bool:
        return self._kind in ("signed", "unsigned")

    @property
    def is_unsigned(self) -> builtins.bool:
        return self._kind == "unsigned"

    @property
    def is_floating(self) -> builtins.bool:
        return self._kind == "floating"

    @property
    def is_complex(self) -> builtins.bool:
        return self._kind == "complex"

    @property
    def is_numeric(self) -> builtins.bool:
        return self.is_integer or self.is_floating or self.is_complex

    @property
    def is_quantized(self) -> builtins.bool:
        return False

    @property
    def is_numpy_compatible(self) -> builtins.bool:
        return self._kind != "handle"

    @property
    def base_dtype(self) -> DType:
        return self

    @property
    def real_dtype(self) -> DType:
        return {complex64: float32, complex128: float64}.get(self, self)

    @property
    def min(self) -> Any:
        return self._range().min

    @property
    def max(self) -> Any:
        return self._range().max

    @property
    def limits(self) -> tuple[Any, Any]:
        """The least and the greatest intensity of an image of this type."""
        return 0, 1 if self.is_floating or self.is_bool else self.max

    def _range(self) -> Any:
        if self.is_floating:
            return (_ml_dtypes() if self._name in _BEYOND_NUMPY else np).finfo(self._numpy)
        if self.is_integer:
            return np.iinfo(self._numpy)
        raise TypeError(f"{self!r} has no least or greatest value.")

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return self is as_dtype(other)

    def is_subtype_of(self, other: Any) -> builtins.bool:
        return self is other

    def most_specific_common_supertype(self, types: Any) -> DType | None:
        return self if all(self is other for other in types) else None

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return self is other or self is as_dtype(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        return self._enum

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self._name,)

    def __repr__(self) -> str:
        return f"tf.{self._name}"

    def __str__(self) -> str:
        return f"<dtype: '{self._name}'>"


def _ml_dtypes() -> Any:
    """Imported on first use: it takes several times as long as NumPy and Thalweg together."""
    import ml_dtypes

    return ml_dtypes


def _define(name: str, enum: int, kind: str) -> DType:
    dtype = object.__new__(DType)
    dtype._name = name
    dtype._enum = enum
    dtype._kind = kind
    _BY_KEY[name] = _BY_KEY[enum] = dtype
    if name not in _BEYOND_NUMPY:
        _BY_KEY.setdefault(dtype._numpy, dtype)
    return dtype


float16 = _define("float16", 19, "floating")
bfloat16 = _define("bfloat16", 14, "floating")
float32 = _define("float32", 1, "floating")
float64 = _define("float64", 2, "floating")
# Values can be cast to and from these, and moved, but not computed with.
float8_e4m3fn = _define("float8_e4m3fn", 25, "floating")
float8_e5m2 = _define("float8_e5m2", 24, "floating")
int8 = _define("int8", 6, "signed")
int16 = _define("int16", 5, "signed")
int32 = _define("int32", 3, "signed")
int64 = _define("int64", 9, "signed")
uint8 = _define("uint8", 4, "unsigned")
uint16 = _define("uint16", 17, "unsigned")
uint32 = _define("uint32", 22, "unsigned")
uint64 = _define("uint64", 23, "unsigned")
complex64 = _define("complex64", 8, "complex")
complex128 = _define("complex128", 18, "complex")
bool_ = _define("bool", 10, "bool")
string = _define("string", 7, "string")
resource = _define("resource", 20, "handle")
variant = _define("variant", 21, "handle")
_BY_KEY.update({"half": float16, "float": float32, "double": float64, float: float32, int: int32})

QUARTERS = frozenset({float8_e4m3fn, float8_e5m2})
HALVES = frozenset({float16, bfloat16})
FLOATS = HALVES | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INDICES = frozenset({int32, int64})
INTEGERS = INDICES | {int8, int16, uint8, uint16, uint32, uint64}
INEXACT = FLOATS | COMPLEX
REALS = FLOATS | INTEGERS
NUMBERS = REALS | COMPLEX
BOOLEAN = frozenset({bool_})


def as_dtype(type_value: Any) -> DType:
    """Accepts a DType, its name or enum value, or a NumPy or Python type."""
    if isinstance(type_value, DType):
        return type_value
    if isinstance(type_value, str | int | type | np.dtype):
        if type_value in _BY_KEY:
            return _BY_KEY[type_value]
        if isinstance(type_value, type | np.dtype):
            numpy_type = np.dtype(type_value)
            if numpy_type.kind in "SU":
                return string
            if numpy_type.name in _BY_KEY:
                return _BY_KEY[numpy_type.name]
    raise TypeError(f"Cannot convert the argument `type_value`: {type_value!r} to a DType.")


def working_type(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is carried out in before it is rounded."""
    return float32 if dtype in HALVES or dtype in QUARTERS else dtype


def stored_type(dtype: DType) -> DType:
    """The type as which a device sees a buffer of `dtype`."""
    return uint8 if dtype in QUARTERS else dtype.real_dtype


def integer_type(size: int, *, unsigned: builtins.bool = False) -> DType:
    return as_dtype(f"{'u' if unsigned else ''}int{8 * size}")
