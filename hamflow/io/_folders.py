"""Which files of a folder make up its collection, and which of its folders are subjects.

Results often lie among the data that they came from. They are passed over, unless there is nothing
else: whoever names a folder of fitted shapes or of frames means to read them. Only the top folder
of a run, with its report and its tables, is never a collection.
"""

import os
import warnings
from collections import Counter
from pathlib import Path

from .._base import record
from .._base.atomic import keep
from .._base.errors import HamflowWarning, some
from ._names import natural_key
from ._options import ReadOptions
from ._registry import IMAGE_SUFFIXES, READ_SUFFIXES, SHAPE_SUFFIXES, format_of, suffix_in
from ._source import Source
from ._unread import refuse_by_suffix

# Files whose names start so are passed over.
_NOT_DATA = (".", "~$", "readme", "licence", "license", "thumbs.db", "desktop.ini")
# Most such files, like report.json, hold no shapes, so their content decides.
_GENERAL_SUFFIXES = (".json", ".dta")

_SCAN_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")


def files_in(folder: Path, *, any_format: bool = False) -> list[Path]:
    """List the files that make up a folder's collection, in natural order.

    A collection is of one kind, in any mixture of formats: shapes if the folder has any, or else
    scans, or else pictures. A warning names the files that are left out. A command takes the
    returned files for its inputs, and will not write over them.

    Args:
        folder: The folder to list.
        any_format: Take the files of all kinds, since they are the objects of one subject.

    Raises:
        ValueError: No file can be read, or two files seem to be one subject in two formats.
    """
    files, results = _files_and_results(folder)
    if any(map(_has_format, files)):
        # Plain results are expected in an output folder and in a subject's. Elsewhere the user may
        # have added a file to a collection of results, and must hear that only that file is read.
        is_expected = any_format or _has_record(folder)
        _warn_of_results(folder, results, only_changed=is_expected)
    elif _has_record(folder) and folder / "report.json" in results:
        raise ValueError(
            f"{folder}: the files in this folder are the results of a run, and no collection. To "
            "read any of them, name them."
        )
    else:
        files = sorted([*files, *results], key=lambda file: natural_key(file.name))
    kinds = {file: 0 if any_format else _kind(file) for file in files if _has_format(file)}
    unknown = [file for file in files if file not in kinds]
    if not kinds:
        for file in unknown:
            refuse_by_suffix(file)
        suffixes = ", ".join(READ_SUFFIXES)
        raise ValueError(f"{folder}: no file in this folder is in a known format: {suffixes}.")
    preferred = min(kinds.values())
    taken = [file for file, kind in kinds.items() if kind == preferred]
    if not any_format:
        _refuse_namesakes(folder, taken)
    if others := [file for file, kind in kinds.items() if kind != preferred]:
        suffixes = ", ".join(dict.fromkeys(map(suffix_in, taken)))
        message = (
            f"{folder}: only the {suffixes} files are read, and not {_names(others)}. "
            "To read those, name them, or move them to a folder of their own."
        )
        warnings.warn(message, HamflowWarning, stacklevel=3)
    if unknown:
        message = f"{folder}: files of unknown formats are left out: {_names(unknown)}."
        warnings.warn(message, HamflowWarning, stacklevel=3)
    keep(taken)
    return taken


def folders_in(folder: Path) -> list[Path]:
    """List the subfolders that may be subjects, in natural order.

    A subfolder that hamflow has written to counts only if it also holds a file of the user's that
    is named like the commonest object among the subjects. So a subject's folder may receive
    results, and an output folder with the user's notes in it is still not a subject.
    """
    objects = {inner: _object_names(inner) for inner in _listed(folder) if inner.is_dir()}
    if not (any(objects.values()) or _object_names(folder)):
        return [inner for inner in objects if not _is_output(inner)]
    plain = [names for inner, names in objects.items() if names and not _has_record(inner)]
    counts = Counter(name for names in plain or objects.values() for name in names)
    most = max(counts.values(), default=0)
    usual = {name for name, count in counts.items() if count == most}
    subjects = [inner for inner in objects if objects[inner] & usual or not _is_written(inner)]
    for inner in sorted(objects.keys() - subjects):
        _warn_of_results(inner, _files_and_results(inner)[1], only_changed=True)
    return subjects


