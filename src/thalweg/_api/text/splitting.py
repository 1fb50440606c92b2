"""The functions of `tf.strings` that turn each string into a row of parts, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thalweg._api.exports import export
from thalweg._core.convert import convert
from thalweg._core.dtypes import int32, int64, string
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._structures.ragged import RaggedTensor, as_ragged_or_dense
from thalweg._structures.ragged.rows import raised

_REPLACEMENT = 0xFFFD
# From a vector of strings to the row splits of their parts, and one or more values for each part.
Splitter = Callable[[Tensor], Sequence[Tensor]]


def _fully_ragged(value: Any, function: str) -> Any:
    """The same elements with a vector for their flat values. A scalar or vector stays as it is."""
    if value.shape.rank is None:
        raise ValueError(f"tf.strings.{function} needs a known rank. Use tf.ensure_shape.")
    return raised(value, value.shape.rank - 1)


def _split_each(input: Any, splitter: Splitter, function: str) -> list[Any]:
    """Adds a ragged axis, except to a scalar, whose parts are a plain vector."""
    texts = _fully_ragged(as_ragged_or_dense(input, string), function)
    if not isinstance(texts, RaggedTensor):
        splits, *values = splitter(raw.Reshape(texts, [-1]))
        return [_rows(each, splits) for each in values] if texts.ndim else values
    splits, *values = splitter(texts.flat_values)
    splits = raw.Cast(splits, DstT=texts.row_splits.dtype)
    return [texts.with_flat_values(_rows(each, splits)) for each in values]


def _rows(values: Tensor, splits: Tensor) -> Any:
    return RaggedTensor.from_row_splits(values, splits, validate=False)


def _tokenizer(op: Any, separator: Any, **attrs: Any) -> Splitter:
    def tokens(texts: Tensor) -> Sequence[Tensor]:
        indices, values, _ = op(texts, separator, **attrs)
        count = raw.Size(texts, out_type=int64)
        rows = RaggedTensor.from_value_rowids(values, indices[:, 0], count, validate=False)
        return rows.row_splits, values

    return tokens


@export("strings.split")
def split(input: Any, sep: Any = None, maxsplit: int = -1, name: Any = None) -> Any:
    """Splits as Python's `bytes.split` does.

    >>> tf.strings.split(["down the  valley", ""]).to_list()
    [[b'down', b'the', b'valley'], []]
    """
    texts = as_ragged_or_dense(input, string)
    if isinstance(texts, Tensor) and texts.ndim is None:
        texts = raw.EnsureShape(texts, shape=TensorShape([None]))
    tokens = _tokenizer(raw.StringSplitV2, "" if sep is None else sep, maxsplit=maxsplit)
    return _split_each(texts, tokens, "split")[0]


@export("strings.bytes_split")
def bytes_split(input: Any, name: Any = None) -> Any:
    return _split_each(input, _tokenizer(raw.StringSplit, "", skip_empty=False), "bytes_split")[0]


def _decoder(op: Any, encoding: str, errors: str, replacement: int, controls: bool) -> Splitter:
    return lambda texts: op(
        texts,
        input_encoding=encoding,
        errors=errors,
        replacement_char=replacement,
        replace_control_characters=controls,
    )


@export("strings.unicode_decode")
def unicode_decode(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    name: Any = None,
) -> Any:
    options = input_encoding, errors, replacement_char, replace_control_characters
    return _split_each(input, _decoder(raw.UnicodeDecode, *options), "unicode_decode")[0]


@export("strings.unicode_decode_with_offsets")
def unicode_decode_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    name: Any = None,
) -> tuple[Any, ...]:
    """The code points, and the byte at which each starts."""
    options = input_encoding, errors, replacement_char, replace_control_characters
    decode = _decoder(raw.UnicodeDecodeWithOffsets, *options)
    return tuple(_split_each(input, decode, "unicode_decode_with_offsets"))


def _character_splitter(op: Any, encoding: str, errors: str, replacement: int) -> Splitter:
    def characters(texts: Tensor) -> Sequence[Tensor]:
        splits, codes, *offsets = _decoder(op, encoding, errors, replacement, False)(texts)
        singly = raw.Range(0, raw.Size(codes) + 1, 1)
        return splits, raw.UnicodeEncode(codes, singly, output_encoding=encoding), *offsets

    return characters


@export("strings.unicode_split")
def unicode_split(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    name: Any = None,
) -> Any:
    splitter = _character_splitter(raw.UnicodeDecode, input_encoding, errors, replacement_char)
    return _split_each(input, splitter, "unicode_split")[0]


@export("strings.unicode_split_with_offsets")
def unicode_split_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    name: Any = None,
) -> tuple[Any, ...]:
    op = raw.UnicodeDecodeWithOffsets
    splitter = _character_splitter(op, input_encoding, errors, replacement_char)
    return tuple(_split_each(input, splitter, "unicode_split_with_offsets"))


def _map_rows(value: Any, change: Callable[[Tensor, Tensor], Any], function: str) -> Any:
    """Replaces the innermost rows with `change(values, row_splits)`, one entry for each."""
    value = _fully_ragged(value, function)
    if not isinstance(value, RaggedTensor):
        if not value.ndim:
            raise ValueError(f"tf.strings.{function} needs at least one axis, but got a scalar.")
        return change(value, raw.Pack([convert(0, int64), raw.Size(value, out_type=int64)]))[0]
    if isinstance(value.values, RaggedTensor):
        return value.with_values(_map_rows(value.values, change, function))
    return change(value.values, value.row_splits)


@export("strings.unicode_encode")
def unicode_encode(
    input: Any,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    name: Any = None,
) -> Any:
    """Joins the code points along the last axis."""

    def encode(codes: Tensor, splits: Tensor) -> Tensor:
        return raw.UnicodeEncode(
            codes,
            splits,
            output_encoding=output_encoding,
            errors=errors,
            replacement_char=replacement_char,
        )

    def encode_dense(codes: Tensor) -> Tensor:
        if (codes.ndim or 0) < 3:
            return _map_rows(codes, encode, "unicode_encode")
        return raw.Reshape(
            _map_rows(codes, encode, "unicode_encode").flat_values, raw.Shape(codes)[:-1]
        )

    if not isinstance(input, RaggedTensor):
        return encode_dense(convert(input, hint=int32))
    if input.flat_values.ndim == 1:
        return _map_rows(input, encode, "unicode_encode")
    return input.with_flat_values(encode_dense(input.flat_values))


@export("strings.ngrams")
def ngrams(
    data: Any,
    ngram_width: Any,
    separator: str = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: Any = None,
) -> Any:
    """Joins neighbours along the last axis. `pad_values` is one string, or a left and right one."""
    widths = tuple(ngram_width) if isinstance(ngram_width, list | tuple) else (ngram_width,)
    pads = pad_values if isinstance(pad_values, list | tuple) else (pad_values or "",) * 2
    if len(pads) != 2 or not all(isinstance(pad, str | bytes) for pad in pads):
        raise TypeError(f"`pad_values` must be a string or a pair of them, but is {pad_values!r}.")
    if padding_width is not None and (padding_width < 1 or pad_values is None):
        raise ValueError("`padding_width` must be positive, and needs `pad_values`.")
    if min(widths, default=1) < 1:
        raise ValueError(f"All n-gram widths must be positive, but are {ngram_width}.")

    def joined(tokens: Tensor, splits: Tensor) -> Any:
        return _rows(
            *raw.StringNGrams(
                tokens,
                splits,
                separator=separator,
                ngram_widths=widths,
                left_pad=pads[0],
                right_pad=pads[1],
                pad_width=0 if pad_values is None else padding_width or -1,
                preserve_short_sequences=preserve_short_sequences,
            )
        )

    result = _map_rows(as_ragged_or_dense(data, string), joined, "ngrams")
    is_regular = isinstance(result, RaggedTensor) and not isinstance(data, RaggedTensor)
    return result.to_tensor() if is_regular else result
