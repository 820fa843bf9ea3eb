"""Read the files that the arguments name, and pick specimens from them."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .. import io
from .._errors import some

Item = io.Shape | io.Image
Named = TypeVar("Named", bound=Any)


def read(path: Path, args: argparse.Namespace, **overrides: Any) -> list[Item]:
    names = ("columns", "header", "delimiter", "decimal", "dim", "kind")
    return io.read(path, **{name: getattr(args, name) for name in names} | overrides)


def pick(items: Sequence[Named], key: str, option: str) -> Named:
    """The item of that name, or else at that index."""
    named = [i for i, item in enumerate(items) if item.name == key]
    if len(named) > 1:
        raise ValueError(
            f"{option} {key}: {len(named)} specimens have this name. "
            f"Give an index: {some([f'#{i}' for i in named])}."
        )
    index = key.removeprefix("#")
    if named or (index.isdecimal() and len(index) < 12 and int(index) < len(items)):
        return items[named[0] if named else int(index)]
    raise ValueError(
        f"{option} {key}: no specimen has this name or index. The indices are 0 to "
        f"{len(items) - 1}, and the names are {some([item.name for item in items])}."
    )


def read_points(path: Path, args: argparse.Namespace, **overrides: Any) -> io.Shape:
    """The one shape in a file, or the one that --specimen names."""
    items = read(path, args, **overrides)
    key = getattr(args, "specimen", None)
    if len(items) > 1 and key is None:
        remedy = "Choose one with --specimen." if hasattr(args, "specimen") else "Give only one."
        raise ValueError(f"{path} holds {len(items)} shapes. {remedy}")
    item = items[0] if len(items) == 1 or key is None else pick(items, key, "--specimen")
    if isinstance(item, io.Image):
        raise ValueError(f"{path} holds an image, not points. If it is points, give --kind points.")
    return item


def read_state(args: argparse.Namespace) -> tuple[io.Shape, io.Shape]:
    """POINTS and MOMENTA."""
    points = read_points(args.points, args)
    momenta = read_points(args.momenta, args, columns=args.momenta_columns or args.columns)
    require_complete(points, args.points)
    require_complete(momenta, args.momenta)
    if points.points.shape != momenta.points.shape:
        raise ValueError(
            f"The shapes differ: {args.points} holds {points.points.shape} and {args.momenta} "
            f"holds {momenta.points.shape}. Give one momentum for each point; `hamflow info` shows "
            "how a file is read."
        )
    return points, momenta


def present(shape: Item) -> np.ndarray:
    """Which points are not missing."""
    return ~np.isnan(shape.points[:, 0])


def require_complete(shape: io.Shape, path: Path) -> None:
    if not present(shape).all():
        raise ValueError(
            f"{path}: point {np.argmin(present(shape)) + 1} of {len(shape.points)} is missing or "
            "NaN. Fill it in or remove it."
        )


def require_dimension(shape: Item, dim: int, name: Any, other: str) -> None:
    if (found := shape.points.shape[1]) != dim:
        raise ValueError(
            f"{name} is {found}-D, but {other} is {dim}-D. Give --dim to keep or drop a z that is "
            "all 0, or --columns to choose a table's coordinates."
        )


def refill(values: Any, kept: np.ndarray) -> np.ndarray:
    """Put NaN rows back where points were missing, along the second axis from the end."""
    values = np.asarray(values, float)
    full = np.full((*values.shape[:-2], len(kept), values.shape[-1]), np.nan)
    full[..., kept, :] = values
    return full
