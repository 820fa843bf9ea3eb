"""A kernel's parameters by scikit-learn's nested names, such as `kernel__width`.

Kernels never change, so to set a parameter is to make another kernel, which checks the value.
"""

import dataclasses
import inspect
from collections.abc import Callable

import equinox as eqx
import numpy as np

from .._base.saved import SAVED_FORMS
from ..kernels import AbstractKernel


def _recipe(kernel: AbstractKernel) -> tuple[Callable[..., object], dict[str, object]]:
    """A function that makes this kernel again, and its arguments, which are empty if unknown."""
    cls = type(kernel)
    names = list(inspect.signature(cls).parameters)
    if set(names) <= {field.name for field in dataclasses.fields(kernel)}:
        return cls, {name: getattr(kernel, name) for name in names}
    if form := SAVED_FORMS.get(cls):  # a random kernel keeps its draws, and not its key
        return form.rebuild, {name: getattr(kernel, name) for name in form.attributes}
    return cls, {}


def parameters_of(kernel: object, prefix: str) -> dict[str, object]:
    """The kernel's parameters, and those of the kernels inside it. Arrays are left out."""
    if not isinstance(kernel, AbstractKernel):
        return {}
    found: dict[str, object] = {}
    for name, value in _recipe(kernel)[1].items():
        label = f"{prefix}__{name}"
        if not eqx.is_array(value):
            found |= {label: value} | parameters_of(value, label)
        elif (array := np.asarray(value)).ndim == 0:
            found[label] = array.item()
    return found


def with_parameters(kernel: object, prefix: str, changes: dict[str, object]) -> object:
    """Remake the kernel that is called `prefix`, with the changes whose names have that prefix."""
    start = f"{prefix}__"
    names = {
        label.removeprefix(start).split("__")[0] for label in changes if label.startswith(start)
    }
    if not names:
        return kernel
    if not isinstance(kernel, AbstractKernel):
        raise ValueError(
            f"{start}{min(names)} cannot be set, since {prefix} is {kernel!r}. Give it a kernel "
            "too, such as hf.kernels.Gaussian(1.0)."
        )
    make, arguments = _recipe(kernel)
    if unknown := names - set(arguments):
        raise ValueError(
            f"Invalid parameter {start}{min(unknown)}: this {type(kernel).__name__} has "
            f"{', '.join(arguments) or 'none'}. Set {prefix} itself for any other change."
        )
    for name in names:
        value = changes.get(start + name, arguments[name])
        arguments[name] = with_parameters(value, start + name, changes)
    return make(**arguments)
