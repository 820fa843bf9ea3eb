"""`shoot`: from an initial state to a `Path`."""

import diffrax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from .._base import checks
from .._base.spelling import option
from .._hamiltonians import AbstractHamiltonian, KernelHamiltonian
from ._events import Event
from ._hamiltonian_systems import posed
from ._integrate import MAX_STEPS, integrate
from ._options import SavedTimes
from ._path import Path

_LARGE_DRIFT = 0.01


def shoot(
    H: AbstractHamiltonian,
    q0: PyTree[ArrayLike],
    p0: PyTree[ArrayLike],
    *,
    t0: ArrayLike = 0.0,
    t1: ArrayLike = 1.0,
    steps: int | None = None,
    solver: str | diffrax.AbstractSolver | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save: SavedTimes = "steps",
    carry: ArrayLike | None = None,
    event: Event | None = None,
    adjoint: str | diffrax.AbstractAdjoint | None = None,
    throw: bool = True,
    max_steps: int = MAX_STEPS,
) -> Path:
    """Integrate q̇ = ∂H/∂p, ṗ = −∂H/∂q from (q0, p0) at t0.

    Args:
        H: A `KernelHamiltonian` or a `Hamiltonian`.
        q0: Positions, of shape (N, d) for a kernel. A `Hamiltonian` takes any array or pytree.
        p0: Momenta, of the same shape and structure.
        t0: The start time.
        t1: The end time. It may be the earlier one.
        steps: The number of equal steps, or None for adaptive ones.
        solver: A diffrax solver or a name. The default is RK4 at fixed steps; at adaptive ones it
            is Dopri8, or Tsit5 in float32.
        rtol: The relative error allowed in an adaptive step: 1e-9, or 1e-5 in float32.
        atol: The absolute one, equal to `rtol` by default. For a kernel it is in units of the
            width and of the largest initial momentum, so that the data's scale does not matter.
        save: "steps" (33 equally spaced times when adaptive), "end", or a concrete array of times,
            to which `t0` and `t1` are added.
        carry: Further points, of shape (M, d), which the kernel's velocity field moves.
        event: An `Event`, whose crossings go to `path.events`. A terminal one ends the path.
        adjoint: How to differentiate: "checkpoint" (the default), "continuous", "forward",
            "reversible", or one of diffrax's adjoints. At fixed steps the default has forward
            mode too.
        throw: Whether a failure raises, and a drift of over 1% warns. Under `jit` and `vmap`
            neither can. As with False, a path that has failed then holds NaN, and `ok` is False.
        max_steps: The most adaptive steps to try.

    Raises:
        ValueError: If the input is invalid.
        SolveError: If the flow blows up or runs out of steps, or an implicit step diverges.

    Examples:
        Two particles head for each other. They slow down as they near, and never meet.

        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
        >>> path = hf.shoot(H, [[-1.0], [1.0]], [[2.0], [-2.0]])
        >>> print(path.q[-1].ravel().round(2))
        [-0.09  0.09]
        >>> bool(path.drift < 1e-6)  # H is conserved
        True
    """
    path = integrate(
        *posed(H, q0, p0, t0),
        t0=t0,
        t1=t1,
        steps=steps,
        solver=solver,
        rtol=rtol,
        atol=atol,
        save=save,
        carry=carry,
        event=event,
        adjoint=adjoint,
        throw=throw,
        max_steps=max_steps,
    )
    if throw and checks.concrete(path.ok) is not None:
        _warn_of_drift(path, steps, "geodesic" if isinstance(H, KernelHamiltonian) else "flow")
    return path


def _warn_of_drift(path: Path, steps: int | None, what: str) -> None:
    drift = checks.concrete(path.drift)
    if drift is None or not drift > _LARGE_DRIFT:
        return
    remedy = f"Take more {option('steps')}, or leave them out"
    if steps is None:
        remedy = f"Give a smaller {option('rtol')}"
    if path._work is not None:
        remedy += ". If H jumps at some time, that counts as drift: end there, and shoot again"
    checks.warn(f"H drifts by {drift:.1%}, so this is not the true {what}. {remedy}.")
