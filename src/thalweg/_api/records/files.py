"""Writing and reading TFRecord files, outside an input pipeline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from thalweg._api.exports import export
from thalweg._formats.compression import KINDS
from thalweg._formats.records import RecordIterator, RecordWriter, packer

_Exported = TypeVar("_Exported")
_VERSION_1 = "compat.v1.io", "compat.v1.python_io", "python.lib.io.tf_record"


def _under(prefixes: tuple[str, ...], name: str) -> Callable[[_Exported], _Exported]:
    return export(*(f"{prefix}.{name}" for prefix in prefixes))


@_under(_VERSION_1, "TFRecordCompressionType")
class TFRecordCompressionType:
    NONE, ZLIB, GZIP = range(3)


@_under(("io", *_VERSION_1), "TFRecordOptions")
@dataclass
class TFRecordOptions:
    """The compression, and zlib's settings for it. The sizes of buffers are hints."""

    compression_type: Any = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        self.get_compression_type_string(self.compression_type)

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """`options` is one of these, or only the compression."""
        kind = options.compression_type if isinstance(options, TFRecordOptions) else options
        if kind not in (None, 0, 1, 2, *KINDS):
            raise ValueError(f"The compression must be one of {KINDS}, but is {kind!r}.")
        return kind if isinstance(kind, str) else ("", "ZLIB", "GZIP")[kind or 0]

    def _packer(self) -> Any:
        settings = {
            "wbits": self.window_bits,
            "level": self.compression_level,
            "method": self.compression_method,
            "memLevel": self.mem_level,
            "strategy": self.compression_strategy,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        return packer(self.get_compression_type_string(self), **given)


@_under(("io", *_VERSION_1), "TFRecordWriter")
class TFRecordWriter(RecordWriter):
    """Writes records to a new file. `options` is a `TFRecordOptions`, "GZIP" or "ZLIB"."""

    def __init__(self, path: Any, options: Any = None) -> None:
        if not isinstance(options, TFRecordOptions):
            options = TFRecordOptions(options)
        super().__init__(path, options._packer(), options.flush_mode or 0)

    def write(self, record: Any) -> None:
        if not isinstance(record, str | bytes | bytearray | memoryview):
            advice = "Use a message's `SerializeToString()`, or a tensor's `numpy()`."
            raise TypeError(f"A record must be bytes, not {type(record).__name__}. {advice}")
        super().write(record.encode() if isinstance(record, str) else bytes(record))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@_under(_VERSION_1, "tf_record_iterator")
def tf_record_iterator(path: Any, options: Any = None) -> RecordIterator:
    return RecordIterator(path, TFRecordOptions.get_compression_type_string(options))
