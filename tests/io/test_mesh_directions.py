"""Vectors, normals and tensors turn with the points that they belong to."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sample_meshes import array, file, opened, polydata, save, support
from scipy.spatial.transform import Rotation

from hamflow import io

RNG = np.random.default_rng(0)
POINTS, VECTORS = RNG.normal(size=(2, 5, 3))
TENSORS = RNG.normal(size=(5, 3, 3))
SYMMETRIC = TENSORS + TENSORS.transpose(0, 2, 1)
SIX = [0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]  # VTK's order: xx, yy, zz, xy, yz, xz
TURN = Rotation.from_rotvec([0.3, -1.1, 2]).as_matrix()


def with_data(points=POINTS, cells=None, **arrays):
    mesh = polydata(cells or {"Verts": [[k] for k in range(len(points))]}, points)
    for name, values in arrays.items():
        mesh.GetPointData().AddArray(array(name, values.reshape(len(points), -1).copy()))
    return mesh


def after(path, move, suffix=".vtp"):
    """The point data and the cell data, as VTK reads them once the points have moved."""
    (shape,) = io.read(path)
    io.write(
        out := path.with_name(f"out{suffix}"), dataclasses.replace(shape, points=move(shape.points))
    )
    result = opened(out)
    return [
        {
            data.GetArrayName(k): support.vtk_to_numpy(data.GetArray(k)).copy()
            for k in range(data.GetNumberOfArrays())
        }
        for data in (result.GetPointData(), result.GetCellData())
    ]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@settings(max_examples=10, deadline=None)
@given(
    seed=st.integers(0, 1000),
    scale=st.sampled_from([1e-3, 1, 1e3]),
    is_flat=st.booleans(),
    suffix=st.sampled_from([".vtk", ".vtp", ".vtu"]),
)
def test_a_similarity_rotates_all_data_and_keeps_their_size(
    tmp_path_factory, seed, scale, is_flat, suffix
):
    turn = Rotation.from_quat(np.random.default_rng(seed).normal(size=4)).as_matrix()
    points = POINTS * [not is_flat, 1, 1]
    data = {"flow": VECTORS, "normals": VECTORS, "strain": TENSORS, "stress": SYMMETRIC[:, *SIX]}
    mesh = with_data(points, **data)
    mesh.GetCellData().ShallowCopy(mesh.GetPointData())
    path = save(tmp_path_factory.mktemp("turn") / "a.vtp", mesh)
    for found in after(path, lambda x: scale * x @ turn.T + 5, suffix):
        assert_allclose(found["flow"], VECTORS @ turn.T, atol=1e-8)
        assert_allclose(found["normals"], VECTORS @ turn.T, atol=1e-8)
        assert_allclose(found["strain"], (turn @ TENSORS @ turn.T).reshape(5, 9), atol=1e-8)
        assert_allclose(found["stress"], (turn @ SYMMETRIC @ turn.T)[:, *SIX], atol=1e-8)


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_stretch_treats_each_kind_by_its_own_rule(tmp_path, mirror):
    turn = mirror * TURN
    matrix = turn @ np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 3]])
    mesh = with_data(flow=unit(VECTORS), normals=unit(VECTORS), strain=TENSORS)
    found, _ = after(save(tmp_path / "a.vtp", mesh), lambda x: x @ matrix.T)
    assert_allclose(found["flow"], unit(VECTORS @ matrix.T), atol=1e-9)
    assert_allclose(found["normals"], unit(VECTORS @ np.linalg.inv(matrix)), atol=1e-9)
    assert_allclose(found["strain"], (turn @ TENSORS @ turn.T).reshape(5, 9), atol=1e-9)


def test_colours_positions_and_counts_are_no_vectors(tmp_path):
    data = {"rgb": VECTORS, "rest_position": VECTORS, "votes": np.int32(9 * VECTORS)}
    mesh = with_data(**data, marked=VECTORS, texture=VECTORS, six=SYMMETRIC[:, *SIX])
    mesh.GetPointData().SetActiveScalars("marked")
    mesh.GetPointData().SetActiveTCoords("texture")
    path = save(tmp_path / "a.vtp", mesh)
    np.testing.assert_equal(after(path, lambda x: x @ TURN.T), after(path, lambda x: x))


def test_components_in_ply_are_turned_together(tmp_path):
    mesh = with_data(
        flow=VECTORS, strain=TENSORS, vx=VECTORS[:, 0], vy=VECTORS[:, 1], vz=VECTORS[:, 2]
    )
    io.write(tmp_path / "a.ply", io.read(save(tmp_path / "a.vtp", mesh)))
    found, _ = after(tmp_path / "a.ply", lambda x: x @ TURN.T)
    for stem in "flow_", "v":
        assert_allclose(np.transpose([found[stem + a] for a in "xyz"]), VECTORS @ TURN.T, atol=1e-9)
    assert_allclose(found["strain_xy"], (TURN @ TENSORS @ TURN.T)[:, 0, 1], atol=1e-9)


def test_normals_of_off_are_turned_in_the_files_own_system(tmp_path):
    rows = "".join(" ".join(map(str, row)) + "\n" for row in np.c_[POINTS, VECTORS])
    path = file(tmp_path, "a.off", f"NOFF # SPACE=RAS\n5 0 0\n{rows}")
    flip = np.diag([-1, -1, 1])
    found, _ = after(path, lambda x: x @ TURN.T)
    assert_allclose(found["Normals"], VECTORS @ flip @ TURN.T @ flip, atol=1e-9)


def test_each_frame_of_a_sheet_that_rolls_up_has_its_own_tangents_and_normals(tmp_path):
    u, v = np.mgrid[0:3:31j, 0:1:11j].reshape(2, -1)
    east, up = np.tile([[[1.0, 0, 0]], [[0, 0, 1]]], (len(u), 1))
    mesh = with_data(np.c_[u, v, np.ones_like(u)], fibre=east, normals=up)
    (sheet,) = io.read(save(tmp_path / "a.vtp", mesh))
    frames = [sheet.points, np.c_[np.sin(u), v, 1 - np.cos(u)]]
    io.write_series(tmp_path, sheet, frames, [0, 1])
    first, last = (opened(tmp_path / f"path_00{k}.vtk").GetPointData() for k in (0, 1))
    assert_array_equal(first.GetArray("fibre"), east)
    inside = (u > 0.25) & (u < 2.75)  # at the rim, the neighbours all lie to one side
    for name, expected in [
        ("fibre", np.c_[np.cos(u), 0 * u, np.sin(u)]),
        ("normals", np.c_[-np.sin(u), 0 * u, np.cos(u)]),
    ]:
        errors = np.linalg.norm(support.vtk_to_numpy(last.GetArray(name)) - expected, axis=1)
        assert errors[inside].max() < 0.06 and errors.max() < 0.2
