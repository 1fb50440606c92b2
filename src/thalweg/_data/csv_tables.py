"""`make_csv_dataset`: batches of named columns, whose names and types come from the files."""

from __future__ import annotations

import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.errors import OpError
from thalweg._core.tensor import Tensor
from thalweg._data.readers import CsvDataset
from thalweg._data.sources import as_paths, from_tensor_slices
from thalweg._data.stage import AUTOTUNE
from thalweg._formats.files import matching_paths
from thalweg._ops.text.csv import csv_rows
from thalweg._ops.text.elements import elements, encoded, excerpt
from thalweg._ops.text.lines import place
from thalweg._ops.text.numbers import parser

# Each of these holds whatever those before it do.
_TYPES = dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64, dtypes.string
_USUAL_DELIMITERS = ",;\t|"
# Gives a file's records, each after its line number.
_Reader: TypeAlias = Callable[[str], Iterator[tuple[int, Any]]]


def _decoded(fields: list[bytes] | OpError, where: str) -> list[str]:
    if isinstance(fields, OpError):
        raise ValueError(fields.message)
    try:
        return [field.decode() for field in fields]
    except UnicodeDecodeError as error:
        reason = f"{where}: {excerpt(error.object)} is not UTF-8. Pass the file's `encoding`."
        raise ValueError(reason) from None


def _check_distinct(names: list[str], source: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{source} has duplicate column names, {repeated}, in {names}.")


def _header_names(paths: Sequence[str], read: _Reader, delimiter: str) -> list[str]:
    headers = {}
    for path in paths:
        line, fields = next(read(path), (0, None))
        if fields is None:
            raise ValueError(f"{path} is empty, but should have a header.")
        headers[place(path, line)] = _decoded(fields, place(path, line))
    first, names = next(iter(headers.items()))
    for where, others in headers.items():
        if others != names:
            raise ValueError(f"{where} has the column names {others}, but {first} has {names}.")
    _check_distinct(names, f"{first}, which is taken for the header,")
    likely = [mark for mark in _USUAL_DELIMITERS if mark != delimiter and mark in names[0]]
    if len(names) == 1 and likely:
        raise ValueError(
            f"{first}: the header {names[0]!r:.200} is a single column. Pass "
            f"field_delim={likely[0]!r}, or `column_names` if it is meant to be."
        )
    return names


def _selected(select_columns: Sequence[Any], names: list[str]) -> list[int]:
    numbers = [names.index(column) if column in names else column for column in select_columns]
    for number in numbers:
        if number not in range(len(names)):
            raise ValueError(f"`select_columns` holds {number!r}, but the columns are {names}.")
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"`select_columns` names a column twice: {select_columns}.")
    return sorted(map(int, numbers))


def _holds(dtype: dtypes.DType, text: bytes) -> bool:
    try:
        value = parser(dtype)(text)
    except ValueError:
        return False
    with np.errstate(over="ignore"):
        return not dtype.is_floating or bool(np.array(value, dtype._numpy) < np.inf)


def _inferred_defaults(
    rows: Iterator[list[bytes]], columns: Sequence[int], na_value: bytes
) -> list[Tensor]:
    """Zero or the empty string, in the narrowest type that holds each column's values."""
    ranks: dict[int, int] = {}
    for fields in rows:
        for column in columns:
            if fields[column] not in (b"", na_value):
                ranks.setdefault(column, 0)
                while not _holds(_TYPES[ranks[column]], fields[column]):
                    ranks[column] += 1
    types = (_TYPES[ranks.get(column, -1)] for column in columns)
    return [convert("" if dtype is dtypes.string else 0, dtype) for dtype in types]


def make_csv_dataset(
    file_pattern: Any,
    batch_size: Any,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[Any] | None = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> Any:
    """Batches of `features`, a dict by column name, or of `(features, label)`.

    They repeat without end unless `num_epochs` is given.
    """
    paths = [path for each in elements(as_paths(file_pattern)) for path in matching_paths(each)]
    if not paths:
        raise ValueError(f"No files match `file_pattern` {file_pattern}.")
    syntax: dict[str, Any] = {"field_delim": field_delim, "use_quote_delim": use_quote_delim}
    syntax["encoding"] = encoding
    read: _Reader = partial(csv_rows, compression=compression_type or "", **syntax)
    if column_names is None and not header:
        raise ValueError("Without a header, `column_names` must be given.")
    names = list(column_names or ()) or _header_names(paths, read, field_delim)
    _check_distinct(names, "`column_names`")
    selected = None if select_columns is None else _selected(select_columns, names)
    columns = selected or range(len(names))
    keys = [names[column] for column in columns]
    if label_name is not None and label_name not in keys:
        raise ValueError(f"`label_name` is {label_name!r}, but {paths[0]} has the columns {keys}.")

    def first_rows() -> Iterator[list[bytes]]:
        for path in paths:
            for line, fields in itertools.islice(read(path), int(header), None):
                if ignore_errors and (isinstance(fields, OpError) or len(fields) != len(names)):
                    continue
                if len(_decoded(fields, place(path, line))) != len(names):
                    reason = f"has {len(fields)} fields, but the columns are {names}."
                    raise ValueError(f"{place(path, line)} {reason}")
                yield fields

    if column_defaults is None:
        sample = itertools.islice(first_rows(), num_rows_for_inference)
        column_defaults = _inferred_defaults(sample, columns, encoded(na_value))
    if len(column_defaults) != len(keys):
        raise ValueError(f"There are {len(column_defaults)} `column_defaults` for {keys}.")

    def rows_of(path: Tensor) -> Any:
        options: Any = {"header": header, "na_value": na_value, "select_cols": selected}
        rows: Any = CsvDataset(path, column_defaults, compression_type, **options, **syntax)
        return rows.ignore_errors() if ignore_errors else rows

    def named(*values: Tensor) -> Any:
        features = OrderedDict(zip(keys, values, strict=True))
        return features if label_name is None else (features, features.pop(label_name))

    files: Any = from_tensor_slices(as_paths(paths))
    files = files.shuffle(len(paths), shuffle_seed) if shuffle else files
    rows = files.interleave(rows_of, num_parallel_reads or 1, 1, num_parallel_reads)
    rows = rows.shuffle(shuffle_buffer_size, shuffle_seed) if shuffle else rows
    batches = rows.repeat(num_epochs).batch(batch_size, drop_remainder=num_epochs is None)
    depth = AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size
    return batches.map(named).prefetch(depth)
