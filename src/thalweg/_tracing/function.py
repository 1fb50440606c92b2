"""`tf.function`."""

from __future__ import annotations

import copy
import functools
import inspect
import pkgutil
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from thalweg._core import dtypes, nest
from thalweg._core.cache import BoundedCache
from thalweg._core.context import state
from thalweg._core.errors import refuse
from thalweg._core.graph import Graph
from thalweg._core.registry import apply
from thalweg._core.tensor import EagerTensor, SymbolicTensor, Tensor, unwrap
from thalweg._ops import control
from thalweg._runtime.executor import Executor
from thalweg._state.names import name_scope
from thalweg._state.trackable import Trackable
from thalweg._tracing import reports
from thalweg._tracing.specs import TypeSpec, as_value, components, with_components
from thalweg._tracing.trace_keys import (
    Arguments,
    LeafSpec,
    common_specs,
    conformed,
    fits,
    leaf_spec,
    placeholder,
)

_MAX_TRACES = 256
_runs_eagerly = False
# Each of these is told the graph of every function that is called outside any other.
CALL_WATCHERS: list[Callable[[Graph], None]] = []


def run_functions_eagerly(run_eagerly: bool) -> None:
    global _runs_eagerly
    _runs_eagerly = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    return _runs_eagerly


def _is_parameter(tensor: Tensor) -> bool:
    return isinstance(tensor, SymbolicTensor) and tensor.op.type == "Placeholder"


def _named_arguments(bound: inspect.BoundArguments) -> Iterator[tuple[str, Any]]:
    for name, value in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            yield from ((f"{name}_{at}", item) for at, item in enumerate(value))
        else:
            yield from value.items() if kind is inspect.Parameter.VAR_KEYWORD else [(name, value)]


