"""The cross-entropy of a softmax: multinomial logistic regression."""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.sparse.linalg import cg
from jax.typing import ArrayLike

from .. import kernels
from .._base import checks
from .._base.types import PerPoint, Scalar
from .._sums.tiling import matmul
from ..kernels import AbstractKernel
from ._head import DesignMatrix, Head
from ._head_loss import AbstractMeanLoss, at_optimum

# These two are only bounds: each loop ends sooner once it has met its tolerance.
_NEWTON_STEPS = 60
_CG_STEPS = 200
_LENGTHS = 0.5 ** np.arange(16)  # of a Newton step, which are all tried at once as its line search


class _LogisticProblem(NamedTuple):
    """Its solution is the weights w if the design has features, and else the coefficients c."""

    design: DesignMatrix
    targets: Array
    shares: PerPoint  # which add up to 1
    ridge: Scalar

    def value(self, solution: Array) -> Scalar:
        features = self.design.features
        scores = self.design.times(solution) if features is None else matmul(features, solution)
        squared_norm = jnp.sum(solution * (scores if features is None else solution))
        return jnp.sum(self.shares * _entropies(scores, self.targets)) + self.ridge * squared_norm


def _entropies(scores: Array, targets: Array) -> PerPoint:
    return -jnp.sum(targets * jax.nn.log_softmax(scores, axis=1), axis=1)


def _solve(problem: _LogisticProblem) -> Array:
    """Minimise by Newton's method. Without features, K's Cholesky factor stands for them."""
    if problem.design.has_features:
        return _newton(problem)
    matrix = problem.design.smaller_gram()
    round_off = 4 * jnp.finfo(matrix.dtype).eps * lax.stop_gradient(jnp.trace(matrix))
    root = jnp.linalg.cholesky(problem.design.normal(jnp.where(round_off > 0, round_off, 1)))
    w = _newton(problem._replace(design=DesignMatrix(root, None)))
    return solve_triangular(root, w, lower=True, trans="T")


def _newton(problem: _LogisticProblem) -> Array:
    """The weights, or NaN. Differentiating only the last step gives their implicit derivative."""
    frozen = lax.stop_gradient(problem)
    features, eps = frozen.design.features, float(jnp.finfo(problem.targets.dtype).eps)
    assert features is not None

    def improve(state: tuple[Array, Scalar, int]) -> tuple[Array, Scalar, int]:
        w, _, count = state
        step, gain = _step(frozen, w, tol=0.03)
        trials = w[None] + _LENGTHS.astype(w.dtype)[:, None, None] * step[None]
        values = jax.vmap(frozen.value)(trials)
        best = jnp.argmax(values <= (1 + 8 * eps) * jnp.nanmin(values))
        return trials[best], gain / values[best], count + 1

    start = jnp.zeros((features.shape[1], frozen.targets.shape[1]), features.dtype)
    w, gain, _ = lax.while_loop(
        lambda state: (state[1] > 16 * eps) & (state[2] < _NEWTON_STEPS),
        improve,
        (start, jnp.full((), jnp.inf, start.dtype), 0),
    )
    return checks.nan_unless(gain <= eps**0.5, w + _step(problem, w, tol=eps**0.5)[0])


def _step(problem: _LogisticProblem, w: Array, *, tol: float) -> tuple[Array, Scalar]:
    """Newton's step by conjugate gradients, and twice the gain that it promises."""
    features, shares = problem.design.features, problem.shares[:, None]
    assert features is not None
    probabilities = jax.nn.softmax(matmul(features, w), axis=1)

    def pull_back(by_score: Array, v: Array) -> Array:
        return matmul((shares * by_score).T, features).T + 2 * problem.ridge * v

    def hessian(v: Array) -> Array:
        moved = probabilities * matmul(features, v)
        return pull_back(moved - probabilities * moved.sum(axis=1, keepdims=True), v)

    # The preconditioner gives all classes the same curvature. It is exact for two.
    curvature = (
        problem.shares * jnp.sum(probabilities * (1 - probabilities), axis=1) / (w.shape[1] - 1)
    )
    design, curvature, ridge = lax.stop_gradient((problem.design, curvature, problem.ridge))
    factor = jnp.linalg.cholesky(design.scaled(curvature**0.5).normal(2 * ridge))
    slope = pull_back(probabilities - problem.targets, w)
    step, _ = cg(
        hessian, -slope, tol=tol, maxiter=_CG_STEPS, M=lambda r: cho_solve((factor, True), r)
    )
    return step, -jnp.sum(slope * step)


