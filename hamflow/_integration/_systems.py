"""The equations that are integrated: the interface `System`, and Hamilton's equations in it.

Other parts write further systems, such as those of flows that are given by weights.
"""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, final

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
from .._base.types import Alpha, Points, Scalar, Vectors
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
from . import _switches
from ._path import Path

State = tuple[Array, Array, Array | None]
"""Positions q, momenta p, and the carried points z or None."""

Field = Callable[[Scalar, State], State]
"""The rate of change dy/dt of a state, as a function of (t, y)."""

Rerun = Callable[["System", State], Path]
"""Repeats a failed run with another system or start, saves its course, and raises nothing."""

# The kinetic energy is sampled at only this many saved times, since each costs a call of H.
_SAMPLED_TIMES = 9
# An |H| under this fraction of the kinetic energy has cancelled, and is no unit for the drift.
_CANCELLED = 1e-4


class Frame(NamedTuple):
    """The units in which a system's errors are measured, and the origin about which to step it.

    Attributes:
        length: The unit of positions and of carried points.
        momentum: The unit of momenta.
        origin: A point near the positions, if a translation leaves the equations unchanged.
    """

    length: Scalar | float = 1.0
    momentum: Scalar | float = 1.0
    origin: Points | None = None


Sites = tuple[Points, Points | None]
"""The particles and the carried points, divided by the distance over which they interact."""


class Observation(NamedTuple):
    """What a `Path` records at each of its times, beside the state."""

    hamiltonian: Scalar
    alpha: Alpha | None = None


def sites_for(kernel: kernels.AbstractKernel, q: Points, z: Points | None) -> list[Sites]:
    """Return `System.sites` for particles at q that interact by the kernel and carry points z."""
    particles = kernels.in_widths(kernel, q)
    if z is None or not len(z):
        return [(each, None) for each in particles]
    return list(zip(particles, kernels.in_widths(kernel, z), strict=True))


class System(eqx.Module):
    """An ordinary differential equation dy/dt = f(t, y) for a `State`, which `integrate` solves.

    A subclass must write `field` and `observe`. The other methods tell the drivers and the
    diagnosis more about the system, and their defaults claim nothing. The system's own arrays are
    cast to the floating type of the state before a run.
    """

    @abc.abstractmethod
    def field(self, t: Scalar, y: State) -> State:
        """Return dy/dt, without the force of any constraint."""

    @abc.abstractmethod
    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        """Return what the path records at a saved state."""

    def rate(self, t: Scalar, y: State) -> State:
        """Return the true dy/dt, which includes the force of any constraint.

        Solvers take `field` and find that force themselves. Events and reference solutions need
        `rate`.
        """
        return self.field(t, y)

    def saved_velocity(self, t: Scalar, q: Array, p: Array) -> Array | None:
        """Return dq/dt, by which a picture tells whether saved times resolve the motion.

        It is None where it would add much to the time of a shot.
        """
        return None

    def frame(self, q: Array, p: Array) -> Frame:
        """Return the units for a run that starts at (q, p). They carry no gradient."""
        return Frame()

    def sites(self, y: State) -> list[Sites]:
        """Return the points whose encounters an adaptive step must not jump over.

        There is one entry for each space in which points interact, such as each width of a sum of
        kernels.
        """
        return []

    def drift_unit(self, t: Array, q: Array, p: Array, hamiltonian: Array) -> Scalar:
        """Return the energy by which `Path.drift` divides, or 0 to divide by |H| at the start.

        The arguments hold all the saved times. A unit is needed where the terms of H cancel.
        """
        return jnp.zeros((), q.dtype)

    @property
    def remedy(self) -> str:
        """The end of an error message, which says what else may help a run that has failed."""
        return "use smaller momenta, a wider kernel or a nugget"

    @property
    def is_hamiltonian(self) -> bool:
        """Whether the field comes from a Hamiltonian, as geometric solvers require."""
        return False

    @property
    def setting(self) -> Setting:
        """What a solver may need to know beside the field, such as a constraint."""
        return Setting()

    @property
    def is_users_own(self) -> bool:
        """Whether the field is an arbitrary function from the user, and so often small or stiff."""
        return False

    def holding(self, choices: _switches.PerSwitch) -> "System":
        """Return the system with the switches of a user's own H held at these choices."""
        return self

    def energy(self, t: Scalar, y: State) -> Scalar:
        """Return what the exact flow conserves: H, plus the energy given away if H has a t."""
        work = self.setting.coordinates.work(y[1])
        return self.observe(t, y[0], y[1]).hamiltonian + (0 if work is None else work)

    def checked_start(self, q0: ArrayLike, p0: ArrayLike, carry: ArrayLike | None) -> State:
        """Return the user's arrays as a state, or raise `ValueError` if they do not make one."""
        q, p, z = checks.real_arrays(q0=q0, p0=p0, carry=carry)
        return q, p, z

    def warn_before_run(self) -> None:
        """Warn if solvers will not have their usual accuracy on this system."""

    def diagnose(self, start: State, rerun: Rerun) -> None:
        """After a failed run, raise an error that names the cause, if the system can find one.

        The default looks for points that have left the box of a kernel.
        """
        what = "A flow that is given by weights has points outside"
        kernels.refuse_escape(what, rerun, self, start, margin=2)


