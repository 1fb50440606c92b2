"""Calls, branches, loops, tensor lists and checks, and host ops between a device's kernels."""

from __future__ import annotations

from typing import Any

import thalweg as tf
from thalweg._conformance.case import SINGLE, SOME_FLOATS, SOME_NUMBERS, Row, Table, exact
from thalweg._conformance.inputs import FEW, Extent, fixed, indices, positive, ties, values
from thalweg._core.registry import raw

_STEPS = values(9, 5, 33)
_WEIGHTS = values(33, 33, low=-0.2, high=0.2)


def _call(x: Any) -> Any:
    return tf.function(tf.sin, autograph=False)(x) * x


def _branch(is_taken: Any, x: Any) -> Any:
    return tf.cond(is_taken, lambda: x * x, lambda: x + x[::-1])


def _switch(which: Any, x: Any) -> Any:
    return tf.switch_case(which, [lambda: x + 1, lambda: tf.exp(x), lambda: -x])


def _repeat(count: Any, x: Any) -> Any:
    return tf.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, y * x + x), (0, x))[1]


def _halve_until_small(x: Any) -> Any:
    return tf.while_loop(lambda y: tf.reduce_max(y) > 0.01, lambda y: (y / 2,), (x,))[0]


def _nested(x: Any) -> Any:
    def step(i: Any, y: Any) -> Any:
        return i + 1, tf.cond(i % 2 == 0, lambda: _repeat(i, y / 4), lambda: tf.cos(y))

    return tf.while_loop(lambda i, y: i < 4, step, (0, x))[1]


def _recurrent(steps: Any, first: Any, second: Any) -> Any:
    return tf.scan(lambda h, x: tf.tanh(x @ first + h @ second), steps, tf.zeros_like(steps[0]))


def _accumulate(variable: Any, steps: Any) -> Any:
    def step(i: Any) -> Any:
        variable.assign_add(steps[i])
        return (i + 1,)

    return tf.while_loop(lambda i: i < 9, step, (0,))


def _array(steps: Any, at: Any) -> list[Any]:
    array = tf.TensorArray(steps.dtype, 9, clear_after_read=False).unstack(steps)
    array = array.write(at, array.read(0) + array.read(8))
    return [array.stack(), array.gather([7, 1]), raw.TensorListLength(array.flow)]


def _growing(steps: Any) -> Any:
    array = tf.TensorArray(steps.dtype, 1, dynamic_size=True, clear_after_read=False)
    array = array.write(0, steps[3]).write(1, steps[5])
    return array.read(1) * array.read(0)


def _checked(x: Any) -> Any:
    tf.debugging.Assert(tf.reduce_all(x > 0), [x])
    return tf.debugging.check_numerics(tf.math.log(x), "the logarithm")


def _cudnn(mode: str, gates: int, batch: Extent = 5, directions: int = 1) -> Row:
    def run(*inputs: Any) -> Any:
        direction = "bidirectional" if directions == 2 else "unidirectional"
        return raw.CudnnRNNV3(*inputs, rnn_mode=mode, direction=direction)[:3]

    states = values(directions, batch, 33)
    params = values(directions * gates * 33 * (17 + 33 + 2), low=-0.2, high=0.2)
    return Row(run, values(9, batch, 17), states, states, params, indices(batch, below=10), slack=4)


TABLE: Table = {
    "call": Row(_call, values(257)),
    "If.then": Row(_branch, fixed(True, tf.bool), values(257), types=SOME_NUMBERS),
    "If.else": Row(_branch, fixed(False, tf.bool), values(257)),
    "If.computed": Row(lambda x: _branch(tf.reduce_sum(x) > 0, x), positive(67, 33)),
    "switch_case": Row(_switch, fixed(1, tf.int32), values(257)),
    "While": Row(_repeat, fixed(4, tf.int32), positive(257), types=SOME_NUMBERS, slack=2),
    "While.no_trips": Row(_repeat, fixed(0, tf.int32), values(257)),
    "While.many_trips": Row(_repeat, fixed(300, tf.int32), values(33, low=0.1, high=0.5), slack=2),
    "While.until": exact(_halve_until_small, positive(1025)),
    "While.nested": Row(_nested, values(67)),
    "While.variable": Row(_accumulate, values(5, 33).in_variable(), _STEPS, gradient=False),
    "recurrent": Row(_recurrent, _STEPS, _WEIGHTS, _WEIGHTS, types=SOME_FLOATS, slack=4),
    "recurrent.unknown": Row(_recurrent, values((4, 9), FEW, 33), _WEIGHTS, _WEIGHTS, slack=4),
    "CudnnRNNV3.lstm": _cudnn("lstm", 4),
    "CudnnRNNV3.gru.unknown": _cudnn("gru", 3, batch=FEW),
    "CudnnRNNV3.bidirectional": _cudnn("rnn_tanh", 1, directions=2),
    "map_fn": Row(lambda x: tf.map_fn(tf.nn.softmax, x), _STEPS),
    "TensorArray": Row(_array, _STEPS, indices(below=9), types=SINGLE | {tf.int64}),
    "TensorArray.dynamic": Row(_growing, _STEPS),
    "checks": Row(_checked, positive(1025)),
    "host.boolean_mask": Row(lambda x: tf.exp(tf.boolean_mask(x * 2, x > 0)), values(257)),
    "host.unique": exact(lambda x: tf.unique(x * 2).y + 1, ties(257), gradient=False),
}
