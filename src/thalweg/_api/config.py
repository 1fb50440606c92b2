"""`tf.config` and `tf.device`, for a machine whose one device is the CPU."""

from __future__ import annotations

import contextlib
import re
from typing import Any, NamedTuple

from thalweg._api.exports import export, export_all, export_function
from thalweg._core.errors import NotBuiltError, invalid
from thalweg._tracing import function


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


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")
_DEVICE_NAME = re.compile(
    r"(/job:\w+)?(/replica:\d+)?(/task:\d+)?/?((device:)?(?P<type>[A-Za-z_]+)(:(?P<index>\d+|\*))?)?"
)
_configurations: dict[PhysicalDevice, list[LogicalDeviceConfiguration]] = {}
_requests: set[str] = set()
_optimizer_options = {"disable_model_pruning": False, "disable_meta_optimizer": False}

export_all(
    {
        "config.LogicalDevice": LogicalDevice,
        "config.LogicalDeviceConfiguration": LogicalDeviceConfiguration,
        "config.PhysicalDevice": PhysicalDevice,
        "config.experimental.VirtualDeviceConfiguration": LogicalDeviceConfiguration,
        "config.experimental_functions_run_eagerly": function.functions_run_eagerly,
        "config.experimental_run_functions_eagerly": function.run_functions_eagerly,
        "config.functions_run_eagerly": function.functions_run_eagerly,
        "config.run_functions_eagerly": function.run_functions_eagerly,
    }
)


def _check_known(device: Any) -> None:
    if device != _CPU:
        raise ValueError(f"Unrecognized device: {device!r}. The only one is {_CPU}.")


@export(
    "config.list_physical_devices",
    "config.experimental.list_physical_devices",
    "config.get_visible_devices",
    "config.experimental.get_visible_devices",
)
def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [_CPU] if device_type in (None, "CPU") else []


@export("config.list_logical_devices", "config.experimental.list_logical_devices")
def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    return [LogicalDevice("/device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


@export("config.set_visible_devices", "config.experimental.set_visible_devices")
def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """The CPU cannot be hidden."""
    chosen = [devices] if isinstance(devices, PhysicalDevice) else list(devices)
    for each in chosen:
        _check_known(each)
    if not chosen and device_type in (None, "CPU"):
        raise ValueError("The CPU must stay visible. To hide only GPUs, pass device_type='GPU'.")


@export(
    "config.set_logical_device_configuration",
    "config.experimental.set_virtual_device_configuration",
)
def set_logical_device_configuration(device: PhysicalDevice, logical_devices: Any) -> None:
    _check_known(device)
    if any(each != LogicalDeviceConfiguration() for each in logical_devices):
        raise ValueError("A logical CPU takes no memory limit, priority or ordinal.")
    if len(logical_devices) != 1:
        raise NotBuiltError(f"Splitting the CPU into {len(logical_devices)} logical devices")
    _configurations[device] = list(logical_devices)


@export(
    "config.get_logical_device_configuration",
    "config.experimental.get_virtual_device_configuration",
)
def get_logical_device_configuration(device: PhysicalDevice) -> Any:
    _check_known(device)
    return _configurations.get(device)


@export("config.experimental.get_device_details")
def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    _check_known(device)
    return {}


@export("config.experimental.get_memory_growth")
def get_memory_growth(device: PhysicalDevice) -> None:
    _check_known(device)


@export("config.experimental.set_memory_growth")
def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    _check_known(device)
    raise ValueError("Memory growth is a setting of GPUs. The CPU's memory always grows as needed.")


@export("device")
def device(device_name: Any) -> Any:
    """With soft placement, which is the default, ops for a missing device run on the CPU."""
    name = getattr(device_name, "name", device_name) or ""
    parts = _DEVICE_NAME.fullmatch(name) if isinstance(name, str) else None
    if parts is None:
        raise ValueError(f"{device_name!r} is not a device's name, such as '/device:CPU:0'.")
    is_cpu = (parts["type"] or "CPU").upper() == "CPU" and parts["index"] in (None, "0", "*")
    if not is_cpu and not _soft_placement.get():
        raise invalid(f"There is no device {name!r}, and soft placement is off. Use '/CPU:0'.")
    return contextlib.nullcontext()


class _Setting:
    """A value with a public getter and setter."""

    def __init__(self, value: Any, getter: str, setter: str) -> None:
        self._value = value
        export_function(lambda: self.get(), f"config.{getter}")
        export_function(lambda enabled: self.set(enabled), f"config.{setter}")

    def get(self) -> Any:
        return self._value

    def set(self, value: Any) -> None:
        self._value = value


_soft_placement = _Setting(True, "get_soft_device_placement", "set_soft_device_placement")
# Hints: functions are always compiled, in full precision, and ops run one after another.
_Setting("", "optimizer.get_jit", "optimizer.set_jit")
_Setting(
    True,
    "experimental.tensor_float_32_execution_enabled",
    "experimental.enable_tensor_float_32_execution",
)
_Setting(True, "experimental.get_synchronous_execution", "experimental.set_synchronous_execution")
_Setting("silent", "experimental.get_device_policy", "experimental.set_device_policy")
_Setting(
    0, "threading.get_inter_op_parallelism_threads", "threading.set_inter_op_parallelism_threads"
)


@export("config.optimizer.get_experimental_options")
def get_experimental_options() -> dict[str, Any]:
    return dict(_optimizer_options)


@export("config.optimizer.set_experimental_options")
def set_experimental_options(options: dict[str, Any]) -> None:
    """These are hints for TensorFlow's graph optimizer. `thalweg.options` steers this compiler."""
    _optimizer_options.update(options)


@export(
    "config.experimental.enable_op_determinism", "python.framework.config.enable_op_determinism"
)
def enable_op_determinism() -> None:
    """Every op is deterministic already. This only records the request, for Keras to read."""
    _requests.add("determinism")


@export("python.framework.config.disable_op_determinism")
def disable_op_determinism() -> None:
    _requests.discard("determinism")


@export("python.framework.config.is_op_determinism_enabled")
def is_op_determinism_enabled() -> bool:
    return "determinism" in _requests


@export("config.threading.get_intra_op_parallelism_threads")
def get_intra_op_parallelism_threads() -> int:
    from thalweg._devices.cpu.pool import Pool

    return Pool.requested


@export("config.threading.set_intra_op_parallelism_threads")
def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """The number of threads that compiled code runs on. 0 leaves that to the system."""
    from thalweg._devices.cpu.pool import Pool

    Pool.request(num_threads)
