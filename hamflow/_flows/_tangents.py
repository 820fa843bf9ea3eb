"""Carry the flow's Jacobian along with each point.

The carried array holds points z, then d blocks of points z + ℓ J e_k. Those blocks move by the
field's linearisation at z. So J comes from the same steps as z, under the same error control, and
is the exact Jacobian of a fixed-step map.
"""

import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from .._hamiltonians import AbstractHamiltonian, Frame, KernelHamiltonian, State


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
class WithTangents(AbstractHamiltonian):
    """A geodesic flow that carries such an array, after `plain` points without tangents."""

    inner: KernelHamiltonian
    plain: int = eqx.field(static=True)
    separable = False

    def __init__(self, inner: KernelHamiltonian, plain: int = 0) -> None:
        self.inner = inner
        self.plain = plain

    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        self.inner._check(q, p, z, names)

    def _value(self, q: Array, p: Array) -> Array:
        return self.inner._value(q, p)

    def _frame(self, q: Array, p: Array) -> Frame:
        return self.inner._frame(q, p)

    def _refuse_escape(self, state: State, run: Any) -> None:
        self.inner._refuse_escape((state[0], state[1], None), run)

    def _field(self, state: State) -> State:
        q, p, stacked = state
        assert stacked is not None
        dq, dp, _ = self.inner._field((q, p, None))
        weight = self.inner._weight(q)

        def velocity(z: Array) -> Array:
            return weight * self.inner.kernel._apply(z, q, p)

        carried = rates(velocity, stacked[self.plain :])
        if self.plain:
            carried = jnp.concatenate([velocity(stacked[: self.plain]), carried])
        return dq, dp, carried


def with_frames(z: Array, length: Array) -> Array:
    """The array to carry, for J = I."""
    d = math.prod(z.shape[1:])
    offsets = length * jnp.eye(d + 1, d, -1, dtype=z.dtype)
    return (z[None] + offsets.reshape(d + 1, 1, *z.shape[1:])).reshape(-1, *z.shape[1:])


def points_and_jacobians(start: Array, end: Array) -> tuple[Array, Array]:
    """The points, and their Jacobians of the shape (M, d, d), from the carried array."""
    first, last = (b.reshape(*b.shape[:2], len(b) - 1) for b in map(_blocks, (start, end)))
    lengths = jnp.sum(first[1:] - first[:1], axis=2, keepdims=True)  # as they were rounded
    return _blocks(end)[0], jnp.moveaxis((last[1:] - last[:1]) / lengths, 0, 2)
