"""`tf.train.ExponentialMovingAverage`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from thalweg._api.exports import export
from thalweg._core.context import eagerly, state
from thalweg._core.convert import convert
from thalweg._core.errors import NotBuiltError
from thalweg._core.registry import raw
from thalweg._state.variables import Variable


@export("train.ExponentialMovingAverage")
class ExponentialMovingAverage:
    """Keeps a slowly changing copy of each variable.

    As in TensorFlow, `zero_debias` is only for tensors, which only version 1's graphs average.

    >>> v, averages = tf.Variable(0.0), tf.train.ExponentialMovingAverage(0.75)
    >>> averages.apply([v])
    >>> _ = v.assign(8)
    >>> averages.apply([v])
    >>> float(averages.average(v))
    2.0
    """

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self._decay, self._num_updates, self.name = decay, num_updates, name
        self._averages: dict[Any, Variable] = {}

    def _current_decay(self) -> Any:
        decay = convert(self._decay)
        if self._num_updates is None:
            return decay
        count = raw.Cast(convert(self._num_updates), DstT=decay.dtype)
        return raw.Minimum(decay, (1 + count) / (10 + count))

    def apply(self, var_list: Iterable[Any]) -> None:
        """Moves each average towards its variable. A new one starts at the variable's value."""
        if state.context.is_open:
            raise NotBuiltError(
                "A moving average in a tf.Graph", "Use it eagerly or in tf.function."
            )
        share = 1 - self._current_decay()
        for variable in var_list:
            if not isinstance(variable, Variable) or not variable.dtype.is_floating:
                raise TypeError(
                    f"Only tf.Variables of floats are averaged, not {variable!r}. For one of "
                    "Keras's, pass its `value`."
                )
            if variable.ref() not in self._averages:
                with eagerly():
                    made = Variable(variable, trainable=False, name=self.average_name(variable))
                self._averages[variable.ref()] = made
            average = self._averages[variable.ref()]
            average.assign_sub((average - variable) * raw.Cast(share, DstT=variable.dtype))

    def average(self, var: Any) -> Variable | None:
        return self._averages.get(var.ref())

    def average_name(self, var: Any) -> str:
        return f"{var.name.removesuffix(':0')}/{self.name}"
