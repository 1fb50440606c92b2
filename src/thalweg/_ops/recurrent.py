"""cuDNN's recurrent layers, to which Keras sends an LSTM or a GRU whenever there is a GPU.

The op stands for a graph of ordinary ops with one loop for each layer and direction, so it
compiles on any device and has a loop's gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from thalweg._core.context import eagerly, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, int8, int32
from thalweg._core.errors import NotBuiltError, invalid, refuse
from thalweg._core.graph import Graph
from thalweg._core.registry import Op, composite, raw
from thalweg._core.sizes import UNKNOWN, Dims, differ, exact, merge
from thalweg._core.tensor import Spec, Tensor, spec_of
from thalweg._ops import control, lists
from thalweg._ops.arguments import ranked_dims, require_choice
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import dim_of, shape_of

# What `tf.sysconfig.get_build_info` reports. Keras orders the gates in `params` by it.
VENDOR_BUILD = {"is_cuda_build": False, "is_rocm_build": False}

# From the products with the input and with the last output, and the states, to the next states.
Cell = Callable[..., list[Tensor]]


def require_cudnn_order(rnn_mode: str) -> None:
    """A file orders the gates as cuDNN does, which Keras does only for a CUDA build."""
    differs = {"gru": not VENDOR_BUILD["is_cuda_build"], "lstm": VENDOR_BUILD["is_rocm_build"]}
    if differs.get(rnn_mode):
        what = f"A stored CudnnRNN with rnn_mode={rnn_mode!r}"
        raise NotBuiltError(what, "Export the layer with use_cudnn=False.")


def _lstm(from_input: Any, from_state: Any, h: Any, c: Any) -> list[Tensor]:
    keep_new, keep_old, new, emit = raw.Split(1, from_input + from_state, num_split=4)
    if VENDOR_BUILD["is_rocm_build"]:
        new, emit = emit, new
    c = raw.Sigmoid(keep_old) * c + raw.Sigmoid(keep_new) * raw.Tanh(new)
    return [raw.Sigmoid(emit) * raw.Tanh(c), c]


def _gru(from_input: Any, from_state: Any, h: Any) -> list[Tensor]:
    *input_gates, input_new = raw.Split(1, from_input, num_split=3)
    *state_gates, state_new = raw.Split(1, from_state, num_split=3)
    keep, reset = (raw.Sigmoid(a + b) for a, b in zip(input_gates, state_gates, strict=True))
    if VENDOR_BUILD["is_cuda_build"]:
        keep, reset = reset, keep
    return [keep * h + (1 - keep) * raw.Tanh(input_new + reset * state_new)]


class _Mode(NamedTuple):
    cell: Cell
    gates: int
    states: int


_MODES = {
    "lstm": _Mode(_lstm, gates=4, states=2),
    "gru": _Mode(_gru, gates=3, states=1),
    "rnn_tanh": _Mode(lambda a, b, h: [raw.Tanh(a + b)], gates=1, states=1),
    "rnn_relu": _Mode(lambda a, b, h: [raw.Relu(a + b)], gates=1, states=1),
}
_DIRECTIONS = {"unidirectional": 1, "bidirectional": 2}


class _Network(NamedTuple):
    """A *cell* here is one direction of one layer. Each has its own weights and states."""

    mode: _Mode
    directions: int
    time_major: bool
    cells: int

    def weight_shapes(self, features: Any, units: Any) -> list[tuple[Any, ...]]:
        """The parts of `params`: each cell's two matrices, and then each cell's two biases."""
        rows, shapes = self.mode.gates * units, []
        for cell in range(self.cells):
            width = features if cell < self.directions else units * self.directions
            shapes += [(rows, width), (rows, units)]
        return [*shapes, *[(1, rows)] * (2 * self.cells)]

    def swapped(self, tensor: Tensor) -> Tensor:
        """To or from the layout with time, or the cells, first."""
        return tensor if self.time_major else raw.Transpose(tensor, (1, 0, 2))


def _weights(network: _Network, params: Tensor, *sizes: Any) -> Iterator[list[Tensor]]:
    shapes = network.weight_shapes(*sizes)
    pieces = raw.SplitV(params, [a * b for a, b in shapes], 0, num_split=len(shapes))
    parts = [raw.Reshape(*pair) for pair in zip(pieces, shapes, strict=True)]
    matrices, biases = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    for at in range(0, len(matrices), 2):
        yield [*matrices[at : at + 2], *biases[at : at + 2]]


def _run_cell(
    cell: Cell, x: Any, lengths: Any, weights: list[Any], states: list[Any], is_reversed: bool
) -> list[Tensor]:
    """The outputs at all times, then the final states. Padding leaves the states as they are."""
    input_matrix, state_matrix, input_bias, state_bias = weights
    count = dim_of(x, 0)
    # The input's product does not depend on the states, so all its steps are done at once.
    from_inputs = lists.from_tensor(raw.BatchMatMulV2(x, input_matrix, adj_y=True) + input_bias)

    def step(trip: Any, outputs: Tensor, *old: Tensor) -> list[Tensor]:
        time = count - 1 - trip if is_reversed else trip
        from_state = raw.MatMul(old[0], state_matrix, transpose_b=True) + state_bias
        new = cell(lists.get_item(from_inputs, time, -1), from_state, *old)
        kept = [raw.SelectV2(time < lengths, *pair) for pair in zip(new, old, strict=True)]
        return [trip + 1, lists.set_item(outputs, time, kept[0]), *kept]

    start = [convert(0), lists.reserve(count, element=spec_of(states[0])), *states]
    specs = list(map(spec_of, start))
    test = Graph.trace("has_steps", lambda trip, *_: [trip < count], specs)
    inputs, graphs = control.loop_arguments(start, test, Graph.trace("step", step, specs))
    _, outputs, *final = control.loop(inputs, **graphs)
    return [lists.stack(outputs, shape_of(states[0])), *final]


def _run_network(
    network: _Network, x: Any, h: Tensor, c: Tensor, params: Tensor, lengths: Any
) -> list[Tensor]:
    x = network.swapped(x)
    steps = dim_of(x, 0)
    is_legal = raw.All((lengths >= 0) & (lengths <= steps), 0)
    raw.Assert(is_legal, ["`sequence_lengths` must be from 0 to the number of steps:", lengths])
    lengths = raw.ExpandDims(lengths, 1)
    is_real = raw.Reshape(raw.Range(0, steps, 1), (-1, 1, 1)) < lengths
    # Padding may hold anything, and a NaN there would spoil the gradients.
    x = raw.SelectV2(is_real, x, 0)

    weights = _weights(network, params, dim_of(x, 2), dim_of(h, 2))
    given = map(network.swapped, (h, c)[: network.mode.states])
    initial = zip(*(raw.Unpack(each, num=network.cells) for each in given), strict=True)
    finals = []
    for _ in range(network.cells // network.directions):
        runs = [
            _run_cell(network.mode.cell, x, lengths, next(weights), [*next(initial)], is_reversed)
            for is_reversed in (False, True)[: network.directions]
        ]
        x = raw.SelectV2(is_real, raw.ConcatV2([run[0] for run in runs], 2), 0)
        finals += [run[1:] for run in runs]
    results = [network.swapped(each) for each in (x, *map(raw.Pack, zip(*finals, strict=True)))]
    no_c = [zeros((), x.dtype)] * (2 - network.mode.states)
    # The last two are cuDNN's room for what its gradient needs.
    return [*results, *no_c, zeros((0,), x.dtype), zeros((0,), int8)]


@lru_cache(maxsize=64)
def _traced(network: _Network, specs: tuple[Spec, ...], vendor: tuple[bool, ...]) -> Graph:
    with eagerly():
        return Graph.trace("CudnnRNNV3", partial(_run_network, network), specs)


def _checked(inputs: Sequence[Tensor], attrs: dict[str, Any]) -> tuple[_Network, list[Dims | None]]:
    """The network, and all that is known of each input's shape."""
    refuse(
        "tf.raw_ops.CudnnRNNV3",
        dropout=bool(attrs["dropout"] and attrs["is_training"]),
        num_proj=bool(attrs["num_proj"]),
        input_mode=attrs["input_mode"] != "linear_input",
    )
    require_choice("rnn_mode", attrs["rnn_mode"], _MODES)
    require_choice("direction", attrs["direction"], _DIRECTIONS)
    mode, directions = _MODES[attrs["rnn_mode"]], _DIRECTIONS[attrs["direction"]]
    x, h, c, params, lengths = inputs
    x_dims, h_dims = list(ranked_dims(x, "input", 3)), list(ranked_dims(h, "input_h", 3))
    if mode.states == 2:
        h_dims[:] = merge(h_dims, ranked_dims(c, "input_c", 3), "the shapes of the two states")
    at = int(attrs["time_major"])
    batch = merge([x_dims[at]], [h_dims[at]], "the batch sizes of `input` and `input_h`")
    batch = merge(batch, ranked_dims(lengths, "sequence_lengths", 1), "the batch and its lengths")
    x_dims[at] = h_dims[at] = batch[0]
    cells = h_dims[1 - at]
    if cells is UNKNOWN:
        raise ValueError("CudnnRNNV3 needs the number of layers in `input_h` while it is traced.")
    network = _Network(mode, directions, bool(at), exact(cells))
    if not network.cells or network.cells % directions:
        raise invalid(f"`input_h` needs {directions} states for each layer, but has {cells}.")
    (size,) = ranked_dims(params, "params", 1)
    needed = sum(a * b for a, b in network.weight_shapes(x_dims[2], h_dims[2]))
    if differ(size, needed):
        raise invalid(f"`params` must have {needed} elements, but has {size}.")
    c_dims = tuple(h_dims) if mode.states == 2 else None
    return network, [tuple(x_dims), tuple(h_dims), c_dims, (size,), batch]


