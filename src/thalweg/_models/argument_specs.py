"""A Python function's parameters, as a FunctionSpec message."""

from __future__ import annotations

import inspect
from inspect import Parameter
from typing import Any

from thalweg._formats import messages
from thalweg._graphs.structures import Unsaveable, decode, encode


def _default(parameter: Parameter) -> Any:
    try:
        encode(parameter.default)
    except Unsaveable:
        return None
    return parameter.default


def function_spec(signature: inspect.Signature, input_signature: Any) -> Any:
    def of_kind(*kinds: Any) -> list[Parameter]:
        return [parameter for parameter in signature.parameters.values() if parameter.kind in kinds]

    positional = of_kind(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    named = of_kind(Parameter.KEYWORD_ONLY)
    described = inspect.FullArgSpec(
        [parameter.name for parameter in positional],
        next((parameter.name for parameter in of_kind(Parameter.VAR_POSITIONAL)), None),
        next((parameter.name for parameter in of_kind(Parameter.VAR_KEYWORD)), None),
        tuple(_default(p) for p in positional if p.default is not p.empty) or None,
        [parameter.name for parameter in named],
        {p.name: _default(p) for p in named if p.default is not p.empty} or None,
        {},
    )
    return messages.FunctionSpec(
        fullargspec=encode(described), input_signature=encode(input_signature)
    )


def signature_from(proto: Any) -> inspect.Signature:
    spec = decode(proto.fullargspec)
    names = spec.args[1:] if proto.is_method or spec.args[:1] == ["self"] else spec.args
    defaults = dict(zip(reversed(names), reversed(spec.defaults or ()), strict=False))
    defaults |= spec.kwonlydefaults or {}
    groups = {
        Parameter.POSITIONAL_OR_KEYWORD: names,
        Parameter.VAR_POSITIONAL: filter(None, [spec.varargs]),
        Parameter.KEYWORD_ONLY: spec.kwonlyargs or (),
        Parameter.VAR_KEYWORD: filter(None, [spec.varkw]),
    }
    return inspect.Signature(
        [
            Parameter(name, kind, default=defaults.get(name, Parameter.empty))
            for kind, group in groups.items()
            for name in group
        ]
    )
