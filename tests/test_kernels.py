import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.spatial.distance
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import hamflow as hf
from hamflow._sums import _radial_tiles, tiling
from hamflow.kernels import _exp, _feature_sums, sums_of

K = hf.kernels
KEY = jax.random.key(0)


class RationalQuadratic(K.AbstractRadialKernel):
    power: jax.Array

    def profile(self, s):
        return (1 + s / self.power) ** -self.power


class Periodic(K.AbstractKernel):
    sharpness: jax.Array

    def evaluate(self, x, y):
        return jnp.exp(-self.sharpness * jnp.sum(jnp.sin(x - y) ** 2))


class Anisotropic(K.AbstractKernel):
    def evaluate(self, x, y):
        return jnp.exp(-jnp.sum((x - y) ** 2)) * jnp.eye(len(x)) + jnp.outer(x, y)


class Quadratic(K.AbstractFeatureKernel):
    def features(self, x):
        return jnp.outer(x, x).ravel()


def bessel_matern(r, nu):
    u = np.sqrt(2 * nu) * np.maximum(r, 1e-30)
    return 2 ** (1 - nu) / scipy.special.gamma(nu) * u**nu * scipy.special.kv(nu, u)


RADIAL = {
    "gaussian": (K.Gaussian, lambda r: np.exp(-(r**2) / 2)),
    "cauchy": (K.Cauchy, lambda r: 1 / (1 + r**2)),
    "matern12": (lambda w: K.Matern(w, smoothness=0.5), lambda r: bessel_matern(r, 0.5)),
    "matern32": (lambda w: K.Matern(w, smoothness=1.5), lambda r: bessel_matern(r, 1.5)),
    "matern52": (lambda w: K.Matern(w, smoothness=2.5), lambda r: bessel_matern(r, 2.5)),
}


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in shapes]


def dense(kernel, x, y, p):
    values = jax.vmap(lambda a: jax.vmap(lambda b: kernel.evaluate(a, b))(y))(x)
    return values @ p if values.ndim == 2 else jnp.einsum("ijab,jb->ia", values, p)


def assert_trees_close(ours, theirs, tolerance=1e-11):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * (1 + np.abs(b).max()))


@pytest.fixture
def small_tiles(monkeypatch):
    """Make a few dozen points take several ragged tiles each way."""
    monkeypatch.setattr(tiling, "PAIRS", 70)
    monkeypatch.setattr(tiling, "_COLUMNS", 7)
    monkeypatch.setattr(_radial_tiles, "_FEW_PAIRS", 0)
    monkeypatch.setattr(_feature_sums, "_ENTRIES", 40)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exponential_is_right_to_round_off(dtype):
    x = np.r_[np.linspace(0, 80, 100_001), np.geomspace(1e-30, 1, 100)].astype(dtype)
    exact = np.exp(-x.astype(np.longdouble))
    error = np.abs(np.asarray(jax.jit(_exp.decay)(x)) - exact) / exact
    assert np.all(error <= (2 + x) * np.finfo(dtype).eps)
    edges = jax.jit(_exp.decay)(np.array([0, 1e4, np.inf, np.nan], dtype))
    np.testing.assert_array_equal(edges, [1, 0, 0, np.nan])


@pytest.mark.parametrize("name", RADIAL)
@pytest.mark.parametrize(("n", "m", "d"), [(5, 7, 1), (301, 4500, 3), (20, 30, 784)])
def test_radial_sums_match_scipy(name, n, m, d):
    make, formula = RADIAL[name]
    x, y, p = normal(0, (n, d), (m, d), (m, d))
    x[0] = y[0]
    width = 0.8 * d**0.5
    expected = formula(scipy.spatial.distance.cdist(x, y) / width) @ p
    assert_trees_close(make(width).apply(x, y, p), expected, 1e-12)


def test_feature_kernels_match_their_formulas():
    x, y, p = normal(1, (4, 3), (6, 3), (6, 3))
    random = K.RandomFeatures(3, features=9, activation="sigmoid", key=KEY)
    maps = [
        (K.Linear(), lambda z: z),
        (K.Activation("tanh"), lambda z: np.c_[np.tanh(z), np.ones(len(z))]),
        (K.Activation("relu"), lambda z: np.c_[np.maximum(z, 0), np.ones(len(z))]),
        (K.Activation("softplus"), lambda z: np.c_[np.log1p(np.exp(z)), np.ones(len(z))]),
        (K.Activation(jnp.sin), lambda z: np.c_[np.sin(z), np.ones(len(z))]),
        (
            random,
            lambda z: scipy.special.expit(z @ np.array(random.weights).T + np.array(random.biases)),
        ),
    ]
    for kernel, phi in maps:
        assert_trees_close(kernel.apply(x, y, p), phi(x) @ phi(y).T @ p)


