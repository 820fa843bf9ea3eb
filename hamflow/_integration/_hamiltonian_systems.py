"""Hamilton's equations, q̇ = ∂H/∂p and ṗ = −∂H/∂q, as systems."""

import functools
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .. import _checks, kernels
from .._hamiltonians import (
    AbstractHamiltonian,
    Hamiltonian,
    KernelHamiltonian,
    momentum_scale,
    require_state,
    value_of,
)
from .._types import Points, Scalar, Vectors
from ._system import Frame, Observation, Rerun, Sites, State, System, sites_for

_SAMPLED_TIMES = 9
_CANCELLED = 1e-4  # of its terms, under which H is no measure of its own errors


def system_of(H: AbstractHamiltonian, caller: str = "shoot") -> System:
    """The equations of a Hamiltonian. Anything else is refused, in the name of `caller`."""
    if isinstance(H, KernelHamiltonian):
        return ParticleSystem(H)
    if isinstance(H, Hamiltonian):
        return _FunctionSystem(H)
    raise ValueError(
        f"{caller} needs a Hamiltonian, not a {type(H).__name__}. Wrap a kernel in "
        "hf.KernelHamiltonian, or a function of (q, p) in hf.Hamiltonian."
    )


class _AbstractHamiltonianSystem(System):
    H: eqx.AbstractVar[AbstractHamiltonian]

    @property
    def is_hamiltonian(self) -> bool:
        return True

    @property
    def is_separable(self) -> bool:
        return self.H.separable

    def checked_start(self, q0: ArrayLike, p0: ArrayLike, carry: ArrayLike | None) -> State:
        start = super().checked_start(q0, p0, carry)
        require_state(self.H, *start)
        return start


@final
class _FunctionSystem(_AbstractHamiltonianSystem):
    """The user's own H, differentiated by JAX."""

    H: Hamiltonian

    @property
    def can_oscillate_at_rest(self) -> bool:
        return True

    def field(self, t: Scalar, y: State) -> State:
        gradient = jax.grad(functools.partial(value_of, self.H), (0, 1))
        in_q, in_p = jax.checkpoint(gradient, prevent_cse=False)(y[0], y[1])
        return in_p, -in_q, None

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        return Observation(value_of(self.H, q, p))

    def drift_unit(self, q: Array, p: Array, hamiltonian: Array) -> Scalar:
        """The kinetic energy H(q, p) − H(q, 0) at a few times, less what a drift has added."""
        some = np.unique(np.linspace(0, len(q) - 1, _SAMPLED_TIMES).astype(int))
        at_rest = lax.map(lambda q: value_of(self.H, q, jnp.zeros_like(q)), q[some])
        sizes = jnp.abs(hamiltonian[some] - at_rest) - jnp.abs(hamiltonian[some] - hamiltonian[0])
        size = jnp.max(jnp.where(jnp.isfinite(sizes), sizes, 0))
        return jnp.where(jnp.abs(hamiltonian[0]) < _CANCELLED * size, size, 0)

    @property
    def remedy(self) -> str:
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

    def drift_unit(self, q: Array, p: Array, hamiltonian: Array) -> Scalar:
        """The energy of one particle alone, if H is no more than the round-off of that.

        Momenta of a fit often cancel by many digits, and their H still means what it says.
        """
        if kernels.origin_for(self.H.kernel, q[0]) is None:
            return super().drift_unit(q, p, hamiltonian)
        peak = jnp.max(self.H.kernel.evaluate(q[0, 0], q[0, 0])).astype(q.dtype)
        size = peak * jnp.max(jnp.abs(p[0]) / momentum_scale(self.H, q[0])) ** 2 / 2
        return jnp.where(jnp.abs(hamiltonian[0]) < 1e3 * jnp.finfo(q.dtype).eps * size, size, 0)

    def warn_before_run(self) -> None:
        leaves = jax.tree.leaves(self.H.kernel, is_leaf=lambda node: isinstance(node, str))
        if "relu" in [leaf for leaf in leaves if isinstance(leaf, str)]:
            _checks.warn(
                "ReLU makes the force jump, so solvers lose their order and gradients through "
                "the shot are biased at any step count. Use 'softplus' instead."
            )

    def diagnose(self, start: State, rerun: Rerun) -> None:
        """A shot without the kernel's boxes shows the whole way, and so the box that it needs."""
        known = _checks.untraced((self, start)) if kernels.domains(self) else None
        if known is None:
            return
        system, (q, p, _) = known

        def track(kernel: kernels.AbstractKernel) -> np.ndarray | None:
            path = rerun(eqx.tree_at(lambda each: each.H.kernel, system, kernel), (q, p, None))
            return np.asarray(path.q) if path.ok else None

        kernels.refuse_escaped_particles(system.H.kernel, np.asarray(q), track)
        super().diagnose(start, rerun)  # for a box in a flow that the kernel is warped by
