"""The equation of a flow whose weights are polynomials in time."""

from typing import Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from .._base.types import Points, Scalar, Vectors
from .._hamiltonians import KernelHamiltonian
from .._integration import Frame, Observation, Sites, State, System, sites_for
from . import _legendre, _tangents
from ._weighted import Weights

Carried = Literal["points", "tangents", "shadows"]


@final
class ControlledSystem(System):
    """Its state is the flow's own points, the energy spent so far, and what is carried.

    Attributes:
        H: The kernel and the nugget.
        weights: The coefficients of the polynomials.
        t0: The flow's time when the run starts.
        unit: The kernel's length.
        moves_own: Whether the own points move. They need not if there is an α.
        carried: Plain points; or the array of `_tangents`; or "shadows", which start on the own
            points and get their slack, but do not act on the field. Their adjoint is the momentum.
    """

    H: KernelHamiltonian
    weights: Weights
    t0: Scalar
    unit: Scalar
    moves_own: bool = eqx.field(static=True)
    carried: Carried = eqx.field(static=True)

    def field(self, t: Scalar, y: State) -> State:
        q, _, z = y
        weights = self._at(t)
        dq, power = weights.motion(self.H, q)
        dz = None if z is None else self._carried_rates(weights, q, z)
        return dq if self.moves_own else jnp.zeros_like(q), power, dz

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        weights = self._at(t)
        return Observation(weights.motion(self.H, q)[1] / 2, weights.alpha)

    def frame(self, q: Array, p: Array) -> Frame:
        return Frame(length=self.unit)

    def sites(self, y: State) -> list[Sites]:
        q, _, z = y
        if self.weights.alpha is not None:  # the field does not go along with the points
            return []
        if z is not None and self.carried == "tangents":
            z = _tangents.points_of(z)
        return sites_for(self.H.kernel, q, z)

    def _at(self, t: Scalar) -> Weights:
        return jax.tree.map(lambda w: _legendre.at(w, self.t0 + t), self.weights)

    def _carried_rates(self, weights: Weights, q: Points, z: Points) -> Vectors:
        def velocity(z: Points) -> Vectors:
            return weights.velocity(self.H, q, z)

        if self.carried == "tangents":
            return _tangents.rates(velocity, z)
        return velocity(z) + weights.slack(self.H) if self.carried == "shadows" else velocity(z)
