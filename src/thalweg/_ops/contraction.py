"""Sums of products: matrix multiplication and einsum. Convolutions use the same primitive."""

from __future__ import annotations

import string
from typing import Any

from thalweg._core import kernel
from thalweg._core.dtypes import NUMBERS
from thalweg._core.errors import invalid
from thalweg._core.quick import quick_form
from thalweg._core.registry import Call, composite, primitive, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, broadcast, differ, product, same, show
from thalweg._core.tensor import Array, Tensor, dims, rank
from thalweg._ops.casting import cast, widen
from thalweg._ops.creation import positions
from thalweg._ops.elementwise import conjugate, dim_of, shape_of, unbroadcast


@primitive("_Contract", types=NUMBERS, cost=2)
def contract_op(a: Array, b: Array, *, left: str, right: str, result: str) -> Any:
    """An einsum of two operands, in which each label occurs once in at least two places."""
    if (left, right, result) == ("ik", "kj", "ij"):
        return a @ b
    size = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [label for label in result if label in left and label in right]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    inner = [label for label in left if label not in result]

    def as_matrices(array: Array, labels: str, *groups: list[str]) -> Array:
        ordered = array.transpose([labels.index(label) for group in groups for label in group])
        return ordered.reshape([product(size[label] for label in group) for group in groups])

    matrices = as_matrices(a, left, batch, rows, inner) @ as_matrices(
        b, right, batch, inner, columns
    )
    labels = batch + rows + columns
    unfolded = matrices.reshape([size[label] for label in labels])
    return unfolded.transpose([labels.index(label) for label in result])


@contract_op.shape
def _contract_shape(a: Tensor, b: Tensor, *, left: str, right: str, result: str) -> Dims:
    size: dict[str, Dim] = {}
    for label, dim in zip(left + right, dims(a) + dims(b), strict=True):
        if size.get(label, UNKNOWN) is UNKNOWN:
            size[label] = dim
        elif differ(size[label], dim):
            raise invalid(
                f"the shapes {show(dims(a))} and {show(dims(b))} are incompatible: "
                f"dimensions {size[label]} and {dim} must be equal."
            )
    return tuple(size[label] for label in result)


@contract_op.lowering
def _lower_contract(
    at: kernel.Element, a: kernel.Operand, b: kernel.Operand, *, left: str, right: str, result: str
) -> kernel.Expr:
    inner = [label for label in left if label not in result]
    axes, point = kernel.new_axes(a.dims[left.index(label)] for label in inner)
    index = dict(zip([*result, *inner], at.index + point, strict=True))
    factors = a([index[label] for label in left]), b([index[label] for label in right])
    return kernel.Reduce(at.dtype, "AddV2", axes, kernel.compute("Mul", *factors))


def contract(a: Tensor, left: str, b: Tensor, right: str, result: str) -> Tensor:
    return cast(contract_op(widen(a), widen(b), left=left, right=right, result=result), a.dtype)


# Labels for axes that an equation leaves unnamed. No equation can use them.
_SPARE_LABELS = "".join(map(chr, range(0x3B1, 0x3B1 + 64)))


def _einsum(operands: list[tuple[Tensor, str]], result: str) -> Tensor:
    """Takes diagonals, sums labels that nothing else needs, and multiplies what is left."""
    prepared = []
    for position, (tensor, labels) in enumerate(operands):
        other, other_labels = operands[1 - position] if len(operands) == 2 else (tensor, "")
        for axis, label in enumerate(labels):
            first = labels.index(label)
            if first < axis:
                if differ(dims(tensor)[first], dims(tensor)[axis]):
                    raise invalid(f"'{label}' has two sizes in the shape {show(dims(tensor))}.")
                diagonal = raw.Equal(positions(dims(tensor), first), positions(dims(tensor), axis))
                tensor = raw.SelectV2(diagonal, tensor, 0)
        dropped = []
        for axis, label in enumerate(labels):
            is_shared = label in other_labels
            is_broadcast = (
                is_shared
                and label in _SPARE_LABELS
                and same(dims(tensor)[axis], 1)
                and not same(dims(other)[other_labels.index(label)], 1)
            )
            if is_broadcast or labels.index(label) < axis or not (is_shared or label in result):
                dropped.append(axis)
        kept = "".join(label for axis, label in enumerate(labels) if axis not in dropped)
        prepared.append((raw.Sum(tensor, dropped) if dropped else tensor, kept))
    if len(prepared) == 2:
        return contract(*prepared[0], *prepared[1], result)
    tensor, labels = prepared[0]
    return raw.Transpose(tensor, [labels.index(label) for label in result])


