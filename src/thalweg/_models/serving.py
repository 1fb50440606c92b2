"""The graph that servers and other languages load. It only calls the saved functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from thalweg._core import dtypes
from thalweg._core.tensor import EagerTensor
from thalweg._graphs.structures import tensor_info
from thalweg._graphs.writer import Port, Writer
from thalweg._models.signatures import keywords_of
from thalweg._models.traces import Written
from thalweg._models.version_1 import INIT_SIGNATURE
from thalweg._state.variables import Variable
from thalweg._tracing.function import ConcreteFunction
from thalweg._tracing.specs import TensorSpec, type_spec_from_value


class ServingGraph:
    """
    Attributes:
        ports: The tensor that stands for each object that a function captures, by its number.
    """

    def __init__(self, meta_graph: Any) -> None:
        self._meta_graph = meta_graph
        self._writer = Writer(meta_graph.graph_def.node)
        self._initializers: list[str] = []
        self.ports: dict[int, Port] = {}

    def _handle(self, wish: str, dtype: dtypes.DType, shape: Any) -> Port:
        name = self._writer.names.unique(wish)
        return self._writer.one(
            "VarHandleOp", named=name, shared_name=name, dtype=dtype, shape=shape
        )

    def _placeholder(self, wish: str, dtype: dtypes.DType, shape: Any) -> Port:
        name = self._writer.names.unique(wish)
        return self._writer.one("Placeholder", named=name, dtype=dtype, shape=shape)

    def _effect(self, op: str, *inputs: Any, **options: Any) -> str:
        name = self._writer.names.unique(options.pop("wish", op))
        self._writer.add(op, *inputs, named=name, **options)
        return name

    def variable(self, number: int, variable: Variable) -> None:
        self.ports[number] = self._handle(variable._shared_name, variable.dtype, variable.shape)

    def constant(self, number: int, tensor: EagerTensor) -> str:
        self.ports[number] = self._writer.constant(tensor._value, tensor.dtype)
        return self.ports[number].node

    def asset(self, number: int, filename: str) -> int:
        """A loader feeds the path only to the initializer, so a variable keeps it."""
        path = self._placeholder("asset_path_initializer", dtypes.string, ())
        handle = self._handle("asset_path", dtypes.string, ())
        self._initializers.append(self._effect("AssignVariableOp", handle, path))
        self.ports[number] = self._writer.one("ReadVariableOp", handle, dtype=dtypes.string)
        self._meta_graph.asset_file_def.add(filename=filename, tensor_info={"name": path.name})
        return len(self._meta_graph.asset_file_def) - 1

    def call(
        self, function: Written, arguments: Sequence[Port] = (), name: str = "", **options: Any
    ) -> tuple[str, list[Port]]:
        inputs = [*arguments, *(self.ports[number] for number in function.bound)]
        name = self._writer.names.unique(name or "StatefulPartitionedCall")
        attrs: dict[str, Any] = {"f": function.name, "Tout": function.result_types}
        return name, self._writer.add(
            "StatefulPartitionedCall", inputs, named=name, **attrs, **options
        )

    def table(self, number: int, create: Written) -> None:
        self.ports[number] = self.call(create, name="create_table")[1][0]

    def initializer(self, fill: Written, paths: Mapping[int, int]) -> None:
        """`paths` gives the place of each asset among the model's."""
        fed = self._meta_graph.asset_file_def
        kept = self.ports
        self.ports = kept | {
            number: Port(fed[at].tensor_info.name, "", dtypes.string)
            for number, at in paths.items()
        }
        self._initializers.append(self.call(fill, name="fill_table")[0])
        self.ports = kept

    def signature(self, key: str, trace: ConcreteFunction, function: Written) -> None:
        """Clients rely on the names that TensorFlow gives these nodes."""
        definition = self._meta_graph.signature_def[key]
        definition.method_name = "tensorflow/serving/predict"
        arguments = []
        for keyword, parameter in zip(keywords_of(trace), trace.graph.parameters, strict=True):
            arguments.append(
                self._placeholder(f"{key}_{keyword}", parameter.dtype, parameter.shape)
            )
            info = tensor_info(TensorSpec.from_tensor(parameter), iter([arguments[-1].name]))
            definition.inputs[keyword].CopyFrom(info)
        names = (port.name for port in self.call(function, arguments)[1])
        for name, output in sorted(trace.structured_outputs.items()):
            definition.outputs[name].CopyFrom(tensor_info(type_spec_from_value(output), names))

    def finish_initializers(self) -> None:
        info = self._meta_graph.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE]
        info.name = self._effect("NoOp", after=self._initializers)
        info.tensor_shape.unknown_rank = True

    def saver(
        self,
        variables: Mapping[str, tuple[int, dtypes.DType]],
        others: Sequence[tuple[list[str], Written, Written]],
        object_graph: tuple[str, bytes],
    ) -> None:
        """`variables` is by key. `others` has each mutable table's keys and two functions."""
        writer, filename = self._writer, self._placeholder("saver_filename", dtypes.string, ())
        values = [
            writer.one("ReadVariableOp", self.ports[n], dtype=t) for n, t in variables.values()
        ]
        values += [port for _, save, _ in others for port in self.call(save, name="save_table")[1]]
        values.append(writer.constant(object_graph[1], dtypes.string))
        keys = [*variables, *(key for own, _, _ in others for key in own), object_graph[0]]
        names = writer.constant([key.encode() for key in keys], dtypes.string)
        wholes = writer.constant([b""] * len(keys), dtypes.string)
        written = self._effect("SaveV2", filename, names, wholes, values)
        types = [port.dtype for port in values]
        restored = iter(writer.add("RestoreV2", filename, names, wholes, dtypes=types))
        assigned = [
            self._effect("AssignVariableOp", self.ports[number], next(restored))
            for number, _ in variables.values()
        ]
        for own, _, restore in others:
            assigned.append(self.call(restore, [next(restored) for _ in own], "restore_table")[0])
        saver = self._meta_graph.saver_def
        saver.filename_tensor_name, saver.version = filename.name, saver.V2
        saver.save_tensor_name = writer.one("Identity", filename, after=[written]).name
        saver.restore_op_name = self._effect("NoOp", after=assigned, wish="restore_all")
