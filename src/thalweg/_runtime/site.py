"""A place in a graph where a cluster may begin, with the clusters compiled for it so far.

A cluster is the longest run of nodes that can be specialised. It ends at a host op, or where a
shape depends on data that the cluster itself computes.
"""

from __future__ import annotations

import threading
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from thalweg import _devices
from thalweg._compiler import dense_lists
from thalweg._compiler.blocks import is_constant
from thalweg._compiler.specialise import Specialiser
from thalweg._core import dtypes
from thalweg._core.context import entered, state
from thalweg._core.errors import NotStatic, OpError
from thalweg._core.graph import Node, Values, replay_node, subgraphs
from thalweg._core.registry import raw
from thalweg._core.settings import Settings
from thalweg._core.sizes import UNKNOWN, Assumptions, product
from thalweg._core.tensor import Tensor, dims
from thalweg._devices.backend import Backend
from thalweg._ops.state import read
from thalweg._runtime import placement, profiler
from thalweg._runtime.cluster import Cluster
from thalweg._runtime.eager import NUMPY_ONLY, UNFOLDING
from thalweg._runtime.signature import Role, Signature

if TYPE_CHECKING:
    from thalweg._runtime.executor import Executor

_MAX_CLUSTERS = 16
# The most integers that one argument may contribute to a cluster's signature.
_MAX_SIZES = 64


class _Attempt:
    """One try at specialising nodes, which ends at the first that cannot be."""

    def __init__(self, site: Site, values: Values, as_sizes: set[int], *, is_exact: bool) -> None:
        self.signature = Signature(values, (lambda *_: False) if is_exact else site.varies)
        decompose = "decompose" not in site.options.disable
        self.specialiser = Specialiser(
            site.backend, self.signature.assumptions, site.is_here, decompose=decompose
        )
        self.staged: Values = {}
        self._values = values
        self._as_sizes = as_sizes
        self._integer_sources: dict[int, int] = {}

    def admit(self, node: Node) -> None:
        """Adds the node's inputs from outside the cluster to the signature."""
        for source in node.inputs:
            if id(source) in self.staged:
                continue
            role = Role.SIZES if id(source) in self._as_sizes else Role.ARRAY
            if source.dtype is dtypes.resource:
                role = Role.VARIABLE
            elif source.dtype is dtypes.variant:
                # Packing a list costs its whole size, which only a loop or a branch repays.
                role = Role.LIST if subgraphs(node._attrs) else Role.OPAQUE
            staged = self.staged[id(source)] = self.signature.add(source, role)
            is_integer = role is Role.ARRAY and source.dtype.is_integer
            if is_integer and product(dims(self._values[id(source)])) <= _MAX_SIZES:
                self._integer_sources[id(staged)] = id(source)

    def sources_behind(self, tensor: Tensor | None) -> set[int]:
        """The arguments that determine `tensor`, if all of them could be treated as sizes."""
        found, pending, seen = set(), [] if tensor is None else [tensor], set()
        while pending:
            current = pending.pop()
            if id(current) in seen or is_constant(current):
                continue
            seen.add(id(current))
            if id(current) in self._integer_sources:
                found.add(self._integer_sources[id(current)])
            elif id(current) in self.specialiser.producers:
                pending += self.specialiser.producers[id(current)].operands
            else:
                return set()
        return found


