"""`tf.config`, apart from the devices."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_all, export_function
from thalweg._core.settings import precision
from thalweg._tracing import function

_requests: set[str] = set()
_optimizer_options = {"disable_model_pruning": False, "disable_meta_optimizer": False}

export_all(
    {
        "config.experimental_functions_run_eagerly": function.functions_run_eagerly,
        "config.experimental_run_functions_eagerly": function.run_functions_eagerly,
        "config.functions_run_eagerly": function.functions_run_eagerly,
        "config.run_functions_eagerly": function.run_functions_eagerly,
    }
)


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


# Hints: functions are always compiled, tensors move when needed, and ops run in order.
_Setting("", "optimizer.get_jit", "optimizer.set_jit")
_Setting("silent", "experimental.get_device_policy", "experimental.set_device_policy")
_Setting(
    0, "threading.get_inter_op_parallelism_threads", "threading.set_inter_op_parallelism_threads"
)


@export("config.experimental.enable_tensor_float_32_execution")
def enable_tensor_float_32_execution(enabled: bool) -> None:
    """Whether NVIDIA's tensor cores may round the factors of float32 products to 10 bits."""
    precision.allows_tensor_float = bool(enabled)


@export("config.experimental.tensor_float_32_execution_enabled")
def tensor_float_32_execution_enabled() -> bool:
    return precision.allows_tensor_float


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
