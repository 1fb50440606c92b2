"""Datasets of the lines, records or rows of files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.errors import OpError, invalid
from thalweg._core.registry import Op
from thalweg._core.tensor import EagerTensor, Tensor, wrap
from thalweg._data.dataset import DatasetV2
from thalweg._data.interleaving import flat_map, interleave
from thalweg._data.sources import as_paths, from_tensor_slices
from thalweg._data.stage import Element, Items, Stage, at_least, attempt, dataset_op, expanded
from thalweg._formats.compression import KINDS, open_bytes
from thalweg._formats.files import local_path
from thalweg._formats.records import read_records
from thalweg._ops.arguments import require_choice
from thalweg._ops.text.csv import FIELD_TYPES, FieldReader, csv_rows
from thalweg._ops.text.elements import elements, scalar
from thalweg._ops.text.lines import place, read_lines
from thalweg._tracing.specs import TensorSpec

_TEXT = TensorSpec((), dtypes.string)


def _from_files(
    filenames: Tensor, compression_type: Tensor, read: Callable[[bytes, str], Items]
) -> Stage:
    compression = scalar(compression_type, "compression_type").decode()
    require_choice("compression_type", compression, KINDS)
    return Stage(lambda run: expanded(elements(filenames), lambda path: read(path, compression)))


def _as_texts(records: Iterator[bytes]) -> Items:
    return ([wrap(record, dtypes.string)] for record in records)


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


class _FileDataset(DatasetV2):
    """The records of some files: one file after another, or `num_parallel_reads` in turn."""

    def __init__(
        self, read: Callable[[Tensor], Tensor], filenames: Any, num_parallel_reads: Any
    ) -> None:
        def opened(paths: Any) -> DatasetV2:
            return DatasetV2(read(as_paths(paths)), _TEXT)

        if not isinstance(filenames, DatasetV2):
            filenames = from_tensor_slices(as_paths(filenames))
        if not _TEXT.is_compatible_with(filenames.element_spec):
            raise TypeError(f"`filenames` must hold single strings, not {filenames.element_spec}.")
        if num_parallel_reads is None:
            records = flat_map(filenames, opened)
        else:
            records = interleave(filenames, opened, num_parallel_reads, 1, num_parallel_reads)
        super().__init__(records._handle, _TEXT, [records])


class _DelimitedDataset(_FileDataset):
    """For formats in which a file itself says where each record ends."""

    _op: Op

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        compression = _or(compression_type, "")
        super().__init__(lambda paths: self._op(paths, compression), filenames, num_parallel_reads)


@dataset_op("TextLineDataset")
def text_line_dataset(filenames: Tensor, compression_type: Tensor) -> Stage:
    return _from_files(filenames, compression_type, lambda *file: _as_texts(read_lines(*file)))


class TextLineDataset(_DelimitedDataset):
    """The lines of text files, without their ends or a byte order mark."""

    _op = text_line_dataset


@dataset_op("TFRecordDataset")
def tf_record_dataset(filenames: Tensor, compression_type: Tensor) -> Stage:
    return _from_files(filenames, compression_type, lambda *file: _as_texts(read_records(*file)))


class TFRecordDataset(_DelimitedDataset):
    """The records of TFRecord files. Every checksum is verified."""

    _op = tf_record_dataset


@dataset_op("FixedLengthRecordDatasetV2", static=("header_bytes", "record_bytes", "footer_bytes"))
def fixed_length_record_dataset(
    filenames: Tensor,
    header_bytes: int,
    record_bytes: int,
    footer_bytes: int,
    compression_type: Tensor,
) -> Stage:
    at_least(1, "record_bytes", record_bytes)
    margins = at_least(0, "header_bytes", header_bytes) + at_least(0, "footer_bytes", footer_bytes)

    def check_size(path: bytes, size: int) -> None:
        if size < margins or (size - margins) % record_bytes:
            raise invalid(
                f"{os.fsdecode(path)} has {size} bytes, which is not a header of {header_bytes}, "
                f"a footer of {footer_bytes} and whole records of {record_bytes}."
            )

    def records(path: bytes, compression: str) -> Iterator[bytes]:
        with open_bytes(path, compression) as file:
            if not compression and os.path.isfile(local_path(path)):
                check_size(path, os.fstat(file.fileno()).st_size)
            size, ahead = len(file.read(header_bytes)), file.read(footer_bytes)
            while len(more := file.read(record_bytes)) == record_bytes:
                ahead, size = ahead + more, size + record_bytes
                yield ahead[:record_bytes]
                ahead = ahead[record_bytes:]
            check_size(path, size + len(ahead) + len(more))

    return _from_files(filenames, compression_type, lambda *file: _as_texts(records(*file)))


class FixedLengthRecordDataset(_FileDataset):
    """The records of binary files, each `record_bytes` long."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        sizes = _or(header_bytes, 0), record_bytes, _or(footer_bytes, 0)
        super().__init__(
            lambda paths: fixed_length_record_dataset(paths, *sizes, _or(compression_type, "")),
            filenames,
            num_parallel_reads,
        )


