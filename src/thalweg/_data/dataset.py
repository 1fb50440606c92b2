"""`tf.data.Dataset`, as Python generators over eager tensors.

Elements are made when they are asked for, so `prefetch` and `num_parallel_calls` change nothing.
"""

from __future__ import annotations

import builtins
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from thalweg._core import dtypes, nest
from thalweg._core.convert import convert
from thalweg._core.errors import NotBuiltError, invalid, refuse
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import EagerTensor, Tensor, constant_value, unwrap, wrap
from thalweg._data.iterator import DatasetIterator, Handle, make_iterator, specs_of
from thalweg._runtime import seeds
from thalweg._tracing.function import function
from thalweg._tracing.specs import TensorSpec, components, with_components

AUTOTUNE = -1
INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2

Elements = Callable[[], Iterator[Any]]
# A number of elements: an int, infinity, or NaN if it is not known.
Count = Any


def _element(value: Any) -> Any:
    """Tuples and mappings are structure, but a list is the data of one tensor."""
    if isinstance(value, tuple | Mapping):
        return nest.like(value, list(map(_element, nest.children(value))))
    return None if value is None else convert(value)


def _now(tensor: Tensor) -> Any:
    """A tensor's elements. A traced one has them only if it is a constant."""
    value = constant_value(tensor)
    if value is None:
        raise NotBuiltError("A dataset made from traced tensors")
    return value


def _integer(value: Any) -> Count:
    """An argument as an int, or NaN while it is only traced."""
    array = constant_value(convert(value, hint=dtypes.int64))
    return math.nan if array is None else int(array)


def _map_specs(change: Callable[[TensorShape], Any], element_spec: Any) -> Any:
    return nest.map_structure(lambda x: x and TensorSpec(change(x.shape), x.dtype), element_spec)


def _arguments(element: Any) -> tuple[Any, ...]:
    return element if type(element) is tuple else (element,)


def _rows(element: Any) -> Iterator[Any]:
    tensors = components(element)
    for rows in zip(*(builtins.range(len(_now(x))) for x in tensors), strict=True):
        slices = [EagerTensor(_now(x)[rows[0], ...], x.dtype) for x in tensors]
        yield with_components(element, slices)


def _stacked(*tensors: Any) -> Tensor | None:
    if tensors[0] is None:
        return None
    shapes = {tensor._dims for tensor in tensors}
    if len(shapes) > 1:
        raise invalid(f"Cannot batch tensors with different shapes: {sorted(shapes)}.")
    return EagerTensor(np.stack([tensor._value for tensor in tensors]), tensors[0].dtype)


class _DatasetType(type):
    def __getattr__(cls, name: str) -> Any:
        raise (
            AttributeError(name)
            if name.startswith("_")
            else NotBuiltError(f"tf.data.Dataset.{name}")
        )


