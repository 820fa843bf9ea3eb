"""The mean-field limit, as a large population's shot or its fit, and samples' errors from it."""

import math
from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ... import kernels
from ..._base.errors import SolveError
from ..._base.spelling import option
from ..._data.grids import Points
from ..._flows import ControlledFlow
from ..._hamiltonians import KernelHamiltonian
from ..._integration import shoot
from ...losses import CrossEntropy, Hinge, Landmarks, Ridge
from .._learning import quiet_fit, rms
from .._types import Row

AlphaPath = Float[np.ndarray, "times d features"]
_State = tuple[Array, Array]

TIMES = np.linspace(0, 1, 21)
_CLOUD_SIZE = 2000  # The most particles that are kept for the picture.
_SUBSTEPS = (1, 2, 4, 8, 16, 32)  # The numbers of RK4 steps to try between two of the `TIMES`.
_STEP_ERROR = 1e-3  # Steps are short enough once halving them changes α by at most this fraction.
# The sampling error of α(0) that the smallest samples may have, in kernel lengths.
_MOST_NOISE = 0.5

Indices = Int[np.ndarray, " sample"]
MeanLoss = Ridge | Hinge | CrossEntropy | Landmarks
"""A loss with a term for each point, so that a sample's loss averages to the population's."""

_DEGREE, _STEPS = 4, 10  # The degree in time of the trained weights, and the steps of their flow.
_TOL = 1e-7


