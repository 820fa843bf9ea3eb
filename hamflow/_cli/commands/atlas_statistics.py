"""The statistics that `atlas` writes: tidy tables, each mode as a series, and pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ... import io
from ..._data.shapes import suffix_of
from ..._data.specimens import images_of, objects_of, present, rows_of, shapes_of, without_images
from .. import output

if TYPE_CHECKING:
    from ..._populations.statistics.components import Components
    from ..._populations.statistics.permutations import PermutationTest

TEST_COLUMNS = [
    "column",
    "kind",
    "r2",
    "f",
    "df",
    "df_residual",
    "p",
    "permutations",
    "adjusted",
    "permuted",
]
STATISTICS_FILES = [
    *["scores.csv", "components.csv", "tests.csv", "modes"],
    *["scree.png", "scores.png", "modes.png", "overview.png", "overview.pdf", "allometry.png"],
]
"""The names that `write_statistics` may use in its folder, which no subject may take."""

_MODES = 3


def write_statistics(
    folder: Path,
    components: "Components",
    covariates: Mapping[str, np.ndarray],
    tests: Mapping[str, "PermutationTest"],
    *,
    pictures: bool = True,
) -> None:
    """Write all that there is to say of these components.

    Args:
        folder: Where the files go.
        components: With the subjects' names.
        covariates: Each column's values for those subjects. The first colours the scores.
        tests: By the name of their column.
        pictures: Whether to draw too.
    """
    _write_tables(folder, components, covariates)
    if tests:
        rows = (row.values() for row in rows_of_tests(tests))
        output.write_csv(folder / "tests.csv", TEST_COLUMNS, map(list, rows))
    if components.template.points.shape[1] in (2, 3):
        for k in range(min(_MODES, len(components.explained))):
            _write_mode(folder / "modes" / f"mode_{k + 1}", components, k)
    if pictures and len(components.explained):
        _draw(folder, components, covariates)
        if tests:
            _draw_allometry(folder, components, covariates)


def rows_of_tests(tests: Mapping[str, "PermutationTest"]) -> list[dict[str, object]]:
    """A row of `TEST_COLUMNS` for each test, for a table or for JSON."""
    rows: list[dict[str, object]] = []
    for column, test in tests.items():
        model = [column, "groups" if test.groups else "covariate", test.r2, test.statistic]
        rest = [
            *test.degrees_of_freedom,
            test.p,
            test.permutations,
            "+".join(test.adjusted) or None,
            test.permuted,
        ]
        rows.append(dict(zip(TEST_COLUMNS, model + rest, strict=True)))
    return rows


def _write_tables(
    folder: Path, components: "Components", covariates: Mapping[str, np.ndarray]
) -> None:
    labels = [f"PC{k + 1}" for k in range(len(components.explained))]
    header = ["subject", *_apart_from(["subject", *labels], list(covariates)), *labels]
    columns = [components.names, *covariates.values(), *components.scores.T]
    output.write_csv(folder / "scores.csv", header, zip(*columns, strict=True))
    shares = components.explained
    output.write_csv(
        folder / "components.csv",
        ["component", "variance", "explained", "cumulative"],
        zip(labels, components.variances, shares, np.cumsum(shares).clip(max=1), strict=True),
    )


def _apart_from(taken: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names of covariates, which may be such as PC1 themselves."""
    return [f"{name}_covariate" if name in taken else name for name in names]


def _write_mode(folder: Path, components: "Components", k: int) -> None:
    """For each shape, a series whose time is the number of standard deviations; images at ±2."""
    keys = list(objects_of(components.template))
    places = {
        key: folder / safe if key else folder
        for key, safe in zip(keys, io.safe_file_names(keys), strict=True)
    }
    if images_of(components.template):
        for stem, deviation in [("minus_2", -2.0), ("plus_2", 2.0)]:
            for key, image in images_of(components.shape(k, deviation)).items():
                io.write(places[key] / f"{stem}{suffix_of(image)}", image)
    if (shapes := without_images(components.template)) is None:
        return
    (frames, deviations), rows = components.series(k), rows_of(shapes)
    for name, part in shapes_of(shapes).items():
        kept = present(part) | (part.cells is not None)  # a mesh needs its points' indices
        shown = part if kept.all() else io.Shape(part.points[kept])
        own = frames[:, rows[name]][:, kept]
        io.write_series(places[name], shown, own, deviations)


def _draw_allometry(
    folder: Path, components: "Components", covariates: Mapping[str, np.ndarray]
) -> None:
    from ... import plot

    sizes = covariates.get("size")  # which may be any column of the user's
    if sizes is None or sizes.dtype.kind != "f" or sizes.min() <= 0:
        return
    label = next((name for name, column in covariates.items() if column.dtype.kind == "U"), None)
    figure, groups = output.new_figure(7, 4.5), None if label is None else covariates[label]
    plot.allometry(components, sizes, groups, label=label, ax=figure.add_subplot())
    output.save_figure(figure, folder / "allometry.png")


def _draw(folder: Path, components: "Components", covariates: Mapping[str, np.ndarray]) -> None:
    from ... import plot

    label, groups = next(iter(covariates.items()), (None, None))
    figure = output.new_figure(5, 3.5)
    plot.scree(components, ax=figure.add_subplot())
    output.save_figure(figure, folder / "scree.png")
    figure = output.new_figure(7, 5)
    plot.scores(components, groups, label=label, ax=figure.add_subplot())
    output.save_figure(figure, folder / "scores.png")
    if components.template.points.shape[1] not in (2, 3):
        return
    figure = output.new_figure(11, plot.height_of_modes(components, _MODES, 11))
    plot.modes(components, _MODES, figure=figure)
    output.save_figure(figure, folder / "modes.png")
    figure = output.new_figure(*plot.size_of_page(components, _MODES))
    plot.population(components, groups, label=label, count=_MODES, figure=figure)
    for name in ("overview.png", "overview.pdf"):
        output.save_figure(figure, folder / name)
