"""The back end that `torch.compile(model, backend="thalweg")` finds by its entry point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule

from thalweg._torch import private, whole
from thalweg._torch.decompositions import graph_decompositions
from thalweg._torch.graphs.aliases import ON_STORAGE, with_base
from thalweg._torch.graphs.program import program
from thalweg._torch.graphs.stage import ANY_ORDER

_VISIBLE = "thalweg_visible"

private.trace_recurrent_layers()


def _standing_for(mode: str) -> Callable[..., Any]:
    def layers(*arguments: Any) -> Any:
        return whole.recurrent_layers(mode, *arguments)

    return layers


_RECURRENT = {getattr(torch, mode): _standing_for(mode) for mode in whole.MODES}


def _partition(joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    """What is saved for the backward pass stays as the kernels wrote it."""
    forward, backward = private.partition(joint, inputs, **options)
    results, count = forward.graph.output_node().args[0], options["num_fwd_outputs"]
    forward.graph.output_node().meta[_VISIBLE] = count
    if not any(node.target in ON_STORAGE for node in backward.graph.nodes):
        for node in set(results[count:]).difference(*map(with_base, results[:count])):
            node.meta[ANY_ORDER] = True
    return forward, backward


def _inference(module: GraphModule, inputs: Sequence[Any]) -> Any:
    count = len(module.graph.output_node().args[0])
    return program(module, "an inference graph", visible=count, lasting=private.lasting_inputs())


def _forward(is_trained: Sequence[bool], module: GraphModule, inputs: Sequence[Any]) -> Any:
    frozen = [at for at in private.lasting_inputs() if at < len(is_trained) and not is_trained[at]]
    count = module.graph.output_node().meta[_VISIBLE]
    return program(module, "a forward graph", visible=count, lasting=frozen)


def _backward(module: GraphModule, inputs: Sequence[Any]) -> Any:
    return program(module, "a backward graph")


def backend(module: GraphModule, inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    if options:
        raise ValueError(f"The thalweg back end takes no `{next(iter(options))}`.")
    if any(isinstance(x, torch.Tensor) and x.device.type == "thalweg" for x in inputs):
        # The lazy device records and compiles the ops itself.
        return module.forward
    for node in module.graph.nodes:
        if node.op == "call_function" and not node.kwargs:
            node.target = _RECURRENT.get(node.target, node.target)
    module.recompile()
    is_trained = [getattr(x, "requires_grad", False) for x in inputs]
    return private.with_autograd(
        inference_compiler=_inference,
        fw_compiler=partial(_forward, is_trained),
        bw_compiler=_backward,
        partition_fn=_partition,
        decompositions=graph_decompositions(),
    )(module, inputs)
