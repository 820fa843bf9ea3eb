"""The low-rank Gaussian against the exact one, and its box."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow.kernels._low_rank import axis_features, features

K = hf.kernels
RNG = np.random.default_rng(0)
Q, P = RNG.uniform(-1, 1, (6, 2)), 0.5 * RNG.normal(size=(6, 2))
BOXED = K.LowRankGaussian(0.7, bounds=([-3, -3], [3, 3]), tol=1e-7)
EXACT = K.Gaussian(0.7)


def gaussian(x, y, width):
    return np.exp(-((x[:, None] - y[None]) ** 2).sum(axis=2) / (2 * width**2))


@pytest.mark.slow
@given(st.integers(4, 400), st.sampled_from([0.1, 1e-2, 1e-4, 1e-7, 1e-10, 1e-12]))
def test_an_axis_meets_its_tolerance_inside_and_far_outside(eighths, tol):
    side, axis = eighths / 8, axis_features.for_interval(eighths / 8, tol / 3)
    y, x = np.linspace(-side / 2, side / 2, 301), np.linspace(side / 2 - 0.25, side / 2 + 20, 901)
    at_x, at_y = (np.exp(-(np.subtract.outer(z, axis.nodes) ** 2)) for z in (x, y))
    assert (
        np.abs(
            at_y @ axis.basis.T @ axis.basis @ at_y.T - gaussian(y[:, None], y[:, None], 1)
        ).max()
        < tol / 3
    )
    outside = at_x @ (axis.basis.T @ axis.basis + axis.outer.T @ axis.inner) @ at_y.T
    assert np.abs(outside - gaussian(x[:, None], y[:, None], 1)).max() < tol / 3
    assert abs(len(axis.basis) - axis_features.estimate(side, tol / 3)) <= 4 + side / 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("d", "dtype", "tol"), [(1, "float64", 1e-10), (2, "float32", 1e-3), (3, "float64", 1e-4)]
)
def test_sums_in_tiles_at_points_anywhere(d, dtype, tol, monkeypatch):
    monkeypatch.setattr(features, "_ENTRIES", 1)
    y, x = 50 + RNG.uniform(0, 1, (300, d)) * [4, 2, 1][:d], 52 + 3 * RNG.normal(size=(601, d))
    y, x = y.astype(dtype), np.r_[x, y[:50], [[1e9] * d]].astype(dtype)
    kernel, p = (
        K.LowRankGaussian.around(y, width=0.6, margin=0, tol=tol),
        np.eye(300, dtype=dtype)[:, ::60],
    )
    found = kernel.apply(x, y, p)
    assert found.dtype == dtype and np.abs(found - gaussian(x, y, 0.6) @ p).max() < tol
    assert abs(kernel.evaluate(*y[:2].astype(float)) - gaussian(y, y, 0.6)[0, 1]) < tol


@jax.jit
@functools.partial(jax.value_and_grad, argnums=(0, 1), has_aux=True)
def shot(p, kernel):
    path = hf.shoot(
        hf.KernelHamiltonian(kernel, nugget=0.1), Q, p, steps=5, solver="ralston", carry=4 * Q
    )
    return jnp.sum(jnp.sin(path.q[-1] + path.carried[-1])), path


@pytest.mark.slow
def test_a_shot_and_its_gradient_are_the_exact_ones_or_fail_outside():
    (_, ours), (in_p, in_kernel) = shot(P, BOXED)
    (_, exact), (expected, in_exact) = shot(P, EXACT)
    assert_allclose([ours.q, ours.carried], [exact.q, exact.carried], atol=1e-7)
    assert_allclose(in_p, expected, atol=1e-6)
    assert_allclose(in_kernel.width, in_exact.width, atol=1e-5)
    (_, path), (in_p, _) = shot(20 * P, BOXED)
    assert not path.ok and np.isnan(path.q[-1]).all() and np.isnan(in_p).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [
        functools.partial(hf.shoot, steps=4, solver="gauss4"),
        functools.partial(hf.shoot, solver="tsit5", rtol=1e-7),
        functools.partial(hf.shoot_layers, layers=6),
    ],
    ids=["symplectic", "adaptive", "layers"],
)
def test_an_escape_names_bounds_that_work(run):
    small = K.LowRankGaussian(0.7, bounds=([-3, -3], [3, 3]), tol=1e-7)
    q = Q + np.array([1.9, 0])
    with pytest.raises(
        hf.BoundsError, match=r"A particle leaves the box .* bounds=\(\[-3"
    ) as caught:
        run(hf.KernelHamiltonian(small), q, P + np.array([0.5, 0]))
    wider = K.LowRankGaussian(0.7, bounds=caught.value.bounds, tol=1e-7)
    paths = [run(hf.KernelHamiltonian(k), q, P + np.array([0.5, 0])) for k in (wider, EXACT)]
    assert_allclose(paths[0].q, paths[1].q, atol=1e-5)


@pytest.mark.slow
def test_many_particles_find_their_bounds_without_the_exact_sum():
    q = RNG.uniform(0, 1, (5000, 1))
    H = hf.KernelHamiltonian(K.LowRankGaussian.around(q, width=1.0), mean_field=True)
    with pytest.raises(hf.BoundsError) as caught:
        hf.shoot(H, q, np.full_like(q, 4), steps=8, solver="euler")
    assert 5 < caught.value.bounds[1][0] < 6.5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Varifold", "Current", "PointCloud"])
def test_losses_on_features_match_the_exact_ones(kind):
    cells = np.c_[np.arange(5), np.arange(1, 6)]
    shapes = [P] if kind == "PointCloud" else [(Q, cells), (P, cells)]
    ours, exact = (
        jax.jit(jax.value_and_grad(getattr(hf.losses, kind)(*shapes, **options)))(Q)
        for options in ({"kernel": BOXED}, {"width": 0.7})
    )
    assert_allclose(ours[0], exact[0], atol=1e-6)
    assert_allclose(ours[1], exact[1], atol=1e-5)


@pytest.mark.slow
def test_a_fit_that_meets_a_wall_says_so_and_keeps_its_progress():
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(BOXED), Q, steps=3, solver="euler")
    with pytest.raises(hf.BoundsError, match="The fit needs") as caught:
        hf.fit(flow, hf.losses.Landmarks(Q + np.array([4, 0])), nu=0.01)
    assert caught.value.bounds[1][0] > 4 and 2.9 < caught.value.flow(Q)[:, 0].max() <= 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: K.LowRankGaussian(1, bounds=([0] * 4, [1] * 4)), ValueError, "not 4"),
        (lambda: K.LowRankGaussian(1, bounds=([0] * 3, [60] * 3)), ValueError, "limit is 262,144"),
        (lambda: K.LowRankGaussian(1e-9, bounds=(0, 1)), ValueError, "400 along a side"),
        (lambda: K.LowRankGaussian(1, bounds=(1, 0)), ValueError, "lower ≤ upper"),
        (lambda: K.LowRankGaussian(1, bounds=(0, 1), tol=0), ValueError, "from 1e-12"),
        (
            lambda: jax.jit(lambda w: K.LowRankGaussian(w, bounds=(0, 1)))(1.0),
            ValueError,
            "pass it in",
        ),
        (lambda: BOXED.apply(Q[:, :1], Q[:, :1], P), ValueError, "where 2 are needed"),
        (lambda: hf.losses.Ridge(P, BOXED).head(9 * Q), hf.BoundsError, "point is outside"),
        (lambda: BOXED.apply(Q, 9 * Q, P), hf.BoundsError, "y is outside"),
        (lambda: hf.KernelHamiltonian(2.0 * BOXED)(9 * Q, P), hf.BoundsError, "bounds="),
        (lambda: hf.losses.PointCloud(9 * Q, kernel=BOXED), hf.BoundsError, "target is outside"),
        (
            lambda: hf.LayerFlow(hf.KernelHamiltonian(BOXED), Q, layers=1)(9 * Q),
            hf.BoundsError,
            "weights",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
