"""Square operators that are given by a vector or two. Their last arguments are the usual hints."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._api.matrices.banded import compact_diagonals, tridiagonal_matmul
from thalweg._api.matrices.operators.base import (
    BuiltIn,
    batched_shape,
    held,
    log_magnitude,
    with_batch,
)
from thalweg._api.matrices.solving import inverse_order, rows_in_order
from thalweg._core.convert import convert
from thalweg._core.dtypes import complex64, float32, int32, working_type
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.casting import cast
from thalweg._ops.complex_numbers import complex_type
from thalweg._ops.elementwise import conjugate, dim_of
from thalweg._ops.fourier import SUFFIXES, resized
from thalweg._ops.matrices.banded import adjoint_diagonals
from thalweg._ops.matrices.common import times, transposed


def _square_shape(*vectors: Any) -> Tensor:
    shapes = [raw.Shape(vector) for vector in vectors]
    return batched_shape([shape[:-1] for shape in shapes], shapes[0][-1], shapes[0][-1])


def _as_complex(x: Any) -> Tensor:
    return cast(convert(x), complex_type(working_type(x.dtype)))


class _Unitary(BuiltIn):
    def _inverse_times(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._times(x, not adjoint)

    def _log_abs_determinant(self) -> Tensor:
        return raw.Fill(self.batch_shape_tensor(), convert(0, self.dtype))


class LinearOperatorPermutation(_Unitary):
    """Row `i` of a product is row `perm[i]` of the argument."""

    def __init__(self, perm: Any, dtype: Any = float32, *hints: Any, **named_hints: Any) -> None:
        self.perm = held(perm)
        value = constant_value(convert(self.perm))
        if value is not None and (np.sort(value) != np.arange(value.shape[-1])).any():
            raise ValueError(f"`perm` must hold each index once, but is {value}.")
        super().__init__(dtype, *hints, **named_hints)

    def _shape_tensor(self) -> Tensor:
        return _square_shape(self.perm)

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        order = cast(convert(self.perm), int32)
        return rows_in_order(x, inverse_order(order) if adjoint else order)


class LinearOperatorHouseholder(_Unitary):
    """Reflects in the plane that is normal to `reflection_axis`."""

    def __init__(self, reflection_axis: Any, *hints: Any, **named_hints: Any) -> None:
        self.reflection_axis = held(reflection_axis)
        super().__init__(self.reflection_axis.dtype, *hints, **named_hints)
        if self.is_positive_definite:
            raise ValueError("A reflection is never positive definite.")
        self.is_positive_definite = False
        self._imply(is_self_adjoint=True)

    def _shape_tensor(self) -> Tensor:
        return _square_shape(self.reflection_axis)

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        normal = self.reflection_axis[..., None]
        return x - 2 * normal * times(normal, x, adj_x=True) / times(normal, normal, adj_x=True)

    def _determinant(self) -> Tensor:
        return self._log_abs_determinant() - 1


class LinearOperatorTridiag(BuiltIn):
    def __init__(
        self, diagonals: Any, diagonals_format: str = "compact", *hints: Any, **named_hints: Any
    ) -> None:
        is_sequence = diagonals_format == "sequence"
        self.diagonals = list(map(held, diagonals)) if is_sequence else held(diagonals)
        self.diagonals_format = diagonals_format
        super().__init__(self._compact().dtype, *hints, **named_hints)

    def _compact(self, adjoint: bool = False) -> Tensor:
        compact = compact_diagonals(self.diagonals, self.diagonals_format)
        return adjoint_diagonals(compact) if adjoint else compact

    def _shape_tensor(self) -> Tensor:
        return _square_shape(self._diag_part())

    def _diag_part(self) -> Tensor:
        return self._compact()[..., 1, :]

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        return tridiagonal_matmul(self._compact(adjoint), x)

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Tensor:
        diagonals = with_batch(self._compact(adjoint), raw.Shape(x)[:-2])
        return raw.TridiagonalSolve(diagonals, with_batch(x, self.batch_shape_tensor()))


class LinearOperatorToeplitz(BuiltIn):
    """Each diagonal is constant. The first element of `row` is not used."""

    def __init__(self, col: Any, row: Any, *hints: Any, **named_hints: Any) -> None:
        self.col, self.row = held(col), held(row)
        self.col.shape[-1:].assert_is_compatible_with(self.row.shape[-1:])
        super().__init__(self.col.dtype, *hints, **named_hints)

    def _shape_tensor(self) -> Tensor:
        return _square_shape(self.col, self.row)

    def _wrapped_column(self) -> Tensor:
        """The first column of a circulant matrix that has this one in its corner."""
        batch = self.batch_shape_tensor()
        halves = [with_batch(x, batch, 1) for x in (convert(self.col), self.row[..., :0:-1])]
        return raw.ConcatV2(halves, -1)

    def _to_dense(self) -> Tensor:
        column, places = self._wrapped_column(), raw.Range(0, self.domain_dimension_tensor(), 1)
        return raw.GatherV2(column, (places[:, None] - places) % dim_of(column, -1), -1)

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        spectrum = raw.FFT(_as_complex(self._wrapped_column()))
        padded = transposed(resized(transposed(_as_complex(x)), [dim_of(spectrum, -1)]))
        product = LinearOperatorCirculant(spectrum, spectrum.dtype).matmul(padded, adjoint)
        return cast(product[..., : dim_of(x, -2), :], self.dtype)


class LinearOperatorCirculant(BuiltIn):
    """A circular convolution. `spectrum` is the Fourier transform of its kernel."""

    block_depth = 1

    def __init__(
        self, spectrum: Any, input_output_dtype: Any = complex64, *hints: Any, **named_hints: Any
    ) -> None:
        self.spectrum = held(spectrum)
        self.spectrum.shape.with_rank_at_least(self.block_depth)
        super().__init__(input_output_dtype, *hints, **named_hints)
        self._imply(is_self_adjoint=not self.spectrum.dtype.is_complex)

    @property
    def block_shape(self) -> Any:
        return self.spectrum.shape[-self.block_depth :]

    def block_shape_tensor(self) -> Tensor:
        return raw.Shape(self.spectrum)[-self.block_depth :]

    def _shape_tensor(self) -> Tensor:
        size = raw.Prod(self.block_shape_tensor(), 0)
        return batched_shape([raw.Shape(self.spectrum)[: -self.block_depth]], size, size)

    def _transform(self, name: str, vectors: Tensor) -> Tensor:
        shape = raw.ConcatV2([raw.Shape(vectors)[:-1], self.block_shape_tensor()], 0)
        op = getattr(raw, name + SUFFIXES[self.block_depth])
        return raw.Reshape(op(raw.Reshape(vectors, shape)), raw.Shape(vectors))

    def _eigvals(self) -> Tensor:
        values = cast(convert(self.spectrum), complex_type(working_type(self.dtype)))
        return raw.Reshape(values, self.shape_tensor()[:-1])

    def _filtered(self, x: Tensor, gains: Tensor, adjoint: bool) -> Tensor:
        spectra = self._transform("FFT", transposed(_as_complex(x)))
        spectra *= (conjugate(gains) if adjoint else gains)[..., None, :]
        return cast(transposed(self._transform("IFFT", spectra)), self.dtype)

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._filtered(x, self._eigvals(), adjoint)

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._filtered(x, 1 / self._eigvals(), adjoint)

    def _determinant(self) -> Tensor:
        return cast(raw.Prod(self._eigvals(), -1), self.dtype)

    def _log_abs_determinant(self) -> Tensor:
        return raw.Sum(log_magnitude(self._eigvals()), -1)

    def convolution_kernel(self, name: Any = None) -> Tensor:
        kernel = raw.Reshape(self._transform("IFFT", self._eigvals()), raw.Shape(self.spectrum))
        return cast(kernel, self.dtype)

    def assert_hermitian_spectrum(self, name: Any = None) -> None:
        kernel = raw.Imag(self._transform("IFFT", self._eigvals()))
        size = cast(self.domain_dimension_tensor(), kernel.dtype)
        self._assert(abs(kernel) < size * np.finfo(kernel.dtype._numpy).eps, "real")


class LinearOperatorCirculant2D(LinearOperatorCirculant):
    block_depth = 2


class LinearOperatorCirculant3D(LinearOperatorCirculant):
    block_depth = 3
