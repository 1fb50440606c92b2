"""`tf.compat.v1.Session`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from thalweg._core import nest
from thalweg._core.cache import BoundedCache
from thalweg._core.context import eagerly, placed_on
from thalweg._core.convert import convert
from thalweg._core.dtypes import string
from thalweg._core.errors import NotBuiltError, refuse
from thalweg._core.graph import Node
from thalweg._core.shapes import TensorShape
from thalweg._core.sizes import differ
from thalweg._core.tensor import SymbolicTensor, Tensor, dims
from thalweg._graphs.definitions import Edge
from thalweg._graphs.functions import ANY_LIST
from thalweg._graphs.open_graph import OpenGraph, default_graph, defaults
from thalweg._graphs.program import Program
from thalweg._state import seeds
from thalweg._structures.sparse import SparseTensor
from thalweg._tracing.specs import CompositeTensor, TensorSpec

_MAX_FUNCTIONS = 256


class SparseTensorValue(NamedTuple):
    indices: Any
    values: Any
    dense_shape: Any


def program_of(graph: OpenGraph, program: Program | None = None) -> Program:
    """A program that knows what the graph has captured so far, such as tables."""
    program = program or Program(graph.body)
    stand_ins: Any = graph.inputs[len(graph.parameters) :]
    for stand_in, tensor in zip(stand_ins, graph.captured, strict=True):
        if stand_in.edge not in program.fixed:
            program.fixed[stand_in.edge] = seeds.restarted(tensor)
    return program


class Session:
    """Holds the values of a graph's variables, and runs parts of it. Hot parts are compiled."""

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        """A `config` that counts no GPU keeps to the CPU. Its other options are hints."""
        refuse("tf.compat.v1.Session", target=target or None)
        self.graph = default_graph() if graph is None else graph
        if not self.graph.is_open:
            raise NotBuiltError("A session on a traced function's graph", "Call the function.")
        self._program: Any = Program(self.graph.body)
        self._functions: BoundedCache[Any] = BoundedCache(_MAX_FUNCTIONS)
        self._blocks = contextlib.ExitStack()
        hides_gpus = config is not None and config.device_count.get("GPU") == 0
        self._device = "CPU:0" if hides_gpus else None
        refuse(
            "tf.compat.v1.ConfigProto", log_device_placement=config and config.log_device_placement
        )

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def()

    @property
    def is_closed(self) -> bool:
        return self._program is None

    @property
    def program(self) -> Program:
        if self.is_closed:
            raise RuntimeError("Attempted to use a closed Session.")
        return program_of(self.graph, self._program)

    def _elements(self, fetch: Any) -> list[Any]:
        if fetch is None:
            raise TypeError("A fetch cannot be None.")
        parts = fetch._components() if isinstance(fetch, CompositeTensor) else [fetch]
        try:
            return list(map(self.graph.as_graph_element, parts))
        except KeyError as error:
            raise ValueError(f"{fetch!r} cannot be fetched. {error.args[0]}") from None

    def _feeds(self, feed_dict: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
        for key, value in feed_dict.items():
            if isinstance(key, CompositeTensor):
                parts = value._components() if isinstance(value, CompositeTensor) else value
                yield from zip(key._components(), parts, strict=True)
            elif isinstance(key, tuple):
                for inner, part in zip(key, value, strict=True):
                    yield from self._feeds({inner: part})
            else:
                try:
                    yield self.graph.as_graph_element(key, allow_operation=False), value
                except (KeyError, ValueError) as error:
                    raise TypeError(f"Cannot interpret feed_dict key as Tensor: {error}") from None

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        """The values of `fetches`, in their structure. An op gives None."""
        refuse("Session.run", options=options, run_metadata=run_metadata)
        leaves = nest.flatten(fetches)
        groups = list(map(self._elements, leaves))
        edges = tuple(x.edge for group in groups for x in group if not isinstance(x, Node))
        names = tuple(x.name for group in groups for x in group if isinstance(x, Node))
        with eagerly():
            feeds = {key.edge: _fed(key, value) for key, value in self._feeds(feed_dict or {})}
            values = iter(self.values(feeds, edges, names))
            results = [
                _result(leaf, group, values) for leaf, group in zip(leaves, groups, strict=True)
            ]
        return nest.pack_sequence_as(fetches, results)

    def values(self, feeds: dict[Edge, Tensor], edges: Any, names: Any) -> list[Tensor]:
        with placed_on(self._device):
            return self._values(self.program, feeds, edges, names)

    def _values(
        self, program: Program, feeds: dict[Edge, Tensor], edges: Any, names: Any
    ) -> list[Tensor]:
        ranks = tuple((edge, len(dims(tensor))) for edge, tensor in feeds.items())
        # Whether a variable has a value is settled while tracing.
        key = ranks, edges, names, len(program.resources.variables) - len(program.resources.unset)
        function = self._functions.get(key)
        if function is None and not edges and not feeds:
            # This is likely an initializer. If it is run again, it is traced.
            self._functions.put(key, False)
            return program.run_once({}, edges, names)
        if not function:
            specs = [TensorSpec(self._feed_shape(edge, x), x.dtype) for edge, x in feeds.items()]
            function = program.function("session", list(feeds), edges, names, (specs, {}), ANY_LIST)
            self._functions.put(key, function)
        return function._run(list(feeds.values()))

    def _feed_shape(self, edge: Edge, value: Tensor) -> TensorShape:
        declared = _declared_shape(self.graph.body.nodes[edge[0]][1].outputs[edge[1]])
        return declared.merge_with([None] * len(value.shape))

    def make_callable(self, fetches: Any, feed_list: Any = None) -> Any:
        return lambda *values: self.run(fetches, dict(zip(feed_list or (), values, strict=True)))

    def close(self) -> None:
        self._program = None
        self._functions = BoundedCache(_MAX_FUNCTIONS)

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Session]:
        defaults.sessions.append(self)
        try:
            yield self
        finally:
            # Interactive sessions close in any order, and a session may be entered twice.
            del defaults.sessions[-1 - defaults.sessions[::-1].index(self)]

    def __enter__(self) -> Session:
        self._blocks.enter_context(self.graph.as_default())
        return self._blocks.enter_context(self.as_default())

    def __exit__(self, *exception: Any) -> None:
        self._blocks.close()
        self.close()


