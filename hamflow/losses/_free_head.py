"""A head whose weights an optimiser chooses, since solving for them needs all rows at once."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from .. import kernels
from .._base.spelling import option
from .._base.types import Alpha, PerPoint, Points, Scalar
from ._base import AbstractLoss
from ._head import AbstractMeanLoss, Head


@final
class FreeHead(eqx.Module):
    """A loss as λ‖α‖² plus the mean of `costs`. Its least value over α is the loss itself."""

    loss: AbstractMeanLoss

    def __init__(self, loss: AbstractLoss, end: Points, rows: int) -> None:
        """Refuse a loss that has no such form, for so many points that end like these."""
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
        """The weighted cost of each of these rows, from where the flow has taken it."""
        scores = self._space().evaluate(alpha, kernels.shaped_for(self.loss.kernel, end))
        costs = self.loss._costs(scores, self.loss.targets[rows].reshape(len(rows), -1))
        return costs if self.loss.weights is None else self.loss.weights[rows] * costs

    def unit(self) -> Scalar:
        """The size of the values that f must reach."""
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