class Site:
    def __init__(self, executor: Executor, start: int, options: Settings) -> None:
        self.executor = executor
        self.start = start
        self.options = options
        placed = (x for x in executor.nodes[start:] if x._op not in (raw.Const, read))
        self._remote = placement.remote(next(placed, executor.nodes[start])._device or state.device)
        self.clusters: tuple[Cluster, ...] = ()
        self._first_sizes: dict[tuple[int, Role, int], int | None] = {}
        self._captured = set(map(id, executor.graph.inputs[len(executor.graph.parameters) :]))
        # A variable that another of the graph's clusters writes changes on every call.
        self._verdicts: dict[int, bool] = dict.fromkeys(executor.written, False)
        self._lock = threading.Lock()

    @cached_property
    def backend(self) -> Backend:
        on_host = "reference" if self.options.device == "reference" else "cpu"
        return self._remote or _devices.load(on_host)

    def is_here(self, node: Node) -> bool:
        """A constant, and the reading of a variable, belong wherever they are needed."""
        return node._op in (raw.Const, read) or placement.remote(state.device) is self._remote

    def is_steady(self, source: int, *, is_variable: bool) -> bool | None:
        """Whether an input seldom changes. None, if it is an argument that has not shown that."""
        return self._verdicts.get(source, is_variable or source in self._captured or None)

    def revise(self, cluster: Cluster, verdicts: dict[int, bool]) -> None:
        """Drops a cluster that took some inputs to be steady, or not to be, and was wrong."""
        with self._lock:
            self._verdicts |= verdicts
            self.clusters = tuple(each for each in self.clusters if each is not cluster)

    def varies(self, source: Tensor, role: Role, number: int, size: int) -> bool:
        """A size is compiled in as a constant until a second value for it is seen."""
        key = id(source), role, number
        is_unknown = source._dims is not None and source._dims[number : number + 1] == (UNKNOWN,)
        if self._first_sizes.setdefault(key, size) != size:
            self._first_sizes[key] = None
        expected = self.executor.sizes_vary and role is Role.ARRAY and is_unknown
        return expected or self._first_sizes[key] is None

    @cached_property
    def _end_of_host_ops(self) -> int:
        """The nodes before this cannot begin a cluster, whatever their arguments are."""
        handles = Specialiser(self.backend, Assumptions(), self.is_here).handles
        nodes = self.executor.nodes[self.start :]

        def is_hosts(node: Node) -> bool:
            is_on_list = any(x.dtype is dtypes.variant for x in node.inputs)
            is_left = not handles(node._op) or (is_on_list and node._op in dense_lists.RULES)
            return is_left and node._device == nodes[0]._device

        return self.start + len(list(takewhile(is_hosts, nodes)))

    def _on_host(self, stop: int, values: Values) -> int:
        context = NUMPY_ONLY if self._remote is None else UNFOLDING
        return self.executor.interpret(self.start, stop, values, context)

    def run(self, values: Values) -> int:
        """Runs at least one node, and returns the position of the next."""
        if self._end_of_host_ops > self.start:
            return self._on_host(self._end_of_host_ops, values)
        while True:
            known = self.clusters
            for cluster in known:
                succeeded = cluster.run(values)
                if succeeded:
                    return cluster.stop
                if succeeded is not None and cluster.stop == self.start:
                    return self._on_host(self.start + 1, values)
                if succeeded is not None:
                    # The cluster changed nothing. Op by op, its nodes raise eager's own error.
                    self.executor.interpret(self.start, cluster.stop, values)
                    if self._remote is not None:
                        placement.note_fallback()
                    return cluster.stop
            with self._lock, profiler.timed("compiler", f"compiling {self.executor.graph.name}"):
                if self.clusters is known:
                    self.clusters = (self.compile(values), *known[: _MAX_CLUSTERS - 1])

    def compile(self, values: Values) -> Cluster:
        nodes = self.executor.nodes
        stop, is_exact = len(nodes), False
        demands: dict[int, set[int]] = {}
        while True:
            attempt = _Attempt(self, values, set().union(*demands.values()), is_exact=is_exact)
            position = self.start
            try:
                with attempt.signature.assumptions.in_force(), entered(attempt.specialiser):
                    while position < stop and attempt.specialiser.handles(nodes[position]._op):
                        attempt.admit(nodes[position])
                        replay_node(nodes[position], attempt.staged)
                        position += 1
                    if position == stop < len(nodes) and (is_exact or stop == self.start):
                        # Other arguments might let that node compile.
                        attempt.admit(nodes[stop])
            except NotStatic as obstacle:
                wanted = attempt.sources_behind(obstacle.tensor)
                demands[position] = demands.get(position, set()) | wanted
                if not wanted:
                    del demands[position]
                    stop = position
            except OpError:
                stop, is_exact = position, True
            else:
                return Cluster(
                    self, position, attempt.signature, attempt.specialiser, attempt.staged
                )
