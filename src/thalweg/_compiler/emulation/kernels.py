"""Rewrites a finished kernel so that it uses only the dtypes that devices know.

A buffer keeps its bytes. A complex number is two reals side by side, and an 8-bit float a uint8.
So all earlier passes move these values, and update them in place, as they do any others.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from thalweg._compiler.emulation import float8
from thalweg._compiler.emulation.complex_math import FORMULAS, Complex
from thalweg._compiler.emulation.scalar import Scalar, call, where
from thalweg._core import kernel
from thalweg._core.dtypes import QUARTERS, DType, stored_type
from thalweg._core.kernel import Apply, Constant, Expr, Kernel, Load, Store

_Value: TypeAlias = Scalar | Complex


def emulate(code: Kernel) -> Kernel:
    if not any(map(_is_emulated, code.expressions)):
        return code
    values: dict[Expr, Any] = {}

    def relinked(expr: Expr) -> Any:
        return kernel.with_children(expr, {x: values[x].expr for x in kernel.children(expr)})

    for expr in code.expressions:
        if isinstance(expr, Load):
            parts = list(map(Scalar, _accesses(relinked(expr))))
            values[expr] = Complex(*parts) if expr.dtype.is_complex else parts[0]
        elif not any(map(_is_emulated, (expr, *kernel.children(expr)))):
            values[expr] = Scalar(relinked(expr))
        elif isinstance(expr, Constant):
            values[expr] = _constant(expr)
        else:
            assert isinstance(expr, Apply)
            values[expr] = _apply(expr, [values[operand] for operand in expr.operands])
    stores = [
        Store(target, part.expr)
        for store in code.stores
        for target, part in zip(
            _accesses(relinked(store.target)), _parts(values[store.value]), strict=True
        )
    ]
    return replace(code, stores=tuple(stores), fails=code.fails and values[code.fails].expr)


def _is_emulated(expr: Expr) -> bool:
    return stored_type(expr.dtype) is not expr.dtype


def _parts(value: _Value) -> tuple[Scalar, ...]:
    return value if isinstance(value, Complex) else (value,)


def _accesses(load: Load) -> list[Load]:
    """Where each part of an element lies."""
    stored = replace(load, dtype=stored_type(load.dtype))
    if not load.dtype.is_complex:
        return [stored]
    offset = load.offset and (2 * Scalar(load.offset)).expr
    return [replace(stored, index=2 * load.index + part, offset=offset) for part in range(2)]


def _constant(expr: Constant) -> _Value:
    dtype = stored_type(expr.dtype)
    stored = np.array([expr.value]).astype(expr.dtype._numpy).view(dtype._numpy)
    parts = [Scalar(kernel.constant(part, dtype)) for part in stored]
    return Complex(*parts) if expr.dtype.is_complex else parts[0]


def _apply(expr: Apply, operands: list[Any]) -> _Value:
    source = expr.operands[-1].dtype
    if expr.op == "Cast":
        return _cast(operands[0], source, expr.dtype)
    if source not in QUARTERS:
        return FORMULAS[expr.op](*operands)
    if expr.op == "SelectV2":
        return where(*operands)
    result = call(expr.op, *(float8.decode(operand, source) for operand in operands))
    return _cast(result, result.dtype, expr.dtype)


def _cast(value: _Value, source: DType, target: DType) -> _Value:
    real, *rest = _parts(value)
    if source in QUARTERS:
        real = float8.decode(real, source)
    if target in QUARTERS:
        return float8.encode(real, target)
    real = real.cast(target.real_dtype)
    if not target.is_complex:
        return real
    return Complex(real, rest[0].cast(real.dtype) if rest else real.like(0))
