"""`public_api.txt` is what programs may rely on. Running this file as a script rewrites it.

A line may be added, or gain optional parameters at its end. One that goes is a broken promise.
"""

import argparse
import ast
import inspect
import re
from pathlib import Path

import thalweg
from thalweg import _cli, plugin
from thalweg._api.exports import EXPORTS
from thalweg._capi import declarations

SNAPSHOT = Path(__file__).with_name("public_api.txt")


def parameters_of(function):
    """Only plain defaults are written out, since the text of others differs between Pythons."""

    def text(parameter):
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        name = stars + parameter.name + ":" * (parameter.kind is parameter.KEYWORD_ONLY)
        is_plain = type(parameter.default) in (bool, int, float, str, type(None))
        default = repr(parameter.default) if is_plain else "..."
        return name if parameter.default is parameter.empty else f"{name}={default}"

    parameters = inspect.signature(function).parameters.values()
    return f"({', '.join(text(each) for each in parameters if each.name != 'self')})"


def members_of(kind):
    for base in kind.__mro__:
        # A message's class gains its members as they are used.
        if base.__module__.startswith("thalweg") and not hasattr(base, "DESCRIPTOR"):
            yield from (x for x in vars(base) if x[0] != "_" or x in ("__init__", "__call__"))


def described(name, value):
    yield name + (parameters_of(value) if inspect.isfunction(value) else "")
    for member in sorted(set(members_of(value))) if inspect.isclass(value) else ():
        own = inspect.getattr_static(value, member)
        own = getattr(own, "__func__", own)
        yield f"{name}.{member}" + (parameters_of(own) if inspect.isfunction(own) else "")


def python_names():
    dir(thalweg)
    first_names = {}
    for name, value in sorted(EXPORTS.items()):
        if name.startswith(("python.", "_")):
            continue
        first = first_names.setdefault(id(value), name) if callable(value) else name
        yield from described(f"tf.{name}", value) if first == name else [f"tf.{name}"]
    for name in plugin.__all__:
        yield from described(f"plugin.{name}", getattr(plugin, name))
    # It is read as text, since PyTorch may be absent.
    bridge = Path(plugin.__file__).with_name("torch.py").read_text()
    yield from (
        f"torch.{name}" for name in ast.literal_eval(re.search("__all__ = (.*)", bridge)[1])
    )


def commands():
    choices = next(x for x in _cli._parser()._actions if isinstance(x, argparse._SubParsersAction))
    for name, parser in choices.choices.items():
        for action in parser._actions:
            yield from (f"thalweg {name} {x}" for x in action.option_strings or [action.dest])


def environment():
    sources = "".join(path.read_text() for path in Path(thalweg.__file__).parent.rglob("*.py"))
    return (f"${name}" for name in re.findall(r'"(THALWEG_[A-Z_]+)"', sources))


def current():
    symbols = (name for name in declarations.functions() if name.startswith("TF"))
    return sorted({*python_names(), *commands(), *environment(), *symbols})


def test_the_public_api_is_that_of_the_snapshot():
    promised, found = set(SNAPSHOT.read_text().splitlines()), set(current())
    assert not sorted(promised - found), "These have changed or gone."
    assert not sorted(found - promised), f"These are new. If they are to be public, run {__file__}."


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join([*current(), ""]))
