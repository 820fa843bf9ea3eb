"""Hamilton's equations, q̇ = ∂H/∂p and ṗ = −∂H/∂q, as systems."""

import functools
from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from .. import kernels
from .._base import checks
from .._base.coordinates import Coordinates
from .._base.types import Points, Scalar, Vectors
from .._hamiltonians import (
    AbstractHamiltonian,
    Hamiltonian,
    KernelHamiltonian,
    laid_out,
    momentum_scale,
    require_state,
    value_at,
    value_of,
)
from ..solvers import Setting, solve_small
from ._system import Frame, Observation, Rerun, Sites, State, System, sites_for

_SAMPLED_TIMES = 9
_CANCELLED = 1e-4  # of its terms, under which H is no measure of its own errors


def system_of(H: AbstractHamiltonian, caller: str = "shoot") -> System:
    """The equations of an H(q, p) of arrays. Anything else is refused, in the name of `caller`."""
    if isinstance(H, KernelHamiltonian):
        return ParticleSystem(H)
    if isinstance(H, Hamiltonian):
        if H.time_dependent:
            raise ValueError(f"{caller} needs a Hamiltonian that does not depend on time.")
        return _FunctionSystem(H, Coordinates())
    raise ValueError(
        f"{caller} needs a Hamiltonian, not a {type(H).__name__}. Wrap a kernel in "
        "hf.KernelHamiltonian, or a function of (q, p) in hf.Hamiltonian."
    )


def posed(
    H: AbstractHamiltonian, q0: PyTree[ArrayLike], p0: PyTree[ArrayLike], t0: ArrayLike = 0.0
) -> tuple[System, ArrayLike, ArrayLike]:
    """The equations of any Hamiltonian from this start at t0, and q0 and p0 as they take them."""
    if not isinstance(H, Hamiltonian):
        if isinstance(q0, Mapping):
            raise ValueError("A kernel takes q0 as one array of the shape (N, d), not as a dict.")
        return system_of(H), q0, p0
    coordinates, q, p = laid_out(H, q0, p0, t0)
    return _FunctionSystem(H, coordinates), q, p


class _AbstractHamiltonianSystem(System):
    H: eqx.AbstractVar[AbstractHamiltonian]

    @property
    def is_hamiltonian(self) -> bool:
        return True

    def checked_start(self, q0: ArrayLike, p0: ArrayLike, carry: ArrayLike | None) -> State:
        start = super().checked_start(q0, p0, carry)
        require_state(self.H, *start)
        return start


@final
class _FunctionSystem(_AbstractHamiltonianSystem):
    """The user's own H, differentiated by JAX."""

    H: Hamiltonian
    coordinates: Coordinates

    @property
    def setting(self) -> Setting:
        return Setting(self.coordinates, self.H.separable, self.H.constraint, may_be_stiff=True)

    @property
    def is_users_own(self) -> bool:
        return True

    def field(self, t: Scalar, y: State) -> State:
        varied = (0, 1, 2) if self.H.time_dependent else (1, 2)
        gradient = jax.grad(functools.partial(value_at, self.H, self.coordinates), varied)
        *in_t, in_q, in_p = jax.checkpoint(gradient, prevent_cse=False)(t, y[0], y[1])
        return in_p, -(in_q.at[-1].set(in_t[0]) if in_t else in_q), None

    def rate(self, t: Scalar, y: State) -> State:
        (q, p, _), (velocity, force, _) = y, self.field(t, y)
        if self.H.constraint is None:
            return velocity, force, None
        violation = self.setting.violation

        def leaving(t: Scalar, q: Array, p: Array) -> Array:
            return jax.jvp(violation, (q,), (self.field(t, (q, p, None))[0],))[1]

        # The multipliers are those that keep `leaving` as it is.
        normals, change = jax.jacrev(violation)(q), jax.linearize(leaving, t, q, p)[1]
        coupling = jax.vmap(lambda normal: change(0 * t, 0 * q, normal), out_axes=1)(normals)
        multipliers = solve_small(coupling, change(0 * t + 1, velocity, force)[:, None])[:, 0]
        return velocity, force - jnp.tensordot(multipliers, normals, 1), None

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        return Observation(value_at(self.H, self.coordinates, t, q, p))

    def drift_unit(self, t: Array, q: Array, p: Array, hamiltonian: Array) -> Scalar:
        """The kinetic energy H(q, p) − H(q, 0) at a few times, less what a drift has added.

        If H depends on time, its largest size takes the place of that at the start.
        """
        some = np.unique(np.linspace(0, len(q) - 1, _SAMPLED_TIMES).astype(int))
        at_rest = lax.map(
            lambda x: self.observe(x[0], x[1], jnp.zeros_like(p[0]))[0], (t[some], q[some])
        )
        work = self.coordinates.work(p)
        kept = hamiltonian if work is None else hamiltonian + work
        sizes = jnp.abs(hamiltonian[some] - at_rest) - jnp.abs(kept[some] - kept[0])
        size = jnp.max(jnp.where(jnp.isfinite(sizes), sizes, 0))
        unit = jnp.abs(kept[0]) if work is None else jnp.nanmax(jnp.abs(kept[0] - work))
        return jnp.where(unit < _CANCELLED * size, size, 0 if work is None else unit)

    @property
    def remedy(self) -> str:
        if self.H.constraint is not None:
            return "check that the constraints' gradients are independent, and not 0"
        return "use smaller momenta, or check H for a singularity"


