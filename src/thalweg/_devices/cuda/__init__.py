"""NVIDIA's GPUs, through the driver and the libraries in NVIDIA's wheels."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from thalweg._devices.interface import Device, Plugin, Unavailable

DRIVER = "libcuda.so.1"


class Cuda(Plugin):
    version = 1
    type = "GPU"
    subtype = "CUDA"

    def devices(self) -> Sequence[Device]:
        try:
            ctypes.CDLL(DRIVER)
        except OSError:
            raise Unavailable(f"NVIDIA's driver, {DRIVER}, is not installed.") from None
        from thalweg._devices.cuda.device import find_devices

        return find_devices(DRIVER)


PLUGIN = Cuda
