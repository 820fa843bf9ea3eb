"""The interface of every loss, and the losses that are made of others."""

import abc
from collections.abc import Callable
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
from .._base.recent import RecentlyCompiled
from .._base.sizes import padded
from .._base.types import Points, Scalar

WeightedTerms = list[tuple[Scalar | float, "AbstractLoss"]]

OUTSIDE = "A point is outside"  # how an error about a kernel's box begins


class Sloped(NamedTuple):
    """A loss at some points, on the host.

    Attributes:
        value: The loss.
        cancellation: The size of the terms whose difference the loss is, which sets its round-off.
        gradient: Its gradient in the points.
    """

    value: float
    cancellation: float
    gradient: np.ndarray


Evaluator = Callable[[np.ndarray], Sloped]


class AbstractLoss(eqx.Module):
    """The base class of the losses, which measure how far a flow's end points are from their goal.

    Losses can be added to each other and to any function of the points, and multiplied by a number
    that is not negative. `fit` takes any function of the end points, so you need not subclass this.
    """

    def __call__(self, points: ArrayLike) -> Scalar:
        """Evaluate the loss at points of the shape (N, d)."""
        (q,) = checks.real_arrays(points=points)
        checks.require_points("points", q, images=True)
        return kernels.within_domains(OUTSIDE, _compiled, self, q)

    # A built-in loss writes or overrides these. Other parts use the functions that end this file.

    @abc.abstractmethod
    def _value(self, q: Points) -> Scalar:
        """The loss. Its arrays have been cast to the type of q."""

    def _cancellation(self, q: Points) -> Scalar | float:
        return 0.0

    def _evaluator(self, may_round: bool) -> Evaluator:
        """The loss as a function on the host, whose code is compiled apart from any flow's."""
        compiled = _with_gradient.given(self)

        def evaluate(q: np.ndarray) -> Sloped:
            value, size, gradient = map(np.asarray, compiled(q))
            return Sloped(float(value), float(size), gradient)

        return evaluate

    def _remedy(self) -> str:
        return "Start from smaller momenta, and check that the loss is differentiable there."

    def _terms(self) -> WeightedTerms:
        """This loss as a weighted sum: a list of pairs of a weight and a term."""
        return [(1.0, self)]

    def __add__(self, other: "Loss") -> "AbstractLoss":
        return SumOfLosses(self, as_loss(other)) if callable(other) else NotImplemented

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


@RecentlyCompiled
def _with_gradient(loss: AbstractLoss, q: Points) -> tuple[Scalar, Scalar | float, Points]:
    loss = checks.cast(loss, q.dtype)
    value, gradient = jax.value_and_grad(loss._value)(q)
    return value, cancellation(loss, q), gradient


def as_loss(loss: Loss) -> AbstractLoss:
    """Wrap a plain function of the end points as a loss. A loss is returned as it is."""
    if not callable(loss):
        raise ValueError(
            f"The loss must be a function of the end points, not a {type(loss).__name__}. "
            "For target points, use hf.losses.Landmarks(target)."
        )
    return loss if isinstance(loss, AbstractLoss) else Function(loss)


def require_shape(loss: AbstractLoss, q: Array, shape: tuple[int, ...], remedy: str) -> None:
    """Refuse end points q unless they have the shape that the loss was made for."""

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
class SumOfLosses(AbstractLoss):
    """Made by `first + second`."""

    first: AbstractLoss
    second: AbstractLoss

    def _value(self, q: Points) -> Scalar:
        return self.first._value(q) + self.second._value(q)

    def _terms(self) -> WeightedTerms:
        return self.first._terms() + self.second._terms()

    def _evaluator(self, may_round: bool) -> Evaluator:
        first, second = self.first._evaluator(may_round), self.second._evaluator(may_round)
        return lambda q: Sloped(*(a + b for a, b in zip(first(q), second(q), strict=True)))  # type: ignore[arg-type,operator]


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

    def _terms(self) -> WeightedTerms:
        return [(self.factor * weight, term) for weight, term in self.loss._terms()]

    def _evaluator(self, may_round: bool) -> Evaluator:
        evaluate, factor = self.loss._evaluator(may_round), float(self.factor)
        return lambda q: Sloped(*(factor * part for part in evaluate(q)))  # type: ignore[arg-type,operator]


def of_rows(loss: AbstractLoss, rows: slice, count: int | None = None) -> AbstractLoss:
    """The loss q ↦ loss(q[rows]), as for one of several objects. A sum of squares remains so.

    With a `count`, the last of the rows is repeated until there are so many. That is for a loss
    that was made for a rounded size, so that it shares its code, and that ignores the added rows.
    """
    kind = _SquaresOfRows if isinstance(loss, AbstractSquaresLoss) else _OfRows
    return kind(loss, rows.start, rows.stop, count or rows.stop - rows.start)


class _AbstractOfRows(AbstractLoss):
    loss: AbstractLoss
    start: int = eqx.field(static=True)
    stop: int = eqx.field(static=True)
    count: int = eqx.field(static=True)

    def _own(self, q: Points) -> Points:
        own = q[self.start : self.stop]
        return jnp.pad(own, [(0, self.count - len(own)), (0, 0)], "edge")

    def _value(self, q: Points) -> Scalar:
        return self.loss._value(self._own(q))

    def _cancellation(self, q: Points) -> Scalar | float:
        return cancellation(self.loss, self._own(q))

    def _evaluator(self, may_round: bool) -> Evaluator:
        evaluate_own, rows = self.loss._evaluator(may_round), slice(self.start, self.stop)

        def evaluate(q: np.ndarray) -> Sloped:
            found, gradient = evaluate_own(padded(q[rows], self.count, "edge")), np.zeros_like(q)
            gradient[rows] = found.gradient[: self.stop - self.start]
            return found._replace(gradient=gradient)

        return evaluate


@final
class _OfRows(_AbstractOfRows):
    pass


@final
class _SquaresOfRows(_AbstractOfRows, AbstractSquaresLoss):
    def _residuals(self, q: Points) -> Float[Array, " residuals"]:
        assert isinstance(self.loss, AbstractSquaresLoss)
        return self.loss._residuals(self._own(q))


def evaluator_of(loss: AbstractLoss, *, may_round: bool = False) -> Evaluator:
    """The function from NumPy's points to the loss and its gradient there. It cannot be traced.

    With `may_round`, a loss that is faster in float32 is evaluated in that type.
    """
    return loss._evaluator(may_round)


# What a fit may ask of any loss. These check nothing, and can be traced.


def value_of(loss: AbstractLoss, q: Points) -> Scalar:
    """The loss at these end points."""
    return loss._value(q)


def cancellation(loss: AbstractLoss, q: Points) -> Scalar | float:
    """The size of the terms whose difference is the loss, which sets its round-off."""
    return sum(weight * term._cancellation(q) for weight, term in loss._terms())


def is_sum_of_squares(loss: AbstractLoss) -> bool:
    """Whether every term is a sum of squares, so that `residuals_of` applies."""
    return all(isinstance(term, AbstractSquaresLoss) for _, term in loss._terms())


def residuals_of(loss: AbstractLoss, q: Points) -> Float[Array, " residuals"]:
    """A vector whose squared length is the loss."""
    pieces = []
    for weight, term in loss._terms():
        assert isinstance(term, AbstractSquaresLoss)
        pieces.append(weight**0.5 * term._residuals(q))
    return jnp.concatenate(pieces)


def remedy_for(loss: AbstractLoss) -> str:
    """A sentence that tells the user what to do if the loss is not finite."""
    return loss._remedy()
