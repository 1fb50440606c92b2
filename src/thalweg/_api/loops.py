"""Loops over the first axis: `tf.map_fn`, `tf.scan` and the folds.

`parallel_iterations` and `swap_memory` are hints, and have no effect.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._api.exports import export, export_function
from thalweg._core import nest
from thalweg._core.convert import convert
from thalweg._core.errors import OutOfRangeError
from thalweg._structures.base import Structure
from thalweg._tracing.control_flow import without_gradient
from thalweg._tracing.rows import Piece, Rows, stacked_loop
from thalweg._tracing.specs import TensorSpec, TypeSpec, as_value


def _rows_for(fn: Any, elems: Any) -> Rows:
    if not callable(fn):
        raise TypeError(f"`fn` must be callable, but is {fn!r}.")
    return Rows(elems)


def _as_declared(value: Any, declared: Any) -> Any:
    spec = declared if isinstance(declared, TypeSpec) else TensorSpec(None, declared)
    if isinstance(spec, TensorSpec):
        value = convert(value, hint=spec.dtype)
        if spec.is_compatible_with(value):
            value.set_shape(spec.shape)
            return value
        raise ValueError(f"`fn` returns {value!r}, but `fn_output_signature` is {spec}.")
    return list(map(Piece, spec._pieces(value)))


def _default_signature(elems: Any) -> Any:
    """Ragged or sparse rows are expected to give results of their own kind."""
    leaves = list(map(as_value, nest.flatten(elems)))
    if not any(isinstance(leaf, Structure) for leaf in leaves):
        return None
    return nest.fill(
        elems, (x._row_kind() if isinstance(x, Structure) else x.dtype for x in leaves)
    )


def _stacked(signature: Any, columns: Any) -> Any:
    """Makes ragged and sparse results from their concatenated pieces."""
    if nest.is_nested(signature):
        children = map(_stacked, nest.children(signature), nest.children(columns))
        return nest.like(signature, list(children))
    return signature._from_pieces(columns) if isinstance(columns, list) else columns


@export("map_fn")
def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: Any = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: Any = None,
    fn_output_signature: Any = None,
) -> Any:
    """Stacks the results of `fn` on each row. Only ragged or sparse ones need a signature."""
    rows = _rows_for(fn, elems)
    signature = dtype if fn_output_signature is None else fn_output_signature
    signature = _default_signature(elems) if signature is None else signature
    function = rows.traceable(fn)

    def step(carried: Any, row: Any) -> Any:
        result = function(row)
        if signature is None:
            return (), result
        nest.assert_same_structure(signature, result, check_types=False)
        leaves = map(_as_declared, nest.flatten(result), nest.flatten(signature))
        return (), nest.fill(signature, leaves)

    result = stacked_loop(step, (), rows)[1]
    result = result if signature is None else _stacked(signature, result)
    return result if back_prop else without_gradient(result)


def _accumulate(fn: Any, elems: Any, initializer: Any, *, reverse: bool, keep: bool) -> Any:
    """The last accumulator, and with `keep` all of them. The first row may be the initial one."""
    rows = _rows_for(fn, elems)
    function = rows.traceable(fn)
    if initializer is None and rows.static_count == 0:
        raise OutOfRangeError(None, None, "`elems` is empty, so an `initializer` is needed.")
    first = rows.at(rows.count - 1 if reverse else 0) if initializer is None else initializer

    def step(carried: Any, row: Any) -> Any:
        result = function(carried, row)
        nest.assert_same_structure(carried, result, check_types=False)
        hints = [leaf.dtype for leaf in nest.flatten(carried)]
        result = nest.fill(carried, map(as_value, nest.flatten(result), hints))
        return result, result if keep else ()

    first = nest.map_structure(as_value, first)
    done = (first if keep else ()) if initializer is None else None
    return stacked_loop(step, first, rows, reverse=reverse, first_result=done)


@export("scan")
def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: Any = None,
) -> Any:
    """Stacks every value of `accumulator = fn(accumulator, row)`."""
    result = _accumulate(fn, elems, initializer, reverse=reverse, keep=True)[1]
    return result if back_prop else without_gradient(result)


def _fold(*, reverse: bool) -> Callable[..., Any]:
    def fold(
        fn: Callable[[Any, Any], Any],
        elems: Any,
        initializer: Any = None,
        parallel_iterations: int = 10,
        back_prop: bool = True,
        swap_memory: bool = False,
        name: Any = None,
    ) -> Any:
        """The last value of `accumulator = fn(accumulator, row)`."""
        result = _accumulate(fn, elems, initializer, reverse=reverse, keep=False)[0]
        return result if back_prop else without_gradient(result)

    return fold


export_function(_fold(reverse=False), "foldl")
export_function(_fold(reverse=True), "foldr")
