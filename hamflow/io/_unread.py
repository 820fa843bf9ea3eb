"""Formats that are known and not read, so that a message can name them and say what to do."""

import dataclasses
import re
from pathlib import Path

from ._source import Source

_AS_TABLE = "Export the coordinates as .csv."
_AS_MESH = "Convert it to .ply, .vtk, .obj or .stl."
_AS_SCAN = "Convert it to .nii.gz or .nrrd."

# Only these are searched for another format's first bytes: a binary STL, say, may start with any.
_PLAIN_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".pts", ".dta")
_FIRST_BYTES = 512  # Enough for every pattern below. The deepest, NIfTI's, ends at byte 348.


@dataclasses.dataclass(frozen=True)
class _Unread:
    """A format that is not read, with its suffixes, separated by spaces, and its first bytes."""

    name: str
    remedy: str
    suffixes: str = ""
    start: bytes | None = None


_UNREAD = [
    _Unread("an Amira or Avizo file", _AS_TABLE, ".am .landmarkascii", rb"# (Amira|Avizo|HyperM)"),
    _Unread("an Amira or Avizo surface", _AS_MESH, ".surf", rb"# HyperSurface"),
    _Unread("a MorphoJ project", "In MorphoJ, export the dataset as text.", ".morphoj"),
    _Unread("a Stratovan Checkpoint project", "Export the landmarks as .nts.", ".ckpt"),
    _Unread("an IDAV Landmark project", "Export the landmarks as .pts or .dta.", ".land"),
    _Unread("MeshLab's picked points", _AS_TABLE, ".pp", rb"<!DOCTYPE PickedPoints"),
    _Unread("an MNI tag file", _AS_TABLE, ".tag", rb"MNI Tag Point File"),
    _Unread("an iBUG file of face points", _AS_TABLE, "", rb"version: *1\s+n_points:"),
    _Unread("transformix's output", _AS_TABLE, "", rb"Point\s+\d+\s*; InputIndex"),
    _Unread("a Slicer scene", "Save the markups as .mrk.json.", ".mrb .mrml"),
    _Unread("an Excel workbook", "Save the sheet as .csv.", ".xlsx .xlsm .xlsb"),
    _Unread("an Excel workbook", "Save the sheet as .csv.", ".xls", rb"\xd0\xcf\x11\xe0"),
    _Unread("a spreadsheet", "Save the sheet as .csv.", ".ods .numbers"),
    _Unread(
        "an Excel workbook or another zip archive",
        "Save the sheet as .csv, or unpack the archive.",
        start=rb"PK\x03\x04",
    ),
    _Unread("an archive", "Unpack it.", ".zip .tar .tar.gz .tgz .7z .rar"),
    _Unread("an archive of arrays, or a saved model", "Save the points as .npy.", ".npz"),
    _Unread("a MATLAB file", _AS_TABLE, ".mat", rb"MATLAB \d\.\d MAT-file"),
    _Unread("R's binary data", _AS_TABLE, ".rds .rda .rdata", rb"RD[AX][23]\n"),
    _Unread("Stata's binary data", _AS_TABLE, start=rb"<stata_dta>"),
    _Unread("an HDF5 file", _AS_TABLE, ".h5 .hdf5", rb"\x89HDF"),
    _Unread("a Parquet table", _AS_TABLE, ".parquet", rb"PAR1\x15"),
    _Unread("a document", _AS_TABLE, ".pdf .rtf .doc .docx", rb"%PDF-\d|\{\\rtf"),
    _Unread("a DICOM image", _AS_SCAN, ".dcm .dicom", rb".{127}\0DICM"),
    _Unread("an NRRD header without its voxels", "Save the image as one .nrrd file.", ".nhdr"),
    _Unread("half of an Analyze or NIfTI pair", _AS_SCAN, ".hdr .img .img.gz", rb".{344}ni1\0"),
    _Unread("a FreeSurfer or MINC image", _AS_SCAN, ".mgh .mgz .mnc"),
    _Unread("a GIFTI surface", _AS_MESH, ".gii", rb"<\?xml.*<(!DOCTYPE )?GIFTI"),
    _Unread("a glTF scene", _AS_MESH, ".gltf .glb", rb"glTF\x02"),
    _Unread("a Gmsh mesh", _AS_MESH, ".msh", rb"\$MeshFormat"),
    _Unread("a BYU mesh", _AS_MESH, ".byu"),
    _Unread("an XML document", _AS_TABLE, ".xml", rb"<\?xml "),
    _Unread("a web page", "Download the file itself.", ".html", rb"\s*(?i:<!DOCTYPE html|<html)"),
]

# Formats that are read, but only under their own suffix.
_MISNAMED = {
    ".vtk": rb"# vtk DataFile",
    ".ply": rb"ply\s+format ",
    ".stl": rb"solid[^\n]*\s+facet normal",
    ".off": rb"C?N?OFF\s+\d+ +\d+ +\d+",
    ".png": rb"\x89PNG",
    ".nii": rb".{344}n\+1\0|.{4}n\+2\0",
    ".nrrd": rb"NRRD000",
    ".mha": rb"ObjectType = Image",
    ".jpg": rb"\xff\xd8\xff",
    ".tif": rb"II\*\0[^\0]\0\0\0|II\+\0\x08\0|MM\0[*+]",
    ".npy": rb"\x93NUMPY",
}


def refuse_by_suffix(path: Path) -> None:
    """Raise if the suffix is that of a format which is not read."""
    for unread in _UNREAD:
        if path.name.lower().endswith(tuple(unread.suffixes.split())):
            raise ValueError(f"{path}: {_refusal(unread)}")


def refuse_by_content(source: Source) -> None:
    """Raise if a file with a plain suffix, such as .txt, starts as another format does."""
    if source.suffix not in _PLAIN_SUFFIXES:
        return
    start = source.data[:_FIRST_BYTES].removeprefix(b"\xef\xbb\xbf")
    for unread in _UNREAD:
        if unread.start and re.match(unread.start, start, re.DOTALL):
            raise source.error(_refusal(unread))
    for suffix, pattern in _MISNAMED.items():
        if re.match(pattern, start, re.DOTALL):
            raise source.error(f"the content is that of a {suffix} file. Give it that suffix.")


def _refusal(unread: _Unread) -> str:
    return f"this is {unread.name}, which hamflow does not read. {unread.remedy}"
