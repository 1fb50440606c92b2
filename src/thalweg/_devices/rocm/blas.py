"""Matrix products by rocBLAS."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from thalweg._core import dtypes
from thalweg._core.errors import UnimplementedError
from thalweg._devices.gpu.device import Call
from thalweg._devices.gpu.driver import DrivenGpu, DrivenStream, address
from thalweg._devices.gpu.foreign import Library, text_from
from thalweg._devices.gpu.plan import Sizes
from thalweg._devices.gpu.products import Gemm, call_offsets
from thalweg._devices.interface import Span

# Its address, type, leading dimension and step along the batch.
_MATRIX = "piil"
FUNCTIONS = {
    "create": ("rocblas_create_handle", "p"),
    "set_atomics": ("rocblas_set_atomics_mode", "pi"),
    "set_stream": ("rocblas_set_stream", "pp"),
    "set_workspace": ("rocblas_set_workspace", "ppz"),
    "multiply": ("rocblas_gemm_strided_batched_ex", f"piiiiip{_MATRIX * 2}p{_MATRIX * 2}iiiiu"),
}
CONSTANTS = {
    "rocblas_operation_none": 111,
    "rocblas_operation_transpose": 112,
    "rocblas_datatype_f16_r": 150,
    "rocblas_datatype_f32_r": 151,
    "rocblas_datatype_f64_r": 152,
    "rocblas_datatype_bf16_r": 168,
    "rocblas_atomics_not_allowed": 0,
    "rocblas_gemm_algo_standard": 0,
}
_TYPES = {
    dtypes.float32: CONSTANTS["rocblas_datatype_f32_r"],
    dtypes.float64: CONSTANTS["rocblas_datatype_f64_r"],
    dtypes.float16: CONSTANTS["rocblas_datatype_f16_r"],
    dtypes.bfloat16: CONSTANTS["rocblas_datatype_bf16_r"],
}
_OPERATIONS = CONSTANTS["rocblas_operation_none"], CONSTANTS["rocblas_operation_transpose"]
# The usual algorithm, with no particular solution and no flags.
_METHOD = CONSTANTS["rocblas_gemm_algo_standard"], 0, 0
# rocBLAS chooses among the kernels that fit the workspace, so a fixed size fixes its choice.
_WORKSPACE = 32 << 20


class _Product:
    def __init__(self, blas: Blas, gemm: Any) -> None:
        self._blas, self._buffers = blas, [matrix.buffer for matrix in gemm[:3]]
        self._count = gemm.batch[-1]
        self._offsets = call_offsets(gemm) if gemm.m * gemm.n * self._count else []
        operations = (_OPERATIONS[matrix.is_transposed] for matrix in gemm[:2])
        self._shape = *operations, gemm.m, gemm.n, gemm.k
        self._layouts = [(_TYPES[x.dtype], x.leading, x.strides[-1]) for x in gemm[:3]]
        working = dtypes.working_type(gemm.a.dtype)
        self._precision = _TYPES[working]
        scalar = ctypes.c_double if working is dtypes.float64 else ctypes.c_float
        self._one, self._zero = ctypes.pointer(scalar(1)), ctypes.pointer(scalar(0))
        longest = max(*self._shape, self._count, *(matrix.leading for matrix in gemm[:3]))
        if longest > dtypes.int32.max:
            reason = f"rocBLAS takes 32-bit sizes, but a product has an axis of {longest}."
            raise UnimplementedError(None, None, reason)

    def __call__(self, stream: DrivenStream, buffers: Sequence[Span], workspace: Span) -> None:
        library, handle = self._blas.library, self._blas.handle
        self._blas.gpu.entered()
        library.set_stream(handle, stream.handle)
        # With memory of ours it never allocates, which it could not do during a capture.
        library.set_workspace(handle, address(workspace), _WORKSPACE)
        starts = [address(buffers[number]) for number in self._buffers]
        for offsets in self._offsets:
            places = zip(starts, offsets, self._layouts, strict=True)
            a, b, c = ((start + offset, *layout) for start, offset, layout in places)
            operands = self._one, *a, *b, self._zero, *c, *c
            library.multiply(
                handle, *self._shape, *operands, self._count, self._precision, *_METHOD
            )


class Blas:
    def __init__(self, path: str, gpu: DrivenGpu) -> None:
        self.gpu = gpu
        self.library = Library(path, FUNCTIONS, text_from("rocblas_status_to_string"))
        self.handle = self.library.get("create")
        # Atomic additions come in an order that varies from run to run.
        self.library.set_atomics(self.handle, CONSTANTS["rocblas_atomics_not_allowed"])
        # This frees the workspace that the handle made for itself, while no capture is open.
        self.library.set_workspace(self.handle, None, 0)

    def call(self, gemm: Gemm, sizes: Sizes) -> Call:
        return Call(_Product(self, gemm.for_sizes(sizes)), _WORKSPACE)
