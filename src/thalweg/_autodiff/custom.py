"""Functions whose gradient is not that of their ops."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from thalweg._autodiff.tape import Gradient, Tape, VariableWatcher, or_zeros
from thalweg._core import nest
from thalweg._core.context import Context, entered, state
from thalweg._core.convert import convert
from thalweg._core.graph import Closure, Graph, Values
from thalweg._core.registry import Call, raw
from thalweg._core.tensor import Tensor, TensorLike, spec_of


class _UserGradient(Closure):
    """The user's function. It closes over tensors of the context that the forward pass ran in."""

    def __init__(
        self,
        function: Callable[[list[Tensor]], list[Gradient]],
        home: Context,
        replays: tuple[Values, ...] = (),
    ) -> None:
        self._function = function
        self._home = home
        self._replays = replays

    def rebound(self, values: Values) -> Closure:
        return _UserGradient(self._function, self._home, (*self._replays, values))

    def __call__(self, call: Call, gradients: Sequence[Gradient]) -> list[Gradient]:
        seeds = or_zeros(gradients, call.outputs)
        found = self._run_elsewhere(seeds) if self._replays else self._function(seeds)
        return [*[None] * len(seeds), *found]

    def _run_elsewhere(self, seeds: list[Tensor]) -> list[Gradient]:
        """Traces the function where it was made, then replays it on the tensors' successors."""
        graph = Graph("custom_gradient", self._home)
        with graph.as_default():
            traced = self._function([graph.add_parameter(spec_of(seed)) for seed in seeds])
            graph.finish([g for g in traced if g is not None])
        captured = graph.captured
        for values in self._replays:
            captured = [values.get(id(tensor), tensor) for tensor in captured]
        found = iter(graph.replay(seeds + captured))
        return [None if g is None else next(found) for g in traced]


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorates a function that returns its result and a function for its gradient."""
    if f is None:
        return custom_gradient
    name = getattr(f, "__name__", repr(f))

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        args = nest.map_structure(_as_argument, args)
        watcher = VariableWatcher()
        with entered(state.context, (*state.tapes, watcher)):
            result, grad_fn = f(*args, **kwargs)
        variables = watcher.variables()
        is_method = args and _wraps(inspect.getattr_static(args[0], name, None), decorated)
        inputs = nest.flatten(args[1:] if is_method else args)
        is_tensor = [isinstance(value, Tensor) for value in inputs]
        if variables and not _takes_variables(grad_fn):
            raise TypeError(
                f"{name} reads the variables {[v.name for v in variables]}, so its gradient "
                "function must take the keyword argument `variables`."
            )

        def gradient(seeds: list[Tensor]) -> list[Gradient]:
            found, of_variables = (
                grad_fn(*seeds, variables=variables) if variables else (grad_fn(*seeds), [])
            )
            found = nest.flatten(found)
            if len(found) != len(inputs) or len(of_variables) != len(variables):
                raise ValueError(
                    f"The gradient of {name} must return {len(inputs)} gradients for inputs "
                    f"and {len(variables)} for variables, not {len(found)} and {len(of_variables)}."
                )
            kept = [*compress(found, is_tensor), *of_variables]
            return [None if g is None else convert(g) for g in kept]

        reached = [*compress(inputs, is_tensor), *(variable.handle for variable in variables)]
        return with_gradient(result, reached, gradient)

    return decorated


def _wraps(outer: Any, function: Callable[..., Any]) -> bool:
    """Whether `outer` is the function, or a decorator's wrapper of it."""
    return inspect.unwrap(outer, stop=lambda inner: inner is function) is function


def with_gradient(
    result: Any, reached: list[Tensor], gradient: Callable[[list[Tensor]], list[Gradient]]
) -> Any:
    """`result`, whose gradient goes to the tensors in `reached` and nowhere else."""
    outputs = _tensors_of(result)
    closure = _UserGradient(gradient, state.context)
    copies = iter(raw.IdentityN(outputs + reached, N=len(outputs), gradient=closure))
    return nest.map_structure(lambda leaf: None if leaf is None else next(copies), result)


def _tensors_of(result: Any) -> list[Tensor]:
    return [convert(value) for value in nest.flatten(result) if value is not None]


class _Inputs(Tape):
    """Watches every tensor that is used without having been computed, and records nothing."""

    def __init__(self) -> None:
        super().__init__()
        # An id alone would be taken for that of a variable which is made later.
        self._computed: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def tracks(self, value: Any) -> bool:
        if isinstance(value, Tensor) and id(value) not in self._computed:
            self.watch(value)
        return False

    def record(self, call: Call) -> None:
        super().record(call)
        self._computed.update((id(output), output) for output in call.outputs)


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `f` keep no values for its gradient, which calls it again instead.

    The gradient reaches all that `f` uses: arguments, variables and tensors in its closure.
    """

    @functools.wraps(f)
    def recomputing(*args: Any, **kwargs: Any) -> Any:
        used = _Inputs()
        with entered(state.context, (used,)):
            result = nest.map_structure(_copied, f(*args, **kwargs))
        sources = list(used.tracked.values())

        def gradient(seeds: list[Tensor]) -> list[Gradient]:
            tape = Tape()
            for source in sources:
                tape.watch(source)
            with entered(state.context, (*state.tapes, tape)):
                again = _tensors_of(f(*args, **kwargs))
            return tape.gradients(again, seeds, sources)

        return with_gradient(result, sources, gradient)

    return recomputing


def _copied(value: Any) -> Tensor | None:
    """A tensor that is merely passed on counts as used too."""
    return None if value is None else raw.Identity(value)


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """Computes `f`, but has the gradient of the identity."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        def backward(*seeds: Tensor, variables: Any = None) -> Any:
            return seeds if variables is None else (seeds, [None] * len(variables))

        return f(*args, **kwargs), backward

    return functools.wraps(f)(custom_gradient(forward))


def _as_argument(value: Any) -> Any:
    """Tensors and variables become tensors. Other values reach the function as they are."""
    return convert(value) if isinstance(value, TensorLike | np.ndarray | float) else value


def _takes_variables(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters
    return "variables" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
