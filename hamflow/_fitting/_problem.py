"""What the search and the optimisers know of the thing that they minimise."""

import abc
import concurrent.futures
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from .._base import checks
from .._base.recent import RecentlyCompiled
from .._base.types import Scalar
from .._flows import Level, Metric
from .._sums.tiling import matmul

_TANGENTS = 64  # columns of a Jacobian that are solved together, to bound memory

ROUND_OFFS = 16
"""The noise in J, in units in the last place of the sum of the sizes of its terms."""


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


class Sloped(NamedTuple):
    """J, its round-off and its gradient at some flat parameters, and the end points there."""

    objective: Array | float
    noise: Array | float
    end: Array | np.ndarray
    gradient: Array | np.ndarray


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

    def evaluator(self) -> Callable[[np.ndarray], Sloped]:
        """The function that a search calls, of flat parameters. By default it is compiled whole."""
        return _with_gradient.given(self)

    def measured(self) -> Evaluation:
        """`evaluate`, for a caller on the host."""
        return compiled_evaluate(self)

    def compile_ahead(self) -> concurrent.futures.Future[object] | None:
        """Compile `measured` in a thread, while a search gets under way."""
        pool = concurrent.futures.ThreadPoolExecutor(1)
        compiled: concurrent.futures.Future[object] = pool.submit(
            compiled_evaluate.lower(self).compile
        )
        pool.shutdown(wait=False)
        return compiled

    def levels(self) -> list[Level[Self]]:
        """Cheap approximations of this problem, from coarse to fine, to search with in turn."""
        return [Level(self)]

    def exact(self) -> Self:
        """The problem that the levels approximate, which is `self` unless that has fixed steps."""
        return self

    def at_rest(self) -> PyTree[Array]:
        """The parameters θ₀ against which convergence is judged, as ‖∇J(θ)‖ / ‖∇J(θ₀)‖."""
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self.parameters())

    def random_change(self, rng: np.random.Generator) -> PyTree[Array]:
        """A change of the parameters that is large enough to reach another minimum."""
        return jax.tree.map(
            lambda x: jnp.asarray(rng.normal(size=x.shape), x.dtype), self.parameters()
        )

    @property
    def is_least_squares(self) -> bool:
        """Whether J = regulariser() + ‖residuals()‖², as Levenberg–Marquardt needs."""
        return False

    def residual_count(self) -> int:
        """The length of `residuals()`."""
        return eqx.filter_eval_shape(lambda: self.residuals()).size

    def residuals(self) -> Float[Array, " residuals"]:
        raise NotImplementedError

    def regulariser(self) -> Scalar:
        raise NotImplementedError

    def gauss_newton(self, x: np.ndarray) -> np.ndarray:
        """The Hessian of a sum of squares at flat parameters, as if the residuals were linear."""
        return np.asarray(_gauss_newton(self, x))

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """A matrix that is nearer to the true Hessian at a minimum, if the problem knows one."""
        return self.gauss_newton(x)

    def diagnose(self, searched: Self) -> None:
        """Raise an error with the cause, if it is known why the level `searched` fails here."""

    def remedy(self) -> str:
        """A sentence that tells the user what to do if J is not finite at the start."""
        return "Start from other parameters."


@RecentlyCompiled
def compiled_evaluate(problem: FitProblem) -> Evaluation:
    return problem.evaluate()


@RecentlyCompiled
def _with_gradient(problem: FitProblem, x: Array) -> Sloped:
    def objective(x: Array) -> tuple[Scalar, tuple[Scalar, Array]]:
        found = with_flat_parameters(problem, x).evaluate()
        return found.objective, (found.noise, found.end)

    (value, (noise, end)), gradient = jax.value_and_grad(objective, has_aux=True)(x)
    return Sloped(value, noise, end, gradient)


@RecentlyCompiled
def _gauss_newton(problem: FitProblem, x: Array) -> Array:
    """The regulariser's Hessian, plus 2JᵀJ for the Jacobian J of the residuals."""
    slope = jax.grad(lambda x: with_flat_parameters(problem, x).regulariser())

    def column(direction: Array) -> tuple[Array, Array]:
        def both(x: Array) -> tuple[Array, Array]:
            return with_flat_parameters(problem, x).residuals(), slope(x).ravel()

        return jax.jvp(both, (x,), (direction.reshape(x.shape),))[1]

    jacobian, hessian = jax.lax.map(column, jnp.eye(x.size, dtype=x.dtype), batch_size=_TANGENTS)
    return hessian + 2 * matmul(jacobian, jacobian.T)


def on_the_host(
    cost: float, energy: float, loss: float, size: float, end: np.ndarray, dtype: np.dtype
) -> Evaluation:
    """An evaluation from its parts. `size` is that of the terms that cancel in the loss."""
    noise = ROUND_OFFS * float(np.finfo(dtype).eps) * (cost + abs(loss) + size)
    return Evaluation(cost + loss, energy, loss, noise, end)  # type: ignore[arg-type]


Problem = TypeVar("Problem", bound=FitProblem)


def flatten(parameters: PyTree[Array]) -> Array:
    """The parameters as the single array that the optimisers work on.

    A lone array keeps its shape, because some of optax's optimisers depend on it.
    """
    leaves = jax.tree.leaves(parameters)
    if len(leaves) == 1:
        return leaves[0]
    if checks.is_traced(leaves):
        return jnp.concatenate([x.ravel() for x in leaves])
    return np.concatenate([np.ravel(checks.concrete(x)) for x in leaves])  # type: ignore[arg-type,return-value]


def unflatten(x: Array, like: PyTree[Array]) -> PyTree[Array]:
    """Undo `flatten`, for parameters with the structure and the shapes of `like`."""
    leaves, structure = jax.tree.flatten(like)
    if len(leaves) == 1:
        return jax.tree.unflatten(structure, [x])
    ends = np.cumsum([leaf.size for leaf in leaves])
    shaped = [
        x[end - leaf.size : end].reshape(leaf.shape) for end, leaf in zip(ends, leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, shaped)


def dtype_of(problem: FitProblem) -> np.dtype:
    return jax.tree.leaves(problem.parameters())[0].dtype


def with_flat_parameters(problem: Problem, x: ArrayLike) -> Problem:
    """A copy of the problem at the parameters x, which are laid out as `flatten` gives them."""
    dtype = dtype_of(problem)
    # NumPy cuts its own arrays, since JAX would compile each cut.
    pieces = unflatten(x.astype(dtype), problem.parameters())  # type: ignore[union-attr,arg-type]
    return problem.with_parameters(checks.cast(pieces, dtype))
