"""Flows: deformations of space with parameters to fit.

`AbstractFlow` (in `_base`) declares what every flow offers to users and to optimisers. A
`GeodesicFlow` is given by initial momenta. A `LayerFlow` and a `ControlledFlow` are given by their
weights at each time, and share `_weighted`. A `BlockFlow` has layers of the user's own, and shares
`_residual` with the `LayerFlow`. A `Chain` composes flows and `FeatureMap`s.

The functions that are imported here are for the other parts of hamflow, and are not public.
"""

from ._align import align as align
from ._align import align_to_part as align_to_part
from ._align import radius as radius
from ._base import SEARCH_STEPS as SEARCH_STEPS
from ._base import AbstractDeformation as AbstractDeformation
from ._base import AbstractFlow as AbstractFlow
from ._base import AbstractKernelFlow as AbstractKernelFlow
from ._base import Level as Level
from ._base import Metric as Metric
from ._base import step_size as step_size
from ._block import BlockFlow as BlockFlow
from ._block import ContinuousBlockFlow as ContinuousBlockFlow
from ._bundle import Bundle as Bundle
from ._bundle import Rows as Rows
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
from ._geodesic import with_steps as with_steps
from ._hosted import HostedFlow as HostedFlow
from ._hosted import determinants_of as determinants_of
from ._hosted import start_of as start_of
from ._image_grids import ImageGrids as ImageGrids
from ._layer import LayerFlow as LayerFlow
from ._layer import require_room_to_fit as require_room_to_fit
from ._precision import in_jax_precision as in_jax_precision
from ._precision import with_all_digits as with_all_digits
from ._residual import AbstractResidualNetwork as AbstractResidualNetwork
from ._residual import own_determinants as own_determinants
from ._stepped import HostState as HostState
from ._stepped import SteppedGeodesic as SteppedGeodesic
from ._stepped import Track as Track
from ._stepped import can_be_stepped as can_be_stepped
from ._survey import SURVEY_TIMES as SURVEY_TIMES
from ._survey import Survey as Survey
from ._survey import compile_survey as compile_survey
from ._survey import survey as survey
from ._trainable import trainable as trainable
from ._weighted import weights_of as weights_of
