"""Flows: deformations of space with parameters to fit."""

from ._align import align as align
from ._base import AbstractFlow as AbstractFlow
from ._geodesic import GeodesicFlow as GeodesicFlow
