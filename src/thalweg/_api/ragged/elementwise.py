"""Element-wise functions of ragged tensors, which work on the flat values."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import reduce
from typing import Any

from thalweg._api.exports import EXPORTS, export, overload
from thalweg._core import nest
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._ops.index_math import ensure
from thalweg._structures.base import Structure
from thalweg._structures.ragged import RaggedTensor, as_ragged_or_dense
from thalweg._structures.ragged.broadcast import broadcast_flat, elementwise
from thalweg._structures.ragged.tensor import Value, assembled, flat, partitions, row_count


@export("ragged.map_flat_values")
def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Value:
    """Calls `op` with the flat values in place of each ragged argument. Those need equal rows."""
    found = [leaf for leaf in nest.flatten((args, kwargs)) if isinstance(leaf, RaggedTensor)]
    if not found:
        return op(*args, **kwargs)
    if len({leaf.ragged_rank for leaf in found}) > 1:
        raise ValueError("The ragged arguments must all have the same `ragged_rank`.")
    if len({leaf.flat_values.shape[0] for leaf in found} - {None}) > 1:
        raise ValueError("The ragged arguments must all have the same number of flat values.")
    for other in found[1:]:
        for ours, theirs in zip(partitions(found[0]), partitions(other), strict=True):
            ours._ensure_same(theirs, "The ragged arguments must have the same row lengths.")
    args, kwargs = nest.map_structure(flat, (args, kwargs))
    values = as_ragged_or_dense(op(*args, **kwargs))
    result = found[0].with_flat_values(values)
    is_whole = raw.Equal(row_count(values), row_count(found[0].flat_values))
    ensure(is_whole, "`op` must give one result for each of the flat values.")
    return result


def has_ragged(*values: Any) -> bool:
    """Whether some of the values are ragged, and none is sparse."""
    found = [value for value in values if isinstance(value, Structure)]
    return bool(found) and all(isinstance(value, RaggedTensor) for value in found)


def _extend(path: str, count: int, apply: Callable[..., Any]) -> None:
    """Overloads a function whose first `count` parameters broadcast against each other."""

    @overload(path)
    def function(*args: Any, **kwargs: Any) -> Any:
        dense = EXPORTS[path]
        missing = list(inspect.signature(dense).parameters)[len(args) : count] if kwargs else []
        operands = [*args[:count], *(kwargs.pop(name) for name in missing)]
        if not has_ragged(*operands):
            return NotImplemented
        return apply(lambda *flats: dense(*flats, *args[count:], **kwargs), *operands)


def _paths(table: dict[str, str]) -> list[str]:
    return [prefix + name for prefix, names in table.items() for name in names.split()]


_UNARY = {
    "": "cast ones_like zeros_like",
    "bitwise.": "invert",
    "debugging.": "check_numerics",
    "dtypes.": "saturate_cast",
    "image.": """adjust_brightness adjust_gamma convert_image_dtype random_brightness
        stateless_random_brightness""",
    "io.": "decode_base64 decode_compressed encode_base64",
    "math.": """abs acos acosh angle asin asinh atan atanh bessel_i0 bessel_i0e bessel_i1 bessel_i1e
        ceil conj cos cosh digamma erf erfc erfcinv erfinv exp expm1 floor imag is_finite is_inf
        is_nan lgamma log log1p log_sigmoid logical_not ndtri negative real reciprocal
        reciprocal_no_nan rint round rsqrt sigmoid sign sin sinh softplus sqrt square tan tanh""",
    "math.special.": """bessel_j0 bessel_j1 bessel_k0 bessel_k0e bessel_k1 bessel_k1e bessel_y0
        bessel_y1 dawsn expint fresnel_cos fresnel_sin spence""",
    "nn.": "elu gelu leaky_relu relu relu6 selu sigmoid silu softsign tanh",
    "strings.": """as_string length lower regex_full_match regex_replace strip substr to_hash_bucket
        to_hash_bucket_fast to_hash_bucket_strong to_number unicode_script
        unicode_transcode upper""",
}
_BINARY = {
    "": "realdiv truncatediv truncatemod",
    "bitwise.": "bitwise_and bitwise_or bitwise_xor left_shift right_shift",
    "dtypes.": "complex",
    "math.": """add atan2 divide divide_no_nan equal floordiv floormod greater greater_equal less
        less_equal logical_and logical_or logical_xor maximum minimum mod multiply multiply_no_nan
        nextafter not_equal pow scalar_mul squared_difference subtract truediv xdivy xlog1py xlogy
        zeta""",
    "nn.": "sigmoid_cross_entropy_with_logits",
}
_ASSERTIONS = "equal greater greater_equal less less_equal near none_equal"


def _assert(check: Callable[..., Any], *operands: Any) -> Any:
    return check(*broadcast_flat(operands)[0])


for _path in _paths(_UNARY):
    _extend(_path, 1, lambda dense, x: x.with_flat_values(dense(x.flat_values)))
for _path in _paths(_BINARY):
    _extend(_path, 2, elementwise)
for _path in _paths({"debugging.assert_": _ASSERTIONS}):
    _extend(_path, 2, _assert)
_extend("debugging.assert_type", 1, _assert)
_extend("clip_by_value", 3, elementwise)


@overload("math.add_n")
def _add_n(inputs: Any, name: Any = None) -> Any:
    return reduce(EXPORTS["math.add"], inputs) if has_ragged(*inputs) else NotImplemented


@overload("strings.join")
def _join(inputs: Any, separator: Any = "", name: Any = None) -> Any:
    if not has_ragged(*inputs):
        return NotImplemented
    flats, nested = broadcast_flat(inputs)
    return assembled(EXPORTS["strings.join"](flats, separator), nested)


@overload("nn.dropout")
def _dropout(x: Any, rate: Any, noise_shape: Any = None, seed: Any = None, name: Any = None) -> Any:
    if not has_ragged(x):
        return NotImplemented
    refuse("tf.nn.dropout on a ragged tensor", noise_shape=noise_shape)
    return map_flat_values(EXPORTS["nn.dropout"], x, rate, seed=seed)


@overload("nn.experimental.stateless_dropout")
def _stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: Any = None
) -> Any:
    if not has_ragged(x):
        return NotImplemented
    refuse("stateless_dropout on a ragged tensor", noise_shape=noise_shape)
    return map_flat_values(EXPORTS["nn.experimental.stateless_dropout"], x, rate, seed, rng_alg)


@overload("bitcast")
def _bitcast(input: Any, type: Any, name: Any = None) -> Any:
    return map_flat_values(EXPORTS["bitcast"], input, type) if has_ragged(input) else NotImplemented


@overload("nn.embedding_lookup")
def _embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: Any = None) -> Any:
    if not has_ragged(params):
        return NotImplemented
    refuse("tf.nn.embedding_lookup in a ragged table", max_norm=max_norm)
    return EXPORTS["gather"](params, ids)
