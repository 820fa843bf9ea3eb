"""The exact motion of bodies about fixed centres, in universal variables: for any conic."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

_Vectors = Float[Array, "bodies d"]
_Numbers = Float[Array, " bodies"]

_MAX_ITERATIONS = 60
_TERMS = 9  # Terms of Stumpff's series, enough for float64 up to an argument of 1.


def kepler_changes(x: _Vectors, v: _Vectors, mu: _Numbers, h: Array) -> tuple[_Vectors, _Vectors]:
    """Return the changes of x and v in a time h under ẍ = −μx/|x|³, or NaN on a failure."""
    r, eta = jnp.sqrt(jnp.sum(x * x, axis=1)), jnp.sum(x * v, axis=1)
    beta = 2 * mu / r - jnp.sum(v * v, axis=1)
    zeta = mu - beta * r
    g1, g2, g3 = _stumpff(beta, _anomaly(r, eta, zeta, beta, h))
    end = r + eta * g1 + zeta * g2
    # Gauss's f − 1, g, ḟ and ġ − 1.
    f, g, f_dot, g_dot = -mu * g2 / r, h - mu * g3, -mu * g1 / (r * end), -mu * g2 / end
    return f[:, None] * x + g[:, None] * v, f_dot[:, None] * x + g_dot[:, None] * v


def _stumpff(beta: _Numbers, s: _Numbers) -> tuple[_Numbers, _Numbers, _Numbers]:
    """Return sᵏ c_k(βs²) for k = 1, 2, 3, where c_k are Stumpff's functions."""
    z = beta * s * s
    is_small = jnp.abs(z) < 1
    small = jnp.where(is_small, z, 0)
    c2, c3 = jnp.zeros_like(z), jnp.zeros_like(z)
    for n in reversed(range(_TERMS)):
        c2 = 1 / math.factorial(2 * n + 2) - small * c2
        c3 = 1 / math.factorial(2 * n + 3) - small * c3

    def closed_forms() -> tuple[_Numbers, _Numbers]:
        large = jnp.where(is_small, 1, z)
        angle = jnp.sqrt(jnp.abs(large))
        open_angle = jnp.where(large < 0, angle, 0)
        half = jnp.where(large < 0, jnp.sinh(open_angle / 2), jnp.sin(angle / 2))
        sine = jnp.where(large < 0, jnp.sinh(open_angle), jnp.sin(angle))
        return (
            jnp.where(is_small, c2, 2 * (half / angle) ** 2),
            jnp.where(is_small, c3, (1 - sine / angle) / large),
        )

    c2, c3 = lax.cond(is_small.all(), lambda: (c2, c3), closed_forms)
    return s * (1 - z * c3), s * s * c2, s * s * s * c3


def _time_at(
    r: Array, eta: Array, zeta: Array, beta: Array, s: Array
) -> tuple[Array, Array, Array]:
    """Return the time at the universal anomaly s, and its first two derivatives in s."""
    g1, g2, g3 = _stumpff(beta, s)
    time = r * s + eta * g2 + zeta * g3
    return time, r + eta * g1 + zeta * g2, eta * (1 - beta * g2) + zeta * g1


@jax.custom_jvp
def _anomaly(r: Array, eta: Array, zeta: Array, beta: Array, h: Array) -> _Numbers:
    """Solve Kepler's equation for s, by Laguerre's method, which converges from any start."""
    enough = float(jnp.finfo(r.dtype).eps) ** 0.4  # one more iteration triples the digits

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        s, _, count = state
        time, slope, bend = _time_at(r, eta, zeta, beta, s)
        miss = (time - h) / slope
        change = 5 * miss / (1 + jnp.sqrt(jnp.abs(16 - 20 * miss * bend / slope)))
        scale = jnp.minimum(jnp.abs(s), lax.rsqrt(jnp.abs(beta)))
        return s - change, jnp.abs(change) > enough * scale, count + 1

    # Over a long time, s grows with the mean motion on an ellipse, and as a logarithm otherwise.
    short, mu, root = h / r, zeta + beta * r, jnp.sqrt(jnp.abs(beta))
    growth = 2 * jnp.abs(h) * root**3 / (zeta + jnp.sign(h) * eta * root)
    long = jnp.where(beta > 0, h * beta / mu, jnp.sign(h) * jnp.log1p(jnp.abs(growth)) / root)
    guess = jnp.where(jnp.abs(short) * root < 1, short, long)
    s, is_open, _ = lax.while_loop(
        lambda state: state[1].any() & (state[2] < _MAX_ITERATIONS),
        improve,
        (guess, jnp.ones(r.shape, bool), jnp.zeros((), jnp.int32)),
    )
    return jnp.where(is_open, jnp.nan, s)


@_anomaly.defjvp
def _anomaly_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    s = _anomaly(*primals)
    (_, slope, _), (delay, _, _) = jax.jvp(
        lambda r, eta, zeta, beta: _time_at(r, eta, zeta, beta, s), primals[:4], tangents[:4]
    )
    return s, (tangents[4] - delay) / slope
