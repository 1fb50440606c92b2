"""Where ops go: each thread has a current context, and the tapes that record in it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from thalweg._core.dtypes import DType
from thalweg._core.source import Source
from thalweg._core.tensor import Array, EagerTensor, Tensor

if TYPE_CHECKING:
    from thalweg._core.graph import Graph, Node, Values
    from thalweg._core.registry import Call, Op


class Context:
    """Gives ops their meaning: running them, recording them in a graph, or compiling them."""

    is_eager = False
    # Whether a small op may go straight to NumPy, unseen.
    allows_shortcuts = False
    # Whether only shapes are wanted, so that a dimension may stay unknown.
    is_abstract = False
    # Whether this is a `tf.Graph`, of which a session runs only what is fetched.
    is_open = False

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        raise NotImplementedError

    def constant(self, array: Array, dtype: DType) -> Tensor:
        return EagerTensor(array, dtype)

    def call(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        return graph.replay(inputs)

    def substitute(self, node: Node, values: Values) -> Sequence[Tensor] | None:
        """Results to be used in place of a replayed node's own."""
        return None


class Recorder(Protocol):
    def record(self, call: Call) -> None: ...


class _State(threading.local):
    # The runtime sets the context that every thread starts in.
    context: Context
    tapes: tuple[Any, ...] = ()
    # Set while a node is replayed or differentiated, so new nodes inherit its line.
    source: Source | None = None
    # The device that `tf.device` asked for, as "GPU:0".
    device: str | None = None
    # The task that it asked for, if that is another process.
    task: str | None = None
    # The strategy and the replica in force. Variables differ by these, and so do traces.
    scope: Any = None
    # What records eager ops, in lazy mode.
    queue: Any = None


state = _State()


def set_default_context(context: Context) -> None:
    _State.context = context


@contextmanager
def entered(context: Context, tapes: tuple[Recorder, ...] = ()) -> Iterator[None]:
    saved = state.context, state.tapes
    state.context, state.tapes = context, tapes
    try:
        yield
    finally:
        state.context, state.tapes = saved


@contextmanager
def eagerly() -> Iterator[None]:
    with entered(_State.context):
        yield


@contextmanager
def attributed_to(source: Source | None) -> Iterator[None]:
    saved = state.source
    state.source = source or saved
    try:
        yield
    finally:
        state.source = saved


@contextmanager
def placed_on(device: str | None, task: str | None = None) -> Iterator[None]:
    saved = state.device, state.task
    state.device, state.task = device, task
    try:
        yield
    finally:
        state.device, state.task = saved
