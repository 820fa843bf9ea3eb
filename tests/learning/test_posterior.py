"""Laplace's approximation: against least squares, finite differences and its own coverage."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hamflow as hf
from hamflow.estimators import FlowRegressor

H = hf.KernelHamiltonian(hf.kernels.Activation("tanh"))


def network(rows, outputs=()):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 2))
    y = np.sin(2 * x)[:, : np.prod(outputs, dtype=int)] + 0.1 * rng.normal(size=(rows, 1))
    kernel = hf.kernels.RandomFeatures(2, features=8, key=jax.random.key(0))
    loss = hf.losses.Ridge(y.reshape(rows, *outputs), kernel, ridge=0.003)
    return hf.fit(hf.LayerFlow(H, x, layers=2), loss, nu=0.05).model, x, y


def test_a_linear_head_has_the_errors_of_weighted_least_squares():
    rng = np.random.default_rng(0)
    x, z, weights = rng.normal(size=(30, 3)), rng.normal(size=(4, 3)), rng.uniform(1, 3, 30)
    y = x @ [1.0, -2.0, 0.5] + rng.normal(size=30)
    weights[:5] = 0
    head = hf.losses.Ridge(y, hf.kernels.Linear(), ridge=1e-10, weights=weights).head(x)
    posterior = hf.Posterior(hf.Model(None, head))
    w = weights / weights[5:].mean()
    inverse = np.linalg.inv(x.T @ (w[:, None] * x))
    variance = w @ (y - x @ inverse @ x.T @ (w * y)) ** 2 / (25 - 3)
    assert np.isclose(posterior.noise**2, variance, rtol=1e-5)
    assert np.allclose(posterior.std(z) ** 2, variance * np.diag(z @ inverse @ z.T), rtol=1e-5)


@pytest.mark.parametrize(("rows", "outputs"), [(12, ()), (40, (2,))])
def test_the_variance_is_that_of_the_tangent_kernel_by_finite_differences(rows, outputs):
    model, x, y = network(rows, outputs)
    z, kernel = np.array([[0.3, -1.0], [3.0, 2.0]]), model.head.kernel
    weights = np.r_[np.ravel(model.flow.alpha), np.ravel(model.head.alpha)]

    def predict(weights):
        q = np.r_[x, z]
        for alpha in weights[:12].reshape(2, 2, 3):
            q = q + (np.tanh(q) @ alpha[:, :2].T + alpha[:, 2]) / 2
        features = np.tanh(q @ np.asarray(kernel.weights).T + np.asarray(kernel.biases)[None])
        return np.ravel(features @ weights[12:].reshape(-1, 8).T)

    steps = 1e-6 * np.eye(len(weights))
    slopes = np.array([predict(weights + h) - predict(weights - h) for h in steps]).T / 2e-6
    old, new = slopes[: y.size], slopes[y.size :]
    prices = np.where(np.arange(len(weights)) < 12, 0.05 / (2 * 2), 0.003)  # ν/(2L) and λ
    covariance = np.linalg.inv(old.T @ old + rows * np.diag(prices))
    used = np.diag(old @ covariance @ old.T).reshape(rows, -1).sum(axis=0)
    noise = np.sum((predict(weights)[: y.size].reshape(y.shape) - y) ** 2, axis=0) / (rows - used)
    expected = np.sqrt(noise[None] * np.diag(new @ covariance @ new.T).reshape(2, -1))

    posterior = hf.Posterior(model, nu=0.05)
    assert np.allclose(np.reshape(posterior.std(z), (2, -1)), expected, rtol=1e-5)
    draws = np.asarray(posterior.sample(z, key=jax.random.key(1), count=20_000))
    assert np.allclose(draws.std(axis=0).reshape(2, -1), expected, rtol=0.03)
    assert np.allclose(draws.mean(axis=0), model(z), atol=0.03 * expected.max())
    assert np.allclose(posterior.sample(z[1:], key=jax.random.key(1), count=20_000), draws[:, 1:])


def test_it_works_under_transformations_and_in_float32():
    model, x, _ = network(12)

    def width(nu, z):
        lower, upper = hf.Posterior(model, nu=nu).interval(z)
        return jnp.sum(upper - lower)

    slopes = jax.jit(jax.vmap(jax.grad(width), (0, None)))(jnp.array([0.05, 0.1]), x[:2])
    expected = (width(0.05 + 1e-6, x[:2]) - width(0.05 - 1e-6, x[:2])) / 2e-6
    assert np.isclose(slopes[0], expected, rtol=1e-4)
    single = jax.tree.map(lambda a: a.astype("float32") if eqx.is_inexact_array(a) else a, model)
    std = hf.Posterior(single, nu=0.05).std(x.astype("float32"))
    assert std.dtype == "float32"
    assert np.allclose(std, hf.Posterior(model, nu=0.05).std(x), rtol=1e-2)


@pytest.mark.parametrize("layers", [2, pytest.param(None, marks=pytest.mark.slow)])
def test_an_estimators_intervals_cover_each_target_in_its_own_units(layers):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (4300, 2))
    truth = np.c_[100 * np.sin(2 * x[:, 0]) + 500, x[:, 0] * x[:, 1]]
    y = truth + rng.normal(size=(4300, 2)) * [[20, 0.6]]
    fitted = FlowRegressor(layers, features=64).fit(x[:300], y[:300])
    lower, upper = fitted.predict_interval(x[300:])
    assert np.allclose(np.mean((lower < y[300:]) & (y[300:] < upper), axis=0), 0.9, atol=0.04)
    draws = fitted.sample_y(x[300:], 50)
    assert draws.shape == (4000, 2, 50)
    assert np.all(np.mean(abs(draws.mean(2) - truth[300:]) < 2 * draws.std(2), axis=0) > 0.85)


def test_what_has_no_posterior_is_told_why(tmp_path):
    model, x, y = network(12)
    with pytest.raises(ValueError, match="Give the nu"):
        hf.Posterior(model)
    with pytest.raises(ValueError, match="between 0 and 1, not 90"):
        hf.Posterior(model, nu=0.05).interval(x, coverage=90)
    with pytest.raises(ValueError, match="RandomFourier"):
        hf.Posterior(hf.Model(None, hf.losses.Ridge(y, hf.kernels.Gaussian(1.0)).head(x)))
    fitted = FlowRegressor(0, features=8).fit(x, y)
    hf.io.save(tmp_path / "without.npz", fitted, compact=True)
    with pytest.raises(ValueError, match="keep_rows=True"):
        hf.io.load(tmp_path / "without.npz").predict_interval(x)
    hf.io.save(tmp_path / "with.npz", fitted, keep_rows=True)
    assert np.allclose(
        hf.io.load(tmp_path / "with.npz").predict_interval(x), fitted.predict_interval(x)
    )
