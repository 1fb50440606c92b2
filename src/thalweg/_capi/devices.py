"""The devices that a session or an eager context shows."""

from __future__ import annotations

import os
from typing import Any

from thalweg._capi import handles
from thalweg._capi.binding import implements
from thalweg._capi.foreign import parsed
from thalweg._core.errors import invalid
from thalweg._devices import machine
from thalweg._formats import messages


@handles.opaque("TF_SessionOptions", "TFE_ContextOptions")
class Options:
    postponed = None

    def __init__(self) -> None:
        self.config = messages.ConfigProto()
        self.target = ""
        self.is_asynchronous = False
        self.policy: int | None = None


implements("TF_NewSessionOptions", "TFE_NewContextOptions")(Options)


@implements("TF_SetConfig", "TFE_ContextOptionsSetConfig")
def set_config(options: Options, data: bytes) -> None:
    options.config = parsed(messages.ConfigProto, data)


def short_names(config: Any) -> list[str]:
    """Further CPUs are only names: they share the one pool of threads."""
    counts = config.device_count
    others = (x for x in machine.logical().values() if x.backend is not None)
    cpus = [f"CPU:{index}" for index in range(max(counts.get("CPU", 1), 1))]
    return cpus + [x.name for x in others if x.index < counts.get(x.type, x.index + 1)]


@handles.opaque("TF_DeviceList")
class DeviceList:
    def __init__(self, names: list[str], prefix: str = machine.PREFIX) -> None:
        self.names, self.prefix = list(names), prefix

    def at(self, index: int) -> str:
        if not 0 <= index < len(self.names):
            raise invalid(f"index {index} is out of bounds for {len(self.names)} devices.")
        return self.names[index]


implements("TF_DeviceListCount")(lambda devices: len(devices.names))
implements("TF_DeviceListName")(lambda devices, index: devices.prefix + devices.at(index))
implements("TF_DeviceListType")(lambda devices, index: devices.at(index).partition(":")[0])


@implements("TF_DeviceListIncarnation")
def incarnation(devices: DeviceList, index: int) -> int:
    """A number that differs for each device of each process."""
    return hash((os.getpid(), devices.at(index))) % 2**63 + 1


@implements("TF_DeviceListMemoryBytes")
def memory_bytes(devices: DeviceList, index: int) -> int:
    found = machine.logical().get(devices.at(index))
    if found is None or found.whole.device is None:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return found.whole.device.capacity or 0
