"""Random streams, tensor lists, and ops that take their lists of inputs as one."""

from __future__ import annotations

from itertools import islice
from typing import Any

from thalweg._core import dtypes
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._graphs.export import STATEFUL_TWINS, Site, as_it_is, saved_by
from thalweg._graphs.writer import Port
from thalweg._ops.recurrent import require_cudnn_order
from thalweg._ops.state import content


@saved_by(*STATEFUL_TWINS)
def draw(site: Site) -> list[Port]:
    seeds = site.owner.streams.get(id(site.node.inputs[2]))
    if seeds is None:
        return as_it_is(site)
    site.writer.is_stateful = True
    shape, _, _, _, *bounds = site.inputs
    return site.emit(STATEFUL_TWINS[site.node.type], shape, *bounds, **seeds._asdict())


@saved_by("ReadVariableOp")
def read(site: Site) -> list[Port]:
    """Any other use of a stream starts at a random place in it."""
    seeds = site.owner.streams.get(id(site.node.inputs[0]))
    if seeds is None:
        return as_it_is(site)
    bounds = [site.writer.constant(bound, dtypes.int64) for bound in (0, 1 << 62)]
    shape = site.writer.constant([])
    return site.emit("RandomUniformInt", shape, *bounds, results=(), **seeds._asdict())


def _element_shape(site: Site, handle: Tensor) -> Port:
    shape = TensorShape(content(handle).dims)
    return site.writer.constant(
        -1 if shape.rank is None else [-1 if n is None else n for n in shape]
    )


def _new_list(site: Site) -> tuple[Port, dict[str, Any]]:
    handle = site.node.outputs[0]
    return _element_shape(site, handle), {"element_dtype": content(handle).dtype}


@saved_by("EmptyTensorList", "TensorListReserve")
def blank_list(site: Site) -> list[Port]:
    shape, attrs = _new_list(site)
    return site.emit(site.node.type, shape, *site.inputs or [site.writer.constant(-1)], **attrs)


@saved_by("TensorListFromTensor", "TensorListSplit")
def filled_list(site: Site) -> list[Port]:
    shape, attrs = _new_list(site)
    return site.emit(site.node.type, site.inputs[0], shape, *site.inputs[1:], **attrs)


@saved_by("TensorListPopBack")
def pop(site: Site) -> list[Port]:
    return site.emit(site.node.type, *site.inputs, _element_shape(site, site.node.inputs[0]))


@saved_by("TensorListConcat")
def concat(site: Site) -> list[Port]:
    return site.emit("TensorListConcatV2", *site.inputs, site.writer.constant([], dtypes.int64))


@saved_by("OptionalGetValue")
def optional_value(site: Site) -> list[Port]:
    return site.emit(
        site.node.type, *site.inputs, output_shapes=[x.shape for x in site.node.outputs]
    )


def _cut(ports: list[Port], *lengths: int) -> list[list[Port]]:
    """Lists of these lengths, and then the rest."""
    remaining = iter(ports)
    return [*(list(islice(remaining, length)) for length in lengths), list(remaining)]


@saved_by("DynamicStitch")
def stitch(site: Site) -> list[Port]:
    indices, data = _cut(site.inputs, len(site.inputs) // 2)
    return site.emit("DynamicStitch", indices, data)


@saved_by("SparseCross")
def sparse_cross(site: Site) -> list[Port]:
    groups = _cut(site.inputs, *[site.attrs["N"]] * 3)
    return site.emit("SparseCross", *groups, internal_type=site.attrs["out_type"], **site.attrs)


@saved_by("SparseCrossV2")
def sparse_cross_with_separator(site: Site) -> list[Port]:
    *inputs, separator = site.inputs
    return site.emit("SparseCrossV2", *_cut(inputs, *[site.attrs["N"]] * 3), separator)


@saved_by("SparseCrossHashed")
def sparse_cross_hashed(site: Site) -> list[Port]:
    groups = _cut(site.inputs[:-3], *[site.attrs["N"]] * 3)
    return site.emit("SparseCrossHashed", *groups, *site.inputs[-3:])


@saved_by("RaggedCross")
def ragged_cross(site: Site) -> list[Port]:
    ragged, sparse = map(site.attrs["input_order"].count, "RS")
    groups = _cut(site.inputs, ragged, ragged, sparse, sparse, sparse)
    return site.emit("RaggedCross", *groups, **site.attrs)


@saved_by("HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2")
def table(site: Site) -> list[Port]:
    """Without a name of its own, TensorFlow's table would go when the op's kernel does."""
    name = f"table{site.writer.function_name}/{site.name}"
    return site.emit(site.node.type, shared_name=name, **site.attrs)


@saved_by("Assert")
def assertion(site: Site) -> list[Port]:
    """TensorFlow's takes one condition, and at least one tensor to show."""
    condition, *data = site.inputs
    if site.node.inputs[0].ndim != 0:
        flat = site.writer.one("Reshape", condition, site.writer.constant([-1]))
        condition = site.writer.one("All", flat, site.writer.constant(0))
    return site.emit("Assert", condition, data or [condition], **site.attrs)


@saved_by("CudnnRNNV3")
def recurrent(site: Site) -> list[Port]:
    require_cudnn_order(site.attrs["rnn_mode"])
    return as_it_is(site)
