"""An exponential that XLA vectorises well on the CPU, where it is most of a kernel sum's cost."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._sums.tiling import by_device


@functools.cache
def _coefficients(bits: int) -> tuple[float, ...]:
    """A polynomial for 2^r on [−½, ½] that is right to round-off, and exactly 1 at 0."""
    terms = 11 if bits == 64 else 6
    nodes = np.cos(np.pi * (np.arange(64) + 0.5) / 64) / 2
    # Fitting only what Taylor's polynomial leaves keeps the fit's own round-off negligible.
    taylor = [math.log(2) ** k / math.factorial(k) for k in range(terms + 16)]
    rest = nodes**terms * np.polyval(taylor[:terms:-1], nodes)
    fit = np.polyfit(nodes, rest, terms - 1)[::-1]
    return (1.0, *(float(a + b) for a, b in zip(taylor[1 : terms + 1], fit, strict=True)))


def _polynomial_decay(x: Array) -> Array:
    """exp(−x) as 2^n·2^r, where n is whole and a polynomial gives 2^r for |r| ≤ ½."""
    info = jnp.finfo(x.dtype)
    bias = info.maxexp - 1
    power = jnp.maximum(x * -math.log2(math.e), -float(bias))  # 2^−bias gets the bits of zero
    whole = jnp.floor(power + 0.5)
    fraction = power - whole
    *lower, highest = _coefficients(info.bits)
    value = jnp.full_like(x, highest)
    for coefficient in reversed(lower):
        value = value * fraction + coefficient
    # Adding 2^mantissa leaves the integer in the lowest bits, from where it shifts to the exponent.
    bits = lax.bitcast_convert_type(whole + (bias + 2.0**info.nmant), f"int{info.bits}")
    return value * lax.bitcast_convert_type(bits << info.nmant, x.dtype)


@jax.custom_jvp
def decay(x: Array) -> Array:
    """exp(−x) for x ≥ 0."""
    return by_device(lambda: _polynomial_decay(x), lambda: jnp.exp(-x))


decay.defjvps(lambda dx, value, x: -value * dx)


def gaussian_profile(s: Array) -> Array:
    """exp(−s/2): the Gaussian at the squared distance s, in squared widths."""
    return decay(0.5 * s)
