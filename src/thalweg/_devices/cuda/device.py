"""One of NVIDIA's cards: generated kernels, with cuBLASLt and cuDNN for products."""

from __future__ import annotations

import ctypes
import importlib.util
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from thalweg._core import dtypes
from thalweg._core.kernel import VendorKernel
from thalweg._core.tensor import Spec
from thalweg._devices.cuda import convolution
from thalweg._devices.cuda.blas import Blas
from thalweg._devices.cuda.dnn import Dnn
from thalweg._devices.gpu.device import Call
from thalweg._devices.gpu.dialects import CUDA, Hardware
from thalweg._devices.gpu.driver import CUDA_FUNCTIONS, DrivenGpu
from thalweg._devices.gpu.foreign import Failure, Library
from thalweg._devices.gpu.plan import Plan, Sizes
from thalweg._devices.gpu.products import Gemm
from thalweg._devices.gpu.toolchain import Toolchain
from thalweg._devices.interface import Unavailable

FUNCTIONS = {
    **CUDA_FUNCTIONS,
    "version": ("cuDriverGetVersion", "p"),
    "attribute": ("cuDeviceGetAttribute", "pii"),
    "retain_context": ("cuDevicePrimaryCtxRetain", "pi"),
    "set_context": ("cuCtxSetCurrent", "p"),
}
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
_OLDEST_DRIVER, _OLDEST_CARD, _FIRST_WITH_TENSOR_FLOAT = 13000, (7, 5), (8, 0)
_ADVICE = "Install thalweg[cuda]."


def library_path(name: str) -> str:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return str(load_nvidia_dynamic_lib(name).abs_path)


@cache
def _toolchain() -> Toolchain:
    return Toolchain(library_path("nvrtc"), "nvrtc", "CUBIN")


def hardware_for(capability: tuple[int, int]) -> Hardware:
    return Hardware(CUDA, has_tensor_cores=capability >= _FIRST_WITH_TENSOR_FLOAT)


def build_for(source: str, capability: tuple[int, int]) -> bytes:
    # A product that is rounded in eager execution is rounded here too.
    return _toolchain().build(source, ["-arch=sm_{}{}".format(*capability), "--fmad=false", "-w"])


class CudaDevice(DrivenGpu):
    has_library = True
    vendor_ops = convolution.OFFERED

    def __init__(self, driver: Library, ordinal: int) -> None:
        super().__init__(driver, ordinal)
        major, minor = (
            driver.get("attribute", attribute, self.handle, kind=ctypes.c_int)
            for attribute in (CAPABILITY_MAJOR, CAPABILITY_MINOR)
        )
        self.capability = major, minor
        self.details = {**self.details, "compute_capability": self.capability}
        self.hardware = hardware_for(self.capability)

    @cached_property
    def _context(self) -> int:
        return self.driver.get("retain_context", self.handle)

    def entered(self) -> Library:
        self.driver.set_context(self._context)
        return self.driver

    @cached_property
    def _blas(self) -> Blas:
        return Blas(library_path("cublasLt"), self)

    @cached_property
    def _dnn(self) -> Dnn:
        return Dnn(library_path("cudnn"), self)

    def build(self, source: str) -> bytes:
        return build_for(source, self.capability)

    def takes(self, op: str, buffers: Sequence[Spec], attrs: Mapping[str, Any]) -> bool:
        if buffers[0].dtype is dtypes.bfloat16 and self.capability < _FIRST_WITH_TENSOR_FLOAT:
            return False
        return convolution.is_plain(op, buffers, attrs)

    def plan(self, kernel: Any) -> Plan:
        if isinstance(kernel, VendorKernel):
            return convolution.plan(kernel, self.hardware)
        return super().plan(kernel)

    def library_call(self, stage: Any, sizes: Sizes) -> Call:
        self.entered()
        return (self._blas if isinstance(stage, Gemm) else self._dnn).call(stage, sizes)


def _explain(driver: Any, status: int) -> bytes | None:
    text = ctypes.c_char_p()
    driver.cuGetErrorString(status, ctypes.byref(text))
    return text.value


def find_devices(path: str) -> list[CudaDevice]:
    driver = Library(path, FUNCTIONS, _explain)
    try:
        driver.initialise(0)
    except Failure as failure:
        raise Unavailable(str(failure)) from None
    if driver.get("version", kind=ctypes.c_int) < _OLDEST_DRIVER:
        raise Unavailable("NVIDIA's driver is too old for CUDA 13. Install version 580 or later.")
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.pathfinder")):
        raise Unavailable(f"NVIDIA's libraries are not installed. {_ADVICE}")
    try:
        _toolchain()
    except RuntimeError:
        raise Unavailable(f"NVIDIA's compiler, NVRTC, is not installed. {_ADVICE}") from None
    cards = [CudaDevice(driver, at) for at in range(driver.get("device_count", kind=ctypes.c_int))]
    if cards and all(card.capability < _OLDEST_CARD for card in cards):
        raise Unavailable("CUDA 13 needs a card of compute capability 7.5 or more.")
    return [card for card in cards if card.capability >= _OLDEST_CARD]
