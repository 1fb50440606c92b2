"""Loops that visit the rows of a structure of tensors, and collect a result for each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._core import dtypes, nest
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor, spec_of
from thalweg._ops.elementwise import dim_of
from thalweg._tracing.control_flow import settled_body, trace_loop
from thalweg._tracing.specs import as_value, components, with_components
from thalweg._tracing.tensor_array import TensorArray

Step = Callable[[Any, Any], tuple[Any, Any]]


class Piece:
    """A step's result that is concatenated with the other steps', where a tensor is stacked."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


def row_count(value: Any) -> Any:
    if isinstance(value, Tensor):
        return dim_of(value, 0)
    if value.shape[0] is not None:
        return value.shape[0]
    count = value.nrows() if hasattr(value, "nrows") else value.dense_shape[0]
    return raw.Cast(count, DstT=dtypes.int32)


class Rows:
    """Dense, ragged or sparse tensors whose first dimensions agree."""

    def __init__(self, elems: Any) -> None:
        self._structure = elems
        self.leaves = list(map(as_value, nest.flatten(elems)))
        if not self.leaves or any(leaf.shape.rank == 0 for leaf in self.leaves):
            raise ValueError("`elems` must hold tensors that have at least one dimension.")
        sizes = {leaf.shape[0] for leaf in self.leaves} - {None}
        if len(sizes) > 1:
            raise ValueError(f"The first dimensions of `elems` must be equal, but are {sizes}.")
        counts = list(map(row_count, self.leaves))
        self.static_count: int | None = next(iter(sizes), None)
        self.count = counts[0] if self.static_count is None else self.static_count
        for count in counts:
            if isinstance(count, Tensor) and count is not self.count:
                raw.Assert(raw.Equal(count, self.count), ["`elems` differ in their first sizes."])

    def traceable(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if state.context.is_eager:
            return function
        from thalweg._tracing.autograph.conversion import converted

        return converted(function)

    def at(self, index: Any) -> Any:
        return nest.fill(self._structure, (_row(leaf, index) for leaf in self.leaves))

    def reader(self, *, traced: bool) -> Callable[[Any], Any]:
        """Like `at`, but the gradient of all the rows together is one tensor, not one for each."""

        def leaf_reader(leaf: Any) -> Callable[[Any], Any]:
            if not isinstance(leaf, Tensor):
                return lambda index: _row(leaf, index)
            if traced:
                return TensorArray(leaf.dtype, self.count).unstack(leaf).read
            return raw.Unpack(leaf, num=self.count).__getitem__

        readers = list(map(leaf_reader, self.leaves))
        return lambda index: nest.fill(self._structure, (read(index) for read in readers))


def _row(value: Any, index: Any) -> Any:
    if not hasattr(value, "dense_shape"):
        return value[index]
    kept = raw.Where(raw.Equal(value.indices[:, 0], raw.Cast(index, DstT=dtypes.int64)))[:, 0]
    indices, values = (raw.GatherV2(part, kept, 0) for part in (value.indices, value.values))
    return type(value)(indices[:, 1:], values, value.dense_shape[1:])


def _tensors(result: Any) -> list[Tensor]:
    return [x.tensor if isinstance(x, Piece) else convert(x) for x in nest.flatten(result)]


def stacked_loop(
    step: Step, carried: Any, rows: Rows, *, reverse: bool = False, first_result: Any = None
) -> tuple[Any, Any]:
    """Repeats `carried, result = step(carried, row)`. Gives the last `carried` and all results.

    With a `first_result`, the row that would be visited first counts as done.
    """
    if not state.context.is_eager or rows.count == 0:
        return _traced_loop(step, carried, rows, reverse, first_result)
    read = rows.reader(traced=False)
    results = [] if first_result is None else [first_result]
    for index in range(rows.count)[:: -1 if reverse else 1][len(results) :]:
        carried, result = step(carried, read(index))
        results.append(result)

    def join(*column: Any) -> Tensor:
        tensors = _tensors(column)
        if isinstance(column[0], Piece):
            return raw.ConcatV2(tensors, 0)
        if len({tensor._dims for tensor in tensors}) > 1:
            raise invalid("the rows' results differ in shape. Ask for a tf.RaggedTensorSpec.")
        return raw.Pack(tensors)

    return carried, nest.map_structure(join, *results[:: -1 if reverse else 1], check_types=False)


def _traced_loop(step: Step, carried: Any, rows: Rows, reverse: bool, first_result: Any) -> Any:
    """`step` is traced first, since its results decide which arrays the loop must carry."""
    read = rows.reader(traced=True)
    variables = [convert(int(first_result is not None)), *components(carried)]
    template: list[Any] = []

    def position(trips: Any) -> Any:
        return rows.count - 1 - trips if reverse else trips

    def traced_step(trips: Tensor, *tensors: Tensor) -> list[Tensor]:
        new, result = step(with_components(carried, tensors), read(position(trips)))
        template[:] = [result]
        return [trips + 1, *components(new), *_tensors(result)]

    names = ["The accumulator"] * len(variables)
    graph = settled_body(traced_step, list(map(spec_of, variables)), names)
    kinds = nest.flatten(template[0])
    arrays = []
    for kind, like in zip(kinds, graph.outputs[len(variables) :], strict=True):
        shape = TensorShape([None]) + like.shape[1:] if isinstance(kind, Piece) else like.shape
        arrays.append(TensorArray(like.dtype, rows.count, element_shape=shape, infer_shape=False))

    def written(targets: list[TensorArray], trips: Any, values: list[Tensor]) -> list[TensorArray]:
        pairs = zip(targets, values, strict=True)
        return [array.write(position(trips), value) for array, value in pairs]

    def body(tensors: list[Tensor], targets: list[TensorArray]) -> list[Any]:
        outputs = graph.replay([*tensors, *graph.captured])
        return [outputs[: len(tensors)], written(targets, tensors[0], outputs[len(tensors) :])]

    if first_result is not None:
        arrays = written(arrays, 0, _tensors(first_result))
    invariants = [parameter.shape for parameter in graph.parameters]
    final, arrays = trace_loop(
        lambda tensors, _: tensors[0] < rows.count,
        body,
        [variables, arrays],
        [invariants, None],
        ["The accumulator", "The results"],
    )
    pairs = zip(kinds, arrays, strict=True)
    joined = [array.concat() if isinstance(kind, Piece) else array.stack() for kind, array in pairs]
    for kind, whole in zip(kinds, joined, strict=True):
        if isinstance(kind, Piece) and None not in (kind.tensor.shape[0], rows.static_count):
            whole.set_shape(TensorShape(kind.tensor.shape[0] * rows.static_count) + whole.shape[1:])
    return with_components(carried, final[1:]), nest.fill(template[0], iter(joined))
