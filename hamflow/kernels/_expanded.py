"""The field of a kernel with features, differentiated through its expansion at each particle.

The field's tangent has a part from each particle's own motion in a fixed velocity field, and a part
from the change of α. The first needs only Dv and p·D²v at the particle. Keeping those few numbers
from the way forward takes a quarter of the matrix products off a gradient.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from .._sums.derivatives import Arrays, Rebuild, Tangents, differentiated_by, filled
from .._sums.linear_map import linear_map


def _rule(rebuild: Rebuild, parameters: Arrays, arrays: Arrays, along: Tangents) -> Any:
    kernel, (q, p) = rebuild(parameters), arrays
    alpha = checkpoint_name(kernel._alpha(q, p), "alpha")
    v, jacobian, curvature = kernel._expansion(alpha, q, p)

    def hessian(fixed: Arrays, tangents: Arrays) -> Arrays:
        (q, p, jacobian, curvature), (dq, dp) = fixed[:4], tangents
        kernel = rebuild(fixed[4:])
        dv, dg = kernel._velocity_and_force(jax.jvp(kernel._alpha, (q, p), (dq, dp))[1], q, p)
        own = _times(curvature, dq) + _times(jnp.swapaxes(jacobian, 1, 2), dp)
        return dg + own, dv + _times(jacobian, dq)

    # A Hessian is its own transpose.
    fixed = [q, p, jacobian, curvature, *parameters]
    tangent = linear_map(hessian, hessian, fixed, filled(along, arrays))
    return (_times(jnp.swapaxes(jacobian, 1, 2), p), v), tuple(tangent)


def _times(matrices: Array, vectors: Array) -> Array:
    terms = [matrices[:, :, k] * vectors[:, k, None] for k in range(vectors.shape[1])]
    return sum(terms[1:], terms[0])


@differentiated_by(_rule)
def gradient(kernel: Any, q: Array, p: Array) -> tuple[Array, Array]:
    """The gradient of ½‖α‖² in q and in p."""
    return kernel._velocity_and_force(kernel._alpha(q, p), q, p)[::-1]
