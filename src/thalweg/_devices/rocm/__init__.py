"""AMD's GPUs, through the system's ROCm."""

from __future__ import annotations

import os
from collections.abc import Sequence

from thalweg._devices.interface import Device, Plugin, Unavailable

# The driver's file under Linux, and under Windows' subsystem for Linux.
DRIVER_FILES = ("/dev/kfd", "/dev/dxg")


class Rocm(Plugin):
    version = 1
    type = "GPU"
    subtype = "ROCm"

    def devices(self) -> Sequence[Device]:
        # HIP's runtime is slow to load, so it is left alone where it could find nothing.
        driver = next(filter(os.path.exists, DRIVER_FILES), None)
        if driver is None:
            raise Unavailable(f"AMD's driver is not loaded: there is no {DRIVER_FILES[0]}.")
        if not os.access(driver, os.R_OK | os.W_OK):
            raise Unavailable(f"this user may not open {driver}. Join the group that owns it.")
        from thalweg._devices.rocm.device import find_devices

        return find_devices()


PLUGIN = Rocm
