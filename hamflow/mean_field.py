"""The mean field: particles that feel a given α(t), and the transport equation that they solve.

The system itself is `hf.shoot(hf.KernelHamiltonian(kernel, mean_field=True), q0, p0)`, for samples
(q0, p̄0) of any distribution. Its `alpha` is α(t).
"""

from collections.abc import Callable
from typing import Unpack, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from . import kernels
from ._base import checks
from ._base.types import Alpha, Scalar
from ._hamiltonians import KernelHamiltonian
from ._integration import (
    Frame,
    Observation,
    ParticleSystem,
    Path,
    ShotOptions,
    State,
    System,
    integrate,
    system_of,
)

__all__ = ["density", "follow", "residual"]

AlphaInTime = Callable[[Scalar], Alpha]


def follow(
    H: KernelHamiltonian,
    alpha: AlphaInTime | Path,
    q0: ArrayLike,
    p0: ArrayLike,
    **options: Unpack[ShotOptions],
) -> Path:
    """Move test particles, which feel the weights α(t) of a field and do not act on them.

    The particles obey q̇ = α φ(q) and ṗ = −Dφ(q)ᵀαᵀp, where φ is the kernel's feature map.

    Args:
        H: The Hamiltonian of a kernel with features. Its nugget does not affect test particles.
        alpha: A function from the time to an array of the shape (d, features), such as a
            `ControlledFlow`'s `alpha_at`. It may instead be a `Path`, whose α is then interpolated
            to fourth order between its saved times.
        q0: The particles' initial positions.
        p0: The particles' initial momenta. Their equation is linear, so any scale will do.
        **options: The options of `shoot`, such as `t1`, `steps`, `solver` and `save`, except
            `carry`.

    Returns:
        The particles' `Path`. Its `alpha` is the given α, and its `hamiltonian` is ‖α‖²/2.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Activation("tanh"), mean_field=True)
        >>> q0, p0 = np.random.default_rng(0).normal(size=(2, 50, 1))
        >>> crowd = hf.shoot(H, q0, p0)
        >>> one = hf.mean_field.follow(H, crowd, q0[:1], p0[:1])  # goes where its twin goes
        >>> bool(np.allclose(one.q[-1], crowd.q[-1, :1]))
        True
    """
    q, p, _ = system_of(H, "follow").checked_start(q0, p0, None)
    features = kernels.feature_count(H.kernel, q) if isinstance(H, KernelHamiltonian) else None
    if features is None:
        raise ValueError(
            "follow needs a kernel with features, since only those have an α. For any other, "
            "hf.shoot(..., carry=points) moves passive points."
        )
    if isinstance(alpha, Path):
        options = {"t1": alpha.t[-1], **options}
        alpha = _interpolated(alpha, options["t1"])
    if not callable(alpha) or "carry" in options:
        raise ValueError("Give alpha as a function of the time or as a path, and no carry.")
    if not isinstance(alpha, eqx.Module):
        alpha = jax.tree_util.Partial(alpha)
    shape = eqx.filter_eval_shape(lambda: jnp.asarray(alpha(jnp.zeros((), q.dtype)))).shape
    if shape != (q.shape[-1], features):
        raise ValueError(f"alpha(t) must have the shape {(q.shape[-1], features)}, not {shape}.")
    return integrate(_TestParticles(H, alpha), q, p, **options)


def density(
    H: KernelHamiltonian,
    alpha: AlphaInTime | Path,
    start: Callable[[Array, Array], ArrayLike],
    q: ArrayLike,
    p: ArrayLike,
    *,
    t: ArrayLike = 1.0,
) -> Array:
    """Find the density of the mean field at the time t, at each of the states (q, p̄).

    The flow keeps volume in (q, p̄), so the density is constant along the path of a test particle.
    Each state is therefore followed back to t = 0, where the density is known.

    Args:
        H: The Hamiltonian of a kernel with features.
        alpha: The weights α(t), as for `follow`. The shot of a large sample gives them.
        start: The density at t = 0, as a function of one particle's q and p̄.
        q: The positions, of the shape (M, d).
        p: The momenta p̄, likewise.
        t: The time.

    Examples:
        The field q̇ = q stretches positions by e, and shrinks momenta by as much.

        >>> H, e = hf.KernelHamiltonian(hf.kernels.Linear()), np.e
        >>> alpha, start = lambda t: np.eye(1), lambda q, p: q + p
        >>> found = hf.mean_field.density(H, alpha, start, [[e]], [[1 / e]])
        >>> print(found.round(4))
        [2.]
    """
    checks.require_arguments("start", start, ("q", "p"))
    if isinstance(alpha, Path):
        alpha = _interpolated(alpha, t)
    if not callable(alpha):
        raise ValueError("Give alpha as a function of the time or as a path.")
    weights = alpha if isinstance(alpha, eqx.Module) else jax.tree_util.Partial(alpha)
    back = follow(H, jax.tree_util.Partial(_rewound, weights, jnp.asarray(t)), q, p, save="end")
    return jax.vmap(lambda q, p: jnp.reshape(start(q, p), ()))(back.q[-1], back.p[-1])


