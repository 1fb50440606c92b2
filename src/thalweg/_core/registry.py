"""The op registry, and `apply`, through which every op passes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert, first_tensor
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotBuiltError, NotStatic, wrong_type
from thalweg._core.loading import import_package
from thalweg._core.shapes import TensorShape
from thalweg._core.sizes import UNKNOWN, product
from thalweg._core.symbolic import Polynomial
from thalweg._core.tensor import EagerTensor, SymbolicTensor, Tensor, dims

Rule = Callable[..., Any]
_RuleT = TypeVar("_RuleT", bound=Rule)
Kind = Literal["primitive", "composite", "host"]

# No shape, list of axes or table of paddings is longer than this.
MAX_STATIC_ELEMENTS = 256
_INTEGER = frozenset({int})
_SIMPLE = (int, float, str, bytes, tuple, DType, type(None))
_TENSORS = frozenset({EagerTensor, SymbolicTensor})


class Call(NamedTuple):
    """One application of an op, as its gradient sees it."""

    op: Op
    inputs: Sequence[Any]
    attrs: dict[str, Any]
    outputs: Sequence[Tensor]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


class Op:
    """An operation with TensorFlow's name. One that TensorFlow lacks starts with `_`.

    The positional parameters of `function` are its inputs, and the keyword-only ones its
    attributes. The function works on arrays for a primitive, and on tensors otherwise.

    Args:
        inputs: The names of the inputs, if `function` takes them as `*inputs`.
        types: The dtypes allowed for the inputs, which all have the same one.
        own: Inputs that have a dtype of their own, with the dtypes allowed for each.
        static: Integer inputs, such as shapes and axes, that rules see as Python values.
        many: The input that is a list of tensors.
        returns: The result's dtype, if not that of the inputs: a dtype, an attribute's name or a
            function of the inputs' dtype. A tuple of these stands for several results.
        count: Gives the number of results from the attributes, if it varies.
        stateful: "reads" or "writes" state, or "checks": it must run even if its result is unused.
        on_sizes: Evaluates a primitive on object arrays of symbolic sizes. True uses `function`.
        cost: For a lowering, roughly the instructions per element. Views cost nothing.
    """

    def __init__(
        self,
        name: str,
        kind: Kind,
        function: Rule,
        *,
        inputs: tuple[str, ...] = (),
        types: Collection[DType] | None = None,
        own: dict[str, Collection[DType] | None] | None = None,
        static: Collection[str] = (),
        many: str | None = None,
        returns: Any = None,
        count: Callable[[dict[str, Any]], int] | None = None,
        stateful: Literal["reads", "writes", "checks"] | None = None,
        on_sizes: Rule | bool = False,
        cost: int = 0,
    ) -> None:
        self.name = name
        self.kind = kind
        self.function = function
        self.parameters = inputs or function.__code__.co_varnames[: function.__code__.co_argcount]
        self.defaults = function.__kwdefaults__ or {}
        self.types = types
        self.own = own or {}
        # Python values take the dtype of an input that allows just one.
        self._only_dtypes = {n: next(iter(d)) for n, d in self.own.items() if d and len(d) == 1}
        self.static = static
        self._static_places = [at for at, name in enumerate(self.parameters) if name in static]
        self.many = many
        self.returns = returns
        self.count = count
        self.stateful = stateful
        self.is_pure = kind != "host" and not stateful
        self.on_sizes = function if on_sizes is True else on_sizes or None
        self.cost = cost
        self.multiple = count is not None or isinstance(returns, tuple)
        self.elementwise = False
        self.quick: Rule | None = None
        self.is_differentiable = True
        self.shape_rule: Rule | None = None
        self.partial_shape_rule: Rule | None = None
        self.gradient_rule: Rule | None = None
        self.lowering_rule: Rule | None = None
        self.precondition_rule: Rule | None = None
        self.decomposition_rule: Rule | None = None
        # Replaces `apply` under a tape, for ops that hold graphs. Set by autodiff.
        self.under_tape: Rule | None = None
        assert name not in OPS, f"{name} is defined twice"
        OPS[name] = self
        setattr(raw, name, self)

    def shape(self, rule: _RuleT) -> _RuleT:
        """Registers a rule that checks the inputs and gives each result's dimensions or Spec."""
        self.shape_rule = rule
        return rule

    def partial_shape(self, rule: _RuleT) -> _RuleT:
        """Registers `rule(*tensors)`: the result's dimensions, for when inference gives up."""
        self.partial_shape_rule = rule
        return rule

    def gradient(self, rule: _RuleT) -> _RuleT:
        """Registers `rule(call, *output_gradients)`, which gives a gradient for each input.

        Trailing Nones may be left out. A costly entry may be a function that computes it.
        """
        self.gradient_rule = rule
        return rule

    def lowering(self, rule: _RuleT) -> _RuleT:
        """Registers `rule(at, *operands, **attrs)`: the kernel IR for one element."""
        self.lowering_rule = rule
        return rule

    def precondition(self, rule: _RuleT) -> _RuleT:
        """Registers ops that are true wherever the NumPy reference would not raise an error."""
        self.precondition_rule = rule
        return rule

    def decomposition(self, rule: _RuleT) -> _RuleT:
        """Registers a host op's meaning in other ops, for devices that cannot call NumPy."""
        self.decomposition_rule = rule
        return rule

    @property
    def parts(self) -> Rule | None:
        """The op's meaning in other ops, if it has one."""
        return self.function if self.kind == "composite" else self.decomposition_rule

    def without_gradient(self) -> Op:
        self.is_differentiable = False
        return self

    def names(self, inputs: Sequence[Any]) -> Sequence[str]:
        """The parameter that each of the flat `inputs` belongs to."""
        if self.many is None:
            return self.parameters
        at = self.parameters.index(self.many)
        repeats = len(inputs) - len(self.parameters) + 1
        return self.parameters[:at] + (self.many,) * repeats + self.parameters[at + 1 :]

    def group(self, inputs: Sequence[Any]) -> list[Any]:
        """The arguments of a rule, from flat inputs whose static values are resolved."""
        if self.many is None:
            return list(inputs)
        start = self.parameters.index(self.many)
        stop = start + len(inputs) - len(self.parameters) + 1
        return [*inputs[:start], list(inputs[start:stop]), *inputs[stop:]]

    def resolve(self, inputs: Sequence[Any], *, partial: bool = False) -> Sequence[Any]:
        """Replaces static inputs with their values. Only `partial` ones may be unknown."""
        if not self.static:
            return inputs
        if self.many is None:
            resolved = list(inputs)
            for at in self._static_places:
                resolved[at] = known(inputs[at], partial=partial)
            return resolved
        pairs = zip(self.names(inputs), inputs, strict=True)
        return [known(x, partial=partial) if name in self.static else x for name, x in pairs]

    def check_types(self, inputs: Sequence[Any]) -> DType | None:
        """Returns the dtype that the inputs share."""
        shared = None
        for name, tensor in zip(self.names(inputs), inputs, strict=True):
            if name in self.static:
                if not isinstance(tensor, Tensor):
                    continue
                allowed: Collection[DType] | None = dtypes.INTEGERS
            elif name in self.own:
                allowed = self.own[name]
            elif shared is None:
                shared, allowed = tensor.dtype, self.types
            elif tensor.dtype is shared:
                continue
            else:
                reason = f"input `{name}` has dtype {tensor.dtype.name}, but an earlier one has "
                raise wrong_type(reason + shared.name)
            if allowed is not None and tensor.dtype not in allowed:
                choices = ", ".join(sorted(dtype.name for dtype in allowed))
                reason = f"input `{name}` has dtype {tensor.dtype.name}, but must be one of: "
                raise wrong_type(reason + choices)
        return shared

    def result_types(self, shared: DType | None, attrs: dict[str, Any]) -> list[DType]:
        def resolve(entry: Any) -> Any:
            if isinstance(entry, str):
                return attrs[entry]
            return entry(shared) if callable(entry) else entry or shared

        if isinstance(self.returns, tuple):
            return [resolve(entry) for entry in self.returns]
        return [resolve(self.returns)] * (self.count(attrs) if self.count else 1)

    def __call__(self, *arguments: Any, **attrs: Any) -> Any:
        """Converts the arguments, so that Python values take the dtype of the tensors."""
        if self.quick is not None and not attrs and (result := self.quick(*arguments)) is not None:
            return result
        is_converted = self.many is None and _TENSORS.issuperset(map(type, arguments))
        is_complete = len(arguments) == len(self.parameters) and not self.static
        inputs = [*arguments] if is_converted and is_complete else self._converted(arguments)
        outputs = apply(self, inputs, self.defaults | attrs)
        return outputs if self.multiple else outputs[0]

    def _converted(self, arguments: Sequence[Any]) -> list[Any]:
        if self.many is not None:
            at = self.parameters.index(self.many)
            arguments = (*arguments[:at], *arguments[at], *arguments[at + 1 :])
        inputs = list(arguments)
        shared = None
        pending = []
        for position, name in enumerate(self.names(inputs)):
            value = inputs[position]
            if name in self.static:
                inputs[position] = _static_argument(value)
            elif name in self.own:
                inputs[position] = convert(value, hint=self._only_dtypes.get(name))
            elif isinstance(value, Tensor) or first_tensor(value) is not None:
                inputs[position] = convert(value)
                shared = shared or inputs[position].dtype
            else:
                pending.append(position)
        # With no tensor to follow, NumPy values decide before Python ones.
        if len(pending) > 1:
            pending.sort(key=lambda at: not hasattr(inputs[at], "dtype"))
        for position in pending:
            inputs[position] = convert(inputs[position], shared)
            shared = inputs[position].dtype
        return inputs

    def __repr__(self) -> str:
        return self.name