@final
class CrossEntropy(AbstractMeanLoss):
    """Logistic regression: min over f of −(1/N) Σ y_i · log softmax f(q_i) + λ‖f‖².

    The head f gives a logit for each class, and has no intercept.

    Args:
        targets: The class of each point, as an integer from 0. It may instead be a row y of
            probabilities for each point, such as a one-hot vector.
        kernel: The head's kernel K, which must be scalar.
        ridge: λ, which is greater than zero.
        weights: A weight for each point, to make the mean a weighted mean.

    Examples:
        >>> import jax
        >>> loss = hf.losses.CrossEntropy([0, 1, 1, 1], hf.kernels.Linear(), ridge=1e-9)
        >>> print(jax.nn.softmax(loss.head([[1.0]] * 4)([[1.0]])).round(3))
        [[0.25 0.75]]
    """

    def __init__(
        self,
        targets: ArrayLike,
        kernel: AbstractKernel,
        *,
        ridge: ArrayLike = 0.01,
        weights: ArrayLike | None = None,
    ) -> None:
        self._set_fields(targets, kernel, 0.0, weights)
        self.targets = _probabilities(self.targets)
        self.ridge = checks.positive("ridge", ridge)

    def _problem(self, q: Array) -> _LogisticProblem:
        if not kernels.is_scalar(self.kernel, kernels.shaped_for(self.kernel, q)):
            raise ValueError("CrossEntropy needs a scalar kernel, since each class has one score.")
        q, y = self._inputs(q)
        weights = jnp.ones(len(y), y.dtype) if self.weights is None else self.weights
        return _LogisticProblem(DesignMatrix.at(self.kernel, q), y, weights / len(y), self.ridge)

    def _costs(self, scores: Array, targets: Array) -> PerPoint:
        return _entropies(scores, targets)

    def _value(self, q: Array) -> Scalar:
        return at_optimum(_LogisticProblem.value, _solve, self._problem(q))

    def _cancellation(self, q: Array) -> float:
        return 1.0

    def _fit(self, q: Array) -> Head:
        problem, q = self._problem(q), kernels.shaped_for(self.kernel, q)
        solution, features = _solve(problem), problem.design.features
        if features is None:
            return Head(self.kernel, q, solution, self._alpha(q, solution), None)
        misses = problem.targets - jax.nn.softmax(matmul(features, solution), axis=1)
        c = problem.shares[:, None] * misses / (2 * self.ridge)
        return Head(self.kernel, q, c, solution.T, None)


def _probabilities(y: Array) -> Array:
    known = checks.concrete(y)
    if y.ndim == 1 and known is not None:
        if np.all((known >= 0) & (known == known.round())) and known.max() < max(len(y), 1000):
            return jax.nn.one_hot(known.astype(int), max(int(known.max()) + 1, 2), dtype=y.dtype)
    elif y.ndim == 2 and y.shape[1] > 1:
        sums = jnp.sum(y, axis=1, keepdims=True)
        is_valid = jnp.all(y >= 0) & jnp.all(jnp.abs(sums - 1) < 1e-4)
        if checks.concrete(is_valid) is None or is_valid:
            return checks.nan_unless(is_valid, y / sums)
    raise ValueError(
        "The targets must be classes that count from 0, or rows of two or more probabilities that "
        "add up to 1. Under jit or vmap give rows, as jax.nn.one_hot makes them."
    )
