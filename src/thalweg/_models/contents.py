"""Finds all that a SavedModel must hold: objects, traces, and whatever the traces captured."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from thalweg._checkpoints.object_graph import ObjectGraph
from thalweg._core import dtypes
from thalweg._core.errors import NotBuiltError
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import EagerTensor, Tensor, unwrap
from thalweg._distribute.scopes import Role, Scope, in_scope, strategy_of_copies
from thalweg._graphs.resources import new_variable
from thalweg._graphs.structures import Unsaveable, encode
from thalweg._ops.state import Storage, value_of
from thalweg._ops.tables import Table
from thalweg._state.resources import Asset, TrackableResource
from thalweg._state.trackable import Trackable, children_of
from thalweg._tracing.function import BoundFunction, ConcreteFunction, Function, function
from thalweg._tracing.specs import TensorSpec


class SavedTable(Trackable):
    """A table as the functions that make it again. A static one's entries are in those."""

    def __init__(self, handle: Tensor, children: Mapping[str, Any]) -> None:
        self._handle = handle
        self.table: Table = unwrap(handle)
        if self.table.key.dims:
            raise NotBuiltError("Saving a table whose keys are not scalars")
        self._asset = self._plain_source()
        steps = {"_create_resource": self._create, "_initialize": self._fill}
        steps["_destroy_resource"] = lambda: None
        self._children = {**children, **{name: _traced(step) for name, step in steps.items()}}
        if self._asset is not None:
            self._children["_filename"] = self._asset
        if not self.table.is_static:
            self._serialize_to_tensors = self._entries
            specs = {name: TensorSpec(None, x.dtype) for name, x in self._entries().items()}
            self.state_functions = _traced(self._entries), _traced(self._restore, specs)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return self._children

    def _plain_source(self) -> Asset | None:
        """The file that it was read from, if TensorFlow would find the same entries there."""
        name = self.table.source and self.table.source[0]
        data = Path(name.decode()).read_bytes() if name and Path(name.decode()).is_file() else b""
        is_plain = data and not data.startswith((b"\xef\xbb\xbf", b"\xff", b"\xfe"))
        is_unchanged = len(data.splitlines()) == len(self.table.entries)
        return Asset(name) if is_plain and is_unchanged else None

    def _create(self) -> Tensor:
        key, value = self.table.key, self.table.value
        types = {"key_dtype": key.dtype, "value_dtype": value.dtype}
        if value.dims:
            return raw.MutableHashTableOfTensorsV2(value_shape=TensorShape(value.dims), **types)
        return (raw.HashTableV2 if self.table.is_static else raw.MutableHashTableV2)(**types)

    def _fill(self) -> None:
        if self._asset is not None and self.table.source:
            raw.InitializeTableFromTextFileV2(self._handle, self._asset, **self.table.source[1])
        elif self.table.is_static and self.table.is_ready:
            raw.LookupTableImportV2(self._handle, *self.table.tensors())

    def _entries(self) -> dict[str, Tensor]:
        types = {"Tkeys": self.table.key.dtype, "Tvalues": self.table.value.dtype}
        return dict(
            zip(("-keys", "-values"), raw.LookupTableExportV2(self._handle, **types), strict=True)
        )

    def _restore(self, restored_tensors: Mapping[str, Tensor]) -> None:
        raw.LookupTableImportV2(
            self._handle, restored_tensors["-keys"], restored_tensors["-values"]
        )


def _traced(step: Any, *specs: Any) -> Function:
    return function(step, input_signature=specs, autograph=False)


def saveable_traces(owner: Function | ConcreteFunction) -> list[ConcreteFunction]:
    """A trace for arguments that a file cannot describe could never be called again."""
    kept = []
    for trace in owner._list_all_concrete_functions():
        try:
            encode(trace.structured_input_signature)
        except Unsaveable as error:
            warnings.warn(f"A trace of {trace.name.decode()} is left out. {error}", stacklevel=2)
        else:
            kept.append(_for_one_copy(owner, trace))
    return list(dict.fromkeys(kept))


def _for_one_copy(owner: Function | ConcreteFunction, trace: ConcreteFunction) -> ConcreteFunction:
    """A file holds one copy of a distributed variable, so a trace that uses more is made again."""
    strategy = strategy_of_copies(trace.captured_inputs)
    if strategy is None or not isinstance(owner, Function):
        return trace
    args, kwargs = trace.structured_input_signature
    with in_scope(Scope(strategy, Role.ONE_COPY)):
        return owner.get_concrete_function(*args, **kwargs)


class Contents:
    """The graph of objects. What a function uses is saved even if no attribute holds it."""

    def __init__(self, root: Any, signatures: Trackable) -> None:
        self._tables: dict[int, SavedTable] = {}
        self._orphans: dict[int, Any] = {}
        self._cache: dict[Any, Any] = {}
        self._root, self._signatures = self._canonical(root), signatures
        self.graph = ObjectGraph(self._root, self._children)

    def _children(self, value: Any) -> dict[str, Any]:
        if getattr(value, "_is_function", False):
            return {}
        children = children_of(value, "savedmodel", cache=self._cache)
        if value is self._root:
            children = children | {"signatures": self._signatures}
        return {name: self._canonical(child) for name, child in children.items()}

    def _canonical(self, value: Any) -> Any:
        """One object for each variable, table and function, whatever wraps it."""
        if isinstance(value, BoundFunction):
            return value._function
        if isinstance(value, TrackableResource):
            handle = value.resource_handle
            return self._table(handle, value) if handle.dtype is dtypes.variant else value
        if isinstance(value, Trackable) and getattr(
            value, "_should_act_as_resource_variable", False
        ):
            return self._variable(value.handle)  # type: ignore[attr-defined]
        return value

    def _variable(self, handle: Tensor) -> Any:
        storage: Storage = unwrap(handle)
        if (variable := storage.variable()) is not None:
            return variable
        if id(storage) not in self._orphans:
            options = {"trainable": storage.trainable, "shape": TensorShape(handle._content.dims)}  # type: ignore[union-attr]
            self._orphans[id(storage)] = new_variable(value_of(handle), "Variable", **options)
        return self._orphans[id(storage)]

    def _table(self, handle: Tensor, owner: Trackable | None = None) -> SavedTable:
        table = unwrap(handle)
        if not isinstance(table, Table):
            raise NotBuiltError(f"Saving a function that uses a {type(table).__name__}")
        if id(table) not in self._tables:
            children = {} if owner is None else children_of(owner, "savedmodel", cache=self._cache)
            functions = {name: child for name, child in children.items() if name != "_table"}
            self._tables[id(table)] = SavedTable(handle, functions)
        return self._tables[id(table)]

    def number_of(self, captured: Tensor) -> int:
        """The object that a captured tensor belongs to. A constant is an object itself."""
        assert isinstance(captured, EagerTensor)
        name = f"_captured_{len(self.graph.objects)}"
        if captured._asset is not None:
            return self.graph.add(captured._asset, name)
        if strategy_of_copies([captured]) is not None:
            raise ValueError(
                f"A signature uses several copies of {self._variable(captured).name!r}. Serve a "
                "function that only reads it, and make this one an attribute of the object."
            )
        if captured.dtype is dtypes.resource:
            return self.graph.add(self._variable(captured), name)
        if captured.dtype is dtypes.variant:
            return self.graph.add(self._table(captured), name)
        return self.graph.add(captured)
