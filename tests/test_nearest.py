"""Distances to the cells of a shape, against closed forms and a general solver."""

import itertools

import numpy as np
import pytest
import scipy.optimize
import scipy.spatial
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._data.nearest import distances_to


def to_hull(corners, point):
    """By non-negative least squares, with a heavy row that makes the weights sum to 1."""
    offsets = (corners - point).T
    heavy = np.full(len(corners), 1e5)
    weights = scipy.optimize.nnls(np.r_[offsets, [heavy]], np.r_[0 * point, 1e5])[0]
    return np.linalg.norm(offsets @ weights / weights.sum())


@pytest.mark.parametrize("dim, corners", [(1, 2), (2, 2), (2, 3), (3, 2), (3, 3), (4, 3)])
def test_cells_of_all_sizes_and_some_of_none(dim, corners):
    rng = np.random.default_rng(dim)
    sizes = 10 ** rng.uniform(-2, 0.3, (60, 1, 1))
    cells = rng.normal(size=(60, 1, dim)) + sizes * rng.normal(size=(60, corners, dim))
    cells[:5, 1], cells[5:8], cells[8:12, -1] = (
        cells[:5, 0],
        cells[5:8, :1],
        cells[8:12, :2].mean(1),
    )
    shape = hf.io.Shape(cells.reshape(-1, dim), np.arange(60 * corners).reshape(60, -1))
    x = 2 * rng.normal(size=(30, dim))
    expected = [min(to_hull(cell, point) for cell in cells) for point in x]
    assert_allclose(distances_to(shape, x), expected, atol=1e-8)


@pytest.mark.parametrize("scale, shift", [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e6)])
def test_inside_and_outside_a_box_in_any_units(scale, shift):
    vertices = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))
    box = hf.io.Shape(scale * vertices + shift, scipy.spatial.ConvexHull(vertices).simplices)
    x = np.random.default_rng(0).normal(size=(500, 3))
    beyond = np.abs(x) - 1
    expected = np.linalg.norm(beyond.clip(0), axis=1) - beyond.max(axis=1).clip(None, 0)
    assert_allclose(distances_to(box, scale * x + shift) / scale, expected, atol=1e-9)


def test_near_the_centre_of_a_fine_polygon_every_side_is_a_candidate():
    angles = np.linspace(0, 2 * np.pi, 1000, endpoint=False)
    ring = np.c_[np.cos(angles), np.sin(angles)]
    polygon = hf.io.Shape(ring, np.c_[:1000, np.roll(np.arange(1000), -1)])
    x = np.random.default_rng(0).normal(size=(300, 2)) / 1000
    middles = angles + np.pi / 1000
    expected = np.cos(np.pi / 1000) - (x @ [np.cos(middles), np.sin(middles)]).max(axis=1)
    assert_allclose(distances_to(polygon, x), expected, atol=1e-12)


def test_missing_points_and_those_that_no_cell_uses():
    points, x = [[0, 0], [2, 0], [np.nan, np.nan], [1, 3]], np.array([[1, 2], [np.nan, np.nan]])
    assert_allclose(distances_to(hf.io.Shape(points, [[0, 1], [2, 3]]), x), [2, np.nan])
    assert_allclose(distances_to(hf.io.Shape(points), x), [1, np.nan])
