"""What the supervised losses share: each is the least cost of a head at the end points."""

import abc
from collections.abc import Callable
from typing import TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .. import kernels
from .._base import checks
from .._base.errors import SolveError
from .._base.labelled import unmasked
from .._base.spelling import option
from .._base.types import Alpha, PerPoint, Points, Scalar
from ..kernels import AbstractKernel
from ._base import OUTSIDE, AbstractLoss
from ._head import Head

Data = TypeVar("Data")
HeadLoss = TypeVar("HeadLoss", bound="AbstractHeadLoss")

_LEAST_WEIGHT = 1e-18  # which stands for 0: it is far below round-off, but can be divided by


class AbstractHeadLoss(AbstractLoss):
    """The least cost of any function f in a kernel's space that maps points to their targets."""

    targets: Array
    kernel: AbstractKernel
    nugget: Array
    weights: PerPoint | None  # whose mean is 1

    def __call__(self, points: ArrayLike) -> Array:
        return self._solved(super().__call__(points))

    def head(self, points: ArrayLike) -> Head:
        """Fit the head at these points, and return it: the f at which the loss is least."""
        (q,) = checks.real_arrays(points=points)
        checks.require_points("points", q, images=True)
        head = kernels.within_domains(OUTSIDE, _fitted, self, q)
        self._solved(head.coefficients)
        return head

    @abc.abstractmethod
    def _fit(self, q: Points) -> Head:
        """Fit the head, with no checks, so that this can be traced."""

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
        self.weights = None if weights is None else _normalised(weights, y)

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
    """min over f of λ‖f‖² + (1/N) Σ cost(f(q_i), y_i), a form that mini-batches can estimate."""

    ridge: Array

    @abc.abstractmethod
    def _costs(self, scores: Array, targets: Array) -> PerPoint:
        """The cost of each row of scores f(q_i). Both arguments have the shape (rows, outputs)."""


@eqx.filter_jit
def _fitted(loss: AbstractHeadLoss, q: Array) -> Head:
    return checks.cast(loss, q.dtype)._fit(q)


@final
class FreeHead(eqx.Module):
    """A loss written as λ‖α‖² + mean(costs), in which the head's weights α are free variables.

    Solving for α needs all the rows at once, so with mini-batches the optimiser chooses α instead.
    The minimum over α is the original loss.
    """

    loss: AbstractMeanLoss

    def __init__(self, loss: AbstractLoss, end: Points, rows: int) -> None:
        """Refuse a loss without this form. There are `rows` points, each shaped as in `end`."""
        what = option("batch_size")
        if not isinstance(loss, AbstractMeanLoss):
            raise ValueError(
                f"{what} needs a loss that is a mean over the rows: ridge, hinge or cross-entropy, "
                f"not {type(loss).__name__}. Use one of those, or leave it out."
            )
        if len(loss.targets) != rows:
            raise ValueError(
                f"There are {rows} points and {len(loss.targets)} targets. Give one for each."
            )
        end = kernels.shaped_for(loss.kernel, end)
        kernels.require_points_for(loss.kernel, "The end points", end)
        if kernels.feature_space(loss.kernel) is None or not kernels.is_scalar(loss.kernel, end):
            raise ValueError(
                f"{what} needs a head with scalar features, since any other is a sum over all the "
                "rows. Give it a kernel such as RandomFeatures or RandomFourier, or leave it out."
            )
        if loss.nugget != 0:
            raise ValueError(
                f"{what} does not go with the head's nugget, which gives each row a slack of its "
                f"own. Leave out {option('head_nugget')}."
            )
        self.loss = loss

    def zero(self, end: Points) -> Alpha:
        """The weights of f = 0."""
        features = self._space().size(kernels.shaped_for(self.loss.kernel, end))
        return jnp.zeros((self._outputs(), features), end.dtype)

    def costs(self, alpha: Alpha, end: Points, rows: Array) -> PerPoint:
        """The weighted cost of each row with an index in `rows`, from its end point in `end`."""
        scores = self._space().evaluate(alpha, kernels.shaped_for(self.loss.kernel, end))
        costs = self.loss._costs(scores, self.loss.targets[rows].reshape(len(rows), -1))
        return costs if self.loss.weights is None else self.loss.weights[rows] * costs

    def unit(self) -> Scalar:
        """The size that f must reach: the root mean square of each row's largest target."""
        size = jnp.sqrt(jnp.mean(jnp.max(self.loss.targets.reshape(-1, self._outputs()) ** 2, 1)))
        return jnp.where(size > 0, size, 1)

    def head(self, alpha: Alpha, end: Points) -> Head:
        """The head of these weights, which holds no rows."""
        none = kernels.shaped_for(self.loss.kernel, end[:0])
        return Head(self.loss.kernel, none, self.loss.targets[:0], alpha, None)

    def _outputs(self) -> int:
        return self.loss.targets.size // len(self.loss.targets)

    def _space(self) -> kernels.FeatureSpace:
        space = kernels.feature_space(self.loss.kernel)
        assert space is not None
        return space


def head_of(loss: AbstractLoss, q: Points) -> Head | None:
    """The head that the loss fits at q, or None unless exactly one of its terms has a head."""
    with_heads = [term for _, term in loss._terms() if isinstance(term, AbstractHeadLoss)]
    return with_heads[0].head(q) if len(with_heads) == 1 else None


def reweighted(loss: HeadLoss, weights: ArrayLike) -> HeadLoss:
    """The same loss with other weights for its rows. It must have had weights before."""
    return eqx.tree_at(lambda each: each.weights, loss, _normalised(weights, loss.targets))


@eqx.filter_jit
def row_costs(loss: AbstractMeanLoss, q: Points) -> PerPoint:
    """Each row's cost, without its weight, under the head that the loss fits at q."""
    scores = _fitted(loss, q)(q)
    return loss._costs(scores.reshape(len(q), -1), loss.targets.reshape(len(q), -1))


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


def checked_weights(name: str, weights: object, rows: int) -> np.ndarray:
    """Check that each row has a weight, none negative and not all zero. Return them in float64."""
    try:
        w = np.asarray(unmasked(weights), float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers, one for each row.") from None
    _require_one_each(name, w.shape, rows)
    if len(bad := np.flatnonzero(~(np.isfinite(w) & (w >= 0)))):
        raise ValueError(
            f"{name} must be finite and not negative, but row {bad[0]} (from 0) has {w[bad[0]]}."
        )
    if not w.any():
        raise ValueError(f"Every entry of {name} is zero. Give some row a weight above zero.")
    return w


def _require_one_each(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape != (rows,):
        raise ValueError(
            f"{name} must have one entry for each row, and so the shape ({rows},), not {shape}."
        )


def _normalised(weights: ArrayLike, y: Array) -> PerPoint:
    """Scale the weights to the mean 1, and raise zeros a little, since solvers divide by them."""
    if checks.is_traced(weights):
        w = jnp.asarray(weights, y.dtype)
        _require_one_each("weights", w.shape, len(y))
        w = checks.nan_unless(w >= 0, w)
    else:
        known = checked_weights("weights", weights, len(y))
        w = jnp.asarray(known / known.max(), y.dtype)
    return w / jnp.mean(w) + _LEAST_WEIGHT
