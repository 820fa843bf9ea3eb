"""Which files of a folder make up its collection."""

import warnings
from pathlib import Path

from .._errors import HamflowWarning, some
from ._names import natural_key
from ._options import Options
from ._registry import READ_SUFFIXES, format_of, suffix_in
from ._source import Source
from ._unread import refuse_by_suffix

_NOT_DATA = (".", "~$", "readme", "licence", "license", "thumbs.db", "desktop.ini")  # as prefixes
_GENERAL_SUFFIXES = (".json", ".dta")  # mostly not shapes, as report.json is not: the content tells

# The formats of the first release. Never add to them: a folder that holds one of these must give
# the same collection, however many formats hamflow learns.
_FIRST_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".npy", ".tps", ".fcsv", ".mrk.json"),
    *(".vtk", ".ply", ".obj", ".stl", ".png"),
)
# Photographs lie beside their landmarks, and previews beside their scans.
_IMAGE_RANKS = {".nii": 2, ".nii.gz": 2, ".nrrd": 2, ".tif": 3, ".tiff": 3, ".jpg": 3, ".jpeg": 3}
_IMAGE_RANKS |= {".mha": 4, ".mhd": 4}  # learnt later, so they must not displace the others


def files_in(folder: Path, *, any_format: bool = False) -> list[Path]:
    """The files that make up a folder's collection, in natural order.

    With `any_format`, those of newer formats are not left out beside those of older ones.
    """
    files = sorted(
        (p for p in folder.iterdir() if not p.is_dir() and _may_be_data(p)),
        key=lambda file: natural_key(file.name),
    )
    ranks = {file: 0 if any_format else _rank(file) for file in files if _has_format(file)}
    best = min(ranks.values(), default=0)
    first = [file for file, rank in ranks.items() if rank == best]
    later = [file for file, rank in ranks.items() if rank > best]
    unknown = [file for file in files if file not in ranks]
    if not first:
        for file in unknown:
            refuse_by_suffix(file)
        suffixes = ", ".join(READ_SUFFIXES)
        raise ValueError(f"{folder}: no file in this folder is in a known format: {suffixes}.")
    if later:
        beside = ", ".join(dict.fromkeys(map(suffix_in, first)))
        message = (
            f"{folder}: only the {beside} files are read, and not {_names(later)}. "
            "To read those, name them, or move them to a folder of their own."
        )
        warnings.warn(message, HamflowWarning, stacklevel=3)
    if unknown:
        message = f"{folder}: files of unknown formats are left out: {_names(unknown)}."
        warnings.warn(message, HamflowWarning, stacklevel=3)
    return first


def folders_in(folder: Path) -> list[Path]:
    """The folders within one, in natural order, without hidden ones."""
    folders = (path for path in folder.iterdir() if path.is_dir() and _may_be_data(path))
    return sorted(folders, key=lambda path: natural_key(path.name))


def _may_be_data(file: Path) -> bool:
    if file.suffix in (".raw", ".zraw") and file.with_suffix(".mhd").is_file():
        return False  # these are the voxels of a MetaImage, which are read through its header
    return not file.name.lower().startswith(_NOT_DATA) and suffix_in(file) != ".series"


def _rank(file: Path) -> int:
    """Of a folder's files, those with the lowest rank are read."""
    suffix = suffix_in(file)
    return 0 if suffix in _FIRST_SUFFIXES else _IMAGE_RANKS.get(suffix, 1)


def _has_format(file: Path) -> bool:
    suffix = suffix_in(file)
    if suffix not in _GENERAL_SUFFIXES:
        return suffix in READ_SUFFIXES
    try:
        format_of(Source(file, suffix, Options()))
    except (OSError, ValueError):
        return False
    return True


def _names(files: list[Path]) -> str:
    return some([file.name for file in files])
