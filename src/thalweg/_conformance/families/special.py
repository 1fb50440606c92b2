"""Special functions. They are long formulas in float64, so two dtypes cover their kernels."""

from __future__ import annotations

import numpy as np

from thalweg._conformance.case import WIDE, Row, Table
from thalweg._conformance.inputs import Input, values, with_edges
from thalweg._core.registry import raw

_DOMAINS = {
    "BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 Dawsn": (-20, 20),
    "BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1 Expint Spence": (0.05, 20),
    "Digamma Lgamma FresnelCos FresnelSin": (-6, 9),
    "Erfinv": (-0.999, 0.999),
    "Ndtri": (0.001, 0.999),
}
_ORDER = values(257, low=0.2, high=12)
_FRACTION = values(257, low=0, high=1)


def _row(name: str, *inputs: Input, gradient: bool = True) -> Row:
    # Series and recurrences lose a few digits to cancellation.
    return Row(getattr(raw, name), *inputs, types=WIDE, gradient=gradient, slack=16)


TABLE: Table = {
    **{
        name: _row(name, with_edges(values(521, low=low, high=high)))
        for names, (low, high) in _DOMAINS.items()
        for name in names.split()
    },
    "Zeta": _row("Zeta", values(257, low=1.2, high=6), _ORDER),
    "Polygamma": _row("Polygamma", values(257, low=0, high=4).then(np.round), _ORDER),
    "Igamma": _row("Igamma", _ORDER, _ORDER),
    "Igammac": _row("Igammac", _ORDER, _ORDER),
    "IgammaGradA": _row("IgammaGradA", _ORDER, _ORDER, gradient=False),
    "RandomGammaGrad": _row("RandomGammaGrad", _ORDER, _ORDER, gradient=False),
    "Betainc": _row("Betainc", _ORDER, _ORDER, _FRACTION),
}
