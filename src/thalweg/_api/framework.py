"""Types, execution modes, and the classes that lower layers define."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._api.exports import export, export_all
from thalweg._autodiff.custom import custom_gradient
from thalweg._core import context, dtypes, errors, nest, shapes
from thalweg._core.graph import Graph, Node
from thalweg._core.registry import raw
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import SymbolicTensor, Tensor, TensorLike, constant_value
from thalweg._state import lifting, names, variables
from thalweg._state.module import Module
from thalweg._tracing import function
from thalweg._tracing.tensor_array import TensorArray, TensorArraySpec
from thalweg._transforms.gradient_tape import GradientTape
from thalweg._transforms.indexed_slices import IndexedSlices, IndexedSlicesSpec
from thalweg._transforms.sources import UnconnectedGradients

_DTYPES = {dtype.name: dtype for dtype in vars(dtypes).values() if isinstance(dtype, dtypes.DType)}
_DTYPES |= {"half": dtypes.float16, "double": dtypes.float64}
for _name, _value in (_DTYPES | {"DType": dtypes.DType, "as_dtype": dtypes.as_dtype}).items():
    _prefix = "experimental." if _name.startswith("float8") else ""
    export(f"{_prefix}{_name}", f"dtypes.{_prefix}{_name}")(_value)
for _error in errors.OpError.__subclasses__():
    _words = re.findall("[A-Z][a-z]+", _error.__name__.removesuffix("Error"))
    export(f"errors.{'_'.join(_words).upper()}")(_error.error_code)
    export(f"errors.{_error.__name__}")(_error)
_PYTHON_VALUES = int | float | complex | str | bytes | list | tuple  # type: ignore[type-arg]

export_all(
    {
        "GradientTape": GradientTape,
        "IndexedSlices": IndexedSlices,
        "IndexedSlicesSpec": IndexedSlicesSpec,
        "Module": Module,
        "Operation": Node,
        "Tensor": Tensor,
        "TensorArray": TensorArray,
        "TensorArraySpec": TensorArraySpec,
        "TensorShape": shapes.TensorShape,
        "UnconnectedGradients": UnconnectedGradients,
        "Variable": variables.Variable,
        "VariableAggregation": variables.VariableAggregation,
        "VariableSynchronization": variables.VariableSynchronization,
        "autodiff.GradientTape": GradientTape,
        "custom_gradient": custom_gradient,
        "errors.OK": 0,
        "errors.OpError": errors.OpError,
        "errors.OperatorNotAllowedInGraphError": errors.OperatorNotAllowedInGraphError,
        "function": function.function,
        "init_scope": lifting.init_scope,
        "name_scope": names.name_scope,
        "newaxis": None,
        "variable_creator_scope": variables.variable_creator_scope,
        "types.experimental.Callable": Callable,
        "types.experimental.ConcreteFunction": function.ConcreteFunction,
        "types.experimental.GenericFunction": function.Function | function.BoundFunction,
        "types.experimental.PolymorphicFunction": function.Function | function.BoundFunction,
        "types.experimental.TensorLike": TensorLike | np.ndarray | np.generic | _PYTHON_VALUES,
    }
)


@export("executing_eagerly")
def executing_eagerly() -> bool:
    return context.state.context.is_eager


@export("inside_function")
def inside_function() -> bool:
    return isinstance(context.state.context, Graph) and not context.state.context.is_open


def _as_graph_def(graph: Graph, from_version: Any = None, add_shapes: bool = False) -> Any:
    from thalweg._graphs.graph_defs import as_graph_def

    return as_graph_def(graph, from_version, add_shapes)


Graph.as_graph_def = _as_graph_def


@export("is_tensor")
def is_tensor(x: Any) -> bool:
    return isinstance(x, TensorLike)


@export("is_symbolic_tensor")
def is_symbolic_tensor(tensor: Any) -> bool:
    return isinstance(tensor, SymbolicTensor)


@export("get_static_value")
def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of a tensor, if it is known without running a graph.

    With `partial`, a shape of which some entries are known has None for the others.
    """
    if not isinstance(tensor, TensorLike):
        return tensor
    if not isinstance(tensor, Tensor) or tensor._value is None:
        return None
    if (value := constant_value(tensor)) is not None:
        return value.copy()[()]
    entries = [None if entry is UNKNOWN else entry for entry in tensor._value.flat]
    return np.array(entries, object).reshape(tensor._value.shape) if partial else None


@export("get_current_name_scope")
def get_current_name_scope() -> str:
    return names.scoped_name("").removesuffix("/")


@export("timestamp")
def timestamp(name: Any = None) -> Tensor:
    """The seconds since 1970, at the moment that the op runs."""
    return raw.Timestamp()


_conversions: dict[type, list[tuple[int, Callable[..., Tensor]]]] = {}


def _registered_conversion(value: Any, dtype: Any = None, name: Any = None) -> Tensor:
    choices = (choice for kind in type(value).__mro__ for choice in _conversions.get(kind, ()))
    _, function = min(choices, key=lambda choice: choice[0])
    return function(value, dtype=dtype, name=name, as_ref=False)


@export("register_tensor_conversion_function")
def register_tensor_conversion_function(
    base_type: Any, conversion_func: Callable[..., Tensor], priority: int = 100
) -> None:
    """Gives the classes a `__tf_tensor__` method. The lowest priority and closest class win."""
    for kind in nest.flatten(base_type):
        _conversions.setdefault(kind, []).insert(0, (priority, conversion_func))
        kind.__tf_tensor__ = _registered_conversion
