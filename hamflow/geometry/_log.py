"""Log, the inverse of a shot: the momenta that lead from one point to another."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, PyTree

from .._base import checks
from .._base.errors import SolveError
from .._base.precision import in_float64
from .._base.types import Scalar
from .._hamiltonians import AbstractHamiltonian
from .._integration import ParticleSystem, System, integrate
from ._metric import Quadratic, cometric, mean_field_scale, quadratic, times

_TOLERANCES = {32: 1e-5, 64: 1e-11}  # by the bits of a float, relative to the way from q0 to q1
_ACCEPTED = 100  # times the tolerance, since adaptive steps make the end point a little rough
_MOST_STEPS = 2000  # of a trial shot. One that needs more has gone astray.
_MOST_IN_A_CORRECTION = 40  # A kernel's steps are few and dear, and a batch waits for its slowest.
_ROUGHNESS = 1e-4  # The shot of a correction may err by this share of the miss so far.
_MOST_CORRECTIONS = 50
_TOLERATED, _LEAST_SHARE = 1.5, 0.01  # the growth of the miss in a correction, and its least size
_MOST_NEWTON, _MOST_STAGES, _LEAST_STAGE = 7, 300, 1e-5
_NODES, _SLACK = 16, 1.1  # of the quadrature along the straight line, and the room for its error


class Geodesic(NamedTuple):
    """The initial momenta of a geodesic and its length, which mean nothing unless it `is_found`."""

    momenta: Array
    length: Scalar
    is_found: Bool[Array, ""]


@in_float64("q0", "q1")
def log(
    H: AbstractHamiltonian, q0: PyTree[ArrayLike], q1: PyTree[ArrayLike], *, throw: bool = True
) -> PyTree[Array]:
    """Find the momenta at q0 whose geodesic reaches q1 at t = 1.

    The search starts along the straight line between the two, and ends when the shot misses by
    under 1e-9 of the way, or 1e-3 in float32. A geodesic that is longer than that line is refused,
    since it cannot be the shortest. But where several join the points, as on a torus, the one that
    is found need not be the shortest of all.

    It works under `jit`, `vmap` and `grad`. Derivatives come from the implicit function theorem.

    Args:
        H: A `KernelHamiltonian`, or a `Hamiltonian` that is quadratic in p.
        q0: The start.
        q1: The target, of the same shape.
        throw: Whether a failure raises an error. Under `jit` and `vmap` it cannot. There, as with
            False, the result is NaN.

    Raises:
        ValueError: If H is not a metric, or no flow of a kernel can take q0 to q1.
        SolveError: If no geodesic was found.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> q0, q1 = np.array([[0.0], [1.0]]), np.array([[0.0], [2.0]])
        >>> print(hf.shoot(H, q0, hf.geometry.log(H, q0, q1)).q[-1, 1].round(6))
        [2.]
    """
    posed = quadratic("log", H, q0=q0, q1=q1)
    return posed.system.setting.coordinates.tree(_found(posed, throw).momenta)


@in_float64("q0", "q1")
def distance(
    H: AbstractHamiltonian, q0: PyTree[ArrayLike], q1: PyTree[ArrayLike], *, throw: bool = True
) -> Scalar:
    """Find the length √(2H) of the geodesic that `log` finds, with the same arguments and errors.

    Examples:
        >>> H = hf.Hamiltonian(lambda q, p: q[1] ** 2 * (p @ p) / 2)  # the hyperbolic plane
        >>> print(f"{hf.geometry.distance(H, [0.0, 1.0], [0.0, np.e]):.6f}")
        1.000000
    """
    return _found(quadratic("distance", H, q0=q0, q1=q1), throw).length


def _found(posed: Quadratic, throw: bool) -> Geodesic:
    system, q0, (q1,), is_valid = posed
    if throw:
        require_reachable(system, q0, q1, ("q0", "q1"))
    # The search is slow to compile. So it is left out at first, unless the result cannot be seen.
    found = (
        None if checks.is_traced((system, q0, q1, jnp.zeros(()))) else solve(system, q0, q1, False)
    )
    if found is None or not found.is_found:
        found = solve(system, q0, q1, True)
    if throw and (known := checks.concrete(found.is_found)) is not None and not known:
        raise not_found(system, "from q0 to q1")
    is_good = found.is_found & is_valid
    momenta, length = (checks.nan_unless(is_good, x) for x in found[:2])
    return Geodesic(momenta, length, is_good)


def require_reachable(system: System, q0: Array, q1: Array, names: tuple[str, str]) -> None:
    """Refuse landmarks that coincide in only one of the shapes, unless there is a nugget."""
    if not isinstance(system, ParticleSystem):
        return
    if (known := checks.untraced((system.H.nugget, q0, q1))) is None or known[0] > 0:
        return
    groups = [np.unique(q, axis=0, return_index=True, return_inverse=True) for q in known[1:]]
    twins = [first[group.ravel()] for _, first, group in groups]  # the first point at each place
    for k in np.flatnonzero(twins[0] != twins[1])[:1]:
        side = int(twins[1][k] < twins[0][k])
        raise ValueError(
            f"Landmarks {twins[side][k]} and {k} (from 0) coincide in {names[side]} and not in "
            f"{names[1 - side]}, but a flow can neither part nor join two points. Leave one of "
            "them out, or give H a nugget."
        )


def not_found(system: System, between: str) -> SolveError:
    """The error for a search that has failed."""
    cause = (
        "Landmarks may be too close for the kernel's width, or may have to pass each other. Give H "
        "a nugget or a narrower kernel, or match them inexactly with hf.register."
        if isinstance(system, ParticleSystem)
        else "The target may be outside the chart, or near a conjugate point, or the straight line "
        "to it may pass a singularity. Try another chart, or a nearer target."
    )
    return SolveError(f"No geodesic was found {between}. {cause}")


@eqx.filter_jit
def solve(system: System, q0: Array, q1: Array, may_search: bool) -> Geodesic:
    """Solve for the geodesic by corrections, and if it `may_search` by continuation after them.

    The unknown u is K p over the size of q1 − q0, with the mean K of the two ends. For near points
    the miss changes by about as much as u does, so the corrections need no Jacobian.
    """
    system, limits = checks.cast(system, q0.dtype), jnp.finfo(q0.dtype)
    frozen, start, end = checks.without_gradient((system, q0, q1))
    # Coincident landmarks make K singular, and then move as one.
    mean = (cometric(frozen, start) + cometric(frozen, end)) / 2
    inverse = jnp.linalg.pinv(mean, rtol=16 * limits.eps, hermitian=True)
    way, size = jnp.max(jnp.abs(end - start)), jnp.max(jnp.abs(start))
    way = jnp.where(way > 0, way, 1)
    tol = _TOLERANCES[limits.bits]
    enough = tol + 4 * limits.eps * size / way
    longest = _SLACK * _straight_energy(frozen, start, end)

    def miss_of(system: System, q0: Array, q1: Array) -> Callable[..., Array]:
        def miss(u: Array, accuracy: Scalar | float = 0.0, most: int = _MOST_STEPS) -> Array:
            rtol: Any = None if system.is_users_own else jnp.maximum(tol, accuracy)
            p = way * times(inverse, u)
            path = integrate(system, q0, p, rtol=rtol, save="end", throw=False, max_steps=most)
            return (
                system.setting.coordinates.flat(jax.tree.map(lambda x: x[-1], path.q)) - q1
            ) / way

        return miss

    def energy(system: System, q0: Array, u: Array) -> Scalar:
        return 2 * system.observe(jnp.zeros_like(way), q0, way * times(inverse, u)).hamiltonian

    def is_too_long(u: Array) -> Bool[Array, ""]:
        return energy(frozen, start, u) > longest

    def root(*unused: object) -> tuple[Array, Array]:
        miss = miss_of(frozen, start, end)
        most = _MOST_STEPS if system.is_users_own else _MOST_IN_A_CORRECTION
        u, left = _corrected(functools.partial(miss, most=most), (end - start) / way, enough)
        if may_search:
            is_open, line = ~(left <= _ACCEPTED * enough) | is_too_long(u), (end - start) / way
            first = times(mean @ jnp.linalg.pinv(cometric(frozen, start), hermitian=True), line)
            idle = jnp.eye(len(mean), dtype=mean.dtype) - mean @ inverse
            u, left = lax.cond(
                eqxi.unvmap_any(is_open),
                # What K cannot move is held at 0, so that Newton's matrix is regular.
                lambda: _continued(lambda u: miss(u) + times(idle, u), first, line, enough),
                lambda: (u, left),
            )
        return u, left

    u, left = lax.custom_root(miss_of(system, q0, q1), jnp.zeros_like(q0), root, _linear_root, True)
    square = energy(system, q0, u)
    # The root has no derivative at 0, where the distance is least.
    length = jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))
    is_found = (left <= _ACCEPTED * enough) & ~is_too_long(u)
    return Geodesic(way * times(inverse, u), length, is_found)


def _corrected(
    miss: Callable[[Array, Scalar], Array], u: Array, enough: Scalar
) -> tuple[Array, Scalar]:
    """Iterate by Broyden's method while that gains. Return the best u, and its largest miss.

    The inverse Jacobian starts as the identity, and is held as its updates of rank one. At u = 0
    the miss is minus the first u, and so at most 1.
    """

    def correct(state: _Broyden) -> _Broyden:
        def inverse(x: Array, left: Array, right: Array) -> Array:
            return x + jnp.sum(left * jnp.sum(right * x[None], axis=1)[:, None], axis=0)

        step = -state.share * inverse(state.miss, state.left, state.right)
        accuracy = _ROUGHNESS * jnp.max(jnp.abs(state.miss))
        found = miss((state.u + step).reshape(u.shape), accuracy).ravel()
        image = inverse(found - state.miss, state.left, state.right)
        row = inverse(step, state.right, state.left) / jnp.vdot(step, image)
        is_sound = jnp.isfinite(row).all() & jnp.isfinite(found).all()
        left, right = (
            rows.at[state.rounds].set(jnp.where(is_sound, new, 0))
            for rows, new in [(state.left, step - image), (state.right, row)]
        )
        # A step that does much harm is not taken, though it still improves the Jacobian.
        is_taken = jnp.linalg.norm(found) < _TOLERATED * jnp.linalg.norm(state.miss)
        point, found = (
            jnp.where(is_taken, *pair) for pair in [(state.u + step, state.u), (found, state.miss)]
        )
        share = jnp.where(is_taken, jnp.minimum(2 * state.share, 1), state.share / 2)
        return _Broyden(point, found, left, right, share, state.rounds + 1)

    def goes_on(state: _Broyden) -> Array:
        is_open = jnp.max(jnp.abs(state.miss)) > enough
        return is_open & (state.rounds < _MOST_CORRECTIONS) & (state.share > _LEAST_SHARE)

    none = jnp.zeros((_MOST_CORRECTIONS, u.size), u.dtype)
    first = _Broyden(0 * u.ravel(), -u.ravel(), none, none, jnp.ones((), u.dtype), jnp.int32(0))
    last = lax.while_loop(goes_on, correct, first)
    return last.u.reshape(u.shape), jnp.max(jnp.abs(last.miss))


class _Broyden(NamedTuple):
    u: Array
    miss: Array
    left: Array  # The inverse Jacobian is I + leftᵀ right.
    right: Array
    share: Scalar  # of the full step
    rounds: Array


def _continued(
    miss: Callable[[Array], Array], first: Array, way: Array, enough: Scalar
) -> tuple[Array, Scalar]:
    """Move the target out along the straight line, and follow its root by Newton's method.

    `way` is the whole of the line, and `first` is the rate at which the root leaves 0. A stage at
    which Newton's method fails is halved.
    """
    tol: Any = enough**0.5  # which Newton's last step then squares
    newton: optimistix.Newton = optimistix.Newton(rtol=tol, atol=tol)

    def stage(state: _Stage) -> _Stage:
        share = jnp.minimum(state.share + state.size, 1)

        def residuals(u: Array, _: None) -> Array:
            return miss(u) + (1 - share) * way

        guess = state.u + (share - state.share) * state.rate
        found: optimistix.Solution
        found = optimistix.root_find(residuals, newton, guess, max_steps=_MOST_NEWTON, throw=False)
        rate = (found.value - state.u) / (share - state.share)
        # A root far from the guess may be that of another geodesic.
        is_near = optimistix.max_norm(found.value - guess) <= optimistix.max_norm(guess)
        is_good = (found.result == optimistix.RESULTS.successful) & is_near
        onward = _Stage(found.value, rate, share, 2 * (share - state.share), state.rounds + 1)
        again = state._replace(size=(share - state.share) / 3, rounds=state.rounds + 1)
        return jax.tree.map(functools.partial(jnp.where, is_good), onward, again)

    def goes_on(state: _Stage) -> Array:
        return (state.share < 1) & (state.size > _LEAST_STAGE) & (state.rounds < _MOST_STAGES)

    zero = jnp.zeros((), way.dtype)
    last = lax.while_loop(goes_on, stage, _Stage(0 * way, first, zero, zero + 0.5, jnp.int32(0)))
    return last.u, optimistix.max_norm(miss(last.u))


class _Stage(NamedTuple):
    u: Array
    rate: Array  # at which u changes with the share
    share: Scalar  # of the way, up to which the root has been followed
    size: Scalar  # of the next stage
    rounds: Array


def _linear_root(linear: Callable[[Array], Array], right: Array) -> Array:
    matrix = jax.jacfwd(linear)(jnp.zeros_like(right)).reshape(right.size, right.size)
    inverse = jnp.linalg.pinv(matrix, rtol=16 * jnp.finfo(right.dtype).eps)
    return times(inverse, right)


def _straight_energy(system: System, q0: Array, q1: Array) -> Scalar:
    """∫‖q̇‖² dt along the straight line, which a shortest geodesic cannot exceed."""
    nodes, weights = (x.astype(q0.dtype) for x in np.polynomial.legendre.leggauss(_NODES))

    def power(node: Scalar) -> Scalar:
        K = cometric(system, q0 + (node + 1) / 2 * (q1 - q0))
        velocity = (q1 - q0).reshape(len(K), -1)
        regular = K + jnp.diag(16 * jnp.finfo(K.dtype).eps * jnp.diagonal(K))
        return jnp.sum(velocity * jnp.linalg.solve(regular, velocity))

    energy = jnp.sum(weights / 2 * lax.map(power, nodes))
    # A line that leaves the chart, or an indefinite K, sets no bound.
    return jnp.where(energy > 0, energy, jnp.inf) / mean_field_scale(system, q0)
