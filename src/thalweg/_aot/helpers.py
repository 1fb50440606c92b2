"""Arithmetic for which a target has no instruction.

LLVM calls these by name, and expects a compiler's runtime to supply them. A library holds private
ones instead, so that it imports none.
"""

from __future__ import annotations

from collections.abc import Callable

from thalweg._aot.targets import address_bits
from thalweg._devices.cpu.llvm_text import Function, Value, Variable
from thalweg._devices.cpu.target import Target

_WORD = 2.0**32


def _defined(name: str, returns: str, kinds: list[str], body: Callable[..., Value]) -> Function:
    f = Function(name, returns, kinds)
    f.close(body(*f.arguments))
    return f


def _shifted_down(x: Value, amount: Value | int) -> Value:
    return x.function.binary("lshr", x, amount)


def _low_word(x: Value) -> Value:
    return x.convert("trunc", "i32").convert("uitofp", "double")


def _long_division(x: Value, y: Value) -> Value:
    f = x.function
    with f.when(_shifted_down(x | y, 32).equals(0)):
        # Nearly every index is this small, and a double's quotient then never rounds up to a whole.
        f.finish((_low_word(x) / _low_word(y)).convert("fptoui", "i32").convert("zext", "i64"))
    quotient, rest = Variable(f.constant(0)), Variable(x)
    with f.loop(0, 64) as step:
        fits = f.compare("uge", _shifted_down(rest.get(), 63 - step), y)
        rest.set(f.select(fits, rest.get() - (y << 63 - step), rest.get()))
        quotient.set(quotient.get() << 1 | fits.convert("zext", "i64"))
    return quotient.get()


def _quotient(x: Value, y: Value, is_signed: bool) -> Value:
    f = x.function
    if not is_signed:
        return f.call("long_division", "i64", x.convert("zext", "i64"), y.convert("zext", "i64"))
    size = _quotient(f.select(x < 0, -x, x), f.select(y < 0, -y, y), is_signed=False)
    return f.select((x ^ y) < 0, -size, size)


def _division(name: str, bits: int, gives: str, *, is_signed: bool) -> Function:
    """It gives the "quotient", the "remainder", or "both" in neighbouring registers."""
    kind, double = f"i{bits}", f"i{2 * bits}"

    def body(x: Value, y: Value) -> Value:
        quotient = _quotient(x, y, is_signed).convert("trunc", kind)
        if gives == "quotient":
            return quotient
        rest = x - quotient * y
        if gives == "remainder":
            return rest
        return rest.convert("zext", double) << bits | quotient.convert("zext", double)

    return _defined(name, double if gives == "both" else kind, [kind, kind], body)


def _from_long(name: str, kind: str, *, is_signed: bool) -> Function:
    def body(x: Value) -> Value:
        f = x.function
        if kind == "float":
            # Bits that a double would round are folded into one, so there is a single rounding.
            is_long = f.compare("ugt", x + 2**53 if is_signed else x, 2**54 if is_signed else 2**53)
            x = f.select(is_long, (x | (x & 0x7FF) + 0x7FF) & -0x800, x)
        high = (x >> 32).convert("trunc", "i32")
        total = high.convert("sitofp" if is_signed else "uitofp", "double") * _WORD + _low_word(x)
        return total.convert("fptrunc", kind)

    return _defined(name, kind, ["i64"], body)


def _to_long(name: str, kind: str) -> Function:
    """Kernels convert only values that fit, so this serves with and without a sign."""

    def body(x: Value) -> Value:
        f = x.function
        size = f.intrinsic("fabs", x).convert("fpext", "double")
        high = (size / _WORD).convert("fptoui", "i32")
        low = (size - high.convert("uitofp", "double") * _WORD).convert("fptoui", "i32")
        whole = high.convert("zext", "i64") << 32 | low.convert("zext", "i64")
        return f.select(x < 0, -whole, whole)

    return _defined(name, "i64", [kind], body)


def _from_half(half: Value) -> Value:
    f = half.function
    bits = half.convert("bitcast", "i16").convert("zext", "i32")
    size = bits & 0x7FFF
    normal = (size << 13) + f.select(size < 0x7C00, f.constant(112 << 23, "i32"), 224 << 23)
    subnormal = (size.convert("sitofp", "float") * 2.0**-24).convert("bitcast", "i32")
    chosen = f.select(size < 0x400, subnormal, normal)
    return (chosen | (bits & 0x8000) << 16).convert("bitcast", "float")


def _to_half(x: Value) -> Value:
    f = x.function
    bits = x.convert("bitcast", "i32")
    size = bits & 0x7FFFFFFF
    # At one half, a float's last place is that of a subnormal half, so adding it rounds to even.
    subnormal = (f.intrinsic("fabs", x) + 0.5).convert("bitcast", "i32") - (126 << 23)
    normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13
    chosen = f.select(size < 113 << 23, subnormal, f.intrinsic("smin", normal, 0x7C00))
    chosen = f.select(x.equals(x), chosen, 0x7E00)
    return (chosen | bits >> 16 & 0x8000).convert("trunc", "i16").convert("bitcast", "half")


def _on_arm() -> list[Function]:
    found = []
    for sign, is_signed in (("", True), ("u", False)):
        found.append(_division(f"__aeabi_{sign}idiv", 32, "quotient", is_signed=is_signed))
        found.append(_division(f"__aeabi_{sign}idivmod", 32, "both", is_signed=is_signed))
        found.append(_division(f"__aeabi_{sign}ldivmod", 64, "both", is_signed=is_signed))
        for kind in ("float", "double"):
            found.append(_from_long(f"__aeabi_{sign}l2{kind[0]}", kind, is_signed=is_signed))
            found.append(_to_long(f"__aeabi_{kind[0]}2{sign}lz", kind))
    return found


def _on_x86() -> list[Function]:
    return [
        _division(f"__{sign}{short}di3", 64, gives, is_signed=not sign)
        for sign in ("", "u")
        for short, gives in (("div", "quotient"), ("mod", "remainder"))
    ]


def needed_on(target: Target) -> list[Function]:
    found = []
    if address_bits(target) == 32:
        found.append(_defined("long_division", "i64", ["i64", "i64"], _long_division))
        found += _on_x86() if target.is_x86 else _on_arm()
    if not target.has_float16:
        # On Arm, the names depend on LLVM's version.
        for name in ["__extendhfsf2"] + ["__gnu_h2f_ieee"] * (not target.is_x86):
            found.append(_defined(name, "float", ["half"], _from_half))
        for name in ["__truncsfhf2"] + ["__gnu_f2h_ieee"] * (not target.is_x86):
            found.append(_defined(name, "half", ["float"], _to_half))
    return found
