"""Heads: the functions that a supervised loss fits at the end points, and their error bounds."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .. import kernels
from .._base import checks
from .._base.memory import require_memory
from .._base.saved import saved_as
from .._base.types import Alpha, PerPoint, Points, Scalar
from .._sums.tiling import map_rows, matmul
from ..kernels import AbstractKernel, gram
from ._base import OUTSIDE


class DesignMatrix(NamedTuple):
    """The kernel at N points, in the smaller of two forms. Exactly one attribute is not None.

    Attributes:
        features: The matrix F with K = FFᵀ, if there are fewer features than points.
        matrix: Otherwise, the kernel's matrix K.
    """

    features: Array | None
    matrix: Array | None

    @classmethod
    def at(cls, kernel: AbstractKernel, q: Points) -> "DesignMatrix":
        space = kernels.feature_space(kernel)
        if space is None or not space.has_matrix:
            side = len(q) if kernels.is_scalar(kernel, q) else q.size
            require_memory(
                side**2 * q.dtype.itemsize,
                f"The head's matrix for {len(q):,} points",
                "Give the head a scalar kernel with features, such as RandomFourier.",
            )
            return cls(None, gram(kernel, q, q))
        features = space.size(q)
        require_memory(
            (len(q) * features + min(len(q), features) ** 2) * q.dtype.itemsize,
            f"A head of {features:,} features at {len(q):,} points",
            "Use fewer features or fewer points.",
        )
        phi = space.matrix(q)
        return cls(phi, None) if phi.shape[1] < len(q) else cls(None, matmul(phi, phi.T))

    @property
    def has_features(self) -> bool:
        return self.features is not None

    def scaled(self, factors: PerPoint) -> "DesignMatrix":
        """The design in which each point's features are multiplied by that point's factor."""
        if self.features is not None:
            return DesignMatrix(factors[:, None] * self.features, None)
        return DesignMatrix(None, factors[:, None] * self.smaller_gram() * factors[None])

    def times(self, c: Array) -> Array:
        """K c."""
        if self.features is not None:
            return matmul(self.features, matmul(c.T, self.features).T)
        return matmul(self.smaller_gram(), c)

    def smaller_gram(self) -> Array:
        """FᵀF, or K."""
        if self.features is not None:
            return matmul(self.features.T, self.features)
        assert self.matrix is not None
        return self.matrix

    def normal(self, shift: Scalar) -> Array:
        """FᵀF + shift·I, or K + shift·I."""
        matrix = self.smaller_gram()
        return matrix + shift * jnp.eye(len(matrix), dtype=matrix.dtype)


def _rebuild(kernel: AbstractKernel, **arrays: ArrayLike | None) -> "Head":
    points, coefficients, alpha, noise, root = checks.real_arrays(missing_rows=False, **arrays)
    if len(points) != len(coefficients):
        raise ValueError("the head's points and coefficients differ in number")
    if alpha is None and not len(points):
        raise ValueError("the head has neither points nor weights")
    head = Head(checks.cast(kernel, points.dtype), points, coefficients, alpha, noise, root)
    if root is not None and (alpha is None or root.shape != (alpha.shape[-1],) * 2):
        raise ValueError("the matrix of the head's error bound does not match its weights")
    eqx.filter_eval_shape(head, jax.ShapeDtypeStruct((1, *points.shape[1:]), points.dtype))
    return head


@final
@saved_as(
    "Head",
    *["kernel", "points", "coefficients", "alpha", "noise", "_covariance_root"],
    added={"_covariance_root": 4},
    rebuild=_rebuild,
)
class Head(eqx.Module):
    """The function f that a supervised loss fits at the end points, as `loss.head` returns it.

    In general f(x) = Σ_j K(x, q_j) c_j. For a kernel with features φ it is f(x) = α φ(x).

    Attributes:
        kernel: The kernel K.
        points: The points q_j at which it was fitted. It has none if it was saved without its rows.
        coefficients: The c_j, with a row for each point. Under the hinge loss most are zero.
        alpha: The weights α, of the shape (outputs, features), or None for a kernel without
            features.
        noise: What the fit added to the diagonal of K: a number, or with weights a number for each
            row. Only ridge regression and optimal recovery have it. It is None for the other
            losses, and if the head was saved without its error bound.
    """

    kernel: AbstractKernel
    points: Points
    coefficients: Array
    alpha: Alpha | None
    noise: Array | None
    # In the place of the points, the matrix R for which σ(x) = |R φ(x)|. See `with_gram_matrix`.
    _covariance_root: Float[Array, "features features"] | None = None

    def __call__(self, points: ArrayLike) -> Array:
        """Evaluate f at each point. Each value has the shape of one target."""
        return kernels.within_domains(OUTSIDE, _values, self, self._checked(points))

    def std(self, points: ArrayLike) -> PerPoint:
        """The error bound σ(x) at each point, which is a Gaussian process's posterior deviation.

        σ(x)² = K(x, x) − K(x, q)(K(q, q) + noise·I)⁻¹K(q, x), or its trace for a matrix-valued
        kernel. If the targets are the values of a function f† without noise, then |f†(x) − f(x)| ≤
        σ(x)‖f†‖_K.
        """
        if not len(self.points) and self._covariance_root is None:
            raise ValueError(
                "This model is compact, and has no error bound: it was saved without what that "
                "needs, or fitted by mini-batches. Use the original; or fit without mini-batches, "
                "and save it without compact=True. A table with no more rows than features keeps "
                "its bound only with keep_rows=True, or `train --keep-rows`, which shares the rows."
            )
        if self.noise is None:
            raise ValueError(
                "The error bound is for ridge and optimal recovery, not the hinge or the log loss."
            )
        return kernels.within_domains(OUTSIDE, _std, self, self._checked(points))

    def _checked(self, points: ArrayLike) -> Array:
        (z,) = checks.real_arrays(points=points)
        z = kernels.shaped_for(self.kernel, z)
        checks.require_like("points", z, self.points)
        return z


@eqx.filter_jit
def _values(head: Head, z: Array) -> Array:
    head = checks.cast(head, z.dtype)
    c = head.coefficients
    space = kernels.feature_space(head.kernel)
    if space is not None and head.alpha is not None:
        values = space.evaluate(head.alpha, z)
    else:
        values = kernels.sums_of(head.kernel).apply(
            z, head.points, c[:, None] if c.ndim == 1 else c
        )
    return values.reshape(len(z), *c.shape[1:])


@eqx.filter_jit
def _std(head: Head, z: Array) -> Array:
    head = checks.cast(head, z.dtype)
    if head._covariance_root is not None:
        return _std_without_rows(head.kernel, head._covariance_root, z)
    kernel, design = head.kernel, DesignMatrix.at(head.kernel, head.points)
    noise, space = head.noise, kernels.feature_space(kernel)
    assert noise is not None
    shares = jnp.ones(1, z.dtype)
    if noise.ndim:  # a noisier row acts as a row of the least noise, scaled down
        shares, noise = jnp.sqrt(noise.min() / noise), noise.min()
        design = design.scaled(shares)
    factor = jnp.linalg.cholesky(design.normal(noise))

    def explained(columns: Array, count: int) -> Array:
        half = jax.scipy.linalg.solve_triangular(factor, columns, lower=True)
        return jnp.sum(half.reshape(len(half), count, -1) ** 2, axis=(0, 2))

    def variance(z: Array) -> Array:
        if design.has_features:  # Woodbury's form, which loses no digits to a difference
            assert space is not None
            return noise * explained(space.matrix(z).T, len(z))
        prior = jax.vmap(lambda x: jnp.trace(gram(kernel, x[None], x[None])))(z)
        left = prior - explained(shares[:, None] * gram(kernel, head.points, z), len(z))
        return jnp.maximum(left, jnp.finfo(z.dtype).eps * prior)

    if not len(z):
        return jnp.zeros(0, z.dtype)
    return jnp.sqrt(map_rows(variance, z, max(2**22 // len(factor), 1)))


def _std_without_rows(kernel: AbstractKernel, root: Array, z: Array) -> Array:
    space = kernels.feature_space(kernel)
    assert space is not None
    return jnp.linalg.norm(matmul(space.matrix(z), root), axis=1)


def with_gram_matrix(head: Head) -> Head:
    """The same head and error bound without the points, for a kernel with a matrix of features.

    With G = Σ_j w_j φ(q_j)φ(q_j)ᵀ, the bound is σ(x)² = φ(x)ᵀ (I + G/noise)⁻¹ φ(x). The head keeps
    the symmetric square root of that inverse, which depends on the rows only through G.
    """
    space = kernels.feature_space(head.kernel)
    assert space is not None and head.noise is not None
    noises = np.broadcast_to(np.asarray(head.noise, float), len(head.points))
    # The weights have the mean 1, and each row's noise is the common noise over its weight.
    noise = 1 / np.mean(1 / noises) if head.noise.ndim else noises[0]
    with jax.enable_x64(True):
        phi = np.asarray(
            checks.cast(space, np.dtype(float)).matrix(jnp.asarray(head.points, float))
        )
    if head.noise.ndim:
        phi = np.sqrt(noise / noises)[:, None] * phi
    # Forming G would square the condition number, so its eigenvectors come from φ's QR factor.
    _, singular, directions = np.linalg.svd(np.linalg.qr(phi, mode="r"))
    shrinking = np.ones(len(directions))  # a direction that no row reaches keeps its variance
    shrinking[: len(singular)] = np.sqrt(noise / (singular**2 + noise))
    root, dtype = (directions.T * shrinking) @ directions, head.points.dtype
    kept = np.asarray(noise, dtype), root.astype(dtype)
    return Head(head.kernel, head.points[:0], head.coefficients[:0], head.alpha, *kept)  # type: ignore[arg-type]
