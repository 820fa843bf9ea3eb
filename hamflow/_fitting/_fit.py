"""`fit`: check the arguments, search, and report."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import numpy as np

from .._base import checks
from .._base.spelling import option
from .._flows import (
    AbstractFlow,
    Chain,
    CompactFlow,
    FeatureMap,
    GeodesicFlow,
    Metric,
    in_jax_precision,
)
from ..losses import Loss, as_loss
from . import _lbfgs, _levenberg_marquardt, _momenta
from ._flow_problem import FlowProblem
from ._objective import Callback, Objective
from ._polish import polished
from ._problem import FitProblem
from ._result import FitResult, Flow, stationarity_of_weights
from ._search import Minimum, Optimizer, minimise

if TYPE_CHECKING:
    import optax

_UNCHOSEN = checks.Name("lbfgs")  # as opposed to the same word from the caller


def fit(
    flow: Flow,
    loss: Loss,
    *,
    nu: float | Sequence[float],
    optimizer: "str | optax.GradientTransformation" = _UNCHOSEN,
    max_evaluations: int = 1000,
    tol: float | None = None,
    restarts: int = 0,
    seed: int = 0,
    callback: Callback | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    polish: bool | None = None,
) -> FitResult[Flow]:
    """Minimise J = ν E/2 + loss(end points) over the flow's parameters, starting from its own.

    A fit has converged when J has changed by less than tol·J in ten iterations, the gradient has
    fallen to √tol of its length at zero parameters, and an accurate shot gives J within √tol·J.
    Otherwise it warns, and returns its best point, as it does on a keyboard interrupt. The loop
    runs on the host, so `fit` itself cannot be traced.

    Args:
        flow: The flow to fit.
        loss: One of `hf.losses`, or any function of the end points.
        nu: ν, the weight of the energy: zero or more. A `Chain` also takes one for each flow.
        optimizer: "lbfgs" (in the kernel's metric), "levenberg-marquardt" (for up to a few hundred
            landmarks), or an optax optimiser.
        max_evaluations: The most evaluations of J and its gradient from each start.
        tol: 1e-6 by default, or 1e-4 in float32.
        restarts: Further starts, at random about the first. The lowest J wins.
        seed: The seed of those starts, and of the order of mini-batches.
        callback: Called with the number of evaluations and the least J, after each evaluation.
        batch_size: Take each step on so many of the points, by Adam or an optax optimiser. The flow
            and the head need features. An epoch counts as one evaluation, and the fitted flow has
            only its weights.
        epochs: The passes of mini-batches over the points. The default is 5,000 steps' worth, but
            at least 15, within `max_evaluations`.
        polish: Whether a `GeodesicFlow` ends with the adjoint's momenta, which make the same
            deformation. By default it does if its points have up to 1,000 coordinates.

    Raises:
        SolveError: If the flow or the loss is not finite at the start.

    Examples:
        One point is asked to move by 1. At ν = 2 it goes half of the way.

        >>> flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), [[0.0]])
        >>> result = hf.fit(flow, hf.losses.Landmarks([[1.0]]), nu=2.0)
        >>> print(result.converged, result.points.round(4))
        True [[0.5]]
    """
    if polish not in (None, False, True):
        raise ValueError(f"polish must be True, False or None, not {polish!r}.")
    if isinstance(flow, AbstractFlow):
        flow = in_jax_precision(flow)
    if batch_size is not None:
        if restarts or polish:
            name = option("restarts" if restarts else "polish")
            raise ValueError(f"{option('batch_size')} does not go with {name}. Leave one out.")
        from ._by_batches import as_result, fit_by_batches  # which imports optax, slowly

        problem = _checked_problem(flow, loss, nu)
        found = fit_by_batches(
            flow,
            flow.points,
            problem.loss,
            nu=problem.nu,
            batch_size=batch_size,
            epochs=epochs,
            most_epochs=checks.count("max_evaluations", max_evaluations),
            optimizer=None if optimizer is _UNCHOSEN else optimizer,
            tol=_checked_tol(tol, flow),
            rng=np.random.default_rng(checked_seed(seed)),
            callback=callback,
        )
        return cast(FitResult[Flow], as_result(found, flow.points))
    refuse_lone_epochs(epochs)
    result = fit_quietly(
        flow,
        loss,
        nu=nu,
        optimizer=optimizer,
        max_evaluations=max_evaluations,
        tol=tol,
        restarts=restarts,
        seed=seed,
        callback=callback,
    )
    has_failed = False
    if isinstance(flow, GeodesicFlow) and polish is not False:
        shot = cast(FitResult[GeodesicFlow], result)
        shooting, tol = _checked_problem(shot.flow, loss, nu), _checked_tol(tol, flow)
        shot, has_failed = polished(shot, shooting, tol=tol, is_asked=bool(polish))
        result = cast(FitResult[Flow], shot)
    if has_failed or not result.converged:
        checks.warn(result.message)
    result.flow.warn_after_fitting()
    return result


def fit_quietly(
    flow: Flow,
    loss: Loss,
    *,
    nu: float | Sequence[float],
    optimizer: "str | optax.GradientTransformation" = "lbfgs",
    max_evaluations: int = 1000,
    tol: float | None = None,
    restarts: int = 0,
    seed: int = 0,
    callback: Callback | None = None,
    metric: Metric | None = None,
) -> FitResult[Flow]:
    """`fit`, with no warning that it has not converged or that its layers fold.

    A `metric` preconditions the search in the place of the flow's own.
    """
    problem = _checked_problem(flow, loss, nu)
    tol = _checked_tol(tol, flow)
    budget = checks.count("max_evaluations", max_evaluations)
    rng = np.random.default_rng(checked_seed(seed))
    restarts = checks.count("restarts", restarts, least=0)
    iterate = choose_optimizer(optimizer, problem)
    flow.check_before_fitting()

    objective = Objective(problem, callback, metric)
    best = minimise(problem, objective, iterate, tol=tol, budget=budget, restarts=restarts, rng=rng)
    return FitResult(
        flow=best.problem.fitted_flow(best.searched, best.searched_end),
        points=best.evaluation.end,
        objective=float(best.evaluation.objective),
        energy=float(best.evaluation.energy),
        loss=float(best.evaluation.loss),
        status=best.status,
        history=np.array(objective.history),
        _loss=problem.loss,
        _objective_at_rest=best.objective_at_rest,
        _stationarity=_stationarity(best),
    )


def _stationarity(best: Minimum[FlowProblem]) -> Callable[[], float | None] | float | None:
    """By shooting it takes another shot, which is put off until it is asked for."""
    if isinstance(best.problem.flow, GeodesicFlow):
        return functools.partial(_momenta.stationarity, best.problem)
    if not np.all(best.problem.nu > 0):
        return None
    cost = float(best.evaluation.objective) - float(best.evaluation.loss)
    return stationarity_of_weights(best.steepness, cost)


def refuse_lone_epochs(epochs: int | None) -> None:
    """For a fit without mini-batches."""
    if epochs is not None:
        raise ValueError(
            f"{option('epochs')} counts passes of mini-batches. Give {option('batch_size')} too, "
            f"or bound the fit by {option('max_evaluations')}."
        )


def _checked_tol(tol: float | None, flow: AbstractFlow) -> float:
    if tol is None:
        return 1e-6 if flow.points.dtype == "float64" else 1e-4
    return checks.not_negative("tol", tol)


def checked_seed(seed: int) -> int:
    """A seed for NumPy's generator, which takes any whole number that is not negative."""
    if isinstance(seed, jax.Array | np.ndarray) and seed.ndim == 0:
        seed = seed.item()
    if isinstance(seed, bool) or not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise ValueError(f"{option('seed')} must be a whole number, 0 or more, not {seed!r}.")
    return int(seed)


