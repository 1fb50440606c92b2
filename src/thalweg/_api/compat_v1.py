"""The functions of `tf.compat.v1` that work eagerly, and differ from their successors."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import EXPORTS, export
from thalweg._core import dtypes, nest
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.shapes import Dimension, TensorShape
from thalweg._tracing import control_flow

export("compat.v1.Dimension")(Dimension)


def renamed(old: Any, new: Any) -> Any:
    """The value of an argument that has two names."""
    if old is not None and new is not None:
        raise ValueError("An argument was given under both its old and its new name.")
    return new if old is None else old


@export("compat.dimension_value", "compat.v1.dimension_value")
def dimension_value(dimension: Any) -> Any:
    return dimension.value if isinstance(dimension, Dimension) else dimension


@export("compat.dimension_at_index", "compat.v1.dimension_at_index")
def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    return Dimension(shape[index])


@export("compat.v1.set_random_seed", "compat.v1.random.set_random_seed")
def set_random_seed(seed: int | None) -> None:
    EXPORTS["random.set_seed"](seed)


@export("compat.v1.assign")
def assign(
    ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: Any = None
) -> Any:
    """As in TensorFlow, it is the variable that decides whether its shape may change."""
    return ref.assign(value)


@export("compat.v1.assign_add")
def assign_add(ref: Any, value: Any, use_locking: Any = None, name: Any = None) -> Any:
    return ref.assign_add(value)


@export("compat.v1.assign_sub")
def assign_sub(ref: Any, value: Any, use_locking: Any = None, name: Any = None) -> Any:
    return ref.assign_sub(value)


@export("compat.v1.cond")
def cond(
    pred: Any,
    true_fn: Any = None,
    false_fn: Any = None,
    strict: bool = False,
    name: Any = None,
    fn1: Any = None,
    fn2: Any = None,
) -> Any:
    result = control_flow.cond(pred, renamed(fn1, true_fn), renamed(fn2, false_fn))
    return result if strict else control_flow.unwrapped(result)


@export("compat.v1.while_loop")
def while_loop(
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: Any = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """One variable loses its list: eagerly if `body` gives it bare, and in a graph by default."""
    options = {"back_prop": back_prop, "maximum_iterations": maximum_iterations}
    if not state.context.is_eager:
        result = control_flow.while_loop(cond, body, loop_vars, shape_invariants, **options)
        is_single = len(nest.flatten(result)) == 1
        return nest.flatten(result)[0] if is_single and not return_same_structure else result
    is_bare = False

    def watched_body(*values: Any) -> Any:
        nonlocal is_bare
        results = body(*values)
        is_bare = not isinstance(results, list | tuple)
        return results

    result = control_flow.while_loop(cond, watched_body, loop_vars, shape_invariants, **options)
    return result[0] if is_bare and isinstance(result, list | tuple) else result


@export("compat.v1.where")
def where(condition: Any, x: Any = None, y: Any = None, name: Any = None) -> Any:
    """Nothing is broadcast, except that a vector of conditions chooses whole rows."""
    if x is None or y is None:
        return EXPORTS["where"](condition, x, y)
    chosen, first = convert(condition), convert(x)
    fits = first.shape[:1] if chosen.ndim == 1 else first.shape
    is_wrong = chosen.ndim != 0 and not chosen.shape.is_compatible_with(fits)
    if is_wrong or not first.shape.is_compatible_with(convert(y).shape):
        raise invalid(f"tf.compat.v1.where cannot choose by {chosen.shape} from {first.shape}.")
    ones = raw.Fill([raw.Rank(first) - raw.Rank(chosen)], 1)
    return raw.SelectV2(raw.Reshape(chosen, raw.ConcatV2([raw.Shape(chosen), ones], 0)), x, y)


@export("compat.v1.pad")
def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", name: Any = None, constant_values: Any = 0
) -> Any:
    return EXPORTS["pad"](tensor, paddings, mode, constant_values)


@export("compat.v1.boolean_mask")
def boolean_mask(tensor: Any, mask: Any, name: Any = "boolean_mask", axis: Any = None) -> Any:
    return EXPORTS["boolean_mask"](tensor, mask, axis)


@export("compat.v1.gather")
def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    name: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Any:
    return EXPORTS["gather"](params, indices, axis=axis, batch_dims=batch_dims)


@export("compat.v1.gather_nd")
def gather_nd(
    params: Any, indices: Any, name: Any = None, batch_dims: int = 0, bad_indices_policy: str = ""
) -> Any:
    return EXPORTS["gather_nd"](params, indices, batch_dims, bad_indices_policy=bad_indices_policy)


@export("compat.v1.gradients")
def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: Any = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = "none",
) -> Any:
    options = {"stop_gradients": stop_gradients, "unconnected_gradients": unconnected_gradients}
    return EXPORTS["gradients"](ys, xs, grad_ys, **options)


@export("compat.v1.sparse_concat")
def sparse_concat(
    axis: Any,
    sp_inputs: Any,
    name: Any = None,
    expand_nonconcat_dim: bool = False,
    concat_dim: Any = None,
    expand_nonconcat_dims: Any = None,
) -> Any:
    expands = bool(expand_nonconcat_dim or expand_nonconcat_dims)
    return EXPORTS["sparse.concat"](renamed(concat_dim, axis), sp_inputs, expands)


@export("compat.v1.math.in_top_k", "compat.v1.nn.in_top_k")
def in_top_k(predictions: Any, targets: Any, k: Any, name: Any = None) -> Any:
    return EXPORTS["math.in_top_k"](targets, predictions, k)


@export("compat.v1.nn.convolution")
def convolution(
    input: Any,
    filter: Any,
    padding: Any,
    strides: Any = None,
    dilation_rate: Any = None,
    name: Any = None,
    data_format: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Any:
    kernel, rates = renamed(filter, filters), renamed(dilation_rate, dilations)
    return EXPORTS["nn.convolution"](input, kernel, strides, padding, data_format, rates)


@export("compat.v1.nn.conv2d_transpose")
def conv2d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    name: Any = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Any:
    operands = renamed(value, input), renamed(filter, filters)
    layout = output_shape, strides, padding, data_format, dilations
    return EXPORTS["nn.conv2d_transpose"](*operands, *layout)


def _export_pool(kind: str) -> None:
    @export(f"compat.v1.nn.{kind}")
    def pool(
        value: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str = "NHWC",
        name: Any = None,
        input: Any = None,
    ) -> Any:
        return EXPORTS[f"nn.{kind}2d"](renamed(value, input), ksize, strides, padding, data_format)


_export_pool("avg_pool")
_export_pool("max_pool")


def _export_initializer(name: str, *defaults: tuple[str, Any]) -> None:
    """Version 1 takes the dtype when the initializer is made, after the other arguments."""

    @export(f"compat.v1.{name}_initializer", f"compat.v1.initializers.{name}")
    def initializer(*args: Any, **kwargs: Any) -> Any:
        options = dict(defaults, dtype=dtypes.float32)
        if len(args) > len(options):
            raise TypeError(f"{name}_initializer takes only {', '.join(options)}.")
        options |= dict(zip(options, args, strict=False)) | kwargs
        own_dtype = options.pop("dtype")
        successor = EXPORTS[f"{name}_initializer"](**options)
        return lambda shape, dtype=None: successor(shape, dtype or own_dtype)


_export_initializer("zeros")
_export_initializer("ones")
_export_initializer("constant", ("value", 0))
_export_initializer("random_normal", ("mean", 0.0), ("stddev", 1.0), ("seed", None))
_export_initializer("random_uniform", ("minval", 0.0), ("maxval", 1.0), ("seed", None))
