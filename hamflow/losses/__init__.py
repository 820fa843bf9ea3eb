"""Losses: functions of a flow's end points. They add, `a + b`, and scale, `2.0 * a`."""

from ._base import AbstractLoss
from ._head import Head
from ._hinge import Hinge
from ._image import Image
from ._landmarks import Landmarks
from ._measures import Current, PointCloud, Varifold
from ._ridge import OptimalRecovery, Ridge

__all__ = [
    "AbstractLoss",
    "Current",
    "Head",
    "Hinge",
    "Image",
    "Landmarks",
    "OptimalRecovery",
    "PointCloud",
    "Ridge",
    "Varifold",
]
