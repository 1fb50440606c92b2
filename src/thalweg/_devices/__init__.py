"""The device interface, and the devices that are written against it."""

from __future__ import annotations

import importlib
from functools import cache

from thalweg._devices.interface import Device

_BUILT_IN = {"cpu": "thalweg._devices.cpu.device", "reference": "thalweg._devices.reference"}


@cache
def load(name: str) -> Device:
    """Imports a device on first use, so that eager programs never wait for LLVM."""
    device: Device = importlib.import_module(_BUILT_IN[name]).create()
    return device
