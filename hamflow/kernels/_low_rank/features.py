"""The features of `LowRankGaussian`, and the sums that go through them."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar, final

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Float

from ..._base import checks
from ..._base.types import Alpha, Points, Scalar, Vectors
from ..._sums import tiling
from ..._sums.derivatives import Arrays, Rebuild, Tangents, differentiated_by, filled
from ..._sums.linear_map import linear_map
from ..._sums.tiling import matmul
from .._exp import decay
from .._feature_sums import AbstractFeatureSums, AbstractTiledFeatures
from .._interfaces import KernelMatrix
from . import tensor_product
from .axis_features import RAMP, AxisFeatures
from .boxes import ExtentRecorder

Result = TypeVar("Result")
Factors = list[Float[Array, "features points"]]
"""The factors of a tensor product: for each axis, its features at each point."""

# Entries of a tile's largest array: 2 MB in float64, so that it stays in the cache.
_ENTRIES = 2**18


@final
class LowRankFeatures(AbstractTiledFeatures):
    """The features φ₁(x₁) ⊗ … ⊗ φ_d(x_d). They are NaN at a point outside the box."""

    width: Scalar
    bounds: Float[Array, "2 d"]
    axes: tuple[AxisFeatures, ...]
    half_sides: Float[Array, " d"]  # of the box that the features cover, in widths
    recorder: ExtentRecorder | None

    def matrix(self, x: Points) -> Array:
        return tensor_product.outer(self.factors(x)).T

    def tile_rows(self, x: Points) -> int:
        sizes = [len(axis.basis) for axis in self.axes]
        largest = max(math.prod(sizes[1:]), 4 * max(sizes), 64)
        return max(_ENTRIES // largest, 256)

    def project_tile(self, q: Points, p: Vectors) -> Alpha:
        return tensor_product.spread(self.factors(q), p)

    def evaluate_tile(self, alpha: Alpha, x: Points) -> Vectors:
        return tensor_product.interpolate(self.factors(x), alpha)

    def factors(self, x: Points) -> Factors:
        """The features φ_k(x_k) of each axis k."""
        return list(map(matmul, [axis.basis for axis in self.axes], self._at_nodes(x)[0]))

    def source_factors(self, y: Points) -> Factors:
        """For each axis, φ_k followed by the `inner` features, which reach outside the box."""
        tables = [jnp.concatenate([axis.basis, axis.inner]) for axis in self.axes]
        return list(map(matmul, tables, self._at_nodes(y)[0]))

    def target_factors(self, x: Points) -> Factors:
        """The factors whose product with `source_factors` is the kernel, even outside the box.

        They are φ_k followed by the `outer` features. Those are zero inside the box, and a quintic
        step with two continuous derivatives turns them on over the last `RAMP` widths.
        """
        gaussians, u = self._at_nodes(x, anywhere=True)
        s = jnp.clip((jnp.abs(u) - self.half_sides[:, None]) / RAMP + 1, 0, 1)
        blend = s**3 * (10 + s * (6 * s - 15))
        return [
            jnp.concatenate([matmul(axis.basis, g), matmul(axis.outer, g) * share[None]])
            for axis, g, share in zip(self.axes, gaussians, blend, strict=True)
        ]

    def velocity_and_force(self, alpha: Alpha, x: Points, a: Vectors) -> tuple[Vectors, Vectors]:
        """v = α φ(x), and the gradient of a·v in x."""
        return self._tiled(tensor_product.velocity_and_force, 1, alpha, x, a)

    def expansion(self, alpha: Alpha, x: Points, a: Vectors) -> tuple[Vectors, Array, Array]:
        """The velocity v, its Jacobian Dv, and the Hessian of a·v, at each point."""
        return self._tiled(tensor_product.expansion, 2, alpha, x, a)

    def _at_nodes(self, x: Points, *, anywhere: bool = False) -> tuple[Factors, Array]:
        """Return exp(−(u − z)²) at each axis's nodes z, and u: x in widths from the centre.

        Unless `anywhere` is set, a point outside the box gives NaN.
        """
        checks.require_points("The array", x, dim=len(self.axes), empty=True)
        if self.recorder is not None and not anywhere:
            x = self.recorder(x)
        low, high = self.bounds[:, :, None]
        u = (x.T - (low + high) / 2) / self.width
        if not anywhere:
            slack = 1 + 64 * jnp.finfo(x.dtype).eps * (1 + jnp.abs(low) / self.width)
            covered = jnp.abs(u) <= self.half_sides[:, None] * slack
            u = checks.nan_unless((low <= x.T) & (high >= x.T) & covered, u)
        gaps = [row[None] - axis.nodes[:, None] for row, axis in zip(u, self.axes, strict=True)]
        return [decay(gap * gap) for gap in gaps], u

    def _derivatives(self, x: Points, order: int) -> list[Factors]:
        """For each axis, φ_k and its derivatives up to the first or the second."""
        axes = []
        for axis, g, u in zip(self.axes, *self._at_nodes(x), strict=True):
            gaps = u[None] - axis.nodes[:, None]
            each = [g, g * gaps * (-2 / self.width), g * (4 * gaps**2 - 2) / self.width**2]
            axes.append([matmul(axis.basis, derivative) for derivative in each[: order + 1]])
        return axes

    def _tiled(
        self, function: Callable[..., Result], order: int, alpha: Alpha, x: Points, a: Vectors
    ) -> Result:
        def tile(field: tuple[LowRankFeatures, Alpha], rows: tuple[Points, Vectors]) -> Result:
            (space, alpha), (x, a) = field, rows
            return function(space._derivatives(x, order), alpha, a)

        return tiling.map_shared(tile, (self, alpha), (x, a), self.tile_rows(x))


@final
class LowRankSums(AbstractFeatureSums):
    """The sums of `LowRankGaussian`. Sources must be in the box, and targets may be anywhere."""

    space: LowRankFeatures

    def apply(self, x: Points, y: Points, p: Vectors) -> Vectors:
        def project(space: LowRankFeatures, y: Points, p: Vectors) -> Alpha:
            return tensor_product.spread(space.source_factors(y), p)

        def evaluate(field: tuple[LowRankFeatures, Alpha], x: Points) -> Vectors:
            space, alpha = field
            return tensor_product.interpolate(space.target_factors(x), alpha)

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
    """Differentiate (∂H/∂q, ∂H/∂p) through the expansion of the velocity field at each particle.

    One part of the tangent comes from each particle's own motion in a fixed velocity field, and the
    other from the change of α. The first part needs only Dv and p·D²v at the particle. Keeping
    those few numbers from the forward pass saves a quarter of a gradient's matrix products.
    """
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
