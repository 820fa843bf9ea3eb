"""Between the states that a user's functions see and the arrays that solvers step."""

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
    """How q and p are laid out. One array stays as it is, and a pytree becomes a vector.

    If H depends on time, the vector has one more entry. In q that is 0. In p it is the energy E
    that the system has given away, with Ė = −∂H/∂t, so that H + E is kept.

    Attributes:
        structure: That of the user's q, and of p.
        shapes: Those of its leaves.
        time_dependent: Whether there is such an entry.
        t0: The user's time at the start, from which solvers count theirs.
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
        """The solvers' form of q or p, with `last` as the further entry if there is one."""
        if self.is_plain:
            return tree
        leaves = [jnp.ravel(leaf) for leaf in self.structure.flatten_up_to(tree)]
        extra = [jnp.full(1, last, leaves[0].dtype)] if self.time_dependent else []
        return jnp.concatenate(leaves + extra)

    def tree(self, x: Array) -> PyTree[Array]:
        """The user's form of q or p. Leading axes, such as that of time, go to every leaf."""
        if self.is_plain:
            return x
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        return self.structure.unflatten(
            x[..., end - math.prod(shape) : end].reshape(x.shape[:-1] + shape)
            for end, shape in zip(ends, self.shapes, strict=True)
        )

    def work(self, p: Array) -> Array | None:
        """E, if H depends on time."""
        return p[..., -1] if self.time_dependent else None
