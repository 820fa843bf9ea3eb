"""Losses: functions of a flow's end points. They add, `a + b`, and scale, `2.0 * a`."""

from ._base import AbstractLoss
from ._image import Image
from ._landmarks import Landmarks
from ._measures import Current, PointCloud, Varifold

__all__ = ["AbstractLoss", "Current", "Image", "Landmarks", "PointCloud", "Varifold"]