class ForwardLimit:
    """The shot of a population so large that it stands for the limit.

    Attributes:
        alpha: The weights α at `TIMES`.
        shown: The slice of the particles that are in `cloud`.
        cloud: The times `t` at the start, the middle and the end, and those particles' `q` and `p`.
    """

    def __init__(self, H: KernelHamiltonian, q: Points, p: Points) -> None:
        self._H = H
        self.shown = slice(None, None, math.ceil(len(q) / _CLOUD_SIZE))
        self._substeps = _enough_substeps(H, q, p)
        self.alpha, (q, p) = self._shoot(q, p)
        kept = slice(None, None, len(TIMES) // 2)
        self.cloud = {"q": q[kept], "p": p[kept], "t": TIMES[kept]}

    @property
    def alpha_norm(self) -> float:
        """The norm ‖α‖, which the flow conserves."""
        return float(np.linalg.norm(self.alpha[0]))

    @property
    def movement(self) -> float | None:
        """The RMS displacement from start to end, over the cloud's RMS radius at the start."""
        start, _, end = self.cloud["q"]
        radius = np.linalg.norm(start - start.mean(axis=0))
        return float(np.linalg.norm(end - start) / radius) if radius else None

    def compare(self, samples: Iterable[tuple[Points, Points]]) -> tuple[Row, AlphaPath]:
        """Shoot each sample (q, p̄). Return the errors in α as a row, and the last sample's α."""
        squares = []
        for q, p in samples:
            alpha = self._shoot(q, p)[0]
            squares.append(((alpha - self.alpha) ** 2).reshape(len(TIMES), -1).sum(axis=1))
        each, row = np.array(squares), {}
        for key, part in [("", each.mean(axis=1)), ("start_", each[:, 0]), ("end_", each[:, -1])]:
            row[f"{key}error"], row[f"{key}error_sem"] = rms(part.tolist())
        return row, alpha

    def _shoot(self, q: Points, p: Points) -> tuple[AlphaPath, tuple[np.ndarray, np.ndarray]]:
        alpha, cloud = jax.device_get(_shoot_alpha(self._H, q, p, np.asarray(self._substeps)))
        if not np.isfinite(alpha).all():
            raise _too_fast(f"The shot of {len(q):,} particles is not finite")
        return alpha, cloud


def safe_momentum_scale(H: KernelHamiltonian, q: Points, p: Points, n: int) -> float:
    """Return a factor of at most 1 for the momenta, with which samples of size n flow alike."""
    some = slice(None, None, math.ceil(len(q) / _CLOUD_SIZE))
    noise = float(_particle_noise(H, q[some], p[some])) / n**0.5
    return min(1.0, _MOST_NOISE * float(kernels.length_of(H.kernel, jnp.asarray(q))) / (noise or 1))


def _enough_substeps(H: KernelHamiltonian, q: Points, p: Points) -> int:
    coarse = np.asarray(_shoot_alpha(H, q, p, np.asarray(_SUBSTEPS[0]))[0])
    for substeps in _SUBSTEPS:
        fine = np.asarray(_shoot_alpha(H, q, p, np.asarray(2 * substeps))[0])
        if np.linalg.norm(fine - coarse) <= _STEP_ERROR * np.linalg.norm(fine) < np.inf:
            return substeps
        coarse = fine
    raise _too_fast(f"{_SUBSTEPS[-1] * (len(TIMES) - 1)} steps cannot follow the forward flow")


def _too_fast(what: str) -> SolveError:
    return SolveError(
        f"{what}. Use smaller momenta, as with {option('momentum_scale', 0.1)}, and a smooth "
        "kernel whose box, if it has one, holds the whole path."
    )


@eqx.filter_jit
def _shoot_alpha(
    H: KernelHamiltonian, q: Points, p: Points, substeps: np.ndarray
) -> tuple[Array, _State]:
    """Return α at `TIMES`, and the (q, p̄) of up to `_CLOUD_SIZE` particles at those times.

    The other particles are never held at two times, which bounds the memory.
    """
    space, stride = kernels.feature_space(H.kernel), math.ceil(len(q) / _CLOUD_SIZE)
    assert space is not None

    def step(_: Array, state: _State) -> _State:
        path = shoot(H, *state, t1=TIMES[1] / substeps, steps=1, save="end", throw=False)
        return path.q[-1], path.p[-1]

    def advance(state: _State, steps: Array) -> tuple[_State, tuple[Array, _State]]:
        q, p = lax.fori_loop(0, steps, step, state)
        return (q, p), (space.project(q, p) / len(q), (q[::stride], p[::stride]))

    return lax.scan(advance, (jnp.asarray(q), jnp.asarray(p)), substeps * (TIMES > 0))[1]


@eqx.filter_jit
def _particle_noise(H: KernelHamiltonian, q: Points, p: Points) -> Float[Array, ""]:
    """Return the RMS size of one particle's term in α."""
    sums = kernels.sums_of(H.kernel)
    return lax.map(lambda y: sums.energy(y[0][None], y[1][None]), (q, p)).mean() ** 0.5


def swirl() -> tuple[KernelHamiltonian, Points, Landmarks]:
    """Return the example: 8,192 points in a square, with noisy targets from a tanh flow."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, size=(8192, 2))
    H = KernelHamiltonian(kernels.Activation("tanh"), mean_field=True)
    end = shoot(H, x, 3 * np.tanh(x[:, ::-1]) * [-1, 1], steps=2 * _STEPS, save="end").q[-1]
    targets = np.asarray(end) + 0.03 * rng.normal(size=x.shape)
    return H, x, Landmarks(targets, weights=np.full(len(x), 1 / len(x)))


class TrainedLimit:
    """A population's fit. Each sample is trained from its weights, to stay on the same branch.

    Attributes:
        momenta: The population's momenta p̄ at t = 0.
        summary: The fit's `objective` and `energy`, and whether it has `converged`.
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

    def compare(self, samples: Iterable[Indices]) -> Row:
        """Train on each sample. Return the error in α, and how many failed fits are left out."""
        squares = [self._squared_error(indices) for indices in samples]
        error, sem = rms([square for square in squares if square is not None])
        return {
            "trained_error": error,
            "trained_error_sem": sem,
            "unconverged": squares.count(None),
        }

    def _squared_error(self, indices: Indices) -> float | None:
        """Return ∫‖α_N − α‖² dt after training on these points, or None if the fit fails."""
        x, loss = self._x[indices], loss_of_sample(self._loss, indices)
        flow = ControlledFlow(self._H, x, degree=_DEGREE, steps=_STEPS, alpha=self._alpha)
        try:
            result = quiet_fit(flow, loss, nu=self._nu, tol=_TOL, max_evaluations=500)
        except SolveError:
            return None
        if not result.converged:
            return None
        return float(np.sum((np.asarray(result.flow.alpha) - self._alpha) ** 2))


def loss_of_sample(loss: MeanLoss, indices: Indices) -> MeanLoss:
    """Return the loss of the points with these indices, each with its own target and weight."""
    if isinstance(loss, Landmarks):
        share = len(indices) / len(loss.target)
        rows = np.asarray(loss.target)[indices], np.asarray(loss.weights)[indices] / share
        return eqx.tree_at(lambda loss: (loss.target, loss.weights), loss, rows)
    own = np.asarray(loss.targets)[indices], loss.nugget * (len(indices) / len(loss.targets))
    sample = eqx.tree_at(lambda loss: (loss.targets, loss.nugget), loss, own)
    if loss.weights is None:
        return sample
    return eqx.tree_at(lambda loss: loss.weights, sample, np.asarray(loss.weights)[indices])