def test_random_features_have_the_stated_spread():
    kernel = K.RandomFeatures(16, features=4000, key=KEY)
    assert np.std(kernel.weights) == pytest.approx(1.5 / 4, rel=0.02)
    assert np.std(kernel.biases) == pytest.approx(0.1, rel=0.05)


def test_random_fourier_tends_to_the_gaussian():
    (x,) = normal(2, (20, 2))
    exact = np.exp(-scipy.spatial.distance.cdist(x, x, "sqeuclidean") / (2 * 0.7**2))
    for features in [200, 80_000]:
        gram = K.RandomFourier(2, features=features, width=0.7, key=KEY).apply(x, x, np.eye(20))
        assert np.abs(gram - exact).max() < 4 / np.sqrt(features)


@given(st.floats(0, 10), st.floats(0.1, 10), st.floats(0.1, 10), st.integers(0, 99))
def test_sums_and_multiples_are_symmetric_and_positive(factor, first, second, seed):
    (x,) = normal(seed, (8, 2))
    kernel = sum([np.float64(factor) * K.Gaussian(first), K.Cauchy(second), K.Linear() * 2])
    r = scipy.spatial.distance.cdist(x, x)
    gram = np.asarray(kernel.apply(x, x, np.eye(8)))
    expected = factor * np.exp(-((r / first) ** 2) / 2) + 1 / (1 + (r / second) ** 2) + 2 * x @ x.T
    assert_trees_close(gram, expected)
    assert np.linalg.eigvalsh(gram).min() > -1e-12


DIFFERENTIATED = {
    "gaussian": (lambda: K.Gaussian(0.9), 3),
    "gaussians": (lambda: K.Gaussian(0.9) + 0.3 * K.Gaussian(2.0), 2),
    "cauchy": (lambda: K.Cauchy(0.9), 1),
    "gaussian in 6-d": (lambda: K.Gaussian(2.0), 6),
    "matern in 12-d": (lambda: K.Matern(3.0, smoothness=2.5), 12),
    "matern 1/2": (lambda: K.Matern(0.9, smoothness=0.5), 2),
    "own radial": (lambda: RationalQuadratic(0.9, jnp.array(1.7)), 2),
    "own": (lambda: Periodic(jnp.array(0.6)), 2),
    "own matrix": (Anisotropic, 2),
    "features": (lambda: 0.5 * Quadratic() + K.RandomFourier(2, features=6, key=KEY), 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_tiled_derivatives_match_autodiff_of_the_dense_sums(name, small_tiles):
    make, d = DIFFERENTIATED[name]
    inputs = make(), *normal(3, (11, d), (11, d), (17, d), (17, d))

    def ours(kernel, x, a, y, p):
        in_q, in_p = sums_of(kernel).gradient(y, p)
        rest = sums_of(kernel).energy(y, p) + sums_of(kernel).pairing(x, a, y, p)
        return jnp.sum(jnp.sin(kernel.apply(x, y, p))) + jnp.sum(in_q * jnp.cos(in_p)) + rest

    def theirs(kernel, x, a, y, p):
        energy, half = jax.value_and_grad(
            lambda y, p: jnp.sum(p * dense(kernel, y, y, p)) / 2, (0, 1)
        )(y, p)
        v = dense(kernel, x, y, p)
        return (
            jnp.sum(jnp.sin(v)) + jnp.sum(half[0] * jnp.cos(half[1])) + 2 * energy + jnp.sum(a * v)
        )

    def derivatives(f):
        return jax.jit(lambda *z: (jax.value_and_grad(f, range(5))(*z), jax.jvp(f, z, z)[1]))(
            *inputs
        )

    assert_trees_close(derivatives(ours), derivatives(theirs))


def test_derivatives_nest_in_any_order_and_under_vmap(small_tiles):
    x, y, p, direction = normal(4, (2, 5, 2), (9, 2), (9, 2), (9, 2))

    def second_derivatives(apply):
        def f(y, x):
            return jnp.sum(jnp.sin(apply(K.Gaussian(0.8), x, y, p)))

        def each(x):
            forward_over_reverse = jax.jvp(lambda y: jax.grad(f)(y, x), (y,), (direction,))[1]
            reverse_over_reverse = jax.grad(lambda y: jnp.vdot(jax.grad(f)(y, x), direction))(y)
            reverse_over_forward = jax.grad(lambda y: jax.jvp(lambda y: f(y, x), (y,), (y,))[1])(y)
            return forward_over_reverse, reverse_over_reverse, reverse_over_forward

        return jax.jit(jax.vmap(each))(x)

    assert_trees_close(second_derivatives(K.Gaussian.apply), second_derivatives(dense))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "curvature"),
    [("gaussian", -1), ("cauchy", -2), ("matern32", -3), ("matern52", -5 / 3)],
)
@pytest.mark.parametrize("d", [1, 9])
def test_second_derivative_between_coincident_particles(name, curvature, d):
    H = hf.KernelHamiltonian(RADIAL[name][0](0.5))
    q, p = np.full((3, d), 0.3), np.zeros((3, d))
    q[2] += 1
    p[:2, 0] = 1
    hessian = jax.jit(jax.hessian(H))(q, p)
    assert hessian[0, 0, 0, 0] == pytest.approx(curvature / 0.5**2, rel=1e-12)


