"""Find what is wrong with a run whose numbers look right. All of this is compiled with the run."""

import diffrax
import jax
import jax.numpy as jnp
from jax import Array, lax

from .._base.types import Scalar
from ..solvers import contradicts
from ._path import Outcome, Status
from ._system import Frame, State, System


def refused_if(is_faulty: Array, status: Status, outcome: Outcome) -> Outcome:
    """The outcome of a run that has this fault from its start, or else the one given."""
    return Outcome(
        jnp.where(is_faulty, int(status), outcome.status),
        jnp.where(is_faulty, 0, outcome.reached),
        outcome.steps,
    )


def unless_overflowed(outcome: Outcome, fractions: Array, hamiltonian: Array) -> Outcome:
    """A run whose states are finite has still failed where its Hamiltonian is not."""
    finite = jnp.isfinite(hamiltonian)
    overflowed = (outcome.status == Status.OK) & ~finite.all()
    return Outcome(
        jnp.where(overflowed, int(Status.BLEW_UP), outcome.status),
        jnp.where(overflowed, jnp.max(jnp.where(finite, fractions, 0)), outcome.reached),
        outcome.steps,
    )


def has_underflowed(frame: Frame, start: Array, end: Array) -> Array:
    """Whether the forces, which are products of two momenta, were lost though they mattered."""
    limits = jnp.finfo(start.dtype)
    has_moved = jnp.max(jnp.abs(end - start)) > limits.eps**0.5 * frame.length
    return has_moved & (frame.momentum < (limits.tiny / limits.eps) ** 0.5)


def is_coupled(system: System, states: State, t: Array, h: Scalar) -> Array:
    """Whether the velocity depends on q or the force on p, which H = T(p) + V(q) rules out.

    The q and p of each end of the run are crossed with those a step of h further on, and with those
    of the other end. That takes no second derivative, which not every H has.
    """
    t, q, p = (_ends(x) for x in (t, *states[:2]))

    def rates(q: Array, p: Array) -> tuple[Array, Array]:
        times = jnp.tile(t, len(q) // 2)
        found = lax.map(lambda x: system.field(x[0], (x[1], x[2], None))[:2], (times, q, p))
        return lax.stop_gradient(found)

    def twice(x: Array) -> Array:
        return jnp.concatenate([x, x])

    def differ(a: Array, b: Array) -> Array:
        size = jnp.nanmax(jnp.abs(jnp.stack([a, b])))
        return jnp.any(jnp.abs(a - b) > jnp.finfo(q.dtype).eps ** 0.5 * size)

    velocity, force = rates(q, p)
    other_q = jnp.concatenate([q + h * velocity, q[::-1]])
    other_p = jnp.concatenate([p + h * force, p[::-1]])
    crossed = rates(jnp.concatenate([other_q, twice(q)]), jnp.concatenate([twice(p), other_p]))
    return differ(crossed[0][:4], twice(velocity)) | differ(crossed[1][4:], twice(force))


def is_misdescribed(
    system: System, solver: diffrax.AbstractSolver, states: State, t: Array
) -> Array:
    """Whether the solver's own parts are at odds with H, at either end of the run."""

    def at(point: tuple[Scalar, State]) -> Array:
        return contradicts(solver, *point, system.field(*point))

    return lax.map(at, jax.tree.map(_ends, (t, states))).any()


def is_off_constraint(system: System, start: State) -> tuple[Array, Array]:
    """Whether the start lies off c(q) = 0, and whether it moves off it, by more than round-off."""
    violation, (q, p, _) = system.setting.violation, lax.stop_gradient(start)
    gradients = jax.jacrev(violation)(q).reshape(-1, q.size)
    velocity = system.field(jnp.zeros((), q.dtype), (q, p, None))[0].ravel()
    slack = jnp.finfo(q.dtype).eps ** 0.5 * jnp.abs(gradients).sum(axis=1)
    return (
        jnp.any(jnp.abs(violation(q)) > slack * jnp.max(jnp.abs(q))),
        jnp.any(
            jnp.abs(jnp.sum(gradients * velocity[None], axis=1))
            > slack * jnp.max(jnp.abs(velocity))
        ),
    )


def _ends(x: Array) -> Array:
    return lax.stop_gradient(x[:: len(x) - 1])
