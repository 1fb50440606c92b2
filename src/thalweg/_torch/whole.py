"""Ops that the bridge adds to PyTorch, so that a layer reaches its rule in one piece."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from thalweg._core.tensor import EagerTensor
from thalweg._torch import cells, private
from thalweg._torch.crossing import DTYPES, array_of, tensor_over
from thalweg._torch.lowering.table import RULES

MODES = tuple(cells.CELLS)
ops = torch.ops.thalweg
library = torch.library.Library("thalweg", "DEF")


def _on_cpu(name: str, *arguments: Any) -> Any:
    """The op has no kernel but its rule."""

    def crossed(x: Any) -> Any:
        return EagerTensor(array_of(x), DTYPES[x.dtype]) if isinstance(x, Tensor) else x

    results = RULES[name].function(*private.map_leaves(crossed, arguments))
    return private.map_leaves(lambda x: tensor_over(x._value.copy()), results)


def _declare(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """Decorates the function that gives the shapes of the op's results."""
    name = f"thalweg::{library.define(signature)}"
    library.impl(name, partial(_on_cpu, name), "CPU")
    return torch.library.register_fake(name, lib=library)


@_declare("chosen(Tensor key, SymInt[] shape, Scalar share) -> Tensor")
def _chosen(key: Tensor, shape: Sequence[int], share: float) -> Tensor:
    """A mask that is true at about that share of its places."""
    return key.new_empty(shape, dtype=torch.bool)


@_declare(
    "max_pool_backward(Tensor g, Tensor x, int[] window, int[] stride, int[] padding, "
    "int[] dilation, bool ceil_mode) -> Tensor"
)
def _max_pool_gradient(g: Tensor, x: Tensor, *settings: Any) -> Tensor:
    return torch.empty_like(x)


@_declare(
    "recurrence(str mode, Tensor from_inputs, Tensor matrix, Tensor bias, Tensor[] start)"
    " -> Tensor[]"
)
def _recurrence(mode: str, from_inputs: Tensor, matrix: Any, bias: Any, start: Any) -> Any:
    """Each state at every step, and then the gates, which only the gradient reads."""
    count = len(start) + 4 * (mode in ("lstm", "gru"))
    return [from_inputs.new_empty(from_inputs.shape[0], *start[0].shape) for _ in range(count)]


@_declare(
    "recurrence_backward(str mode, Tensor matrix, Tensor[] g, Tensor[] start, Tensor[] made)"
    " -> Tensor[]"
)
def _recurrence_gradients(mode: str, matrix: Tensor, g: Any, start: Any, made: Any) -> Any:
    """Those of the starting states, and of the products with the input and with the state."""
    shape = (*g[0].shape[:2], matrix.shape[0])
    for_products = [matrix.new_empty(shape) for _ in range(1 + (mode == "gru"))]
    return [*(matrix.new_empty(state.shape) for state in start), *for_products]


def _save(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    ctx.mode, from_inputs, matrix, bias, start = inputs
    ctx.count = len(start)
    ctx.mark_non_differentiable(*output[len(start) :])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(from_inputs, matrix, bias, *start, *output)


def _step_by_step(mode: str, g: list[Tensor], *inputs: Tensor) -> tuple[Any, ...]:
    """Gradients that have gradients themselves, which those of the compiled loop do not."""
    # One input may follow from another, so each gets a view that only this layer reads.
    own = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
    found = torch.autograd.grad(cells.unrolled(mode, *own), own, g, create_graph=True)
    return None, *found[:3], list(found[3:])


def _differentiate(ctx: Any, upstream: list[Tensor | None]) -> tuple[Any, ...]:
    from_inputs, matrix, bias, *saved = ctx.saved_tensors
    start, made = saved[: ctx.count], saved[ctx.count :]
    g = [torch.zeros_like(made[0]) if each is None else each for each in upstream[: ctx.count]]
    if torch.is_grad_enabled():
        return _step_by_step(ctx.mode, g, from_inputs, matrix, bias, *start)
    found = ops.recurrence_backward(ctx.mode, matrix, g, start, made)
    for_state = found[-1].flatten(0, 1)
    earlier = torch.cat([start[0][None], made[0][:-1]]).flatten(0, 1)
    return None, found[ctx.count], for_state.t() @ earlier, for_state.sum(0), found[: ctx.count]


torch.library.register_autograd(
    "thalweg::recurrence", _differentiate, setup_context=_save, lib=library
)


def _one_direction(
    mode: str, x: Tensor, start: list[Tensor], weights: Sequence[Tensor], is_reversed: bool
) -> tuple[Tensor, list[Tensor]]:
    input_matrix, matrix, *biases = weights
    input_bias, bias = biases or [matrix.new_zeros(matrix.shape[0])] * 2
    from_inputs = functional.linear(x.flip(0) if is_reversed else x, input_matrix) + input_bias
    states = ops.recurrence(mode, from_inputs, matrix, bias, start)[: len(start)]
    return states[0].flip(0) if is_reversed else states[0], [each[-1] for each in states]


def recurrent_layers(mode: str, *arguments: Any) -> tuple[Tensor, ...]:
    """Takes the place of `torch.lstm` and its kin, which PyTorch would write out step by step."""
    x, hidden, weights, has_biases, layers, dropout, is_training, is_both, batch_first = arguments
    initial = list(hidden) if mode == "lstm" else [hidden]
    # A packed sequence comes with the sizes of its batches, and a projection with a matrix more.
    is_packed = not isinstance(has_biases, bool)
    if is_packed or len(weights) != (2 + 2 * has_biases) * layers * (1 + is_both):
        packet = getattr(torch.ops.aten, mode)
        return (packet.data if is_packed else packet.input).decompose(*arguments)
    x, count, finals = x.transpose(0, 1) if batch_first else x, 2 + 2 * has_biases, []
    for layer in range(layers):
        if layer:
            x = functional.dropout(x, dropout, is_training)
        outputs = []
        for direction in range(1 + is_both):
            cell = layer * (1 + is_both) + direction
            start, own = [each[cell] for each in initial], weights[cell * count :][:count]
            output, final = _one_direction(mode, x, start, own, bool(direction))
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))