def _parse(equation: str, inputs: list[Tensor]) -> tuple[list[str], str]:
    """The labels of each input and of the result, with every ellipsis written out."""
    given, arrow, result = equation.partition("->")
    if not arrow or len(inputs) > 2:
        raise invalid(f"'{equation}' needs one or two operands, and '->'. Use tf.einsum.")
    terms = given.split(",")
    allowed = set(string.ascii_letters)
    if len(terms) != len(inputs) or any(set(t.replace("...", "", 1)) - allowed for t in terms):
        raise invalid(f"the equation '{equation}' does not describe {len(inputs)} operands.")
    unnamed = []
    for term, tensor in zip(terms, inputs, strict=True):
        unnamed.append(rank(tensor) - len(term.replace("...", "")))
        if unnamed[-1] < 0 or (unnamed[-1] and "..." not in term):
            raise invalid(f"'{term}' does not label the shape {show(dims(tensor))}.")
    spare = _SPARE_LABELS[: max(unnamed)]
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, unnamed, strict=True)]
    result = result.replace("...", spare, 1)
    if not set(spare) <= set(result) <= set("".join(terms)):
        raise invalid(f"the result of '{equation}' must use labels of the inputs.")
    return terms, result


@composite("Einsum", many="inputs", types=NUMBERS)
def einsum(inputs: list[Tensor], *, equation: str) -> Tensor:
    terms, result = _parse(equation, inputs)
    once = "".join(dict.fromkeys(result))
    total = _einsum(list(zip(inputs, terms, strict=True)), once)
    if once == result:
        return total
    # A label that the result repeats makes a diagonal, as in TensorFlow's own gradients.
    like = raw.Fill([dims(total)[once.index(label)] for label in result], 0)
    return _spread_labels(total, once, like, result)


@einsum.gradient
def _einsum_gradient(call: Call, g: Tensor) -> list[Any]:
    terms, result = _parse(call.attrs["equation"], list(call.inputs))
    unused = iter(sorted(set(string.ascii_letters) - set(call.attrs["equation"])))
    letters = {ord(label): next(unused) for label in result if label in _SPARE_LABELS}
    terms, result = [term.translate(letters) for term in terms], result.translate(letters)
    if (once := "".join(dict.fromkeys(result))) != result:
        g, result = einsum([g], equation=f"{result}->{once}"), once

    def for_input(position: int) -> Tensor:
        own, labels = call.inputs[position], terms[position]
        total, present = g, result
        if len(terms) == 2:
            other, other_labels = conjugate(call.inputs[1 - position]), terms[1 - position]
            # Unnamed axes may broadcast, so they are filled out before they get names.
            if letters:
                other = _broadcast_unnamed(other, other_labels, g, result, set(letters.values()))
            present = "".join(dict.fromkeys(x for x in labels if x in result + other_labels))
            total = einsum([g, other], equation=f"{result},{other_labels}->{present}")
        return _spread_labels(total, present, own, labels)

    return [lambda position=position: for_input(position) for position in range(len(terms))]


def _broadcast_unnamed(x: Tensor, labels: str, g: Tensor, result: str, unnamed: set[str]) -> Tensor:
    sizes = [
        dim_of(g, result.index(label)) if label in unnamed else dim_of(x, axis)
        for axis, label in enumerate(labels)
    ]
    return raw.BroadcastTo(x, sizes)


