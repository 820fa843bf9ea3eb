"""Names for the arrays that pass between the parts.

A point is a vector of d coordinates, or for some kernels an image of the shape (H, W, C).
"""

from jax import Array
from jaxtyping import Float

Scalar = Float[Array, ""]

Points = Float[Array, "points *point"]

Vectors = Float[Array, "points *vector"]
"""A momentum, a velocity or a force at each point."""

Alpha = Float[Array, "outputs features"]
"""The weights α of a field α φ(x) in a kernel's feature space."""

PerPoint = Float[Array, " points"]

Jacobians = Float[Array, "points d d"]
