"""The libraries of the extra `images`, which are imported when a file needs them."""

import importlib
from types import ModuleType


def library(module: str, files: str) -> ModuleType:
    """The module, or a `ValueError` that says how to install it for such `files`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(
            f"{files} files need the extra 'images'. Install it in hamflow's clone with "
            "pip install '.[images]', or anywhere with pip install nibabel pynrrd."
        ) from None
