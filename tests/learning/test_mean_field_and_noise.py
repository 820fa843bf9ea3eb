"""Test particles, the transport equation, and random flows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from learning_problems import KEY, K, gaussian, slope
from numpy.testing import assert_allclose

import hamflow as hf

H = hf.KernelHamiltonian(K.Activation("tanh"), mean_field=True)
Q, NOISE = np.random.default_rng(0).normal(size=(2, 4096, 2))
P = Q[:, ::-1] * [1, -2] + NOISE
X = np.array([[0.0, 0.0], [0.7, 0.2], [0.0, 0.0], [-1.0, 1.0]])


def observable(q, p):
    return jnp.stack([jnp.sin(q[0]) * p[1], jnp.exp(-jnp.sum(q * q + p * p) / 4)])


@pytest.fixture(scope="module")
def limit():
    return hf.shoot(H, Q, P, steps=32)


@pytest.mark.slow
def test_particles_that_follow_their_own_alpha_retrace_the_shot(limit):
    path = hf.mean_field.follow(H, limit, Q[:64], P[:64], steps=32)
    assert_allclose(path.q, limit.q[:, :64], atol=1e-6)
    assert_allclose(path.p, limit.p[:, :64], atol=1e-6)
    assert_allclose(path.alpha, limit.alpha, atol=1e-12)
    again = hf.mean_field.follow(H, path, Q[:64], P[:64], steps=32)  # its α, and not its particles'
    assert_allclose(again.q, path.q, atol=1e-12)


def test_a_constant_alpha_with_the_linear_kernel_is_a_matrix_exponential():
    def ends(a):
        linear = hf.KernelHamiltonian(K.Linear())
        path = hf.mean_field.follow(linear, lambda t: 2 * t * a, X, P[:4], steps=50)
        return jnp.stack([path.q[-1], path.p[-1]])

    def exact(a):
        return np.stack([X @ scipy.linalg.expm(a).T, P[:4] @ scipy.linalg.expm(-a)])

    a, direction = 0.5 * Q[:2], Q[2:4]
    values, tangents = jax.jit(lambda a: jax.jvp(ends, (a,), (jnp.asarray(direction),)))(a)
    assert_allclose(values, exact(a), atol=1e-7)
    assert_allclose(tangents, slope(exact, a, direction), atol=1e-6)


@pytest.mark.slow
def test_the_weak_residual_vanishes_for_a_shot_and_falls_with_n_for_a_sample(limit):
    assert np.abs(hf.mean_field.residual(H, limit, observable)).max() < 1e-6

    @jax.vmap
    def of_sample(rows):
        path = hf.mean_field.follow(H, limit, jnp.asarray(Q)[rows], jnp.asarray(P)[rows], steps=8)
        return hf.mean_field.residual(H, path, observable)[-1]

    rng = np.random.default_rng(1)
    sizes = [
        np.sqrt(np.mean(jax.jit(of_sample)(rng.integers(4096, size=(60, n))) ** 2))
        for n in (256, 4096)
    ]
    assert np.log(sizes[1] / sizes[0]) / np.log(16) == pytest.approx(-0.5, abs=0.12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "covariance"),
    [
        (K.Gaussian(1.0), np.kron(gaussian(X, X), np.eye(2))),
        (K.Activation("tanh"), np.kron(np.tanh(X) @ np.tanh(X).T + 1, np.eye(2))),
        (K.DivergenceFree(1.0), None),
    ],
    ids=["gaussian", "features", "matrix"],
)
def test_increments_have_the_kernels_covariance_and_twins_stay_together(kernel, covariance):
    if covariance is None:
        covariance = np.block([[np.asarray(kernel.evaluate(a, b)) for b in X] for a in X])
    count, keys = 20_000, jax.random.split(KEY, 20_000)
    sample = jax.jit(jax.vmap(lambda key: hf.sample_flow(kernel, X, scale=0.7, steps=3, key=key)))
    paths = np.asarray(sample(keys))
    assert paths.shape == (count, 4, 4, 2) and np.array_equal(paths, sample(keys))
    assert np.array_equal(paths[:, :, 0], paths[:, :, 2])
    steps = (paths[:, 1] - paths[:, 0]).reshape(count, -1) / (0.7 / 3**0.5)
    assert_allclose(
        steps.T @ steps / count, covariance, atol=4 * covariance.max() * (2 / count) ** 0.5
    )
    # In Itô's sense there is no drift.
    assert np.abs((paths[:, -1] - X).mean(axis=0)).max() < 4 * (covariance.max() / count) ** 0.5


def test_the_prior_is_a_gaussian_process_after_the_flow():
    # With a linear head and one step, the covariance is that of z = x + c·field(x).
    def sample(key):
        return hf.sample_prior(K.Gaussian(1.0), X, head=K.Linear(), scale=0.5, steps=1, key=key)[
            :, 0
        ]

    values = np.asarray(jax.jit(jax.vmap(sample))(jax.random.split(KEY, 40_000)))
    assert_allclose(values.T @ values / 40_000, X @ X.T + 2 * 0.25 * gaussian(X, X), atol=0.08)


@pytest.mark.slow
def test_a_random_flow_has_a_gradient_and_keeps_float32():
    def value(width, x=X[1:]):
        return jnp.sum(hf.sample_flow(K.Gaussian(width), x, steps=4, key=KEY)[-1] ** 2)

    both = jax.jit(jax.value_and_grad(value))
    assert_allclose(both(0.8)[1], slope(lambda w: both(w)[0], 0.8, 1.0), rtol=1e-6)
    single = value(0.8, X[1:].astype("float32"))
    assert single.dtype == "float32" and float(single) == pytest.approx(
        float(both(0.8)[0]), rel=1e-3
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hf.sample_flow(K.Linear(), X, key=0), "jax.random.key"),
        (lambda: hf.sample_flow(K.Gaussian(1), np.zeros((30_000, 1)), key=KEY), "too large"),
        (lambda: hf.mean_field.follow(hf.KernelHamiltonian(K.Cauchy(1)), jnp.sin, X, X), "carry="),
        (lambda: hf.mean_field.follow(H, jnp.sin, X, X), r"shape \(2, 3\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
