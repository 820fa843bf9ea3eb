"""The options of `register` that a function of populations takes as keywords, and passes on."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict

import diffrax

from .. import io
from .._base.errors import some
from .._data.specimens import Item
from .._registration.inputs import Input, read_control_points
from .._registration.options import Options

if TYPE_CHECKING:
    import optax


class _Reading(TypedDict, total=False):
    columns: str | Sequence[str | int] | None
    header: bool | None
    delimiter: str | None
    decimal: str | None
    dim: int | None
    missing: float | None


class Keywords(_Reading, total=False):
    """`register` documents them."""

    loss: str | Mapping[str, str] | None
    align: Literal["none", "rigid", "similarity", "affine"]
    kernel: str
    width: float | None
    coarse_width: float | None
    loss_width: float | Mapping[str, float] | None
    weights: Mapping[str, float] | None
    partial: bool
    coarse_stages: Sequence[float] | None
    nu: float | None
    nugget: float
    control_points: Input | None
    control_spacing: float | None
    kernel_tol: float | None
    steps: int | None
    solver: str | diffrax.AbstractSolver | None
    float32: bool
    optimizer: "str | optax.GradientTransformation | None"
    max_evaluations: int | None
    tol: float | None
    restarts: int
    seed: int


def split_keywords(
    caller: str, given: Keywords
) -> tuple[Options, Callable[[Path], Sequence[Item]]]:
    """The options of the method, checked; and `io.read` with the others."""
    if unknown := [repr(name) for name in given if name not in Keywords.__annotations__]:
        raise TypeError(f"{caller}() got an unexpected keyword argument {some(unknown)}")
    reading = {name: value for name, value in given.items() if name in _Reading.__annotations__}
    method = {name: value for name, value in given.items() if name not in reading}
    read = functools.partial(io.read, kind="points", **reading)  # type: ignore[arg-type]
    if (control_points := given.get("control_points")) is not None:
        method["control_points"] = read_control_points(control_points, read)
    return dataclasses.replace(Options(), **method), read  # type: ignore[arg-type]