class DatasetV2(Handle, metaclass=_DatasetType):
    """A sequence of elements of one structure, which can be iterated over many times."""

    def __init__(self, elements: Elements, element_spec: Any, count: Count = math.nan) -> None:
        super().__init__(wrap(elements), element_spec)
        self._count = count

    def __getattr__(self, name: str) -> Any:
        return getattr(type(self), name)

    def _elements(self) -> Iterator[Any]:
        if not isinstance(self._handle, EagerTensor):
            raise NotBuiltError("Transforming a dataset that is an argument of a tf.function")
        return iter(unwrap(self._handle)())

    def _with_components(self, components: Iterator[Tensor]) -> Any:
        other = super()._with_components(components)
        other._count = math.nan
        return other

    def __iter__(self) -> DatasetIterator:
        return DatasetIterator(make_iterator(self._handle), self._element_spec)

    _traced_iterator = __iter__

    def as_numpy_iterator(self) -> Iterator[Any]:
        return (nest.map_structure(lambda x: x if x is None else x.numpy(), e) for e in self)

    def cardinality(self) -> Tensor:
        if math.isfinite(self._count):
            return convert(self._count, dtypes.int64)
        special = UNKNOWN_CARDINALITY if math.isnan(self._count) else INFINITE_CARDINALITY
        return convert(special, dtypes.int64)

    def __len__(self) -> int:
        if not math.isfinite(self._count):
            raise TypeError(
                f"The dataset's length is {'unknown' if math.isnan(self._count) else 'infinite'}."
            )
        return int(self._count)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Dataset element_spec={self._element_spec}>"

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> DatasetV2:
        element = _element(tensors)

        def elements() -> Iterator[Any]:
            yield with_components(
                element, [EagerTensor(_now(x), x.dtype) for x in components(element)]
            )

        return DatasetV2(elements, specs_of(element), 1)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> DatasetV2:
        element = _element(tensors)
        shapes = [tensor.shape for tensor in components(element)]
        if any(shape.rank == 0 for shape in shapes):
            raise ValueError("Only a tensor of rank 1 or more can be sliced.")
        lengths = {shape[0] for shape in shapes} - {None}
        if len(lengths) > 1:
            raise ValueError(f"The tensors must have one length, but have shapes {shapes}.")
        specs = _map_specs(lambda shape: shape[1:], specs_of(element))
        return DatasetV2(lambda: _rows(element), specs, lengths.pop() if lengths else math.nan)

    @staticmethod
    def range(*args: Any, output_type: Any = dtypes.int64, name: str | None = None) -> DatasetV2:
        bounds, dtype = list(map(_integer, args)), dtypes.as_dtype(output_type)
        count = math.nan if math.isnan(sum(bounds)) else len(builtins.range(*bounds))

        def elements() -> Iterator[Tensor]:
            return (convert(number, dtype) for number in builtins.range(*bounds))

        return DatasetV2(elements, TensorSpec((), dtype), count)

    @staticmethod
    def from_generator(
        generator: Callable[..., Any],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> DatasetV2:
        refuse("from_generator", output_types=output_types, output_shapes=output_shapes)
        if output_signature is None:
            raise TypeError("from_generator needs an `output_signature`.")

        def conformed(value: Any, spec: Any) -> Any:
            if nest.is_nested(spec):
                pairs = zip(nest.children(value), nest.children(spec), strict=True)
                return nest.like(spec, list(itertools.starmap(conformed, pairs)))
            if not isinstance(spec, TensorSpec):
                return None
            return raw.EnsureShape(convert(value, spec.dtype), shape=spec.shape)

        def elements() -> Iterator[Any]:
            given = [_now(convert(argument))[()] for argument in args or ()]
            return (conformed(value, output_signature) for value in generator(*given))

        specs = nest.map_structure(
            lambda x: x if isinstance(x, TensorSpec) else None, output_signature
        )
        return DatasetV2(elements, specs)

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> DatasetV2:
        structure = datasets if datasets is not None else args[0] if len(args) == 1 else args
        parts = nest.flatten(structure)

        def elements() -> Iterator[Any]:
            for group in zip(*(part._elements() for part in parts), strict=False):
                yield nest.fill(structure, iter(group))

        specs = nest.fill(structure, (part.element_spec for part in parts))
        counts = [part._count for part in parts]
        return DatasetV2(elements, specs, math.nan if math.isnan(sum(counts)) else min(counts))

    def _traced(self, python_function: Callable[..., Any], finish: Callable[[Any], Any]) -> Any:
        from thalweg._tracing.autograph.conversion import converted

        def call(*arguments: Any) -> Any:
            return finish(converted(python_function)(*arguments))

        specs = _arguments(self._element_spec)
        return function(call, autograph=False).get_concrete_function(*specs)

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> DatasetV2:
        traced = self._traced(map_func, lambda x: _element(tuple(x) if isinstance(x, list) else x))

        def elements() -> Iterator[Any]:
            return (traced._run(components(element)) for element in self._elements())

        return DatasetV2(elements, specs_of(traced.structured_outputs), self._count)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> DatasetV2:
        traced = self._traced(predicate, lambda keeps: convert(keeps, dtypes.bool_))

        def elements() -> Iterator[Any]:
            return (element for element in self._elements() if traced._run(components(element)))

        return DatasetV2(elements, self._element_spec)

    def flat_map(self, map_func: Callable[..., Any], name: str | None = None) -> DatasetV2:
        """The function is traced to learn the elements' structure, and then run eagerly."""
        example = self._traced(map_func, lambda dataset: dataset).structured_outputs
        if not isinstance(example, DatasetV2):
            raise TypeError(f"`map_func` must return a Dataset, but returned {example!r}.")

        def elements() -> Iterator[Any]:
            for element in self._elements():
                yield from map_func(*_arguments(element))._elements()

        return DatasetV2(elements, example.element_spec)

    def concatenate(self, dataset: DatasetV2, name: str | None = None) -> DatasetV2:
        def common(first: Any, second: Any) -> Any:
            if (first and first.dtype) is not (second and second.dtype):
                raise TypeError(f"Cannot concatenate elements of {first} and of {second}.")
            return first and TensorSpec(
                first.shape.most_specific_compatible_shape(second.shape), first.dtype
            )

        specs = nest.map_structure(common, self._element_spec, dataset.element_spec)
        count = self._count + dataset._count
        return DatasetV2(
            lambda: itertools.chain(self._elements(), dataset._elements()), specs, count
        )

    def batch(
        self,
        batch_size: Any,
        drop_remainder: bool = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> DatasetV2:
        size = _integer(batch_size)
        if size < 1:
            raise invalid(f"`batch_size` must be positive, but is {size}.")

        def elements() -> Iterator[Any]:
            source = self._elements()
            while group := list(itertools.islice(source, size)):
                if len(group) == size or not drop_remainder:
                    yield nest.fill(group[0], map(_stacked, *map(nest.flatten, group)))

        length = size if drop_remainder and math.isfinite(size) else None
        count = self._count
        if math.isfinite(count):
            count = (count + (0 if drop_remainder else size - 1)) // size
        batched = DatasetV2(
            elements, _map_specs(TensorShape([length]).concatenate, self._element_spec), count
        )
        batched._batch_size = convert(batch_size, hint=dtypes.int64)  # type: ignore[attr-defined]
        return batched

    def unbatch(self, name: str | None = None) -> DatasetV2:
        specs = _map_specs(lambda shape: shape[1:], self._element_spec)
        return DatasetV2(lambda: itertools.chain.from_iterable(map(_rows, self._elements())), specs)

    def shuffle(
        self,
        buffer_size: Any,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> DatasetV2:
        size = _integer(buffer_size)
        if size < 1 and size != UNKNOWN_CARDINALITY:
            raise invalid(f"`buffer_size` must be positive, but is {size}.")
        entropy, passes = seeds.seed_pair(seed), itertools.count()

        def elements() -> Iterator[Any]:
            epoch = 0 if reshuffle_each_iteration is False else next(passes)
            generator = np.random.default_rng([*entropy, epoch])
            source = self._elements()
            buffer = list(itertools.islice(source, size if size > 0 else None))
            while buffer:
                at = generator.integers(len(buffer))
                buffer[at], buffer[-1] = buffer[-1], buffer[at]
                yield buffer.pop()
                buffer.extend(itertools.islice(source, 1))

        return DatasetV2(elements, self._element_spec, self._count)

    def repeat(self, count: Any = None, name: str | None = None) -> DatasetV2:
        times = math.inf if count is None or _integer(count) < 0 else _integer(count)

        def elements() -> Iterator[Any]:
            done, is_empty = 0, False
            while done < times and not is_empty:
                done, is_empty = done + 1, True
                for element in self._elements():
                    is_empty = False
                    yield element

        return DatasetV2(
            elements, self._element_spec, self._count and times and self._count * times
        )

    def _sliced(self, start: int, stop: int | None, step: int, count: Count) -> DatasetV2:
        return DatasetV2(
            lambda: itertools.islice(self._elements(), start, stop, step), self._element_spec, count
        )

    def take(self, count: Any, name: str | None = None) -> DatasetV2:
        most = _integer(count)
        return self if most < 0 else self._sliced(0, most, 1, most and min(self._count, most))

    def skip(self, count: Any, name: str | None = None) -> DatasetV2:
        first = _integer(count)
        return (
            self.take(0) if first < 0 else self._sliced(first, None, 1, max(self._count - first, 0))
        )

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> DatasetV2:
        step, first = _integer(num_shards), _integer(index)
        if first < 0 or first >= step:
            raise invalid(f"`index` must be in [0, {step}), but is {first}.")
        count = (
            (self._count - first + step - 1) // step if math.isfinite(self._count) else self._count
        )
        return self._sliced(first, None, step, count)

    def cache(self, filename: str = "", name: str | None = None) -> DatasetV2:
        refuse("Dataset.cache", filename=filename or None)
        complete: list[list[Any]] = []

        def first_pass() -> Iterator[Any]:
            seen = []
            for element in self._elements():
                seen.append(element)
                yield element
            complete.append(seen)

        return DatasetV2(
            lambda: iter(complete[0]) if complete else first_pass(), self._element_spec, self._count
        )

    def prefetch(self, buffer_size: Any, name: str | None = None) -> DatasetV2:
        return self

    def with_options(self, options: Any, name: str | None = None) -> DatasetV2:
        return self

    def apply(self, transformation_func: Callable[[DatasetV2], DatasetV2]) -> DatasetV2:
        return transformation_func(self)
