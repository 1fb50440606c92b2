"""Special functions, on both sides of each change of method."""

import tensorflow as tf
from op_cases import a, f, inf, nan

SMOOTH, KINKS = {}, {}
m = tf.math
POSITIVE = a([0.1, 1.9, 2.3, 6.5, 12.5, 13.5, 21])

for name in ("erfinv", "ndtri", "erfcinv"):
    SMOOTH[name] = getattr(m, name), a([0.02, 0.3, 0.6, 0.97])
for name in ("lgamma", "digamma"):
    SMOOTH[name] = getattr(m, name), a([-2.4, 0.3, 1.7, 12])
for name in ("xdivy", "xlogy", "xlog1py"):
    SMOOTH[name] = getattr(m, name), f(2, 1), f(3, low=0.5)
    KINKS[f"{name}_zero"] = getattr(m, name), a([0, 0, 0]), a([0, -1, 2])
for name in ("bessel_i0e", "bessel_i1e", "bessel_j1", "bessel_k1e", "bessel_y0", "spence"):
    SMOOTH[name] = getattr(m.special, name), POSITIVE
for name in ("bessel_i0", "bessel_k0", "dawsn", "expint", "fresnel_cos", "fresnel_sin"):
    KINKS[name] = getattr(m.special, name), POSITIVE[:4]
for name in ("igamma", "igammac"):
    KINKS[name] = getattr(m, name), a([[0.5], [3], [9]]), a([0.2, 3.5, 12])

KINKS |= {
    "lbeta": (m.lbeta, f(2, 3, low=0.5)),
    "zeta": (m.zeta, a([2, 3.5, 3]), a([1, 0.7, -2.3])),
    "polygamma": (m.polygamma, a([0, 1, 3]), a([2, -0.4, 1.5])),
    "betainc": (m.betainc, a([0.5, 2, 9]), a([3, 0.7, 8]), a([0.2, 0.9, 0.6])),
    "nextafter": (m.nextafter, a([1, -1, 3]), a([2, 2, 3])),
    "poles": (
        lambda x: [
            tf.stop_gradient(y) for y in (m.lgamma(x), m.digamma(x), m.erfinv(x), m.ndtri(x))
        ],
        a([0, 1, -1, 2, inf, -inf, nan]),
    ),
}
