"""Parallel transport of momenta along a geodesic."""

from typing import Literal, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, PyTree

from .. import solvers
from .._base import checks
from .._base.precision import in_float64
from .._base.spelling import option
from .._base.types import Points, Scalar, Vectors
from .._hamiltonians import AbstractHamiltonian
from .._integration import Frame, Observation, Sites, State, System, integrate
from ..geometry import cometric, mean_field_scale, quadratic, times

_RIDGES = {32: 1e-4, 64: 1e-7}  # by the bits of a float; in float64, under 1e-8 costs many steps
_REFINEMENTS = 2  # of the regularised solve; `_solved` gives their effect
_W_SHARE = 2.0**-10  # the size of w beside p in the solver's state; `_stacked` gives the reason
_LARGE_DRIFT = 0.01  # the invariants are squares, so this can mean velocities that are off by 10%
_OWN_TOLERANCES = {32: 1e-6, 64: 1e-12}  # the default rtol for a user's own H, which is cheap


@final
class TransportPath(eqx.Module):
    """A geodesic and the momenta that it transports, as `transport` returns them.

    The first axis of every array but `ok` is time.

    Attributes:
        t: The saved times.
        q: The positions.
        p: The geodesic's own momenta.
        w: The transported momenta.
        carried: The positions of the points that were given as `carry`, or None.
        hamiltonian: H(q, p) at each time.
        invariants: wᵀKw and wᵀKp at each time, where K is the kernel's matrix at q. Exact transport
            keeps both constant.
        ok: Whether the flow reached its end. If it did not, everything is NaN from the time at
            which it failed.
    """

    t: Float[Array, " times"]
    q: Float[Array, "times n *point"]
    p: Float[Array, "times n *point"]
    w: Float[Array, "times n *point"]
    carried: Float[Array, "times m *point"] | None
    hamiltonian: Float[Array, " times"]
    invariants: Float[Array, "times 2"]
    ok: Bool[Array, ""]

    @property
    def drift(self) -> Array:
        """The largest relative change of wᵀKw, wᵀKp or pᵀKp, which exact transport keeps.

        The change of aᵀKb is divided by the initial ‖a‖ ‖b‖, where ‖a‖² = aᵀKa.
        """
        return _drift(self.invariants, self.hamiltonian)


