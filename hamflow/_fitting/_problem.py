"""What the search and the optimisers know of the thing that they minimise."""

import abc
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from .._base.types import Scalar
from .._flows import Level, Metric
from ._recent import RecentlyCompiled


class Evaluation(NamedTuple):
    """The objective J and its parts.

    Attributes:
        objective: J, which is NaN or infinite where the problem cannot be evaluated.
        energy: E.
        loss: The misfit.
        noise: The round-off in J.
        end: Where the points end. Two levels agree if these do.
    """

    objective: Scalar
    energy: Scalar
    loss: Scalar
    noise: Scalar
    end: Array


class FitProblem(eqx.Module):
    """An objective, at some value of its parameters, which are any pytree of arrays.

    A subclass writes the four abstract methods. The others have defaults that suit an objective
    without a discretisation. `evaluate` and `with_parameters` must be traceable.
    """

    @abc.abstractmethod
    def parameters(self) -> PyTree[Array]:
        """Their present value."""

    @abc.abstractmethod
    def with_parameters(self, parameters: PyTree[Array]) -> Self:
        """The same problem at another value."""

    @abc.abstractmethod
    def evaluate(self) -> Evaluation:
        """J at the present parameters."""

    @abc.abstractmethod
    def preconditioner(self) -> Metric:
        """About the inverse Hessian of J, as a pytree that compiled code can take."""

    def levels(self) -> list[Level[Self]]:
        """The problems to search with in turn, from the coarsest, until one is accurate."""
        return [Level(self)]

    def exact(self) -> Self:
        """The problem that those stand for. It is `self` if that has no error."""
        return self

    def at_rest(self) -> PyTree[Array]:
        """The parameters at which the gradient sets the scale for convergence."""
        return jax.tree.map(jnp.zeros_like, self.parameters())

    def random_change(self, rng: np.random.Generator) -> PyTree[Array]:
        """A change of the parameters that is large enough to reach another minimum."""
        return jax.tree.map(
            lambda x: jnp.asarray(rng.normal(size=x.shape), x.dtype), self.parameters()
        )

    @property
    def is_least_squares(self) -> bool:
        """Whether J is `regulariser` plus the squared length of `residuals`."""
        return False

    def residuals(self) -> Float[Array, " residuals"]:
        raise NotImplementedError

    def regulariser(self) -> Scalar:
        raise NotImplementedError

    def diagnose(self, searched: Self) -> None:
        """Steps of `searched`, a level, keep failing near here: raise the cause if it is known."""

    def remedy(self) -> str:
        """A sentence on what to do if J is not finite at the start."""
        return "Start from other parameters."


@RecentlyCompiled
def compiled_evaluate(problem: FitProblem) -> Evaluation:
    return problem.evaluate()
