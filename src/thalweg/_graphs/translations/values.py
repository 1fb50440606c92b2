"""Constants, placeholders, and the ops that only pass a value on."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from thalweg._core.context import state
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import invalid
from thalweg._core.memory import copy_of
from thalweg._core.registry import MAX_STATIC_ELEMENTS, raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Array, EagerTensor, Tensor
from thalweg._formats.tensors import check_size
from thalweg._graphs.definitions import Step
from thalweg._graphs.evaluation import Run
from thalweg._graphs.operations import translates
from thalweg._graphs.resources import Ref
from thalweg._ops.creation import zeros
from thalweg._ops.handles import least_sizes


@translates("Const")
def constant(*, value: Array, run: Run, step: Step) -> Tensor:
    dtype = as_dtype(value.dtype)
    if value.size <= MAX_STATIC_ELEMENTS:
        return state.context.constant(np.array(value), dtype)
    if not any(value.strides):
        return raw.Fill(value.shape, EagerTensor(np.array(value.flat[0], value.dtype), dtype))
    # As a captured tensor it gets a device's form, which every trace then shares.
    tensor = run.resources.shared(step, lambda: EagerTensor(copy_of(value), dtype))
    step.attrs["value"] = tensor._value
    return tensor


@translates("Placeholder", "PlaceholderV2")
def placeholder(*, dtype: DType, shape: TensorShape, step: Step) -> None:
    raise invalid(
        f"You must feed a value for the placeholder {step.name!r}, with dtype {dtype.name} and "
        f"shape {shape}."
    )


@translates("PlaceholderWithDefault")
def default(input: Tensor, *, shape: TensorShape) -> Tensor:
    return input


@translates("Identity")
def identity(input: Any, *, run: Run) -> Any:
    """TensorFlow's snapshot of a version 1 variable shares its memory, and so sees later writes."""
    if not isinstance(input, Ref):
        return input
    if not input.is_snapshot:
        return Ref(input.handle, is_snapshot=True)
    run.check_set(input)
    return input.read()


@translates("RefIdentity", "Snapshot", "GuaranteeConst", "DeepCopy")
def same(input: Any) -> Any:
    return input


@translates("NoOp", "ControlTrigger", "DisableCopyOnRead")
def nothing(*inputs: Any) -> None:
    return None


@translates("FakeParam")
def unused(*, dtype: DType, shape: TensorShape) -> Tensor:
    sizes = least_sizes(shape)
    check_size(sizes, dtype, "A FakeParam")
    return zeros(tuple(sizes), dtype)


@translates("DynamicStitch", "ParallelDynamicStitch")
def stitch(indices: list[Tensor], data: list[Tensor]) -> Tensor:
    return raw.DynamicStitch([*indices, *data])


@translates("SparseCross")
def sparse_cross(*parts: list[Tensor], N: int, out_type: DType, **hashing: Any) -> Any:
    return raw.SparseCross([*chain(*parts)], N=N, out_type=out_type, **hashing)


@translates("SparseCrossV2")
def sparse_cross_with_separator(*parts: Any, N: int) -> Any:
    return raw.SparseCrossV2([*chain(*parts[:-1])], parts[-1], N=N)


@translates("RaggedCross")
def ragged_cross(
    *parts: list[Tensor], out_values_type: DType, out_row_splits_type: DType, **options: Any
) -> Any:
    types = {"out_values_type": out_values_type, "out_row_splits_type": out_row_splits_type}
    return raw.RaggedCross([*chain(*parts)], **types, **options)
