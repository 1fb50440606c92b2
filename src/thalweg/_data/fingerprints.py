"""A hash of how a dataset was made, which is the same in every process."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from thalweg._core import dtypes, nest
from thalweg._core.convert import convert
from thalweg._core.graph import Graph
from thalweg._core.registry import host
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import EagerTensor, Tensor, unwrap
from thalweg._data.dataset import DatasetV2, method
from thalweg._data.randomness import is_stream_position
from thalweg._data.stage import Stage
from thalweg._ops.state import Storage
from thalweg._tracing.specs import TypeSpec

_PRINTABLE = None | int | float | str | bytes | np.generic | dtypes.DType | TensorShape | TypeSpec


def _graph_outline(graph: Graph) -> Any:
    made = [*graph.inputs, *(output for node in graph.nodes for output in node.outputs)]
    numbers = {id(tensor): number for number, tensor in enumerate(made)}
    nodes = [(n.type, [numbers[id(x)] for x in n.inputs], n._attrs) for n in graph.live_nodes]
    return nodes, [numbers[id(output)] for output in graph.outputs]


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, _PRINTABLE):
        yield repr(value).encode()
    elif isinstance(value, EagerTensor):
        yield from _pieces(None if is_stream_position(value) else value._value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape}".encode()
        yield from _pieces(value.ravel().tolist()) if value.dtype.hasobject else [value.tobytes()]
    elif isinstance(value, Stage) and value.origin is not None:
        yield fingerprint_of(value).to_bytes(8)
    elif isinstance(value, Storage):
        yield from _pieces(value.array)
    elif isinstance(value, Graph):
        yield from _pieces(_graph_outline(value))
    elif nest.is_nested(value):
        yield repr(nest.outline(value)[1]).encode()
        for child in nest.children(value):
            yield from _pieces(child)
    else:
        # Python code or a table may mean something else next time, so it matches nothing.
        yield os.urandom(16)


def fingerprint_of(stage: Stage) -> int:
    if stage.fingerprint is None:
        digest = hashlib.blake2b(digest_size=8)
        for piece in _pieces(stage.origin or stage):
            digest.update(len(piece).to_bytes(8))
            digest.update(piece)
        stage.fingerprint = int.from_bytes(digest.digest())
    return stage.fingerprint


@host("DatasetFingerprint", types={dtypes.variant}, returns=dtypes.uint64)
def dataset_fingerprint(input_dataset: Tensor) -> Tensor:
    return convert(np.uint64(fingerprint_of(unwrap(input_dataset))))


dataset_fingerprint.shape(lambda input_dataset: ())


@method()
def fingerprint(self: DatasetV2) -> Tensor:
    """A number that datasets share if the same ops made them from the same values."""
    return dataset_fingerprint(self._handle)
