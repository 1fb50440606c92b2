"""Special functions."""

from __future__ import annotations

import math
from typing import Any

from thalweg._api.elementwise import binary, export_ops, unary
from thalweg._api.exports import EXPORTS, export, export_all
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor

export_ops(unary, "math", "digamma erfinv lgamma ndtri bessel_i0 bessel_i0e bessel_i1 bessel_i1e")
export_ops(binary, "math", "xdivy xlog1py xlogy")
export_ops(
    unary,
    "math.special",
    """bessel_j0 bessel_j1 bessel_k0 bessel_k0e bessel_k1 bessel_k1e bessel_y0
    bessel_y1 dawsn expint fresnel_cos fresnel_sin spence""",
)
export_all(
    {
        f"math.special.bessel_{kind}": EXPORTS[f"math.bessel_{kind}"]
        for kind in ("i0", "i0e", "i1", "i1e")
    }
)


@export("math.erfcinv")
def erfcinv(x: Any, name: Any = None) -> Tensor:
    return raw.Ndtri(convert(x) / 2) * -math.sqrt(0.5)


@export("math.lbeta")
def lbeta(x: Any, name: Any = None) -> Tensor:
    """The logarithm of the multivariate beta function of the last axis."""
    return raw.Sum(raw.Lgamma(x), -1) - raw.Lgamma(raw.Sum(x, -1))


@export("math.polygamma")
def polygamma(a: Any, x: Any, name: Any = None) -> Tensor:
    return raw.Polygamma(a, x)


@export("math.zeta")
def zeta(x: Any, q: Any, name: Any = None) -> Tensor:
    return raw.Zeta(x, q)


@export("math.igamma")
def igamma(a: Any, x: Any, name: Any = None) -> Tensor:
    return raw.Igamma(a, x)


@export("math.igammac")
def igammac(a: Any, x: Any, name: Any = None) -> Tensor:
    return raw.Igammac(a, x)


@export("math.betainc")
def betainc(a: Any, b: Any, x: Any, name: Any = None) -> Tensor:
    return raw.Betainc(a, b, x)


@export("math.nextafter")
def nextafter(x1: Any, x2: Any, name: Any = None) -> Tensor:
    return raw.NextAfter(x1, x2)
