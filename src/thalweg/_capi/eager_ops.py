"""TFE_Op, and running one."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from thalweg._capi import contexts, handles, op_defs
from thalweg._capi.attributes import KINDS, add_defaults
from thalweg._capi.binding import implements
from thalweg._capi.contexts import Context
from thalweg._capi.foreign import Pointer, fill, fill_buffer
from thalweg._capi.tensor_handles import Handle, engine_device
from thalweg._core import dtypes
from thalweg._core.cache import BoundedCache
from thalweg._core.context import placed_on
from thalweg._core.errors import NotFoundError, OpError, invalid
from thalweg._core.graph import Graph
from thalweg._core.registry import apply
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import Spec, Tensor
from thalweg._formats import messages
from thalweg._formats.op_signatures import element_kind
from thalweg._graphs.definitions import Step
from thalweg._graphs.evaluation import Run
from thalweg._graphs.resources import Resources, as_tensor
from thalweg._graphs.survey import Survey
from thalweg._ops import control
from thalweg._runtime import device_scopes
from thalweg._runtime.lazy.queue import using

# The `shared_name` that asks for a new variable each time.
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
_TRACES = 16


@handles.opaque("TFE_Op", "TFE_OpAttrs")
class Op:
    def __init__(self, context: Context, name: str) -> None:
        self.context = context
        self.reset(name, None)

    def reset(self, name: str, device: str | None) -> None:
        self.signature = op_defs.signature_in(self.context.library, name)
        self.definition = messages.NodeDef(name=name, op=name)
        self.groups: list[list[Handle]] = []
        # As in TensorFlow, what an input has implied is not changed by setting it afterwards.
        self.implied: set[str] = set()
        self.postponed: OpError | None = None
        self.set_device(device)

    def set_device(self, device: str | None) -> None:
        if device:
            device_scopes.parsed(device)
        self.device = device or ""

    def add_inputs(self, inputs: list[Handle]) -> None:
        for argument in self.signature.inputs[len(self.groups) :][:1]:
            if argument.type not in self.definition.attr:
                self.implied.add(argument.type)
        self.groups.append(inputs)

    @property
    def inputs(self) -> list[Handle]:
        return [handle for group in self.groups for handle in group]

    def completed(self) -> Any:
        """The NodeDef, with the attributes that the inputs imply."""
        definition = deepcopy(self.definition)
        for name in self.implied:
            definition.attr.pop(name, None)
        op_defs.imply(definition, self.signature, [[x.dtype for x in g] for g in self.groups])
        add_defaults(definition)
        return definition


class _Prepared:
    """An op with given attributes and dtypes, checked once."""

    def __init__(self, op: Op) -> None:
        definition, library = op.completed(), op.context.library
        attrs = op_defs.checked_attrs(definition, op.signature, [x.dtype for x in op.inputs])
        if any(argument.is_reference for argument in (*op.signature.inputs, *op.signature.outputs)):
            raise invalid(f"{definition.op} works on references, which only a graph has.")
        self.step = Step(definition.op, definition.op, [], [], 0, definition, library)
        self.dtypes = op.signature.output_dtypes(attrs)
        self._is_anonymous = attrs.get("shared_name") == _ANONYMOUS
        self._traces: BoundedCache[Graph] = BoundedCache(_TRACES)
        survey = Survey()
        survey.add([self.step])
        if survey.missing:
            raise NotFoundError(None, None, f"Thalweg does not run {', '.join(survey.missing)}.")
        if self.step.functions:
            survey.check(f"The function {self.step.functions[0]}")

    def run(self, resources: Resources, inputs: list[Tensor]) -> list[Tensor]:
        if self._is_anonymous:
            return self._new_resource(resources, inputs)
        if self.step.op == "DestroyResourceOp":
            resources.discard(inputs[0])
        # Whether a variable has a value is settled while tracing.
        if self.step.functions and not resources.unset:
            graph = self._traced(resources, inputs)
            if not resources.unset:
                return apply(control.call, inputs + graph.captured, {"f": graph})
        run = Run(resources)
        results = run.apply(self.step, inputs)
        resources.mark_set(run.assigned)
        return list(map(as_tensor, results))

    def _new_resource(self, resources: Resources, inputs: list[Tensor]) -> list[Tensor]:
        own = Resources()
        results = Run(own).apply(self.step, inputs)
        resources.unset.update(own.unset)
        weakref.finalize(results[0], resources.mark_set, list(own.unset))
        return results

    def _traced(self, resources: Resources, inputs: Sequence[Tensor]) -> Graph:
        specs = tuple(Spec(x.dtype, (UNKNOWN,) * (x.ndim or 0), None, x._content) for x in inputs)

        def body(*parameters: Tensor) -> list[Tensor]:
            return list(map(as_tensor, Run(resources).apply(self.step, list(parameters))))

        known = self._traces.get(specs)
        return known or self._traces.put(specs, Graph.trace(self.step.op, body, specs))


def _prepared(op: Op) -> _Prepared:
    types = tuple(tuple(handle.dtype._enum for handle in group) for group in op.groups)
    key = op.definition.SerializeToString(deterministic=True), types, frozenset(op.implied)
    context = op.context
    is_call = op.signature.function_attributes or op.definition.op in context.library
    if op.signature.is_stateful and not is_call:
        return context.stateful.get(key) or context.stateful.setdefault(key, _Prepared(op))
    return context.prepared.get(key) or context.prepared.put(key, _Prepared(op))


def _check_policy(op: Op, device: str) -> None:
    policy = op.context.thread.policy
    for at, handle in enumerate(op.inputs if policy != contexts.SILENT else ()):
        is_exempt = policy == contexts.SILENT_FOR_INT32 and handle.dtype is dtypes.int32
        if handle.short_device != device and handle.dtype.is_numpy_compatible and not is_exempt:
            reason = f"input {at} of {op.definition.op} is on {handle.device}, and not on {device}."
            if policy != contexts.WARN:
                raise invalid(f"Tensors on conflicting devices: {reason} Copy it there.")
            print(f"TFE_Execute: {reason} It is copied.", file=sys.stderr)


def _results(op: Op, prepared: _Prepared, device: str | None) -> list[Any]:
    """With a queue, what fails for another reason than a dtype fails later."""
    queue = op.context.thread.queue
    if queue is not None:
        queue.check()
    try:
        with using(queue), placed_on(engine_device(device)):
            return prepared.run(op.context.resources, [handle.tensor for handle in op.inputs])
    except OpError as error:
        if queue is None or getattr(error, "_while_tracing", None) is TypeError:
            raise
        queue.fail(error)
        return [queue.error] * len(prepared.dtypes)


@implements("TFE_Execute")
def execute(op: Op, results: Any | None, count: Pointer) -> None:
    if op.postponed:
        raise op.postponed
    op_defs.signature_in(op.context.library, op.definition.op)
    prepared, device = _prepared(op), op.context.device_for(op.device)
    if count[0] < len(prepared.dtypes):
        raise invalid(f"Expecting {len(prepared.dtypes)} outputs, but *num_retvals is {count[0]}")
    if device is not None:
        _check_policy(op, device)

    def handle_of(result: Any, dtype: dtypes.DType) -> Pointer:
        found = getattr(result, "device", "CPU:0").rpartition("device:")[2]
        name = device if device and engine_device(device) == found else found
        return handles.give(Handle(result, dtype, op.context.prefix + name))

    made = map(handle_of, _results(op, prepared, device), prepared.dtypes)
    count[0] = fill(results, made, count[0])


implements("TFE_NewOp")(Op)
implements("TFE_OpReset")(Op.reset)
implements("TFE_OpSetDevice")(Op.set_device)
implements("TFE_OpGetName")(lambda op: op.definition.op)
implements("TFE_OpGetDevice")(lambda op: op.device)
implements("TFE_OpGetContext", lends=True)(lambda op: op.context)
implements("TFE_OpGetAttrs", lends=True)(lambda op: op)
implements("TFE_OpAddInput")(lambda op, handle: op.add_inputs([handle]))
implements("TFE_OpAddInputList")(Op.add_inputs)
implements("TFE_OpGetFlatInputCount")(lambda op: len(op.inputs))
implements("TFE_OpGetFlatInput", lends=True)(lambda op, at: dict(enumerate(op.inputs))[at])


@implements("TFE_OpAddAttrs")
def add_attrs(op: Op, other: Op) -> None:
    for name, value in other.definition.attr.items():
        if name not in op.definition.attr:
            op.definition.attr[name].CopyFrom(value)


@implements("TFE_OpAttrsSerialize")
def serialize_attrs(op: Op, buffer: Pointer) -> None:
    fill_buffer(buffer, messages.NameAttrList(name=op.definition.op, attr=op.completed().attr))


@implements("TFE_OpNameGetAttrType")
def attr_type_of_name(context: Context, op_name: str, name: str, is_list: Pointer) -> int:
    kind = op_defs.signature_in(context.library, op_name).kinds.get(name)
    if kind is None:
        raise invalid(f"Attribute '{name}' does not exist for this operation")
    is_list[0] = kind.startswith("list")
    return KINDS.index(element_kind(kind))


@implements("TFE_OpGetAttrType")
def attr_type(op: Op, name: str, is_list: Pointer) -> int:
    return attr_type_of_name(op.context, op.definition.op, name, is_list)


@implements("TFE_OpGetInputLength")
def input_length(op: Op, name: str) -> int:
    return op_defs.list_length(op.signature.inputs, name, op.signature.attrs_of(op.completed()))


@implements("TFE_OpGetOutputLength")
def output_length(op: Op, name: str) -> int:
    return op_defs.list_length(op.signature.outputs, name, op.signature.attrs_of(op.completed()))
