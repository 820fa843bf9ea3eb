"""Flows: deformations of space with parameters to fit."""

from ._align import align as align
from ._base import AbstractFlow as AbstractFlow
from ._chain import Chain as Chain
from ._controlled import ControlledFlow as ControlledFlow
from ._feature_map import FeatureMap as FeatureMap
from ._geodesic import GeodesicFlow as GeodesicFlow
from ._layer import LayerFlow as LayerFlow
