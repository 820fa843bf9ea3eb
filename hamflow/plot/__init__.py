"""Pictures, with matplotlib. Each function draws on the axes or figure given, or on new ones."""

# Besides `__all__`, the other parts of hamflow may use these, to compose pictures of their own:
#   SOURCE, TARGET, MOVED, GRID          colours
#   add_axes, dimension_of, add_lines    axes in 2-D or 3-D, and polylines on them
#   grid_lines, grid_around              straight grids, for a flow to deform
#   draw_registration                    `registration`, with a grid that is already deformed
from ._axes import GRID as GRID
from ._axes import MOVED as MOVED
from ._axes import SOURCE as SOURCE
from ._axes import TARGET as TARGET
from ._axes import add_axes as add_axes
from ._axes import add_lines as add_lines
from ._integrators import integrators
from ._limits import depth, mean_field
from ._model import model
from ._orbits import orbits
from ._paths import animation, drift, path
from ._paths import dimension_of as dimension_of
from ._phase_portrait import phase_portrait
from ._registration import convergence, registration
from ._registration import draw_registration as draw_registration
from ._section import section
from ._sensitivity import robustness, sensitivity
from ._shapes import grid, shape
from ._shapes import grid_around as grid_around
from ._shapes import grid_lines as grid_lines
from ._side_by_side import side_by_side, side_by_side_animation

__all__ = [
    "animation",
    "convergence",
    "depth",
    "drift",
    "grid",
    "integrators",
    "mean_field",
    "model",
    "orbits",
    "path",
    "phase_portrait",
    "registration",
    "robustness",
    "section",
    "sensitivity",
    "shape",
    "side_by_side",
    "side_by_side_animation",
]


def __dir__() -> list[str]:
    return __all__
