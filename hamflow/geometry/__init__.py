"""The geometry of a Hamiltonian H = ½ pᵀK(q)p, whose flows are the geodesics of the metric K⁻¹.

H may be a `KernelHamiltonian`, or your own `Hamiltonian` that is quadratic in p. `hf.shoot` is the
exponential map, and `hf.transport` is parallel transport. Directions are given as momenta, which
are covectors: the velocity of the momenta p is K p.

Examples:
    The upper half-plane is a model of the hyperbolic plane.

    >>> H = hf.Hamiltonian(lambda q, p: q[1] ** 2 * (p @ p) / 2)
    >>> print(f"{hf.geometry.curvature(H, [0.0, 2.0], [1.0, 0.0], [0.0, 1.0]):.6f}")
    -1.000000
"""

# Besides `__all__`, the other parts of hamflow may use what `_metric.py` knows of K.
from ._curvature import JacobiField, curvature, jacobi
from ._distances import distances
from ._log import distance, log
from ._metric import cometric as cometric
from ._metric import mean_field_scale as mean_field_scale
from ._metric import quadratic as quadratic
from ._metric import times as times

__all__ = ["JacobiField", "curvature", "distance", "distances", "jacobi", "log"]


def __dir__() -> list[str]:
    return __all__
