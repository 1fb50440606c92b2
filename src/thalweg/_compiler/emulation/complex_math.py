"""Each element-wise primitive of complex numbers, as a formula in their parts.

The sign of a zero chooses the side of a branch cut, as in C. The inverse functions follow Kahan.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from thalweg._compiler.emulation.scalar import Scalar, call, where, with_sign_of
from thalweg._core.kernel import Constant

# NumPy raises to whole powers below this by multiplying, which keeps whole numbers exact.
_SMALL_EXPONENT = 100
# Beyond this, tanh is 1 in any float.
_TANH_LIMIT = 20


class Complex(NamedTuple):
    real: Scalar
    imag: Scalar


def choose(condition: Scalar, chosen: Complex, otherwise: Complex) -> Complex:
    return Complex(
        where(condition, chosen.real, otherwise.real), where(condition, chosen.imag, otherwise.imag)
    )


def _filled(z: Complex, real: float, imag: float) -> Complex:
    return Complex(z.real.like(real), z.real.like(imag))


def _power_of_range(z: Complex, fraction: float) -> float:
    """The power of two that lies this far through the exponents of the parts' dtype."""
    return 2.0 ** int(fraction * np.finfo(z.real.dtype._numpy).maxexp)


def _larger_part(z: Complex) -> Scalar:
    return call("Maximum", abs(z.real), abs(z.imag))


def _is_infinite(z: Complex) -> Scalar:
    return abs(z.real).equals(math.inf) | abs(z.imag).equals(math.inf)


def _is_huge(z: Complex) -> Scalar:
    """Whether 1 is nothing beside `z`, whose square may overflow."""
    return (_larger_part(z) > _power_of_range(z, 3 / 8)) | _is_infinite(z)


def _scaled_modulus(z: Complex) -> tuple[Scalar, Scalar]:
    """The modulus times a power of 4 that keeps the squares in range, and that power."""
    larger = _larger_part(z)
    limit, factor = _power_of_range(z, 3 / 8), _power_of_range(z, 3 / 4)
    scale = where(larger > limit, 1 / factor, where(larger < 1 / limit, factor, larger.like(1)))
    real, imag = z.real * scale, z.imag * scale
    return where(_is_infinite(z), math.inf, call("Sqrt", real * real + imag * imag)), scale


def _modulus(z: Complex) -> Scalar:
    scaled, scale = _scaled_modulus(z)
    return scaled / scale


def _log_modulus(z: Complex) -> Scalar:
    scaled, scale = _scaled_modulus(z)
    return call("Log", scaled) - call("Log", scale)


def _product(x: Scalar, y: Scalar) -> Scalar:
    """Zero times anything is zero here, so that a real argument has a real result."""
    product = x * y
    return where(product.is_nan() & (x.equals(0) | y.equals(0)), 0, product)


def _equal(z: Complex, w: Complex) -> Scalar:
    return z.real.equals(w.real) & z.imag.equals(w.imag)


