"""Carry the flow's Jacobian along with each point.

The carried array holds points z, then d blocks of points z + ℓ J e_k. Those blocks move by the
field's linearisation at z. So J comes from the same steps as z, under the same error control, and
is the exact Jacobian of a fixed-step map.
"""

import functools
import math
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._base.types import Jacobians, Points, Scalar
from .._integration import Frame, Observation, ParticleSystem, Path, Sites, State, System


def _blocks(stacked: Array) -> Array:
    blocks = math.prod(stacked.shape[1:]) + 1
    return stacked.reshape(blocks, len(stacked) // blocks, *stacked.shape[1:])


def rates(velocity: Callable[[Array], Array], stacked: Array) -> Array:
    """The carried array's rate of change in this field."""
    blocks = _blocks(stacked)

    def along(tip: Array) -> tuple[Array, Array]:
        return jax.jvp(velocity, (blocks[0],), (tip - blocks[0],))

    v, changes = jax.vmap(along, out_axes=(None, 0))(blocks[1:])
    return jnp.concatenate([v[None], v[None] + changes]).reshape(stacked.shape)


@final
class WithTangents(System):
    """Particles that carry `plain` ordinary points, and then an array of points with tangents."""

    particles: ParticleSystem
    plain: int = eqx.field(static=True, default=0)

    @property
    def is_hamiltonian(self) -> bool:
        return True

    def field(self, t: Scalar, y: State) -> State:
        q, p, stacked = y
        dq, dp, _ = self.particles.field(t, (q, p, None))
        assert stacked is not None
        velocity = functools.partial(self.particles.velocity, q, p)
        carried = rates(velocity, stacked[self.plain :])
        if self.plain:
            carried = jnp.concatenate([velocity(stacked[: self.plain]), carried])
        return dq, dp, carried

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        return Observation(self.particles.observe(t, q, p).hamiltonian)

    def frame(self, q: Array, p: Array) -> Frame:
        return self.particles.frame(q, p)

    def sites(self, y: State) -> list[Sites]:
        q, p, stacked = y
        assert stacked is not None
        points = self.plain + len(points_of(stacked[self.plain :]))
        return self.particles.sites((q, p, stacked[:points]))

    def checked_start(self, q0: ArrayLike, p0: ArrayLike, carry: ArrayLike | None) -> State:
        return self.particles.checked_start(q0, p0, carry)

    def diagnose(self, start: State, rerun: Callable[[System, State], Path]) -> None:
        self.particles.diagnose((start[0], start[1], None), rerun)


def with_frames(z: Points, length: Scalar) -> Array:
    """The array to carry from the points z, for J = I and ℓ = `length`."""
    d = math.prod(z.shape[1:])
    offsets = length * jnp.eye(d + 1, d, -1, dtype=z.dtype)
    return (z[None] + offsets.reshape(d + 1, 1, *z.shape[1:])).reshape(-1, *z.shape[1:])


def points_of(stacked: Array) -> Points:
    """The points of the carried array, without their tangents."""
    return _blocks(stacked)[0]


def points_and_jacobians(start: Array, end: Array) -> tuple[Points, Jacobians]:
    """The points, and their Jacobians of the shape (M, d, d), from the carried array."""
    first, last = (b.reshape(*b.shape[:2], len(b) - 1) for b in map(_blocks, (start, end)))
    lengths = jnp.sum(first[1:] - first[:1], axis=2, keepdims=True)  # as they were rounded
    return points_of(end), jnp.moveaxis((last[1:] - last[:1]) / lengths, 0, 2)
