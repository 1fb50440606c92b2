"""`tf.saved_model.load`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from thalweg._checkpoints.object_graph import counterparts, stored_graph, stored_state
from thalweg._core import nest
from thalweg._core.context import eagerly
from thalweg._core.convert import convert
from thalweg._core.errors import damaged
from thalweg._core.tensor import EagerTensor, Tensor, unwrap
from thalweg._formats import bundle
from thalweg._formats.tensors import array_from, dtype_from, shape_from
from thalweg._graphs.definitions import SavedGradient, body_of, edge_of, trusting
from thalweg._graphs.evaluation import Run
from thalweg._graphs.functions import LoadedFunction
from thalweg._graphs.resources import Resources, new_variable
from thalweg._graphs.structures import decode
from thalweg._models import objects, version_1
from thalweg._models.argument_specs import signature_from
from thalweg._models.folder import Folder
from thalweg._models.options import LoadOptions
from thalweg._state.resources import Asset
from thalweg._state.trackable import Trackable

# The name under which an object's `_serialize_to_tensors` and its inverse are saved.
OWN_STATE = ".TENSORS"
MAX_LIST_INDEX = 1 << 20
_CONTAINERS: dict[str, Any] = {
    "trackable_list_wrapper": list,
    "trackable_tuple_wrapper": list,
    "trackable_dict_wrapper": dict,
    "signature_map": lambda: objects.Signatures({}),
}


class _Loader:
    def __init__(self, folder: Folder, meta_graph: Any, options: LoadOptions) -> None:
        self._folder, self._meta_graph, self._options = folder, meta_graph, options
        self._place = str(folder.graph_file)
        self._saved = meta_graph.object_graph_def
        self._main = body_of(meta_graph.graph_def, self._place)
        self._library = self._main.library
        self._resources = Resources()
        self._objects: list[Any] = []

    @cached_property
    def _checkpoint(self) -> tuple[bundle.Reader, dict[int, Any]]:
        """A later checkpoint may have been written over the model's, with other numbers."""
        reader = bundle.Reader(self._folder.variables)
        return reader, counterparts(self._saved.nodes, stored_graph(reader).nodes)

    def _state(self, number: int) -> dict[str, Tensor]:
        reader, nodes = self._checkpoint
        return stored_state(reader, nodes[number]) if number in nodes else {}

    def load(self) -> Any:
        nodes = list(self._saved.nodes)
        names = {child.node_id: child.local_name for node in nodes for child in node.children}
        for number, node in enumerate(nodes):
            with trusting(f"{self._place}, at the object {number},"):
                self._objects.append(self._made(number, node, names.get(number, "function")))
        with trusting(self._place):
            for number, node in enumerate(nodes):
                if node.HasField("bare_concrete_function"):
                    self._objects[number] = self._bare(
                        node.bare_concrete_function, names.get(number, "")
                    )
            for made, node in zip(self._objects, nodes, strict=True):
                for child in node.children:
                    _attach(made, child.local_name, self._objects[child.node_id])
            self._register_gradients()
            for number, node in enumerate(nodes):
                if node.saveable_objects and not node.HasField("variable"):
                    self._restore(number, node.saveable_objects)
            for made in self._objects:
                if isinstance(made, objects.RestoredResource):
                    made._initialize()
            if self._options.experimental_load_function_aliases:
                vars(self._objects[0])["function_aliases"] = self._aliases()
            return self._objects[0]

    def _aliases(self) -> dict[str, Any]:
        """An alias gives the function whose traces have it, or else a list of those traces."""
        groups: dict[str, list[str]] = {}
        for name, alias in sorted(self._meta_graph.meta_info_def.function_aliases.items()):
            groups.setdefault(alias, []).append(name)
        pairs = zip(self._saved.nodes, self._objects, strict=True)
        owners = {frozenset(node.function.concrete_functions): made for node, made in pairs}
        return {
            alias: owners.get(frozenset(names)) or [self._trace(name, alias) for name in names]
            for alias, names in groups.items()
        }

    def _made(self, number: int, node: Any, name: str) -> Any:
        match node.WhichOneof("kind"):
            case "variable":
                return self._variable(number, node.variable)
            case "function":
                return objects.RestoredFunction(name, partial(self._function, node.function, name))
            case "asset":
                asset = self._meta_graph.asset_file_def[node.asset.asset_file_def_index]
                return Asset(self._folder.asset(asset.filename))
            case "constant":
                value = self._main[node.constant.operation].node.attr["value"].tensor
                return EagerTensor(
                    np.array(array_from(value, self._place)), dtype_from(value.dtype)
                )
            case "resource":
                return objects.RestoredResource()
            case "captured_tensor" | "bare_concrete_function":
                return node.captured_tensor
        if node.user_object.identifier in _CONTAINERS:
            return _CONTAINERS[node.user_object.identifier]()
        is_callable = any(child.local_name == "__call__" for child in node.children)
        return objects.CallableUserObject() if is_callable else objects.UserObject()

    def _variable(self, number: int, saved: Any) -> Any:
        dtype, shape = dtype_from(saved.dtype), shape_from(saved.shape)
        value = None if self._options.experimental_skip_checkpoint else self._value(number, saved)
        if value is None:
            value = unwrap(self._resources.variable(number, saved.name, dtype, shape)).variable()
        if value.dtype is not dtype or not shape.is_compatible_with(value.shape):
            reason = f"it has {value.dtype.name} of shape {value.shape} for {saved.name!r}."
            raise damaged(self._folder.variables, reason)
        return new_variable(
            convert(value),
            saved.name or "Variable",
            shape=shape,
            trainable=saved.trainable,
            synchronization=saved.synchronization,
            aggregation=saved.aggregation,
        )

    def _value(self, number: int, saved: Any) -> Any:
        value = self._state(number).get("VARIABLE_VALUE")
        if value is None and not self._options.allow_partial_checkpoint:
            raise damaged(self._folder.variables, f"it has no value for {saved.name!r}.")
        return value

    def _captured(self, name: str) -> list[Any]:
        """Each variable, resource, asset and constant that the function's last arguments are."""
        found = [
            self._objects[number] for number in self._saved.concrete_functions[name].bound_inputs
        ]
        attributes = ("handle", "resource_handle", "asset_path")
        return [next((getattr(x, a) for a in attributes if hasattr(x, a)), x) for x in found]

    def _trace(self, name: str, title: str, **options: Any) -> LoadedFunction:
        if name not in self._saved.concrete_functions:
            raise KeyError(name)
        saved = self._saved.concrete_functions[name]
        args, kwargs = decode(saved.canonicalized_input_signature)

        def body(arguments: list[Tensor]) -> list[Tensor]:
            return Run(self._resources).enter(self._library, name, arguments + self._captured(name))

        handles = [getattr(self._objects[number], "handle", None) for number in saved.bound_inputs]
        captured = [handle for handle in handles if isinstance(handle, Tensor)]
        outputs = decode(saved.output_signature)
        return LoadedFunction(title, body, (args, kwargs), outputs, captured=captured, **options)

    def _function(self, saved: Any, title: str) -> tuple[Any, Any, list[LoadedFunction]]:
        with trusting(f"{self._place}, at the function {title!r},"):
            signature = signature_from(saved.function_spec)
            traces = [
                self._trace(name, title, signature=signature) for name in saved.concrete_functions
            ]
            return signature, decode(saved.function_spec.input_signature), traces

    def _bare(self, saved: Any, title: str) -> LoadedFunction:
        signature = signature_from(saved.function_spec) if saved.HasField("function_spec") else None
        name, keywords = saved.concrete_function_name, saved.argument_keywords
        return self._trace(name, title, keywords=keywords, signature=signature)

    def _register_gradients(self) -> None:
        for entry in self._library.proto.registered_gradients:
            name = entry.gradient_func
            if name not in self._saved.concrete_functions:
                continue
            results = nest.flatten(decode(self._saved.concrete_functions[name].output_signature))
            gradient = SavedGradient(name, self._captured(name), [x is not None for x in results])
            self._library.gradients[entry.registered_op_type.encode()] = gradient
            for source in gradient.captures:
                if not isinstance(source, Tensor) and source.concrete_function in self._library:
                    forward, node = self._library[source.concrete_function], edge_of(source.name)[0]
                    forward.kept += [node] if node in forward.nodes else []

    def _restore(self, number: int, saveables: Mapping[str, Any]) -> None:
        """Other state than a variable's, such as a table's, goes through saved functions."""
        made = self._objects[number]
        for name, pair in saveables.items():
            save, restore = self._objects[pair.save_function], self._objects[pair.restore_function]
            if name != OWN_STATE:
                save, restore = _by_suffix(save, restore)
            vars(made).update(_serialize_to_tensors=save, _restore_from_tensors=restore)
            if not self._options.experimental_skip_checkpoint and (state := self._state(number)):
                restore(state)