@in_float64("q0", "p0", "w0", "carry")
def transport(
    H: AbstractHamiltonian,
    q0: PyTree[ArrayLike],
    p0: PyTree[ArrayLike],
    w0: PyTree[ArrayLike],
    *,
    t1: ArrayLike = 1.0,
    ridge: ArrayLike | None = None,
    steps: int | None = None,
    solver: str | diffrax.AbstractSolver | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save: Literal["steps", "end"] | ArrayLike = "steps",
    carry: ArrayLike | None = None,
    adjoint: str | diffrax.AbstractAdjoint | None = None,
    throw: bool = True,
    max_steps: int = 100_000,
) -> TransportPath:
    """Transport the momenta w0 in parallel along the geodesic that starts at (q0, p0).

    Suppose that p0 takes one subject to another, and that w0 is a change of the first subject, such
    as growth. Then the final w is the same change of the second subject. The flow
    `GeodesicFlow(H, path.q[-1], momenta=path.w[-1])` applies it.

    With the matrix K(q) and the velocities v = Kp and u = Kw, the momenta w follow

        ẇ = ½ K⁻¹[(D_u K) p − (D_v K) w] − ½ ∂(pᵀKw)/∂q,

    where D_u K is the derivative of K along u. Each evaluation solves with K, which takes N³
    operations. Where points lie much closer than the kernel's width, K is nearly singular, so its
    eigenvalues below `ridge` are smoothly left out of that solve. `path.drift` shows the error that
    this and the solver's steps have caused.

    Args:
        H: A `KernelHamiltonian`, or a `Hamiltonian` that is quadratic in p: H = ½ pᵀK(q)p.
        q0: The initial positions, of shape (N, d) for a kernel.
        p0: The geodesic's initial momenta, of the same shape.
        w0: The momenta to transport, of the same shape. If H has a mean field, they are scaled as
            p0 is.
        t1: The end time, which may be negative.
        ridge: The eigenvalue below which K is not inverted, as a fraction of K's Frobenius norm.
            The default is 1e-7, or 1e-4 in float32. Only a kernel uses it.
        steps: The number of equal steps. By default the steps are adaptive.
        solver: A Runge–Kutta solver or its name, as for `shoot`. The equation of w is not
            Hamiltonian, so symplectic solvers are refused.
        rtol: The relative tolerance of adaptive steps, as for a kernel in `shoot`. For a
            `Hamiltonian` the default is 1e-12, or 1e-6 in float32.
        atol: Their absolute tolerance, as for `shoot`.
        save: The times to keep: "steps", "end" or an array of times, as for `shoot`.
        carry: Further points, of shape (M, d), which the geodesic's velocity field moves.
        adjoint: How gradients are computed, as for `shoot`.
        throw: Whether a failure raises an error, and a drift of over 1% gives a warning. Under
            `jit` and `vmap` neither can happen, so check `path.ok` and `path.drift`.
        max_steps: The most adaptive steps to take before giving up.

    Returns:
        The geodesic and the transported momenta at the saved times.

    Raises:
        ValueError: If the input is invalid.
        SolveError: If the flow blows up or runs out of steps.

    Examples:
        Two points move apart. The momenta that shift them both must grow to keep their length.

        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
        >>> path = hf.transport(H, [[-0.5], [0.5]], [[-1.0], [1.0]], [[1.0], [1.0]])
        >>> print(path.w[-1].ravel().round(2))
        [1.19 1.19]
        >>> bool(path.drift < 1e-6)
        True
    """
    system, q, (p, w), is_valid = quadratic("transport", H, q0=q0, p0=p0, w0=w0)
    q, p, z = system.checked_start(q, p, carry)
    w = checks.nan_unless(is_valid, w.astype(q.dtype))
    if solver is not None and isinstance(solvers.resolve(solver), solvers.AbstractGeometricSolver):
        raise ValueError(
            "The equation of transport is not Hamiltonian, as a symplectic solver needs. Give a "
            f"Runge–Kutta solver, such as {option('solver', 'rk4')}."
        )
    ridge = _RIDGES[jnp.finfo(q.dtype).bits] if ridge is None else ridge
    if system.is_users_own and steps is None and rtol is None and atol is None:
        rtol = _OWN_TOLERANCES[jnp.finfo(q.dtype).bits]
    both, factor = _stacked(p, w, 1.0 if system.is_users_own else _W_SHARE)
    path = integrate(
        _TransportSystem(system, checks.positive(option("ridge"), ridge)),
        q,
        both,
        t1=t1,
        steps=steps,
        solver=solver,
        rtol=rtol,
        atol=atol,
        save=save,
        carry=z,
        adjoint=adjoint,
        throw=throw,
        max_steps=max_steps,
    )
    ps, ws, invariants = _unstacked(system, path.q, path.p, factor)
    qs, ps, ws = map(system.setting.coordinates.tree, (path.q, ps, ws))
    found = TransportPath(path.t, qs, ps, ws, path.carried, path.hamiltonian, invariants, path.ok)
    if throw and checks.concrete(path.ok) is not None:
        _warn_of_drift(found, steps)
    return found


@final
class _TransportSystem(System):
    """The geodesic's equations, with the equation of w that `transport` gives.

    The momenta of the state are p and w, stacked along a new first axis.
    """

    geodesic: System
    ridge: Scalar

    def field(self, t: Scalar, y: State) -> State:
        q, (p, w), z = y
        dq, dp, dz = self.geodesic.field(t, (q, p, z))
        return dq, jnp.stack([dp, jax.checkpoint(lambda *x: self._rate_of_w(*x))(q, p, w)]), dz

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        return Observation(self.geodesic.observe(t, q, p[0]).hamiltonian)

    def frame(self, q: Array, p: Array) -> Frame:
        if not self.geodesic.is_users_own:
            return self.geodesic.frame(q, p)
        sizes = jnp.abs(q) + jnp.abs(times(cometric(self.geodesic, q), p[0])), jnp.abs(p)
        return Frame(*(lax.stop_gradient(jnp.where(x.any(), x.max(), 1)) for x in sizes))

    def sites(self, y: State) -> list[Sites]:
        return self.geodesic.sites(y)

    @property
    def remedy(self) -> str:
        if self.geodesic.is_users_own:
            return self.geodesic.remedy
        return f"use a larger {option('ridge')}, smaller momenta or a nugget"

    def warn_before_run(self) -> None:
        self.geodesic.warn_before_run()

    def _rate_of_w(self, q: Points, p: Vectors, w: Vectors) -> Vectors:
        """ẇ, with every term from one dense K, since K⁻¹ would magnify any error of the sums."""

        def velocities(q: Points) -> tuple[tuple[Vectors, Vectors], Array]:
            K = cometric(self.geodesic, q)
            return (times(K, p), times(K, w)), K

        (v, u), along, K = jax.linearize(velocities, q, has_aux=True)
        (force,) = jax.linear_transpose(lambda dq: along(dq)[0], q)(w)
        bend = along(u)[0] - along(v)[1]
        if self.geodesic.is_users_own:  # whose K is not near singular, but may be indefinite
            return (jnp.linalg.solve(K, bend.ravel()).reshape(w.shape) - force) / 2
        return (_solved(K, bend, self.ridge) - force) / 2


