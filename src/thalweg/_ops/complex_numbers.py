"""Making complex numbers and taking them apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import COMPLEX, DType
from thalweg._core.registry import Call, composite, raw
from thalweg._core.tensor import Array, Tensor
from thalweg._ops.elementwise import derivative, elementwise

_COMPLEX_OF = {dtypes.float32: dtypes.complex64, dtypes.float64: dtypes.complex128}


def complex_type(dtype: DType) -> DType:
    return _COMPLEX_OF[dtype.real_dtype]


def _part_type(dtype: DType) -> DType:
    return dtype.real_dtype


@elementwise("Complex", types=_COMPLEX_OF, returns=_COMPLEX_OF.get)
def make_complex(real: Array, imag: Array) -> Any:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, 1j))
    result.real = real
    result.imag = imag
    return result


@elementwise("Real", types=COMPLEX, returns=_part_type)
def real_part(input: Array) -> Any:
    return input.real


@elementwise("Imag", types=COMPLEX, returns=_part_type)
def imaginary_part(input: Array) -> Any:
    return input.imag


@elementwise("ComplexAbs", types=COMPLEX, returns=_part_type, cost=8)
def modulus(x: Array) -> Any:
    return np.abs(x)


@composite("Conj", types=COMPLEX)
def conjugate(input: Tensor) -> Tensor:
    return make_complex(real_part(input), -imaginary_part(input))


@composite("Angle", types=COMPLEX, returns=_part_type)
def angle(input: Tensor) -> Tensor:
    return raw.Atan2(imaginary_part(input), real_part(input))


derivative(make_complex, lambda g, *_: real_part(g), lambda g, *_: imaginary_part(g))
real_part.gradient(lambda call, g: [make_complex(g, 0)])
imaginary_part.gradient(lambda call, g: [make_complex(0, g)])
conjugate.gradient(lambda call, g: [conjugate(g)])


@modulus.gradient
def _modulus_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [make_complex(raw.DivNoNan(g, call.output), 0) * call.inputs[0]]
