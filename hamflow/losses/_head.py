"""Heads: the functions that a supervised loss fits at the end points, and what they share."""

import abc
from collections.abc import Callable
from typing import NamedTuple, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .. import kernels
from .._base import checks
from .._base.errors import SolveError
from .._base.memory import require_memory
from .._base.saved import saved_as
from .._base.types import Alpha, PerPoint, Points, Scalar
from .._sums.tiling import map_rows, matmul
from ..kernels import AbstractKernel, gram
from ._base import AbstractLoss
from ._weights import normalised

Data = TypeVar("Data")

_OUTSIDE = "A point is outside"


class Design(NamedTuple):
    """The kernel at the points: F with K = FFᵀ if that is the smaller matrix, or else K."""

    features: Array | None
    matrix: Array | None

    @classmethod
    def at(cls, kernel: AbstractKernel, q: Points) -> "Design":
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

    def scaled(self, factors: PerPoint) -> "Design":
        """With each point's features multiplied by its factor."""
        if self.features is not None:
            return Design(factors[:, None] * self.features, None)
        return Design(None, factors[:, None] * self.small_square() * factors[None])

    def times(self, c: Array) -> Array:
        """K c."""
        if self.features is not None:
            return matmul(self.features, matmul(c.T, self.features).T)
        return matmul(self.small_square(), c)

    def small_square(self) -> Array:
        """FᵀF, or K."""
        if self.features is not None:
            return matmul(self.features.T, self.features)
        assert self.matrix is not None
        return self.matrix

    def normal(self, shift: Scalar) -> Array:
        """FᵀF + shift·I, or K + shift·I."""
        matrix = self.small_square()
        return matrix + shift * jnp.eye(len(matrix), dtype=matrix.dtype)


def at_optimum(
    value: Callable[[Data, Array], Scalar], solve: Callable[[Data], Array], data: Data
) -> Scalar:
    """`value(data, solve(data))`, where `solve` makes the value stationary in its second argument.

    The first derivative then needs none of `solve`. Higher ones do differentiate it, and are right.
    """

    @jax.custom_jvp
    def optimum(data: Data) -> Array:
        return value(data, solve(data))

    @optimum.defjvp
    def tangent(primals: tuple[Data], tangents: tuple[Data]) -> tuple[Array, Array]:
        solution = solve(*primals)
        return jax.jvp(lambda data: value(data, solution), primals, tangents)

    return optimum(data)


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
    """f(x) = Σ_j K(x, q_j) c_j, or α φ(x) for a kernel with features. A loss's `head` makes it.

    Attributes:
        kernel: K.
        points: The q_j at which it was fitted. A head that was saved without its rows has none.
        coefficients: The c_j, one row for each. Under the hinge loss most are zero.
        alpha: (outputs, features), or None.
        noise: What the fit added to the diagonal of K: one number, or with weights one for each
            row. It is None but for ridge and optimal recovery, and if the head was saved without
            its error bound.
    """

    kernel: AbstractKernel
    points: Points
    coefficients: Array
    alpha: Alpha | None
    noise: Array | None
    # In the place of the points, the matrix R for which σ(x) = |R φ(x)|. See `with_gram_matrix`.
    _covariance_root: Float[Array, "features features"] | None = None

    def __call__(self, points: ArrayLike) -> Array:
        """f at each point. Each value is shaped like one of the targets."""
        return kernels.within_domains(_OUTSIDE, _values, self, self._checked(points))

    def std(self, points: ArrayLike) -> PerPoint:
        """σ(x), where σ² = K(x, x) − K(x, q)(K(q, q) + noise·I)⁻¹K(q, x), or its trace.

        If the targets are the values of f† without noise, |f†(x) − f(x)| ≤ σ(x)‖f†‖_K.
        """
        if not len(self.points) and self._covariance_root is None:
            raise ValueError(
                "This model is compact, and has no error bound: it was saved without what that "
                "needs, or fitted by mini-batches. Use the original; or fit without mini-batches, "
                "and save it with keep_rows=True, or `train --keep-rows`."
            )
        if self.noise is None:
            raise ValueError(
                "The error bound is for ridge and optimal recovery, not the hinge or the log loss."
            )
        return kernels.within_domains(_OUTSIDE, _std, self, self._checked(points))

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
    kernel, design = head.kernel, Design.at(head.kernel, head.points)
    noise, space = head.noise, kernels.feature_space(kernel)
    assert noise is not None
    shares = jnp.ones(1, z.dtype)
    if noise.ndim:  # rows of more noise are those of the least, scaled down
        shares, noise = jnp.sqrt(noise.min() / noise), noise.min()
        design = design.scaled(shares)
    factor = jnp.linalg.cholesky(design.normal(noise))

    def explained(columns: Array, count: int) -> Array:
        half = jax.scipy.linalg.solve_triangular(factor, columns, lower=True)
        return jnp.sum(half.reshape(len(half), count, -1) ** 2, axis=(0, 2))

    def variance(z: Array) -> Array:
        if design.has_features:  # the same, with no difference to lose digits in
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


