"""Pictures, with matplotlib. Each function draws on the axes given, or on new ones."""

from ._integrators import integrators
from ._limits import depth, mean_field
from ._model import model
from ._paths import animation, drift, path
from ._registration import convergence, registration
from ._sensitivity import robustness, sensitivity
from ._shapes import grid, shape

__all__ = [
    "animation",
    "convergence",
    "depth",
    "drift",
    "grid",
    "integrators",
    "mean_field",
    "model",
    "path",
    "registration",
    "robustness",
    "sensitivity",
    "shape",
]
