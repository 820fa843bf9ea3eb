"""What a registration makes of a mesh: its turned data, its missing vertices and its residual."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._registration import directions
from hamflow._registration.options import Options
from hamflow._registration.terms.choice import choose_term

FIBRE = """# vtk DataFile Version 3.0
{title}
ASCII
DATASET POLYDATA
POINTS 2 float
0 0 0 10 0 0
LINES 1 3
2 0 1
POINT_DATA 2
VECTORS direction double
1 0 0 1 0 0
NORMALS across double
0 1 0 0 1 0
"""
MARKS = np.array([[0.0, 0, 0], [10, 0, 0], [0, 20, 0], [0, 0, 30], [10, 10, 10]])
SQUARE = hf.io.Shape([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], [[0, 1, 2], [0, 2, 3]])


def fibre(folder, title="fibre"):
    (folder / "fibre.vtk").write_text(FIBRE.format(title=title))
    return hf.io.read(folder / "fibre.vtk", dim=3)[0]


def written(folder, shape):
    """The direction and the normal at each of the two points, from the text of a file."""
    hf.io.write(folder / "out.vtk", shape)
    text = (folder / "out.vtk").read_text()
    blocks = (text.split(f"{name} double")[1].split()[:6] for name in ("direction", "across"))
    return [np.array(words, float).reshape(2, 3) for words in blocks]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def bending():
    momenta = 4 * np.random.default_rng(0).normal(size=MARKS.shape)
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(10.0))
    return hf.GeodesicFlow(H, MARKS, momenta=momenta, steps=8)


def test_apply_turns_a_fibres_direction_with_it(tmp_path, bending):
    turn = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    flow = hf.GeodesicFlow(bending.H, MARKS, steps=8, alignment=turn)
    (moved,) = hf.apply(flow, [fibre(tmp_path)], t=1.0, inverse=False)
    assert_allclose(written(tmp_path, moved)[0], [[0, 1, 0]] * 2, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("title", ["fibre", "SPACE=RAS"])
def test_a_flow_turns_data_by_its_jacobian_and_its_inverse_turns_them_back(
    tmp_path, bending, title
):
    shape, flip = fibre(tmp_path, title), np.diag([-1, -1, 1] if "RAS" in title else [1, 1, 1])
    exact = flip @ np.einsum("ninj->nij", jax.jacrev(bending)(shape.points)) @ flip
    moved = directions.carried(shape, np.asarray(bending(shape.points)), bending)
    in_other_unit = dataclasses.replace(moved, points=1000 * moved.points)
    for each in moved, in_other_unit:
        direction, across = written(tmp_path, each)
        assert_allclose(direction, unit(exact[:, :, 0]), atol=1e-7)
        assert_allclose(across, unit(np.linalg.inv(exact)[:, 1]), atol=1e-7)
    back = directions.carried(moved, shape.points, bending, inverse=True)
    assert_allclose(written(tmp_path, back), [[[1, 0, 0]] * 2, [[0, 1, 0]] * 2], atol=1e-4)


def test_a_mesh_without_such_data_pays_for_no_jacobian(tmp_path, bending, monkeypatch):
    monkeypatch.delattr(directions, "_jacobians")
    hf.io.write(tmp_path / "a.ply", SQUARE)
    (square,) = hf.io.read(tmp_path / "a.ply")
    assert directions.carried(square, square.points + 1, bending).points.min() == 1


def test_the_residual_is_to_the_surface_and_not_to_its_vertices():
    above = hf.io.Shape(0.25 + SQUARE.points / 2, SQUARE.cells)  # 0.25 over the square's middle
    for loss in "varifold", "cloud":
        term = choose_term(above, [SQUARE], Options(loss=loss))
        assert term.residual(above, SQUARE) == pytest.approx(0.25)
        assert term.shortfall(above, SQUARE) == pytest.approx(0.25 * 3**0.5)
    partial = choose_term(SQUARE, [above], Options(partial=True))
    assert partial.residual(SQUARE, above) == pytest.approx(0.25)


def ring(path, radii, nan_at):
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    points = np.c_[np.cos(angles), np.sin(angles)] * radii
    points[nan_at] = np.nan
    hf.io.write(path, hf.io.Shape(points, np.c_[:24, np.roll(np.arange(24), -1)]))
    with pytest.warns(hf.HamflowWarning, match="NaN"):
        return hf.io.read(path)[0]


@pytest.mark.slow
def test_meshes_with_nan_vertices_register_as_they_do_without_them(tmp_path):
    source, target = ring(tmp_path / "a.vtk", 1, 3), ring(tmp_path / "b.vtk", [1.2, 0.9], 3)
    clean = [
        hf.io.Shape(np.delete(s.points, 3, axis=0), s.cells - (s.cells > 3))
        for s in (source, target)
    ]
    result, expected = hf.register(source, target), hf.register(*clean)
    assert result.settings["loss"] == "varifold" and result.residual < 0.02
    assert result.residual == pytest.approx(np.sqrt(np.nanmean(result.residuals**2)))
    hf.io.write(tmp_path / "warped.vtk", result.warped)
    with pytest.warns(hf.HamflowWarning, match="NaN"):
        (warped,) = hf.io.read(tmp_path / "warped.vtk")
    assert_allclose(warped.points, np.insert(expected.warped.points, 3, np.nan, axis=0), atol=1e-6)


@pytest.mark.slow
def test_the_warped_source_has_the_flows_own_jacobian(tmp_path):
    shape = fibre(tmp_path)
    result = hf.register(shape, [[0, 1, 0], [9, 3, 2]], width=8, steps=8)
    exact = np.einsum("ninj->nij", jax.jacrev(result.flow)(shape.points))
    direction, across = written(tmp_path, result.warped)
    assert_allclose(direction, unit(exact[:, :, 0]), atol=1e-6)
    assert_allclose(across, unit(np.linalg.inv(exact)[:, 1]), atol=1e-6)
