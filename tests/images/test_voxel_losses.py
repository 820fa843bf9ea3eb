"""The losses and the pyramid on which images are registered. Nothing is fitted."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from phantoms import anatomy, bent, scan

from hamflow import losses
from hamflow._data.shapes import grid_of
from hamflow._imaging import pyramid
from hamflow._imaging.nodes import Nodes
from hamflow._registration.control_points import grid_metric
from hamflow._registration.options import Options
from hamflow._registration.terms.choice import choose_term
from hamflow.io import Image

SOURCE, TARGET = scan(anatomy), scan(bent)
value_of = jax.jit(losses.value_of)


def loss_and_nodes(name, target, source=SOURCE, dtype="float64", **options):
    options = Options(loss=name, width=4.0, loss_width=4.0, float32=dtype == "float32", **options)
    term = choose_term(source, [target], options)
    return term.loss(target, 4.0), term.points.astype(dtype)


def with_values(image, values):
    return dataclasses.replace(image, values=values)


def test_squared_differences_are_those_of_numpy():
    loss, nodes = loss_and_nodes("image", TARGET)
    assert_allclose(value_of(loss, nodes), np.sum((SOURCE.values - TARGET.values) ** 2))
    shifted = np.pad(TARGET.values, [(0, 2), (0, 0)], "edge")[2:]
    moved = nodes + np.array([2, 0])
    assert_allclose(value_of(loss, moved), np.sum((SOURCE.values - shifted) ** 2))


def test_correlation_ignores_brightness_but_not_a_negative():
    def value(values):
        return value_of(*loss_and_nodes("ncc", with_values(SOURCE, values)))

    assert_allclose(value(7 * SOURCE.values - 300), 0, atol=1e-8)
    assert_allclose(value(7 * TARGET.values - 300), value(TARGET.values))
    shaded = SOURCE.values * np.linspace(0.8, 1.2, 60)[:, None]
    assert 0 < 20 * value(shaded) < value(TARGET.values) < value(-SOURCE.values)


@pytest.mark.parametrize("dim", [2, 3])
def test_correlation_is_an_integral_over_the_target(dim):
    source = scan(anatomy, 2 * np.eye(dim))
    small = scan(bent, np.diag([2.0, -2, 2][:dim]))
    large = dataclasses.replace(small, affine=np.diag([*[1.5] * dim, 1]) @ small.affine)
    loss, nodes = loss_and_nodes("ncc", small, source)
    ratio = value_of(loss_and_nodes("ncc", large, source)[0], 1.5 * nodes) / value_of(loss, nodes)
    assert_allclose(ratio, 1.5**dim, rtol=0.01)


@pytest.mark.parametrize(
    ("stretches", "cost"),
    [
        ([2, 0.5], 0),
        ([0.5, 0.5], 10 * (1 - 3 / 4) ** 2),
        ([4, 0.25], 10 * (1 - 2 / (16 + 1 / 16) / 0.3) ** 2),
        ([1, 1, 0.25], 10 * (1 - 3 / 4) ** 2),
        ([4, 1, 0.25], 10 * (1 - (3 / (17 + 1 / 16)) ** 1.5 / 0.3) ** 2),
    ],
)
def test_correlation_charges_for_crushing_in_space_whatever_the_voxels(stretches, cost):
    dim = len(stretches)
    source = scan(anatomy, np.diag([2.0, -3, 2][:dim]))
    loss, nodes = loss_and_nodes("ncc", scan(anatomy, np.diag([3.0, 2, 1.5][:dim])[::-1]), source)
    blank = eqx.tree_at(lambda x: (x.source, x.pullback.target), loss, replace_fn=np.zeros_like)
    assert_allclose(value_of(blank, nodes * np.array([stretches])) / loss.weights.sum(), cost)


@pytest.mark.parametrize("name", ["image", "ncc", "mi"])
def test_the_penalty_that_is_reported_is_what_its_price_adds_to_the_loss(name):
    free, nodes = loss_and_nodes(name, TARGET, crushing=0)
    priced, _ = loss_and_nodes(name, TARGET, crushing=3)
    term = choose_term(SOURCE, [TARGET], Options(loss=name, width=4, loss_width=4, crushing=3))
    crushed = nodes * np.array([[0.2, 1.0]]) + np.sin(nodes[:, ::-1] / 9)
    added = value_of(priced, crushed) - value_of(free, crushed)
    assert added > 0 == term.penalty(TARGET, nodes)
    assert_allclose(term.penalty(TARGET, crushed), added)
    if name == "image":
        assert_allclose(
            np.sum(losses.residuals_of(priced, crushed) ** 2), value_of(priced, crushed)
        )


def test_a_template_keeps_its_unit_of_grey_when_its_values_change():
    first, later = (
        with_values(SOURCE, top * SOURCE.values / np.ptp(SOURCE.values)) for top in (255, 260)
    )
    term = choose_term(first, [first], Options(loss="image", width=4), is_template=True)
    changed = term.with_source(later).in_units_of(1.0)
    found = term.units.loss * value_of(changed.loss(first, 4.0), term.points)
    assert_allclose(found, np.sum((later.values - first.values) ** 2))


def test_information_is_that_of_a_table_of_counts():
    rng = np.random.default_rng(0)
    a = rng.integers(3, size=(40, 40))
    b = np.where(rng.random(a.shape) < 0.7, 2 - a, rng.integers(3, size=a.shape))
    joint = np.histogram2d(a.ravel(), b.ravel(), 3)[0]
    unexplained = -np.sum(joint * np.log(joint / joint.sum(axis=0)))
    source, target = (Image(values, affine=np.eye(3)) for values in (a, b))
    # The smoothing of the histogram adds the same to both.
    found, least = (value_of(*loss_and_nodes("mi", each, source)) for each in (target, source))
    assert_allclose(found - least, unexplained, rtol=0.02)


@pytest.mark.parametrize("name", ["image", "ncc", "mi"])
def test_gradients_batches_and_float32(name):
    loss, nodes = loss_and_nodes(name, TARGET)
    nodes, change = nodes + 0.3, np.random.default_rng(0).normal(size=nodes.shape)
    sides = jax.jit(jax.vmap(loss))(np.stack([nodes + 1e-6 * change, nodes - 1e-6 * change]))
    slope = np.vdot(jax.jit(jax.grad(losses.value_of, 1))(loss, nodes), change)
    assert_allclose(slope, (sides[0] - sides[1]) / 2e-6, rtol=1e-4)
    single = value_of(loss_and_nodes(name, TARGET, dtype="float32")[0], nodes.astype("float32"))
    assert single.dtype == "float32"
    assert_allclose(single, sides[0], rtol=1e-3)


@given(st.tuples(st.integers(30, 60), st.integers(30, 60)), st.floats(1.3, 4), st.booleans())
def test_a_reduced_image_is_smaller_and_lies_in_the_same_place(shape, spacing, is_flipped):
    affine = np.array([[0, -1 if is_flipped else 1, 1e4], [0.8, 0, -3], [0, 0, 1]])
    points = Image(np.zeros(shape), affine=affine).points
    small = pyramid.reduced(Image((points @ [2, 3]).reshape(shape), affine=affine), spacing)
    assert np.all(np.array(small.values.shape) < shape)
    assert_allclose(grid_of(small).spacing, spacing, rtol=0.17)
    slope = (small.points @ [2, 3]).reshape(small.values.shape)
    assert_allclose(small.values[2:-2, 2:-2], slope[2:-2, 2:-2], atol=0.01)


def test_the_metric_on_a_grid_inverts_the_kernel():
    grid = pyramid.nodes_over(grid_of(scan(anatomy, [[2, 0], [0, 3]])), 5.0)
    gaps = grid.points()[:, None] - grid.points()
    matrix = np.exp(-np.sum(gaps**2, axis=-1) / 50) + 0.5 * np.eye(len(gaps))
    gradient = np.random.default_rng(0).normal(size=(len(gaps), 2))
    found = grid_metric(Nodes.of(grid), [5.0], 0.0)(gradient)
    assert_allclose(found, np.linalg.solve(matrix, gradient), atol=1e-8)
