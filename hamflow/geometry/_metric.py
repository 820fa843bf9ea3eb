"""The matrix K(q) of a Hamiltonian H = ½ pᵀK(q)p, and the check that H has this form."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, PyTree

from .. import kernels
from .._base import checks
from .._base.memory import require_memory
from .._hamiltonians import AbstractHamiltonian, Hamiltonian, momentum_scale
from .._integration import ParticleSystem, System, posed, system_of
from .._sums.tiling import matmul

_MATRICES = 3  # that are in memory at once, at the least: K, its factor and its derivative
_NUDGE = 1e-3  # H is checked a little way from q too, since a potential may vanish at q itself


class Quadratic(NamedTuple):
    """A Hamiltonian's equations, with a point and other arrays like it as solvers hold them.

    Attributes:
        system: The equations.
        q: The point.
        others: The other arrays.
        is_valid: Whether H is quadratic in p. Under `jit` no error can say that it is not.
    """

    system: System
    q: Array
    others: list[Array]
    is_valid: Bool[Array, ""]


def quadratic(caller: str, H: AbstractHamiltonian, **named: PyTree[ArrayLike]) -> Quadratic:
    """Check that H is a metric, and that the named arrays are like the first, which is a point."""
    if isinstance(H, Hamiltonian) and H.constraint is not None:
        raise ValueError(
            f"{caller} needs free coordinates, and H has a constraint. Write H in a chart, such as "
            "two angles for a sphere."
        )
    system_of(H, caller)  # which refuses what is no Hamiltonian, and one that depends on time
    (first, q), *rest = named.items()
    posings = [posed(H, q, other, names=(first, name)) for name, other in rest]
    arrays: dict[str, Any] = {first: posings[0][1]} | {
        n: each[2] for (n, _), each in zip(rest, posings, strict=True)
    }
    point, *others = checks.real_arrays(**arrays)
    for (name, _), other in zip(rest, others, strict=True):
        checks.require_momenta(point, other, (first, name))
    system = posings[0][0]
    system.checked_start(point, others[0], None)
    if isinstance(system, ParticleSystem):
        rows = len(point) if kernels.is_scalar(system.H.kernel, point) else point.size
        require_memory(
            _MATRICES * rows**2 * point.dtype.itemsize,
            f"Solving with the kernel's matrix of {len(point):,} points",
            "Put the momenta on fewer control points.",
        )
        return Quadratic(system, point, others, jnp.array(True))
    is_valid = _is_quadratic(system, point)
    if (known := checks.concrete(is_valid)) is not None and not known:
        raise ValueError(
            f"{caller} needs an H that is quadratic in p, ½ pᵀK(q)p, and finite at {first}. "
            "A potential V(q) or a magnetic term is no part of a metric, so leave it out. Orbits "
            "of the energy E in a potential are geodesics of ½ pᵀK(q)p / (E − V)."
        )
    return Quadratic(system, point, others, is_valid)


@eqx.filter_jit
def _is_quadratic(system: System, q: Array) -> Bool[Array, ""]:
    """Compare H at some momenta with the quadratic form of its Hessian at others."""
    system, q = checks.without_gradient((checks.cast(system, q.dtype), q))
    p, other, way = np.random.default_rng(0).normal(size=(3, *q.shape)).astype(q.dtype)

    def agrees(q: Array) -> Array:
        def energy(p: Array) -> Array:
            return system.observe(jnp.zeros((), q.dtype), q, p).hamiltonian

        terms = p * jax.jvp(jax.grad(energy), (jnp.asarray(other),), (jnp.asarray(p),))[1] / 2
        slack = jnp.finfo(q.dtype).eps ** 0.6 * jnp.sum(jnp.abs(terms))
        return jnp.stack([jnp.abs(energy(p) - jnp.sum(terms)), slack])

    gaps, slacks = jax.lax.map(agrees, jnp.stack([q, q + _NUDGE * way * (1 + jnp.abs(q))])).T
    return (gaps[0] <= slacks[0]) & ~(gaps[1] > slacks[1])  # The second point may be off the chart.


def cometric(system: System, q: Array) -> Float[Array, "rows rows"]:
    """The matrix K with q̇ = K p. For a scalar kernel it has one row for each point."""
    if isinstance(system, ParticleSystem):
        gram = kernels.gram(system.H.kernel, q, q)
        whole = gram + system.H.nugget * jnp.eye(len(gram), dtype=gram.dtype)
        return whole / momentum_scale(system.H, q)

    def velocity(p: Array) -> Array:
        return system.field(jnp.zeros((), q.dtype), (q, p.reshape(q.shape), None))[0].ravel()

    return jax.jacfwd(velocity)(jnp.ones(q.size, q.dtype))


def mean_field_scale(system: System, q: Array) -> int:
    """The true K over that of `cometric`: N if the momenta are a mean field's, and otherwise 1."""
    return momentum_scale(system.H, q) if isinstance(system, ParticleSystem) else 1


def times(K: Float[Array, "rows rows"], p: Array) -> Array:
    """The product K p, in the shape of p."""
    return matmul(K, p.reshape(len(K), -1)).reshape(p.shape)
