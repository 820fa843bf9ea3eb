"""NIfTI images, through nibabel."""

import gzip
import io
import math
import zlib
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Shaped

from ..._atomic import MAX_BYTES
from ..._grids import Grid, Matrix
from ..._shapes import Image
from .._format import Format
from .._source import RECOPY, Source
from .._space import space_note
from .extra import library
from .nifti_space import FLIP, affine_of, is_square
from .numbers import unit_name
from .scans import NO_SPACE, ScanOrigin, as_stored, check_sizes, scan

if TYPE_CHECKING:
    from nibabel import Nifti1Header

Stream = gzip.GzipFile | io.BytesIO

SUFFIXES = (".nii", ".nii.gz")

_LONGEST_AXIS = 2**15 - 1  # in NIfTI-1
_UNITS = {1: ("meter", 1e3), 2: ("mm", 1.0), 3: ("micron", 1e-3)}  # by code, in millimetres


def read(source: Source) -> list[Image]:
    """The scaled values in the file's order of axes, at the points where ITK puts them."""
    stored = io.BytesIO(source.data)
    stream = gzip.GzipFile(fileobj=stored) if source.suffix.endswith(".gz") else stored
    try:
        header = _header(source, stream)
        raw = _voxels(source, header, stream)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise source.error(
            f"this is not whole gzip data. {RECOPY} If it is not compressed, take .gz off its name."
        ) from None
    slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
    scaled = math.isfinite(slope) and slope != 0 and (slope, intercept) != (1, 0)
    values = raw.astype(np.float64) * slope + np.nan_to_num(intercept) if scaled else raw

    has_space = bool(header["qform_code"] > 0 or header["sform_code"] > 0)
    notes = [space_note(ras=True) if has_space else NO_SPACE]
    affine = affine_of(source, header, np.atleast_3d(raw).shape)
    name, millimetres = _UNITS.get(int(header["xyzt_units"]) % 8, ("", None))
    if millimetres:
        affine[:3] *= millimetres
        notes.append("the unit is mm" + f", converted from the file's {name}s" * (name != "mm"))
    origin = ScanOrigin(
        suffix=source.suffix,
        notes=tuple(notes),
        has_space=has_space,
        unit=1.0 if millimetres else None,
        dtype=raw.dtype.name,
    )
    return [scan(source, values, affine, origin)]


def _header(source: Source, stream: Stream) -> "Nifti1Header":
    nibabel = library("nibabel", "NIfTI", source)
    start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in nibabel.Nifti1Header, nibabel.Nifti2Header:
        if len(start) >= kind.sizeof_hdr:
            header = kind(start[: kind.sizeof_hdr], check=False)
            if header["magic"] == kind.single_magic and 0 < header["dim"][0] < 8:
                return header
    raise source.error(
        f"there is no NIfTI header. {RECOPY} If it is compressed, its name must end in .nii.gz."
    )


def _voxels(source: Source, header: "Nifti1Header", stream: Stream) -> Shaped[np.ndarray, "..."]:
    """The array as it is stored. No more is inflated than a checked header calls for."""
    sizes = tuple(header["dim"][1 : header["dim"][0] + 1].tolist())
    check_sizes(source, sizes, sizes[:3])
    try:
        dtype = header.get_data_dtype()
    except KeyError:
        raise source.error(f"the header gives no known type of number. {RECOPY}") from None
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        kind = header.get_value_label("datatype")
        raise source.error(f"the voxels are of the type {kind}. Save them as float32 grey values.")
    offset, length = float(header["vox_offset"]), math.prod(sizes) * dtype.itemsize
    if not (offset == 0 or header.single_vox_offset <= offset < MAX_BYTES):
        raise source.error(f"the header puts the voxels at byte {offset:g}. {RECOPY}")
    stream.seek(int(offset) or header.single_vox_offset)
    content = stream.read(length)
    if len(content) < length:
        raise source.error(f"it has {len(content):,} of its {length:,} bytes of voxels. {RECOPY}")
    if stream.read(1):  # at the end, this also makes gzip test its checksum
        source.warn(
            "the file goes on after the voxels that its header describes. Check that the image "
            "looks right, and save it again."
        )
    return np.frombuffer(content, dtype).reshape(sizes[:3], order="F")


def write(image: Image, suffix: str) -> bytes:
    """With the affine as both sform and qform, and no scaling."""
    return _encode(*as_stored(image), suffix, unit=unit_name(image, dict(_UNITS.values())))


def write_vectors(vectors: Float[np.ndarray, "*grid d"], grid: Grid, suffix: str) -> bytes:
    """Components along the fifth axis. With the intent "vector", ITK takes them as LPS."""
    shape = (*grid.shape, 1, 1)[:4]
    return _encode(vectors.reshape(*shape, -1), grid.affine, suffix, intent="vector")


def _encode(
    array: Shaped[np.ndarray, "..."],
    affine: Matrix,
    suffix: str,
    *,
    unit: str | None = None,
    intent: str = "none",
) -> bytes:
    nibabel = library("nibabel", "NIfTI")
    kind = nibabel.Nifti1Image if max(array.shape) <= _LONGEST_AXIS else nibabel.Nifti2Image
    stored, kept = np.eye(4), [*range(len(affine) - 1), 3]
    stored[np.ix_(kept, kept)] = affine
    stored = FLIP @ stored + 0.0
    image = kind(array, stored, dtype=array.dtype)
    image.set_sform(stored, "scanner")
    image.set_qform(stored, "scanner" if is_square(stored) else "unknown", update_affine=False)
    image.header.set_xyzt_units(unit)
    image.header.set_intent(intent)
    content = image.to_bytes()
    return gzip.compress(content, compresslevel=1, mtime=0) if suffix.endswith(".gz") else content


FORMAT = Format(suffixes=SUFFIXES, read=read, write_image=write, unpacks=True)
