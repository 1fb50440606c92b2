"""Finds a function's source, rewrites it, and rebuilds the function around the same closure."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import inspect
import linecache
import os
import sys
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

from thalweg._core.cache import BoundedCache
from thalweg._tracing.autograph import operators, slots
from thalweg._tracing.autograph.builtin_functions import BUILTINS
from thalweg._tracing.autograph.syntax import snippet
from thalweg._tracing.autograph.transform import transform

_LIBRARIES = frozenset({"thalweg", "tensorflow", "keras", "numpy", "optree", "scipy", "pandas"})
_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_converted_code: BoundedCache[types.CodeType] = BoundedCache(2048)


def converted(callee: Any) -> Any:
    """A callable that does the same, but whose control flow may depend on tensors."""
    if isinstance(callee, types.FunctionType):
        return _converted_function(callee)
    if isinstance(callee, types.MethodType):
        return types.MethodType(converted(callee.__func__), callee.__self__)
    if isinstance(callee, functools.partial):
        return functools.partial(converted(callee.func), *callee.args, **callee.keywords)
    if isinstance(callee, type | types.BuiltinFunctionType):
        return BUILTINS.get(callee, callee) if callee.__module__ == "builtins" else callee
    call = inspect.getattr_static(type(callee), "__call__", None)
    return (
        converted(types.MethodType(call, callee))
        if isinstance(call, types.FunctionType)
        else callee
    )


def converted_on_request(callee: Any) -> Any:
    """As in TensorFlow, a library's function is converted if it is itself given to tf.function."""
    if isinstance(callee, types.FunctionType):
        return _converted_function(callee, libraries={"thalweg"})
    return converted(callee)


def _converted_function(
    function: types.FunctionType, libraries: Collection[str] = _LIBRARIES
) -> Callable[..., Any]:
    code = function.__code__
    package = function.__globals__.get("__name__", "").partition(".")[0]
    is_library = package in libraries or (package in sys.stdlib_module_names and _is_stdlib(code))
    if is_library or "ag__" in code.co_freevars or code.co_flags & _SUSPENDING:
        return function
    key = code, code.co_filename
    new_code = _converted_code.get(key) or _converted_code.put(key, _rewritten(function))
    if new_code is code:
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells["ag__"] = types.CellType(_RUNTIME)
    closure = tuple(cells[name] for name in new_code.co_freevars)
    rebuilt = types.FunctionType(
        new_code, function.__globals__, None, function.__defaults__, closure
    )
    rebuilt.__kwdefaults__ = function.__kwdefaults__
    return rebuilt


def _is_stdlib(code: types.CodeType) -> bool:
    """A user's own module may be called `code` or `random`."""
    return code.co_filename.startswith(("<frozen", os.path.dirname(os.__file__)))


@functools.lru_cache(maxsize=16)
def _definitions(source: str) -> list[tuple[Any, str | None]]:
    """Each function in a file, with the name of the class around it."""

    def find(node: ast.AST, class_name: str | None) -> Iterator[tuple[Any, str | None]]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef | ast.Lambda):
                yield child, class_name
            yield from find(child, child.name if isinstance(child, ast.ClassDef) else class_name)

    try:
        return list(find(ast.parse(source), None))
    except SyntaxError:
        return []


def _is_source_of(node: Any, code: types.CodeType) -> bool:
    first_line = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
    if first_line != code.co_firstlineno or getattr(node, "name", "<lambda>") != code.co_name:
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    # Several lambdas can share a line. The right one has all of the code inside its body.
    body = node.body
    spans = [span for span in code.co_positions() if span[2] is not None and (span[2] or span[3])]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return bool(spans) and all(start <= (a, c) and (b, d) <= end for a, b, c, d in spans)


def _transformed(function: types.FunctionType) -> tuple[Any, str | None] | None:
    """The function's new syntax tree and the name of its class, if its source can be found."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    found = [entry for entry in _definitions(source) if _is_source_of(entry[0], code)]
    if not found:
        return None
    node, class_name = found[-1]
    return transform(copy.deepcopy(node), class_name), class_name


def converted_source(function: Any) -> str:
    found = _transformed(function) if isinstance(function, types.FunctionType) else None
    if found is None:
        raise ValueError(f"The source of {function!r} cannot be found. Pass a plain function.")
    found[0].decorator_list = []
    return f"{ast.unparse(found[0])}\n"


def _rewritten(function: types.FunctionType) -> types.CodeType:
    """The function's new code, or its old code if its source cannot be found."""
    code, found = function.__code__, _transformed(function)
    if found is None:
        return code
    node, class_name = found
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kw_defaults)
    if isinstance(node, ast.FunctionDef):
        # Under its own name, a recursive function would find itself instead of its closure.
        node.name, node.decorator_list = "ag__function", []
    else:
        node = ast.copy_location(ast.Expr(node), node)
    # The scaffold is only compiled, never run. It gives names the scopes that they had before.
    scaffold = f"def ag__scope({', '.join(['ag__', *code.co_freevars])}):\n  FUNCTION"
    tree = snippet(scaffold, node, FUNCTION=[node])
    if class_name is not None:
        tree = snippet(f"class {class_name}:\n  SCOPE", node, SCOPE=tree)
    flags = code.co_flags & __future__.annotations.compiler_flag
    outer = compile(ast.Module(tree, []), code.co_filename, "exec", flags, dont_inherit=True)
    while outer.co_name not in ("ag__function", "<lambda>"):
        inner = [x for x in outer.co_consts if isinstance(x, types.CodeType)]
        outer = next(x for x in inner if x.co_name != "__annotate__")
    return _named(outer, code.co_name)


def _named(code: types.CodeType, name: str) -> types.CodeType:
    """Gives the generated closures the user's own function name, for tracebacks."""
    name = name if code.co_name.startswith("ag__") else code.co_name
    constants = tuple(
        _named(x, name) if isinstance(x, types.CodeType) else x for x in code.co_consts
    )
    return code.replace(co_name=name, co_consts=constants)


_RUNTIME = types.SimpleNamespace(
    **vars(operators), converted=converted, Name=slots.Name, Part=slots.Part
)
