"""The error function from arithmetic and `exp`: NumPy has none, and this one also runs on symbols."""

from collections.abc import Sequence
from typing import Any

from shaped.core.device import Array

# Least-squares fits at Chebyshev nodes, lowest power first, by the item size of the float.
# Below 1: erf(x)/x - 1, in x*x.
_NEAR = {
    4: (
        0.128379166,
        -0.376126269,
        0.112835975,
        -0.0268543288,
        0.00518931194,
        -0.000801885499,
        7.88249711e-05,
    ),
    8: (
        0.1283791670955126,
        -0.3761263890318375,
        0.11283791670954882,
        -0.026866170645077334,
        0.005223977624823223,
        -0.0008548326981129666,
        0.00012055331122299266,
        -1.4925595519506043e-05,
        1.6461004480962034e-06,
        -1.6350354461959655e-07,
        1.4660051998394848e-08,
        -1.1373902296430911e-09,
        5.958930743134941e-11,
    ),
}
# From 1: erfc(x) * exp(x*x), in (x - 2)/(x + 2), weighted by exp(-x*x).
_FAR = {
    4: (0.255396077, -0.42718919, 0.24144946, -0.0808575137, -0.00253624517),
    8: (
        0.25539567631050575,
        -0.4271858474139584,
        0.24165819424245785,
        -0.07897858101584265,
        0.0037328924055097775,
        0.006997461761770836,
        -0.0008471432312594493,
        -0.0009819782008797134,
        4.3550237451340086e-05,
        0.00017437414082161748,
        2.7667321039042513e-05,
        -2.7358639329653364e-05,
        -1.4720814079443692e-05,
        -1.7199927421149936e-06,
    ),
}
# From here on the result rounds to 1.
_SATURATED = {4: 4, 8: 6}


def _polynomial(x: Array, terms: Sequence[float]) -> Array:
    total = terms[-1]
    for term in terms[-2::-1]:
        total = total * x + term
    return total


def erf(xp: Any, x: Array) -> Array:
    """erf of f32 or f64 elements, within 2 ulps."""
    width = x.dtype.itemsize
    size = xp.minimum(xp.abs(x), _SATURATED[width])
    square = size * size
    near = size + size * _polynomial(square, _NEAR[width])
    far = 1 - xp.exp(-square) * _polynomial((size - 2) / (size + 2), _FAR[width])
    return xp.copysign(xp.where(size < 1, near, far), x)
