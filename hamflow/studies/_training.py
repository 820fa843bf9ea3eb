"""The mean field after training: a population's fit, and its samples' errors against it."""

from collections.abc import Iterable

import equinox as eqx
import numpy as np
from jaxtyping import Int

from .. import kernels
from .._base.errors import SolveError
from .._flows import ControlledFlow
from .._hamiltonians import KernelHamiltonian
from .._integration import shoot
from ..losses import Hinge, Landmarks, Ridge
from ._learning import Points, quiet_fit, rms
from ._types import Row

Picks = Int[np.ndarray, " sample"]
MeanLoss = Ridge | Hinge | Landmarks
"""A loss with a term for each point, so that a sample's has the population's as its mean."""

_DEGREE, _STEPS = 4, 10
_TOL = 1e-7


def swirl() -> tuple[KernelHamiltonian, Points, Landmarks]:
    """8,192 points in a square, whose noisy targets are where a tanh flow swirls them to."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, size=(8192, 2))
    H = KernelHamiltonian(kernels.Activation("tanh"), mean_field=True)
    end = shoot(H, x, 3 * np.tanh(x[:, ::-1]) * [-1, 1], steps=2 * _STEPS, save="end").q[-1]
    targets = np.asarray(end) + 0.03 * rng.normal(size=x.shape)
    return H, x, Landmarks(targets, weights=np.full(len(x), 1 / len(x)))


class Training:
    """A population's fit, from whose weights each sample is trained so as to stay on its branch.

    Attributes:
        momenta: The population's p̄ at t = 0.
        summary: Its `objective` and `energy`, and whether it has `converged`.
    """

    def __init__(self, H: KernelHamiltonian, x: Points, loss: MeanLoss, nu: float) -> None:
        self._H, self._x, self._loss, self._nu = H, x, loss, nu
        flow = ControlledFlow(H, x, degree=_DEGREE, steps=_STEPS)
        best = quiet_fit(flow, loss, nu=nu, tol=_TOL, max_evaluations=2000)
        self._alpha, self.momenta = np.asarray(best.flow.alpha), np.asarray(best.flow.momenta)
        self.summary = {
            "objective": best.objective,
            "energy": best.energy,
            "converged": best.converged,
        }

    def compare(self, samples: Iterable[Picks]) -> Row:
        """The samples' error in α after training, and how many of their fits are left out."""
        squares = [self._squared_error(picks) for picks in samples]
        error, sem = rms([square for square in squares if square is not None])
        return {
            "trained_error": error,
            "trained_error_sem": sem,
            "unconverged": squares.count(None),
        }

    def _squared_error(self, picks: Picks) -> float | None:
        """∫‖α_N − α‖² dt after training on these rows, or None if that fit fails."""
        x, loss = self._x[picks], loss_of_sample(self._loss, picks)
        flow = ControlledFlow(self._H, x, degree=_DEGREE, steps=_STEPS, alpha=self._alpha)
        try:
            result = quiet_fit(flow, loss, nu=self._nu, tol=_TOL, max_evaluations=500)
        except SolveError:
            return None
        if not result.converged:
            return None
        return float(np.sum((np.asarray(result.flow.alpha) - self._alpha) ** 2))


def loss_of_sample(loss: MeanLoss, picks: Picks) -> MeanLoss:
    """The loss of these rows, each with its own target and weight."""
    if isinstance(loss, Landmarks):
        share = len(picks) / len(loss.target)
        rows = np.asarray(loss.target)[picks], np.asarray(loss.weights)[picks] / share
        return eqx.tree_at(lambda loss: (loss.target, loss.weights), loss, rows)
    own = np.asarray(loss.targets)[picks], loss.nugget * (len(picks) / len(loss.targets))
    sample = eqx.tree_at(lambda loss: (loss.targets, loss.nugget), loss, own)
    if loss.weights is None:
        return sample
    return eqx.tree_at(lambda loss: loss.weights, sample, np.asarray(loss.weights)[picks])
