"""`tf.saved_model.save`."""

from __future__ import annotations

import itertools
import os
from typing import Any

from thalweg._checkpoints.object_graph import GRAPH_KEY, references
from thalweg._core.context import state
from thalweg._core.tensor import EagerTensor, unwrap
from thalweg._core.version import TENSORFLOW_VERSION
from thalweg._formats import messages
from thalweg._formats.tensors import shape_proto
from thalweg._graphs.writer import new_graph_def
from thalweg._models.argument_specs import function_spec
from thalweg._models.contents import Contents, SavedTable, saveable_traces
from thalweg._models.folder import Folder
from thalweg._models.loading import OWN_STATE
from thalweg._models.objects import Signatures
from thalweg._models.options import SaveOptions
from thalweg._models.serving import ServingGraph
from thalweg._models.signatures import canonical_signatures, keywords_of
from thalweg._models.traces import CapturedTensor, Traces, Written
from thalweg._state.resources import Asset
from thalweg._state.trackable import Trackable
from thalweg._state.variables import Variable
from thalweg._tracing.function import ConcreteFunction, Function

_IDENTIFIERS = {
    Signatures: "signature_map",
    list: "trackable_list_wrapper",
    tuple: "trackable_tuple_wrapper",
    dict: "trackable_dict_wrapper",
    object: "_generic_user_object",
}


class _Saver:
    def __init__(self, root: Any, signatures: Signatures, options: SaveOptions) -> None:
        self.meta_graph = messages.MetaGraphDef(graph_def=new_graph_def())
        self.assets: dict[str, str] = {}
        contents = Contents(root, signatures)
        self.graph = contents.graph
        self._signatures, self._options = signatures, options
        with_gradients = options.experimental_custom_gradients
        self._traces = Traces(contents, self.meta_graph, with_gradients=with_gradients)
        self._serving = ServingGraph(self.meta_graph)
        self._asset_places: dict[int, int] = {}
        self._tables: dict[int, SavedTable] = {}

    def write(self) -> None:
        # This is first, since a function that has an alias may capture more objects.
        self._write_info(self.meta_graph.meta_info_def)
        nodes = self.meta_graph.object_graph_def.nodes
        # Writing a function finds what it captured, and so makes the list longer.
        for number, value in enumerate(self.graph.objects):
            self._describe(nodes.add(), number, value)
        for node, children in zip(nodes, self.graph.children, strict=True):
            node.MergeFrom(messages.SavedObject(children=references(children)))
        for number in self._tables:
            self._serving.table(number, self._only_trace(number, "_create_resource"))
        for key in sorted(self._signatures):
            trace = self._signatures[key]
            self._serving.signature(key, trace, self._traces.write(trace))
        for number in self._tables:
            self._serving.initializer(self._only_trace(number, "_initialize"), self._asset_places)
        self._serving.finish_initializers()
        if not self._options.experimental_skip_saver:
            self._write_saver()

    def _only_trace(self, number: int, name: str) -> Written:
        function = self.graph.objects[self.graph.children[number][name]]
        return self._traces.write(function.get_concrete_function())

    def _describe(self, node: Any, number: int, value: Any) -> None:
        if isinstance(value, Variable):
            self._serving.variable(number, value)
            node.variable.CopyFrom(_saved_variable(value))
        elif isinstance(value, Function):
            spec = function_spec(value._signature, value.input_signature)
            node.function.function_spec.CopyFrom(spec)
            traces = map(self._traces.write, saveable_traces(value))
            node.function.concrete_functions.extend([written.name for written in traces])
        elif isinstance(value, ConcreteFunction):
            self._describe_trace(node.bare_concrete_function, value)
        elif isinstance(value, Asset):
            place = self._serving.asset(number, self._asset_name(value))
            node.asset.asset_file_def_index = self._asset_places[number] = place
        elif isinstance(value, EagerTensor):
            node.constant.operation = self._serving.constant(number, value)
        elif isinstance(value, CapturedTensor):
            node.captured_tensor.CopyFrom(messages.CapturedTensor(**value._asdict()))
        elif isinstance(value, SavedTable):
            self._describe_table(node, number, value)
        else:
            identifier = next(
                name for kind, name in _IDENTIFIERS.items() if isinstance(value, kind)
            )
            node.user_object.identifier = identifier
            node.user_object.version.producer = node.user_object.version.min_consumer = 1

    def _describe_trace(self, saved: Any, trace: ConcreteFunction) -> None:
        keywords = keywords_of(trace)
        saved.concrete_function_name = self._traces.write(trace).name
        saved.argument_keywords.extend(keywords)
        if trace in self._signatures.values():
            saved.allowed_positional_arguments = int(len(keywords) == 1)
        else:
            saved.allowed_positional_arguments = len(keywords)
            saved.function_spec.CopyFrom(function_spec(trace._signature, None))

    def _describe_table(self, node: Any, number: int, table: SavedTable) -> None:
        self._tables[number] = table
        node.resource.SetInParent()
        if not table.table.is_static:
            pair = node.saveable_objects[OWN_STATE]
            pair.save_function, pair.restore_function = map(self.graph.add, table.state_functions)

    def _asset_name(self, asset: Asset) -> str:
        """Files of one name from different folders are numbered."""
        source = os.path.abspath(os.fsdecode(unwrap(asset.asset_path)))
        base = os.path.basename(source)
        names = (f"{base}_{number}" if number else base for number in itertools.count())
        return next(name for name in names if self.assets.setdefault(name, source) == source)

    def _write_saver(self) -> None:
        proto = self.graph.described()
        variables, tables = {}, []
        for number, (value, node) in enumerate(zip(self.graph.objects, proto.nodes, strict=True)):
            keys = [attribute.checkpoint_key for attribute in node.attributes]
            if isinstance(value, Variable):
                variables[keys[0]] = number, value.dtype
            elif isinstance(value, SavedTable) and keys:
                save, restore = (f.get_concrete_function() for f in value.state_functions)
                tables.append((keys, self._traces.write(save), self._traces.write(restore)))
        self._serving.saver(variables, tables, (GRAPH_KEY, messages.serialize(proto)))

    def _write_info(self, info: Any) -> None:
        info.tags.extend(["serve", *(self._options.extra_tags or ())])
        info.tensorflow_version, info.tensorflow_git_version = TENSORFLOW_VERSION, "thalweg"
        info.stripped_default_attrs = True
        for alias, functions in (self._options.function_aliases or {}).items():
            for function in functions if isinstance(functions, list | tuple) else [functions]:
                for trace in saveable_traces(function):
                    info.function_aliases[self._traces.write(trace).name] = alias


def _saved_variable(variable: Variable) -> Any:
    return messages.SavedVariable(
        dtype=variable.dtype._enum,
        shape=shape_proto(variable.shape),
        trainable=variable.trainable,
        synchronization=variable.synchronization.value,
        aggregation=variable.aggregation.value,
        name=variable._shared_name,
    )


def save(obj: Any, export_dir: Any, signatures: Any, options: SaveOptions) -> None:
    if not state.context.is_eager:
        raise AssertionError(
            "tf.saved_model.save cannot be called inside a tf.function or a graph."
        )
    if not isinstance(obj, Trackable):
        raise ValueError(
            f"`obj` must be trackable, such as a tf.Module, but is a {type(obj).__name__}."
        )
    saver = _Saver(obj, canonical_signatures(obj, signatures), options)
    saver.write()
    Folder(export_dir).write(saver.meta_graph, saver.graph.tensors(), saver.assets)
