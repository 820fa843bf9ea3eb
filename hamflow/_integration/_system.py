"""What is integrated: a field of (t, y), with the scales in which its errors are measured."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .. import kernels
from .._base import checks
from .._base.types import Alpha, Points, Scalar
from ..solvers import Setting
from ._path import Path

State = tuple[Array, Array, Array | None]
"""Positions, momenta, and carried points if there are any."""

Field = Callable[[Scalar, State], State]
"""The rate of change of a state at a time."""

Rerun = Callable[["System", State], Path]
"""Repeats a failed run with another system or start. It raises nothing, and saves many times."""


class Frame(NamedTuple):
    """The units of a system's errors.

    Attributes:
        length: The unit of positions and of carried points.
        momentum: The unit of momenta.
        origin: If a shift leaves the equations as they are, a point near the positions.
    """

    length: Scalar | float = 1.0
    momentum: Scalar | float = 1.0
    origin: Points | None = None


Sites = tuple[Points, Points | None]
"""Particles and carried points, in a space where they act on each other over a distance of 1."""


class Observation(NamedTuple):
    """What a `Path` records at each of its times, beside the state."""

    hamiltonian: Scalar
    alpha: Alpha | None = None


def sites_for(kernel: kernels.AbstractKernel, q: Points, z: Points | None) -> list[Sites]:
    """`System.sites` for particles at q that carry z."""
    particles = kernels.in_widths(kernel, q)
    if z is None or not len(z):
        return [(each, None) for each in particles]
    return list(zip(particles, kernels.in_widths(kernel, z), strict=True))


class System(eqx.Module):
    """An ordinary differential equation for a `State`, which `integrate` solves.

    A subclass writes `field` and `observe`. Its arrays are cast to the type of the state.
    """

    @abc.abstractmethod
    def field(self, t: Scalar, y: State) -> State:
        """dy/dt."""

    @abc.abstractmethod
    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        """What to record of a saved state."""

    def rate(self, t: Scalar, y: State) -> State:
        """The field with the force of any constraint, which solvers find for themselves."""
        return self.field(t, y)

    def frame(self, q: Array, p: Array) -> Frame:
        """The units for a run from this start. They have no gradient."""
        return Frame()

    def sites(self, y: State) -> list[Sites]:
        """The points, in each space in which an adaptive step could miss their meeting."""
        return []

    def drift_unit(self, t: Array, q: Array, p: Array, hamiltonian: Array) -> Scalar:
        """For the saved states: the size of H's terms if they cancel at the start, and else 0."""
        return jnp.zeros((), q.dtype)

    @property
    def remedy(self) -> str:
        """What else may help a run that fails, as the end of a sentence."""
        return "use smaller momenta, a wider kernel or a nugget"

    @property
    def is_hamiltonian(self) -> bool:
        """Whether it comes from a Hamiltonian, as geometric solvers need."""
        return False

    @property
    def setting(self) -> Setting:
        """What solvers may need to know of it."""
        return Setting()

    @property
    def is_users_own(self) -> bool:
        """Whether its field can be anything. It is then often small, and may be stiff."""
        return False

    def energy(self, t: Scalar, y: State) -> Scalar:
        """What the exact flow keeps: H, with what it has given away if it depends on time."""
        work = self.setting.coordinates.work(y[1])
        return self.observe(t, y[0], y[1]).hamiltonian + (0 if work is None else work)

    def checked_start(self, q0: ArrayLike, p0: ArrayLike, carry: ArrayLike | None) -> State:
        """The user's arrays as a state, or an error that says why they are none."""
        q, p, z = checks.real_arrays(q0=q0, p0=p0, carry=carry)
        return q, p, z

    def warn_before_run(self) -> None:
        """Warn if solvers will not have their usual accuracy."""

    def diagnose(self, start: State, rerun: Rerun) -> None:
        """After a run has failed, raise an error that names the cause, if it can be found."""
        what = "A flow that is given by weights has points outside"
        kernels.refuse_escape(what, rerun, self, start, margin=2)
