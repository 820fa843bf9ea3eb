"""The list of formats, from which every list of suffixes follows."""

import importlib
from pathlib import Path

from ._format import Format

_MODULES = [  # in the order in which messages name them
    "._tables.text",
    "._tables.npy",
    "._landmarks.tps",
    "._landmarks.fcsv",
    "._landmarks.markups",
    "._meshes.vtk",
    "._meshes.ply",
    "._meshes.obj",
    "._meshes.stl",
    "._images.png",
]


def _formats_by_suffix() -> dict[str, Format]:
    formats: dict[str, Format] = {}
    for module in _MODULES:
        declared: Format = importlib.import_module(module, __package__).FORMAT
        for suffix in declared.suffixes:
            if suffix in formats:
                raise ImportError(f"{module} claims {suffix}, which another format has.")
            formats[suffix] = declared
    return formats


FORMATS = _formats_by_suffix()

READ_SUFFIXES = tuple(FORMATS)
"""The files that can be read."""

SHAPE_SUFFIXES = tuple(s for s, f in FORMATS.items() if f.write_shape or f.write_shapes)
"""The files to which a shape can be written."""

IMAGE_SUFFIXES = tuple(s for s, f in FORMATS.items() if f.write_image)
"""The files to which an image can be written."""

WRITE_SUFFIXES = tuple(s for s in FORMATS if s in SHAPE_SUFFIXES + IMAGE_SUFFIXES)
"""The files to which a shape or an image can be written."""


def suffix_in(path: Path) -> str:
    """The longest ending of `path` that names a format, or else its last suffix, in lower case."""
    endings = [suffix for suffix in FORMATS if path.name.lower().endswith(suffix)]
    return max(endings, key=len, default=path.suffix.lower())
