"""Pictures of shots, shapes, fits, populations and studies, drawn with matplotlib.

A function that draws one panel takes `ax` and returns the axes. A function that draws several takes
`figure` and returns the figure. Without that argument it makes a new figure with pyplot. Nothing is
shown or saved: call `plt.show()` or `savefig` yourself.
"""

# Besides `__all__`, the other parts of hamflow may use these, to compose pictures of their own:
#   SOURCE, TARGET, MOVED, GRID          colours
#   add_axes, dimension_of, add_lines    axes in 2-D or 3-D, and polylines on them
#   grid_lines, grid_around              straight grids, for a flow to deform
#   draw_registration                    `registration`, with a grid that is already deformed
#   height_of_modes, size_of_page        the inches that `modes` and `population` need
#   thumbnail                            a small JPEG of a fit
from ._axes import GRID as GRID
from ._axes import MOVED as MOVED
from ._axes import SOURCE as SOURCE
from ._axes import TARGET as TARGET
from ._axes import add_axes as add_axes
from ._axes import add_lines as add_lines
from ._differences import allometry, differences
from ._integrators import integrators
from ._limits import depth, mean_field
from ._many_samples import density, samples
from ._mechanics import orbits, phase_portrait, section
from ._model import model
from ._modes import height_of_modes as height_of_modes
from ._modes import modes
from ._paths import animation, drift, path
from ._paths import dimension_of as dimension_of
from ._population import population, scores, scree
from ._population import size_of_page as size_of_page
from ._registration import convergence, registration
from ._registration import draw_registration as draw_registration
from ._sensitivity import robustness, sensitivity
from ._shapes import grid, shape
from ._shapes import grid_around as grid_around
from ._shapes import grid_lines as grid_lines
from ._side_by_side import side_by_side, side_by_side_animation
from ._thumbnails import thumbnail as thumbnail
from ._trend import trend

__all__ = [
    "allometry",
    "animation",
    "convergence",
    "density",
    "depth",
    "differences",
    "drift",
    "grid",
    "integrators",
    "mean_field",
    "model",
    "modes",
    "orbits",
    "path",
    "phase_portrait",
    "population",
    "registration",
    "robustness",
    "samples",
    "scores",
    "scree",
    "section",
    "sensitivity",
    "shape",
    "side_by_side",
    "side_by_side_animation",
    "trend",
]


def __dir__() -> list[str]:
    return __all__
