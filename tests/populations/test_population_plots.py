"""The pictures of a population, and the files that the command writes of its statistics."""

import csv
import json

import numpy as np
import pytest
from matplotlib.collections import PathCollection, TriMesh
from matplotlib.figure import Figure

import hamflow as hf
from hamflow._cli.commands.atlas_statistics import STATISTICS_FILES, write_statistics
from hamflow._data.objects import Objects
from hamflow._data.specimens import FlowPoints
from hamflow._populations.statistics.components import components_of
from hamflow._populations.statistics.permutations import permutation_test
from hamflow.io import Shape

H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
NAMES = ["a", "=b", "$c^", "d, e", "f", "g"]
GROUPS = np.array(["_x", "$y^"] * 3)
LANDMARKS = Shape([[0, 0], [np.nan, np.nan], [2, 0], [2, 1], [0, 1]])
TETRAHEDRON = Shape(np.eye(4, 3), [[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]])
OBJECTS = Objects({"bone": TETRAHEDRON, "../marks": Shape([[2, 0, 0], [0, 2, 1]])}, "template")


def components(template, subjects=6, spread=0.1):
    points = template.points[~np.isnan(template.points[:, 0])]
    momenta = spread * np.random.default_rng(0).normal(size=(subjects, *points.shape))
    return components_of(
        hf.GeodesicFlow(H, points, steps=2), momenta, FlowPoints(template), NAMES[:subjects]
    )


def axes():
    return Figure().add_subplot()


def dots(ax):
    return [each for each in ax.collections if isinstance(each, PathCollection)]


def test_the_scree_plot_and_the_scores_show_their_numbers():
    found = components(LANDMARKS)
    ax = hf.plot.scree(found, count=3, ax=axes())
    assert [bar.get_height() for bar in ax.patches] == found.explained[:3].tolist()
    ax = hf.plot.scores(found, GROUPS, pair=(2, 0), label="$site", ax=axes())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$y^", "_x"]
    np.testing.assert_allclose(dots(ax)[1].get_offsets(), found.scores[::2][:, [2, 0]])
    assert ax.get_xlabel() == f"PC3 ({100 * found.explained[2]:.1f}%)"
    (bar,) = hf.plot.scores(found, np.arange(1, 7), label="age", ax=axes()).child_axes
    assert (bar.get_ylabel(), bar.get_ylim()) == ("age", (1, 6))


def test_modes_in_the_plane_show_the_shot_template():
    found = components(LANDMARKS)
    panels = np.reshape(hf.plot.modes(found, 2, figure=Figure()).axes, (2, 3))
    for column, deviations in enumerate([-2, 0, 2]):
        expected = found.shape(1, deviations).points[[0, 2, 3, 4]]
        np.testing.assert_allclose(dots(panels[1, column])[-1].get_offsets(), expected)
    assert len({(ax.get_xlim(), ax.get_ylim()) for ax in panels.flat}) == 1


def test_modes_in_space_are_coloured_by_displacement():
    found = components(OBJECTS, subjects=2)
    *panels, bar = hf.plot.modes(found, figure=Figure()).axes
    assert [sum(isinstance(c, TriMesh) for c in ax.collections) for ax in panels] == [1, 1, 1]
    moves = [found.shape(0, deviations).points - OBJECTS.points for deviations in (-2, 2)]
    assert bar.get_ylim() == pytest.approx((0, np.linalg.norm(moves, axis=2).max()))


def test_what_cannot_be_drawn():
    found = components(LANDMARKS)
    for draw, message in [
        (lambda: hf.plot.scores(found, GROUPS[:5]), "groups has 5 values, for 6 subjects"),
        (lambda: hf.plot.scores(found, pair=(0, 5)), "components from 0 to 4"),
        (lambda: hf.plot.scree(components(LANDMARKS, spread=0)), "do not differ"),
        (lambda: hf.plot.modes(components(Shape(np.eye(4)))), "these are 4-D"),
        (lambda: hf.plot.population(found.scores), r"atlas.pca\(\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_tidy_tables_and_a_series_for_each_object(tmp_path):
    found, size = components(OBJECTS), np.arange(6.0) ** 2
    test = permutation_test(found.scores @ found.scores.T, GROUPS, adjust={"size": size})
    write_statistics(tmp_path, found, {"site": GROUPS, "PC1": size}, {"site": test}, pictures=False)
    scores = table(tmp_path / "scores.csv")
    assert list(scores[0])[:5] == ["subject", "site", "PC1_covariate", "PC1", "PC2"]
    assert [row["subject"] for row in scores] == ["a", "'=b", *NAMES[2:]]
    assert [float(row["PC5"]) for row in scores] == found.scores[:, 4].tolist()
    assert float(table(tmp_path / "components.csv")[-1]["cumulative"]) == pytest.approx(1)
    (row,) = table(tmp_path / "tests.csv")
    assert (row["kind"], row["df_residual"], row["adjusted"]) == ("groups", "3", "size")
    assert (float(row["r2"]), float(row["p"])) == (test.r2, test.p)
    folder = tmp_path / "modes/mode_3"
    assert sorted(each.name for each in folder.iterdir()) == ["bone", "marks"]
    first = json.loads((folder / "marks/path.vtk.series").read_text())["files"][0]
    (marks,) = hf.io.read(folder / "marks" / first["name"])
    np.testing.assert_allclose(marks.points, found.shape(2, first["time"])["../marks"].points)


def test_subjects_that_do_not_differ_get_only_tables(tmp_path):
    write_statistics(tmp_path, components(LANDMARKS, spread=0), {}, {})
    assert sorted(file.name for file in tmp_path.iterdir()) == ["components.csv", "scores.csv"]


@pytest.mark.slow
@pytest.mark.parametrize(("template", "subjects"), [(LANDMARKS, 6), (OBJECTS, 2)])
def test_every_picture_is_written(tmp_path, template, subjects):
    write_statistics(tmp_path, components(template, subjects), {"site": GROUPS[:subjects]}, {})
    only_with_tests = {"tests.csv", "allometry.png"}
    assert {file.name for file in tmp_path.iterdir()} == set(STATISTICS_FILES) - only_with_tests
