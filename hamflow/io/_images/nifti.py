"""NIfTI images, through nibabel."""

import gzip
import io
import math
import warnings
import zlib
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Shaped

from ..._base.atomic import MAX_BYTES
from ..._base.errors import HamflowWarning
from ..._data.grids import Grid, Matrix, scaled
from ..._data.headers import Forms, GridHeader
from ..._data.shapes import Image, header_of, origin_of
from .._format import Format
from .._source import RECOPY, Source
from .._space import space_note
from .nifti_space import FLIP, Choice, affine_of, is_square
from .scans import (
    NO_SPACE,
    ScanOrigin,
    as_stored,
    check_sizes,
    in_space,
    is_as_read,
    library,
    scan,
    vectors_in_space,
)

if TYPE_CHECKING:
    from nibabel import Nifti1Header

Stream = gzip.GzipFile | io.BytesIO

SUFFIXES = (".nii", ".nii.gz")

_LONGEST_AXIS = 2**15 - 1  # in NIfTI-1
_UNITS = {1: ("meter", 1e3), 2: ("mm", 1.0), 3: ("micron", 1e-3)}  # by code, in millimetres
_QFORM = "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"
_SFORM = "srow_x", "srow_y", "srow_z"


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
    is_scaled = math.isfinite(slope) and slope != 0 and (slope, intercept) != (1, 0)
    values = raw.astype(np.float64) * slope + np.nan_to_num(intercept) if is_scaled else raw

    has_space = bool(header["qform_code"] > 0 or header["sform_code"] > 0)
    notes = [space_note(ras=True) if has_space else NO_SPACE]
    choice = affine_of(source, header, np.atleast_3d(raw).shape)
    name, millimetres = _UNITS.get(int(header["xyzt_units"]) % 8, ("", None))
    if millimetres:
        choice = choice._replace(affine=scaled(choice.affine, millimetres))
        notes.append("the unit is mm" + f", converted from the file's {name}s" * (name != "mm"))
    origin = ScanOrigin(
        suffix=source.suffix,
        notes=tuple(notes),
        has_space=has_space,
        unit=1.0 if millimetres else None,
        dtype=raw.dtype.name,
        forms=_forms(header, choice),
    )
    return [scan(source, values, choice.affine, origin)]


def _forms(header: "Nifti1Header", choice: Choice) -> Forms | None:
    """The header's two forms, or None if one is damaged and so is not worth passing on."""
    qform_code, sform_code = int(header["qform_code"]), int(header["sform_code"])
    qform = np.array([header[name] for name in _QFORM]) if qform_code > 0 else np.zeros(6)
    sform = np.ravel([header[name] for name in _SFORM]) if sform_code > 0 else np.zeros(12)
    arrays = header["pixdim"][:4], qform, sform, choice.affine.ravel()
    if not all(np.isfinite(array).all() for array in arrays):
        return None
    codes = qform_code, sform_code, choice.code, int(header["xyzt_units"]) % 8
    pixdim, quaternion, rows, affine = (tuple(array.tolist()) for array in arrays)
    return Forms(*codes, pixdim, quaternion, rows, affine, choice.is_ambiguous)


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
    sizes = sizes[:3] + tuple(size or 1 for size in sizes[3:])  # some programs leave 0 for "unused"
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
    """The values without scaling, under the forms of the file that the grid came from."""
    if (origin := origin_of(image)) and origin.segments:
        message = "NIfTI cannot hold the names and colours of segments. Use .seg.nrrd to keep them."
        warnings.warn(message, HamflowWarning, stacklevel=4)
    return _encode(*as_stored(image), header_of(image), suffix)


def write_vectors(
    vectors: Float[np.ndarray, "*grid d"],
    grid: Grid,
    header: GridHeader,
    across: float,
    suffix: str,
) -> bytes:
    """Components along the fifth axis. With the intent "vector", ITK takes them as LPS.

    ITK converts a grid to millimetres, but not the vectors on it. So they are converted here.
    """
    affine, plane = grid.affine, header.plane
    if plane is not None:
        affine = in_space(affine, plane)
    if plane is not None and (plane.stored or plane.normal != 2):
        vectors = vectors_in_space(vectors, plane, across)
    if vectors.shape[2:] == (1, 3):  # ITK would drop that axis, and find 3 components in a plane
        vectors = vectors.repeat(2, axis=2)
    array = (vectors * (header.unit or 1)).reshape(*(*vectors.shape[:-1], 1, 1)[:4], -1)
    return _encode(array, affine, header, suffix, intent="vector")


def _encode(
    array: Shaped[np.ndarray, "..."],
    affine: Matrix,
    header: GridHeader,
    suffix: str,
    *,
    intent: str = "none",
) -> bytes:
    nibabel = library("nibabel", "NIfTI")
    kind = nibabel.Nifti1Image if max(array.shape) <= _LONGEST_AXIS else nibabel.Nifti2Image
    image, forms = kind(array, None, dtype=array.dtype), header.forms
    if forms and is_as_read(scaled(affine, header.unit or 1), forms.affine, header.plane):
        _restore_forms(image.header, forms)
    else:
        _make_forms(image.header, affine, header)
    image.header.set_intent(intent)
    content = image.to_bytes()
    return gzip.compress(content, compresslevel=1, mtime=0) if suffix.endswith(".gz") else content


def _restore_forms(fields: "Nifti1Header", forms: Forms) -> None:
    fields["qform_code"], fields["sform_code"] = forms.qform_code, forms.sform_code
    fields["xyzt_units"], fields["pixdim"][:4] = forms.unit_code, forms.pixdim
    values = [*forms.qform, *np.reshape(forms.sform, (3, 4))]
    for name, value in zip(_QFORM + _SFORM, values, strict=True):
        fields[name] = value


def _make_forms(fields: "Nifti1Header", affine: Matrix, header: GridHeader) -> None:
    """Set both forms to the affine, for a grid that no NIfTI file has described."""
    names = [name for name, size in _UNITS.values() if math.isclose(size, header.unit or 0)]
    if header.unit and not names:  # such as centimetres, for which NIfTI has no code
        affine, names = scaled(affine, header.unit), ["mm"]
    stored, kept = np.eye(4), [*range(len(affine) - 1), 3]
    stored[np.ix_(kept, kept)] = affine
    stored = FLIP @ stored + 0.0
    # A new grid for an image from NIfTI is still in the space of its old one, such as MNI.
    code = header.forms.used_code if header.forms and header.forms.used_code else 1
    fields.set_sform(stored, "scanner")
    fields.set_qform(stored, "scanner")
    fields["sform_code"], fields["qform_code"] = code, code if is_square(stored) else 0
    fields.set_xyzt_units(*names)


FORMAT = Format(suffixes=SUFFIXES, read=read, write_image=write, unpacks=True)
