"""Matrix products by cuBLASLt."""

from __future__ import annotations

import ctypes
import math
import weakref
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

FUNCTIONS = {
    "create": ("cublasLtCreate", "p"),
    "new_product": ("cublasLtMatmulDescCreate", "pii"),
    "set_product": ("cublasLtMatmulDescSetAttribute", "pipz"),
    "destroy_product": ("cublasLtMatmulDescDestroy", "p"),
    "new_layout": ("cublasLtMatrixLayoutCreate", "pizzl"),
    "set_layout": ("cublasLtMatrixLayoutSetAttribute", "pipz"),
    "destroy_layout": ("cublasLtMatrixLayoutDestroy", "p"),
    "new_preference": ("cublasLtMatmulPreferenceCreate", "p"),
    "set_preference": ("cublasLtMatmulPreferenceSetAttribute", "pipz"),
    "destroy_preference": ("cublasLtMatmulPreferenceDestroy", "p"),
    "choose": ("cublasLtMatmulAlgoGetHeuristic", "pppppppipp"),
    "multiply": ("cublasLtMatmul", "ppppppppppppppzp"),
}
CONSTANTS = {
    "CUDA_R_32F": 0,
    "CUDA_R_64F": 1,
    "CUDA_R_16F": 2,
    "CUDA_R_16BF": 14,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLASLT_MATMUL_DESC_TRANSA": 3,
    "CUBLASLT_MATMUL_DESC_TRANSB": 4,
    "CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT": 5,
    "CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET": 6,
    "CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES": 1,
    "CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK": 3,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES": 5,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES": 6,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES": 7,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES": 8,
    "CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE": 2,
}
_TYPES = {
    dtypes.float32: CONSTANTS["CUDA_R_32F"],
    dtypes.float64: CONSTANTS["CUDA_R_64F"],
    dtypes.float16: CONSTANTS["CUDA_R_16F"],
    dtypes.bfloat16: CONSTANTS["CUDA_R_16BF"],
}
_BUFFER_ALIGNMENT = 64
_MOST_WORKSPACE = 32 << 20


class Choice(ctypes.Structure):
    """`cublasLtMatmulHeuristicResult_t`."""

    _fields_ = (
        ("algo", ctypes.c_uint64 * 8),
        ("workspaceSize", ctypes.c_size_t),
        ("state", ctypes.c_int),
        ("wavesCount", ctypes.c_float),
        ("reserved", ctypes.c_int * 4),
    )


class _Product:
    """The library's description of one product, and the algorithm that it chose."""

    def __init__(self, blas: Blas, gemm: Any) -> None:
        self._blas, self._buffers = blas, [matrix.buffer for matrix in gemm[:3]]
        self._offsets = call_offsets(gemm) if gemm.m * gemm.n * gemm.batch[-1] else []
        working = dtypes.working_type(gemm.a.dtype)
        precision = "64F" if working is dtypes.float64 else "32F"
        if gemm.a.dtype is dtypes.float32 and gemm.allows_tensor_float:
            precision = "32F_FAST_TF32"
        scalar = ctypes.c_double if working is dtypes.float64 else ctypes.c_float
        self._one, self._zero = ctypes.pointer(scalar(1)), ctypes.pointer(scalar(0))
        flags = {
            f"MATMUL_DESC_TRANS{x}": ctypes.c_int(y.is_transposed)
            for x, y in zip("AB", gemm, strict=False)
        }
        kinds = CONSTANTS[f"CUBLAS_COMPUTE_{precision}"], _TYPES[working]
        self._product = self._new("product", kinds, flags)
        shapes = (gemm.m, gemm.k), (gemm.k, gemm.n), (gemm.m, gemm.n)
        self._layouts = [
            self._layout(matrix, shape, gemm.batch[-1])
            for matrix, shape in zip(gemm[:3], shapes, strict=True)
        ]
        self.choice = self._choose(gemm)

    def _new(self, kind: str, arguments: Sequence[int], attributes: dict[str, Any]) -> int:
        library = self._blas.library
        handle = library.get(f"new_{kind}", *arguments)
        weakref.finalize(self, getattr(library, f"destroy_{kind}"), handle)
        for name, value in attributes.items():
            setting = CONSTANTS[f"CUBLASLT_{name}"], ctypes.byref(value), ctypes.sizeof(value)
            getattr(library, f"set_{kind}")(handle, *setting)
        return handle

    def _layout(self, matrix: Any, shape: tuple[int, int], batch: int) -> int:
        stored = shape[::-1] if matrix.is_transposed else shape
        attributes = {
            "MATRIX_LAYOUT_BATCH_COUNT": ctypes.c_int32(batch),
            "MATRIX_LAYOUT_STRIDED_BATCH_OFFSET": ctypes.c_int64(matrix.strides[-1]),
        }
        return self._new("layout", (_TYPES[matrix.dtype], *stored, matrix.leading), attributes)

    def _choose(self, gemm: Any) -> Choice:
        attributes: dict[str, Any] = {
            "MATMUL_PREF_MAX_WORKSPACE_BYTES": ctypes.c_uint64(_MOST_WORKSPACE),
            # Partial sums are neither rounded to a half nor added in an order that varies.
            "MATMUL_PREF_REDUCTION_SCHEME_MASK": ctypes.c_uint32(
                CONSTANTS["CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE"]
            ),
        }
        for letter, matrix in zip("ABCD", (*gemm[:3], gemm.c), strict=True):
            steps = (step * matrix.dtype.size for step in (matrix.offset, *matrix.strides))
            alignment = ctypes.c_uint32(math.gcd(_BUFFER_ALIGNMENT, *steps))
            attributes[f"MATMUL_PREF_MIN_ALIGNMENT_{letter}_BYTES"] = alignment
        preference = self._new("preference", (), attributes)
        choice, found = Choice(), ctypes.c_int()
        if self._offsets:
            problem = self._blas.handle, self._product, *self._layouts, self._layouts[2]
            self._blas.library.choose(
                *problem, preference, 1, ctypes.byref(choice), ctypes.byref(found)
            )
            # Finding none counts as success, and leaves `choice` blank.
            if not found.value:
                reason = (
                    f"cuBLASLt has no algorithm for a {gemm.a.dtype.name} product of {gemm.n} by "
                    f"{gemm.k} by {gemm.m} on this card. Use another dtype, or run it on the CPU."
                )
                raise UnimplementedError(None, None, reason)
        return choice

    def __call__(self, stream: DrivenStream, buffers: Sequence[Span], workspace: Span) -> None:
        blas, (a, b, c) = self._blas, self._layouts
        blas.gpu.entered()
        starts = [address(buffers[number]) for number in self._buffers]
        rest = (
            ctypes.byref(self.choice),
            address(workspace),
            self.choice.workspaceSize,
            stream.handle,
        )
        for offsets in self._offsets:
            left, right, result = map(sum, zip(starts, offsets, strict=True))
            factors = self._one, left, a, right, b
            blas.library.multiply(
                blas.handle, self._product, *factors, self._zero, result, c, result, c, *rest
            )


class Blas:
    def __init__(self, path: str, gpu: DrivenGpu) -> None:
        self.gpu = gpu
        self.library = Library(path, FUNCTIONS, text_from("cublasLtGetStatusString"))
        self.handle = self.library.get("create")

    def call(self, gemm: Gemm, sizes: Sizes) -> Call:
        product = _Product(self, gemm.for_sizes(sizes))
        return Call(product, product.choice.workspaceSize)
