"""`tf.config`, apart from the devices."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_all
from thalweg._core.errors import NotBuiltError
from thalweg._core.settings import precision
from thalweg._tracing import function

# These change nothing, and are kept for programs to read back.
_requests = {"determinism": False, "inter_op_threads": 0, "jit": False}
_optimizer_options = {"disable_model_pruning": False, "disable_meta_optimizer": False}

export_all(
    {
        "config.experimental_functions_run_eagerly": function.functions_run_eagerly,
        "config.experimental_run_functions_eagerly": function.run_functions_eagerly,
        "config.functions_run_eagerly": function.functions_run_eagerly,
        "config.run_functions_eagerly": function.run_functions_eagerly,
    }
)


@export("config.optimizer.get_jit")
def get_jit() -> str:
    return "autoclustering" if _requests["jit"] else ""


@export("config.optimizer.set_jit")
def set_jit(enabled: bool | str) -> None:
    """A hint. Functions are compiled whatever it says."""
    _requests["jit"] = enabled in (True, "autoclustering")


@export("config.experimental.get_device_policy")
def get_device_policy() -> str:
    return "silent"


@export("config.experimental.set_device_policy")
def set_device_policy(device_policy: str | None) -> None:
    if device_policy in ("explicit", "silent_for_int32", "warn"):
        advice = "Tensors move to a device when an op needs them. thalweg.statistics() counts that."
        raise NotBuiltError(f"`device_policy={device_policy!r}`", advice)
    if device_policy not in (None, "silent"):
        raise ValueError(f"`device_policy` must be 'silent', but is {device_policy!r}.")


@export("config.threading.get_inter_op_parallelism_threads")
def get_inter_op_parallelism_threads() -> int:
    return _requests["inter_op_threads"]


@export("config.threading.set_inter_op_parallelism_threads")
def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """A hint. Ops run in order."""
    _requests["inter_op_threads"] = num_threads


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
    _requests["determinism"] = True


@export("python.framework.config.disable_op_determinism")
def disable_op_determinism() -> None:
    _requests["determinism"] = False


@export("python.framework.config.is_op_determinism_enabled")
def is_op_determinism_enabled() -> bool:
    return bool(_requests["determinism"])


@export("config.threading.get_intra_op_parallelism_threads")
def get_intra_op_parallelism_threads() -> int:
    from thalweg._devices.cpu.pool import Pool

    return Pool.requested


@export("config.threading.set_intra_op_parallelism_threads")
def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """The number of threads that compiled code runs on. 0 leaves that to the system."""
    from thalweg._devices.cpu.pool import Pool

    Pool.request(num_threads)
