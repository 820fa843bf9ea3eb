"""MetaImage, through SimpleITK: a .mha file, or a .mhd header with its data file."""

import contextlib
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..._data.shapes import Image, origin_of
from .._format import Format
from .._landmarks.common import stated_unit
from .._source import RECOPY, Source
from .scans import ScanOrigin, as_stored, check_sizes, library, scan

_RESULT_SUFFIX = ".mha"  # one file, which can be written whole or not at all
_UNIT_KEY = "ITK_VoxelUnits"  # SimpleITK's name for the header's DistanceUnits

# The header's last line, which says where the voxels are.
_DATA_LINE = re.compile(rb"^[ \t]*ElementDataFile[ \t]*[=:][ \t]*([^\r\n]*)\r?\n?", re.MULTILINE)
_VOXELS_FOLLOW = re.compile(rb"ElementDataFile[ \t]*[=:][ \t]*(?i:LOCAL)\s")
_IS_TEXT = re.compile(rb"^[ \t]*BinaryData[ \t]*[=:][ \t]*[Ff0]", re.MULTILINE)
_DIMENSION = re.compile(rb"^[ \t]*NDims[ \t]*[=:][ \t]*[1-5][ \t\r]*$", re.MULTILINE)
_IS_COMPRESSED = re.compile(rb"^[ \t]*CompressedData[ \t]*[=:][ \t]*[Tt1]", re.MULTILINE)


def read(source: Source) -> list[Image]:
    """The file's numbers, with its fastest axis first, in LPS as ITK takes them."""
    sitk = library("SimpleITK", "MetaImage", source)
    header, data, is_apart = _parts(source)
    if not _DIMENSION.search(header):  # SimpleITK would crash the process on a negative number
        raise source.error(f"the header's NDims is not a number from 1 to 5. {RECOPY}")
    # SimpleITK reads only from paths, and opens any file that a header names. So it is given a copy
    # of the parts that were checked, under names of our own.
    with tempfile.TemporaryDirectory() as folder, _decoding(source):
        path = Path(folder, "image.mha")
        if is_apart:
            Path(folder, "image.raw").write_bytes(data)
            path.write_bytes(header + b"ElementDataFile = image.raw\n")
        else:
            path.write_bytes(header + b"ElementDataFile = LOCAL\n" + data)
        reader = sitk.ImageFileReader()
        reader.SetImageIO("MetaImageIO")
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        sizes, channels = reader.GetSize(), reader.GetNumberOfComponents()
        check_sizes(source, sizes + (channels,) * (channels > 1), sizes[:3])
        image = reader.Execute()
    values = sitk.GetArrayFromImage(image).T.reshape(sizes[:3])
    if _IS_COMPRESSED.search(header):
        _check_compressed(source, data, values.nbytes)
    dim = values.ndim
    steps = np.reshape(image.GetDirection(), (len(sizes), -1)) * image.GetSpacing()
    affine = np.eye(dim + 1)
    affine[:dim] = np.c_[steps[:dim, :dim], image.GetOrigin()[:dim]]
    unit = stated_unit(source, image.GetMetaData(_UNIT_KEY)) if _UNIT_KEY in image else None
    origin = ScanOrigin(
        suffix=_RESULT_SUFFIX,
        notes=("coordinates are LPS",),
        has_space=True,
        unit=unit,
        dtype=values.dtype.name,
    )
    return [scan(source, values, affine, origin)]


def _parts(source: Source) -> tuple[bytes, bytes, bool]:
    """The header without its last line, the voxels' bytes, and whether those are in another file.

    The other file must lie beside the header. A header from elsewhere could otherwise have any file
    on the machine read as its voxels, and copied into the results.
    """
    content = source.data
    if not _VOXELS_FOLLOW.search(content):  # the file is all text, and any editor may have saved it
        content = "\n".join(source.lines).encode()
    line = _DATA_LINE.search(content)
    if line is None or b"ElementDataFile" in content[: line.start()]:
        raise source.error(f"the header does not say once where its voxels are. {RECOPY}")
    header, name = content[: line.start()], os.fsdecode(line[1].strip())
    if name.upper() == "LOCAL":
        end = b"\n" if _IS_TEXT.search(header) else b""  # SimpleITK needs it after the last number
        return header, content[line.end() :] + end, False
    file = source.path.parent / name
    if file.parent != source.path.parent or not file.is_file():
        raise source.error(
            f"the voxels are said to be in {name!r}, which is not one file in the header's folder. "
            "Put the data file beside the header, or save the image as one .mha file."
        )
    return header, Source(file, file.suffix, source.options, unpack=False).data, True


@contextlib.contextmanager
def _decoding(source: Source) -> Iterator[None]:
    """Replace SimpleITK's error, which names the copy and seldom the true cause."""
    try:
        yield
    except RuntimeError:
        raise source.error(f"SimpleITK cannot read this MetaImage. {RECOPY}") from None


def _check_compressed(source: Source, data: bytes, size: int) -> None:
    """Refuse damaged compressed voxels, for which SimpleITK gives wrong numbers and no error."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with the header of zlib or of gzip
    with contextlib.suppress(zlib.error):
        if len(stream.decompress(data, size + 1)) == size and stream.eof:
            return
    raise source.error(f"the compressed voxels do not unpack to the header's sizes. {RECOPY}")


def write(image: Image, suffix: str) -> bytes:
    """The header and the voxels in one file, under either suffix.

    Lengths in a known unit become millimetres, since ITK's programs pay no heed to a file's unit.
    """
    sitk = library("SimpleITK", "MetaImage")
    (values, affine), origin = as_stored(image), origin_of(image)
    if len(affine) == 4:  # a slice in space needs its third axis
        values = np.atleast_3d(values)
    unit = origin.unit if origin else None
    steps, first = np.hsplit(affine[:-1] * (unit or 1), [-1])
    spacing = np.linalg.norm(steps, axis=0)
    result = sitk.GetImageFromArray(values.T)
    result.SetSpacing(spacing.tolist())
    result.SetOrigin(first.ravel().tolist())
    result.SetDirection((steps / spacing).ravel().tolist())
    if unit:
        result.SetMetaData(_UNIT_KEY, "mm")
    with tempfile.TemporaryDirectory() as folder:
        sitk.WriteImage(result, path := Path(folder, "image.mha"))
        return path.read_bytes()


FORMAT = Format(suffixes=(".mha", ".mhd"), read=read, write_image=write)
