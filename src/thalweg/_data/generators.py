"""`Dataset.from_generator`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._core import errors, nest
from thalweg._core.convert import convert
from thalweg._core.errors import OpError, invalid
from thalweg._core.tensor import EagerTensor, Tensor
from thalweg._data.dataset import DatasetV2, method
from thalweg._data.stage import Element, Items, Run, Stage, attempt, dataset_op
from thalweg._data.structure import leaves_like
from thalweg._tracing.specs import CompositeTensor, TensorSpec, TypeSpec, type_spec_from_value

_ERROR_CLASSES: dict[type[Exception], type[OpError]] = {
    ValueError: errors.InvalidArgumentError,
    TypeError: errors.InvalidArgumentError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
    Exception: errors.UnknownError,
}


def _as_op_error(exception: Exception) -> OpError:
    if isinstance(exception, OpError):
        return exception
    kind = next(kind for base, kind in _ERROR_CLASSES.items() if isinstance(exception, base))
    error = kind(None, None, f"the generator raised {type(exception).__name__}: {exception}")
    error.__cause__ = exception
    return error


def _conformed(value: Any, spec: Any) -> list[Tensor]:
    if spec is None and value is None:
        return []
    if getattr(spec, "value_type", None) is Tensor:
        tensor = convert(value, spec.dtype)
        if spec.shape.is_compatible_with(tensor.shape):
            return [tensor]
        value = tensor
    elif isinstance(value, CompositeTensor) and spec is not None and spec.is_compatible_with(value):
        return value._components()
    raise TypeError(f"{type_spec_from_value(value)} where {spec} was expected.")


@dataset_op("GeneratorDataset", many="arguments")
def generator_dataset(
    arguments: list[EagerTensor], *, generator: Callable[..., Any], signature: Any
) -> Stage:
    specs = nest.flatten(signature)

    def element(value: Any) -> Element:
        try:
            leaves = leaves_like(signature, value, "it")
            return [tensor for tensors in map(_conformed, leaves, specs) for tensor in tensors]
        except (TypeError, ValueError, OverflowError) as error:
            raise invalid(f"`generator` yielded an element that does not fit: {error}") from None

    def items(run: Run) -> Items:
        try:
            for value in generator(*(argument.numpy() for argument in arguments)):
                yield attempt(element, value)
        except Exception as exception:
            yield _as_op_error(exception)

    return Stage(items)


@method()
def from_generator(
    generator: Callable[..., Any],
    output_types: Any = None,
    output_shapes: Any = None,
    args: Any = None,
    output_signature: Any = None,
    name: str | None = None,
) -> DatasetV2:
    """The values of `generator(*args)`, which is called anew for each pass."""
    if not callable(generator):
        raise TypeError("`generator` must be callable: pass the function, not what it returns.")
    if (output_signature is None) == (output_types is None):
        raise TypeError("Give either `output_signature` or `output_types`.")
    if output_signature is None:
        types = nest.flatten(output_types)
        shapes = [None] * len(types)
        if output_shapes is not None:
            shapes = leaves_like(output_types, output_shapes, "`output_shapes`")
        output_signature = nest.fill(output_types, map(TensorSpec, shapes, types))
    elif output_shapes is not None:
        raise TypeError("`output_shapes` cannot be used together with `output_signature`.")
    for spec in nest.flatten(output_signature):
        if not isinstance(spec, TypeSpec | None):
            raise TypeError(f"`output_signature` must hold only TypeSpecs, but holds {spec!r}.")
    arguments = [] if args is None else list(args)
    handle = generator_dataset(arguments, generator=generator, signature=output_signature)
    return DatasetV2(handle, output_signature)