def _checked_problem(flow: Flow, loss: Loss, nu: float | Sequence[float]) -> FlowProblem[Flow]:
    if not isinstance(flow, AbstractFlow):
        raise ValueError(f"fit needs a flow, such as hf.GeodesicFlow, not a {type(flow).__name__}.")
    dtype = flow.points.dtype
    if not isinstance(flow, CompactFlow):  # which has its own refusal
        flow.require_points("A fit")
    loss = checks.cast(as_loss(loss), dtype)
    inputs = jax.tree.leaves(
        (flow, loss, nu, jnp.zeros(()))
    )  # under jit even a new array is traced
    if any(isinstance(x, jax.core.Tracer) for x in inputs):
        raise ValueError(
            "fit runs on the host, so it cannot be under jit, vmap or grad. Call it in a Python "
            "loop: problems of one shape share their compiled code."
        )
    return FlowProblem(flow, loss, jnp.asarray(_checked_nu(flow, nu), dtype))


def _checked_nu(flow: AbstractFlow, nu: float | Sequence[float]) -> float | list[float]:
    if not isinstance(flow, Chain) or np.ndim(nu) != 1:
        return checks.not_negative("nu", nu)
    flows = sum(not isinstance(block, FeatureMap) for block in flow.blocks)
    if np.size(nu) != flows:
        raise ValueError(
            f"The chain has {flows} flows, and nu has {np.size(nu)} entries. Give one "
            "number, or one for each flow; a FeatureMap has its own ridge."
        )
    return [checks.not_negative("nu", each) for each in np.asarray(nu).tolist()]


def choose_optimizer(
    optimizer: "str | optax.GradientTransformation", problem: FitProblem
) -> Optimizer:
    """The optimiser that a name or one of optax's stands for, once it is known to suit."""
    if optimizer == "lbfgs":
        return _lbfgs.iterate
    if optimizer == "levenberg-marquardt":
        _levenberg_marquardt.check(problem.levels()[0].approximation)
        return _levenberg_marquardt.iterate
    import optax  # only here, since it is slow to import

    from . import _optax

    if isinstance(optimizer, optax.GradientTransformation | optax.MultiSteps):
        return functools.partial(_optax.iterate, _optax.plain(optimizer))
    raise ValueError(
        f"Unknown optimizer {optimizer!r}. Give 'lbfgs', 'levenberg-marquardt', or an optax "
        "optimiser such as optax.adam(0.01)."
    )
