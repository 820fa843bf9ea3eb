"""Flows: deformations of space with parameters to fit.

Beside the public names, the other parts may use:

- `AbstractFlow`, whose methods are all that an optimiser needs, with its `Level`s and its
  `Metric`; and `AbstractKernelFlow`.
- `aligned`, `with_alignment`, `end_state` and `has_control_points`, for a `GeodesicFlow`; and
  `survey` and `compile_survey`, for its path at `SURVEY_TIMES` and its folds from one shot.
- `with_grids` and `grids_of`, for the `ImageGrids` that a `GeodesicFlow` was fitted to.
- `with_space` and `known_space`, for the unit and the axes of the files that it was fitted to.
- `with_all_digits`, to hand a float64 flow to a caller whose JAX is set to float32; and
  `in_jax_precision`, to take such a flow back into JAX's own code.
- `weights_of`, `own_determinants` and `require_room_to_fit`, for flows that are given by their
  weights; and `compacted` and `as_weights`, which leave out the points of one.
- `align_to_part`, which is `align` for a target that is only a part of the source.
- `radius`, the size of a set of points; and `step_size`, the scale of a kernel's weights.
"""

from ._align import align as align
from ._align import align_to_part as align_to_part
from ._align import radius as radius
from ._base import AbstractFlow as AbstractFlow
from ._base import AbstractKernelFlow as AbstractKernelFlow
from ._base import Level as Level
from ._base import Metric as Metric
from ._base import step_size as step_size
from ._chain import Chain as Chain
from ._compact import CompactFlow as CompactFlow
from ._compact import as_weights as as_weights
from ._compact import compacted as compacted
from ._controlled import ControlledFlow as ControlledFlow
from ._feature_map import FeatureMap as FeatureMap
from ._geodesic import GeodesicFlow as GeodesicFlow
from ._geodesic import aligned as aligned
from ._geodesic import end_state as end_state
from ._geodesic import grids_of as grids_of
from ._geodesic import has_control_points as has_control_points
from ._geodesic import known_space as known_space
from ._geodesic import with_alignment as with_alignment
from ._geodesic import with_grids as with_grids
from ._geodesic import with_space as with_space
from ._image_grids import ImageGrids as ImageGrids
from ._layer import LayerFlow as LayerFlow
from ._layer import own_determinants as own_determinants
from ._layer import require_room_to_fit as require_room_to_fit
from ._precision import in_jax_precision as in_jax_precision
from ._precision import with_all_digits as with_all_digits
from ._survey import SURVEY_TIMES as SURVEY_TIMES
from ._survey import Survey as Survey
from ._survey import compile_survey as compile_survey
from ._survey import survey as survey
from ._trainable import trainable as trainable
from ._weighted import weights_of as weights_of