def _loosened(shape: Dims | None) -> Dims | None:
    """Outside of tracing, one graph serves all sizes, and the compiler specialises it."""
    is_tracing = isinstance(state.context, Graph)
    return shape if is_tracing or shape is None else (UNKNOWN,) * len(shape)


def _expand(inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
    network, shapes = _checked(inputs, attrs)
    specs = [Spec(x.dtype, _loosened(shape)) for x, shape in zip(inputs, shapes, strict=True)]
    graph = _traced(network, tuple(specs), tuple(VENDOR_BUILD.values()))
    return control.call(inputs, f=graph) if state.context.is_eager else graph.replay(inputs)


@composite(
    "CudnnRNNV3",
    types=FLOATS,
    own={"sequence_lengths": {int32}},
    returns=(None, None, None, None, int8),
)
def cudnn_rnn(
    input: Tensor,
    input_h: Tensor,
    input_c: Tensor,
    params: Tensor,
    sequence_lengths: Tensor,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0,
    seed: int = 0,
    seed2: int = 0,
    num_proj: int = 0,
    is_training: bool = True,
    time_major: bool = True,
) -> list[Tensor]:
    """Outputs are zero beyond a sequence's length, and its final states are those at its end."""
    attrs = {
        "rnn_mode": rnn_mode,
        "input_mode": input_mode,
        "direction": direction,
        "dropout": dropout,
        "num_proj": num_proj,
        "is_training": is_training,
        "time_major": time_major,
    }
    return _expand([input, input_h, input_c, params, sequence_lengths], attrs)


@cudnn_rnn.shape
def _shapes(*inputs: Tensor, **attrs: Any) -> list[Dims]:
    network, (x, h, c, *_) = _checked(inputs, attrs)
    assert x is not None and h is not None
    return [(*x[:2], h[2] * network.directions), h, c or (), (0,), (0,)]


def _under_tape(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
    """The loops save values as they go. A composite's usual gradient would run them twice."""
    op.check_types(inputs)
    outputs = _expand(inputs, attrs)
    if isinstance(state.context, Graph):
        for output, shape in zip(outputs, _shapes(*inputs, **attrs), strict=True):
            output.set_shape(shape)
    return outputs


cudnn_rnn.under_tape = _under_tape
