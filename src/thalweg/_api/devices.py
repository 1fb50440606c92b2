"""Listing devices, setting them up and choosing one."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from thalweg._api.asynchronous import async_wait
from thalweg._api.exports import export, export_all
from thalweg._core.errors import refuse
from thalweg._devices import machine
from thalweg._runtime import placement
from thalweg._runtime.device_scopes import DeviceScope, parsed


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_configurations: dict[PhysicalDevice, list[LogicalDeviceConfiguration]] = {}

export_all(
    {
        "config.LogicalDevice": LogicalDevice,
        "config.LogicalDeviceConfiguration": LogicalDeviceConfiguration,
        "config.PhysicalDevice": PhysicalDevice,
        "config.experimental.VirtualDeviceConfiguration": LogicalDeviceConfiguration,
    }
)


def _physical(device_type: str | None = None) -> dict[PhysicalDevice, machine.Physical]:
    found = (each for each in machine.physical() if device_type in (None, each.type))
    return {PhysicalDevice(f"/physical_device:{x.type}:{x.index}", x.type): x for x in found}


def _known(device: Any) -> machine.Physical:
    if not isinstance(device, PhysicalDevice) or device not in _physical():
        raise ValueError(f"Unrecognized device: {device!r}. There are: {list(_physical())}.")
    return _physical()[device]


def _change(device: machine.Physical, what: str, **settings: Any) -> None:
    for name, value in settings.items():
        if getattr(device, name) != value and machine.is_in_use():
            raise RuntimeError(
                f"{what} cannot be modified after being initialized. Set the devices up first, "
                "before anything runs on them."
            )
        setattr(device, name, value)


@export("config.list_physical_devices", "config.experimental.list_physical_devices")
def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return list(_physical(device_type))


@export("config.get_visible_devices", "config.experimental.get_visible_devices")
def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [name for name, each in _physical(device_type).items() if each.is_visible]


@export("config.set_visible_devices", "config.experimental.set_visible_devices")
def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """The CPU cannot be hidden."""
    chosen = list(map(_known, [devices] if isinstance(devices, PhysicalDevice) else devices))
    if any(device_type not in (None, each.type) for each in chosen):
        raise ValueError(f"All of {devices!r} must have the type {device_type}.")
    if not chosen and device_type == "CPU":
        raise ValueError("The CPU must stay visible. To hide only GPUs, pass device_type='GPU'.")
    for each in _physical(device_type).values():
        _change(each, "Visible devices", is_visible=each in chosen or each.device is None)


@export("config.list_logical_devices", "config.experimental.list_logical_devices")
def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    found = (each for each in machine.logical().values() if device_type in (None, each.type))
    return [LogicalDevice(f"/device:{each.name}", each.type) for each in found]


@export(
    "config.set_logical_device_configuration",
    "config.experimental.set_virtual_device_configuration",
)
def set_logical_device_configuration(device: PhysicalDevice, logical_devices: Any) -> None:
    """Divides a device. `memory_limit` is in MiB, and the priority of a stream is only a hint."""
    whole, parts = _known(device), list(logical_devices)
    if not parts:
        raise ValueError("`logical_devices` needs at least one configuration.")
    for part in parts:
        if whole.device is None and part != LogicalDeviceConfiguration():
            raise ValueError("A logical CPU takes no memory limit, priority or ordinal.")
        if whole.device is not None and not (part.memory_limit or 0) > 0:
            raise ValueError(f"Each part of {device.name} needs a positive `memory_limit`.")
        refuse("a logical device", experimental_device_ordinal=part.experimental_device_ordinal)
    limits = [part.memory_limit and int(part.memory_limit * 2**20) for part in parts]
    if limits != [None] or whole.limits is not None:
        _change(whole, "Virtual devices", limits=limits)
    _configurations[device] = parts


@export(
    "config.get_logical_device_configuration",
    "config.experimental.get_virtual_device_configuration",
)
def get_logical_device_configuration(device: PhysicalDevice) -> Any:
    _known(device)
    return _configurations.get(device)


@export("python.eager.context._reset_context")
def _reset_context() -> None:
    """Tests of strategies call this to divide the CPU in a process that has already run ops."""
    _configurations.clear()
    machine.reset()


@export("config.experimental.get_device_details")
def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    hardware = _known(device).device
    return {} if hardware is None else dict(hardware.details)


@export("config.experimental.get_memory_growth")
def get_memory_growth(device: PhysicalDevice) -> bool | None:
    return _known(device).grows


@export("config.experimental.set_memory_growth")
def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """Memory is taken as it is needed, unless this is given False."""
    whole = _known(device)
    if whole.device is None:
        raise ValueError("Memory growth is a setting of GPUs. The CPU's always grows as needed.")
    if enable and whole.grows is None:
        whole.grows = True
    _change(whole, "Physical devices", grows=bool(enable))


def _backend_of(device: str) -> Any:
    *_, kind, index = parsed(device)
    found = machine.logical().get(f"{kind}:{index or 0}")
    if found is None:
        known = ", ".join(machine.logical())
        raise ValueError(f"No matching devices found for {device!r}. There are: {known}.")
    return found.backend


@export("config.experimental.get_memory_info")
def get_memory_info(device: str) -> dict[str, int]:
    """As in TensorFlow, the CPU's memory is not counted."""
    backend = _backend_of(device)
    if backend is None:
        return {"current": 0, "peak": 0}
    with backend.lock:
        return {"current": backend.allocator.used, "peak": backend.allocator.peak}


@export("config.experimental.get_memory_usage")
def get_memory_usage(device: str) -> int:
    return get_memory_info(device)["current"]


@export("config.experimental.reset_memory_stats")
def reset_memory_stats(device: str) -> None:
    if (backend := _backend_of(device)) is not None:
        with backend.lock:
            backend.allocator.peak = backend.allocator.used


@export("config.get_soft_device_placement")
def get_soft_device_placement() -> bool:
    return placement.is_soft


@export("config.set_soft_device_placement")
def set_soft_device_placement(enabled: bool) -> None:
    placement.is_soft = enabled is None or bool(enabled)


@export("device")
def device(device_name: Any) -> AbstractContextManager[None]:
    """With soft placement, which is the default, a missing device leaves the choice open."""
    is_spec = hasattr(device_name, "to_string")
    return DeviceScope(device_name.to_string() if is_spec else device_name)


@export("test.is_gpu_available")
def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    gpus = map(get_device_details, get_visible_devices("GPU"))
    capabilities = [details.get("compute_capability") for details in gpus]
    least = tuple(min_cuda_compute_capability or ())
    return any(not cuda_only if each is None else each >= least for each in capabilities)


@export("test.gpu_device_name")
def gpu_device_name() -> str:
    return next((each.name for each in list_logical_devices("GPU")), "")


@export("test.experimental.sync_devices")
def sync_devices() -> None:
    async_wait()
    for each in machine.logical().values():
        if each.backend is not None:
            each.backend.synchronise()
