"""Pictures, with matplotlib. Each function draws on the axes given, or on new ones."""

from ._integrators import integrators
from ._paths import animation, drift, path
from ._registration import convergence, registration
from ._shapes import grid, shape

__all__ = [
    "animation",
    "convergence",
    "drift",
    "grid",
    "integrators",
    "path",
    "registration",
    "shape",
]