class ConcreteFunction(Trackable):
    """One trace of a function."""

    _is_function = True
    _scope = None

    def __init__(self, owner: Function, arguments: Arguments, specs: Sequence[LeafSpec]) -> None:
        self._signature = owner._signature
        self._key, self._scope = arguments.key, state.scope
        self._specs = specs
        self.graph = graph = Graph(owner.__name__)
        # A trace serves every later caller, so it takes no name scope from the first.
        with graph.as_default(), name_scope(""):
            leaves = [placeholder(spec, graph) for spec in specs]
            examples = zip(graph.parameters, arguments.tensors, strict=True)
            graph.examples = {id(p): x for p, x in examples if isinstance(x, Tensor)}
            args, kwargs = arguments.with_leaves(leaves)
            for name, value in _named_arguments(self._signature.bind(*args, **kwargs)):
                for parameter in filter(_is_parameter, components(value)):
                    parameter.op.name = graph.unique_name(name)  # type: ignore[attr-defined]
            self.structured_input_signature = arguments.described(specs)
            self.structured_outputs = nest.map_structure(
                as_value, owner._traceable()(*args, **kwargs)
            )
            graph.finish(components(self.structured_outputs))
        graph.examples = {}

    @property
    def name(self) -> bytes:
        return self.graph.name.encode()

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(lambda x: getattr(x, "shape", None), self.structured_outputs)

    @property
    def output_dtypes(self) -> Any:
        return nest.map_structure(lambda x: getattr(x, "dtype", None), self.structured_outputs)

    @property
    def inputs(self) -> list[Tensor]:
        return self.graph.inputs

    @property
    def outputs(self) -> list[Tensor]:
        return self.graph.outputs

    @property
    def captured_inputs(self) -> list[Tensor]:
        return self.graph.captured

    @property
    def variables(self) -> tuple[Any, ...]:
        """The variables that the function reads or writes."""
        handles = [x for x in self.captured_inputs if isinstance(x, EagerTensor)]
        stores = [unwrap(x) for x in handles if x.dtype is dtypes.resource]
        owners = [store.variable() for store in stores if hasattr(store, "variable")]
        return tuple(owner for owner in owners if owner is not None)

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def function_type(self) -> reports.FunctionType:
        return reports.FunctionType(self._bound(), self.structured_outputs, self.captured_inputs)

    def _run(self, tensors: list[Tensor]) -> Any:
        captured = self.graph.captured
        if state.scope and state.scope != self._scope:
            captured = state.scope.localised(captured)
        inputs = tensors + captured
        if state.context.is_eager or state.context.is_open:
            for watcher in CALL_WATCHERS:
                watcher(self.graph)
            outputs = apply(control.call, inputs, {"f": self.graph})
        else:
            outputs = self.graph.replay(inputs)
        return self._packed(outputs)

    def _packed(self, outputs: list[Tensor]) -> Any:
        return with_components(self.structured_outputs, outputs)

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        return [self]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._prepared(args, kwargs)[1])

    def _prepared(self, args: Any, kwargs: Any) -> tuple[ConcreteFunction, list[Tensor]]:
        """Arguments that were not tensors when the function was traced may be left out."""
        bound = self._bound()
        for name, value in self._signature.bind_partial(*args, **kwargs).arguments.items():
            traced = bound.arguments.get(name)
            is_keywords = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            given = traced | value if traced and is_keywords else value
            bound.arguments[name] = conformed(given, traced, name)
        arguments = Arguments((bound.args, bound.kwargs))
        if arguments.key != self._key or not fits(arguments.specs, self._specs):
            raise TypeError(f"{self.graph.name} was traced for {self.structured_input_signature}.")
        return self, arguments.tensors

    def _bound(self) -> inspect.BoundArguments:
        args, kwargs = self.structured_input_signature
        return self._signature.bind(*args, **kwargs)

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        return str(self.function_type)

    def __str__(self) -> str:
        return f"ConcreteFunction {self.pretty_printed_signature()}"

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.function_type!r} at {id(self):#x}>"


class Function(Trackable):
    """A Python function that runs as a graph, traced once for each kind of arguments."""

    __name__: str
    _is_function = True

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None,
        *,
        autograph: bool,
        jit_compile: bool | None,
        reduce_retracing: bool,
    ) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.__name__ = getattr(python_function, "__name__", "function")
        self.python_function = python_function
        if isinstance(input_signature, TypeSpec):
            raise TypeError(f"`input_signature` must be a list, such as [{input_signature}].")
        self.input_signature = None if input_signature is None else tuple(input_signature)
        if not all(isinstance(spec, TypeSpec) for spec in nest.flatten(self.input_signature or ())):
            raise TypeError(
                f"`input_signature` must hold only TypeSpecs, but is {input_signature}."
            )
        self._autograph = autograph
        self._jit_compile = jit_compile
        self._reduce_retracing = reduce_retracing
        self._signature = inspect.signature(python_function)
        self._traces: BoundedCache[ConcreteFunction] = BoundedCache(_MAX_TRACES)
        self._methods: dict[int, Function] = {}
        self._trace_count = 0
        self._retraces = reports.Retraces()
        self._lock = threading.RLock()

    def _traceable(self) -> Callable[..., Any]:
        from thalweg._tracing.autograph.conversion import converted_on_request

        function = self.python_function
        if isinstance(function, _WeakMethod):
            function = function.bound()
        return converted_on_request(function) if self._autograph else function

    def _arguments(self, args: Any, kwargs: Any, *, accept_specs: bool = False) -> Arguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        args = bound.args
        if self.input_signature is not None:
            count = len(self.input_signature)
            names = [*self._signature.parameters, *["args"] * count]
            if len(args) < count:
                raise TypeError(
                    f"`input_signature` has {count} entries, for {len(args)} arguments."
                )
            args = (*map(conformed, args, self.input_signature, names), *args[count:])
        return Arguments((args, bound.kwargs), accept_specs=accept_specs)

    def _concrete(self, arguments: Arguments, *, exactly: bool = False) -> ConcreteFunction:
        specs = arguments.specs
        if self.input_signature is not None:
            declared = list(map(leaf_spec, nest.flatten(self.input_signature)))
            specs = (*declared, *specs[len(declared) :])
        key = arguments.key, specs, state.scope
        found = self._traces.get(key)
        if found is not None and (not exactly or found._specs == specs):
            return found
        with self._lock:
            kind = arguments.key, state.scope
            related = [x for x in self._traces.values() if (x._key, x._scope) == kind]
            for trace in related:
                if trace._specs == specs or (not exactly and fits(specs, trace._specs)):
                    return self._traces.put(key, trace)
            is_relaxed = self._reduce_retracing and bool(related) and not exactly
            for trace in related if is_relaxed else ():
                specs = common_specs(specs, trace._specs) or specs
            trace = self._trace(key, arguments, specs, sizes_vary=is_relaxed)
            if not exactly:
                self._retraces.note(self.__name__, trace._bound())
            return trace

    def _trace(
        self, key: Hashable, arguments: Arguments, specs: Sequence[LeafSpec], *, sizes_vary: bool
    ) -> ConcreteFunction:
        self._trace_count += 1
        trace = ConcreteFunction(self, arguments, specs)
        if trace.graph.variables_created:
            self._trace_count += 1
            trace = ConcreteFunction(self, arguments, specs)
        if trace.graph.variables_created:
            raise ValueError(
                f"{self.__name__} creates a tf.Variable on every call, but a tf.function may do so "
                "only on its first. Create the variable once, outside the function."
            )
        graph = trace.graph
        graph.derived[Executor] = Executor(
            graph, always_compile=bool(self._jit_compile), sizes_vary=sizes_vary
        )
        # A trace that uses the tensors of an enclosing trace is of no use anywhere else.
        if not any(isinstance(tensor, SymbolicTensor) for tensor in graph.captured):
            graph.parent = None
            self._traces.put(key, trace)
        return trace

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _runs_eagerly:
            return self.python_function(*args, **kwargs)
        arguments = self._arguments(args, kwargs)
        if state.scope and state.scope.shares_a_graph:
            # The replicas must be able to meet inside this function.
            args, kwargs = arguments.as_tensors()
            return nest.map_structure(as_value, self._traceable()(*args, **kwargs))
        return self._concrete(arguments)._run(arguments.tensors)

    def _prepared(self, args: Any, kwargs: Any) -> tuple[ConcreteFunction, list[Tensor]]:
        """The trace that a call would run, and the tensors that it would be given."""
        arguments = self._arguments(args, kwargs)
        return self._concrete(arguments), arguments.tensors

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> ConcreteFunction:
        if self.input_signature is not None and not args and not kwargs:
            args = self.input_signature
        return self._concrete(self._arguments(args, kwargs, accept_specs=True), exactly=True)

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        if self.input_signature is not None:
            self.get_concrete_function()
        return list(dict.fromkeys(self._traces.values()))

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        traces = [] if save_type == "checkpoint" else self._list_all_concrete_functions()
        return {f"trace_{at}": trace for at, trace in enumerate(traces)}

    def experimental_get_tracing_count(self) -> int:
        return self._trace_count

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        traces = dict.fromkeys(self._traces.values())
        return "\n\n".join(trace.pretty_printed_signature(verbose) for trace in traces)

    def _copy_for(self, python_function: Callable[..., Any]) -> Function:
        return Function(
            python_function,
            self.input_signature,
            autograph=self._autograph,
            jit_compile=self._jit_compile,
            reduce_retracing=self._reduce_retracing,
        )

    def __deepcopy__(self, memo: Any) -> Function:
        return self._copy_for(copy.deepcopy(self.python_function, memo))

    def __reduce__(self) -> Any:
        """One that took its function's name is pickled by that. Any other leaves its traces."""
        name = getattr(self, "__qualname__", "")
        with suppress(ImportError, AttributeError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        options = self._autograph, self._jit_compile, self._reduce_retracing
        return function, (self.python_function, self.input_signature, *options)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Each instance has traces of its own, which do not keep it alive."""
        if instance is None:
            return self
        if id(instance) not in self._methods:
            self._methods[id(instance)] = self._copy_for(
                _WeakMethod(self.python_function, instance)
            )
            weakref.finalize(instance, self._methods.pop, id(instance))
        return BoundFunction(self._methods[id(instance)], instance)


class _WeakMethod:
    def __init__(self, function: Callable[..., Any], instance: Any) -> None:
        self._function = function
        self._instance = weakref.ref(instance)
        self.__name__ = getattr(function, "__name__", "method")
        self.__signature__ = inspect.signature(self.bound())

    def bound(self) -> Callable[..., Any]:
        return types.MethodType(self._function, self._instance())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.bound()(*args, **kwargs)


class BoundFunction(Trackable):
    """A method's `Function`, together with the instance that must outlive the call."""

    _is_function = True

    def __init__(self, function: Function, instance: Any) -> None:
        self._function = function
        self.__self__ = instance
        self.__signature__ = function._signature

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return self._function._trackable_children(save_type)

    def __reduce__(self) -> Any:
        return getattr, (self.__self__, self.__name__)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_function"), name)


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: Any = None,
) -> Any:
    """Turns a Python function into a graph, which is compiled once it is hot or large.

    `jit_compile=True` compiles it on the first call.

    >>> double = tf.function(lambda x: x * 2)
    >>> int(double(tf.constant(4)))
    8
    """
    refuse(
        "tf.function",
        experimental_implements=experimental_implements,
        experimental_autograph_options=experimental_autograph_options,
        experimental_attributes=experimental_attributes,
        experimental_follow_type_hints=experimental_follow_type_hints,
    )

    def decorate(python_function: Callable[..., Any]) -> Function:
        return Function(
            python_function,
            input_signature,
            autograph=autograph,
            jit_compile=jit_compile or experimental_compile,
            reduce_retracing=bool(reduce_retracing or experimental_relax_shapes),
        )

    return decorate if func is None else decorate(func)
