"""Flows on grids of voxels, and images in physical space. The flows are made by hand."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._base import checks
from hamflow._data.grids import Grid
from hamflow._data.shapes import grid_of, header_of
from hamflow._flows import ImageGrids, grids_of, with_alignment, with_grids
from hamflow._imaging import fields, moving
from hamflow._imaging.fields import field_on, jacobians_on
from hamflow._imaging.labels import has_labels
from hamflow._imaging.resampling import pulled
from hamflow.io import Image

RNG = np.random.default_rng(1)
OBLIQUE = np.array([[0.8, -1.2, 5.1], [0.6, 1.6, -3.3], [0, 0, 1]])
FLIPPED = np.array([[0, -1.5, 12.0], [2.0, 0, -4.0], [0, 0, 1]])
ALIGNMENT = np.array([[1.1, 0.2, -1.0], [-0.1, 0.9, 2.0], [0, 0, 1]])
SHIFT = np.array([1.3, -0.4])


@pytest.fixture(scope="module")
def affine_flow():
    """A kernel so wide that it only shifts, and then an alignment. All grids have 120 pixels."""
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1e7))
    return hf.GeodesicFlow(H, [[0.0, 0.0]], momenta=[SHIFT], layers=1, alignment=ALIGNMENT)


def forward(points):
    return (points + SHIFT) @ ALIGNMENT[:2, :2].T + ALIGNMENT[:2, 2]


def ramp(points):
    return 100 + points @ [2.0, -3.0]


def ramp_on(shape, affine):
    blank = Image(np.zeros(shape), affine=affine)
    return dataclasses.replace(blank, values=ramp(blank.points).reshape(shape))


def test_both_affines_are_honoured_and_the_outside_is_filled(affine_flow):
    image, like = ramp_on((10, 12), OBLIQUE), ramp_on((12, 10), FLIPPED)
    found = hf.resample(affine_flow, image, like=like, inverse=True, fill=0)
    assert_array_equal(found.affine, FLIPPED)
    there = forward(like.points)
    beyond = (np.abs(grid_of(image).indices_of(there) - [4.5, 5.5]) - [4.5, 5.5]).max(axis=1)
    assert (beyond < 0).sum() > 20 and (beyond > 0.5).sum() > 20
    assert_allclose(found.values.ravel()[beyond < 0], ramp(there)[beyond < 0])
    assert_array_equal(found.values.ravel() == 0, beyond > 0.5)


def test_a_flow_remembers_its_grids_through_files_casts_and_compiled_code(affine_flow, tmp_path):
    source, target = Grid((10, 12), OBLIQUE), Grid((12, 10), FLIPPED)
    flow = with_grids(affine_flow, ImageGrids(source, target))
    hf.io.save(tmp_path / "model.npz", flow)
    same = jax.jit(lambda flow: flow)
    same(with_grids(affine_flow, ImageGrids(target, source)))
    for each in hf.io.load(tmp_path / "model.npz"), checks.cast(flow, np.float32), same(flow):
        for found, given in [(grids_of(each).source, source), (grids_of(each).target, target)]:
            assert found.shape == given.shape and np.array_equal(found.affine, given.affine)
    assert len(jax.tree.leaves(eqx.filter(flow, hf.trainable(flow)))) == 1
    image = ramp_on((10, 12), OBLIQUE)
    there = hf.resample(flow, image)
    assert there.values.shape == (12, 10) and np.array_equal(there.affine, FLIPPED)
    assert_array_equal(hf.resample(flow, there, inverse=True).affine, OBLIQUE)
    assert_array_equal(hf.resample(affine_flow, image).affine, OBLIQUE)


def test_a_field_needs_no_float64(affine_flow):
    grid = Grid((10, 12), OBLIQUE)
    with jax.enable_x64(False):
        found = field_on(checks.cast(jax.device_get(affine_flow), np.float32), grid)
    assert_allclose(grid.points() + found.reshape(-1, 2), forward(grid.points()), atol=1e-4)


def test_indices_and_physical_space_are_not_mixed(affine_flow):
    image, bare = ramp_on((10, 12), OBLIQUE), np.zeros((10, 12))
    grid = grid_of(image)
    with pytest.raises(ValueError, match="fitted to images in physical space"):
        hf.resample(with_grids(affine_flow, ImageGrids(grid, grid)), bare)
    with pytest.raises(ValueError, match="like has no spacing or origin"):
        hf.resample(affine_flow, image, like=bare)
    on_pixels = hf.GeodesicFlow(affine_flow.H, Image(np.zeros((20, 20))))
    for flow in on_pixels, with_grids(affine_flow, ImageGrids(grid, grid, in_pixels=True)):
        with pytest.raises(ValueError, match="fitted on the indices"):
            hf.resample(flow, image)


def test_an_image_that_lies_elsewhere_is_pointed_out(affine_flow):
    image, far = ramp_on((10, 12), OBLIQUE), ramp_on((10, 12), OBLIQUE + 1e9 * np.eye(3, k=2))
    with pytest.raises(ValueError, match="the result would be blank"):
        hf.resample(affine_flow, image, like=far)
    with pytest.warns(hf.HamflowWarning, match="outside the region that the flow deforms"):
        hf.resample(with_alignment(affine_flow, np.eye(3)), far)


@pytest.mark.parametrize("shape", [(6, 7), (4, 5, 6)])
@pytest.mark.parametrize("names", [[0, 7, 1000], [3, 7, 1000]])
def test_the_label_with_most_weight_wins_and_none_is_new(shape, names):
    values, at = RNG.choice(names, shape), RNG.uniform(0, np.array(shape) - 1, (300, len(shape)))
    image = Image(values, affine=np.eye(len(shape) + 1))
    line = Grid((300, *[1] * (len(shape) - 1)), image.affine)

    def sample(places):
        field = (places - line.points()).reshape(*line.shape, -1)
        return pulled(image, field, line, header_of(image), labels=True).values.ravel()

    shares = [scipy.ndimage.map_coordinates(1.0 * (values == n), at.T, order=1) for n in names]
    assert_array_equal(sample(at), np.array(names)[np.argmax(shares, axis=0)])
    (outside,) = set(sample(np.r_[at[:1], at[1:] - 20])[1:])
    assert outside == 0 if 0 in names else outside in names


def test_labels_are_told_from_pictures():
    smooth = np.pad(scipy.ndimage.gaussian_filter(RNG.random((40, 40)), 3), 40)
    grey = np.round(255 * smooth.clip(0.45, 0.55) * 10 - 1147.5)
    regions = np.kron(RNG.integers(50, size=(8, 8)), np.ones((6, 6)))
    for values in regions, regions / 255, 0.3 * (smooth > 0.5):
        assert has_labels(Image(values))
    for values in smooth, grey, grey / 255, np.ones((4, 4)):
        assert not has_labels(Image(values))


def test_splines_are_exact_for_a_cubic_on_an_oblique_grid():
    grid = Grid((30, 41), OBLIQUE)
    nodes, (x, y) = fields._spline_nodes(grid, 5.0), grid.points().T

    def field(on):
        x, y = on.points().T
        return np.c_[1e-5 * x * y * y, 1e-3 * x * x].reshape(*on.shape, 2)

    spline = fields._Spline(field(nodes), nodes, grid, 5)
    assert np.prod(nodes.shape) < 200
    assert_allclose(spline.values(slice(3, 9)), field(grid)[3:9], atol=1e-11)
    assert_allclose(spline.volume_factors(slice(None)).ravel(), 1 + 1e-5 * y * y - 4e-8 * x * x * y)


@pytest.mark.slow
def test_a_large_grid_is_interpolated_within_the_tolerance(monkeypatch):
    """Few voxels stand in for a volume."""
    grid = Grid((128, 128), OBLIQUE)
    x = grid.points()
    q, p = x[RNG.integers(len(x), size=20)], RNG.normal(0, 6, (20, 2))
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(12.0))
    flow, fine = (
        hf.GeodesicFlow(H, q, momenta=p, alignment=ALIGNMENT, steps=steps) for steps in (None, 8)
    )
    monkeypatch.setattr(fields, "_FEW_PAIRS", 0)
    monkeypatch.setattr(fields, "_SLAB", 5000)
    moved, at_all = [], fields._at_all
    monkeypatch.setattr(fields, "_at_all", lambda f, on: moved.append(on.shape) or at_all(f, on))
    with jax.enable_x64(False):
        back, factors = field_on(flow, grid, inverse=True), jacobians_on(flow, grid)
    assert grid.shape not in moved
    assert_allclose(fine(x + back.reshape(-1, 2)), x, atol=0.02, rtol=0)
    assert_allclose(factors.ravel(), moving.determinants(fine)(x), rtol=0.01)


@pytest.mark.slow
def test_splines_that_miss_are_not_trusted(monkeypatch):
    """Nodes that are far too sparse, as for a kernel that misstates its width, see nothing."""
    grid = Grid((64, 64), np.eye(3))
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(0.8))
    flow = hf.GeodesicFlow(H, [[31.5, 31.5]], momenta=[[0.3, 0.0]], steps=2)
    for name, value in {"_FEW_VOXELS": 0, "_FEW_PAIRS": 0, "_SPACINGS": (100.0,)}.items():
        monkeypatch.setattr(fields, name, value)
    x = grid.points()
    assert_allclose(x + field_on(flow, grid).reshape(-1, 2), flow(x), atol=0.02)
