import dataclasses
import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._data.shapes import suffix_of
from hamflow.io import safe_cell, safe_file_names

COLLECTIONS = [".csv", ".tsv", ".txt", ".npy", ".tps", ".mrk.json"]
MESHES = [".vtk", ".ply", ".obj", ".stl", ".off"]
TRIANGLE = io.Shape([[0, 0, 1], [1, 0, 0], [0, 1, 0.1]], [[0, 1, 2]], "t")
FINITE = st.floats(allow_nan=False, allow_infinity=False)


@pytest.fixture(scope="module")
def again(tmp_path_factory):
    folder = tmp_path_factory.mktemp("again")

    def again(shapes, suffix, **options):
        io.write(folder / f"a{suffix}", shapes)
        return io.read(folder / f"a{suffix}", **options)

    return again


@pytest.mark.parametrize("suffix", [*COLLECTIONS, ".fcsv", ".vtk", ".ply", ".obj"])
@given(points=arrays(float, st.tuples(st.integers(1, 4), st.just(3)), elements=FINITE))
def test_every_bit_of_any_points_survives(again, suffix, points):
    assert_array_equal(again(io.Shape(points), suffix, dim=3, missing=np.nan)[0].points, points)


@pytest.mark.parametrize("suffix", [*COLLECTIONS, ".fcsv", ".vtk"])
def test_missing_points_survive(again, suffix):
    points = [[np.nan] * 3, [-1, -1, 2.5], [np.nan] * 3]
    assert_array_equal(again(io.Shape(points), suffix)[0].points, points)


@pytest.mark.parametrize("suffix", COLLECTIONS)
def test_collections_survive(again, suffix):
    points = np.random.default_rng(0).normal(size=(3, 4, 3))
    assert_array_equal([s.points for s in again(map(io.Shape, points), suffix)], points)


@pytest.mark.parametrize(
    ("suffix", "cells"),
    [(s, [[0, 1, 2]]) for s in MESHES] + [(s, [[0, 1], [2, 1]]) for s in MESHES[:3]],
)
def test_cells_survive(again, suffix, cells):
    (shape,) = again(io.Shape(TRIANGLE.points, cells), suffix)
    assert_array_equal(shape.points, TRIANGLE.points)
    assert shape.cells.tolist() == cells


def test_a_real_point_at_minus_one_does_not_go_missing_in_tps(again):
    assert again(io.Shape([[-1, -1]]), ".tps")[0].points[0].tolist() == pytest.approx([-1, -1])


@pytest.mark.parametrize(
    ("suffix", "template"),
    [
        (".csv", "Specimen;sex;Y;X\na;f;{0},0;{0},0\na;f;0,0;0,0\nb;m;{0},0;0,0\nb;m;0,0;0,0\n"),
        (".tsv", "id\tx1\ty1\tx2\ty2\na\t{0}.0\t0.0\t0.0\t{0}.0\n"),
        (".txt", "1 1 2\n\n{0}.0 0.0\n"),
        (".txt", "{0}.0 0.0\n"),
        (".tps", "LM=1\n-1.0 -1.0\nCURVES=1\nPOINTS=1\n{0}.0 0.0\nIMAGE=a.tif\nID=0\nSCALE=0.1\n"),
        (".obj", "# hamflow SPACE=RAS\nv {0}.0 0.0 {0}.0\n"),
        (
            ".fcsv",
            "# Markups fiducial file version = 5.0\n# CoordinateSystem = RAS\n"
            '# columns = id,x,y,z,label\n7,{0}.0,0.0,{0}.0,"ear, left"\n',
        ),
    ],
)
def test_moved_points_go_back_in_the_form_they_came_in(tmp_path, suffix, template):
    (tmp_path / f"in{suffix}").write_text(template.format(3))
    moved = [dataclasses.replace(s, points=2 * s.points) for s in io.read(tmp_path / f"in{suffix}")]
    out = tmp_path / f"out{suffix_of(moved[0])}"
    io.write(out, moved)
    assert out.read_text() == template.format(6)


