"""Nested Python values and type specs, as StructuredValue and TensorInfo messages."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import NotBuiltError
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import EagerTensor
from thalweg._formats import messages
from thalweg._formats.tensors import array_from, dtype_from, shape_from, shape_proto, tensor_proto
from thalweg._tracing.specs import TensorSpec, TypeSpec


class Unsaveable(TypeError):
    """A value that no StructuredValue can hold."""


@cache
def _spec_classes() -> dict[int, Any]:
    """By their numbers in TypeSpecProto. Few models have any, so they load when first needed."""
    from thalweg._structures.ragged import RaggedTensorSpec
    from thalweg._structures.sparse import SparseTensorSpec
    from thalweg._transforms.indexed_slices import IndexedSlicesSpec

    return {1: SparseTensorSpec, 2: IndexedSlicesSpec, 3: RaggedTensorSpec}


def _type_spec_fields(spec: TypeSpec) -> dict[str, Any]:
    number = next((n for n, kind in _spec_classes().items() if type(spec) is kind), None)
    if number is None:
        raise Unsaveable(f"A value of the type {spec} cannot be saved.")
    return {
        "type_spec_class": number,
        "type_state": _fields(spec._serialize()),
        "type_spec_class_name": type(spec).__name__,
        "num_flat_components": len(spec._component_specs()),
    }


def _fields(value: Any) -> dict[str, Any]:
    match value:
        case None:
            return {"none_value": {}}
        case bool():
            return {"bool_value": value}
        case int():
            return {"int64_value": value}
        case float():
            return {"float64_value": value}
        case str():
            return {"string_value": value}
        case TensorShape():
            return {"tensor_shape_value": shape_proto(value)}
        case DType():
            return {"tensor_dtype_value": value._enum}
        case TensorSpec(name=name, shape=shape, dtype=dtype):
            spec = {"name": name or "", "shape": shape_proto(shape), "dtype": dtype._enum}
            return {"tensor_spec_value": spec}
        case TypeSpec():
            return {"type_spec_value": _type_spec_fields(value)}
        case EagerTensor() if value.dtype.is_numpy_compatible:
            return {"tensor_value": tensor_proto(value._value, value.dtype)}
        case np.ndarray() if value.dtype.kind not in "OSU":
            return {"numpy_value": tensor_proto(value, as_dtype(value.dtype))}
        case tuple(_fields=names):  # type: ignore[misc]
            pairs = [{"key": k, "value": _fields(v)} for k, v in zip(names, value, strict=True)]
            return {"named_tuple_value": {"name": type(value).__name__, "values": pairs}}
        case list() | tuple():
            kind = "list_value" if isinstance(value, list) else "tuple_value"
            return {kind: {"values": list(map(_fields, value))}}
        case Mapping() if all(isinstance(key, str) for key in value):
            return {"dict_value": {"fields": {key: encode(item) for key, item in value.items()}}}
    raise Unsaveable(f"A value of the class {type(value).__name__} cannot be saved.")


def encode(value: Any) -> Any:
    return messages.StructuredValue(**_fields(value))


class _UnknownSpec(TypeSpec):
    """A type that Thalweg lacks. A model that mentions one can still run its other functions."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _serialize(self) -> tuple[Any, ...]:
        return (self._name,)

    def _component_specs(self) -> Any:
        raise NotBuiltError(f"Calling a loaded function that takes or gives a {self._name}")


def _type_spec(proto: Any) -> TypeSpec:
    if proto.type_spec_class not in _spec_classes():
        return _UnknownSpec(proto.type_spec_class_name)
    return _spec_classes()[proto.type_spec_class]._deserialize(decode(proto.type_state))


def _named_tuple(proto: Any) -> tuple[Any, ...]:
    """`namedtuple` accepts only identifiers, so no text of the file's can run."""
    name = proto.name if proto.name.isidentifier() else "NamedTuple"
    kind: Any = collections.namedtuple(name, [pair.key for pair in proto.values], rename=True)  # type: ignore[misc]
    return kind(*(decode(pair.value) for pair in proto.values))


def _tensor_spec(proto: Any) -> TensorSpec:
    return TensorSpec(shape_from(proto.shape), dtype_from(proto.dtype), proto.name or None)


_DECODERS: dict[str, Any] = {
    "none_value": lambda proto: None,
    "tensor_shape_value": shape_from,
    "tensor_dtype_value": dtype_from,
    "tensor_spec_value": _tensor_spec,
    "bounded_tensor_spec_value": _tensor_spec,
    "type_spec_value": _type_spec,
    "list_value": lambda proto: list(map(decode, proto.values)),
    "tuple_value": lambda proto: tuple(map(decode, proto.values)),
    "dict_value": lambda proto: {key: decode(proto.fields[key]) for key in sorted(proto.fields)},
    "named_tuple_value": _named_tuple,
    "tensor_value": lambda proto: EagerTensor(np.array(array_from(proto)), dtype_from(proto.dtype)),
    "numpy_value": lambda proto: np.array(array_from(proto)),
}


def decode(proto: Any) -> Any:
    kind = proto.WhichOneof("kind") or "none_value"
    return _DECODERS.get(kind, lambda value: value)(getattr(proto, kind))


def read_tensor_info(info: Any) -> tuple[TypeSpec, list[str]]:
    """The type of a signature's input or output, and the names of its tensors."""
    if info.HasField("composite_tensor"):
        names = [component.name for component in info.composite_tensor.components]
        return _type_spec(info.composite_tensor.type_spec), names
    described = shape_from(info.tensor_shape), dtype_from(info.dtype)
    if not info.HasField("coo_sparse"):
        return TensorSpec(*described), [info.name]
    coo = info.coo_sparse
    names = [coo.indices_tensor_name, coo.values_tensor_name, coo.dense_shape_tensor_name]
    return _spec_classes()[1](*described), names


def tensor_info(spec: Any, names: Iterator[str]) -> Any:
    if isinstance(spec, TensorSpec):
        shape = shape_proto(spec.shape)
        return messages.TensorInfo(name=next(names), dtype=spec.dtype._enum, tensor_shape=shape)
    parts = [tensor_info(part, names) for part in spec.flatten()]
    composite = {"type_spec": _type_spec_fields(spec), "components": parts}
    return messages.TensorInfo(composite_tensor=composite)
