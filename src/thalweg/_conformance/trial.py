"""Runs one case on a device and in NumPy, and gives the verdict."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

import thalweg as tf
from thalweg._conformance.case import Case
from thalweg._conformance.host import HOST_OPS
from thalweg._conformance.inputs import positive
from thalweg._conformance.tolerances import first_difference
from thalweg._core.dtypes import INEXACT, DType
from thalweg._core.graph import Graph, subgraphs
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Array, Tensor

Verdict = Literal["passed", "failed", "fell back"]
Results = dict[str, Array]


class Outcome(NamedTuple):
    """
    Args:
        is_excused: The case fell back, but holds an op that is known to stay on the host.
    """

    verdict: Verdict
    detail: str = ""
    is_excused: bool = False

    @property
    def is_acceptable(self) -> bool:
        return self.verdict == "passed" or self.is_excused


class _Arguments(NamedTuple):
    """For each dtype of a case, the inputs and the gradients to feed to the inexact results."""

    inputs: list[list[Any]]
    upstream: list[list[Any]]


@contextmanager
def _reference() -> Iterator[None]:
    with tf.options(compile="never"), tf.device("CPU"):
        yield


@contextmanager
def _full_precision() -> Iterator[None]:
    config = tf.config.experimental
    was_enabled = config.tensor_float_32_execution_enabled()
    config.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        config.enable_tensor_float_32_execution(was_enabled)


@contextmanager
def _soft_placement(is_on: bool) -> Iterator[None]:
    was_on = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(is_on)
    try:
        yield
    finally:
        tf.config.set_soft_device_placement(was_on)


def _inexact(tensors: list[Any]) -> list[Any]:
    return [tensor for tensor in tensors if tensor.dtype in INEXACT]


def _tensors(case: Case, arrays: list[Array]) -> list[Any]:
    pairs = zip(case.row.inputs, arrays, strict=True)
    return [tf.Variable(array) if each.is_variable else tf.constant(array) for each, array in pairs]


def _draw(case: Case, call: int) -> _Arguments:
    random = np.random.default_rng([zlib.crc32(case.name.encode()), call])
    arguments = _Arguments([], [])
    for dtype in case.dtypes:
        arrays = [each.array(random, dtype, call) for each in case.row.inputs]
        results = []
        if case.row.gradient and dtype in INEXACT:
            with _reference():
                results = _inexact(tf.nest.flatten(case.row.function(*_tensors(case, arrays))))
        arguments.inputs.append(arrays)
        arguments.upstream.append([positive(*y.shape).array(random, y.dtype, 0) for y in results])
    return arguments


def _evaluate(case: Case, dtype: DType, inputs: list[Any], upstream: list[Any]) -> dict[str, Any]:
    sources = _inexact(inputs) if upstream else []
    with tf.GradientTape() as tape:
        tape.watch(sources)
        results = tf.nest.flatten(case.row.function(*inputs))
    named = {f"result {at}": result for at, result in enumerate(results)}
    if sources:
        gradients = tape.gradient(_inexact(results), sources, upstream)
        named |= {f"gradient {at}": g for at, g in enumerate(gradients) if g is not None}
    return {f"{dtype.name} {name}": tf.convert_to_tensor(x) for name, x in named.items()}


def _covering_spec(*tensors: Any) -> Any:
    if not isinstance(tensors[0], Tensor):
        return tensors[0]
    shape = reduce(TensorShape.most_specific_compatible_shape, (x.shape for x in tensors))
    return tf.TensorSpec(shape, tensors[0].dtype)


def _placed(case: Case, arguments: _Arguments) -> _Arguments:
    inputs = [_tensors(case, arrays) for arrays in arguments.inputs]
    return _Arguments(inputs, tf.nest.map_structure(tf.constant, arguments.upstream))


def _trace(case: Case, calls: list[_Arguments]) -> Any:
    """One concrete function that fits all the calls."""

    def all_dtypes(inputs: list[list[Any]], upstream: list[list[Any]]) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for arguments in zip(case.dtypes, inputs, upstream, strict=True):
            named |= _evaluate(case, *arguments)
        return named

    function = tf.function(all_dtypes, jit_compile=True, autograph=False)
    return function.get_concrete_function(*tf.nest.map_structure(_covering_spec, *calls))


def make_calls(case: Case, calls: list[_Arguments]) -> list[Results]:
    """Makes each call on the current device."""
    placed = [_placed(case, arguments) for arguments in calls]
    traced = _trace(case, placed)
    results = []
    for inputs, upstream in placed:
        named = traced(inputs, upstream)
        variables = [x for x in tf.nest.flatten(inputs) if isinstance(x, tf.Variable)]
        named |= {f"{x.dtype.name} variable {at}": x for at, x in enumerate(variables)}
        results.append({name: np.asarray(x.numpy()) for name, x in named.items()})
    return results


def draw_calls(case: Case) -> list[_Arguments]:
    first = _draw(case, 0)
    if not any(isinstance(size, tuple) for each in case.row.inputs for size in each.shape):
        return [first]
    # Sizes become symbolic at the second call, and the third gives that code other sizes.
    return [first, _draw(case, 1), first]


def traced_graph(case: Case) -> Graph:
    with _reference():
        return _trace(case, [_placed(case, arguments) for arguments in draw_calls(case)]).graph


def _op_names(graph: Graph) -> set[str]:
    inner = (_op_names(each) for node in graph.live_nodes for each in subgraphs(node._attrs))
    return {node.type for node in graph.live_nodes}.union(*inner)


def holds_host_op(case: Case) -> bool:
    return not _op_names(traced_graph(case)).isdisjoint(HOST_OPS)


def _differences(case: Case, found: list[Results], expected: list[Results]) -> Iterator[str]:
    for call, (ours, theirs) in enumerate(zip(found, expected, strict=True), 1):
        for name in sorted(theirs, key=lambda name: "gradient" in name):
            precision = "scaled" if "gradient" in name else case.row.precision
            difference = first_difference(ours[name], theirs[name], precision, case.row.slack)
            if difference:
                where = f" of call {call}" if len(expected) > 1 else ""
                yield f"{name}{where}: {difference}"


def run_case(case: Case, device: str) -> Outcome:
    """Soft placement is off unless the case holds a host op, so an op that falls back is named."""
    side, may_fall_back, before = "the reference", False, tf.statistics()["fallbacks"]
    try:
        calls = draw_calls(case)
        with _reference():
            expected = make_calls(case, calls)
        side, may_fall_back = device, holds_host_op(case)
        with _full_precision(), _soft_placement(may_fall_back), tf.device(device):
            found = make_calls(case, calls)
    except Exception as error:
        if not may_fall_back and tf.statistics()["fallbacks"] > before:
            return Outcome("fell back", str(error))
        return Outcome("failed", f"{side} raised {type(error).__name__}: {error}")
    difference = next(_differences(case, found, expected), None)
    if difference:
        return Outcome("failed", difference)
    if fallbacks := tf.statistics()["fallbacks"] - before:
        return Outcome("fell back", f"ops that ran on the CPU: {fallbacks}", may_fall_back)
    return Outcome("passed")
