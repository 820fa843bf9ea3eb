"""NRRD images, through pynrrd."""

import bz2
import contextlib
import gzip
import io
import itertools
import math
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from ..._data.grids import Grid, Matrix, scaled
from ..._data.headers import NRRD_SIGNS, GridHeader
from ..._data.shapes import Image, header_of, origin_of
from .._format import Format
from .._landmarks.common import MILLIMETRES, stated_unit
from .._source import RECOPY, Source, decode
from .scans import (
    NO_SPACE,
    ScanOrigin,
    as_stored,
    check_sizes,
    completed,
    in_space,
    is_as_read,
    library,
    scan,
    vectors_in_space,
)
from .segments import segment_lines, segments_in

Header = dict[str, Any]

SUFFIXES = (".nrrd",)

_SPACES = {
    "LPS": "left-posterior-superior",
    "RAS": "right-anterior-superior",
    "LAS": "left-anterior-superior",
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_UNPACKERS: dict[str, Callable[[io.BytesIO], gzip.GzipFile | bz2.BZ2File]] = {
    "gzip": gzip.open,
    "gz": gzip.open,
    "bzip2": bz2.open,
    "bz2": bz2.open,
}
_JOINED_FIELDS = {  # names may lack their spaces, and pynrrd would take these for text
    "spacedirections": "double matrix",
    "spaceorigin": "double vector",
    "spaceunits": "quoted string list",
}
_FAILURES = (  # what pynrrd and the unpackers raise for a damaged file
    AttributeError,
    EOFError,
    IndexError,
    OSError,
    OverflowError,
    RuntimeWarning,
    StopIteration,
    TypeError,
    ValueError,
    zlib.error,
)
_WIDEST = 8  # The most bytes that one value can take.


def read(source: Source) -> list[Image]:
    """The values with the file's fastest axis first, at the points where ITK puts them."""
    nrrd, stream = library("nrrd", "NRRD", source), io.BytesIO(source.data)
    lines = list(itertools.takewhile(bytes.strip, stream))  # a blank line ends the header
    with _parsing(source):
        header = nrrd.read_header(map(_for_pynrrd, lines), _JOINED_FIELDS)
        fields = {name.replace(" ", "").lower(): value for name, value in header.items()}
        sizes = tuple(fields["sizes"].tolist())
        axes = _spatial_axes(fields, len(sizes))
    if "datafile" in fields or any(fields.get(skip) for skip in ("lineskip", "byteskip")):
        raise source.error(
            "the voxels do not follow the header, which points elsewhere for them. Save the image "
            "as one .nrrd file."
        )
    shape = tuple(sizes[axis] for axis in axes)
    check_sizes(source, sizes, shape)
    with _parsing(source):
        values = _voxels(header, stream, math.prod(sizes)).reshape(shape)
        affine = _affine(fields, axes, shape)
    space = _initials(fields.get("space", ""))
    notes = [NO_SPACE]
    if has_space := space in NRRD_SIGNS and len(affine) == 4:
        affine = np.diag([*NRRD_SIGNS[space], 1]) @ affine
        notes = ["coordinates are LPS" + f", converted from the file's {space}" * (space != "LPS")]
    unit = _unit(source, fields)
    segments = segments_in(b"".join(lines))
    origin = ScanOrigin(
        suffix=source.suffix,
        notes=(*notes, *([f"the unit is {unit}"] if unit else [])),
        has_space=has_space,
        unit=stated_unit(source, unit) if unit else None,
        dtype=values.dtype.name,
        space=space if has_space else "",
        segments=segments,
        segmented_on=tuple(affine.ravel().tolist()) if segments else (),
    )
    return [scan(source, values, affine, origin)]


def _for_pynrrd(line: bytes) -> bytes:
    """A line of the header, spelled so that pynrrd reads it rightly.

    pynrrd splits a vector at any space in it. It also drops letters that are not ASCII, which would
    turn µm into metres.
    """
    text = re.sub("[µμ]", "u", decode(line))  # the micro sign, and the Greek letter
    return re.sub(r"\([^()]*\)", lambda vector: "".join(vector[0].split()), text).encode()


@contextlib.contextmanager
def _parsing(source: Source) -> Iterator[None]:
    """Turn the many ways in which pynrrd fails on a damaged file into one message."""
    own = library("nrrd", "NRRD").NRRDError
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            yield
    except KeyError as error:
        raise source.error(f"the header lacks or misspells {error}. {RECOPY}") from None
    except (own, *_FAILURES) as error:
        cause = str(error)[:120].encode("ascii", "replace").decode()
        raise source.error(f"this is no whole NRRD file ({cause!r}). {RECOPY}") from None


def _spatial_axes(fields: Header, count: int) -> list[int]:
    """The first three axes that run through space, and not through time or a vector."""
    kinds = fields.get("kinds", ["domain"] * count)
    steps = fields.get("spacedirections", np.ones((count, 1)))
    if not len(kinds) == len(steps) == count:
        raise ValueError("its fields differ in their number of axes")
    in_space = [kind.lower() in _SPATIAL_KINDS for kind in kinds]
    has_step = [step is not None and not np.isnan(step).all() for step in steps]
    return [axis for axis in range(count) if in_space[axis] and has_step[axis]][:3]


def _voxels(header: Header, stream: io.BytesIO, count: int) -> Shaped[np.ndarray, "..."]:
    """Unpack the array here, since pynrrd sets no limit and overlooks a missing checksum."""
    if unpack := _UNPACKERS.get(header["encoding"].lower()):
        with unpack(stream) as packed:
            stream = io.BytesIO(packed.read(count * _WIDEST + 1))
        header = header | {"encoding": "raw"}
    values = library("nrrd", "NRRD").read_data(header, stream)
    if stream.read(3) not in (b"", b"\n", b"\r\n"):
        raise ValueError("it has more values than its header says")
    return values


def _affine(fields: Header, axes: list[int], shape: tuple[int, ...]) -> Matrix:
    """From indices to the file's own space."""
    if "spacedirections" not in fields:
        return _upright_affine(fields, axes, shape)
    steps = np.array([fields["spacedirections"][axis][:3] for axis in axes], float).T
    dim = len(steps)
    if dim < len(axes):
        raise ValueError("it has more axes than its space")
    affine = np.eye(dim + 1)
    affine[:dim, : len(axes)] = steps
    affine[:dim, dim] = fields.get("spaceorigin", np.zeros(dim))[:3]
    return completed(affine, 2) if dim > len(axes) else affine


def _upright_affine(fields: Header, axes: list[int], shape: tuple[int, ...]) -> Matrix:
    """From the fields that give each axis a spacing and a range, and no direction."""
    spacings, lows, highs = (
        np.asarray(fields[name])[axes] if name in fields else np.full(len(axes), np.nan)
        for name in ("spacings", "axismins", "axismaxs")
    )
    centres = fields.get("centerings", fields.get("centers", "").split())
    is_cell = np.array([not centres or centres[axis] != "node" for axis in axes])
    ranged = (highs - lows) / np.maximum(np.array(shape) - 1 + is_cell, 1)
    spacings = np.where(np.isnan(spacings), np.nan_to_num(ranged, nan=1), spacings)
    affine = np.diag([*spacings, 1])
    affine[:-1, -1] = fields.get("spaceorigin", np.nan_to_num(lows + is_cell * spacings / 2))
    return affine


def _initials(space: str) -> str:
    """RAS for right-anterior-superior, however its words are joined, and with or without time."""
    words = re.findall("RIGHT|LEFT|ANTERIOR|POSTERIOR|SUPERIOR", space.upper())
    return "".join(word[0] for word in words) or space.upper()[:3]


def _unit(source: Source, fields: Header) -> str:
    """The name of the one unit that the axes have, or nothing."""
    stated: list[str] = fields.get("spaceunits") or fields.get("units") or []
    names = set(stated[:3]) - {""}
    if len(names) > 1:
        raise source.error("the axes have different units. Save the image with one for all.")
    return next(iter(names), "")


def write(image: Image, suffix: str) -> bytes:
    """Compressed, in the space and the unit of the file that the grid came from, or else in LPS."""
    (values, affine), header, origin = as_stored(image), header_of(image), origin_of(image)
    lines = b""
    if origin and origin.segments and values.dtype.kind != "f":  # a mean of labels has no segments
        in_file, read = _in_file_unit(affine, header)[0], getattr(origin, "segmented_on", ())
        new_affine = None if is_as_read(in_file, read, header.plane) else in_file
        lines = segment_lines(origin.segments, values, new_affine)
    if values.ndim < len(affine) - 1:  # ITK needs as many axes as the space has
        if _is_plane_of_x_and_y(affine):
            affine = affine[np.ix_([0, 1, 3], [0, 1, 3])]
        else:
            values = values[..., None]
    return _encode(values, *_in_file_unit(affine, header), header.space or "LPS", lines)


def write_vectors(
    vectors: Float[np.ndarray, "*grid d"],
    grid: Grid,
    header: GridHeader,
    across: float,
    suffix: str,
) -> bytes:
    """Components along the fastest axis. The space is LPS, since ITK never turns the vectors."""
    affine, plane = grid.affine, header.plane
    if plane is not None and (plane.stored or not _is_plane_of_x_and_y(in_space(affine, plane))):
        vectors, affine = vectors_in_space(vectors, plane, across), in_space(affine, plane)
    affine, unit = _in_file_unit(affine, header)
    if header.unit and unit:
        vectors = vectors * (header.unit / MILLIMETRES[unit])
    return _encode(np.moveaxis(vectors, -1, 0), affine, unit)


def _is_plane_of_x_and_y(affine: Matrix) -> bool:
    """Whether the first two axes lie at z = 0, so that a 2-D file loses nothing of their place."""
    return bool(affine[2, 2] and not affine[2, [0, 1, 3]].any())


def _in_file_unit(affine: Matrix, header: GridHeader) -> tuple[Matrix, str | None]:
    """The affine in the unit that the grid was read in, and the name of that unit.

    ITK takes an NRRD file's numbers as they stand, so a result lies on its target only if both
    have one unit. A unit that has no name here gives way to millimetres.
    """
    if header.unit is None:
        return affine, None
    wanted = header.file_unit or header.unit
    name = next((name for name, size in MILLIMETRES.items() if math.isclose(size, wanted)), "mm")
    return scaled(affine, header.unit / MILLIMETRES[name]), name


def _encode(
    array: Shaped[np.ndarray, "..."],
    affine: Matrix,
    unit: str | None,
    space: str = "LPS",
    more_lines: bytes = b"",
) -> bytes:
    """An array with one axis more than its space has vectors along the first."""
    dim = len(affine) - 1
    extra = array.ndim - dim
    if dim == 3:
        affine = np.diag([*NRRD_SIGNS[space], 1]) @ affine + 0.0
    header = {
        **({"space": _SPACES[space]} if dim == 3 else {"space dimension": dim}),
        "kinds": ["vector"] * extra + ["domain"] * dim,
        "space directions": np.vstack([np.full((extra, dim), np.nan), affine[:-1, :-1].T]),
        "space origin": affine[:-1, -1],
        **({"space units": [unit] * dim} if unit else {}),
    }
    buffer = io.BytesIO()
    library("nrrd", "NRRD").write(buffer, array, header, compression_level=1)
    text, voxels = buffer.getvalue().split(b"\n\n", 1)
    text = re.sub(rb"(#.*\n)+", b"", text, count=1)  # pynrrd's comments hold the time
    return b"".join([text, b"\n", more_lines, b"\n", voxels])


FORMAT = Format(suffixes=SUFFIXES, read=read, write_image=write)