def _by_suffix(save: Any, restore: Any) -> tuple[Any, Any]:
    """Older files list an object's tensors, each with a name that extends a given key."""

    def tensors() -> dict[str, Tensor]:
        return {unwrap(convert(entry["name"])).decode(): entry["tensor"] for entry in save("")}

    return tensors, lambda state: restore(*(state[suffix] for suffix in tensors()))


def _attach(parent: Any, name: str, child: Any) -> None:
    if isinstance(parent, objects.Signatures):
        parent._functions[name] = child
    elif isinstance(parent, dict):
        parent[name] = child
    elif isinstance(parent, list) and name.isdecimal():
        if int(name) > MAX_LIST_INDEX:
            raise IndexError(f"a list's index may not pass {MAX_LIST_INDEX}")
        parent += [None] * (int(name) + 1 - len(parent))
        parent[int(name)] = child
    elif isinstance(parent, objects.UserObject | objects.RestoredResource) and name[:6] != "_self_":
        # Not `setattr`, which would let a name such as `__class__` reach Python itself.
        vars(parent)[name] = child
        Trackable._track_trackable(parent, child, name, overwrite=True)


def load(export_dir: Any, tags: Any, options: LoadOptions) -> Any:
    folder = Folder(export_dir)
    meta_graph = folder.meta_graph(tags)
    with eagerly():
        if meta_graph.HasField("object_graph_def"):
            root = _Loader(folder, meta_graph, options).load()
        else:
            with trusting(str(folder.graph_file)):
                root = version_1.Model(folder, meta_graph)
    if hasattr(root, "__dict__"):
        info = meta_graph.meta_info_def
        vars(root).update(tensorflow_version=info.tensorflow_version)
        vars(root).update(tensorflow_git_version=info.tensorflow_git_version)
    return root
