"""The gradients that TensorFlow's graphs hold as ops of their own."""

from __future__ import annotations

from typing import Any

from thalweg._core.dtypes import FLOATS, INDICES, INEXACT, REALS, int64
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import Dim, axis_index, exact, merge, product
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.arguments import as_stored
from thalweg._ops.casting import cast
from thalweg._ops.checks import require, require_in_range
from thalweg._ops.creation import positions
from thalweg._ops.elementwise import conjugate, reshape_like
from thalweg._ops.index_math import aligned, count_to, length, take


def _by_rule(forward: str, value: Tensor, g: Tensor) -> Tensor:
    """For a rule that reads only the op's input, or only its result. `value` is that one."""
    merge(dims(g), dims(value), "the shapes of the gradient and of the values")
    op = getattr(raw, forward)
    (gradient,) = op.gradient_rule(Call(op, [value], {}, [value]), g)
    return gradient() if callable(gradient) else gradient


def _of_result(name: str, forward: str, *, conjugates: bool) -> None:
    """The rule conjugates a complex `y`. For some ops, TensorFlow's graph has done so already."""

    @composite(name, types=INEXACT)
    def op(y: Tensor, dy: Tensor) -> Tensor:
        return _by_rule(forward, y if conjugates else conjugate(y), dy)


def _of_activation(name: str, types: Any) -> None:
    @composite(f"{name}Grad", types=types)
    def op(gradients: Tensor, features: Tensor) -> Tensor:
        return _by_rule(name, features, gradients)


_of_result("SigmoidGrad", "Sigmoid", conjugates=False)
_of_result("TanhGrad", "Tanh", conjugates=False)
_of_result("SqrtGrad", "Sqrt", conjugates=True)
_of_result("ReciprocalGrad", "Reciprocal", conjugates=True)
_of_result("InvGrad", "Reciprocal", conjugates=True)
for _name in ("Relu", "Relu6"):
    _of_activation(_name, REALS)
for _name in ("Elu", "Selu", "Softplus", "Softsign"):
    _of_activation(_name, FLOATS)


@composite("RsqrtGrad", types=INEXACT)
def rsqrt_gradient(y: Tensor, dy: Tensor) -> Tensor:
    return -0.5 * dy * conjugate(y * y * y)


@composite("LeakyReluGrad", types=FLOATS)
def leaky_relu_gradient(gradients: Tensor, features: Tensor, *, alpha: float = 0.2) -> Tensor:
    return raw.SelectV2(features > 0, gradients, gradients * as_stored(alpha))


@composite("CholeskyGrad", types=FLOATS)
def cholesky_gradient(factor: Tensor, grad: Tensor) -> Tensor:
    lower = [raw.MatrixBandPart(matrix, -1, 0) for matrix in (factor, grad)]
    return _by_rule("Cholesky", *lower)


@composite(
    "ConcatOffset",
    many="shape",
    types=INDICES,
    static=("concat_dim",),
    count=lambda attrs: attrs["N"],
)
def concat_offsets(concat_dim: Dim, shape: list[Tensor], *, N: int) -> list[Tensor]:
    """Where each of the tensors with these shapes starts in their concatenation."""
    shapes = raw.Pack(shape)
    axis = axis_index(concat_dim, exact(dims(shapes)[1]))
    is_joined = raw.Equal(positions(dims(shapes), 1), axis)
    require(
        is_joined | raw.Equal(shapes, shape[0]),
        lambda: f"the shapes may differ only along axis {axis}.",
    )
    return list(
        raw.Unpack(raw.SelectV2(is_joined, raw.Cumsum(shapes, 0, exclusive=True), 0), num=N)
    )


concat_offsets.shape(lambda concat_dim, shape, N: [dims(each) for each in shape])


@composite("MaxPoolGradWithArgmax", types=FLOATS, own={"argmax": INDICES})
def to_maxima(
    input: Tensor,
    grad: Tensor,
    argmax: Tensor,
    *,
    include_batch_in_index: bool = False,
    **window: Any,
) -> Tensor:
    """`argmax` says all that the window's attributes would."""
    shape = dims(input)
    merge(dims(grad), dims(argmax), "the shapes of `grad` and `argmax`")
    require_in_range("argmax", argmax, product(shape if include_batch_in_index else shape[1:]))
    places = cast(argmax, int64)
    if not include_batch_in_index:
        places += positions(dims(argmax), 0, int64) * product(shape[1:])
    return reshape_like(raw.UnsortedSegmentSum(grad, places, product(shape)), input)


@to_maxima.gradient
def _from_maxima(call: Call, g: Tensor) -> list[Tensor | None]:
    argmax = call.inputs[2]
    places = cast(argmax, int64)
    if not call.attrs["include_batch_in_index"]:
        image_size = product(length(g, axis) for axis in (1, 2, 3))
        places += aligned(count_to(length(argmax)), argmax) * image_size
    return [None, take(raw.Reshape(g, [-1]), places)]
