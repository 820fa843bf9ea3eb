"""`fit`: check the arguments, search, and report."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import numpy as np

from .._base import checks
from .._base.progress import doing
from .._base.spelling import option
from .._flows import (
    AbstractFlow,
    Chain,
    CompactFlow,
    FeatureMap,
    GeodesicFlow,
    in_jax_precision,
)
from ..losses import Loss, as_loss
from . import _lbfgs, _levenberg_marquardt, _newton, _polish
from ._flow_problem import Draft, FlowProblem
from ._objective import Callback, HostMetric, Objective
from ._problem import FitProblem
from ._result import FitResult, Flow, stationarity_of_weights
from ._search import Minimum, Optimizer, minimise

if TYPE_CHECKING:
    import optax

_FLOAT32_TOL = 1e-4  # the finest tolerance that a search in float32 reliably meets


@doing("fitting")
def fit(
    flow: Flow,
    loss: Loss,
    *,
    nu: float | Sequence[float],
    optimizer: "str | optax.GradientTransformation | None" = None,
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

    E is the flow's energy, and the parameters are its momenta or its weights. A fit has converged
    when J has changed by less than tol·J in ten iterations, the gradient has fallen to √tol of its
    length at zero parameters, and an accurate shot gives the same J to within √tol·J. A fit that
    does not converge, or that Ctrl-C stops, warns and returns its best point. The loop runs on the
    host, so `fit` itself cannot be under `jit`, `vmap` or `grad`.

    Args:
        flow: The flow to fit. It is not changed: the fitted copy is `result.flow`.
        loss: One of `hf.losses`, or any function from the end points to a number.
        nu: ν, the weight of the energy, which is zero or more. A `Chain` also takes a list, with a
            value for each of its flows.
        optimizer: "lbfgs", which is preconditioned by the kernel's matrix; "levenberg-marquardt",
            for up to a few hundred landmarks; or an optax optimiser. The default is L-BFGS, or Adam
            if `batch_size` is given. Mini-batches refuse the two named optimisers.
        max_evaluations: The most evaluations of J and its gradient that each start may take.
        tol: The tolerance of convergence. The default is 1e-6, or 1e-4 in float32.
        restarts: The number of further starts, drawn at random around the first. The lowest J wins.
        seed: The seed of the restarts, and of the order of mini-batches.
        callback: Called after each evaluation, with the number of evaluations and the least J.
        batch_size: Take each step on a mini-batch of this many points. The kernels of the flow and
            of the loss must have features. An epoch counts as one evaluation, and the fitted flow
            keeps only its weights.
        epochs: The number of passes of mini-batches over the points. The default is enough for
            5,000 steps and at least 15, but no more than `max_evaluations`.
        polish: Whether to end the fit of a `GeodesicFlow` by solving ν p(1) + ∂loss/∂q(1) = 0. This
            gives the adjoint's momenta, which make the same deformation. By default it is done if
            the points have up to 1,000 coordinates in all.

    Returns:
        A `FitResult`, with the fitted flow and how the search ended.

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
        from ._batch_fit import as_result, fit_by_batches  # which imports optax, slowly

        problem = _checked_problem(flow, loss, nu)
        found = fit_by_batches(
            flow,
            flow.points,
            problem.loss,
            nu=problem.nu,
            batch_size=batch_size,
            epochs=epochs,
            most_epochs=checks.count("max_evaluations", max_evaluations),
            optimizer=optimizer,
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
        optimizer="lbfgs" if optimizer is None else optimizer,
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
        shot, has_failed = _polish.polished(shot, shooting, tol=tol, is_asked=bool(polish))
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
    metric: HostMetric | None = None,
    drafts: Sequence[Draft] | None = None,
    is_rough: bool = False,
    by_newton: bool = False,
) -> FitResult[Flow]:
    """Fit as `fit` does, but with no polish and no warning of non-convergence or of folds.

    A `metric` preconditions the search in the place of the flow's own, and any `drafts` replace a
    geodesic's. A fit that `is_rough` only leads to another, so its report need not be exact.
    `by_newton` puts the method of `_newton.py` in the place of the optimiser.
    """
    problem = _checked_problem(flow, loss, nu)
    tol = _checked_tol(tol, flow)
    problem = dataclasses.replace(
        problem, may_round=tol >= _FLOAT32_TOL, drafts=tuple(drafts) if drafts else None
    )
    budget = checks.count("max_evaluations", max_evaluations)
    rng = np.random.default_rng(checked_seed(seed))
    restarts = checks.count("restarts", restarts, least=0)
    iterate = _newton.iterate if by_newton else choose_optimizer(optimizer, problem)
    flow.check_before_fitting()

    objective = Objective(problem, callback, metric)
    best = minimise(
        problem,
        objective,
        iterate,
        tol=tol,
        budget=budget,
        restarts=restarts,
        rng=rng,
        is_rough=is_rough,
    )
    left = budget - len(objective.history)
    if best.status == "stalled" and problem.is_rounded and left > 0:  # perhaps on float32's noise
        finer = dataclasses.replace(best.problem, may_round=False)
        best = minimise(
            finer, objective, iterate, tol=tol, budget=left, restarts=0, rng=rng, is_rough=is_rough
        )
    return FitResult(
        flow=best.problem.fitted_flow(best.searched, best.searched_end),
        points=jnp.asarray(best.evaluation.end, flow.points.dtype),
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
    """The result's stationarity, or a function that gives it where that costs another shot."""
    if isinstance(best.problem.flow, GeodesicFlow):
        return functools.partial(_polish.stationarity, best.problem)
    if not np.all(best.problem.nu > 0):
        return None
    cost = float(best.evaluation.objective) - float(best.evaluation.loss)
    return stationarity_of_weights(best.steepness, cost)


def refuse_lone_epochs(epochs: int | None) -> None:
    """Refuse `epochs` in a fit that has no mini-batches."""
    if epochs is not None:
        raise ValueError(
            f"{option('epochs')} counts passes of mini-batches. Give {option('batch_size')} too, "
            f"or bound the fit by {option('max_evaluations')}."
        )


def _checked_tol(tol: float | None, flow: AbstractFlow) -> float:
    if tol is None:
        return 1e-6 if flow.points.dtype == "float64" else _FLOAT32_TOL
    return checks.not_negative("tol", tol)


def checked_seed(seed: int) -> int:
    """Check a seed for NumPy's generator, which takes any whole number that is not negative."""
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
    # Under jit even a new array is traced, which shows a trace that the arguments do not.
    if checks.is_traced((flow, loss, nu, jnp.zeros(()))):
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
    """Turn a name or an optax optimiser into an `Optimizer`, if it suits the problem."""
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
