"""`tf.lookup`. A table is made once, even inside a traced function, and keeps its entries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._api.compat_text import path_to_str
from thalweg._api.exports import export
from thalweg._core.context import eagerly
from thalweg._core.convert import convert, first_tensor
from thalweg._core.dtypes import DType, as_dtype, int64, string
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import EagerTensor, Tensor, constant_value, unwrap
from thalweg._ops.tables import LINE_NUMBER, WHOLE_LINE
from thalweg._state.resources import TrackableResource
from thalweg._state.trackable import Trackable, catch_up
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.sparse import SparseTensor


def _lifted(value: Any, dtype: Any = None) -> Tensor:
    """A tensor that outlives the trace that made it, if its value is known by then."""
    dtype = dtype and as_dtype(dtype)
    if first_tensor(value) is None:
        with eagerly():
            return convert(value, dtype)
    tensor = convert(value, dtype)
    array = constant_value(tensor)
    return tensor if array is None else EagerTensor(array, tensor.dtype)


def _initialize(op: Any, handle: Tensor, *inputs: Tensor, **attrs: Any) -> None:
    """Fills the table at once if that is possible, and otherwise whenever the graph runs."""
    if all(isinstance(tensor, EagerTensor) for tensor in inputs):
        with eagerly():
            op(handle, *inputs, **attrs)
    else:
        op(handle, *inputs, **attrs)


class _Typed(Trackable):
    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        self._key_dtype = as_dtype(key_dtype)
        self._value_dtype = as_dtype(value_dtype)

    @property
    def key_dtype(self) -> DType:
        return self._key_dtype

    @property
    def value_dtype(self) -> DType:
        return self._value_dtype

    def _check_fits(self, table: _Typed) -> None:
        ours, theirs = ((x.key_dtype.name, x.value_dtype.name) for x in (self, table))
        if ours != theirs:
            raise TypeError(f"The initializer has the dtypes {ours}, but the table has {theirs}.")


@export("lookup.KeyValueTensorInitializer")
class KeyValueTensorInitializer(_Typed):
    def __init__(
        self,
        keys: Any,
        values: Any,
        key_dtype: Any = None,
        value_dtype: Any = None,
        name: Any = None,
    ) -> None:
        self._keys, self._values = _lifted(keys, key_dtype), _lifted(values, value_dtype)
        super().__init__(self._keys.dtype, self._values.dtype)

    def initialize(self, table: Any) -> None:
        self._check_fits(table)
        _initialize(raw.LookupTableImportV2, table.resource_handle, self._keys, self._values)


@export("lookup.TextFileIndex")
class TextFileIndex:
    """What a key or value may be, besides one column of a line."""

    LINE_NUMBER = LINE_NUMBER
    WHOLE_LINE = WHOLE_LINE


def _check_index(part: str, index: int, dtype: DType) -> None:
    if index < WHOLE_LINE:
        raise ValueError(f"`{part}_index` must be a column or a TextFileIndex, but is {index}.")
    if index == LINE_NUMBER and dtype is not int64:
        raise ValueError(f"`{part}_dtype` must be int64 for LINE_NUMBER, but is {dtype.name}.")
    if index == WHOLE_LINE and not (dtype.is_integer or dtype is string):
        raise ValueError(
            f"`{part}_dtype` is {dtype.name}, but a WHOLE_LINE is a string or integer."
        )


@export("lookup.TextFileInitializer")
class TextFileInitializer(_Typed):
    """Takes one entry from each line of a file."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: Any = None,
        value_index_offset: int = 0,
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        if first_tensor(filename) is None and not filename:
            raise ValueError("tf.lookup.TextFileInitializer needs a `filename`.")
        if vocab_size is not None and vocab_size <= 0:
            raise ValueError(f"`vocab_size` must be positive, but is {vocab_size}.")
        _check_index("key", key_index, self.key_dtype)
        _check_index("value", value_index, self.value_dtype)
        self._filename = _lifted(path_to_str(filename), string)
        self._attrs = {
            "key_index": key_index,
            "value_index": value_index,
            "vocab_size": vocab_size or -1,
            "delimiter": delimiter,
            "offset": value_index_offset,
        }

    def initialize(self, table: Any) -> None:
        self._check_fits(table)
        op = raw.InitializeTableFromTextFileV2
        _initialize(op, table.resource_handle, self._filename, **self._attrs)


