"""What every loss is, and the weighted sums of losses."""

import abc
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .. import _checks


class AbstractLoss(eqx.Module):
    """A number that says how far the end points of a flow are from where they should be.

    `fit` takes any function of the end points, so there is no need to subclass this.
    """

    def __call__(self, points: ArrayLike) -> Array:
        """The loss of these points, of shape (N, d)."""
        (q,) = _checks.real_arrays(points=points)
        _checks.require_points("points", q, images=True)
        for box in self._boxes():
            box._refuse_outside("A point", q)
        return _compiled(self, q)

    @abc.abstractmethod
    def _value(self, q: Array) -> Array: ...

    def _residuals(self, q: Array) -> Array | None:
        """A vector whose squared length is the loss, if the loss is a sum of squares."""
        return None

    def _cancelled(self, q: Array) -> Any:
        """The size of the terms whose difference is the loss, which sets its round-off."""
        return 0.0

    def _head(self, q: Array) -> Any:
        """The function that the loss has fitted at these points, if there is exactly one."""
        return None

    def _boxes(self) -> tuple[Any, ...]:
        """The low-rank kernels that take the end points."""
        return ()

    def _remedy(self) -> str:
        """What to do if the loss is not finite."""
        return "Start from smaller momenta, and check that the loss is differentiable there."

    def __add__(self, other: "Loss") -> "AbstractLoss":
        return Sum(self, as_loss(other)) if callable(other) else NotImplemented

    def __radd__(self, other: Any) -> "AbstractLoss":
        return self if type(other) is int and other == 0 else self.__add__(other)

    def __mul__(self, factor: ArrayLike) -> "AbstractLoss":
        return NotImplemented if callable(factor) else Multiple(factor, self)

    __rmul__ = __mul__
    __array_ufunc__ = None  # makes NumPy's scalars defer to __rmul__


Loss = AbstractLoss | Callable[[Array], ArrayLike]


@eqx.filter_jit
def _compiled(loss: AbstractLoss, q: Array) -> Array:
    return _checks.cast(loss, q.dtype)._value(q)


def as_loss(loss: Loss) -> AbstractLoss:
    if not callable(loss):
        raise ValueError(
            f"The loss must be a function of the end points, not a {type(loss).__name__}. "
            "For target points, use hf.losses.Landmarks(target)."
        )
    return loss if isinstance(loss, AbstractLoss) else Function(loss)


def require_shape(loss: AbstractLoss, q: Array, shape: tuple[int, ...], remedy: str) -> None:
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

    def _value(self, q: Array) -> Array:
        value = jnp.asarray(self.fn(q))
        if value.size != 1:
            raise ValueError(f"The loss must return one number, not the shape {value.shape}.")
        return value.reshape(()).astype(q.dtype)


@final
class Sum(AbstractLoss):
    """Made by `first + second`."""

    first: AbstractLoss
    second: AbstractLoss

    def _value(self, q: Array) -> Array:
        return self.first._value(q) + self.second._value(q)

    def _residuals(self, q: Array) -> Array | None:
        a, b = self.first._residuals(q), self.second._residuals(q)
        return None if a is None or b is None else jnp.concatenate([a, b])

    def _cancelled(self, q: Array) -> Any:
        return self.first._cancelled(q) + self.second._cancelled(q)

    def _head(self, q: Array) -> Any:
        a, b = self.first._head(q), self.second._head(q)
        return a if b is None else b if a is None else None

    def _boxes(self) -> tuple[Any, ...]:
        return self.first._boxes() + self.second._boxes()


@final
class Multiple(AbstractLoss):
    """Made by `factor * loss`, for a factor of zero or more."""

    factor: Array
    loss: AbstractLoss

    def __init__(self, factor: ArrayLike, loss: AbstractLoss) -> None:
        self.factor = _checks.positive("A loss's factor", factor, or_zero=True)
        self.loss = loss

    def _value(self, q: Array) -> Array:
        return self.factor * self.loss._value(q)

    def _residuals(self, q: Array) -> Array | None:
        residuals = self.loss._residuals(q)
        return None if residuals is None else jnp.sqrt(self.factor) * residuals

    def _cancelled(self, q: Array) -> Any:
        return self.factor * self.loss._cancelled(q)

    def _head(self, q: Array) -> Any:
        return self.loss._head(q)

    def _boxes(self) -> tuple[Any, ...]:
        return self.loss._boxes()
