"""The libraries of the extras `images` and `metaimage`, imported when a file needs them."""

import importlib
from types import ModuleType

from .._source import Source

# For each module: the extra that installs it, and the packages of that extra.
_IMAGES = ("images", "nibabel pynrrd")
_EXTRAS = {"nibabel": _IMAGES, "nrrd": _IMAGES, "SimpleITK": ("metaimage", "simpleitk")}


def library(module: str, files: str, source: Source | None = None) -> ModuleType:
    """Import a module, or raise a `ValueError` that says how to install it for such `files`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        extra, packages = _EXTRAS[module]
        message = (
            f"{files} files need the extra '{extra}'. Install it in hamflow's clone with "
            f"pip install '.[{extra}]', or anywhere with pip install {packages}."
        )
        raise (source.error(message) if source else ValueError(message)) from None
