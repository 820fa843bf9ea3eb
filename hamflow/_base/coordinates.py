"""Convert between the states that a user's functions see and the arrays that solvers step."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

_ONE_ARRAY = jax.tree.structure(0)


class Coordinates(eqx.Module):
    """How solvers lay out q and p. An array stays as it is, and a pytree becomes a vector.

    If H depends on time, the vector gets one extra entry at its end. In q this entry is 0. In p it
    is the energy E that the system has given away, with Ė = −∂H/∂t, so that H + E is conserved.

    Attributes:
        structure: The pytree structure of the user's q and p.
        shapes: The shapes of the leaves.
        time_dependent: Whether the vector has the extra entry.
        t0: The user's time at the start, from which the solvers count their time.
    """

    structure: jax.tree_util.PyTreeDef = eqx.field(static=True, default=_ONE_ARRAY)
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True, default=())
    time_dependent: bool = eqx.field(static=True, default=False)
    t0: ArrayLike = 0.0

    @property
    def is_plain(self) -> bool:
        """Whether solvers step the user's own arrays."""
        return self.structure == _ONE_ARRAY and not self.time_dependent

    def flat(self, tree: PyTree[Array], last: ArrayLike = 0.0) -> Array:
        """Convert q or p to the solvers' form. `last` is the extra entry, if there is one."""
        if self.is_plain:
            return tree
        leaves = [jnp.ravel(leaf) for leaf in self.structure.flatten_up_to(tree)]
        extra = [jnp.full(1, last, leaves[0].dtype)] if self.time_dependent else []
        return jnp.concatenate(leaves + extra)

    def tree(self, x: Array) -> PyTree[Array]:
        """Convert q or p to the user's form. Every leaf gets any leading axes, such as time."""
        if self.is_plain:
            return x
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        return self.structure.unflatten(
            x[..., end - math.prod(shape) : end].reshape(x.shape[:-1] + shape)
            for end, shape in zip(ends, self.shapes, strict=True)
        )

    def work(self, p: Array) -> Array | None:
        """The energy E that the system has given away, or None if H does not depend on time."""
        return p[..., -1] if self.time_dependent else None