def _rewound(alpha: AlphaInTime, t: Scalar, s: Scalar) -> Alpha:
    """The weights that take particles from the time t back to 0, as s goes from 0 to 1."""
    end = t.astype(s.dtype)
    return -end * jnp.asarray(alpha(end * (1 - s)), s.dtype)


def residual(H: KernelHamiltonian, path: Path, test: Callable[[Array, Array], ArrayLike]) -> Array:
    """Measure how far a path's empirical measure μ is from solving the transport equation.

    For a test function f, the residual at each saved time t is

        ∫ f dμ(t) − ∫ f dμ(0) − ∫₀ᵗ ∫ ∇f·(q̇, ṗ) dμ ds,

    where (q̇, ṗ) is the field that μ itself generates. For a shot, this is the error of
    integration. For N test particles under the limit's α, it falls like N^−½.

    Args:
        H: The Hamiltonian of the transport equation. It may have any kernel.
        path: A path with four or more saved times, over which the integral is taken to fourth
            order.
        test: The test function f(q, p): a smooth function of one particle that returns a number or
            an array.
    """
    _require_times(path, path.p, "momenta")
    system = system_of(H, "residual")
    system.checked_start(path.q[0], path.p[0], None)
    return _residual(system, path, test)


@final
class _TestParticles(System):
    H: KernelHamiltonian
    alpha: AlphaInTime

    def field(self, t: Scalar, y: State) -> State:
        q, p, _ = y
        space, alpha = kernels.feature_space(self.H.kernel), jnp.asarray(self.alpha(t), q.dtype)
        assert space is not None
        v, pullback = jax.vjp(lambda q: space.evaluate(alpha, q), q)
        return v, -pullback(p)[0], None

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        alpha = jnp.asarray(self.alpha(t), q.dtype)
        return Observation(jnp.sum(alpha**2) / 2, alpha)

    def frame(self, q: Array, p: Array) -> Frame:
        length, momentum, _ = ParticleSystem(self.H).frame(q, p)
        return Frame(length, momentum)  # α is given about the true origin


class _Cubic(eqx.Module):
    """The cubic through the four saved times around t."""

    times: Array
    values: Array

    def __call__(self, t: Array) -> Array:
        k = jnp.sum(jnp.abs(self.times[2:-2]) <= jnp.abs(t))
        near, values = (lax.dynamic_slice_in_dim(x, k, 4) for x in (self.times, self.values))
        same = np.eye(4, dtype=bool)
        ratios = (t - near[None]) / jnp.where(same, 1, near[:, None] - near[None])
        weights = jnp.prod(jnp.where(same, 1, ratios), axis=1)
        return jnp.sum(checks.along(weights, values) * values, axis=0)


def _require_times(path: Path, values: Array | None, what: str) -> None:
    if values is None or np.ndim(path.t) != 1 or len(values) != len(path.t):
        raise ValueError(f"Give one path of a continuous flow, with {what} at each time.")
    if len(path.t) < 4:
        raise ValueError(f"The path has {len(path.t)} saved times. Save four or more.")


def _interpolated(path: Path, t1: ArrayLike) -> AlphaInTime:
    _require_times(path, path.alpha, "α")
    assert path.alpha is not None
    end, wanted = checks.concrete(path.t[-1]), checks.concrete(t1)
    if end is not None and wanted is not None and not (end and 0 <= wanted / end <= 1):
        raise ValueError(f"The path ends at t = {end}, so it has no α at t1 = {wanted}.")
    return _Cubic(path.t, path.alpha)


@eqx.filter_jit
def _residual(system: System, path: Path, test: Callable[..., ArrayLike]) -> Array:
    system, t = checks.cast(system, path.q.dtype), path.t

    def mean(q: Array, p: Array) -> Array:
        return jnp.mean(jax.vmap(lambda q, p: jnp.asarray(test(q, p), t.dtype))(q, p), axis=0)

    means, rates = lax.map(
        lambda y: jax.jvp(mean, y, system.field(t[0], (y[0], y[1], None))[:2]), (path.q, path.p)
    )
    # Over each interval, integrate the cubic through the four nearest times.
    near = np.clip(np.arange(len(t) - 1) - 1, 0, len(t) - 4)[:, None] + np.arange(4)[None]
    nodes = (t[near] - t[:-1, None]) / jnp.diff(t)[:, None]
    powers = jnp.stack([nodes**k for k in range(4)], axis=1)
    moments = jnp.diff(t)[:, None] / jnp.arange(1, 5, dtype=t.dtype)[None]
    weights = jnp.linalg.solve(powers, moments[..., None])[..., 0]
    gains = jnp.sum(checks.along(weights, rates[near]) * rates[near], axis=1)
    return means - means[:1] - jnp.concatenate([jnp.zeros_like(gains[:1]), gains.cumsum(axis=0)])
