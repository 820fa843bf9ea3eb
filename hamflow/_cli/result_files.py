"""The files of one registration: its model, its warped source, and the measures of each point."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from .. import io
from .._data.objects import Objects
from .._data.shapes import suffix_of
from .._data.space import Space
from .._data.specimens import Item, images_of, present, shapes_of
from . import output
from .field_files import field_files, write_fields

if TYPE_CHECKING:
    from .._registration.result import Registration

_MODEL, _VERTICES = "model.npz", "vertices.csv"


def result_files(folder: Path, source: Item) -> list[Path]:
    """What `write_result` will write for this source."""
    table = [folder / _VERTICES] if _needs_table(source) else []
    fields = [
        file
        for stem, key in _placed(source)
        for file in field_files(folder, stem, images_of(source)[key])
    ]
    return [folder / _MODEL, *(file for file, _ in _warped_files(folder, source)), *table, *fields]


def write_result(folder: Path, result: "Registration") -> None:
    """Write the model, and the warped source in the format that it came in.

    Several objects go in `warped/`. If a format cannot hold the measures, a table has them.
    An image with an affine also gets its fields.
    """
    from .._imaging.placement import shared_space

    io.save(folder / _MODEL, result.flow)
    for stem, key in _placed(result.source):
        write_fields(
            folder, stem, result, images_of(result.source)[key], images_of(result.target)[key]
        )
    for file, item in _warped_files(folder, result.warped):
        io.write(file, item)
    if _needs_table(result.source):
        _write_table(folder / _VERTICES, result.warped, shared_space(result.source))


def write_frames(
    folder: Path,
    source: Item,
    frames: Mapping[str, Float[np.ndarray, "times n d"]],
    times: Float[np.ndarray, " times"],
) -> None:
    """Write the path of each of the source's shapes as a series, without its missing landmarks."""
    names = _file_names(source)
    for key, part in shapes_of(source).items():
        kept = present(part) | (part.cells is not None)  # a mesh needs its points' indices
        shown = io.with_measures(part, None) if kept.all() else io.Shape(part.points[kept])
        io.write_series(folder / names.get(key, ""), shown, frames[key][:, kept], times)


def _placed(item: Item) -> list[tuple[str, str]]:
    """For each image that has an affine, how the names of its fields begin, and its own name."""
    stems = {key: f"{name}_" for key, name in _file_names(item).items()}
    return [
        (stems.get(k, ""), k) for k, image in images_of(item).items() if image.affine is not None
    ]


def _file_names(item: Item) -> dict[str, str]:
    """A name for each of several objects."""
    keys = list(item) if isinstance(item, Objects) else []
    return dict(zip(keys, io.safe_file_names(keys), strict=True))


def _warped_files(folder: Path, item: Item) -> list[tuple[Path, io.Shape | io.Image]]:
    if not isinstance(item, Objects):
        return [(folder / f"warped{suffix_of(item)}", item)]
    names = _file_names(item)
    return [(folder / "warped" / f"{names[k]}{suffix_of(part)}", part) for k, part in item.items()]


def _needs_table(source: Item) -> bool:
    return any(suffix_of(part) not in io.MEASURE_SUFFIXES for part in shapes_of(source).values())


def _write_table(file: Path, warped: Item, space: Space | None) -> None:
    """A row for each point, counted from 1 within its object."""
    first = 0 if isinstance(warped, Objects) else 1  # one shape needs no column for its name
    rows = []
    for key, part in shapes_of(warped).items():
        names, values = io.measures_table(part, space)
        rows += [[key, number, *row][first:] for number, row in enumerate(values.tolist(), 1)]
    output.write_csv(file, ["object", "vertex", *names][first:], rows)
