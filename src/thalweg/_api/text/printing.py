"""`tf.print` and `tf.strings.format`."""

from __future__ import annotations

import logging
import pprint
import re
import sys
from typing import Any

from thalweg._api.exports import export
from thalweg._api.text.ragged_strings import ragged_summary
from thalweg._core import nest
from thalweg._core.convert import convert
from thalweg._core.dtypes import string
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, TensorLike
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.sparse import SparseTensor

_LOG_STREAMS = {
    logging.INFO: "log(info)",
    logging.WARNING: "log(warning)",
    logging.ERROR: "log(error)",
    "info": "log(info)",
    "warn": "log(warning)",
    "warning": "log(warning)",
    "error": "log(error)",
}


@export("strings.format")
def string_format(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: Any = None
) -> Tensor:
    """Shows `summarize` entries at each end of every axis, or all of them if it is -1."""
    values = [inputs] if isinstance(inputs, TensorLike) else list(inputs)
    first, *pieces = template.split(placeholder)
    if len(pieces) != len(values):
        raise ValueError(f"{template!r} has {len(pieces)} placeholders for {len(values)} inputs.")
    if not any(isinstance(value, RaggedTensor) for value in values):
        return raw.StringFormat(
            values, template=template, placeholder=placeholder, summarize=summarize
        )
    parts: list[Any] = [first]
    for value, piece in zip(values, pieces, strict=True):
        parts += _summary(value, summarize), piece
    return raw.StringJoin(parts)


def _summary(value: Any, summarize: int) -> Tensor:
    if isinstance(value, RaggedTensor):
        return ragged_summary(value, summarize)
    if isinstance(value, SparseTensor):
        parts = [value.indices, value.values, value.dense_shape]
        template = "'SparseTensor(indices={}, values={}, shape={})'"
        return string_format(template, parts, summarize=summarize)
    return string_format("{}", [value], summarize=summarize)


class _Slot:
    """Holds a tensor's place while the structure around it is laid out."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __repr__(self) -> str:
        return f"\0{self._number}\0"


def _parts(value: Any, summarize: int) -> list[Any]:
    """The text of one argument, as Python strings and string tensors."""
    if isinstance(value, str):
        return [value]
    summaries = []

    def slotted(leaf: Any) -> Any:
        if not isinstance(leaf, TensorLike):
            return leaf
        summaries.append(_summary(leaf, summarize))
        return _Slot(len(summaries) - 1)

    parts = re.split(r"\0(\d+)\0", pprint.pformat(nest.map_structure(slotted, value)))
    return [summaries[int(part)] if at % 2 else part for at, part in enumerate(parts)]


def _stream_name(stream: Any) -> str:
    if stream is None or stream is sys.stderr or stream is sys.__stderr__:
        return "stderr"
    if stream is sys.stdout or stream is sys.__stdout__:
        return "stdout"
    if isinstance(stream, str) and stream.startswith("file://"):
        return stream
    level = stream if isinstance(stream, int) else getattr(stream, "__name__", None)
    if level not in _LOG_STREAMS:
        raise ValueError(
            f"`output_stream` is {stream!r}, but must be sys.stdout, sys.stderr, a logging "
            'function such as logging.info, or a path that starts with "file://".'
        )
    return _LOG_STREAMS[level]


@export("print")
def print_values(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int | None = 3,
    sep: str = " ",
    end: str = "\n",
    name: Any = None,
) -> None:
    """Prints to standard error by default. In a traced function it prints at every call.

    >>> import sys
    >>> tf.print("depths", {"m": tf.range(9)}, output_stream=sys.stdout)
    depths {'m': [0 1 2 ... 6 7 8]}
    """
    stream = _stream_name(output_stream)
    if len(inputs) == 1 and _is_string_scalar(inputs[0]):
        message = convert(inputs[0])
    else:
        edge = 3 if summarize is None else summarize
        parts = [part for value in inputs for part in (sep, *_parts(value, edge))]
        message = raw.StringJoin(parts[1:] or [""])
    raw.PrintV2(message, output_stream=stream, end=end)


def _is_string_scalar(value: Any) -> bool:
    if not isinstance(value, TensorLike) or isinstance(value, RaggedTensor | SparseTensor):
        return False
    tensor = convert(value)
    return tensor.dtype is string and tensor.ndim == 0
