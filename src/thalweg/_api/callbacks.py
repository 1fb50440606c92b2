"""`tf.py_function` and `tf.numpy_function`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from thalweg._api.exports import export
from thalweg._autodiff.custom import custom_gradient
from thalweg._autodiff.tape import Tape, is_differentiable, or_zeros
from thalweg._core import dtypes, errors
from thalweg._core.context import entered, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Spec, Tensor, spec_of, unwrap, wrap
from thalweg._ops import callbacks
from thalweg._tracing.specs import TensorSpec, TypeSpec, as_value, components, with_components

_ERROR_CLASSES: dict[Any, type[errors.OpError]] = {
    StopIteration: errors.OutOfRangeError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
    ValueError | TypeError: errors.InvalidArgumentError,
    Exception: errors.UnknownError,
}


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _results_of(func: Callable[..., Any], arguments: Sequence[Any], count: int) -> list[Any]:
    """Python's exceptions leave a callback as the errors of an op."""
    try:
        returned = func(*arguments)
    except errors.OpError:
        raise
    except Exception as error:
        kind = next(new for old, new in _ERROR_CLASSES.items() if isinstance(error, old))
        raise kind(None, None, f"{type(error).__name__}: {error}") from error
    results = _as_list(returned) if count else []
    if count == 1 and len(results) != 1:
        return [returned]
    if len(results) != count:
        raise errors.invalid(f"{func!r} returns {len(results)} values, but `Tout` has {count}.")
    return results


def _as_declared(value: Any, dtype: DType) -> Tensor:
    tensor = convert(value, None if hasattr(value, "dtype") else dtype)
    if tensor.dtype is not dtype:
        raise errors.invalid(f"the function returns {tensor.dtype.name}, but `Tout` is {dtype!r}.")
    return tensor


def _like_declaration(results: Sequence[Any], Tout: Any) -> Any:
    return (list(results) or None) if isinstance(Tout, list | tuple) else results[0]


def _decorator(call: Callable[..., Any], func: Any, Tout: Any, **options: Any) -> Any:
    if Tout is None:
        raise TypeError("`Tout` is required: give the dtypes of the function's results.")
    if func is None:
        return functools.partial(call, Tout=Tout, **options)
    return functools.wraps(func)(lambda *inp: call(func, inp, Tout, **options))


def _differentiable_call(run: callbacks.Callback, inputs: list[Tensor], specs: list[Spec]) -> Any:
    """The callback runs once, and hands its tape on to the callback for its gradient."""
    needs = list(map(is_differentiable, inputs))
    if not any(needs) or not specs:
        return callbacks.eager_py_func(inputs, token=run, Tout=tuple(specs))

    def record(tensors: list[Tensor]) -> list[Tensor]:
        tape, sources = Tape(), list(map(raw.Identity, tensors))
        for source in sources:
            tape.watch(source)
        with entered(state.context, (tape,)):
            outputs = run(sources)
        return [wrap((tape, outputs, list(compress(sources, needs)))), *outputs]

    def pull_back(tensors: list[Tensor]) -> list[Tensor]:
        tape, outputs, sources = unwrap(tensors[0])
        found = tape.gradients(outputs, tensors[1 : 1 + len(outputs)], sources)
        return list(map(convert, or_zeros(found, sources)))

    def forward(*tensors: Tensor) -> Any:
        declared = (Spec(dtypes.variant, ()), *specs)
        recording, *outputs = callbacks.eager_py_func(tensors, token=record, Tout=declared)

        def backward(*seeds: Tensor) -> list[Tensor | None]:
            # With the inputs, a second derivative is refused rather than taken for zero.
            arguments = [recording, *seeds, *tensors]
            declared = tuple(map(spec_of, compress(tensors, needs)))
            found = iter(callbacks.eager_py_func(arguments, token=pull_back, Tout=declared))
            return [next(found) if is_needed else None for is_needed in needs]

        return outputs, backward

    return custom_gradient(forward)(*inputs)


@export("py_function")
def py_function(func: Any = None, inp: Any = None, Tout: Any = None, name: Any = None) -> Any:
    """Runs `func` eagerly each time that the graph runs. Without `inp`, it is a decorator."""
    if func is None or inp is None or Tout is None:
        return _decorator(py_function, func, Tout)
    specs = [x if isinstance(x, TypeSpec) else TensorSpec(None, x) for x in _as_list(Tout)]
    arguments = list(map(as_value, inp))

    def run(tensors: list[Tensor]) -> list[Tensor]:
        results = _results_of(func, with_components(arguments, tensors), len(specs))
        for at, (result, spec) in enumerate(zip(results, specs, strict=True)):
            if isinstance(spec, TensorSpec):
                results[at] = result = _as_declared(result, spec.dtype)
            if not spec.is_compatible_with(result):
                raise errors.invalid(f"the function returns {result!r}, but `Tout` is {spec}.")
        return components(results)

    if state.context.is_eager:
        outputs = iter(run(components(arguments)))
    else:
        parts = [part for spec in specs for part in spec._component_specs()]
        outputs = iter(_differentiable_call(run, components(arguments), parts))
    return _like_declaration([spec._from_components(outputs) for spec in specs], Tout)


def _as_array(value: Any) -> Any:
    """A single string is plain bytes."""
    tensor: Any = convert(value)
    return tensor.numpy() if tensor.dtype is dtypes.string else np.array(value)


@export("numpy_function")
def numpy_function(
    func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: Any = None
) -> Any:
    """Like `py_function`, but `func` takes and gives NumPy arrays, and there is no gradient."""
    if func is None or inp is None or Tout is None:
        return _decorator(numpy_function, func, Tout, stateful=stateful)
    types = list(map(as_dtype, _as_list(Tout)))

    def run(tensors: list[Any]) -> list[Tensor]:
        results = _results_of(func, list(map(_as_array, tensors)), len(types))
        return list(map(_as_declared, results, types))

    if state.context.is_eager:
        # As in TensorFlow, no dtype is imposed on the arguments or the results here.
        results = _results_of(func, list(map(_as_array, inp)), len(types))
        return _like_declaration(list(map(convert, results)), Tout)
    op = callbacks.py_func if stateful else callbacks.py_func_stateless
    return _like_declaration(op(inp, token=run, Tout=tuple(Spec(x, None) for x in types)), Tout)
