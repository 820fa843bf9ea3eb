"""Work and memory follow an image's pixels and its anatomy, whatever its proportions."""

import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._data.grids import Grid
from hamflow._data.shapes import grid_of
from hamflow._imaging import content, pyramid
from hamflow._imaging.nodes import Nodes, near
from hamflow._registration.options import Options
from hamflow._registration.terms.choice import choose_term


def blobs(shape, side, bend=0.0):
    """A smooth texture, moved along its second axis by up to `bend` pixels."""
    coarse = np.random.default_rng(0).uniform(size=np.array(shape) // side + 5)
    y, x = np.indices(shape)
    return scipy.ndimage.map_coordinates(
        coarse, [y / side + 2, (x + bend * np.sin(x / 200)) / side + 2]
    )


@given(shape=st.lists(st.integers(2, 9), min_size=2, max_size=3).map(tuple), seed=st.integers(0, 9))
def test_thinned_nodes_hold_any_affine_map_and_keep_what_is_needed(shape, seed):
    rng = np.random.default_rng(seed)
    grid, needed = Grid(shape, np.eye(len(shape) + 1)), rng.uniform(size=shape) < 0.3
    nodes, matrix = Nodes.of(grid, needed), rng.normal(size=(len(shape),) * 2)
    found = nodes.filled(nodes.points() @ matrix + 3).reshape(-1, len(shape))
    assert_allclose(found, grid.points() @ matrix + 3, atol=1e-12)
    assert nodes.is_kept[needed.ravel()].all()


def test_only_the_corners_of_cells_with_anatomy_are_needed():
    inside = np.zeros((20, 30), bool)
    inside[6, 13] = True
    nodes = Grid((5, 7), np.diag([5.0, 5.0, 1.0]))
    found = near(inside, Grid(inside.shape, np.eye(3)), nodes)
    assert np.argwhere(found).tolist() == [[1, 2], [1, 3], [2, 2], [2, 3]]


def test_the_background_of_a_scan_has_a_quarter_of_the_nodes():
    y, x = np.indices((200, 200)) - 99.5
    ring = hf.io.Image(blobs((200, 200), 8) * (abs(np.hypot(x, y) - 80) < 6), affine=np.eye(3))
    nodes = choose_term(ring, [ring], Options()).nodes
    assert 0.25 < nodes.is_kept.mean() < 0.5


def test_a_reduced_image_is_the_blurred_image_at_the_new_voxels():
    image = hf.io.Image(blobs((90, 200), 6))
    small = pyramid.reduced(image, 5.0)
    blurred = scipy.ndimage.gaussian_filter(image.values, np.sqrt(24) / 2, mode="nearest")
    expected = scipy.ndimage.map_coordinates(blurred, grid_of(small).points().T, mode="nearest")
    assert_allclose(small.values.ravel(), expected, atol=2e-3)


def test_a_strip_has_details_in_proportion_to_its_area():
    def girth(shape):
        return content.girth(np.ones(shape, bool), Grid(shape, np.eye(3)))

    assert girth((300, 400)) == pytest.approx(np.hypot(300, 400) / 12**0.5)
    assert girth((10, 12_000)) == pytest.approx(1.5 * (10 * 12_000 / 6) ** 0.5)


def test_the_foreground_of_millions_of_pixels_is_judged_from_a_fair_sample(monkeypatch):
    values = np.tile([[0.0, 0.01, 1.0, 2.0]], (500, 100))
    values[[0, -1]] = 0
    monkeypatch.setattr(content, "_MANY", 5000)
    assert (content.foreground(hf.io.Image(values)) == (values > 0.5)).all()
    assert content.foreground_values(hf.io.Image(values)).mean() == pytest.approx(1.5, abs=0.03)


@pytest.mark.slow
def test_a_long_strip_is_registered_in_little_memory():
    source, target = (hf.io.Image(blobs((30, 12_000), 10, bend)) for bend in (0, 3))
    hf.register(source, target, max_evaluations=200)  # since compiling is slow under tracemalloc
    tracemalloc.start()
    try:
        warped, peak = hf.register(source, target).warped, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200e6  # a square matrix of its length would take 1,150 MB
    assert np.std(warped.values - target.values) < 0.3 * np.std(source.values - target.values)
