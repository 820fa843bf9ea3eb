"""What `atlas` writes of each tested column: the means, the map, the pairs, and any slopes."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ... import io
from ..._data.shapes import suffix_of
from ..._data.space import headings_for
from ..._data.specimens import Item, objects_of, rows_of, shapes_of
from .. import output
from . import report_page

if TYPE_CHECKING:
    from ..._populations.regression.trend import Trend
    from ..._populations.statistics.differences import Differences

DIFFERENCES = "differences"
_PAIR_COLUMNS = ["first", "second", "r2", "f", "p_holm"]


def write_differences(
    out: Path, found: Mapping[str, "Differences"], trends: Mapping[str, "Trend"]
) -> list[str]:
    """Write a folder for each column, and return sections for the page."""
    from ... import plot

    sections = []
    for (column, own), name in zip(found.items(), io.safe_file_names(found), strict=True):
        folder = out / DIFFERENCES / name
        for mean, stem in zip(own.means.values(), io.safe_file_names(own.means), strict=True):
            for file, part in files_of(folder / f"mean_{stem}", mean).items():
                io.write(file, part)
        _write_map(folder, own)
        if own.places.points.shape[1] in (2, 3):
            figure = plot.differences(own, figure=output.new_figure(10, 6.5))
            output.save_figure(figure, folder / "map.png")
        sections += [
            report_page.heading(f"Differences by {column}"),
            report_page.picture(folder / "map.png", "The map of p-values, and the mean shapes"),
        ]
        if pairs := [[*pair, t.r2, t.statistic, t.p] for pair, t in own.pairs.items()]:
            output.write_csv(folder / "pairs.csv", _PAIR_COLUMNS, pairs)
            sections.append(report_page.table(_PAIR_COLUMNS, pairs))
        if column in trends:
            write_slopes(folder / "slopes.csv", trends[column])
    return sections


def files_of(stem: Path, item: Item) -> dict[Path, io.Shape | io.Image]:
    """The file of a specimen in its own format, or for several objects a folder of files."""
    parts = objects_of(item)
    return {
        Path(f"{stem / name if key else stem}{suffix_of(part)}"): part
        for (key, part), name in zip(parts.items(), io.safe_file_names(parts), strict=True)
    }


def write_slopes(file: Path, trend: "Trend") -> None:
    """A row for each subject that has a slope: its pace, and the momenta of a unit of time."""
    from ..._imaging.placement import shared_space

    count, dim = trend.flow.momenta.shape
    axes = headings_for(shared_space(trend.fitted[0]), dim)
    header = [f"{axis}{'_' * (dim > 3)}{k + 1}" for k in range(count) for axis in axes]
    rows = ([name, trend.paces[name], *slope.ravel()] for name, slope in trend.slopes.items())
    output.write_csv(file, ["subject", "pace", *header], rows)


def _write_map(folder: Path, found: "Differences") -> None:
    """F and p at each point, as a table, and as a mesh that ParaView or Slicer can colour."""
    from ..._imaging.placement import shared_space

    parts, rows, dim = shapes_of(found.places), [], found.places.points.shape[1]
    for (key, own), name in zip(
        rows_of(found.places).items(), io.safe_file_names(parts), strict=True
    ):
        part, arrays = parts[key], {"p": found.p[own], "f": found.f[own]}
        table = np.c_[part.points, arrays["f"], arrays["p"]].tolist()
        rows += [[*[key] * bool(key), number, *row] for number, row in enumerate(table, 1)]
        if part.cells is not None and dim in (2, 3):
            io.write(folder / f"map{f'_{name}' * bool(key)}.vtk", io.with_arrays(part, arrays))
    axes = headings_for(shared_space(found.places), dim)
    header = [*["object"] * ("" not in parts), "vertex", *axes, "f", "p"]
    output.write_csv(folder / "map.csv", header, rows)