def _multiply(z: Complex, w: Complex) -> Complex:
    return Complex(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def _divide(z: Complex, w: Complex) -> Complex:
    """Smith's method: `w` is divided by its larger part, so that nothing is squared."""
    is_tall = abs(w.real) < abs(w.imag)
    is_zero = _equal(w, _filled(w, 0, 0))
    larger, smaller = where(is_tall, w.imag, w.real), where(is_tall, w.real, w.imag)
    ratio = smaller / larger
    divisor = where(is_zero, 0, larger + smaller * ratio)
    real = where(is_tall, z.real * ratio + z.imag, z.real + z.imag * ratio)
    imag = where(is_tall, z.imag * ratio - z.real, z.imag - z.real * ratio)
    dividend = choose(is_zero, z, Complex(real, imag))
    return Complex(dividend.real / divisor, dividend.imag / divisor)


def _sqrt(z: Complex) -> Complex:
    scaled, scale = _scaled_modulus(z)
    larger = call("Sqrt", (abs(z.real) * scale + scaled) * 0.5) / call("Sqrt", scale)
    larger = where(_is_infinite(z), math.inf, larger)
    smaller = where(larger.equals(0), 0, abs(z.imag) / (2 * larger))
    smaller = where(abs(z.imag).equals(math.inf), math.inf, smaller)
    root = choose(z.real < 0, Complex(smaller, larger), Complex(larger, smaller))
    return Complex(root.real, with_sign_of(root.imag, z.imag))


def _nears_overflow(z: Complex) -> Scalar:
    """Whether exp of the real part may overflow, although its product with a sine need not."""
    return abs(z.real) > math.log(_power_of_range(z, 7 / 8))


def _exp(z: Complex) -> Complex:
    is_halved = _nears_overflow(z)
    first = call("Exp", where(is_halved, z.real * 0.5, z.real))
    second = where(is_halved, first, 1)
    real = _product(_product(first, call("Cos", z.imag)), second)
    return Complex(real, _product(_product(first, call("Sin", z.imag)), second))


def _expm1(z: Complex) -> Complex:
    whole, half_sine = _exp(z), call("Sin", z.imag * 0.5)
    near = call("Expm1", z.real) * call("Cos", z.imag) - 2 * half_sine * half_sine
    return Complex(where(abs(z.real) < 1, near, whole.real - 1), whole.imag)


def _log(z: Complex) -> Complex:
    larger, smaller = _larger_part(z), call("Minimum", abs(z.real), abs(z.imag))
    # Near the unit circle, rounding the modulus would lose what sets it apart from 1.
    excess = (larger - 1) * (larger + 1) + smaller * smaller
    real = where(abs(excess) < 0.5, 0.5 * call("Log1p", excess), _log_modulus(z))
    return Complex(real, call("Atan2", z.imag, z.real))


def _log1p(z: Complex) -> Complex:
    far = _log(Complex(z.real + 1, z.imag))
    near = 0.5 * call("Log1p", z.real * (z.real + 2) + z.imag * z.imag)
    return Complex(where(_larger_part(z) < 0.5, near, far.real), far.imag)


def _whole_power(z: Complex, exponent: int) -> Complex:
    factors = []
    for bit in range(exponent.bit_length()):
        if exponent >> bit & 1:
            factors.append(z)
        z = _multiply(z, z)
    return reduce(_multiply, factors)


def _power(z: Complex, w: Complex) -> Complex:
    zero, one = _filled(z, 0, 0), _filled(z, 1, 0)
    match w.real.expr, w.imag.expr:
        case Constant(value=n), Constant(value=0) if n % 1 == 0 and 0 < abs(n) < _SMALL_EXPONENT:
            power = _whole_power(z, abs(int(n)))
            power = power if n > 0 else _divide(one, power)
        case _:
            power = _exp(_multiply(w, _log(z)))
    of_zero = choose(w.real > 0, zero, _filled(z, math.nan, math.nan))
    return choose(_equal(w, zero), one, choose(_equal(z, zero), of_zero, power))


def _hyperbolic(z: Complex, first: str, second: str) -> Complex:
    """first(x) cos(y) + i second(x) sin(y), for sinh and cosh in either order."""
    is_halved = _nears_overflow(z)
    x = where(is_halved, z.real * 0.5, z.real)
    rest = where(is_halved, 2 * call("Cosh", x), 1)
    real = _product(_product(call(first, x), call("Cos", z.imag)), rest)
    return Complex(real, _product(_product(call(second, x), call("Sin", z.imag)), rest))


def _sinh(z: Complex) -> Complex:
    return _hyperbolic(z, "Sinh", "Cosh")


def _cosh(z: Complex) -> Complex:
    return _hyperbolic(z, "Cosh", "Sinh")


def _tanh(z: Complex) -> Complex:
    sinh, cosine = call("Sinh", z.real), call("Cos", z.imag)
    turn = call("Sin", z.imag) * cosine
    divisor = sinh * sinh + cosine * cosine
    real = where(z.real.equals(0), z.real, sinh * call("Cosh", z.real) / divisor)
    near = Complex(real, where(z.imag.equals(0), z.imag, turn / divisor))
    tail = _product(4 * turn, call("Exp", -2 * abs(z.real)))
    far = Complex(with_sign_of(z.real.like(1), z.real), tail)
    return choose(abs(z.real) > _TANH_LIMIT, far, near)


def _arcs(z: Complex) -> tuple[Scalar, Scalar, Scalar]:
    """The real parts of asin and of acos, and the imaginary part of asin."""
    minus, plus = _sqrt(Complex(1 - z.real, -z.imag)), _sqrt(Complex(1 + z.real, z.imag))
    is_huge = _is_huge(z)
    cosine = where(is_huge, abs(z.imag), _multiply(minus, plus).real)
    acos = 2 * call("Atan2", minus.real, plus.real)
    acos = where(is_huge, call("Atan2", cosine, z.real), acos)
    height = call("Asinh", minus.real * plus.imag - minus.imag * plus.real)
    height = where(is_huge, _log_modulus(z) + math.log(2), height)
    return call("Atan2", z.real, cosine), acos, with_sign_of(height, z.imag)


def _asin(z: Complex) -> Complex:
    angle, _, height = _arcs(z)
    return Complex(angle, height)


def _acos(z: Complex) -> Complex:
    _, angle, height = _arcs(z)
    return Complex(angle, -height)


def _acosh(z: Complex) -> Complex:
    _, angle, height = _arcs(z)
    return Complex(abs(height), with_sign_of(angle, z.imag))


def _atanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imag
    distance = _modulus(Complex(1 - x, y))
    real = 0.25 * call("Log1p", 4 * (x / distance) / distance)
    is_at_pole = distance < _power_of_range(z, -3 / 8)
    real = where(is_at_pole, 0.5 * (math.log(2) - call("Log", distance)), real)
    real = where(_is_infinite(z), 0, real)
    imag = 0.5 * call("Atan2", 2 * y, (1 - x) * (1 + x) - y * y)
    imag = where(_is_huge(z) & ~y.is_nan(), with_sign_of(y.like(math.pi / 2), y), imag)
    return Complex(with_sign_of(real, z.real), imag)


def _mirrored(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """Exchanging the parts, before and after, turns an odd function circular or hyperbolic."""

    def mirrored(z: Complex) -> Complex:
        result = function(Complex(z.imag, z.real))
        return Complex(result.imag, result.real)

    return mirrored


FORMULAS: dict[str, Callable[..., Complex | Scalar]] = {
    "Complex": Complex,
    "Real": lambda z: z.real,
    "Imag": lambda z: z.imag,
    "ComplexAbs": _modulus,
    "Equal": _equal,
    "SelectV2": choose,
    "Neg": lambda z: Complex(-z.real, -z.imag),
    "AddV2": lambda z, w: Complex(z.real + w.real, z.imag + w.imag),
    "Sub": lambda z, w: Complex(z.real - w.real, z.imag - w.imag),
    "Mul": _multiply,
    "RealDiv": _divide,
    "Pow": _power,
    "Sqrt": _sqrt,
    "Exp": _exp,
    "Expm1": _expm1,
    "Log": _log,
    "Log1p": _log1p,
    "Sinh": _sinh,
    "Cosh": _cosh,
    "Tanh": _tanh,
    "Sin": _mirrored(_sinh),
    "Cos": lambda z: _cosh(Complex(-z.imag, z.real)),
    "Tan": _mirrored(_tanh),
    "Asin": _asin,
    "Acos": _acos,
    "Atan": _mirrored(_atanh),
    "Asinh": _mirrored(_asin),
    "Acosh": _acosh,
    "Atanh": _atanh,
}
