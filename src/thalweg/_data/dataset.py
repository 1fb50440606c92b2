"""The class `tf.data.Dataset`. The other modules of this package add its transformations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64, variant
from thalweg._core.registry import Op, host, raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor, constant_value, unwrap
from thalweg._data.handle import Handle, HandleSpec
from thalweg._data.iterator import DatasetIterator, NumpyIterator, make_iterator
from thalweg._data.options import Options
from thalweg._data.stage import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from thalweg._tracing.specs import row_shape

_Function = TypeVar("_Function", bound=Callable[..., Any])


@host("DatasetCardinality", types={variant}, returns=int64)
def dataset_cardinality(input_dataset: Tensor) -> Tensor:
    count = unwrap(input_dataset).count
    if math.isnan(count):
        return convert(UNKNOWN_CARDINALITY, int64)
    return convert(count if count <= int64.max else INFINITE_CARDINALITY, int64)


dataset_cardinality.shape(lambda input_dataset: ())


class DatasetV2(Handle):
    """A sequence of elements of one structure, which can be iterated over many times.

    >>> squares = tf.data.Dataset.range(5).map(lambda x: x * x).batch(2)
    >>> [batch.numpy().tolist() for batch in squares]
    [[0, 1], [4, 9], [16]]
    """

    _batch_size: Tensor

    def __init__(self, handle: Tensor, element_spec: Any, inputs: Sequence[DatasetV2] = ()) -> None:
        super().__init__(handle, element_spec)
        self._options: tuple[Options, ...] = sum((dataset._options for dataset in inputs), ())

    def _then(self, op: Op, *inputs: Any, element_spec: Any = ..., **attrs: Any) -> DatasetV2:
        """The dataset that `op` makes of this one. By default its elements are of the same type."""
        spec = self._element_spec if element_spec is ... else element_spec
        return DatasetV2(op(self._handle, *inputs, **attrs), spec, [self])

    @property
    def _type_spec(self) -> DatasetSpec:
        return DatasetSpec(self._element_spec, self._handle.shape if self._handle._dims else ())

    @staticmethod
    def _stacked(datasets: Sequence[DatasetV2]) -> DatasetV2:
        """A list of datasets as one value, which `from_tensor_slices` can take apart again."""
        specs = [dataset._type_spec for dataset in datasets]
        common: Any = functools.reduce(DatasetSpec.most_specific_compatible_type, specs)  # type: ignore[arg-type]
        return DatasetV2(raw.Pack([dataset._handle for dataset in datasets]), common.element_spec)

    def __iter__(self) -> DatasetIterator:
        return DatasetIterator(make_iterator(self._handle), self._element_spec)

    _traced_iterator = __iter__

    def as_numpy_iterator(self) -> NumpyIterator:
        return NumpyIterator(self)

    def cardinality(self) -> Tensor:
        """The number of elements, or `INFINITE_CARDINALITY`, or `UNKNOWN_CARDINALITY`."""
        return dataset_cardinality(self._handle)

    def __len__(self) -> int:
        if not state.context.is_eager:
            raise TypeError("A dataset has no `len()` while it is traced. Use `cardinality()`.")
        count = int(unwrap(self.cardinality()))
        if count == INFINITE_CARDINALITY:
            raise TypeError("The dataset is infinite.")
        if count == UNKNOWN_CARDINALITY:
            raise TypeError("The dataset length is unknown.")
        return count

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Dataset element_spec={self._element_spec}>"

    def options(self) -> Options:
        return functools.reduce(Options.merge, self._options, Options())._frozen()

    def with_options(self, options: Options, name: str | None = None) -> DatasetV2:
        dataset = DatasetV2(self._handle, self._element_spec)
        dataset._options = (self.options().merge(options),)
        return dataset

    def apply(self, transformation_func: Callable[[DatasetV2], DatasetV2]) -> DatasetV2:
        return require_dataset(transformation_func(self), "The result of `transformation_func`")


class DatasetSpec(HandleSpec):
    """The type of a dataset."""

    value_type = DatasetV2

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        super().__init__(element_spec)
        self._dataset_shape = TensorShape(dataset_shape)

    def _serialize(self) -> tuple[Any, ...]:
        return self.element_spec, self._dataset_shape

    def _component_specs(self) -> list[Spec]:
        return [Spec(variant, as_dims(self._dataset_shape))]

    def _batch(self, size: int | None) -> DatasetSpec:
        return DatasetSpec(self.element_spec, TensorShape([size]) + self._dataset_shape)

    def _unbatch(self) -> DatasetSpec:
        return DatasetSpec(self.element_spec, row_shape(self._dataset_shape))


def method(name: str | None = None) -> Callable[[_Function], _Function]:
    """Adds a function to `DatasetV2`: as a static method, unless its first parameter is `self`."""

    def add(function: _Function) -> _Function:
        function.__name__ = name or function.__name__
        function.__qualname__ = f"Dataset.{function.__name__}"
        is_static = function.__code__.co_varnames[0] != "self"
        setattr(DatasetV2, function.__name__, staticmethod(function) if is_static else function)
        return function

    return add


def require_dataset(value: Any, what: str) -> DatasetV2:
    if not isinstance(value, DatasetV2):
        raise TypeError(f"{what} must be a tf.data.Dataset, but is {value!r:.200}.")
    return value


def known_value(argument: Any) -> Any:
    """An integer or boolean argument as a Python value, or None while it is only traced."""
    array = constant_value(convert(argument))
    return None if array is None else array.tolist()