class InteractiveSession(Session):
    """The default session until it is closed."""

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        self._blocks.enter_context(self.as_default())
        if graph is not None:
            self._blocks.enter_context(graph.as_default())

    def close(self) -> None:
        self._blocks.close()
        super().close()


def _declared_shape(tensor: Tensor) -> TensorShape:
    """Only what is known without inference."""
    return TensorShape(vars(tensor).get("_dims"))


def _fed(key: Any, value: Any) -> Tensor:
    if isinstance(value, SymbolicTensor):
        raise TypeError(f"The value fed for {key.name} is a graph's tensor. Feed an array.")
    try:
        given = value if key.dtype is string else np.asarray(value, key.dtype._numpy)
    except OverflowError as error:
        raise TypeError(f"The value fed for {key.name} does not fit its dtype: {error}.") from None
    tensor = convert(given, key.dtype)
    check_fed_shape(key, tensor)
    return tensor


def check_fed_shape(key: Any, tensor: Tensor) -> None:
    declared, given = vars(key).get("_dims"), dims(tensor)
    if declared is not None and (len(declared) != len(given) or any(map(differ, declared, given))):
        raise ValueError(
            f"Cannot feed value of shape {tensor.shape} for Tensor {key.name}, which has shape "
            f"{key.shape}."
        )


def _result(fetch: Any, elements: list[Any], values: Iterator[Any]) -> Any:
    if isinstance(elements[0], Node):
        return None
    if not isinstance(fetch, CompositeTensor):
        return next(values).numpy()
    if isinstance(fetch, SparseTensor):
        return SparseTensorValue(*(next(values).numpy() for _ in elements))
    return fetch._with_components(values)