def subjects_in(folder: Path) -> list[Path]:
    """List the subjects' folders, in each of which every file is one of the subject's objects.

    The subjects are the subfolders, and any files beside them, such as a table of covariates, are
    ignored. The folder is itself the one subject if it has no subfolders, or has files and only one
    subfolder.
    """
    inner = folders_in(folder)
    has_files = any(map(_has_format, _files_and_results(folder)[0]))
    return inner if len(inner) > has_files else [folder]


def _listed(folder: Path) -> list[Path]:
    return sorted(filter(_may_be_data, folder.iterdir()), key=lambda path: natural_key(path.name))


def _files_and_results(folder: Path) -> tuple[list[Path], list[Path]]:
    """The user's files in a folder, and the files that hamflow wrote there."""
    files, written = [p for p in _listed(folder) if not p.is_dir()], record.results_in(folder)
    results = dict.fromkeys(f for f in files if f.name in written or record.is_figure(f))
    return [file for file in files if file not in results], list(results)


def _warn_of_results(folder: Path, results: list[Path], *, only_changed: bool) -> None:
    """Warn of the results that are left out of a collection.

    With `only_changed`, only those results are named that differ from what hamflow wrote. Such a
    file may be an edited table, or new data under an old name.
    """
    written = record.results_in(folder)
    doubtful = [file for file in results if file.name in written and _has_format(file)]
    if only_changed:
        doubtful = [f for f in doubtful if record.digest_of(f) not in written[f.name]]
    if doubtful:
        message = (
            f"{folder}: these files have the names of results that hamflow wrote there, and are "
            f"left out: {_names(doubtful)}. To read them, name them, or rename them."
        )
        warnings.warn(message, HamflowWarning, stacklevel=4)


def _object_names(folder: Path) -> set[str]:
    """The names, without their suffixes, of the user's files of known formats in a folder."""
    files = _files_and_results(folder)[0] if os.access(folder, os.R_OK) else []
    return {_stem(file) for file in files if _has_format(file)}


def _has_record(folder: Path) -> bool:
    return os.path.isdir(folder / record.OWN)


def _is_output(folder: Path) -> bool:
    """Whether a folder is an output folder, or has one at any depth."""
    return any(record.OWN in folders for _, folders, _ in os.walk(folder))


def _is_written(folder: Path) -> bool:
    """Whether hamflow has written to a folder, at any depth."""
    places = ((Path(place), files) for place, _, files in os.walk(folder))
    return _is_output(folder) or any(
        record.results_in(place) or any(record.is_figure(place / name) for name in files)
        for place, files in places
    )


def _may_be_data(file: Path) -> bool:
    if file.suffix in (".raw", ".zraw") and file.with_suffix(".mhd").is_file():
        return False  # these are the voxels of a MetaImage, which are read through its header
    is_passed_over = file.name.lower().startswith(_NOT_DATA) or file.name == record.KEPT
    return not is_passed_over and suffix_in(file) != ".series"


def _kind(file: Path) -> int:
    """0 for a file of shapes, 1 for a scan and 2 for a picture. A folder's lowest kind is read.

    The order follows from what users keep together: photographs lie beside the landmarks that were
    placed on them, and previews lie beside their scans.
    """
    suffix = suffix_in(file)
    if suffix in SHAPE_SUFFIXES or suffix not in IMAGE_SUFFIXES:  # .npy is in both lists
        return 0
    return 1 if suffix in _SCAN_SUFFIXES else 2


def _refuse_namesakes(folder: Path, files: list[Path]) -> None:
    """Refuse a pair such as skull.ply and skull.stl, which would count one subject twice."""
    first_named: dict[str, Path] = {}
    for file in files:
        if (other := first_named.setdefault(_stem(file), file)) != file:
            raise ValueError(
                f"{folder}: {other.name} and {file.name} seem to be one subject in two formats. "
                "Name the files to read, or move or rename one of the two."
            )


def _stem(file: Path) -> str:
    return file.name[: -len(suffix_in(file))]


def _has_format(file: Path) -> bool:
    suffix = suffix_in(file)
    if suffix not in _GENERAL_SUFFIXES:
        return suffix in READ_SUFFIXES
    try:
        format_of(Source(file, suffix, ReadOptions()))
    except (OSError, ValueError):
        return False
    return True


def _names(files: list[Path]) -> str:
    return some([file.name for file in files])
