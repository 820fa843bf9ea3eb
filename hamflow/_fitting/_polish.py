"""Polish a fit by shooting, so that its momenta are the adjoint's, for which the theorems hold.

J hardly depends on the components of p along the small eigenvalues of the kernel's matrix K, so
many momenta make nearly the same deformation. Among them, the adjoint's momenta meet the condition
ν p(1) + ∂loss/∂q(1) = 0. Newton's method solves this for p(0). The equation's Jacobian is about ν I
+ ∂²loss·K, which unlike K is far from singular.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from .. import losses
from .._base.recent import RecentlyCompiled
from .._base.types import Points, Scalar, Vectors
from .._flows import GeodesicFlow, aligned, end_state, has_control_points
from ._flow_problem import FlowProblem
from ._objective import on_host
from ._problem import Evaluation, with_flat_parameters
from ._result import FitResult

_MOST_UNASKED = 1000  # coordinates; for more, the polish can take far longer than the fit
_LONG_SEARCH = 1000  # evaluations, beside which the polish costs little
_STATIONARY = 1e-3  # the stationarity at which momenta count as the adjoint's

_NOT_SOUGHT = (
    "Its momenta make the deformation, but for so many points the adjoint's were not sought. "
    "For those, give polish=True."
)
_NOT_FOUND = (
    "Its momenta make the deformation, but the adjoint's, for which the theorems hold, could not "
    "be found. For those, lower tol, use float64, raise nu, or fit a LayerFlow or a ControlledFlow."
)


# These bound the work, since each Krylov vector and each halving of a step costs a shot. The linear
# solve can be loose, because the next Newton step corrects what it leaves.
_NEWTON_STEPS = 12
_KRYLOV_VECTORS = 300
_HALVINGS = 8
_LINEAR_TOL = 1e-3

ShootingProblem = FlowProblem[GeodesicFlow]


class _Trial(NamedTuple):
    """A shot from some initial momenta, and how nearly it meets the adjoint condition.

    Attributes:
        momenta: p(0).
        residual: ν p(1) + ∂loss/∂q(1).
        size: |ν p(1)|.
        is_pulled: For each entry, whether the loss has any gradient at that entry's point.
        evaluation: J and its parts.
    """

    momenta: np.ndarray
    residual: np.ndarray
    size: float
    is_pulled: np.ndarray
    evaluation: Evaluation

    @property
    def miss(self) -> float:
        return float(np.linalg.norm(self.residual))

    @property
    def stationarity(self) -> float:
        return self.miss / self.size if self.size > 0 else np.inf


def polished(
    result: FitResult[GeodesicFlow], problem: ShootingProblem, *, tol: float, is_asked: bool
) -> tuple[FitResult[GeodesicFlow], bool]:
    """Give the result the adjoint's momenta, provided that J is no higher with them.

    Such momenta are a stationary point of J, so finding them also turns a long search that ran out
    of evaluations into a converged fit. `is_asked` says that the user gave `polish=True`.

    Returns:
        The result, and whether a polish was tried and did not succeed.
    """

    def unchanged(remark: str) -> FitResult[GeodesicFlow]:
        return dataclasses.replace(result, _remark=remark) if result.converged else result

    has_run_out = result.status == "max_evaluations" and (
        is_asked or result.evaluations >= _LONG_SEARCH
    )
    if not ((result.converged or has_run_out) and _has_adjoint_condition(problem)):
        return result, False
    if not is_asked and result.flow.momenta.size > _MOST_UNASKED:
        return unchanged(_NOT_SOUGHT), False
    try:
        trial = _solve_adjoint_condition(problem, goal=min(tol, _STATIONARY))
    except KeyboardInterrupt:
        return dataclasses.replace(result, status="interrupted"), True
    found = trial.evaluation
    highest = result.objective + tol * abs(result.objective) + float(found.noise)
    if not (trial.stationarity <= max(_STATIONARY, tol**0.5) and found.objective <= highest):
        return unchanged(_NOT_FOUND), True
    flow = with_flat_parameters(problem, trial.momenta).flow
    return dataclasses.replace(
        result,
        flow=flow,
        status="converged",
        points=found.end,
        objective=float(found.objective),
        energy=float(found.energy),
        loss=float(found.loss),
        _stationarity=trial.stationarity,
    ), False


def _has_adjoint_condition(problem: ShootingProblem) -> bool:
    """Whether the momenta sit on the points that the loss sees and are not zero, and ν > 0."""
    flow = problem.flow
    return (
        not has_control_points(flow) and bool(problem.nu > 0) and bool(on_host(flow.momenta).any())
    )


def stationarity(problem: ShootingProblem) -> float | None:
    """|ν p(1) + ∂loss/∂q(1)| / |ν p(1)|, or None if the adjoint condition does not apply."""
    if not _has_adjoint_condition(problem):
        return None
    return _shoot(problem, on_host(problem.flow.momenta)).stationarity


def _solve_adjoint_condition(problem: ShootingProblem, goal: float) -> _Trial:
    """Take damped Newton steps from the flow's momenta, until the stationarity reaches `goal`."""
    here = _shoot(problem, on_host(problem.flow.momenta))
    for _ in range(_NEWTON_STEPS):
        if here.stationarity <= goal and not here.momenta[~here.is_pulled].any():
            break
        step = _newton_step(problem, here)
        trials = (_shoot(problem, here.momenta + step / 2**k) for k in range(_HALVINGS))
        enough = max(here.miss, goal * here.size)
        if (better := next((trial for trial in trials if trial.miss < enough), None)) is None:
            break
        here = better
    return here


