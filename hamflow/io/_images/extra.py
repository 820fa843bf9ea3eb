"""The libraries of the extra `images`, which are imported when a file needs them."""

import importlib
from types import ModuleType

from .._source import Source


def library(module: str, files: str, source: Source | None = None) -> ModuleType:
    """The module, or a `ValueError` that says how to install it for such `files`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        message = (
            f"{files} files need the extra 'images'. Install it in hamflow's clone with "
            "pip install '.[images]', or anywhere with pip install nibabel pynrrd."
        )
        raise (source.error(message) if source else ValueError(message)) from None
