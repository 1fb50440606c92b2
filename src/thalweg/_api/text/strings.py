"""The functions of `tf.strings` that map and join strings, and `tf.fingerprint`."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype, float32, string
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, rank


def as_strings(value: Any) -> Tensor:
    """An empty list becomes strings too. Another dtype is left for the op to report."""
    return convert(value, hint=string)


@export("strings.length")
def string_length(input: Any, unit: str = "BYTE", name: Any = None) -> Tensor:
    return raw.StringLength(as_strings(input), unit=unit)


@export("strings.lower")
def lower(input: Any, encoding: str = "", name: Any = None) -> Tensor:
    """Changes only ASCII letters, unless `encoding` is "utf-8"."""
    return raw.StringLower(as_strings(input), encoding=encoding)


@export("strings.upper")
def upper(input: Any, encoding: str = "", name: Any = None) -> Tensor:
    return raw.StringUpper(as_strings(input), encoding=encoding)


@export("strings.strip")
def strip(input: Any, name: Any = None) -> Tensor:
    return raw.StringStrip(as_strings(input))


@export("strings.substr")
def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: Any = None) -> Tensor:
    return raw.Substr(as_strings(input), pos, len, unit=unit)


@export("strings.regex_full_match")
def regex_full_match(input: Any, pattern: Any, name: Any = None) -> Tensor:
    if isinstance(pattern, str | bytes):
        return raw.StaticRegexFullMatch(as_strings(input), pattern=pattern)
    return raw.RegexFullMatch(as_strings(input), pattern)


@export("strings.regex_replace")
def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: Any = None
) -> Tensor:
    r"""The pattern has RE2's syntax, and `\1` to `\9` in `rewrite` stand for its groups.

    >>> tf.strings.regex_replace("Thal-weg", r"(\w+)-(\w+)", r"\2, \1").numpy()
    b'weg, Thal'
    """
    texts = as_strings(input)
    if isinstance(pattern, str | bytes) and isinstance(rewrite, str | bytes):
        return raw.StaticRegexReplace(
            texts, pattern=pattern, rewrite=rewrite, replace_global=replace_global
        )
    return raw.RegexReplace(texts, pattern, rewrite, replace_global=replace_global)


@export("strings.as_string", "as_string")
def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: Any = None,
) -> Tensor:
    return raw.AsString(
        input, precision=precision, scientific=scientific, shortest=shortest, width=width, fill=fill
    )


@export("strings.to_number")
def to_number(input: Any, out_type: Any = float32, name: Any = None) -> Tensor:
    return raw.StringToNumber(as_strings(input), out_type=as_dtype(out_type))


@export("strings.join")
def join(inputs: Any, separator: str = "", name: Any = None) -> Tensor:
    if isinstance(inputs, str | bytes):
        raise TypeError(f"`inputs` must be a list of tensors, but is the string {inputs!r:.200}.")
    return raw.StringJoin(list(map(as_strings, inputs)), separator=separator)


@export("strings.reduce_join")
def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: str = "", name: Any = None
) -> Tensor:
    texts = as_strings(inputs)
    if axis is None:
        # From the last axis to the first, which joins in row-major order.
        last = raw.Rank(texts) - 1 if texts.ndim is None else rank(texts) - 1
        axis = raw.Range(last, -1, -1)
    return raw.ReduceJoin(texts, axis, keep_dims=bool(keepdims), separator=separator)


@export("strings.unsorted_segment_join")
def unsorted_segment_join(
    inputs: Any, segment_ids: Any, num_segments: Any, separator: str = "", name: Any = None
) -> Tensor:
    return raw.UnsortedSegmentJoin(
        as_strings(inputs), segment_ids, num_segments, separator=separator
    )


@export("strings.to_hash_bucket")
def to_hash_bucket(input: Any, num_buckets: int, name: Any = None) -> Tensor:
    return raw.StringToHashBucket(as_strings(input), num_buckets=num_buckets)


@export("strings.to_hash_bucket_fast")
def to_hash_bucket_fast(input: Any, num_buckets: int, name: Any = None) -> Tensor:
    return raw.StringToHashBucketFast(as_strings(input), num_buckets=num_buckets)


@export("strings.to_hash_bucket_strong")
def to_hash_bucket_strong(input: Any, num_buckets: int, key: Any, name: Any = None) -> Tensor:
    return raw.StringToHashBucketStrong(as_strings(input), num_buckets=num_buckets, key=tuple(key))


@export("fingerprint")
def fingerprint(data: Any, method: Any = "farmhash64", name: Any = None) -> Tensor:
    """Eight bytes for each entry along the first axis."""
    return raw.Fingerprint(data, method)


@export("strings.unicode_script")
def unicode_script(input: Any, name: Any = None) -> Tensor:
    return raw.UnicodeScript(input)


@export("strings.unicode_transcode")
def unicode_transcode(
    input: Any,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    name: Any = None,
) -> Tensor:
    return raw.UnicodeTranscode(
        as_strings(input),
        input_encoding=input_encoding,
        output_encoding=output_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
    )
