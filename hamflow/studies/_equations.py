"""A system's equations on one vector, as SciPy and linear algebra take them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from .._integration import State, System

Vector = Float[np.ndarray, " state"]
"""q and then p, both flat."""


class Equations:
    """dy/dt for y = (q, p), with the forces of a constraint if there is one.

    Attributes:
        system: Whose equations they are.
        y0: The start.
        is_coordinate: False for the entries that a time-dependent H adds.
        field: `field(t, y)`, compiled.
    """

    def __init__(self, system: System, start: State) -> None:
        self.system, self._shape = system, start[0].shape
        self.y0 = self.vector(start)
        is_coordinate = np.ones((2, start[0].size), bool)
        is_coordinate[:, -1] = not system.setting.coordinates.time_dependent
        self.is_coordinate = is_coordinate.ravel()
        self.is_constrained = system.setting.constraint is not None
        self.field = jax.jit(self._rate)

    def vector(self, y: State) -> Vector:
        return np.concatenate([np.ravel(np.asarray(y[0])), np.ravel(np.asarray(y[1]))])

    def state(self, y: Array | Vector) -> State:
        q, p = y.reshape(2, *self._shape)
        return q, p, None  # type: ignore[return-value]

    def free_field(self, t: Array | float, y: Array) -> Array:
        """Hamilton's equations, without the constraint."""
        return ravel_pytree(self.system.field(jnp.asarray(t, y.dtype), self.state(y)))[0]

    def violation(self, t: Array | float, y: Array) -> Float[Array, "2 constraints"]:
        """The constraint c(q) and its rate, which are both 0 along the flow."""
        velocity = self.state(self.free_field(t, y))[0]
        return jnp.stack(jax.jvp(self.system.setting.violation, (self.state(y)[0],), (velocity,)))

    def normals(self) -> Float[np.ndarray, "violations state"]:
        """The gradients of `violation` at the start."""
        jacobian = jax.jit(jax.jacrev(self.violation, 1))(0.0, self.y0)
        return np.asarray(jacobian).reshape(-1, self.y0.size)

    def _rate(self, t: Array, y: Array) -> Array:
        return ravel_pytree(self.system.rate(jnp.asarray(t, y.dtype), self.state(y)))[0]