class _Ops:
    """Every op by name, so that op families can use each other without importing."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            import_package("thalweg._ops")
        if name not in OPS:
            raise NotBuiltError(f"The op {name}")
        return OPS[name]


OPS: dict[str, Op] = {}
raw = _Ops()


def primitive(name: str, **options: Any) -> Callable[[Rule], Op]:
    """Defines an op that devices implement. The decorated function is its NumPy reference."""
    return lambda function: Op(name, "primitive", function, **options)


def composite(name: str, **options: Any) -> Callable[[Rule], Op]:
    """Defines an op by other ops. Its shape, gradient and kernels follow from the function."""
    return lambda function: Op(name, "composite", function, **options)


def host(name: str, **options: Any) -> Callable[[Rule], Op]:
    """Defines an op that runs in Python, on eager tensors."""
    return lambda function: Op(name, "host", function, **options)


def apply(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
    """Applies `op` in the current context, and shows the call to the tapes."""
    tapes = state.tapes
    if not tapes:
        return state.context.execute(op, inputs, attrs)
    if op.under_tape is not None:
        return list(op.under_tape(op, inputs, attrs))
    state.tapes = ()
    try:
        outputs = state.context.execute(op, inputs, attrs)
    finally:
        state.tapes = tapes
    call = Call(op, inputs, attrs, outputs)
    for tape in tapes:
        tape.record(call)
    return outputs


def are_simple(attrs: dict[str, Any]) -> bool:
    """Whether attributes can be a cache's key. A function would keep all it refers to alive."""
    return all(isinstance(value, _SIMPLE) for value in attrs.values())


