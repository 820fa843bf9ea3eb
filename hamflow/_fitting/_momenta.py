"""The momenta of the theorems, for a flow that is fitted by shooting.

J fixes p only up to directions that the kernel's matrix hardly sees. Among the momenta of one
deformation, the adjoint's are those with ν p(1) + ∂loss/∂q(1) = 0. Newton's method solves that for
p(0): its Jacobian is about ν I + ∂²loss·K, which unlike K is far from singular.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from .. import losses
from .._base.types import Points, Scalar, Vectors
from .._flows import GeodesicFlow, aligned, end_state, has_control_points
from ._flow_problem import FlowProblem
from ._objective import on_host
from ._problem import Evaluation
from ._recent import RecentlyCompiled

_NEWTON_STEPS = 12
_KRYLOV_VECTORS = 300
_LINEAR_TOL = 1e-3
_HALVINGS = 8

Shooting = FlowProblem[GeodesicFlow]


class Shot(NamedTuple):
    """First momenta, and how they end.

    Attributes:
        momenta: p(0).
        residual: ν p(1) + ∂loss/∂q(1).
        size: |ν p(1)|.
        is_pulled: For each entry, whether the loss has any gradient at its point.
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


def has_condition(problem: Shooting) -> bool:
    """Whether the momenta sit on the points that the loss sees, have a price, and are not zero."""
    flow = problem.flow
    return (
        not has_control_points(flow) and bool(problem.nu > 0) and bool(on_host(flow.momenta).any())
    )


def stationarity(problem: Shooting) -> float | None:
    """|ν p(1) + ∂loss/∂q(1)| / |ν p(1)|, where there is such a condition."""
    if not has_condition(problem):
        return None
    return _shoot(problem, on_host(problem.flow.momenta)).stationarity


def adjoints(problem: Shooting, goal: float) -> Shot:
    """The momenta nearest to meeting the condition that Newton's method finds from the flow's."""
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


def _newton_step(problem: Shooting, here: Shot) -> np.ndarray:
    """By GMRES on differences of shots, which needs no further compiling.

    A point that the loss does not pull, such as one beyond a hinge's margin, gets exactly none.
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


def _shoot(problem: Shooting, momenta: np.ndarray) -> Shot:
    rounded = momenta.astype(problem.flow.momenta.dtype)
    last, gradient, evaluation = _ends(rounded, problem)
    pull, slope = on_host(last), on_host(gradient)
    is_pulled = slope.any(axis=tuple(range(1, slope.ndim)), keepdims=True)
    size = float(np.linalg.norm(pull))
    return Shot(momenta, pull + slope, size, np.broadcast_to(is_pulled, slope.shape), evaluation)


@RecentlyCompiled
def _ends(momenta: Vectors, problem: Shooting) -> tuple[Array, Array, Evaluation]:
    """ν p(1), ∂loss/∂q(1) and J."""
    flow = problem.with_parameters(momenta).flow
    q, p, energy = end_state(flow)

    def misfit(q: Points) -> Scalar:
        return losses.value_of(problem.loss, aligned(flow, q))

    return problem.nu * p, jax.grad(misfit)(q), problem.evaluation_of(aligned(flow, q), energy)