def test_an_absent_row_is_written_as_a_missing_landmark(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("specimen,lm,x,y\na,ear,1,2\nb,nose,3,4\nb,ear,5,6\n")
    with pytest.warns(HamflowWarning, match="'a' have no row"):
        io.write(path, io.read(path))
    assert path.read_text().splitlines()[1:3] == ["a,nose,nan,nan", "a,ear,1.0,2.0"]


def test_markups_keep_their_labels_and_system(tmp_path):
    path, control = tmp_path / "a.mrk.json", {"label": "nose", "position": [1, 2, 3]}
    markup = {"type": "Curve", "coordinateSystem": "RAS", "controlPoints": [control]}
    path.write_text(json.dumps({"markups": [markup]}))
    io.write(path, dataclasses.replace(io.read(path)[0], points=[[4, 5, 6]]))
    control.update(position=[-4, -5, 6], positionStatus="defined")
    assert json.loads(path.read_text())["markups"] == [{**markup, "name": "a"}]


@pytest.mark.parametrize("suffix", [".csv", ".tps", ".fcsv", ".mrk.json"])
def test_other_points_than_the_file_had_can_be_written(again, suffix):
    shape = dataclasses.replace(again(TRIANGLE, suffix)[0], points=[[1, 2, 3]], cells=None)
    assert again(shape, suffix)[0].points.tolist() == [[1, 2, 3]]


def test_formulas_are_neutralised_and_names_come_back(tmp_path):
    names = ["=SUM(A1)", "@a", "-3", 'a,"b', "#c", "same", "same"]
    io.write(tmp_path / "a.csv", [io.Shape([[1, 2]], name=name) for name in names])
    assert "\n'=SUM(A1),0,1.0,2.0\n'@a,0,1.0,2.0\n-3," in (tmp_path / "a.csv").read_text()
    assert [shape.name for shape in io.read(tmp_path / "a.csv")] == [*names[:-1], "same_2"]
    assert safe_cell("\t+1+1") == "' +1+1"


@given(st.lists(st.text() | st.sampled_from(["a", "A", "a_2", "..", "../x", "C:\\x", "nul.txt"])))
def test_file_names_are_distinct_and_stay_in_their_folder(names):
    safe = safe_file_names(names)
    assert len({name.casefold() for name in safe}) == len(names)
    for name in safe:
        assert 0 < len(name.encode()) < 200 and name != "nul.txt"
        assert not set(name) & set("/\\:\0") and name[0] not in ".-"


@pytest.mark.parametrize(
    ("suffix", "shapes", "message"),
    [
        (".abc", TRIANGLE, "Use one of"),
        (".json", TRIANGLE, "Use one of"),
        (".csv", [], "one or more"),
        (".csv", np.ones((3, 2)), r"Shape\(points\)"),
        (".csv", [TRIANGLE, io.Shape([[1, 2]])], "differ in dimension"),
        (".csv", io.Image(np.ones((2, 2))), ".npy, .png, .nii"),
        (".npy", [TRIANGLE, io.Shape([[1, 2, 3]])], "differ in size"),
        (".vtk", [TRIANGLE] * 2, "one shape"),
        (".vtk", io.Shape(np.ones((2, 4))), "3 dimensions"),
        (".stl", io.Shape([[1, 2]]), "only triangles"),
        (".ply", io.Shape([[np.nan] * 3]), "missing points"),
        (".png", io.Image(np.ones((2, 2, 2))), "2-D"),
    ],
)
def test_a_refused_write_leaves_the_old_file(tmp_path, suffix, shapes, message):
    path = tmp_path / f"a{suffix}"
    path.write_text("old")
    with pytest.raises(ValueError, match=f"a{suffix}.*{message}"):
        io.write(path, shapes)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_place_that_cannot_be_written_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="another place"):
        io.write(tmp_path / "file" / "a.csv", TRIANGLE)


def test_png_says_when_it_clips(again):
    with pytest.warns(HamflowWarning, match="clipped"):
        assert again(io.Image([[-1, 2]]), ".png")[0].values.tolist() == [[0, 1]]


def test_series(tmp_path):
    frames = [TRIANGLE.points, TRIANGLE.points + 1]
    index = io.write_series(tmp_path / "s", TRIANGLE, frames, [0, 0.5])
    files = [{"name": "path_000.vtk", "time": 0}, {"name": "path_001.vtk", "time": 0.5}]
    assert index == tmp_path / "s" / "path.vtk.series"
    assert json.loads(index.read_text()) == {"file-series-version": "1.0", "files": files}
    with warnings.catch_warnings(action="error"):
        shapes = io.read(tmp_path / "s")
    assert_array_equal([shape.points for shape in shapes], frames)
    assert shapes[1].cells.tolist() == [[0, 1, 2]]
    with pytest.raises(ValueError, match="frames must have shape"):
        io.write_series(tmp_path / "t", TRIANGLE, frames, [0])
    assert not (tmp_path / "t").exists()


@pytest.mark.parametrize(
    ("points", "cells", "message"),
    [
        ([1, 2], None, r"\(N, d\)"),
        ([[1, 2], [3]], None, "differ in length"),
        ([["a"]], None, "real numbers"),
        ([[1, np.inf]], None, "infinite"),
        ([[1, np.nan]], None, "only some"),
        ([[1, 2]], [[0, 1]], "from 0 to 0"),
        ([[1, 2]], [[0] * 4], r"\(M, 3\)"),
    ],
)
def test_shape_checks_its_arguments(points, cells, message):
    with pytest.raises(ValueError, match=message):
        io.Shape(points, cells)
