"""One of AMD's cards: generated kernels, with rocBLAS for products where it knows the card."""

from __future__ import annotations

import ctypes
import re
from functools import cache, cached_property
from typing import Any

from thalweg._devices.gpu.device import Call
from thalweg._devices.gpu.dialects import HIP, Hardware
from thalweg._devices.gpu.driver import HIP_FUNCTIONS, DrivenGpu
from thalweg._devices.gpu.foreign import Failure, Library, text_from
from thalweg._devices.gpu.plan import Sizes
from thalweg._devices.gpu.toolchain import Toolchain
from thalweg._devices.interface import Unavailable
from thalweg._devices.rocm import installation
from thalweg._devices.rocm.blas import Blas

FUNCTIONS = {
    **HIP_FUNCTIONS,
    "set_device": ("hipSetDevice", "i"),
    "properties": ("hipGetDeviceProperties", "pi"),
}
# Shuffles stay within 32 lanes, so the same code serves wavefronts of 32 and of 64.
HARDWARE = Hardware(HIP)
# `hipDeviceProp_t` starts with the card's name. The rest changes between versions of ROCm.
NAME_BYTES, MOST_PROPERTY_BYTES = 256, 1 << 14
_ARCHITECTURE = re.compile(rb"gfx[0-9a-f]{3,}(:[a-z]+[+-])*(?=\0)")


@cache
def _toolchain() -> Toolchain:
    return Toolchain(str(installation.compiler()), "hiprtc", "Code")


def build_for(source: str, architecture: str) -> bytes:
    # A product that is rounded in eager execution is rounded here too.
    return _toolchain().build(source, [f"--offload-arch={architecture}", "-ffp-contract=off", "-w"])


def _architecture(driver: Library, ordinal: int) -> str:
    """Such as "gfx90a:sramecc+:xnack-". It is found by its look, wherever the structure has it."""
    properties = ctypes.create_string_buffer(MOST_PROPERTY_BYTES)
    driver.properties(properties, ordinal)
    found = _ARCHITECTURE.search(properties.raw, NAME_BYTES)
    if found is None:
        raise Unavailable(f"HIP does not name the architecture of card {ordinal}.")
    return found[0].decode()


class RocmDevice(DrivenGpu):
    hardware = HARDWARE

    def __init__(self, driver: Library, ordinal: int) -> None:
        super().__init__(driver, ordinal)
        self.architecture = _architecture(driver, ordinal)
        self.details = {**self.details, "architecture": self.architecture}
        self._blas_path = installation.blas_for(self.architecture.partition(":")[0])
        self.has_library = self._blas_path is not None

    def entered(self) -> Library:
        self.driver.set_device(self.ordinal)
        return self.driver

    @cached_property
    def _blas(self) -> Blas:
        return Blas(str(self._blas_path), self)

    def build(self, source: str) -> bytes:
        return build_for(source, self.architecture)

    def library_call(self, stage: Any, sizes: Sizes) -> Call:
        self.entered()
        return self._blas.call(stage, sizes)


def find_devices() -> list[RocmDevice]:
    try:
        driver = Library(str(installation.runtime()), FUNCTIONS, text_from("hipGetErrorString"))
        driver.initialise(0)
        count = driver.get("device_count", kind=ctypes.c_int)
    except (Failure, OSError) as failure:
        raise Unavailable(str(failure)) from None
    try:
        _toolchain()
    except (AttributeError, OSError) as error:
        raise Unavailable(f"AMD's compiler, hipRTC, could not be loaded: {error}") from None
    return [RocmDevice(driver, ordinal) for ordinal in range(count)]