def _solved(K: Array, velocities: Vectors, ridge: Scalar) -> Vectors:
    """K⁻¹ times the velocities, by iterated Tikhonov regularisation, which is smooth in K.

    With ε = `ridge` ‖K‖ and two refinements, the part along an eigenvalue λ has the relative error
    (ε/(λ + ε))³.
    """
    size = jnp.linalg.norm(K)
    shifted = K + ridge * size * jnp.eye(len(K), dtype=K.dtype)
    factor = jax.scipy.linalg.cho_factor(shifted, lower=True)
    step = jax.scipy.linalg.cho_solve(factor, velocities.reshape(len(K), -1))
    total = step
    for _ in range(_REFINEMENTS):
        step = jax.scipy.linalg.cho_solve(factor, ridge * size * step)
        total += step
    return total.reshape(velocities.shape)


@jax.jit
def _stacked(p: Vectors, w: Vectors, share: float) -> tuple[Array, Scalar]:
    """Stack p with a multiple of w, and return the stack and the factor by which w was scaled.

    The equation is linear in w, and the scaling makes adaptive steps independent of w's size. For a
    kernel the `share` of p's size is small, so that the geodesic decides the steps. Otherwise they
    would shrink to follow the round-off that K⁻¹ puts into directions which move nothing.
    """
    size_p, size_w = (lax.stop_gradient(jnp.max(jnp.abs(x))) for x in (p, w))
    factor = jnp.where((size_p > 0) & (size_w > 0), share * size_p / size_w, 1)
    return jnp.stack([p, factor * w]), factor


@eqx.filter_jit
def _unstacked(system: System, q: Array, both: Array, factor: Scalar) -> tuple[Array, Array, Array]:
    """Undo `_stacked` at each saved time, and return p, w and the invariants."""
    system = checks.cast(system, q.dtype)

    def invariants(state: tuple[Points, Vectors, Vectors]) -> Array:
        q, p, w = state
        u = times(cometric(system, q), w) / mean_field_scale(system, q)
        return jnp.stack([jnp.sum(u * w), jnp.sum(u * p)])

    p, w = both[:, 0], both[:, 1] / factor
    return p, w, lax.map(invariants, (q, p, w))


@jax.jit
def _drift(invariants: Array, hamiltonian: Array) -> Array:
    kept = jnp.concatenate([invariants, 2 * hamiltonian[..., None]], axis=-1)
    w, p = (jnp.sqrt(jnp.abs(kept[..., :1, k])) for k in (0, 2))
    sizes = jnp.stack([w * w, w * p, p * p], axis=-1)
    changes = jnp.abs(kept - kept[..., :1, :]) / jnp.where(sizes > 0, sizes, 1)
    return jnp.max(changes, axis=(-2, -1))


def _warn_of_drift(path: TransportPath, steps: int | None) -> None:
    drift = checks.concrete(path.drift)
    if drift is None or not drift > _LARGE_DRIFT:
        return
    remedy = f"Use fewer control points, a {option('nugget')}, or a smaller {option('ridge')}"
    if steps is not None:
        remedy += f"; or take more {option('steps')}"
    checks.warn(
        f"The lengths of the momenta, or their angle, drift by {drift:.1%}, so this is not the "
        f"true transport. {remedy}."
    )
