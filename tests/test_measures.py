"""A registration's displacement, residual and log Jacobian at each point, and their files."""

import dataclasses
from pathlib import Path

import meshio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow.io import Measures, with_measures

NAMES = {"displacement", "residual", "log_jacobian"}
SUFFIXES = [".vtk", ".vtp", ".vtu", ".ply"]
PLY = """ply
format ascii 1.0
comment SPACE={space}
element vertex 3
property double x
property double y
property double z
property double {name}
element face 1
property list uchar int vertex_indices
end_header
0 0 0 7
1 0 0 8
0 1 1 9
3 0 1 2
"""


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def triangle(name="depth", space="LPS"):
    Path("source.ply").write_text(PLY.format(name=name, space=space))
    return hf.io.read("source.ply")[0]


def measures(seed=0, dim=3):
    rng = np.random.default_rng(seed)
    return Measures(rng.normal(size=(3, dim)), rng.random(3), rng.normal(size=3))


def written(shape, suffix):
    """The points and their data, as VTK's own readers, or meshio's for PLY, find them."""
    hf.io.write(file := f"out{suffix}", shape)
    if suffix == ".ply":
        mesh = meshio.read(file)
        data = dict(mesh.point_data)
        if "displacement_x" in data:
            data["displacement"] = np.column_stack([data.pop(f"displacement_{k}") for k in "xyz"])
        return mesh.points, data
    legacy, xml, support = (
        pytest.importorskip(f"vtkmodules.{name}")
        for name in ("vtkIOLegacy", "vtkIOXML", "util.numpy_support")
    )
    reader = legacy.vtkDataSetReader() if suffix == ".vtk" else xml.vtkXMLGenericDataObjectReader()
    reader.SetFileName(file)
    reader.Update()
    mesh = reader.GetOutput()
    arrays = map(mesh.GetPointData().GetArray, range(mesh.GetPointData().GetNumberOfArrays()))
    data = {array.GetName(): support.vtk_to_numpy(array).copy() for array in arrays}
    return support.vtk_to_numpy(mesh.GetPoints().GetData()).copy(), data


def assert_holds(data, expected):
    for name, values in expected._asdict().items():
        assert_array_equal(data[name], values)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_other_readers_find_them_beside_the_files_own_data(suffix):
    given = measures()
    given.log_jacobian[1] = np.nan
    _, data = written(with_measures(triangle(), given), suffix)
    assert set(data) == NAMES | {"depth"} and data["depth"].tolist() == [7, 8, 9]
    assert_holds(data, given)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_displacement_leads_from_the_source_in_a_file_of_ras(suffix):
    source, given = triangle(space="RAS"), measures()
    moved = dataclasses.replace(source, points=source.points + given.displacement)
    points, data = written(with_measures(moved, given), suffix)
    assert_allclose(points - data["displacement"], [[0, 0, 0], [1, 0, 0], [0, 1, 1]], atol=1e-14)


def test_a_plane_curve_from_memory_gets_vectors_of_three():
    given = measures(dim=2)
    _, data = written(with_measures(hf.io.Shape(np.eye(3, 2), [[0, 1], [1, 2]]), given), ".vtk")
    assert_holds(data, given._replace(displacement=np.c_[given.displacement, np.zeros(3)]))


@pytest.mark.parametrize("first", SUFFIXES)
@pytest.mark.parametrize("second", [".vtk", ".ply"])
def test_those_in_a_file_are_kept_replaced_or_left_out_as_the_points_fare(first, second):
    hf.io.write(f"warped{first}", with_measures(triangle(), measures(0)))
    (again,) = hf.io.read(f"warped{first}")
    assert_array_equal(written(again, second)[1]["residual"], measures(0).residual)
    moved = dataclasses.replace(again, points=again.points + 1)
    _, data = written(with_measures(moved, measures(1)), second)
    assert set(data) == NAMES | {"depth"}
    assert_holds(data, measures(1))
    with pytest.warns(hf.HamflowWarning, match="displacement.*the points have moved since"):
        assert set(written(moved, second)[1]) == {"depth"}


def test_those_in_memory_are_left_out_once_the_points_move():
    warped = with_measures(triangle(), measures())
    assert_holds(written(dataclasses.replace(warped, name="other"), ".vtk")[1], measures())
    copy = dataclasses.replace(warped, points=warped.points[:2], cells=[[0, 1]])
    warped.points[0] += 1
    for shape in (warped, copy):
        with pytest.warns(hf.HamflowWarning) as caught:
            assert not NAMES & set(written(shape, ".vtk")[1])
        assert any("have moved since" in str(each.message) for each in caught)


def test_a_users_array_of_one_such_name_moves_along_and_is_not_replaced_in_silence():
    source = triangle("residual")
    moved = dataclasses.replace(source, points=source.points + 1)
    assert written(moved, ".vtk")[1]["residual"].tolist() == [7, 8, 9]
    with pytest.warns(hf.HamflowWarning, match="'residual'.*Rename them"):
        assert_holds(written(with_measures(moved, measures()), ".vtk")[1], measures())


@pytest.mark.parametrize("suffix", [".obj", ".stl", ".csv"])
def test_other_formats_get_the_same_file_as_without_them(suffix):
    shape = hf.io.Shape(np.eye(3), [[0, 1, 2]])
    hf.io.write(f"a{suffix}", shape)
    hf.io.write(f"b{suffix}", with_measures(shape, measures()))
    assert Path(f"a{suffix}").read_bytes() == Path(f"b{suffix}").read_bytes()


@pytest.mark.slow
def test_they_leave_out_the_alignment_and_missing_landmarks():
    x = np.random.default_rng(0).normal(size=(9, 3))
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    y = 3 * (x + 0.2 * np.sin(2 * x[:, ::-1])) @ (turn * np.linalg.det(turn)) + 10
    x[2], y[5] = np.nan, np.nan
    with pytest.warns(hf.HamflowWarning, match="missing"):
        result = hf.register(x, y, align="similarity")
    kept, flow = np.arange(9) != 2, result.flow
    assert_allclose(result.residuals, np.linalg.norm(result.warped.points - y, axis=1))
    assert np.flatnonzero(np.isnan(result.residuals)).tolist() == [2, 5]
    assert np.isnan(result.displacements[2]).all() and np.isnan(result.log_jacobians[2])

    linear = np.asarray(flow.alignment)[:3, :3]
    bare = hf.GeodesicFlow(flow.H, flow.points, momenta=flow.momenta)
    assert_allclose(result.displacements[kept], (bare(x[kept]) - x[kept]) @ linear.T, atol=1e-6)
    steps = 1e-3 * np.stack([np.eye(3), -np.eye(3)])[:, None]
    ends = np.reshape(bare((x[kept][:, None] + steps).reshape(-1, 3)), (2, 8, 3, 3))
    expected = np.log(np.linalg.det((ends[0] - ends[1]) / 2e-3))
    assert np.abs(expected).max() > 0.1
    assert_allclose(result.log_jacobians[kept], expected, atol=1e-4)
    sampled = dataclasses.replace(result, _jacobians=None)  # as for a very large source
    assert_allclose(sampled.log_jacobians[kept], expected, atol=1e-4)
    folded = dataclasses.replace(result, _jacobians=np.linspace(-1, 6, 8))
    assert np.flatnonzero(np.isnan(folded.log_jacobians)).tolist() == [0, 1, 2]


def test_several_objects_do_not_go_in_one_file():
    with pytest.raises(ValueError, match="Write each to a file of its own"):
        hf.io.write("both.vtk", {"a": triangle(), "b": triangle()})
