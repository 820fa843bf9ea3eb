"""Import a library that only an extra installs."""

import importlib
from types import ModuleType


def library(module: str, purpose: str, extra: str, packages: str) -> ModuleType:
    """Import the module, or raise a `ValueError` that says how to install it.

    The message starts with `purpose`, such as "Surfaces need".
    """
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(
            f"{purpose} the extra '{extra}'. Install it in hamflow's clone with "
            f"pip install '.[{extra}]', or anywhere with pip install {packages}."
        ) from None
