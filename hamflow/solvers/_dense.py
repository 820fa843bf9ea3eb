"""Small dense linear systems."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

_MOST_INLINE = 128  # Systems with more unknowns go to LAPACK.


def solve_small(matrix: Float[Array, "n n"], right: Float[Array, "n k"]) -> Float[Array, "n k"]:
    """Return matrix⁻¹ right, which is not finite if the matrix is singular.

    A call of LAPACK would keep the whole loop around it from becoming machine code of its own. So
    small systems are solved here, by Gauss–Jordan elimination with partial pivoting.
    """
    n = len(matrix)
    if n > _MOST_INLINE:
        return jnp.linalg.solve(matrix, right)
    rows = jnp.arange(n)[:, None]

    def eliminate(k: Array, table: Array) -> Array:
        column = lax.dynamic_slice_in_dim(table, k, 1, axis=1)
        best = jnp.argmax(jnp.where(rows >= k, jnp.abs(column), -1))
        present, pivot = (lax.dynamic_slice_in_dim(table, i, 1) for i in (k, best))
        table = jnp.where(rows == best, present, table)
        pivot = pivot / lax.dynamic_slice_in_dim(pivot, k, 1, axis=1)
        cleared = table - lax.dynamic_slice_in_dim(table, k, 1, axis=1) * pivot
        return jnp.where(rows == k, pivot, cleared)

    return lax.fori_loop(0, n, eliminate, jnp.concatenate([matrix, right], axis=1))[:, n:]
