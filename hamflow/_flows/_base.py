"""What `fit` needs from a flow, and what the flows of a kernel have in common."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .. import _checks
from .._hamiltonians import KernelHamiltonian

Metric = Callable[[Array], Array]
"""Turns a gradient into a change of the parameters: the inverse of a metric on them."""

SEARCH_STEPS = (5, 10, 20, 40, 80, 160)
"""Of RK4, with which a fit stands in for a continuous flow."""

_FOLD_PROBES = 1000


class Reference(NamedTuple):
    """A flow that is as good as exact if its points end within `gap` of an approximation's."""

    flow: "AbstractFlow"
    gap: float


class AbstractFlow(eqx.Module):
    """A map whose parameters `fit` can choose."""

    if TYPE_CHECKING:  # each flow has it as a field, and a chain as a property

        @property
        def points(self) -> Array: ...

    @abc.abstractmethod
    def __call__(self, points: Any) -> Array:
        """Where it takes any points."""

    @abc.abstractmethod
    def _parameters(self) -> Array: ...

    @abc.abstractmethod
    def _with(self, parameters: Array) -> Self: ...

    @abc.abstractmethod
    def _run(self) -> tuple[Array, Array]:
        """Where the flow takes its points, NaN if it fails; and E, for each flow of a chain."""

    @abc.abstractmethod
    def _metric(self, nu: Array) -> Metric:
        """About the inverse Hessian of the flow's own share of the objective."""

    @abc.abstractmethod
    def _random_change(self, rng: np.random.Generator) -> Array:
        """A change of the parameters that is large enough to reach another minimum."""

    def _track(self) -> Array:
        """The flow's particles at times along the way, NaN from where it fails."""
        return self.points[None]

    def _penalty(self) -> Any:
        """What the objective holds beside ν E/2 and the loss."""
        return 0.0

    def _at_rest(self) -> Array:
        """The parameters at which the gradient sets the scale for convergence."""
        return jnp.zeros_like(self._parameters())

    def _approximation(self, level: int) -> Self | None:
        """The flow to search with, finer with each level; None past the finest."""
        return self if level == 0 else None

    def _draft(self) -> Self | None:
        """What a search should try before the first approximation, if anything."""
        return None

    def _reference(self, approximation: Self) -> Reference | None:
        """What may check the draft or an approximation, and is quicker to compile than `_exact`."""
        return None

    def _finest(self, level: int) -> Self:
        """The approximation at this level, or the last one before it."""
        found = map(self._approximation, range(level, -1, -1))
        return next(flow for flow in found if flow is not None)

    def _exact(self) -> Self:
        """The flow that this one stands for, without an error of discretisation."""
        return self

    def _settled(self, level: int, loss: Callable[[Array], Array], nu: Array) -> Self:
        """The flow with all that follows from its being a minimum, as found at this level."""
        return self

    def _pulled(self, level: int, momenta: Array) -> Self:
        """The flow with the momenta that these, at its end, come from."""
        return self

    def _on(self, points: Array) -> Self:
        """The same parameters for other starting points, as a chain gives them."""
        return self._replace(points=points)

    def _needs_points(self) -> bool:
        """Whether the map itself depends on those."""
        return False

    def _warn_before_fitting(self) -> None:
        return None

    def _warn_after_fitting(self) -> None:
        return None

    def _checked(self, points: Any) -> Array:
        (z,) = _checks.real_arrays(points=getattr(points, "points", points))
        _checks.require_like("points", z, self.points)
        return z

    def _replace(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        for field in dataclasses.fields(self):
            value = changes.get(field.name, getattr(self, field.name))
            object.__setattr__(changed, field.name, value)
        return changed


class AbstractKernelFlow(AbstractFlow):
    """A deformation whose velocities lie in a kernel's space."""

    H: eqx.AbstractVar[KernelHamiltonian]

    @abc.abstractmethod
    def __call__(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """Where the flow has taken any points at time t."""

    @abc.abstractmethod
    def _least_determinants(self, z: Array) -> Array:
        """At each point, det Dφ; or for layers, the least determinant of any."""

    @property
    def energy(self) -> Array:
        """E = ∫‖v‖² dt, with the nugget's share."""
        return _energy(self)

    @property
    def length(self) -> Array:
        """√E: the distance from the source to its image, if no other path is shorter."""
        energy = self.energy
        return jnp.where(energy <= 0, 0, jnp.sqrt(jnp.where(energy <= 0, 1, energy)))

    def has_folds(self, points: Any = None) -> Array:
        """Whether det Dφ ≤ 0 at any of the points, or that of any one layer is.

        By default these are the flow's own, and about a thousand spread over their bounding box.
        A continuous flow has no folds unless it crushes volume below the solver's accuracy; a map
        of too few steps or layers can have them.
        """
        z = self._probes() if points is None else self._checked(points)
        return ~jnp.all(self._least_determinants(z) > 0)

    def _unit(self) -> Array:
        """The distance over which the kernel changes."""
        return self.H._frame(self.points, self.points).length

    def _moves_all_space(self) -> bool:
        return not self.H.kernel._boxes()

    def _probes(self) -> Array:
        shape = self.points.shape[1:]
        # In many dimensions a box is far from the data.
        count = _FOLD_PROBES if math.prod(shape) <= 32 and self._moves_all_space() else 0
        spread = np.random.default_rng(0).random((count, *shape)).astype(self.points.dtype)
        low = self.points.min(axis=0, keepdims=True) - self._unit()
        high = self.points.max(axis=0, keepdims=True) + self._unit()
        return jnp.concatenate([self.points, low + spread * (high - low)])


@eqx.filter_jit
def _energy(flow: AbstractFlow) -> Array:
    return flow._run()[1]


def require_hamiltonian(owner: str, H: Any) -> None:
    if not isinstance(H, KernelHamiltonian):
        raise ValueError(
            f"{owner} needs a KernelHamiltonian, not a {type(H).__name__}: "
            "only a kernel moves the whole space."
        )


def join(arrays: list[Array]) -> Array:
    """Several arrays of parameters as one."""
    return arrays[0] if len(arrays) == 1 else jnp.concatenate([x.ravel() for x in arrays])


def split(joined: Array, like: list[Array]) -> list[Array]:
    """Undo `join`."""
    if len(like) == 1:
        return [joined]
    pieces = jnp.split(joined, np.cumsum([x.size for x in like])[:-1])
    return [piece.reshape(x.shape) for piece, x in zip(pieces, like, strict=True)]


def joined_metric(metrics: list[Metric], like: list[Array]) -> Metric:
    return jax.tree_util.Partial(_blockwise, metrics, like)


def _blockwise(metrics: list[Metric], like: list[Array], gradient: Array) -> Array:
    return join([f(piece) for f, piece in zip(metrics, split(gradient, like), strict=True)])
