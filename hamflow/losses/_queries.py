"""What a fit may ask of any loss. All but `head_of` check nothing, and can be traced."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from .._base.types import Points, Scalar
from ._base import AbstractLoss, AbstractSquaresLoss
from ._head import AbstractHeadLoss, Head


def value_of(loss: AbstractLoss, q: Points) -> Scalar:
    """The loss at these end points."""
    return loss._value(q)


def cancellation(loss: AbstractLoss, q: Points) -> Scalar | float:
    """The size of the terms whose difference is the loss, which sets its round-off."""
    return sum(weight * term._cancellation(q) for weight, term in loss._terms())


def is_sum_of_squares(loss: AbstractLoss) -> bool:
    """Whether the loss has `residuals_of`."""
    return all(isinstance(term, AbstractSquaresLoss) for _, term in loss._terms())


def residuals_of(loss: AbstractLoss, q: Points) -> Float[Array, " residuals"]:
    """A vector whose squared length is the loss."""
    pieces = []
    for weight, term in loss._terms():
        assert isinstance(term, AbstractSquaresLoss)
        pieces.append(weight**0.5 * term._residuals(q))
    return jnp.concatenate(pieces)


def head_of(loss: AbstractLoss, q: Points) -> Head | None:
    """The function that the loss has fitted at these points, if there is exactly one."""
    with_heads = [term for _, term in loss._terms() if isinstance(term, AbstractHeadLoss)]
    return with_heads[0].head(q) if len(with_heads) == 1 else None


def remedy_for(loss: AbstractLoss) -> str:
    """A sentence on what to do if the loss is not finite."""
    return loss._remedy()