def _spread_labels(total: Tensor, present: str, like: Tensor, labels: str) -> Tensor:
    """Repeats `total` along the labels that it lacks, and puts repeated ones on a diagonal."""
    firsts = [labels.index(label) for label in present]
    total = raw.Transpose(total, sorted(range(len(present)), key=firsts.__getitem__))
    for axis in range(len(labels)):
        if axis not in firsts:
            total = raw.ExpandDims(total, axis)

    def index_along(axis: int) -> Tensor:
        shape = [-1 if other == axis else 1 for other in range(len(labels))]
        return raw.Reshape(raw.Range(0, dim_of(like, axis), 1), shape)

    for axis, label in enumerate(labels):
        if labels.index(label) < axis:
            on_diagonal = raw.Equal(index_along(axis), index_along(labels.index(label)))
            total = raw.SelectV2(on_diagonal, total, 0)
    full = raw.BroadcastTo(total, raw.BroadcastArgs(shape_of(total), shape_of(like)))
    return unbroadcast(full, like)


@composite("BatchMatMulV2", types=NUMBERS)
def batch_matmul(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    if rank(x) < 2 or rank(y) < 2:
        raise invalid(f"expected matrices, but the shapes are {show(dims(x))} and {show(dims(y))}.")
    batch = _SPARE_LABELS[: len(broadcast(dims(x)[:-2], dims(y)[:-2]))]
    left = batch[len(batch) + 2 - rank(x) :] + ("ki" if adj_x else "ik")
    right = batch[len(batch) + 2 - rank(y) :] + ("jk" if adj_y else "kj")
    operands = [(conjugate(x) if adj_x else x, left), (conjugate(y) if adj_y else y, right)]
    return _einsum(operands, batch + "ij")


@batch_matmul.gradient
def _batch_matmul_gradient(call: Call, g: Tensor) -> list[Any]:
    x, y = call.inputs
    adj_x, adj_y = call.attrs["adj_x"], call.attrs["adj_y"]

    def for_x() -> Tensor:
        if adj_x:
            return unbroadcast(batch_matmul(y, g, adj_x=adj_y, adj_y=True), x)
        return unbroadcast(batch_matmul(g, y, adj_y=not adj_y), x)

    def for_y() -> Tensor:
        if y.ndim == 2 and x.ndim is not None and not adj_x:
            # Weights shared by the whole batch get one product, not one for each entry.
            rows = [raw.Prod(raw.Shape(x)[:-1], 0)]
            flat_x, flat_g = (raw.Reshape(t, [*rows, dim_of(t, -1)]) for t in (x, g))
            pair = (flat_g, flat_x) if adj_y else (flat_x, flat_g)
            return batch_matmul(*pair, adj_x=True)
        if adj_y:
            return unbroadcast(batch_matmul(g, x, adj_x=True, adj_y=adj_x), y)
        return unbroadcast(batch_matmul(x, g, adj_x=not adj_x), y)

    return [for_x, for_y]


@composite("MatMul", types=NUMBERS)
def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    if rank(a) != 2 or rank(b) != 2:
        raise invalid(f"expected matrices, but the shapes are {show(dims(a))} and {show(dims(b))}.")
    return contract(a, "ki" if transpose_a else "ik", b, "jk" if transpose_b else "kj", "ij")


def _of_matrices(a: Array, b: Array) -> Array:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError
    return a @ b


matmul.quick = quick_form(matmul, _of_matrices)


@matmul.gradient
def _matmul_gradient(call: Call, g: Tensor) -> list[Any]:
    flip_a, flip_b = call.attrs["transpose_a"], call.attrs["transpose_b"]

    def for_a() -> Tensor:
        b = conjugate(call.inputs[1])
        if flip_a:
            return matmul(b, g, transpose_a=flip_b, transpose_b=True)
        return matmul(g, b, transpose_b=not flip_b)

    def for_b() -> Tensor:
        a = conjugate(call.inputs[0])
        if flip_b:
            return matmul(g, a, transpose_a=True, transpose_b=flip_a)
        return matmul(a, g, transpose_a=not flip_a)

    return [for_a, for_b]
