"""What every loss is, and the weighted sums of losses."""

import abc
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .. import kernels
from .._base import checks
from .._base.types import Points, Scalar

Terms = list[tuple[Scalar | float, "AbstractLoss"]]


class AbstractLoss(eqx.Module):
    """A number that says how far the end points of a flow are from where they should be.

    `fit` takes any function of the end points, so there is no need to subclass this.
    """

    def __call__(self, points: ArrayLike) -> Scalar:
        """The loss of these points, of shape (N, d)."""
        (q,) = checks.real_arrays(points=points)
        checks.require_points("points", q, images=True)
        return kernels.within_domains("A point is outside", _compiled, self, q)

    # What a built-in loss writes or overrides. Other parts see it through `_queries`.

    @abc.abstractmethod
    def _value(self, q: Points) -> Scalar:
        """The loss. Its arrays have been cast to the type of q."""

    def _cancellation(self, q: Points) -> Scalar | float:
        return 0.0

    def _remedy(self) -> str:
        return "Start from smaller momenta, and check that the loss is differentiable there."

    def _terms(self) -> Terms:
        """The losses of which this one is a weighted sum, each after its weight."""
        return [(1.0, self)]

    def __add__(self, other: "Loss") -> "AbstractLoss":
        return Sum(self, as_loss(other)) if callable(other) else NotImplemented

    def __radd__(self, other: "Loss | int") -> "AbstractLoss":
        if callable(other):
            return self + other
        return self if type(other) is int and other == 0 else NotImplemented  # for sum()

    def __mul__(self, factor: ArrayLike) -> "AbstractLoss":
        return NotImplemented if callable(factor) else Multiple(factor, self)

    __rmul__ = __mul__
    __array_ufunc__ = None  # makes NumPy's scalars defer to __rmul__


class AbstractSquaresLoss(AbstractLoss):
    """A sum of squares, which Levenberg–Marquardt can minimise."""

    @abc.abstractmethod
    def _residuals(self, q: Points) -> Float[Array, " residuals"]:
        """A vector whose squared length is the loss."""

    def _value(self, q: Points) -> Scalar:
        return jnp.sum(self._residuals(q) ** 2)


Loss = AbstractLoss | Callable[[Array], ArrayLike]


@eqx.filter_jit
def _compiled(loss: AbstractLoss, q: Points) -> Scalar:
    return checks.cast(loss, q.dtype)._value(q)


def as_loss(loss: Loss) -> AbstractLoss:
    """A loss as it is, and any other function of the end points as a loss."""
    if not callable(loss):
        raise ValueError(
            f"The loss must be a function of the end points, not a {type(loss).__name__}. "
            "For target points, use hf.losses.Landmarks(target)."
        )
    return loss if isinstance(loss, AbstractLoss) else Function(loss)


def require_shape(loss: AbstractLoss, q: Array, shape: tuple[int, ...], remedy: str) -> None:
    """Refuse end points that are not shaped as those that the loss was made for."""

    def dim(shape: tuple[int, ...]) -> str:
        return "×".join(map(str, shape[1:]))

    if q.shape != shape:
        raise ValueError(
            f"{type(loss).__name__} was made for {shape[0]} points in {dim(shape)} dimensions, "
            f"but got {q.shape[0]} in {dim(q.shape)}. {remedy}"
        )


@final
class Function(AbstractLoss):
    """Any function of the end points."""

    fn: Callable[[Array], ArrayLike]

    def _value(self, q: Points) -> Scalar:
        value = jnp.asarray(self.fn(q))
        if value.size != 1:
            raise ValueError(f"The loss must return one number, not the shape {value.shape}.")
        return value.reshape(()).astype(q.dtype)


@final
class Sum(AbstractLoss):
    """Made by `first + second`."""

    first: AbstractLoss
    second: AbstractLoss

    def _value(self, q: Points) -> Scalar:
        return self.first._value(q) + self.second._value(q)

    def _terms(self) -> Terms:
        return self.first._terms() + self.second._terms()


@final
class Multiple(AbstractLoss):
    """Made by `factor * loss`, for a factor of zero or more."""

    factor: Scalar
    loss: AbstractLoss

    def __init__(self, factor: ArrayLike, loss: AbstractLoss) -> None:
        self.factor = checks.positive("A loss's factor", factor, or_zero=True)
        self.loss = loss

    def _value(self, q: Points) -> Scalar:
        return self.factor * self.loss._value(q)

    def _terms(self) -> Terms:
        return [(self.factor * weight, term) for weight, term in self.loss._terms()]
