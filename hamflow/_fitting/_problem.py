"""What the search and the optimisers know of the thing that they minimise."""

import abc
from typing import NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from .._base.types import Scalar
from .._flows import Level, Metric
from ._recent import RecentlyCompiled


class Evaluation(NamedTuple):
    """The objective J and its parts.

    Attributes:
        objective: J, which is NaN or infinite where the problem cannot be evaluated.
        energy: The flow's energy E.
        loss: The misfit of the end points.
        noise: An estimate of the round-off in J. Smaller differences mean nothing.
        end: The end points. Two levels are taken to agree if their end points do.
    """

    objective: Scalar
    energy: Scalar
    loss: Scalar
    noise: Scalar
    end: Array


class FitProblem(eqx.Module):
    """An objective together with the present value of its parameters, a pytree of arrays.

    A subclass writes the four abstract methods. The defaults of the rest suit an objective that has
    no discretisation error. `evaluate` and `with_parameters` must be traceable.
    """

    @abc.abstractmethod
    def parameters(self) -> PyTree[Array]:
        """The present value of the parameters."""

    @abc.abstractmethod
    def with_parameters(self, parameters: PyTree[Array]) -> Self:
        """A copy with new parameters, which have the structure of `self.parameters()`."""

    @abc.abstractmethod
    def evaluate(self) -> Evaluation:
        """J and its parts at the present parameters."""

    @abc.abstractmethod
    def preconditioner(self) -> Metric:
        """The map g ↦ M⁻¹g, where M approximates J's Hessian. It must be a pytree."""

    def levels(self) -> list[Level[Self]]:
        """Cheap approximations of this problem, from coarse to fine, to search with in turn."""
        return [Level(self)]

    def exact(self) -> Self:
        """The problem that the levels approximate, which is `self` unless that has fixed steps."""
        return self

    def at_rest(self) -> PyTree[Array]:
        """The parameters θ₀ against which convergence is judged, as ‖∇J(θ)‖ / ‖∇J(θ₀)‖."""
        return jax.tree.map(jnp.zeros_like, self.parameters())

    def random_change(self, rng: np.random.Generator) -> PyTree[Array]:
        """A change of the parameters that is large enough to reach another minimum."""
        return jax.tree.map(
            lambda x: jnp.asarray(rng.normal(size=x.shape), x.dtype), self.parameters()
        )

    @property
    def is_least_squares(self) -> bool:
        """Whether J = regulariser() + ‖residuals()‖², as Levenberg–Marquardt needs."""
        return False

    def residuals(self) -> Float[Array, " residuals"]:
        raise NotImplementedError

    def regulariser(self) -> Scalar:
        raise NotImplementedError

    def diagnose(self, searched: Self) -> None:
        """Raise an error with the cause, if it is known why the level `searched` fails here."""

    def remedy(self) -> str:
        """A sentence that tells the user what to do if J is not finite at the start."""
        return "Start from other parameters."


@RecentlyCompiled
def compiled_evaluate(problem: FitProblem) -> Evaluation:
    return problem.evaluate()


Problem = TypeVar("Problem", bound=FitProblem)


def flatten(parameters: PyTree[Array]) -> Array:
    """The parameters as the single array that the optimisers work on.

    A lone array keeps its shape, because some of optax's optimisers depend on it.
    """
    leaves = jax.tree.leaves(parameters)
    return leaves[0] if len(leaves) == 1 else jnp.concatenate([x.ravel() for x in leaves])


def unflatten(x: Array, like: PyTree[Array]) -> PyTree[Array]:
    """Undo `flatten`, for parameters with the structure and the shapes of `like`."""
    leaves, structure = jax.tree.flatten(like)
    if len(leaves) == 1:
        return jax.tree.unflatten(structure, [x])
    pieces = jnp.split(x, np.cumsum([leaf.size for leaf in leaves])[:-1])
    shaped = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
    return jax.tree.unflatten(structure, shaped)


def dtype_of(problem: FitProblem) -> np.dtype:
    return jax.tree.leaves(problem.parameters())[0].dtype


def with_flat_parameters(problem: Problem, x: ArrayLike) -> Problem:
    """A copy of the problem at the parameters x, which are laid out as `flatten` gives them."""
    parameters = unflatten(jnp.asarray(x, dtype_of(problem)), problem.parameters())
    return problem.with_parameters(parameters)
