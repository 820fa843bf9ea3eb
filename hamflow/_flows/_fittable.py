"""The side of a flow that an optimiser sees, kept apart from the side that users see."""

from collections.abc import Callable
from typing import Generic, Self, TypeVar, final

import equinox as eqx
import numpy as np
from jax import Array

from .._base.types import Points, Scalar
from ._base import (
    AbstractFlow,
    Level,
    Metric,
    Parameters,
    require_own_points,
    require_weights_alone,
)
from ._chain import Chain

Flow = TypeVar("Flow", bound=AbstractFlow)


@final
class Fittable(eqx.Module, Generic[Flow]):
    """Any flow, as parameters and the cost of them.

    `run`, `penalty` and the methods that start with `with_` check nothing, and can be traced.
    """

    flow: Flow

    def parameters(self) -> Parameters:
        """The pytree of arrays that a fit chooses: momenta or weights."""
        return self.flow._parameters()

    def with_parameters(self, parameters: Parameters) -> Self:
        """The same flow with others, of that structure."""
        return Fittable(self.flow._with_parameters(parameters))

    def with_points(self, points: Points) -> Self:
        """The same parameters for other starting points, as a chain gives them."""
        return Fittable(self.flow._with_points(points))

    def without_points(self) -> Flow:
        """The flow as its weights alone."""
        return self.flow._without_points()

    def require_weights_alone(self, what: str) -> None:
        """Refuse a flow that cannot do without its points, in the name of `what`."""
        require_weights_alone(self.flow, what)

    def require_points(self, what: str) -> None:
        """Refuse a flow that has none, likewise."""
        require_own_points(self.flow, what)

    def step_sizes(self) -> Parameters:
        """For each array of weights, the change of all its entries that moves points by a unit."""
        return self.flow._step_sizes()

    def run(self) -> tuple[Points, Array]:
        """Where the flow takes its points, NaN if it fails; and E, for each flow of a chain."""
        return self.flow._run()

    def penalty(self) -> Scalar | float:
        """What the objective holds beside ν E/2 and the loss."""
        return self.flow._penalty()

    def energy_count(self) -> int | None:
        """The number of energies that `run` gives for a chain, or None for a single flow."""
        return len(self.flow._flows()) if isinstance(self.flow, Chain) else None

    def metric(self, nu: Array) -> Metric:
        """About the inverse Hessian of the flow's own share of the objective."""
        return self.flow._metric(nu)

    def at_rest(self) -> Parameters:
        """The parameters at which the gradient sets the scale for convergence."""
        return self.flow._at_rest()

    def random_change(self, rng: np.random.Generator) -> Parameters:
        """A change of the parameters that is large enough to reach another minimum."""
        return self.flow._random_change(rng)

    def levels(self) -> list[Level[Flow]]:
        """The flows to search with, from the coarsest to the finest."""
        return self.flow._levels()

    def exact(self) -> Flow:
        """The flow without an error of discretisation, which is the same object if it has none."""
        return self.flow._exact()

    def at_minimum(self, searched: Flow, loss: Callable[[Points], Scalar], nu: Array) -> Flow:
        """The flow with the momenta that follow from `searched`, a level of it, being a minimum."""
        return self.flow._at_minimum(searched, loss, nu)

    def warn_before_fitting(self) -> None:
        """Warn if the flow's gradients will be inexact."""
        self.flow._warn_before_fitting()

    def warn_after_fitting(self) -> None:
        """Warn if its layers fold space."""
        self.flow._warn_after_fitting()
