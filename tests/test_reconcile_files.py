"""From the readers to `register`: pairs of files that hold one shape in different terms."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._data.reconcile import reconcile
from hamflow._registration.options import Options
from hamflow._registration.terms.choice import choose_term

CASES = Path(__file__).parent / "reconcile_cases"


def read(name, **options):
    (item,) = hf.io.read(CASES / name, **options)
    return item


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "target", "note"),
    [
        ("a.mrk.json", "a_reordered.mrk.json", "matched by label"),
        ("named_a.csv", "named_b.csv", "matched by label"),
        ("a.mrk.json", "named_b.csv", "matched by label"),
        ("a.mrk.json", "a_um.mrk.json", "from um to mm"),
        ("a_um.mrk.json", "a_reordered.mrk.json", "from mm to um"),
        ("a.mrk.json", "slicer_table.csv", ""),
    ],
)
def test_one_shape_in_other_terms_is_at_distance_zero(source, target, note):
    result = hf.register(CASES / source, CASES / target, steps=1, solver="euler")
    assert result.distance < 1e-9 and note in " ".join(result.notes)


def test_a_mesh_in_metres_is_converted_or_warned_of():
    found = reconcile(read("unit_scale.obj"), read("a.mrk.json"), "mesh", "marks")
    assert_allclose(found.shape.points, [[0, 0, 1], [1, 0, 1], [0, 1, 1]])
    with pytest.warns(hf.HamflowWarning, match="unit of mesh is m, but none is stated in table"):
        reconcile(read("unit_scale.obj"), read("named_a.csv"), "mesh", "table")


def test_a_mesh_in_ras_beside_a_plain_table_warns():
    with pytest.warns(hf.HamflowWarning, match="to LPS in mesh, but not in table"):
        reconcile(read("ras.vtk"), read("ras_control_points.txt"), "mesh", "table")


def test_a_closed_curve_of_markups_is_landmarks():
    curve = read("closed_curve.mrk.json")
    assert len(curve.cells) == 3 and choose_term(curve, [curve], Options()).name == "landmarks"


@pytest.mark.parametrize("columns", [None, "Y,X"])
def test_a_table_headed_x_y_beside_an_image_is_taken_by_those_names(columns):
    table, image = read("blob_centre.csv", columns=columns), read("blob_left.png")
    assert reconcile(table, image, "table", "image").shape.points.tolist() == [[7, 12]]


def test_tables_are_matched_by_the_names_of_their_axes(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,5\n")
    (tmp_path / "b.csv").write_text("y,x\n2,1\n5,3\n")
    a, b = (hf.io.read(tmp_path / name)[0] for name in ("a.csv", "b.csv"))
    assert np.array_equal(reconcile(b, a, "b", "a").shape.points, [[1, 2], [3, 5]])