def system_of(H: AbstractHamiltonian, caller: str = "shoot") -> System:
    """Return the equations of an H(q, p) that takes arrays and does not depend on time.

    Any other H is refused, with a message that names the function `caller`.
    """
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
    H: AbstractHamiltonian,
    q0: PyTree[ArrayLike],
    p0: PyTree[ArrayLike],
    t0: ArrayLike = 0.0,
    *,
    names: tuple[str, str] = ("q0", "p0"),
) -> tuple[System, ArrayLike, ArrayLike]:
    """Return the equations of any Hamiltonian, with q0 and p0 as arrays that solvers can step.

    Unlike `system_of`, this takes pytrees and an H that depends on time. Errors use the `names`.
    """
    if not isinstance(H, Hamiltonian):
        if isinstance(q0, Mapping):
            raise ValueError("A kernel takes q0 as one array of the shape (N, d), not as a dict.")
        return system_of(H), q0, p0
    coordinates, q, p = laid_out(H, q0, p0, t0, names)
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
    """Hamilton's equations for a user's own function H, which JAX differentiates."""

    H: Hamiltonian
    coordinates: Coordinates
    held: _switches.PerSwitch | None = None

    @property
    def setting(self) -> Setting:
        return Setting(self.coordinates, self.H.separable, self.H.constraint, is_users_own=True)

    @property
    def is_users_own(self) -> bool:
        return True

    def holding(self, choices: _switches.PerSwitch) -> System:
        return _FunctionSystem(self.H, self.coordinates, choices)

    def _value(self, t: Scalar, q: Array, p: Array) -> Scalar:
        value = functools.partial(value_at, self.H, self.coordinates)
        if self.held is None:
            return value(t, q, p)
        return _switches.evaluate(value, t, q, p, held=self.held).results[0]

    def field(self, t: Scalar, y: State) -> State:
        gradient = jax.grad(self._value, (0, 1, 2) if self.H.time_dependent else (1, 2))
        *in_t, in_q, in_p = jax.checkpoint(gradient, prevent_cse=False)(t, y[0], y[1])
        # If H depends on time, p's last entry gathers the energy given away, at the rate −∂H/∂t.
        return in_p, -(in_q.at[-1].set(in_t[0]) if in_t else in_q), None

    def rate(self, t: Scalar, y: State) -> State:
        (q, p, _), (velocity, force, _) = y, self.field(t, y)
        if self.H.constraint is None:
            return velocity, force, None
        violation = self.setting.violation

        def violation_rate(t: Scalar, q: Array, p: Array) -> Array:
            return jax.jvp(violation, (q,), (self.field(t, (q, p, None))[0],))[1]

        # The Lagrange multipliers are those for which dc/dt does not change along the flow.
        normals, change = jax.jacrev(violation)(q), jax.linearize(violation_rate, t, q, p)[1]
        coupling = jax.vmap(lambda normal: change(0 * t, 0 * q, normal), out_axes=1)(normals)
        multipliers = solve_small(coupling, change(0 * t + 1, velocity, force)[:, None])[:, 0]
        return velocity, force - jnp.tensordot(multipliers, normals, 1), None

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        return Observation(self._value(t, q, p))

    def saved_velocity(self, t: Scalar, q: Array, p: Array) -> Array:
        return jax.grad(self._value, 2)(t, q, p)

    def drift_unit(self, t: Array, q: Array, p: Array, hamiltonian: Array) -> Scalar:
        """Return the largest kinetic energy H(q, p) − H(q, 0), if H is tiny beside it.

        The drift is subtracted from each kinetic energy, so that a run which blows up cannot
        enlarge its own unit. If H depends on time, the unit is otherwise the largest |H| along the
        exact flow.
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
    """Hamilton's equations for particles that interact through a kernel.

    The particles' velocity field also moves any carried points.
    """

    H: KernelHamiltonian

    def field(self, t: Scalar, y: State) -> State:
        q, p, z = y
        weight = 1 / momentum_scale(self.H, q)
        in_q, in_p = kernels.sums_of(self.H.kernel).gradient(q, p)
        carried = None if z is None else self.velocity(q, p, z)
        return weight * (in_p + self.H.nugget * p), -weight * in_q, carried

    def velocity(self, q: Points, p: Vectors, z: Points) -> Vectors:
        """Return v(z) = Σ_j Γ(z, q_j) p_j, the field of the particles at any points z."""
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
        """Return the energy of the fastest particle alone, if H is within its round-off.

        The threshold is as low as 1000 eps, because the momenta of a fit often cancel by many
        digits while their H still means what it says.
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
        """Repeat the shot without the kernel's boxes, to tell the user which box it needs."""
        known = checks.untraced((self, start)) if kernels.domains(self) else None
        if known is None:
            return
        system, (q, p, _) = known

        def track(kernel: kernels.AbstractKernel) -> np.ndarray | None:
            path = rerun(eqx.tree_at(lambda each: each.H.kernel, system, kernel), (q, p, None))
            return np.asarray(path.q) if path.ok else None

        kernels.refuse_escaped_particles(system.H.kernel, np.asarray(q), track)
        super().diagnose(start, rerun)  # for a box in a flow that the kernel is warped by