class AbstractHeadLoss(AbstractLoss):
    """The least cost of any function in a kernel's space that takes the points to their targets."""

    targets: Array
    kernel: AbstractKernel
    nugget: Array
    weights: PerPoint | None  # whose mean is 1

    def __call__(self, points: ArrayLike) -> Array:
        return self._solved(super().__call__(points))

    def head(self, points: ArrayLike) -> Head:
        """The function that the loss fits at these points."""
        (q,) = checks.real_arrays(points=points)
        checks.require_points("points", q, images=True)
        head = kernels.within_domains(_OUTSIDE, _fitted, self, q)
        self._solved(head.coefficients)
        return head

    @abc.abstractmethod
    def _fit(self, q: Points) -> Head:
        """`head`, with no checks."""

    def _set_fields(
        self,
        targets: ArrayLike,
        kernel: AbstractKernel,
        nugget: ArrayLike,
        weights: ArrayLike | None = None,
    ) -> None:
        kernels.require_kernel(type(self).__name__, kernel)
        (y,) = checks.real_arrays(targets=targets)
        if y.ndim not in (1, 2, 4) or not y.size:
            raise ValueError(f"targets must have the shape (N,) or (N, outputs), not {y.shape}.")
        self.targets, self.kernel = y, kernel
        self.nugget = checks.positive("nugget", nugget, or_zero=True)
        self.weights = None if weights is None else normalised(weights, y)

    def _alpha(self, q: Points, coefficients: Array) -> Alpha | None:
        """The weights of Σ_j K(x, q_j) c_j, if the kernel has features."""
        space = kernels.feature_space(self.kernel)
        return None if space is None else space.project(q, coefficients)

    def _inputs(self, q: Array) -> tuple[Array, Array]:
        """The points as the kernel takes them, and the targets with a row for each row of K."""
        q, y = kernels.shaped_for(self.kernel, q), self.targets
        kernels.require_points_for(self.kernel, "The end points", q)
        if len(q) != len(y):
            raise ValueError(f"There are {len(q)} points and {len(y)} targets. Give one for each.")
        if kernels.is_scalar(self.kernel, q):
            return q, y.reshape(len(y), -1)
        if self.weights is not None:
            raise ValueError("Weights need a scalar kernel for the head. Leave them out.")
        if y.shape != q.shape:
            raise ValueError(
                f"A matrix-valued kernel fits vector fields, so the targets must have the points' "
                f"shape, {q.shape}, not {y.shape}."
            )
        return q, y.reshape(-1, 1)

    def _solved(self, values: Array) -> Array:
        if checks.has_failed(values):
            raise SolveError(f"The head could not be solved for. {self._remedy()}")
        return values

    def _remedy(self) -> str:
        return (
            "The head's matrix may be singular to round-off: raise its ridge or its nugget, "
            "standardise the points, or use float64."
        )


class AbstractMeanLoss(AbstractHeadLoss):
    """min over f of λ‖f‖² plus the mean of a cost of each f(q_i), which batches can estimate."""

    ridge: Array

    @abc.abstractmethod
    def _costs(self, scores: Array, targets: Array) -> PerPoint:
        """The cost of each row of values of f. Both have the shape (rows, outputs)."""


@eqx.filter_jit
def _fitted(loss: AbstractHeadLoss, q: Array) -> Head:
    return checks.cast(loss, q.dtype)._fit(q)
