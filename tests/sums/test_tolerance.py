"""`Gaussian(width, tol=)` as users meet it. All of this must hold without the native code too."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.spatial.distance
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._sums._lattice import DESIGNS, Lattice

K = hf.kernels


@pytest.fixture(autouse=True)
def _lattice_at_any_size(monkeypatch):
    """Few points would otherwise be summed exactly, which is faster for them."""
    monkeypatch.setattr(Lattice, "cost", classmethod(lambda *_: 0.0))


def cloud(count, d, side, seed=0):
    """Points in widths, and momenta that move them by about one."""
    rng = np.random.default_rng(seed)
    q = rng.uniform(0, side, (count, d))
    p = np.sin(q[:, ::-1]) + rng.normal(size=q.shape)
    return q, p / np.abs(gram(q, q) @ p).max()


def gram(x, y):
    return np.exp(-scipy.spatial.distance.cdist(x, y, "sqeuclidean") / 2)


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize(
    ("tol", "dtype"), [*((design.error, "float64") for design in DESIGNS), (1e-5, "float32")]
)
def test_any_pair_has_its_value_and_its_slope_within_the_tolerance(tol, dtype, d):
    x = np.random.default_rng(0).uniform(-6, 6, (20_000, d)) / d**0.5
    y, kernel = np.array([[0.0], [0.071], [0.19]]) * np.ones(d), K.Gaussian(1.0, tol)

    @jax.jit
    @jax.vmap
    def values_and_slopes(y):
        values, pullback = jax.vjp(lambda x: kernel.apply(x, y[None], ones[:1]), x.astype(dtype))
        return values[:, 0], pullback(ones)[0]

    ones = np.ones((len(x), 1), dtype)
    values, slopes = values_and_slopes(y.astype(dtype))
    assert np.abs(values - gram(y, x)).max() < tol
    assert np.abs(slopes - (y[:, None] - x[None]) * gram(y, x)[..., None]).max() < tol


@given(
    tol=st.sampled_from([0.1, 1e-4]),
    width=st.floats(1e-6, 1e6),
    side=st.floats(0.1, 100),
    shift=st.floats(-1e6, 1e6),
)
def test_the_kernel_is_symmetric_and_positive_in_any_units_anywhere(tol, width, side, shift):
    q, _ = cloud(60, 2, side)
    x = width * (q + shift)
    matrix = np.asarray(K.Gaussian(width, tol).apply(x, x, np.eye(60)))
    assert np.abs(matrix - gram(q, q)).max() < tol
    assert_allclose(matrix, matrix.T, rtol=0, atol=1e-14)
    assert np.linalg.eigvalsh(matrix).min() > -1e-13


def shot_with_gradients(kernel, q, p, z):
    def loss(kernel, q, p):
        path = hf.shoot(hf.KernelHamiltonian(kernel), q, p, carry=z, steps=4, solver="ralston")
        end = jnp.concatenate([path.q[-1], path.carried[-1]])
        return jnp.sum((end - jnp.concatenate([q, z])) ** 2), end

    gradients, end = jax.grad(loss, (0, 1, 2), has_aux=True)(kernel, q, p)
    return end, gradients[2], gradients[0].width


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tol", "dtype"), [(1e-4, "float32"), (1e-4, "float64"), (1e-7, "float64")]
)
def test_a_shot_and_its_gradient_are_within_the_tolerance_dense_or_sparse(tol, dtype):
    shot = jax.jit(shot_with_gradients)
    for side, outlier in [(4, 0), (20, 0), (8, 1e6 * (dtype == "float64"))]:
        (q, p), (z, _) = cloud(401, 3, side), cloud(53, 3, side, seed=1)
        q[0] += outlier
        q, p, z = (x.astype(dtype) for x in (q, p, z))
        end, in_p, in_width = shot(K.Gaussian(1.0, tol), q, p, z)
        true_end, true_in_p, true_in_width = shot(
            K.Gaussian(1.0), *(np.float64(x) for x in (q, p, z))
        )
        assert end.dtype == dtype and np.abs(end - true_end).max() < tol
        assert np.linalg.norm(in_p - true_in_p) < tol * np.linalg.norm(true_in_p)
        assert in_width == pytest.approx(float(true_in_width), rel=(side + outlier) * tol)


@pytest.mark.slow
def test_the_drift_falls_with_the_step_far_below_the_tolerance():
    q, p = cloud(97, 2, 5)
    H = hf.KernelHamiltonian(K.Gaussian(1.0, 1e-4))
    drifts = [float(hf.shoot(H, q + 1e3, p, steps=n, save="end").drift) for n in (8, 16, 32, 64)]
    assert all(a / b > 10 for a, b in itertools.pairwise(drifts)) and drifts[-1] < 1e-9


def test_forward_mode_and_second_derivatives():
    q, p = cloud(23, 2, 4)

    @jax.jit
    def derivatives(kernel):
        def loss(p):
            return jnp.sum(
                hf.shoot(hf.KernelHamiltonian(kernel), q, p, steps=1, solver="euler").p ** 2
            )

        return jax.jvp(loss, (p,), (q,))[1], jax.jvp(jax.grad(loss), (p,), (q,))[1]

    for ours, exact in zip(
        derivatives(K.Gaussian(1.0, 1e-8)), derivatives(K.Gaussian(1.0)), strict=True
    ):
        assert_allclose(ours, exact, rtol=0, atol=1e-7 * np.abs(exact).max())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["PointCloud", "Current", "Varifold"])
def test_the_losses_and_their_gradients(kind):
    rng = np.random.default_rng(0)
    x, cells = rng.uniform(0, 6, (45, 3)), rng.permutation(45).reshape(-1, 3)
    y = x + 0.1 * rng.normal(size=x.shape)
    shapes = [y] if kind == "PointCloud" else [(x, cells), (y, cells)]
    (ours, slope), (exact, true_slope) = (
        jax.jit(jax.value_and_grad(getattr(hf.losses, kind)(*shapes, kernel=kernel)))(x)
        for kernel in (K.Gaussian(1.0, 1e-6), K.Gaussian(1.0))
    )
    assert ours == pytest.approx(float(exact), rel=1e-4)
    assert np.linalg.norm(slope - true_slope) < 1e-4 * np.linalg.norm(true_slope)


@pytest.mark.parametrize("momentum", [1e30, 1e300])
def test_a_shot_that_blows_up_says_so(momentum):
    H, (q, p) = hf.KernelHamiltonian(K.Gaussian(1.0, 1e-4)), cloud(97, 2, 5)
    path = hf.shoot(H, q, momentum * p, steps=8, save="end", throw=False)
    # Exact sums can follow points that fly apart, as long as their numbers are finite.
    assert path.ok == np.isfinite(path.q[-1]).all() and not (path.ok and momentum > 1e100)


def test_float32_warns_of_a_tolerance_that_it_cannot_meet():
    x = np.ones((2, 1), "float32")
    with pytest.warns(hf.HamflowWarning, match="float32 cannot meet.*1e-06 or more"):
        K.Gaussian(1.0, 1e-9).apply(x, x, x)
