"""Types, execution modes, devices, and the classes that lower layers define."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import Any, NamedTuple

from thalweg._api.exports import export, export_all
from thalweg._autodiff.custom import custom_gradient
from thalweg._core import context, dtypes, errors, shapes
from thalweg._core.graph import Graph, Node
from thalweg._core.tensor import SymbolicTensor, Tensor, TensorLike, constant_value
from thalweg._runtime import names, variables
from thalweg._runtime.module import Module
from thalweg._tracing import control_flow, function
from thalweg._tracing.tensor_array import TensorArray
from thalweg._transforms.gradient_tape import GradientTape
from thalweg._transforms.indexed_slices import IndexedSlices, IndexedSlicesSpec
from thalweg._transforms.sources import UnconnectedGradients

_DTYPES = {dtype.name: dtype for dtype in vars(dtypes).values() if isinstance(dtype, dtypes.DType)}
_DTYPES |= {"half": dtypes.float16, "double": dtypes.float64}
for _name, _value in (_DTYPES | {"DType": dtypes.DType, "as_dtype": dtypes.as_dtype}).items():
    export(_name, f"dtypes.{_name}")(_value)
for _value in (
    errors.OpError,
    errors.OperatorNotAllowedInGraphError,
    *errors.OpError.__subclasses__(),
):
    export(f"errors.{_value.__name__}")(_value)

export_all(
    {
        "GradientTape": GradientTape,
        "IndexedSlices": IndexedSlices,
        "IndexedSlicesSpec": IndexedSlicesSpec,
        "Module": Module,
        "Operation": Node,
        "Tensor": Tensor,
        "TensorArray": TensorArray,
        "TensorShape": shapes.TensorShape,
        "UnconnectedGradients": UnconnectedGradients,
        "Variable": variables.Variable,
        "VariableAggregation": variables.VariableAggregation,
        "VariableSynchronization": variables.VariableSynchronization,
        "autodiff.GradientTape": GradientTape,
        "config.functions_run_eagerly": function.functions_run_eagerly,
        "config.run_functions_eagerly": function.run_functions_eagerly,
        "custom_gradient": custom_gradient,
        "function": function.function,
        "init_scope": context.eagerly,
        "name_scope": names.name_scope,
        "newaxis": None,
        "variable_creator_scope": variables.variable_creator_scope,
        "version.VERSION": "2.21.0",
    }
)


@export("executing_eagerly")
def executing_eagerly() -> bool:
    return context.state.context.is_eager


@export("inside_function")
def inside_function() -> bool:
    return isinstance(context.state.context, Graph)


@export("is_tensor")
def is_tensor(x: Any) -> bool:
    return isinstance(x, TensorLike)


@export("is_symbolic_tensor")
def is_symbolic_tensor(tensor: Any) -> bool:
    return isinstance(tensor, SymbolicTensor)


@export("get_static_value")
def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of a tensor, if it is known without running a graph."""
    errors.refuse("tf.get_static_value", partial=partial)
    if not isinstance(tensor, TensorLike):
        return tensor
    value = constant_value(tensor) if isinstance(tensor, Tensor) else None
    return None if value is None else value.copy()[()]


@export("autograph.experimental.do_not_convert")
def do_not_convert(func: Any = None) -> Any:
    """Decorates a function that AutoGraph must leave as it is."""
    if func is None:
        return do_not_convert

    # AutoGraph converts no function of this package, and so never sees the call inside.
    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    return unconverted


@export("autograph.experimental.set_loop_options")
def set_loop_options(
    parallel_iterations: Any = None,
    swap_memory: Any = None,
    maximum_iterations: Any = None,
    shape_invariants: Any = (),
) -> Any:
    """Call this in a loop's body to pass `tf.while_loop` its options."""
    return control_flow.LoopOptions(maximum_iterations, shape_invariants)


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    name: str
    device_type: str


@export("config.list_physical_devices", "config.experimental.list_physical_devices")
def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [PhysicalDevice("/physical_device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


@export("config.list_logical_devices", "config.experimental.list_logical_devices")
def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    return [LogicalDevice("/device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


@export("device")
def device(device_name: str | None) -> Any:
    if device_name and not re.fullmatch(r"(.*[/:])?cpu(:0)?", device_name, re.IGNORECASE):
        raise errors.NotBuiltError(f"The device {device_name!r}")
    return contextlib.nullcontext()
