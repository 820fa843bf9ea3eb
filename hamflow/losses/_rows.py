"""A loss of only some of a flow's points, as each of several objects has."""

from typing import final

import equinox as eqx
from jax import Array
from jaxtyping import Float

from .._base.types import Points, Scalar
from ._base import AbstractLoss, AbstractSquaresLoss


def of_rows(loss: AbstractLoss, rows: slice) -> AbstractLoss:
    """`loss(q[rows])` as a loss of q. A sum of squares stays one."""
    kind = _SquaresOfRows if isinstance(loss, AbstractSquaresLoss) else _OfRows
    return kind(loss, rows.start, rows.stop)


class _AbstractOfRows(AbstractLoss):
    loss: AbstractLoss
    start: int = eqx.field(static=True)
    stop: int = eqx.field(static=True)

    def _value(self, q: Points) -> Scalar:
        return self.loss._value(q[self.start : self.stop])

    def _cancellation(self, q: Points) -> Scalar | float:
        own = q[self.start : self.stop]
        return sum(weight * term._cancellation(own) for weight, term in self.loss._terms())


@final
class _OfRows(_AbstractOfRows):
    pass


@final
class _SquaresOfRows(_AbstractOfRows, AbstractSquaresLoss):
    def _residuals(self, q: Points) -> Float[Array, " residuals"]:
        assert isinstance(self.loss, AbstractSquaresLoss)
        return self.loss._residuals(q[self.start : self.stop])
