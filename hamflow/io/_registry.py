"""The list of formats, from which every list of suffixes follows."""

import importlib
from pathlib import Path

from ._format import Format
from ._source import Source

_MODULES = [  # in the order in which messages name them
    "._tables.text",
    "._tables.npy",
    "._landmarks.tps",
    "._landmarks.fcsv",
    "._landmarks.markups",
    "._landmarks.ntsys",
    "._landmarks.morphologika",
    "._landmarks.stereomorph",
    "._landmarks.idav",
    "._landmarks.elastix",
    "._meshes.vtk",
    "._meshes.vtk_xml",
    "._meshes.ply",
    "._meshes.obj",
    "._meshes.stl",
    "._meshes.off",
    "._images.png",
    "._images.nifti",
    "._images.nrrd",
    "._images.metaimage",
    "._images.tiff",
    "._images.jpeg",
]

_DECLARED: dict[str, Format] = {
    module: importlib.import_module(module, __package__).FORMAT for module in _MODULES
}
_SIGNED = [(f.signature, f) for f in _DECLARED.values() if f.signature]
_SIGNATURE_LINES = 1000  # The lines at the top of a file in which a signature is looked for.


def _formats_by_suffix() -> dict[str, Format]:
    formats: dict[str, Format] = {}
    for module, declared in _DECLARED.items():
        for suffix in declared.suffixes:
            if suffix in formats:
                raise ImportError(f"{module} claims {suffix}, which another format has.")
            formats[suffix] = declared
    return formats


FORMATS = _formats_by_suffix()

READ_SUFFIXES = tuple(dict.fromkeys([*FORMATS, *(s for sign, _ in _SIGNED for s in sign.suffixes)]))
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


def format_of(source: Source) -> Format:
    """Choose a file's format: any whose signature its content has, or else that of its suffix."""
    candidates = [(sign, declared) for sign, declared in _SIGNED if source.suffix in sign.suffixes]
    if candidates:
        opening = "\n".join(source.lines[:_SIGNATURE_LINES])
        for signature, declared in candidates:
            if signature.pattern.search(opening):
                return declared
    if source.suffix not in FORMATS:
        names = " or ".join(signature.name for signature, _ in candidates)
        raise source.error(
            f"a {source.suffix} file is read if it holds {names}, and this one does not start as "
            "those do. Export it again, or save its points as .csv."
        )
    return FORMATS[source.suffix]
