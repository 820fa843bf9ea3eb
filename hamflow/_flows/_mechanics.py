"""A network, however it was trained, as a discrete Hamiltonian system."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from .. import kernels
from .._base.types import Points, Scalar, Vectors
from .._hamiltonians import momentum_scale
from ._weighted import AbstractWeightedFlow, Weights, weights_of


@final
class Mechanics(eqx.Module):
    """What `LayerFlow.mechanics` finds.

    Attributes:
        flow: The network with its momenta, for `to_geodesic` and `shoot`.
        momenta: p^s = −(1/ν) ∂loss/∂q^{s+1} for each layer, and N times that in the mean field.
        energies: ‖v_s‖² for each layer. Their mean is E, and at a minimum they differ by O(1/L).
        stationarity: The distance of the layers' fields from those that the momenta make, over the
            length of the former, both in the kernel's norm. It is 0 just if the network obeys the
            discrete Hamiltonian system.
    """

    flow: AbstractWeightedFlow = eqx.field(repr=False)
    momenta: Float[Array, "layers points *point"]
    energies: Float[Array, " layers"]
    stationarity: Scalar


@eqx.filter_jit
def mechanics_of(
    flow: AbstractWeightedFlow, before: Array, energies: Array, last: Vectors
) -> Mechanics:
    """From the points before each layer, the layers' energies, and the true momenta at the end."""
    flow = flow._with_end_momenta(flow, last)
    space = kernels.feature_space(flow.H.kernel)

    def squared_gap(layer: tuple[Weights, Points, Vectors]) -> Scalar:
        weights, q, p = layer
        alpha = None if space is None else space.project(q, p) / momentum_scale(flow.H, q)
        made = Weights(alpha, None if weights.coefficients is None else p)
        return jax.tree.map(jnp.subtract, weights, made).motion(flow.H, q)[1]

    assert flow.momenta is not None
    gap = jnp.sum(lax.map(squared_gap, (weights_of(flow), before, flow.momenta)))
    stationarity = jnp.where(gap <= 0, 0, jnp.sqrt(jnp.abs(gap / jnp.sum(energies))))
    return Mechanics(flow, flow.momenta, energies, stationarity)