@dataset_op("CSVDatasetV2", static=("select_cols", "exclude_cols"), many="record_defaults")
def csv_dataset(
    filenames: Tensor,
    compression_type: Tensor,
    header: Tensor,
    field_delim: Tensor,
    use_quote_delim: Tensor,
    na_value: Tensor,
    select_cols: Sequence[int],
    record_defaults: list[Tensor],
    exclude_cols: Sequence[int],
    *,
    encoding: str,
) -> Stage:
    if select_cols and exclude_cols:
        raise invalid("either `select_cols` or `exclude_cols` should be empty.")
    columns = list(select_cols or exclude_cols)
    if columns != sorted(set(columns)) or min(columns, default=0) < 0:
        raise invalid(f"column numbers must be at least 0 and increase, but are {columns}.")
    if select_cols and len(select_cols) != len(record_defaults):
        raise invalid(f"there are {len(record_defaults)} defaults for the columns {columns}.")
    reader = FieldReader(record_defaults, scalar(na_value, "na_value"), select_cols)
    syntax = {"field_delim": scalar(field_delim, "field_delim"), "use_quote_delim": use_quote_delim}
    types = [default.dtype for default in record_defaults]

    def element(fields: list[bytes], where: str) -> Element:
        if exclude_cols:
            fields = [field for at, field in enumerate(fields) if at not in exclude_cols] or [b""]
        pairs = zip(reader.values(fields, where), types, strict=True)
        with np.errstate(over="ignore"):
            return [EagerTensor(np.array(value, dtype._numpy), dtype) for value, dtype in pairs]

    def read(path: bytes, compression: str) -> Items:
        rows = csv_rows(path, compression, encoding=encoding, **syntax)
        if header and next(rows, None) is None:
            raise invalid(f"{os.fsdecode(path)} is empty, but should have a header.")
        has_warned = False
        for line, fields in rows:
            if isinstance(fields, OpError):
                yield fields
                continue
            if len(fields) > 1 and not any(fields) and not has_warned:
                # Spreadsheets save a blank row so, but TensorFlow takes it for missing values.
                advice = "has only empty fields, so it gives the defaults. Remove such rows."
                warnings.warn(f"{place(path, line)} {advice}", stacklevel=1)
                has_warned = True
            yield attempt(element, fields, place(path, line))

    return _from_files(filenames, compression_type, read)


def _as_default(default: Any) -> Tensor:
    """A dtype stands for a required column, which has no default value."""
    tensor = convert([], default) if isinstance(default, dtypes.DType) else convert(default)
    if tensor.dtype not in FIELD_TYPES:
        names = ", ".join(sorted(dtype.name for dtype in FIELD_TYPES))
        raise TypeError(f"A column's dtype must be one of {names}, but is {tensor.dtype.name}.")
    return tensor


class CsvDataset(DatasetV2):
    """The rows of CSV files, as tuples with a scalar for each of `record_defaults`."""

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: Any = None,
        buffer_size: Any = None,
        header: Any = False,
        field_delim: Any = ",",
        use_quote_delim: Any = True,
        na_value: Any = "",
        select_cols: Any = None,
        exclude_cols: Any = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        defaults = list(map(_as_default, record_defaults))
        handle = csv_dataset(
            as_paths(filenames),
            _or(compression_type, ""),
            header,
            field_delim,
            use_quote_delim,
            na_value,
            _or(select_cols, ()),
            defaults,
            _or(exclude_cols, ()),
            encoding=encoding,
        )
        super().__init__(handle, tuple(TensorSpec((), default.dtype) for default in defaults))
