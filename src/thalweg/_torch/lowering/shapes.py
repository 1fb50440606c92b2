"""What rules share. A size is an int, or a scalar tensor of int64 if it varies between calls.

PyTorch puts an image's channels first, and the kernels want them last. So a convolution's result
is a transpose, which later rules look through and pass on, until the next convolution undoes it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from thalweg._autodiff.tape import Tape, or_zeros
from thalweg._core.context import entered, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, int64
from thalweg._core.errors import NotStatic
from thalweg._core.registry import known, raw
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import SymbolicTensor, Tensor, constant_value, dims, rank
from thalweg._ops.casting import cast
from thalweg._torch.crossing import Order, inverse

Size = Any


def size(x: Tensor, axis: int) -> Size:
    length = dims(x)[axis]
    return raw.Shape(x, out_type=int64)[axis] if length is UNKNOWN else length


def sizes(x: Tensor) -> list[Size]:
    return [size(x, axis) for axis in range(rank(x))]


def fixed(number: Any) -> Any:
    """For a rule that needs Python's own number. Its graph is then traced for each shape."""
    if isinstance(number, Tensor):
        raise NotStatic
    return number


def is_exactly(value: Any, number: float) -> bool:
    """Whether a size or a scalar is sure to be `number`."""
    if isinstance(value, Tensor):
        value = constant_value(value) if value._dims == () else None
    return value is not None and bool(value == number)


def as_tensor(value: Any, dtype: DType) -> Tensor:
    if isinstance(value, Tensor):
        return cast(value, dtype)
    with np.errstate(all="ignore"):
        return convert(np.array(value).astype(dtype._numpy))


def at_most(first: Size, second: Size) -> Size:
    is_plain = isinstance(first, int) and isinstance(second, int)
    return min(first, second) if is_plain else raw.Minimum(first, second)


def at_least(first: Size, second: Size) -> Size:
    return -at_most(-first, -second)


def counting(length: Size) -> Tensor:
    return raw.Range(convert(0, int64), length, 1)


def along(vector: Tensor, axis: int, count: int) -> Tensor:
    """A vector as one of `count` axes, ready to broadcast."""
    return reshaped(vector, [size(vector, 0) if each == axis else 1 for each in range(count)])


def as_vector(x: Tensor) -> Tensor:
    """PyTorch lets a scalar have an axis."""
    return x if rank(x) else raw.Reshape(x, (1,))


def has_shape(x: Tensor, shape: Sequence[Size]) -> bool:
    return not any(isinstance(each, Tensor) for each in shape) and tuple(shape) == dims(x)


def reshaped(x: Tensor, shape: Sequence[Size]) -> Tensor:
    if has_shape(x, shape):
        return x
    varying = [at for at, each in enumerate(shape) if isinstance(each, Tensor)]
    if len(varying) == 1 and all(isinstance(each, Tensor) or each > 0 for each in shape):
        # The compiler then knows how the new size follows from the old ones.
        shape = [-1 if at in varying else each for at, each in enumerate(shape)]
    return raw.Reshape(x, list(shape))


def broadcast(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return x if has_shape(x, shape) else raw.BroadcastTo(x, list(shape))


def narrowed(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    if is_exactly(start, 0) and has_shape(x, [*dims(x)[:axis], length, *dims(x)[axis + 1 :]]):
        return x
    starts = [start if each == axis else 0 for each in range(rank(x))]
    lengths = [length if each == axis else -1 for each in range(rank(x))]
    return raw.Slice(x, convert(starts, int64), lengths)


def untransposed(x: Tensor) -> tuple[Tensor, Order]:
    """A tensor and an order of axes, of which `x` is the transpose."""
    if isinstance(x, SymbolicTensor) and x._node is not None and x.op._op is raw.Transpose:
        return x.op.inputs[0], known(x.op.inputs[1])
    return x, tuple(range(rank(x)))


def transposed(x: Tensor, order: Iterable[int]) -> Tensor:
    source, earlier = untransposed(x)
    joined = [earlier[axis] for axis in order]
    return source if joined == sorted(joined) else raw.Transpose(source, joined)


def moved(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(rank(x)))
    order.insert(target % rank(x), order.pop(source))
    return transposed(x, order)


def channels_last(x: Tensor) -> Tensor:
    return moved(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return moved(x, -1, 1)


def is_image(x: Any) -> bool:
    """Whether `x` is computed with its channels last."""
    if not isinstance(x, Tensor) or rank(x) < 3:
        return False
    return inverse(untransposed(x)[1]) == (0, *range(2, rank(x)), 1)


def pullback(function: Callable[..., Tensor], g: Tensor, *inputs: Tensor) -> list[Tensor]:
    """The gradient of each input, by the engine's own rules. What is not needed is never run."""
    tape, watched = Tape(), list(map(raw.Identity, inputs))
    for tensor in watched:
        tape.watch(tensor)
    with entered(state.context, (tape,)):
        result = function(*watched)
    return or_zeros(tape.gradients([result], [cast(g, result.dtype)], watched), watched)
