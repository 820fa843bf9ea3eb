"""`fit`: check the arguments, and search from each start."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import _checks
from .._errors import SolveError
from .._flows import AbstractFlow, Chain
from ..losses._base import Loss, as_loss
from . import _lbfgs, _levenberg_marquardt
from ._objective import Objective, on_host
from ._result import FitResult, Flow
from ._search import Optimizer, Search

if TYPE_CHECKING:
    import optax


def fit(
    flow: Flow,
    loss: Loss,
    *,
    nu: float | Sequence[float],
    optimizer: "str | optax.GradientTransformation" = "lbfgs",
    max_evaluations: int = 1000,
    tol: float | None = None,
    restarts: int = 0,
    seed: int = 0,
    callback: Callable[[int, float], object] | None = None,
) -> FitResult[Flow]:
    """Minimise J = ν E/2 + loss(end points) over the flow's parameters, starting from its own.

    A fit has converged when J has changed by less than tol·J in ten iterations, the gradient has
    fallen to √tol of its length at zero parameters, and an accurate shot gives J within √tol·J.
    Otherwise it warns, and returns its best point, as it does on a keyboard interrupt. The loop
    runs on the host, so `fit` itself cannot be traced.

    Args:
        flow: The flow to fit.
        loss: One of `hf.losses`, or any function of the end points.
        nu: ν, the price of deformation: zero or more. A `Chain` also takes one for each flow.
        optimizer: "lbfgs" (in the kernel's metric), "levenberg-marquardt" (for up to a few hundred
            landmarks), or an optax optimiser.
        max_evaluations: The most evaluations of J and its gradient from each start.
        tol: 1e-6 by default, or 1e-4 in float32.
        restarts: Further starts, at random about the first. The lowest J wins.
        seed: The seed of those starts.
        callback: Called with the number of evaluations and the least J, after each evaluation.

    Raises:
        SolveError: If the flow or the loss is not finite at the start.
    """
    if not isinstance(flow, AbstractFlow):
        raise ValueError(f"fit needs a flow, such as hf.GeodesicFlow, not a {type(flow).__name__}.")
    dtype = flow._parameters().dtype
    loss = _checks.cast(as_loss(loss), dtype)
    if any(
        isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((flow, loss, nu, jnp.zeros(())))
    ):
        raise ValueError(
            "fit runs on the host, so it cannot be under jit, vmap or grad. Call it in a Python "
            "loop: problems of one shape share their compiled code."
        )
    weight = jnp.asarray(_prices(flow, nu), dtype)
    tol = (
        (1e-6 if dtype == "float64" else 1e-4) if tol is None else _checks.not_negative("tol", tol)
    )
    budget = _checks.count("max_evaluations", max_evaluations)
    rng = np.random.default_rng(_checks.count("seed", seed, least=0))
    restarts = _checks.count("restarts", restarts, least=0)
    coarsest: Any = flow._approximation(0)
    iterate = _choose(optimizer, coarsest, loss)
    flow._warn_before_fitting()
    objective = Objective(coarsest, loss, weight, callback)

    results = []
    for start in range(restarts + 1):
        x = flow._parameters() + flow._random_change(rng) if start else flow._parameters()
        objective.limit = len(objective.history) + budget
        search = Search(flow, objective, iterate, tol)
        try:
            results.append(search.run(on_host(x)))
        except SolveError:
            if not start:
                raise
        except KeyboardInterrupt:
            if not results:
                raise
            results[-1] = dataclasses.replace(results[-1], status="interrupted")
        if results[-1].status == "interrupted":
            break
    best = min(results, key=lambda result: result.objective)
    status = "interrupted" if results[-1].status == "interrupted" else best.status
    best = dataclasses.replace(best, status=status, history=np.array(objective.history))
    if not best.converged:
        _checks.warn(best.message)
    best.flow._warn_after_fitting()
    return best


def _prices(flow: AbstractFlow, nu: Any) -> float | list[float]:
    if not (isinstance(flow, Chain) and np.ndim(nu) == 1):
        return _checks.not_negative("nu", nu)
    if len(nu) != len(flow._flows()):
        raise ValueError(
            f"The chain has {len(flow._flows())} flows, and nu has {len(nu)} entries. Give one "
            "number, or one for each flow; a FeatureMap has its own ridge."
        )
    return [_checks.not_negative("nu", price) for price in nu]


def _choose(optimizer: Any, flow: AbstractFlow, loss: Any) -> Optimizer:
    if optimizer == "lbfgs":
        return _lbfgs.iterate
    if optimizer == "levenberg-marquardt":
        _levenberg_marquardt.check(flow, loss)
        return _levenberg_marquardt.iterate
    import optax  # only here, since it is slow to import

    from . import _optax

    if isinstance(optimizer, optax.GradientTransformation):
        return functools.partial(_optax.iterate, optimizer)
    raise ValueError(
        f"Unknown optimizer {optimizer!r}. Give 'lbfgs', 'levenberg-marquardt', or an optax "
        "optimiser such as optax.adam(0.01)."
    )
