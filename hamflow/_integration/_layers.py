"""`shoot_layers`: the discrete Hamiltonian system that a residual network's minima obey."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .._base import checks
from .._base.errors import SolveError
from .._base.precision import in_float64
from .._base.spelling import option
from .._hamiltonians import AbstractHamiltonian, KernelHamiltonian
from ..solvers import fixed_point
from . import _diagnosis, folds
from ._path import Outcome, Path, Status, require_room
from ._systems import ParticleSystem, State, System, system_of
from .drivers import is_finite, jitted_field

_MOST_ITERATIONS = 1000  # Layers are long steps, so their iteration can be slow and still converge.


@in_float64("q0", "p0", "carry")
def shoot_layers(
    H: AbstractHamiltonian,
    q0: ArrayLike,
    p0: ArrayLike,
    *,
    layers: int = 8,
    carry: ArrayLike | None = None,
    throw: bool = True,
) -> Path:
    """Run the L layers of a residual network from their first positions and momenta.

    With dt = 1/L, the layers of a network that minimises its objective obey

        q^{s+1} = q^s + dt ∂H/∂p(q^s, p^s)                s = 1..L
        p^{s+1} = p^s − dt ∂H/∂q(q^{s+1}, p^{s+1})        s = 1..L−1

    The second equation is implicit, and can have several roots. This function takes the root that
    fixed-point iteration reaches from p^s. It warns if a layer folds space at a particle, which
    means that the layer's Jacobian determinant there is not positive.

    Args:
        H: A `KernelHamiltonian`, or a `Hamiltonian` that does not depend on time.
        q0: The positions that enter the first layer.
        p0: The momenta of the first layer.
        layers: The number of layers, L.
        carry: Further points, which each layer moves.
        throw: Whether a failure raises an error and a fold gives a warning. Under `jit` and `vmap`
            neither is possible. There, as with False, a failed path holds NaN and its `ok` is
            False.

    Returns:
        A `Path` with L + 1 entries in `t`, `q` and `carried`, and one for each layer in `p`,
        `hamiltonian` and `alpha`.

    Raises:
        SolveError: If the iteration diverges or the state overflows.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
        >>> path = hf.shoot_layers(H, [[0.0]], [[1.0]], layers=4)
        >>> print(path.q.ravel())  # a lone particle keeps its speed
        [0.   0.25 0.5  0.75 1.  ]
    """
    system = system_of(H, "shoot_layers")
    start = system.checked_start(q0, p0, carry)
    layers = checks.count("layers", layers)
    require_room(start, layers, f"A path of {layers:,} layers", f"Take fewer {option('layers')}.")
    system.warn_before_run()
    path = _run_layers(system, start, layers)
    ok = checks.concrete(path.ok) if throw else None
    if ok is not None and not ok:
        _diagnosis.refuse_faulty_input(system, path._outcome.status, start)
        system.diagnose(start, lambda system, start: _run_layers(system, start, layers))
        status, _, layer, *_ = path._outcome
        what = "did not converge" if status == Status.DIVERGED else "overflowed"
        raise SolveError(
            f"The step to layer {int(layer)} of {layers} {what}. Add layers, so that each takes a "
            "shorter step, or use smaller momenta."
        )
    if ok and isinstance(H, KernelHamiltonian):
        known = checks.untraced((H, path.q, path.p))
        assert known is not None
        folds.warn(np.asarray(_determinants(*known)))
    return path


@eqx.filter_jit
def _run_layers(system: System, start: State, layers: int) -> Path:
    q0, p0, z0 = start
    system, dt = checks.cast(system, q0.dtype), 1 / layers
    field, t = jitted_field(system), jnp.zeros((), q0.dtype)  # the field is the same at all times

    def advance(q: Array, p: Array, z: Array | None) -> tuple[Array, Array | None]:
        dq, _, dz = field(t, (q, p, z))
        return jax.tree.map(lambda x, dx: x + dt * dx, (q, z), (dq, dz))

    def layer(state: State, _: None) -> tuple[State, State]:
        q, p, z = state
        change = fixed_point(
            lambda change: dt * field(t, (q, p + change, None))[1],
            jnp.zeros_like(p),
            lambda change: p + change,
            most=_MOST_ITERATIONS,
        )[0]
        q, z = advance(q, p + change, z)
        return (q, p + change, z), (q, p + change, z)

    q1, z1 = advance(q0, p0, z0)
    _, later = lax.scan(layer, (q1, p0, z1), length=layers - 1)
    q, p, z = jax.tree.map(_prepend, (q1, p0, z1), later)
    energy, alpha = lax.map(lambda y: system.observe(t, *y), (_prepend(q0, q[:-1]), p))

    # The number of layers before the first whose state or H is not finite.
    good = jnp.cumprod(jax.vmap(is_finite)((q, p, z)) & jnp.isfinite(energy)).sum()
    diverged = jnp.isnan(p[jnp.minimum(good, layers - 1)]).any()
    failure = jnp.where(diverged, int(Status.DIVERGED), int(Status.BLEW_UP))
    has_underflowed = _diagnosis.has_underflowed(system.frame(q0, p0), q0, q[-1])
    good, failure = (
        jnp.where(has_underflowed, 0, good),
        jnp.where(has_underflowed, int(Status.UNDERFLOW), failure),
    )
    q, z = jax.tree.map(lambda x: checks.nan_unless(jnp.arange(layers) < good, x), (q, z))
    return Path(
        t=jnp.arange(layers + 1, dtype=q0.dtype) / layers,
        q=_prepend(q0, q),
        p=p,
        hamiltonian=energy,
        carried=jax.tree.map(_prepend, z0, z),
        alpha=alpha,
        ok=good == layers,
        _outcome=Outcome(jnp.where(good == layers, 0, failure), good / layers, good + 1),
    )


def _prepend(first: Array, rest: Array) -> Array:
    return jnp.concatenate([first[None], rest])


@eqx.filter_jit
def _determinants(H: KernelHamiltonian, q: Array, p: Array) -> Array:
    """Return det(I + dt Dv) for each layer, at as many of its particles as is affordable."""
    system, layers = ParticleSystem(checks.cast(H, q.dtype)), len(p)

    def layer(particles: tuple[Array, Array]) -> Array:
        terms = folds.terms_of(system.H.kernel, particles[0])
        probes = folds.affordable(particles[0], layers, terms)
        return folds.determinants(lambda z: z + system.velocity(*particles, z) / layers, probes)

    return lax.map(layer, (q[:-1], p))
