"""The forward flow of the mean field: a population's shot, and its samples' errors against it."""

import math
from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from .. import kernels
from .._base.errors import SolveError
from .._base.spelling import option
from .._hamiltonians import KernelHamiltonian
from .._integration import shoot
from ._learning import Points, rms
from ._types import Row

Alpha = Float[np.ndarray, "times d features"]
_State = tuple[Array, Array]

TIMES = np.linspace(0, 1, 21)
_CLOUD = 2000  # particles that are kept for the picture
_SUBSTEPS = (1, 2, 4, 8, 16, 32)  # of RK4 between two of the times
_STEP_ERROR = 1e-3  # the share of ‖α‖ by which halving the steps may change α
_NOISE = 0.5  # kernel lengths, up to which the smallest samples may differ in α(0)


class Population:
    """The shot of so many particles that it stands for the limit.

    Attributes:
        alpha: α at `TIMES`.
        shown: Which of the particles are in `cloud`.
        cloud: `t`, and `q` and `p` of those particles at the start, the middle and the end.
    """

    def __init__(self, H: KernelHamiltonian, q: Points, p: Points) -> None:
        self._H = H
        self.shown = slice(None, None, math.ceil(len(q) / _CLOUD))
        self._substeps = _enough_substeps(H, q, p)
        self.alpha, (q, p) = self._shoot(q, p)
        kept = slice(None, None, len(TIMES) // 2)
        self.cloud = {"q": q[kept], "p": p[kept], "t": TIMES[kept]}

    @property
    def alpha_norm(self) -> float:
        """‖α‖, which the flow conserves."""
        return float(np.linalg.norm(self.alpha[0]))

    @property
    def movement(self) -> float | None:
        """The RMS way from the start to the end, over the cloud's RMS radius at the start."""
        start, _, end = self.cloud["q"]
        radius = np.linalg.norm(start - start.mean(axis=0))
        return float(np.linalg.norm(end - start) / radius) if radius else None

    def compare(self, samples: Iterable[tuple[Points, Points]]) -> tuple[Row, Alpha]:
        """The samples' errors in α over all times and at either end; and the last one's α."""
        squares = []
        for q, p in samples:
            alpha = self._shoot(q, p)[0]
            squares.append(((alpha - self.alpha) ** 2).reshape(len(TIMES), -1).sum(axis=1))
        each, row = np.array(squares), {}
        for key, part in [("", each.mean(axis=1)), ("start_", each[:, 0]), ("end_", each[:, -1])]:
            row[f"{key}error"], row[f"{key}error_sem"] = rms(part.tolist())
        return row, alpha

    def _shoot(self, q: Points, p: Points) -> tuple[Alpha, tuple[np.ndarray, np.ndarray]]:
        alpha, cloud = jax.device_get(_run(self._H, q, p, np.asarray(self._substeps)))
        if not np.isfinite(alpha).all():
            raise _too_fast(f"The shot of {len(q):,} particles is not finite")
        return alpha, cloud


def tame_scale(H: KernelHamiltonian, q: Points, p: Points, n: int) -> float:
    """A factor for the momenta, at most 1, at which samples of n have flows of one kind."""
    some = slice(None, None, math.ceil(len(q) / _CLOUD))
    noise = float(_noise(H, q[some], p[some])) / n**0.5
    return min(1.0, _NOISE * float(kernels.length_of(H.kernel, jnp.asarray(q))) / (noise or 1))


def _enough_substeps(H: KernelHamiltonian, q: Points, p: Points) -> int:
    coarse = np.asarray(_run(H, q, p, np.asarray(_SUBSTEPS[0]))[0])
    for substeps in _SUBSTEPS:
        fine = np.asarray(_run(H, q, p, np.asarray(2 * substeps))[0])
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
def _run(H: KernelHamiltonian, q: Points, p: Points, substeps: np.ndarray) -> tuple[Array, _State]:
    """α at `TIMES`, and up to `_CLOUD` particles then. The rest are never held at two times."""
    space, stride = kernels.feature_space(H.kernel), math.ceil(len(q) / _CLOUD)
    assert space is not None

    def step(_: Array, state: _State) -> _State:
        path = shoot(H, *state, t1=TIMES[1] / substeps, steps=1, save="end", throw=False)
        return path.q[-1], path.p[-1]

    def advance(state: _State, steps: Array) -> tuple[_State, tuple[Array, _State]]:
        q, p = lax.fori_loop(0, steps, step, state)
        return (q, p), (space.project(q, p) / len(q), (q[::stride], p[::stride]))

    return lax.scan(advance, (jnp.asarray(q), jnp.asarray(p)), substeps * (TIMES > 0))[1]


@eqx.filter_jit
def _noise(H: KernelHamiltonian, q: Points, p: Points) -> Float[Array, ""]:
    """The RMS size of one particle's term in α."""
    sums = kernels.sums_of(H.kernel)
    return lax.map(lambda y: sums.energy(y[0][None], y[1][None]), (q, p)).mean() ** 0.5