def known(value: Any, *, partial: bool = False) -> Any:
    """An integer input as an int or nested tuples. With `partial`, entries may be UNKNOWN."""
    if not isinstance(value, Tensor):
        return value
    array = value._value
    if array is None:
        size = product(dims(value))
        if not isinstance(size, int) or size > MAX_STATIC_ELEMENTS:
            raise NotStatic(value)
        array = np.full(dims(value), UNKNOWN, object)
    if not partial and array.dtype == object and any(entry is UNKNOWN for entry in array.flat):
        raise NotStatic(value)
    return _as_tuples(array.tolist())


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return type(value) is int or isinstance(value, Polynomial) or value is UNKNOWN


def _static_argument(value: Any) -> Any:
    """Plain integers stay Python values, which saves making a tensor and reading it back."""
    if type(value) is int:
        return value
    if type(value) in (list, tuple) and _INTEGER.issuperset(map(type, value)):
        return tuple(value)
    if isinstance(value, range) or (isinstance(value, TensorShape) and value.is_fully_defined()):
        return tuple(value)
    if _is_plain(value):
        return _as_tuples(value)
    tensor = convert(value, hint=dtypes.int64)
    # TensorFlow truncates float tensors that are listed as a shape, and Keras relies on it.
    is_listed = isinstance(value, list | tuple) and first_tensor(value) is not None
    return raw.Cast(tensor, DstT=dtypes.int64) if is_listed and tensor.dtype.is_floating else tensor