def _newton_step(problem: ShootingProblem, here: _Trial) -> np.ndarray:
    """Solve for Newton's step by GMRES, with finite differences of shots, which compile nothing.

    A point that the loss does not pull, such as a point beyond a hinge's margin, is given a
    momentum of exactly zero.
    """
    from scipy.sparse.linalg import LinearOperator, gmres  # which a registration need not wait for

    free = here.is_pulled
    nudge = np.finfo(problem.flow.momenta.dtype).eps ** 0.5 * np.linalg.norm(here.momenta)

    def change(direction: np.ndarray) -> np.ndarray:
        if not (length := np.linalg.norm(direction)) > 0:
            return np.zeros(free.sum())
        there = _shoot(problem, here.momenta + nudge / length * direction)
        return np.nan_to_num((there.residual - here.residual)[free] * length / nudge)

    def spread(entries: np.ndarray) -> np.ndarray:
        direction = np.zeros_like(here.momenta)
        direction[free] = entries.ravel()
        return direction

    release = np.where(free, 0, -here.momenta)
    if not free.any():
        return release
    jacobian = LinearOperator((free.sum(),) * 2, lambda v: change(spread(v)), dtype=float)
    wanted = -here.residual[free] - change(release)
    found, _ = gmres(jacobian, wanted, rtol=_LINEAR_TOL, restart=_KRYLOV_VECTORS, maxiter=1)
    return release + spread(found)


def _shoot(problem: ShootingProblem, momenta: np.ndarray) -> _Trial:
    rounded = momenta.astype(problem.flow.momenta.dtype)
    last, gradient, evaluation = _ends(rounded, problem)
    pull, slope = on_host(last), on_host(gradient)
    is_pulled = slope.any(axis=tuple(range(1, slope.ndim)), keepdims=True)
    size = float(np.linalg.norm(pull))
    return _Trial(momenta, pull + slope, size, np.broadcast_to(is_pulled, slope.shape), evaluation)


@RecentlyCompiled
def _ends(momenta: Vectors, problem: ShootingProblem) -> tuple[Array, Array, Evaluation]:
    """ν p(1), ∂loss/∂q(1) and J."""
    flow = problem.with_parameters(momenta).flow
    q, p, energy = end_state(flow)

    def misfit(q: Points) -> Scalar:
        return losses.value_of(problem.loss, aligned(flow, q))

    return problem.nu * p, jax.grad(misfit)(q), problem.evaluation_of(aligned(flow, q), energy)
