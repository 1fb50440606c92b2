"""Variables. Their values after the call are compared too."""

from __future__ import annotations

from typing import Any

import thalweg as tf
from thalweg._conformance.case import EVERY_TYPE, SINGLE, SOME_NUMBERS, Row, Table, exact
from thalweg._conformance.inputs import indices, positive, values
from thalweg._core.registry import raw

_NEW = values(33, 67)
_VARIABLE = _NEW.in_variable()


def _assign(variable: Any, new: Any) -> Any:
    old = variable.read_value()
    variable.assign(new)
    return old


def _add_and_subtract(variable: Any, first: Any, second: Any) -> Any:
    variable.assign_add(first)
    between = variable.read_value()
    variable.assign_sub(second)
    return between


def _swap(first: Any, second: Any) -> Any:
    return first.assign(_assign(second, first.read_value()))


def _adam(weights: Any, mean: Any, square: Any, x: Any) -> Any:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ weights))
    gradient = tape.gradient(loss, weights)
    mean.assign_add((gradient - mean) * 0.1)
    square.assign_add((gradient * gradient - square) * 0.001)
    weights.assign_sub(0.1 * mean / (tf.sqrt(square) + 1e-7))
    return loss


def _update(function: Any, *inputs: Any, **options: Any) -> Row:
    return Row(function, *inputs, gradient=False, **options)


def _scatter(name: str, *index_shape: int) -> Row:
    def scatter(variable: Any, at: Any, updates: Any) -> Any:
        getattr(raw, name)(variable.handle, at, updates)
        return variable.read_value()

    inputs = _VARIABLE, indices(*index_shape, below=33), positive(41, 67)
    return _update(scatter, *inputs, types=SINGLE | {tf.int32})


TABLE: Table = {
    "assign": _update(_assign, _VARIABLE, _NEW, types=EVERY_TYPE, precision="exact"),
    "assign.scalar": _update(_assign, values().in_variable(), values()),
    "assign.empty": _update(_assign, values(0, 3).in_variable(), values(0, 3)),
    "assign.transposed": _update(lambda v: v.assign(tf.transpose(v)), values(67, 67).in_variable()),
    "assign.shifted": _update(lambda v: v.assign(tf.roll(v, 1, 0)), values(70_001).in_variable()),
    "assign.slice": _update(lambda v, new: v[3:9:2].assign(new), _VARIABLE, values(3, 67)),
    "assign_add": _update(_add_and_subtract, _VARIABLE, _NEW, _NEW, types=SOME_NUMBERS),
    "swap": _update(_swap, _VARIABLE, _VARIABLE),
    "gather": exact(tf.gather, _VARIABLE, indices(41, below=33)),
    "adam": _update(_adam, _VARIABLE, _VARIABLE, positive(33, 67).in_variable(), values(130, 33)),
    **{
        f"ResourceScatter{name}": _scatter(f"ResourceScatter{name}", 41)
        for name in "Update Add Sub Mul Div Max Min".split()
    },
    **{
        f"ResourceScatterNd{name}": _scatter(f"ResourceScatterNd{name}", 41, 1)
        for name in "Update Add Sub Max Min".split()
    },
}