class _Table(_Typed, TrackableResource):
    resource_handle: Tensor
    name: str
    _default_value: Tensor
    _key_shape = _value_shape = TensorShape([])

    def size(self, name: Any = None) -> Tensor:
        return raw.LookupTableSizeV2(self.resource_handle)

    def lookup(self, keys: Any, name: Any = None) -> Any:
        """Sparse or ragged keys give values of the same kind."""
        return self._each(keys, lambda dense: self._find(dense, self._default_value))

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)

    def _keys(self, keys: Any) -> Tensor:
        tensor = convert(keys, hint=self.key_dtype)
        if tensor.dtype is not self.key_dtype:
            raise TypeError(f"The table's keys are {self.key_dtype.name}, not {tensor.dtype.name}.")
        return tensor

    def _each(self, keys: Any, find: Callable[[Tensor], Tensor]) -> Any:
        if isinstance(keys, RaggedTensor | SparseTensor):
            return keys.with_values(self._each(keys.values, find))
        return find(self._keys(keys))

    def _find(self, keys: Tensor, default: Tensor) -> Tensor:
        values = raw.LookupTableFindV2(self.resource_handle, keys, default)
        if keys.ndim is not None:
            values.set_shape(keys.shape[: keys.ndim - len(self._key_shape)] + self._value_shape)
        return values


class _ExportableTable(_Table):
    def export(self, name: Any = None) -> tuple[Tensor, Tensor]:
        """All the keys and all the values, in the order in which they were first added."""
        keys, values = raw.LookupTableExportV2(
            self.resource_handle, Tkeys=self.key_dtype, Tvalues=self.value_dtype
        )
        keys.set_shape([None, *self._key_shape])
        values.set_shape([None, *self._value_shape])
        return keys, values


