"""Dilated convolutions. On the CPU TensorFlow has few of them, and none of their gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from thalweg._autodiff.tape import Tape
from thalweg._core.context import entered, state
from thalweg._core.convert import convert
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, spec_of
from thalweg._graphs.export import Site, as_it_is, saved_by
from thalweg._graphs.writer import Port
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import dim_of

_SUFFIXES = {"Conv2D": "", "Conv3D": "V2", "DepthwiseConv2dNative": ""}
_GRADIENTS = {
    f"{name}Backprop{part}{suffix}": (name, position)
    for name, suffix in _SUFFIXES.items()
    for position, part in enumerate(("Input", "Filter"))
}


def _by_blocks(name: str, attrs: dict[str, Any], image: Tensor, filter: Tensor) -> Tensor:
    """Every `rate`th row and column forms an image of its own, which needs no dilation."""
    rates, pads, crops = attrs["dilations"][1:-1], [], []
    for axis, rate in enumerate(rates, 1):
        reach = (dim_of(filter, axis - 1) - 1) * rate if attrs["padding"] == "SAME" else 0
        before, after = reach // 2, reach - reach // 2
        if attrs["padding"] == "EXPLICIT":
            before, after = attrs["explicit_paddings"][2 * axis : 2 * axis + 2]
        extra = -(dim_of(image, axis) + before + after) % rate
        pads.append([before, after + extra])
        crops.append([0, extra])
    blocks = raw.SpaceToBatchND(image, rates, pads)
    result = getattr(raw, name)(blocks, filter, strides=attrs["strides"], padding="VALID")
    return raw.BatchToSpaceND(result, rates, crops)


def _gradient(op: str, attrs: dict[str, Any], *inputs: Tensor) -> Tensor:
    (name, position), operands = _GRADIENTS[op], list(inputs[:2])
    operands[position] = raw.Fill(inputs[position], zeros((), inputs[2].dtype))
    operands[position].set_shape([None] * len(attrs["dilations"]))
    tape = Tape()
    tape.watch(operands[position])
    with entered(state.context, (tape,)):
        result = _by_blocks(name, attrs, *operands)
    return convert(tape.gradients([result], [inputs[2]], [operands[position]])[0])


def _in_place_of(site: Site, function: Callable[..., Tensor]) -> Sequence[Port]:
    specs = [spec_of(x)._replace(value=x._value) for x in site.node.inputs]
    graph = Graph.trace(site.name, lambda *inputs: [function(*inputs)], specs)
    return site.emit("Identity", *site.owner.inner(site.writer).graph(graph, site.inputs))


@saved_by(*_SUFFIXES, *_GRADIENTS)
def convolution(site: Site) -> Sequence[Port]:
    op, attrs = site.node.type, site.attrs
    is_plain = set(attrs["strides"]) == {1} and attrs.get("data_format", "C").endswith("C")
    has_ranks = all(x.ndim is not None for x in site.node.inputs)
    if max(attrs.get("dilations", [1])) == 1 or not (is_plain and has_ranks):
        return as_it_is(site)
    if op in _GRADIENTS:
        return _in_place_of(site, partial(_gradient, op, attrs))
    return _in_place_of(site, partial(_by_blocks, op, attrs))
