"""Coefficients that raise the order of a symmetric method."""

import math
from collections.abc import Sequence

import numpy as np

# Schemes for a method of order 2, by name and order, up to but without the middle coefficient.
_PUBLISHED: dict[str, dict[int, tuple[float, ...]]] = {
    "yoshida": {6: (0.78451361047755726382, 0.23557321335935813368, -1.17767998417887100695)},
    "kahan-li": {
        6: (
            0.39216144400731413928,
            0.33259913678935943860,
            -0.70624617255763935981,
            0.08221359629355080023,
        ),
        8: (
            0.13020248308889008088,
            0.56116298177510838456,
            -0.38947496264484728641,
            0.15884190655515560090,
            -0.39590389413323757734,
            0.18453964097831570709,
            0.25837438768632204729,
            0.29501172360931029887,
        ),
    },
    "sofroniou-spaletta": {
        6: (
            0.13861930854051695246,
            0.13346562851074760407,
            0.13070531011449225191,
            0.12961893756907034773,
            -0.35000324893920896516,
            0.11805530653002387170,
        ),
        8: (
            0.10647728984550031824,
            0.10837408645835726397,
            0.35337821052654342420,
            -0.23341414023165082199,
            -0.24445266791528841269,
            0.11317848435755633315,
            0.11892905625000350063,
            0.12603912321825988140,
            0.12581718736176041804,
            0.11699135019217642181,
        ),
    },
}

# Schemes that gain two orders at a time, by how many equal steps lie on each side of the middle.
_RECURSIVE = {"triple-jump": 1, "suzuki": 2}


def coefficients(
    scheme: str | Sequence[float] | None, order: int, base_order: int
) -> tuple[float, ...]:
    """Return the substeps' sizes that raise a symmetric method from `base_order` to `order`."""
    if scheme is None:
        scheme = "suzuki" if order == base_order + 2 else "sofroniou-spaletta"
    if not isinstance(scheme, str):
        return _checked(scheme, order, base_order)
    name = scheme.lower().replace("_", "-")
    if name in _RECURSIVE:
        side, weights = _RECURSIVE[name], [1.0]
        for reached in range(base_order, order, 2):
            outer = 1 / (2 * side - (2 * side) ** (1 / (reached + 1)))
            weights = [g * w for g in _mirrored((outer,) * side) for w in weights]
        return tuple(weights)
    if order not in _PUBLISHED.get(name, {}):
        known = [*_RECURSIVE, *(key for key, orders in _PUBLISHED.items() if order in orders)]
        raise ValueError(
            f"There is no scheme {scheme!r} of order {order}. Use one of {', '.join(known)}, "
            "or give a list of coefficients."
        )
    return _mirrored(_PUBLISHED[name][order])


def _mirrored(half: tuple[float, ...]) -> tuple[float, ...]:
    return (*half, 1 - 2 * math.fsum(half), *reversed(half))


def _checked(scheme: Sequence[float], order: int, base_order: int) -> tuple[float, ...]:
    try:
        weights = tuple(map(float, scheme))
    except (TypeError, ValueError):
        raise ValueError(f"`scheme` must be a name or a list of numbers; got {scheme!r}.") from None
    if not abs(sum(weights) - 1) <= 1e-12:
        raise ValueError(
            f"The coefficients must sum to 1; they sum to {sum(weights)!r}. "
            "Give all of them, to full precision."
        )
    if not np.allclose(weights, weights[::-1], rtol=0, atol=1e-14):
        raise ValueError("The coefficients must be symmetric: the same when read backwards.")
    for power in range(base_order + 1, order, 2):
        residual = sum(w**power for w in weights)
        if abs(residual) > 1e-10:
            raise ValueError(
                f"These coefficients do not give order {order}: their powers of {power} sum to "
                f"{residual:.3g}, not 0. Check their digits, and `order`."
            )
    return weights
