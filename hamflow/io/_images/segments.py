"""The names, colours and extents of segments, as 3D Slicer keeps them in the header of a .seg.nrrd.

These lines are read and written here, since pynrrd drops every letter that is not ASCII.
"""

import re

import numpy as np
import scipy  # which loads `ndimage` when that is first used
from jaxtyping import Int

from ..._data.grids import Matrix
from ..._data.headers import NRRD_SIGNS

Segments = tuple[tuple[str, str], ...]
"""Keys such as Segment0_Name, each with its value."""

_LINE = re.compile(r"^(Segment(?:[0-9]+|ation)_\w+):=([^\r\n]*)", re.MULTILINE)
_REFERENCE = re.compile(r"(Reference image geometry\|)[^|]*")
_EMPTY = "0 -1 0 -1 0 -1"  # the extent of a segment without voxels, as in VTK


def segments_in(header: bytes) -> Segments:
    """The lines of an NRRD header that describe a segmentation."""
    return tuple(_LINE.findall(header.decode(errors="surrogateescape")))


def segment_lines(
    segments: Segments, labels: Int[np.ndarray, "*grid"], new_affine: Matrix | None
) -> bytes:
    """Write the header's lines on segments, with extents and geometry that are true of `labels`.

    Args:
        segments: The keys and values that the segmentation was read with.
        labels: The array as it is stored.
        new_affine: Its affine in LPS, if it no longer has the one that it was read with.
    """
    fields, labels = dict(segments), np.atleast_3d(labels)
    for key in [key for key in fields if key.endswith("_ID")]:
        segment = key.removesuffix("_ID")
        # Before version 4.11, a 3-D file had one segment, whose label was not stated.
        label = fields.get(f"{segment}_LabelValue", "").strip()
        fields[f"{segment}_Extent"] = _extent(labels == int(label) if label.isdecimal() else labels)
    if new_affine is not None:
        fields["Segmentation_ReferenceImageExtentOffset"] = "0 0 0"
        if (key := "Segmentation_ConversionParameters") in fields:
            geometry = _geometry(labels.shape, new_affine)
            fields[key] = _REFERENCE.sub(rf"\g<1>{geometry}", fields[key])
    lines = (f"{key}:={value}\n" for key, value in fields.items())
    return "".join(lines).encode(errors="surrogateescape")


def _extent(inside: np.ndarray) -> str:
    """The first and the last index, along each axis, of the voxels that are not 0."""
    (box,) = scipy.ndimage.find_objects((inside != 0).view(np.uint8), max_label=1)
    return _EMPTY if box is None else " ".join(f"{side.start} {side.stop - 1}" for side in box)


def _geometry(shape: tuple[int, ...], affine: Matrix) -> str:
    """Slicer's text for a grid: the matrix from indices to RAS, and the range of each index."""
    whole, kept = np.eye(4), [*range(len(affine) - 1), 3]
    whole[np.ix_(kept, kept)] = affine
    matrix = np.diag([*NRRD_SIGNS["RAS"], 1]) @ whole + 0.0
    ranges = [end for size in shape for end in (0, size - 1)]
    return "".join(f"{number:.17g};" for number in [*matrix.ravel(), *ranges])
