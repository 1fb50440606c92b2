"""The device interface, and the devices that are written against it."""

from __future__ import annotations

import importlib
from functools import cache

from thalweg._devices.backend import Backend

_ON_HOST = {"cpu": "thalweg._devices.cpu.device", "reference": "thalweg._devices.reference"}


@cache
def load(name: str) -> Backend:
    """Imports one of the host's own devices on first use, so eager ops never wait for LLVM."""
    device: Backend = importlib.import_module(_ON_HOST[name]).create()
    return device
