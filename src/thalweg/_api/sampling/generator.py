"""`tf.random.Generator`: a stream of random numbers whose state is a variable."""

from __future__ import annotations

import secrets
from typing import Any

import numpy as np

from thalweg._api.exports import export
from thalweg._api.random import Algorithm, Stream, as_algorithm, draw_normal, draw_uniform
from thalweg._api.sampling.distributions import stateless_binomial
from thalweg._core import dtypes
from thalweg._core.context import eagerly
from thalweg._core.convert import convert, first_tensor
from thalweg._core.dtypes import int64, uint64
from thalweg._core.errors import UnimplementedError
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.generators import read_and_skip
from thalweg._ops.random import PHILOX
from thalweg._ops.seeded import seed_from
from thalweg._state import seeds
from thalweg._state.trackable import AutoTrackable, catch_up
from thalweg._state.variables import Variable

_WORD = 2**64


def _state_size(alg: Any) -> int:
    """A state is the words of the counter, lowest first, and then the key."""
    return 2 if as_algorithm(alg) is Algorithm.THREEFRY else 3


def _as_words(values: Any) -> Tensor:
    if first_tensor(values) is not None:
        return cast(convert(values), int64)
    given = np.array(values, object)
    words = np.array([int(value) % _WORD for value in given.flat], np.uint64)
    return convert(words.view(np.int64).reshape(given.shape))


@export("random.create_rng_state", "random.experimental.create_rng_state")
def create_rng_state(seed: Any, alg: Any) -> Tensor:
    """An int is cut into words. A vector is cut short, or gets zeros in front."""
    size = _state_size(alg)
    if isinstance(seed, int):
        seed = [seed // _WORD**place for place in range(size)]
    words = raw.Reshape(_as_words(seed), [-1])[:size]
    return raw.EnsureShape(raw.Pad(words, [[size - raw.Size(words), 0]]), shape=[size])


@export("random.Generator", "random.experimental.Generator")
class Generator(AutoTrackable):
    """Make one with `from_seed`, or another of the `from_` methods."""

    def __init__(
        self, copy_from: Generator | None = None, state: Any = None, alg: Any = None
    ) -> None:
        if (state is None, alg is None) != (copy_from is not None,) * 2:
            raise ValueError("A Generator needs either `copy_from`, or both `state` and `alg`.")
        if copy_from is not None:
            state, alg = copy_from.state.value(), copy_from.algorithm
        self._alg = as_algorithm(alg)
        if not isinstance(state, Variable):
            state = Variable(_as_words(state), trainable=False, name="StateVar")
        state.shape.assert_is_compatible_with([_state_size(alg)])
        self._state_var: Variable = state

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> Generator:
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Generator:
        alg = alg or Algorithm.PHILOX
        return cls(state=create_rng_state(seed, alg), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Generator:
        return cls.from_seed(secrets.randbelow(_WORD**3), alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Generator:
        return cls(state=cls._joined(key, counter), alg=alg)

    @staticmethod
    def _joined(key: Any, counter: Any) -> Tensor:
        return raw.ConcatV2([_as_words(counter), raw.Reshape(_as_words(key), [1])], 0)

    def reset(self, state: Any) -> None:
        self.state.assign(_as_words(state))

    def reset_from_seed(self, seed: Any) -> None:
        self.reset(create_rng_state(seed, self._alg))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        self.reset(self._joined(key, counter))

    @property
    def state(self) -> Variable:
        catch_up()
        return self._state_var

    @property
    def algorithm(self) -> int:
        return self._alg.value

    @property
    def key(self) -> Tensor:
        return self.state.value()[-1]

    def skip(self, delta: Any) -> Tensor:
        """Moves on as drawing `delta` numbers would, and returns the earlier state."""
        if self._alg is Algorithm.THREEFRY:
            raise UnimplementedError(None, None, "ThreeFry is not built. Use alg='philox'.")
        count = cast(convert(delta, hint=int64), uint64)
        with self.state._storage.lock:
            return read_and_skip(self.state.handle, PHILOX, count)

    def _stream(self, shape: Any) -> Stream:
        words = cast(self.skip(seeds.count_of(shape)), uint64)
        return words[2:], words[:2]

    def normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: Any = None,
    ) -> Tensor:
        op = raw.StatelessRandomNormalV2
        return draw_normal(op, shape, self._stream(shape), mean, stddev, dtype)

    def truncated_normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: Any = None,
    ) -> Tensor:
        op = raw.StatelessTruncatedNormalV2
        return draw_normal(op, shape, self._stream(shape), mean, stddev, dtype)

    def uniform(
        self,
        shape: Any,
        minval: Any = 0,
        maxval: Any = None,
        dtype: Any = dtypes.float32,
        name: Any = None,
    ) -> Tensor:
        return draw_uniform(shape, self._stream(shape), minval, maxval, dtype)

    def uniform_full_int(self, shape: Any, dtype: Any = uint64, name: Any = None) -> Tensor:
        return self.uniform(shape, None, None, dtype)

    def binomial(
        self, shape: Any, counts: Any, probs: Any, dtype: Any = dtypes.int32, name: Any = None
    ) -> Tensor:
        return stateless_binomial(shape, seed_from(self._stream([1])), counts, probs, dtype)

    def make_seeds(self, count: Any = 1) -> Tensor:
        """Seeds for the stateless functions, one in each column."""
        keys = self.uniform_full_int([count], int64)
        return raw.Pack([keys, raw.ZerosLike(keys)])

    def split(self, count: int = 1) -> list[Generator]:
        """Generators that are independent of each other and of this one."""
        keys = raw.Unpack(self.uniform_full_int([count], int64), num=count)
        return [Generator.from_key_counter(key, [0, 0], self._alg) for key in keys]


_global_generator: Generator | None = None


@export("random.get_global_generator", "random.experimental.get_global_generator")
def get_global_generator() -> Generator:
    global _global_generator
    if _global_generator is None:
        with eagerly():
            _global_generator = Generator.from_non_deterministic_state()
    return _global_generator


@export("random.set_global_generator", "random.experimental.set_global_generator")
def set_global_generator(generator: Generator) -> None:
    """Functions that are already traced keep the generator that they saw."""
    global _global_generator
    _global_generator = generator