@export("lookup.StaticHashTable")
class StaticHashTable(_ExportableTable):
    """A table that is filled once.

    >>> entries = tf.lookup.KeyValueTensorInitializer(["ebb", "flow"], [1, 2])
    >>> tf.lookup.StaticHashTable(entries, -1)[tf.constant(["flow", "silt"])].numpy().tolist()
    [2, -1]
    """

    def __init__(
        self,
        initializer: Any,
        default_value: Any,
        name: Any = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(initializer.key_dtype, initializer.value_dtype)
        self.name = name or "hash_table"
        self._default_value = _lifted(default_value, self.value_dtype)
        if self._default_value.ndim:
            raise ValueError(f"`default_value` must be a scalar, not {self._default_value.shape}.")
        with eagerly():
            self.resource_handle = raw.HashTableV2(
                key_dtype=self.key_dtype, value_dtype=self.value_dtype
            )
        initializer.initialize(self)

    @property
    def default_value(self) -> Tensor:
        return self._default_value


@export("lookup.StaticVocabularyTable")
class StaticVocabularyTable(_Table):
    """Gives a key that is not in the vocabulary one of the ids that follow it, by its hash."""

    def __init__(
        self,
        initializer: Any,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: Any = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        if num_oov_buckets <= 0:
            raise ValueError(
                "`num_oov_buckets` must be positive. Without any, use StaticHashTable."
            )
        stored = initializer.key_dtype if initializer else None
        super().__init__(lookup_key_dtype or stored or string, int64)
        if not (self.key_dtype.is_integer or self.key_dtype is string):
            raise TypeError(f"The keys must be integers or strings, not {self.key_dtype.name}.")
        if initializer is None:
            initializer = KeyValueTensorInitializer([], [], self._stored_dtype, int64)
        if (initializer.key_dtype, initializer.value_dtype) != (self._stored_dtype, int64):
            raise TypeError(
                f"The initializer must map {self._stored_dtype.name} to int64, but maps "
                f"{initializer.key_dtype.name} to {initializer.value_dtype.name}."
            )
        self.name = name or "string_to_index"
        self._num_oov_buckets = num_oov_buckets
        self._table = self._track_trackable(StaticHashTable(initializer, -1), "_table")
        self.resource_handle = self._table.resource_handle

    @property
    def _stored_dtype(self) -> DType:
        return int64 if self.key_dtype.is_integer else string

    def size(self, name: Any = None) -> Tensor:
        return self._table.size() + self._num_oov_buckets

    def lookup(self, keys: Any, name: Any = None) -> Any:
        return self._each(keys, self._ids)

    def _ids(self, keys: Tensor) -> Tensor:
        texts = keys
        if keys.dtype.is_integer:
            keys = raw.Cast(keys, DstT=int64)
            texts = raw.AsString(keys)
        ids = self._table.lookup(keys)
        buckets = raw.StringToHashBucketFast(texts, num_buckets=self._num_oov_buckets)
        return raw.SelectV2(raw.Equal(ids, -1), buckets + self._table.size(), ids)


class _MutableTable(_ExportableTable):
    """As in TensorFlow, a tf.train.Checkpoint saves it whatever `checkpoint` says."""

    _attribute_name = "table"
    _handle: Tensor

    def __init__(self, key_dtype: Any, value_dtype: Any, default_value: Any, name: Any) -> None:
        super().__init__(key_dtype, value_dtype)
        self.name = name
        self._default_value = _lifted(default_value, value_dtype)
        self._value_shape = self._default_value.shape

    @property
    def resource_handle(self) -> Tensor:  # type: ignore[override]
        catch_up()
        return self._handle

    def insert(self, keys: Any, values: Any, name: Any = None) -> None:
        """A key that is already there takes the new value."""
        keys, values = convert(keys, self.key_dtype), convert(values, self.value_dtype)
        raw.LookupTableInsertV2(self.resource_handle, keys, values)

    def remove(self, keys: Any, name: Any = None) -> None:
        raw.LookupTableRemoveV2(self.resource_handle, self._keys(keys))

    @property
    def _stored_dtypes(self) -> dict[str, DType]:
        return {"-keys": self.key_dtype, "-values": self.value_dtype}

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        table = unwrap(self.resource_handle)
        keys, values = table.buckets() if table.reserved else table.tensors()
        return {"-keys": keys, "-values": values}

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        keys, values = restored_tensors["-keys"], restored_tensors["-values"]
        raw.LookupTableImportV2(self.resource_handle, keys, values)


@export("lookup.experimental.MutableHashTable")
class MutableHashTable(_MutableTable):
    """Its values have the shape of `default_value`."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: Any = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(key_dtype, value_dtype, default_value, name)
        types = {"key_dtype": self.key_dtype, "value_dtype": self.value_dtype}
        with eagerly():
            if self._value_shape.rank:
                handle = raw.MutableHashTableOfTensorsV2(value_shape=self._value_shape, **types)
            else:
                handle = raw.MutableHashTableV2(**types)
        self._handle = handle

    def lookup(  # type: ignore[override]
        self, keys: Any, dynamic_default_values: Any = None, name: Any = None
    ) -> Any:
        default = self._default_value if dynamic_default_values is None else dynamic_default_values
        return self._each(keys, lambda dense: self._find(dense, convert(default, self.value_dtype)))


@export("lookup.experimental.DenseHashTable")
class DenseHashTable(_MutableTable):
    """Its keys have the shape of `empty_key`. That and `deleted_key` cannot be used as keys."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        empty_key: Any,
        deleted_key: Any,
        initial_num_buckets: int | None = None,
        name: Any = "MutableDenseHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(key_dtype, value_dtype, default_value, name)
        empty, deleted = _lifted(empty_key, key_dtype), _lifted(deleted_key, key_dtype)
        self._key_shape = empty.shape
        with eagerly():
            self._handle = raw.MutableDenseHashTableV2(
                empty, deleted, value_dtype=self.value_dtype, value_shape=self._value_shape
            )

    insert_or_assign = _MutableTable.insert
    erase = _MutableTable.remove
