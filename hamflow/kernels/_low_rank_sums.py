"""The sums of `LowRankGaussian`, whose field is differentiated through its expansion at each point.

The field's tangent has a part from each particle's own motion in a fixed velocity field, and a part
from the change of α. The first needs only Dv and p·D²v at the particle. Keeping those few numbers
from the way forward takes a quarter of the matrix products off a gradient.
"""

import functools
from typing import final

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from .._base.types import Alpha, Points, Vectors
from .._sums import tiling
from .._sums.derivatives import Arrays, Rebuild, Tangents, differentiated_by, filled
from .._sums.linear_map import linear_map
from . import _tensor_product
from ._feature_sums import AbstractFeatureSums
from ._interfaces import KernelMatrix
from ._low_rank_features import LowRankFeatures


@final
class LowRankSums(AbstractFeatureSums):
    """The sources must be inside the box. The targets of `apply` may be anywhere."""

    space: LowRankFeatures

    def apply(self, x: Points, y: Points, p: Vectors) -> Vectors:
        def project(space: LowRankFeatures, y: Points, p: Vectors) -> Alpha:
            return _tensor_product.spread(space.source_factors(y), p)

        def evaluate(field: tuple[LowRankFeatures, Alpha], x: Points) -> Vectors:
            space, alpha = field
            return _tensor_product.interpolate(space.target_factors(x), alpha)

        rows = self.space.tile_rows(x)
        alpha = tiling.sum_shared(project, self.space, y, p, rows)
        return tiling.map_shared(evaluate, (self.space, alpha), x, rows)

    def gradient(self, q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
        in_q, in_p = _gradient(self.space, q, p)
        return in_q, in_p

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        pairs = zip(self.space.factors(x), self.space.factors(y), strict=True)
        return functools.reduce(jnp.multiply, [tiling.matmul(a.T, b) for a, b in pairs])


def _gradient_rule(
    rebuild: Rebuild, parameters: Arrays, arrays: Arrays, along: Tangents
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    space, (q, p) = rebuild(parameters), arrays
    alpha = checkpoint_name(space.project(q, p), "alpha")
    v, jacobian, curvature = space.expansion(alpha, q, p)

    def hessian(fixed: Arrays, tangents: Arrays) -> Arrays:
        (q, p, jacobian, curvature), (dq, dp) = fixed[:4], tangents
        space = rebuild(fixed[4:])
        dv, dg = space.velocity_and_force(jax.jvp(space.project, (q, p), (dq, dp))[1], q, p)
        own = _times(curvature, dq) + _times(jnp.swapaxes(jacobian, 1, 2), dp)
        return dg + own, dv + _times(jacobian, dq)

    # A Hessian is its own transpose.
    fixed = [q, p, jacobian, curvature, *parameters]
    tangent = linear_map(hessian, hessian, fixed, filled(along, arrays))
    return (_times(jnp.swapaxes(jacobian, 1, 2), p), v), tuple(tangent)


def _times(matrices: Array, vectors: Array) -> Array:
    terms = [matrices[:, :, k] * vectors[:, k, None] for k in range(vectors.shape[1])]
    return sum(terms[1:], terms[0])


@differentiated_by(_gradient_rule)
def _gradient(space: LowRankFeatures, q: Points, p: Vectors) -> tuple[Vectors, ...]:
    """The gradient of ½‖α‖² in q and in p."""
    velocity, force = space.velocity_and_force(space.project(q, p), q, p)
    return force, velocity
