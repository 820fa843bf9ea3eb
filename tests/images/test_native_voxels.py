"""The C++ for images against the JAX code that defines the losses, and against SciPy."""

import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hamflow import losses
from hamflow._data.grids import Grid
from hamflow._imaging import interpolation, pyramid
from hamflow._imaging.nodes import Nodes
from hamflow._native import loading, voxels

pytestmark = pytest.mark.skipif(not loading.native().is_wanted, reason="HAMFLOW_NATIVE is 0")

by_jax = eqx.filter_jit(lambda loss, q: jax.value_and_grad(losses.value_of, 1)(loss, q))


def random_loss(kind, shape, seed=0, *, crushes=True):
    """A loss on an oblique grid with thinned nodes, and places that crush and leave the target."""
    rng, dim = np.random.default_rng(seed), len(shape)
    affine = np.eye(dim + 1)
    affine[:-1] += rng.normal(0, 0.2, (dim, dim + 1))
    grid, to_indices = Grid(shape, affine), np.linalg.inv(affine)
    to_indices[:-1, :-1] *= 0.9
    whole = pyramid.nodes_over(grid, 3.0)
    nodes = Nodes.of(whole, rng.uniform(size=whole.shape) < 0.6)
    filling = nodes.filling.tocoo()
    pullback = losses.Pullback(
        rng.uniform(size=[size + 1 for size in shape]),
        to_indices,
        losses.Sparse(filling.data, filling.row, filling.col, filling.shape),
        interpolation.spline_matrices(whole, grid),
        np.linalg.inv(affine[:-1, :-1]),
        np.linalg.inv(to_indices[:-1, :-1]),
    )
    source, weights, prices = rng.uniform(size=(3, *shape))
    common = (
        source,
        weights * (weights > 0.1),
        pullback,
        losses.Crushing(prices) if crushes else None,
    )
    more = (pyramid.windows(grid, 2.5), np.array(0.02)) if kind is losses.LocalCorrelation else ()
    more = (np.array(9.0),) if kind is losses.Overlap else more
    return kind(*common, *more), nodes.points() + rng.normal(0, 1.5, nodes.points().shape)


KINDS = losses.SquaredDifference, losses.LocalCorrelation, losses.MutualInformation, losses.Overlap


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (losses.LocalCorrelation, (23, 37)),
        *(pytest.param(kind, (9, 2, 19), marks=pytest.mark.slow) for kind in KINDS),
        *(pytest.param(kind, (150, 3), marks=pytest.mark.slow) for kind in KINDS),
    ],
)
def test_the_value_and_the_gradient_are_those_of_jax(kind, shape):
    loss, q = random_loss(kind, shape)
    value, gradient = by_jax(loss, q)
    for may_round, tol in (False, 1e-10), (True, 1e-3):
        found = losses.evaluator_of(loss, may_round=may_round)(q)
        assert found.value == pytest.approx(float(value), rel=tol)
        assert_allclose(found.gradient, gradient, atol=tol * np.abs(gradient).max())


@settings(max_examples=60)
@given(
    kind=st.sampled_from(KINDS),
    shape=st.lists(st.integers(2, 45), min_size=2, max_size=3).map(tuple),
    crushes=st.booleans(),
)
def test_the_gradient_matches_differences_at_any_size(kind, shape, crushes):
    loss, q = random_loss(kind, shape, crushes=crushes)
    evaluate, direction = losses.evaluator_of(loss), np.random.default_rng(1).normal(size=q.shape)
    found, rounded = evaluate(q), losses.evaluator_of(loss, may_round=True)(q)
    rise = evaluate(q + 1e-7 * direction).value - evaluate(q - 1e-7 * direction).value
    size = np.linalg.norm(found.gradient) + abs(found.value)
    assert rise / 2e-7 == pytest.approx(np.sum(found.gradient * direction), abs=1e-5 * size)
    assert rounded.value == pytest.approx(found.value, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_threads_change_no_bit(kind, monkeypatch):
    loss, q = random_loss(kind, (41, 40, 43))
    found = []
    for cores in (1, 4):
        monkeypatch.setattr("hamflow.losses._voxels.usable_cores", lambda cores=cores: cores)
        found.append(losses.evaluator_of(loss)(q))
    assert found[0].value == found[1].value
    assert_array_equal(found[0].gradient, found[1].gradient)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("far", [np.nan, np.inf, 1e300])
def test_a_flow_that_blows_up_gives_no_plausible_loss(kind, far):
    loss, q = random_loss(kind, (12, 9))
    q[3] = far
    with np.errstate(all="ignore"):
        assert not np.isfinite(losses.evaluator_of(loss, may_round=True)(q).value)


@pytest.mark.parametrize("shape", [(1, 1), (7, 30), (2, 9, 3)])
def test_cubic_is_that_of_jax_inside_and_beyond_the_edges(shape):
    rng = np.random.default_rng(0)
    image, indices = rng.normal(size=shape), rng.uniform(-5, 35, (2000, len(shape)))
    indices[:1000] *= np.divide(shape, 30)
    assert_allclose(
        voxels.cubic(image, indices, 2), interpolation.cubic(image, indices), atol=1e-12
    )


def test_arrays_that_do_not_fit_are_refused():
    loss, q = random_loss(losses.SquaredDifference, (8, 9))
    with pytest.raises(ValueError, match="has the shape"):
        losses.evaluator_of(eqx.tree_at(lambda each: each.weights, loss, np.ones((8, 8))))(q)
