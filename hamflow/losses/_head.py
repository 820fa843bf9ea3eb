"""Heads: the functions that a supervised loss fits at the end points, and what they share."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .. import _checks
from .._errors import SolveError
from .._sums.tiling import map_rows, matmul
from ..kernels._base import AbstractKernel, require_kernel
from ..kernels._gram import gram
from ._base import AbstractLoss


class Design(NamedTuple):
    """The kernel at the points: F with K = FFᵀ if that is the smaller matrix, or else K."""

    features: Array | None
    matrix: Any  # None if there are features

    @classmethod
    def at(cls, kernel: AbstractKernel, q: Array) -> "Design":
        phi = kernel._phi(q)
        if phi is None:
            return cls(None, gram(kernel, q, q))
        return cls(phi, None) if phi.shape[1] < len(q) else cls(None, matmul(phi, phi.T))

    def times(self, c: Array) -> Array:
        """K c."""
        if self.features is None:
            return matmul(self.matrix, c)
        return matmul(self.features, matmul(c.T, self.features).T)

    def normal(self, shift: Array) -> Array:
        """FᵀF + shift·I, or K + shift·I."""
        matrix = self.matrix if self.features is None else matmul(self.features.T, self.features)
        return matrix + shift * jnp.eye(len(matrix), dtype=matrix.dtype)


def at_optimum(value: Callable[[Any, Any], Array], solve: Callable[[Any], Any], data: Any) -> Array:
    """`value(data, solve(data))`, where `solve` makes the value stationary in its second argument.

    The first derivative then needs none of `solve`. Higher ones do differentiate it, and are right.
    """

    @jax.custom_jvp
    def optimum(data: Any) -> Array:
        return value(data, solve(data))

    @optimum.defjvp
    def tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
        solution = solve(*primals)
        return jax.jvp(lambda data: value(data, solution), primals, tangents)

    return optimum(data)


@final
class Head(eqx.Module):
    """f(x) = Σ_j K(x, q_j) c_j, or α φ(x) for a kernel with features. A loss's `head` makes it.

    Attributes:
        kernel: K.
        points: The q_j at which it was fitted.
        coefficients: The c_j, one row for each. Under the hinge loss most are zero.
        alpha: (outputs, features), or None.
        noise: What the fit added to the diagonal of K, or None for the hinge loss.
    """

    kernel: AbstractKernel
    points: Array
    coefficients: Array
    alpha: Array | None
    noise: Array | None

    def __call__(self, points: ArrayLike) -> Array:
        """f at each point. Each value is shaped like one of the targets."""
        return _values(self, self._checked(points))

    def std(self, points: ArrayLike) -> Array:
        """σ(x), where σ² = K(x, x) − K(x, q)(K(q, q) + noise·I)⁻¹K(q, x), or its trace.

        If the targets are the values of f† without noise, |f†(x) − f(x)| ≤ σ(x)‖f†‖_K.
        """
        if self.noise is None:
            raise ValueError("The error bound is for ridge and optimal recovery, not the hinge.")
        return _std(self, self._checked(points))

    def _checked(self, points: ArrayLike) -> Array:
        (z,) = _checks.real_arrays(points=points)
        _checks.require_like("points", self.kernel._as_points(z), self.points)
        for box in self.kernel._boxes():
            box._refuse_outside("A point", z)
        return self.kernel._as_points(z)


@eqx.filter_jit
def _values(head: Head, z: Array) -> Array:
    head = _checks.cast(head, z.dtype)
    c = head.coefficients
    if head.alpha is not None:
        values = head.kernel._velocity(head.alpha, z)
    else:
        values = head.kernel._apply(z, head.points, c[:, None] if c.ndim == 1 else c)
    return values.reshape(len(z), *c.shape[1:])


@eqx.filter_jit
def _std(head: Head, z: Array) -> Array:
    head = _checks.cast(head, z.dtype)
    kernel, design = head.kernel, Design.at(head.kernel, head.points)
    noise: Any = head.noise
    factor = jnp.linalg.cholesky(design.normal(noise))

    def explained(columns: Any, count: int) -> Array:
        half = jax.scipy.linalg.solve_triangular(factor, columns, lower=True)
        return jnp.sum(half.reshape(len(half), count, -1) ** 2, axis=(0, 2))

    def variance(z: Array) -> Array:
        if design.features is not None:  # the same, with no difference to lose digits in
            return noise * explained(jnp.transpose(kernel._phi(z)), len(z))  # type: ignore[arg-type]
        prior = jax.vmap(lambda x: jnp.trace(gram(kernel, x[None], x[None])))(z)
        left = prior - explained(gram(kernel, head.points, z), len(z))
        return jnp.maximum(left, jnp.finfo(z.dtype).eps * prior)

    if not len(z):
        return jnp.zeros(0, z.dtype)
    return jnp.sqrt(map_rows(variance, z, max(2**22 // len(factor), 1)))


class AbstractHeadLoss(AbstractLoss):
    """The least cost of any function in a kernel's space that takes the points to their targets."""

    targets: Array
    kernel: AbstractKernel
    nugget: Array

    def __call__(self, points: ArrayLike) -> Array:
        return self._solved(super().__call__(points))

    def head(self, points: ArrayLike) -> Head:
        """The function that the loss fits at these points."""
        (q,) = _checks.real_arrays(points=points)
        _checks.require_points("points", q, images=True)
        for box in self._boxes():
            box._refuse_outside("A point", q)
        head = _fitted(self, q)
        self._solved(head.coefficients)
        return head

    @abc.abstractmethod
    def _fit(self, q: Array) -> Head: ...

    def _set(self, targets: Any, kernel: AbstractKernel, nugget: ArrayLike) -> None:
        require_kernel(type(self).__name__, kernel)
        (y,) = _checks.real_arrays(targets=targets)
        if y.ndim not in (1, 2, 4) or not y.size:
            raise ValueError(f"targets must have the shape (N,) or (N, outputs), not {y.shape}.")
        self.targets, self.kernel = y, kernel
        self.nugget = _checks.positive("nugget", nugget, or_zero=True)

    def _head(self, q: Array) -> Head:
        return self.head(q)

    def _boxes(self) -> tuple[Any, ...]:
        return self.kernel._boxes()

    def _inputs(self, q: Array) -> tuple[Array, Array]:
        """The points as the kernel takes them, and the targets with a row for each row of K."""
        q, y = self.kernel._as_points(q), self.targets
        self.kernel._require_points("The end points", q)
        if len(q) != len(y):
            raise ValueError(f"There are {len(q)} points and {len(y)} targets. Give one for each.")
        if self.kernel._is_scalar(q):
            return q, y.reshape(len(y), -1)
        if y.shape != q.shape:
            raise ValueError(
                f"A matrix-valued kernel fits vector fields, so the targets must have the points' "
                f"shape, {q.shape}, not {y.shape}."
            )
        return q, y.reshape(-1, 1)

    def _solved(self, values: Array) -> Array:
        ok = _checks.concrete(jnp.isfinite(values).all())
        if ok is not None and not ok:
            raise SolveError(f"The head could not be solved for. {self._remedy()}")
        return values

    def _remedy(self) -> str:
        return (
            "The head's matrix may be singular to round-off: raise its ridge or its nugget, "
            "standardise the points, or use float64."
        )


@eqx.filter_jit
def _fitted(loss: AbstractHeadLoss, q: Array) -> Head:
    return _checks.cast(loss, q.dtype)._fit(q)
