"""Turns a program from `torch.export` into a SavedModel."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from thalweg._core.errors import NotStatic
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._models.options import SaveOptions
from thalweg._models.saving import save
from thalweg._state.module import Module
from thalweg._state.variables import Variable
from thalweg._torch import private, whole
from thalweg._torch.crossing import array_of
from thalweg._torch.decompositions import graph_decompositions
from thalweg._torch.graphs.translation import (
    Translation,
    example,
    is_bookkeeping,
    refusal,
    spec_for,
)
from thalweg._torch.lowering.shapes import as_tensor
from thalweg._torch.lowering.table import rule_for
from thalweg._tracing.function import function
from thalweg._tracing.specs import TensorSpec


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    usual = torch.export.default_decompositions().materialize()
    table = {op: f for op, f in usual.items() if rule_for(op) is None} | graph_decompositions()
    for mode in whole.MODES:
        table[getattr(torch.ops.aten, mode).input] = partial(whole.recurrent_layers, mode)
    return program.run_decompositions(table)


def _needed(results: list[Any]) -> list[Node]:
    """The nodes behind the results, in order. This leaves out assertions."""
    found = {node for node in results if isinstance(node, Node)}
    nodes = list(next(iter(found)).graph.nodes) if found else []
    for node in reversed(nodes):
        if node in found:
            found.update(node.all_input_nodes)
    return [node for node in nodes if node in found]


def _check(nodes: list[Node]) -> None:
    for node in nodes:
        if node.op != "placeholder" and not is_bookkeeping(node) and (reason := refusal(node)):
            raise NotImplementedError(f"{node.target} cannot be exported, because {reason}.")


def _names(program: ExportedProgram) -> list[str]:
    """A result in a dictionary or a named tuple keeps its name."""
    structure = program.call_spec.out_spec
    paths = private.paths(private.rebuilt(list(range(structure.num_leaves)), structure))
    keys = [[getattr(key, "key", getattr(key, "name", None)) for key in path] for path in paths]
    names = [
        "_".join(map(str, path)) if path and None not in path else f"output_{at}"
        for at, path in enumerate(keys)
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Two results would be called `{repeated[0]}`. Give one another key.")
    return names


def _variables(program: ExportedProgram, needed: Collection[Node]) -> dict[Node, Variable]:
    """Tied weights get one variable."""
    stored, shared, found = program.state_dict | program.constants, {}, {}
    parameters = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(parameters, program.graph_signature.input_specs, strict=True):
        if spec.kind is not InputKind.USER_INPUT and node in needed:
            weight = stored[spec.target]
            key = weight.data_ptr(), weight.dtype, weight.shape, weight.stride()
            if key not in shared:
                value = array_of(weight.cpu())
                shared[key] = Variable(value, trainable=weight.requires_grad, name=spec.target)
            found[node] = shared[key]
    return found


def export(program: ExportedProgram, folder: str | os.PathLike[str]) -> None:
    """Writes a SavedModel whose signature `serving_default` does what `program` does.

    The inputs keep their names, and a dynamic dimension becomes an unknown one.
    """
    if not isinstance(program, ExportedProgram):
        raise TypeError(
            f"`program` must come from torch.export.export, but is a {type(program).__name__}."
        )
    program = _decomposed(program)
    signature, graph = program.graph_signature, program.graph
    for spec in signature.output_specs:
        if spec.kind is not OutputKind.USER_OUTPUT:
            raise NotImplementedError(
                f"A program that writes to `{spec.target}` cannot be exported. Call model.eval()."
            )
    results = dict(zip(_names(program), graph.output_node().args[0], strict=True))
    results = {name: node for name, node in results.items() if isinstance(node, Node)}
    nodes = _needed(list(results.values()))
    _check(nodes)

    variables = _variables(program, set(nodes))
    parameters = zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True)
    given = (node for node, spec in parameters if spec.kind is InputKind.USER_INPUT)
    arguments = [node for node in given if isinstance(example(node), torch.Tensor | torch.SymInt)]

    def forward(*inputs: Tensor) -> dict[str, Tensor]:
        weights = {node: variable.read_value() for node, variable in variables.items()}
        translation = Translation(dict(zip(arguments, inputs, strict=True)) | weights)
        for node in nodes:
            try:
                translation.apply([node])
            except NotStatic:
                raise NotImplementedError(
                    f"{node.target} cannot be exported with these dynamic dimensions."
                ) from None
        return {name: as_tensor(translation[x], spec_for(x).dtype) for name, x in results.items()}

    specs = [
        TensorSpec(TensorShape(spec_for(x).dims), spec_for(x).dtype, x.name) for x in arguments
    ]
    root: Any = Module()
    root.weights = list({id(variable): variable for variable in variables.values()}.values())
    root.__call__ = serve = function(forward, input_signature=specs, autograph=False)
    save(root, folder, serve, SaveOptions())
