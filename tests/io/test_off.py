"""OFF meshes, in the forms that programs write."""

import dataclasses

import numpy as np
import pytest

from hamflow import HamflowWarning, io

CORNERS = ["0 0 0", "1 0 0", "1 1 0", "0 1 2"]
POINTS = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 2]]
FACES = "3 0 1 2\n3 0 2 3\n"


def vertices(tail=""):
    return "".join(f"{corner}{tail}\n" for corner in CORNERS)


def read(folder, text):
    (folder / "a.off").write_bytes(text.encode())
    return io.read(folder / "a.off")[0]


FORMS = {
    "plain": "OFF\n4 2 5\n" + vertices() + FACES,
    "counts on the header line": "OFF 4 2 0\n" + vertices() + FACES,
    "counts joined to the keyword": "OFF4 2 0\n" + vertices() + FACES,
    "no keyword": "4 2 0\n" + vertices() + FACES,
    "no count of edges": "OFF\n4 2\n" + vertices() + FACES,
    "comments": "# by me\nOFF # yes\n\n# counts\n4 2 0\n" + vertices(" # v") + "\n" + FACES + "#",
    "windows": "\ufeff" + ("OFF\n4\t2\t0\n" + vertices() + FACES).replace("\n", "\r\n"),
    "polygon": "OFF\n4 1 0\n" + vertices() + "4 0 1 2 3\n",
    "dimension": "nOFF\n3\n4 2 0\n" + vertices() + FACES,
    "COFF": "COFF\n4 2 0\n" + vertices(" 255 128 0 255") + FACES,
    "unannounced colours": "OFF\n4 2 0\n" + vertices(" 1.0 0.5 0") + FACES,
    "NOFF": "NOFF\n4 2 0\n" + vertices(" 0 0 1") + FACES,
    "STCNOFF": "STCNOFF\n4 2 0\n" + vertices(" 0 0 1 9 8 7 0.5 0.25") + FACES,
    "one coloured face": "OFF\n4 2 0\n" + vertices() + "3 0 1 2 255 0 0\n3 0 2 3\n",
    "colour map": "OFF\n4 2 0\n" + vertices() + "3 0 1 2 7\n3 0 2 3 1\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_surface_and_is_written_back(tmp_path, form):
    shape = read(tmp_path, FORMS[form])
    io.write(tmp_path / "b.off", shape)
    for each in shape, io.read(tmp_path / "b.off")[0]:
        assert each.points.tolist() == POINTS
        assert each.cells.tolist() == [[0, 1, 2], [0, 2, 3]]


def test_colours_texture_polygons_and_marks_go_back_round_moved_points(tmp_path):
    text = "STCOFF\n# SPACE=RAS\n4 1 0\n" + vertices(" 9 8 7 0.5 0.25") + "4 0 1 2 3 1.0 0.2 0\n"
    shape = read(tmp_path, text)
    io.write(tmp_path / "b.off", dataclasses.replace(shape, points=shape.points + 1))
    lines = (tmp_path / "b.off").read_text().splitlines()
    assert lines[:4] == ["STCOFF", "# SPACE=RAS", "4 1 0", "-1.0 -1.0 1.0 9 8 7 0.5 0.25"]
    assert lines[-1] == "4 0 1 2 3 255 51 0"


def test_colours_and_normals_cross_to_ply_and_back(tmp_path):
    meshio = pytest.importorskip("meshio")
    io.write(tmp_path / "b.ply", read(tmp_path, FORMS["STCNOFF"]))
    data = meshio.read(tmp_path / "b.ply").point_data
    assert [data[key][0] for key in ("red", "blue", "nz", "v")] == [9, 7, 1, 0.25]
    io.write(tmp_path / "c.off", io.read(tmp_path / "b.ply"))
    assert "\n0.0 1.0 2.0 0.0 0.0 1.0 9 8 7 0.5 0.25\n" in (tmp_path / "c.off").read_text()


def test_a_curve_is_written_as_faces_of_two_corners(tmp_path):
    io.write(tmp_path / "a.off", io.Shape(POINTS, [[0, 1], [1, 3]]))
    assert io.read(tmp_path / "a.off")[0].cells.tolist() == [[0, 1], [1, 3]]


def test_data_that_off_cannot_hold_are_named(tmp_path):
    head = "ply\nformat ascii 1.0\nelement vertex 4\n"
    columns = "".join(f"property float {name}\n" for name in ("x", "y", "z", "depth"))
    (tmp_path / "a.ply").write_text(f"{head}{columns}end_header\n{vertices(' 5')}")
    with pytest.warns(HamflowWarning, match="'depth' are not written: OFF"):
        io.write(tmp_path / "a.off", io.read(tmp_path / "a.ply"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("OFF\n4 2 0\n" + vertices() + "3 0 1 2\n", "line 7: .*4 vertices and 2 faces, but 5"),
        ("OFF\n4 1 0\n" + vertices() + FACES, "line 8: .*but 6 lines"),
        ("OFF\n4000000000000 0 0\n" + vertices(), "announces 4000000000000"),
        ("OFF\n4 2 0\n" + vertices() + "3 0 1 2\n3 0 2", "line 8: '3 0 2' is not a count"),
        ("OFF\n4 1 0\n" + vertices() + "3 0 1 4\n", "line 7: a cell uses point 4"),
        ("OFF\n2 0 0\n0 0 0\n1 1\n", "line 4: .*wrong number of values"),
        ("NOFF\n4 0 0\n" + vertices(), "line 3: .*wrong number of values"),
        ("OFF\n1 0 0\n0 x 0\n", "line 3: 'x' is not a number"),
        ("OFF\n0 0 0\n", "no points"),
        ("# nothing\n", "should open the file"),
        ("solid a\n", "should open the file"),
        ("4OFF\n1 0 0\n1 2 3 1\n", "homogeneous"),
        ("OFF BINARY\n\0\0\0\1", "binary OFF"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"a.off.*{message}"):
        read(tmp_path, text)


def test_a_real_molar_is_read_and_written_as_meshio_has_it(tmp_path, data):
    meshio = pytest.importorskip("meshio")
    (molar,) = io.read(data / "other/K04_sas.off")
    assert (molar.points.shape, molar.cells.shape) == ((5128, 3), (10000, 3))
    io.write(tmp_path / "a.off", molar)
    for path in data / "other/K04_sas.off", tmp_path / "a.off":
        theirs = meshio.read(path)
        np.testing.assert_array_equal(molar.points, theirs.points)
        np.testing.assert_array_equal(molar.cells, theirs.cells_dict["triangle"])