@pytest.mark.parametrize(("n", "d"), [(3, 1), (30, 1), (37, 2)])
def test_coincident_peakons_exert_no_force_whatever_the_round_off(n, d):
    H = hf.KernelHamiltonian(K.Matern(0.3, smoothness=0.5))

    def field(q, p):
        r = scipy.spatial.distance.cdist(q, q)
        k = np.exp(-r / 0.3)
        weights = k * (p @ p.T) / np.where(r > 0, 0.3 * r, np.inf)
        return k @ p, np.einsum("ij,ijk->ik", weights, q[:, None] - q[None])

    @jax.jit
    def ours(q, p):
        return -jax.grad(H)(q, p), hf.shoot(H, q, p, t1=0.1, steps=1, solver="midpoint").p[-1]

    for seed in range(30):
        q, p = normal(seed, (n, d), (n, d))
        q += seed
        q[1] = q[0]
        v, force = field(q, p)
        assert_trees_close(
            ours(q, p), (force, p + 0.1 * field(q + v / 20, p + force / 20)[1]), 1e-9
        )


@pytest.mark.parametrize("d", [3, 20])
def test_float32_keeps_its_digits_far_from_the_origin(d):
    x, p = (a.astype("float32") for a in normal(5, (100, d), (100, d)))
    x += 1000
    kernel = K.Gaussian(np.float64(d**0.5))
    with jax.numpy_dtype_promotion("strict"):
        single = kernel.apply(x, x, p)
    assert single.dtype == "float32"
    assert_trees_close(single, kernel.apply(x.astype(float), x.astype(float), p), 2e-6)


def test_a_mixed_sum_evaluates_to_a_matrix():
    x, y = normal(6, 2, 2)
    expected = Anisotropic().evaluate(x, y) + x @ y * np.eye(2)
    assert_trees_close((K.Linear() + Anisotropic()).evaluate(x, y), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: K.Gaussian(0.0), "width must be finite and greater than zero"),
        (lambda: K.Matern(width=-1), "width must be"),
        (lambda: K.Cauchy(width=np.nan), "width must be"),
        (lambda: K.Gaussian(np.inf), "width must be"),
        (lambda: K.Gaussian([1.0, 2.0]), "one number"),
        (lambda: K.Gaussian(1.0, tol=0), "from 1e-12 to 0.1.*Leave it out"),
        (lambda: K.Gaussian(1.0, tol=0.5), "from 1e-12 to 0.1"),
        (lambda: K.Gaussian(1.0, tol=np.nan), "tol must be"),
        (lambda: K.Gaussian("1"), "real numbers"),
        (lambda: K.Matern(1.0, smoothness=2), "0.5, 1.5 or 2.5"),
        (lambda: K.Activation("gelu"), "tanh, sigmoid, relu, softplus"),
        (lambda: -1.0 * K.Linear(), "factor"),
        (lambda: K.RandomFourier(2, features=3, key=KEY), "even"),
        (lambda: K.RandomFeatures(0, key=KEY), "dim must be"),
        (lambda: K.RandomFeatures(3, key=KEY).apply([[1, 2]], [[1, 2]], [[1, 2]]), "dim=3"),
        (lambda: K.Linear().apply([[1, 2]], [[1]], [[1]]), "coordinates"),
        (lambda: K.Linear().apply([[1]], [[1]], [[1], [2]]), "one p for each y"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_an_invalid_traced_width_gives_nan():
    value = jax.jit(lambda w: K.Gaussian(w).apply([[0.0]], [[1.0]], [[1.0]]))
    assert np.isnan(value(-1.0)) and value(1.0) == pytest.approx(np.exp(-0.5))


def test_peakons_that_share_one_coordinate_have_their_full_curvature():
    H = hf.KernelHamiltonian(K.Matern(1.0, smoothness=0.5))
    q, p = np.array([[0.0, 0.0], [0.0, 2.0]]), np.array([[1.0, 0.0], [1.0, 0.0]])
    # Across the line between them, e^−r curves by −e^−r/r.
    assert jax.jit(jax.hessian(H))(q, p)[0, 0, 0, 0] == pytest.approx(-np.exp(-2) / 2, rel=1e-12)
