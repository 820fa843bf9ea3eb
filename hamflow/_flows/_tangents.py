"""Carry the flow's Jacobian along with each point."""

from typing import final

import jax
import jax.numpy as jnp
from jax import Array

from .._hamiltonians import AbstractHamiltonian, Frame, KernelHamiltonian, State


@final
class WithTangents(AbstractHamiltonian):
    """A kernel's flow whose carried array holds points z, then d blocks of points z + ℓ J e_k.

    Those blocks move by the field's linearisation at z. So J comes from the same steps as z, under
    the same error control, and is the exact Jacobian of a fixed-step map.
    """

    inner: KernelHamiltonian
    separable = False

    def __init__(self, inner: KernelHamiltonian) -> None:
        self.inner = inner

    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        self.inner._check(q, p, z, names)

    def _value(self, q: Array, p: Array) -> Array:
        return self.inner._value(q, p)

    def _frame(self, q: Array, p: Array) -> Frame:
        return self.inner._frame(q, p)

    def _field(self, state: State) -> State:
        q, p, stacked = state
        assert stacked is not None
        blocks = stacked.reshape(q.shape[1] + 1, -1, q.shape[1])

        def velocity(z: Array) -> Array:
            return self.inner._weight(q) * self.inner.kernel._apply(z, q, p)

        def along(tip: Array) -> tuple[Array, Array]:
            return jax.jvp(velocity, (blocks[0],), (tip - blocks[0],))

        v, changes = jax.vmap(along, out_axes=(None, 0))(blocks[1:])
        dq, dp, _ = self.inner._field((q, p, None))
        return dq, dp, jnp.concatenate([v[None], v[None] + changes]).reshape(stacked.shape)


def with_frames(z: Array, length: Array) -> Array:
    """The array to carry, for J = I."""
    d = z.shape[1]
    offsets = length * jnp.eye(d + 1, d, -1, dtype=z.dtype)
    return (z[None] + offsets[:, None]).reshape(-1, d)


def points_and_jacobians(start: Array, end: Array) -> tuple[Array, Array]:
    """The points, (M, d), and their Jacobians, (M, d, d), from the carried array."""
    d = end.shape[1]
    start, end = start.reshape(d + 1, -1, d), end.reshape(d + 1, -1, d)
    lengths = jnp.sum(start[1:] - start[:1], axis=2, keepdims=True)  # as they were rounded
    return end[0], jnp.moveaxis((end[1:] - end[:1]) / lengths, 0, 2)
