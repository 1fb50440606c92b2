"""Lookup tables. A table lives on the host, and graphs reach it through a variant handle."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from thalweg._core.dtypes import DType, int64, string, variant
from thalweg._core.errors import FailedPreconditionError, invalid
from thalweg._core.registry import host
from thalweg._core.shapes import TensorShape
from thalweg._core.sizes import Dims, product, show
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, dims, unwrap, wrap
from thalweg._ops.text.elements import STRINGS, encoded, excerpt, scalar, tensor_of
from thalweg._ops.text.hashing import murmur_hash
from thalweg._ops.text.lines import place, read_lines
from thalweg._ops.text.numbers import parser

LINE_NUMBER, WHOLE_LINE = -1, -2
_GOLDEN_RATIO = 0x9E3779B97F4A7800


class Table:
    """A dict from keys to values, in which a key or value that is not a scalar is a flat tuple."""

    def __init__(
        self, key: Spec, value: Spec, *, is_static: bool = False, reserved: Iterable[Tensor] = ()
    ) -> None:
        self.key, self.value = key, value
        self.is_static = is_static
        self.is_ready = not is_static
        self.entries: dict[Hashable, Any] = {}
        # The file that filled it, if one did, and how that was read.
        self.source: tuple[bytes, dict[str, Any]] | None = None
        # A dense table's empty key, and then its deleted key.
        self.markers = [each for tensor in reserved for each in _items(tensor, key, "keys")[0]]
        self.reserved = set(self.markers)

    def keys_in(self, keys: Tensor) -> tuple[list[Any], Dims]:
        """The keys, and the shape that they are arranged in."""
        items, shape = _items(keys, self.key, "keys")
        if self.reserved and not self.reserved.isdisjoint(items):
            raise invalid("Using the empty_key or the deleted_key as a table key is not allowed.")
        return items, shape

    def pairs_in(self, keys: Tensor, values: Tensor) -> Iterable[tuple[Any, Any]]:
        key_items, shape = self.keys_in(keys)
        value_items, value_shape = _items(values, self.value, "values")
        if value_shape != shape:
            expected = show((*shape, *(self.value.dims or ())))
            raise invalid(f"Expected shape {expected} for value, got {show(dims(values))}.")
        return zip(key_items, value_items, strict=True)

    def tensors(self) -> tuple[Tensor, Tensor]:
        """All the keys, and all the values."""
        entries = self.entries.copy()
        keys = _stacked(list(entries), self.key, (len(entries),))
        return keys, _stacked(list(entries.values()), self.value, (len(entries),))

    def buckets(self) -> tuple[Tensor, Tensor]:
        """A dense table as TensorFlow stores it: a row for each bucket, and keys placed by hash."""
        entries = self.entries.copy()
        count = max(4, 1 << (len(entries) * 3 // 2).bit_length())
        rows: dict[int, int] = {}
        for number, key in enumerate(entries):
            bucket, steps = _bucket_hash(key) % count, itertools.count(1)
            while rows.setdefault(bucket, number) != number:
                bucket = (bucket + next(steps)) % count
        keys = np.array([self.markers[0]] * count, self.key.dtype._numpy).reshape(count, -1)
        blank = b"" if self.value.dtype is string else 0
        values = np.full((count, product(self.value.dims or ())), blank, self.value.dtype._numpy)
        for stored, items in ((keys, entries), (values, entries.values())):
            shape = len(entries), stored.shape[1]
            stored[list(rows)] = np.array(list(items), stored.dtype).reshape(shape)
        return EagerTensor(keys, self.key.dtype), EagerTensor(values, self.value.dtype)

    def pairs_in_buckets(self, keys: Tensor, values: Tensor) -> Iterable[tuple[Any, Any]]:
        """The inverse of `buckets`. It also takes entries with no empty buckets among them."""
        count, columns = (dims(keys) or (1,))[0], []
        for tensor, spec, name in ((keys, self.key, "keys"), (values, self.value, "values")):
            array, shape = np.asarray(tensor), (count, *(spec.dims or ()))
            if array.size != product(shape):
                raise invalid(f"the {name} have the shape {show(array.shape)}, not {show(shape)}.")
            columns.append(_items(EagerTensor(array.reshape(shape), tensor.dtype), spec, name)[0])
        return (pair for pair in zip(*columns, strict=True) if pair[0] not in self.reserved)

    def check_mutable(self) -> None:
        if self.is_static:
            raise FailedPreconditionError(None, None, "a static table cannot be changed.")


def _bucket_hash(key: Any) -> int:
    if not isinstance(key, tuple):
        return murmur_hash(key) if isinstance(key, bytes) else key % 2**64
    if len(key) == 1:
        return _bucket_hash(key[0])
    state = 0
    for part in key:
        state ^= (_bucket_hash(part) + _GOLDEN_RATIO + (state << 10) + (state >> 4)) % 2**64
    return state


def _items(tensor: Tensor, spec: Spec, name: str) -> tuple[list[Any], Dims]:
    if tensor.dtype is not spec.dtype:
        raise invalid(f"the {name} must be {spec.dtype.name}, but are {tensor.dtype.name}.")
    array, inner = np.asarray(tensor), spec.dims or ()
    if not inner:
        return array.reshape(-1).tolist(), array.shape
    if array.shape[-len(inner) :] != inner:
        raise invalid(f"the {name}' shape must end in {show(inner)}, but is {show(array.shape)}.")
    outer = array.shape[: -len(inner)]
    return list(map(tuple, array.reshape(product(outer), product(inner)).tolist())), outer


def _stacked(items: list[Any], spec: Spec, outer: Dims) -> Tensor:
    array: Array = np.array(items, spec.dtype._numpy)
    return EagerTensor(array.reshape(outer + (spec.dims or ())), spec.dtype)


@host("HashTableV2", returns=variant, stateful="writes")
def hash_table(*, key_dtype: DType, value_dtype: DType) -> Tensor:
    return wrap(Table(Spec(key_dtype, ()), Spec(value_dtype, ()), is_static=True))


@host("MutableHashTableV2", returns=variant, stateful="writes")
def scalars_table(*, key_dtype: DType, value_dtype: DType) -> Tensor:
    return wrap(Table(Spec(key_dtype, ()), Spec(value_dtype, ())))


@host("MutableHashTableOfTensorsV2", returns=variant, stateful="writes")
def tensors_table(*, key_dtype: DType, value_dtype: DType, value_shape: Any = ()) -> Tensor:
    return wrap(Table(Spec(key_dtype, ()), Spec(value_dtype, tuple(TensorShape(value_shape)))))


@host("MutableDenseHashTableV2", returns=variant, stateful="writes")
def dense_table(
    empty_key: Tensor, deleted_key: Tensor, *, value_dtype: DType, value_shape: Any = ()
) -> Tensor:
    key = Spec(empty_key.dtype, dims(empty_key))
    value = Spec(value_dtype, tuple(TensorShape(value_shape)))
    table = Table(key, value, reserved=[empty_key, deleted_key])
    if len(table.reserved) != 2:
        raise invalid("`empty_key` and `deleted_key` must be two different keys of one shape.")
    return wrap(table)


_HANDLE: dict[str, Any] = {"table_handle": {variant}}
_WRITES: dict[str, Any] = {"returns": (), "stateful": "writes"}


@host("LookupTableFindV2", own=_HANDLE | {"keys": None}, stateful="reads")
def find(table_handle: Tensor, keys: Tensor, default_value: Tensor) -> Tensor:
    """There is one default for all the keys, or one for each."""
    table = unwrap(table_handle)
    if not table.is_ready:
        raise FailedPreconditionError(None, None, "Table not initialized.")
    items, shape = table.keys_in(keys)
    defaults, defaults_shape = _items(default_value, table.value, "defaults")
    if len(defaults) == 1:
        defaults *= len(items)
    elif defaults_shape != shape:
        raise invalid(f"there are {show(defaults_shape)} defaults for {show(shape)} keys.")
    return _stacked(list(map(table.entries.get, items, defaults)), table.value, shape)


# Only the table knows the shapes of its keys and values.
find.without_gradient().shape(lambda handle, keys, default: Spec(default.dtype, None))


@host("LookupTableSizeV2", own=_HANDLE, returns=int64, stateful="reads")
def size(table_handle: Tensor) -> Tensor:
    return tensor_of([len(unwrap(table_handle).entries)], int64, ())


@host("LookupTableExportV2", own=_HANDLE, returns=("Tkeys", "Tvalues"), stateful="reads")
def export(table_handle: Tensor, *, Tkeys: DType, Tvalues: DType) -> Any:
    return unwrap(table_handle).tensors()


export.shape(lambda handle, Tkeys, Tvalues: [Spec(Tkeys, None), Spec(Tvalues, None)])


@host("LookupTableInsertV2", own=_HANDLE | {"keys": None}, **_WRITES)
def insert(table_handle: Tensor, keys: Tensor, values: Tensor) -> None:
    table = unwrap(table_handle)
    table.check_mutable()
    table.entries.update(table.pairs_in(keys, values))


@host("LookupTableRemoveV2", own=_HANDLE, **_WRITES)
def remove(table_handle: Tensor, keys: Tensor) -> None:
    table = unwrap(table_handle)
    table.check_mutable()
    for key in table.keys_in(keys)[0]:
        table.entries.pop(key, None)


def _add_once(entries: dict[Any, Any], key: Any, value: Any, where: str = "") -> None:
    earlier = entries.setdefault(key, value)
    if earlier is not value and earlier != value:
        reason = f"{where}the key {key!r} is given two values, {earlier!r} and {value!r}."
        raise FailedPreconditionError(None, None, reason)


@host("LookupTableImportV2", own=_HANDLE | {"keys": None}, **_WRITES)
def import_entries(table_handle: Tensor, keys: Tensor, values: Tensor) -> None:
    """Replaces everything in the table."""
    table = unwrap(table_handle)
    if table.reserved:
        table.entries = dict(table.pairs_in_buckets(keys, values))
    elif not table.is_static:
        table.entries = dict(table.pairs_in(keys, values))
    else:
        entries: dict[Any, Any] = {}
        for key, value in table.pairs_in(keys, values):
            _add_once(entries, key, value)
        table.entries, table.is_ready = entries, True


@host("InitializeTableFromTextFileV2", own=_HANDLE, types=STRINGS, **_WRITES)
def initialize_from_file(
    table_handle: Tensor,
    filename: Tensor,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str | bytes = "\t",
    offset: int = 0,
) -> None:
    """An index is a column's number, LINE_NUMBER or WHOLE_LINE."""
    table, name = unwrap(table_handle), scalar(filename, "filename")
    if table.is_static and table.is_ready:
        return
    lines = list(itertools.islice(read_lines(name), None if vocab_size < 0 else vocab_size))
    while lines and not lines[-1]:
        lines.pop()
    if not lines:
        raise invalid(f"{place(name, 1)}: the file is empty.")
    if len(lines) < vocab_size:
        raise invalid(f"{place(name, len(lines))} is the last, but `vocab_size` is {vocab_size}.")

    def cell(at: int, index: int, dtype: DType) -> Any:
        if index == LINE_NUMBER:
            return at + offset
        return _cell(lines[at], index, encoded(delimiter), dtype)

    entries: dict[Any, Any] = {}
    for at in range(len(lines)):
        where = f"{place(name, at + 1)}: "
        try:
            key = cell(at, key_index, table.key.dtype)
            value = cell(at, value_index, table.value.dtype)
        except ValueError as error:
            raise invalid(f"{where}{error}") from None
        _add_once(entries, key, value, where)
    table.entries, table.is_ready = entries, True
    columns = {"key_index": key_index, "value_index": value_index, "delimiter": delimiter}
    table.source = name, columns | {"vocab_size": vocab_size, "offset": offset}


def _cell(line: bytes, index: int, delimiter: bytes, dtype: DType) -> Any:
    if not line:
        raise ValueError("the line is blank. Remove it, since every line is an entry.")
    cells = line.split(delimiter)
    if index >= len(cells):
        raise ValueError(f"{excerpt(line)}, split at {excerpt(delimiter)}, has no column {index}.")
    text = line if index == WHOLE_LINE else cells[index]
    try:
        return parser(dtype)(text)
    except ValueError:
        raise ValueError(f"{excerpt(text)} is not a valid {dtype.name}.") from None


for _op in (hash_table, scalars_table, tensors_table, dense_table, size):
    _op.shape(lambda *inputs, **attrs: ())
for _op in (insert, remove, import_entries, initialize_from_file):
    _op.shape(lambda *inputs, **attrs: [])
