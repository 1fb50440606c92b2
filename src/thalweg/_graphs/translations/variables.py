"""Variables and other resources, which a stored graph makes by name."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import DType
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor, unwrap
from thalweg._formats.op_signatures import Signature, signature_of
from thalweg._graphs.definitions import Step
from thalweg._graphs.evaluation import Run
from thalweg._graphs.operations import apply_as, implementation, translates
from thalweg._graphs.resources import Ref
from thalweg._ops.state import assign, assign_add, assign_sub, value_of
from thalweg._state.lifting import lifted


def _key(step: Step, container: str, shared_name: str, *, by_node_name: bool = True) -> Hashable:
    return (container, shared_name or step.name) if shared_name or by_node_name else id(step.node)


@translates("VarHandleOp")
def handle(
    *, container: str, shared_name: str, dtype: DType, shape: TensorShape, run: Run, step: Step
) -> Tensor:
    key = _key(step, container, shared_name)
    return run.resources.variable(key, shared_name or step.name, dtype, shape)


@translates("Variable", "VariableV2")
def reference(*, dtype: DType, shape: TensorShape, run: Run, step: Step, **names: str) -> Ref:
    # The oldest form wrote an unknown shape as a scalar's.
    shape = TensorShape(None) if step.op == "Variable" and shape.rank == 0 else shape
    return Ref(handle(dtype=dtype, shape=shape, run=run, step=step, **names))


@translates("VarIsInitializedOp", "IsVariableInitialized")
def is_initialized(variable: Any, *, run: Run) -> Tensor:
    return convert(run.is_set(variable))


@translates("ResourceGather")
def gather(resource: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    return raw.GatherV2(value_of(resource), indices, batch_dims, batch_dims=batch_dims)


@translates("ResourceGatherNd")
def gather_nd(resource: Tensor, indices: Tensor) -> Tensor:
    return raw.GatherNd(value_of(resource), indices)


@translates("VariableShape")
def variable_shape(input: Tensor, *, out_type: DType) -> Tensor:
    return raw.Shape(value_of(input), out_type=out_type)


@translates("ResourceStridedSliceAssign")
def assign_slice(ref: Tensor, *bounds_and_value: Tensor, **masks: int) -> None:
    assign(ref, raw.TensorStridedSliceUpdate(value_of(ref), *bounds_and_value, **masks))


@translates("CountUpTo")
def count_up_to(ref: Ref, *, limit: int, T: DType) -> Tensor:
    return raw.ResourceCountUpTo(ref.handle, limit=limit, T=T)


def _signature(name: str) -> Signature:
    signature = signature_of(name)
    assert signature is not None
    return signature


def _on_references(name: str, successor: Any = None) -> None:
    """The op does to a reference what its successor does to a handle, and gives the reference."""

    @translates(name)
    def update(*inputs: Any, step: Step, **_: Any) -> Ref:
        target: Any = successor or implementation(f"Resource{name}")
        handles = [x.handle if isinstance(x, Ref) else x for x in inputs]
        apply_as(target, _signature(name), handles, step.attrs)
        return Ref(handles[0])


_on_references("Assign", assign)
_on_references("AssignAdd", assign_add)
_on_references("AssignSub", assign_sub)
for _name in """
    ScatterUpdate ScatterAdd ScatterSub ScatterMul ScatterDiv ScatterMin ScatterMax ScatterNdUpdate
    ScatterNdAdd ScatterNdSub ScatterNdMax ScatterNdMin StridedSliceAssign
    """.split():
    _on_references(_name)
for _name in """
    Adadelta Adagrad AdagradDA AdagradV2 CenteredRMSProp Ftrl FtrlV2 Momentum ProximalAdagrad
    ProximalGradientDescent RMSProp
    """.split():
    _on_references(f"Apply{_name}")
    _on_references(f"SparseApply{_name}")
for _name in "Adam AdaMax AddSign GradientDescent PowerSign".split():
    _on_references(f"Apply{_name}")


def _shared_by_name(name: str, op_name: str) -> None:
    @translates(name)
    def create(*inputs: Tensor, run: Run, step: Step, **_: Any) -> Any:
        attrs = step.attrs
        naming = {key: attrs[key] for key in attrs.keys() & _NAMING}
        others = {key: attrs[key] for key in attrs.keys() - _NAMING}

        def made() -> list[Tensor]:
            known = list(map(lifted, inputs))
            return apply_as(getattr(raw, op_name), _signature(name), known, others)

        if not naming:
            return made()
        names = naming["container"].decode(), naming["shared_name"].decode()
        key = _key(step, *names, by_node_name=naming.get("use_node_name_sharing", False))
        return run.resources.shared((op_name, key), made)


_NAMING = frozenset({"container", "shared_name", "use_node_name_sharing"})
for _name in "HashTable MutableHashTable MutableHashTableOfTensors MutableDenseHashTable".split():
    _shared_by_name(f"{_name}V2", f"{_name}V2")
    _shared_by_name(f"Anonymous{_name}", f"{_name}V2")
for _name in "HashTable MutableHashTable MutableHashTableOfTensors".split():
    _shared_by_name(_name, f"{_name}V2")
for _name in "FIFOQueue PaddingFIFOQueue PriorityQueue RandomShuffleQueue".split():
    _shared_by_name(_name, f"{_name}V2")
    _shared_by_name(f"{_name}V2", f"{_name}V2")


def _with_text_handle(name: str, op_name: str) -> None:
    @translates(name)
    def use(*inputs: Any, step: Step, **_: Any) -> list[Tensor]:
        return apply_as(getattr(raw, op_name), _signature(name), inputs, step.attrs)


for _name in """
    InitializeTableFromTextFile LookupTableExport LookupTableFind LookupTableImport
    LookupTableInsert LookupTableSize QueueClose QueueDequeue QueueDequeueMany QueueDequeueUpTo
    QueueEnqueue QueueEnqueueMany QueueIsClosed QueueSize
    """.split():
    _with_text_handle(_name, f"{_name}V2")


@translates("InitializeTable", "InitializeTableV2")
def initialize_table(table_handle: Tensor, keys: Tensor, values: Tensor) -> None:
    raw.LookupTableImportV2(table_handle, keys, values)


@translates("LookupTableFindV2")
def find(table_handle: Tensor, keys: Tensor, default_value: Tensor) -> Tensor:
    """The op cannot infer its shape, which the table has as soon as it is made."""
    values = raw.LookupTableFindV2(table_handle, keys, default_value)
    if table_handle._value is not None and keys.ndim is not None:
        table = unwrap(table_handle)
        outer = keys.shape[: keys.ndim - len(table.key.dims)]
        values.set_shape(outer + TensorShape(table.value.dims))
    return values


@translates("DestroyResourceOp")
def destroy(resource: Tensor, *, ignore_lookup_error: bool) -> None:
    """A resource goes when the last reference to it does."""
