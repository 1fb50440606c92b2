"""`tf.raw_ops`: each op that a file may hold, as a function of keyword arguments."""

from __future__ import annotations

import collections
from collections.abc import Callable
from itertools import islice
from types import ModuleType
from typing import Any

from thalweg._api.exports import export
from thalweg._core.convert import convert, first_tensor
from thalweg._core.dtypes import as_dtype
from thalweg._core.errors import NotBuiltError, refuse
from thalweg._core.loading import import_package
from thalweg._core.registry import OPS, Op
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._formats.op_signatures import Signature, op_names, signature_of
from thalweg._graphs.operations import apply_as, implementation, keywords_of

_READERS: dict[str, Callable[[Any], Any]] = {
    "type": as_dtype,
    "shape": TensorShape,
    "string": lambda text: text.encode() if isinstance(text, str) else text,
}
_REDUCTIONS = "All Any EuclideanNorm Max Mean Min Prod Sum".split()
# The arguments that Python knows by another name than a file does.
_RENAMED = {
    **{op: {"axis": "reduction_indices"} for op in _REDUCTIONS},
    **{op: {"axis": "split_dim"} for op in ("Split", "SplitV")},
    "ExpandDims": {"axis": "dim"},
    "Select": {"x": "t", "y": "e"},
    "Squeeze": {"axis": "squeeze_dims"},
    "Where": {"condition": "input"},
}


def _attribute(value: Any, kind: str) -> Any:
    if kind.startswith("list("):
        return tuple(_attribute(entry, kind[len("list(") : -1]) for entry in value)
    return _READERS[kind](value) if kind in _READERS else value


def _fits(op: Op, signature: Signature) -> bool:
    needed = keywords_of(op).keys() - op.defaults.keys() - {"**", "N"}
    return len(op.parameters) == len(signature.inputs) and needed <= signature.kinds.keys()


def _target(signature: Signature) -> Callable[..., Any] | None:
    """The op itself, or else a translation that needs nothing of a stored graph."""
    if any(argument.is_reference for argument in signature.inputs):
        return None
    found, op = implementation(signature.name), OPS.get(signature.name)
    if op is not None and _fits(op, signature):
        return op
    is_free = found not in (None, op) and keywords_of(found).keys().isdisjoint({"run", "step"})
    return found if is_free else None


def _converted(signature: Signature, given: dict[str, Any], attrs: dict[str, Any]) -> list[Any]:
    """The inputs as tensors. The types and numbers that they imply are added to `attrs`."""
    inputs: dict[str, Any] = {}
    # Python values follow the dtype of the tensors and arrays beside them.
    for argument in sorted(signature.inputs, key=lambda x: not _has_dtype(given[x.name])):
        value, kind = given[argument.name], signature.kinds.get(argument.type)
        if kind == "list(type)":
            inputs[argument.name] = tensors = list(map(convert, value))
            attrs.setdefault(argument.type, tuple(x.dtype for x in tensors))
            continue
        tensors = []
        for entry in value if argument.is_list else [value]:
            dtype = attrs.get(argument.type) if kind else as_dtype(argument.type)
            # A tensor of the wrong dtype is left for the op to report.
            dtype = None if isinstance(entry, Tensor) else dtype
            hint = None if _has_dtype(entry) else signature.defaults.get(argument.type)
            tensors.append(convert(entry, dtype, hint=hint))
            if kind:
                attrs.setdefault(argument.type, tensors[-1].dtype)
        if argument.number:
            attrs.setdefault(argument.number, len(tensors))
        inputs[argument.name] = tensors if argument.is_list else tensors[0]
    return [inputs[argument.name] for argument in signature.inputs]


def _has_dtype(value: Any) -> bool:
    return hasattr(value, "dtype") or first_tensor(value) is not None


def _grouped(signature: Signature, results: list[Tensor], attrs: dict[str, Any]) -> list[Any]:
    remaining = iter(results)
    return [
        list(islice(remaining, x.length(attrs))) if x.is_list else next(remaining)
        for x in signature.outputs
    ]


def _as_function(signature: Signature, target: Callable[..., Any]) -> Callable[..., Any]:
    op_name, names = signature.name, [argument.name for argument in signature.inputs]
    fields = [argument.name for argument in signature.outputs]
    named: Any = collections.namedtuple(op_name, fields, rename=True)  # type: ignore[misc]

    def function(*positional: Any, name: Any = None, **given: Any) -> Any:
        if positional:
            raise TypeError(f"{op_name} only takes keyword arguments: {', '.join(names)}.")
        given = {_RENAMED.get(op_name, {}).get(key, key): value for key, value in given.items()}
        if unknown := sorted(given.keys() - {*names, *signature.kinds}):
            raise TypeError(f"{op_name} has no arguments {', '.join(unknown)}.")
        stated = {
            key: _attribute(given[key], kind)
            for key, kind in signature.kinds.items()
            if given.get(key) is not None
        }
        _require(op_name, [key for key in names if key not in given])
        attrs = dict(stated)
        inputs = _converted(signature, given, attrs)
        attrs = signature.defaults | attrs
        if op_name == "IdentityN":
            attrs["N"] = len(inputs[0])
        _require(
            op_name,
            [key for key in keywords_of(target) if key in signature.kinds.keys() - attrs.keys()],
        )
        results = _grouped(signature, apply_as(target, signature, inputs, attrs), attrs)
        for argument, value in zip(
            signature.inputs + signature.outputs, inputs + results, strict=True
        ):
            if not argument.is_list and stated.get(argument.type, value.dtype) is not value.dtype:
                refuse(f"tf.raw_ops.{op_name}", **{argument.type: stated[argument.type]})
        return named(*results) if len(results) > 1 else next(iter(results), None)

    function.__name__ = function.__qualname__ = op_name
    function.__doc__ = (target.function if isinstance(target, Op) else target).__doc__
    return function


def _require(op_name: str, missing: list[str]) -> None:
    if missing:
        raise TypeError(f"{op_name} is missing the arguments {', '.join(missing)}.")


class _RawOps(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        import_package("thalweg._ops")
        signature = signature_of(name)
        if signature is None or (target := _target(signature)) is None:
            raise NotBuiltError(f"tf.raw_ops.{name}")
        vars(self)[name] = function = _as_function(signature, target)
        return function

    def __dir__(self) -> list[str]:
        return [name for name in op_names() if hasattr(self, name)]


export("raw_ops")(_RawOps("thalweg.raw_ops"))