@final
class ParticleSystem(_AbstractHamiltonianSystem):
    """Particles that interact through a kernel, and the points that their field carries."""

    H: KernelHamiltonian

    def field(self, t: Scalar, y: State) -> State:
        q, p, z = y
        weight = 1 / momentum_scale(self.H, q)
        in_q, in_p = kernels.sums_of(self.H.kernel).gradient(q, p)
        carried = None if z is None else self.velocity(q, p, z)
        return weight * (in_p + self.H.nugget * p), -weight * in_q, carried

    def velocity(self, q: Points, p: Vectors, z: Points) -> Vectors:
        """The field of the particles (q, p) at any points z."""
        return 1 / momentum_scale(self.H, q) * kernels.sums_of(self.H.kernel).apply(z, q, p)

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        space = kernels.feature_space(self.H.kernel)
        alpha = None if space is None else space.project(q, 1 / momentum_scale(self.H, q) * p)
        return Observation(value_of(self.H, q, p), alpha)

    def frame(self, q: Array, p: Array) -> Frame:
        largest = lax.stop_gradient(jnp.max(jnp.abs(p)))
        return Frame(
            length=kernels.length_of(self.H.kernel, q),
            momentum=jnp.where(largest > 0, largest, 1),
            origin=kernels.origin_for(self.H.kernel, q),
        )

    def sites(self, y: State) -> list[Sites]:
        return sites_for(self.H.kernel, y[0], y[2])

    def drift_unit(self, t: Array, q: Array, p: Array, hamiltonian: Array) -> Scalar:
        """The energy of one particle alone, if H is no more than the round-off of that.

        Momenta of a fit often cancel by many digits, and their H still means what it says.
        """
        if kernels.origin_for(self.H.kernel, q[0]) is None:
            return super().drift_unit(t, q, p, hamiltonian)
        peak = jnp.max(self.H.kernel.evaluate(q[0, 0], q[0, 0])).astype(q.dtype)
        size = peak * jnp.max(jnp.abs(p[0]) / momentum_scale(self.H, q[0])) ** 2 / 2
        return jnp.where(jnp.abs(hamiltonian[0]) < 1e3 * jnp.finfo(q.dtype).eps * size, size, 0)

    def warn_before_run(self) -> None:
        leaves = jax.tree.leaves(self.H.kernel, is_leaf=lambda node: isinstance(node, str))
        if "relu" in [leaf for leaf in leaves if isinstance(leaf, str)]:
            checks.warn(
                "ReLU makes the force jump, so solvers lose their order and gradients through "
                "the shot are biased at any step count. Use 'softplus' instead."
            )

    def diagnose(self, start: State, rerun: Rerun) -> None:
        """A shot without the kernel's boxes shows the whole way, and so the box that it needs."""
        known = checks.untraced((self, start)) if kernels.domains(self) else None
        if known is None:
            return
        system, (q, p, _) = known

        def track(kernel: kernels.AbstractKernel) -> np.ndarray | None:
            path = rerun(eqx.tree_at(lambda each: each.H.kernel, system, kernel), (q, p, None))
            return np.asarray(path.q) if path.ok else None

        kernels.refuse_escaped_particles(system.H.kernel, np.asarray(q), track)
        super().diagnose(start, rerun)  # for a box in a flow that the kernel is warped by
