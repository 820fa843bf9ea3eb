"""Read and write landmarks, curves, surfaces and images."""

from ._read import read as read
from ._series import write_series as write_series
from ._shape import Image as Image
from ._shape import Shape as Shape
from ._write import write as write
