"""Parallel transport, against reference values, the metric's Christoffel symbols and invariants."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import hamflow as hf

Q, P, W = np.random.default_rng(0).normal(size=(3, 5, 2)) * np.array([1, 0.4, 0.4])[:, None, None]
GAUSSIAN = hf.KernelHamiltonian(hf.kernels.Gaussian(0.8))
FEW = {"steps": 12, "save": "end"}


def ring(count):
    """A curve so dense that its matrix is singular, with one point twice; and two momenta."""
    a = np.linspace(0, 2 * np.pi, count)
    q = np.c_[np.cos(a), 0.7 * np.sin(a)]
    return q, np.c_[np.sin(2 * a), np.cos(3 * a)] / count, np.c_[np.cos(a + 1), np.sin(a)] / count


def by_christoffel_symbols(H):
    """The last w, from u̇ = −Γ(v, u) for the velocities v = Kp and u = Kw."""
    cometric = jax.hessian(lambda q, p: H(q.reshape(Q.shape), p.reshape(Q.shape)), 1)

    def metric(q):
        return jnp.linalg.inv(cometric(q, q))

    @jax.jit
    def field(y):
        q, v, u = y.reshape(3, -1)
        slope = jax.jacfwd(metric)(q)
        lowered = (slope + slope.transpose(0, 2, 1) - slope.transpose(2, 0, 1)) / 2
        bend = -jnp.einsum("il,ljk,j->ik", cometric(q, q), lowered, v)
        return jnp.concatenate([v, bend @ v, bend @ u])

    K = jax.jit(cometric)(Q.ravel(), Q.ravel())
    start = np.r_[Q.ravel(), K @ P.ravel(), K @ W.ravel()]
    end = solve_ivp(lambda _, y: field(y), (0, 1), start, "DOP853", rtol=1e-10, atol=1e-10).y[:, -1]
    q, _, u = end.reshape(3, -1)
    return (jax.jit(metric)(q) @ u).reshape(Q.shape)


def test_reference_values(reference):
    for case in reference("transport.json")["cases"]:
        H = hf.KernelHamiltonian(hf.kernels.Gaussian(case["width"]), nugget=case["nugget"])
        path = hf.transport(H, case["q0"], case["p0"], case["w0"])
        np.testing.assert_allclose(path.q[-1], case["q1"], rtol=0, atol=1e-9)
        np.testing.assert_allclose(path.w[-1], case["w1"], rtol=0, atol=1e-9)
        assert path.t[-1] == 1 and path.ok and path.drift < 1e-8


@pytest.mark.slow
def test_a_matrix_valued_kernel_with_a_nugget_follows_the_christoffel_symbols():
    H = hf.KernelHamiltonian(hf.kernels.DivergenceFree(0.9), nugget=0.1)
    path = hf.transport(H, Q, P, W, steps=40, save="end")
    np.testing.assert_allclose(path.w[-1], by_christoffel_symbols(H), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel",
    [
        hf.kernels.Matern(0.9, smoothness=1.5) + hf.kernels.Cauchy(2.0),
        hf.kernels.Activation("tanh"),
    ],
    ids=["radial", "features"],
)
def test_other_kernels_keep_the_invariants(kernel):
    H = hf.KernelHamiltonian(kernel, nugget=0.1)
    path = hf.transport(H, Q, P, W, steps=40, save="end")
    q, p, w = path.q[-1], path.p[-1], path.w[-1]
    assert np.abs(w - W).max() > 0.01
    np.testing.assert_allclose([H(q, w), H(q, w + p)], [H(Q, W), H(Q, W + P)], rtol=1e-5)


def test_the_invariants_are_those_of_the_kernels_matrix():
    path = hf.transport(GAUSSIAN, Q, P, W, **FEW)
    for q, p, w, found in zip(path.q, path.p, path.w, path.invariants, strict=True):
        u = np.exp(-np.sum((q[:, None] - q[None]) ** 2, axis=2) / (2 * 0.8**2)) @ w
        np.testing.assert_allclose(found, [np.sum(u * w), np.sum(u * p)], rtol=1e-12)


def test_the_geodesics_own_momenta_stay_its_own():
    path = hf.transport(GAUSSIAN, Q, P, P, **FEW)
    np.testing.assert_allclose(path.w, path.p, atol=1e-12)


def test_going_back_undoes_it():
    there = hf.transport(GAUSSIAN, Q, P, W)
    back = hf.transport(GAUSSIAN, there.q[-1], there.p[-1], there.w[-1], t1=-1.0)
    np.testing.assert_allclose(back.w[-1], W, atol=1e-8)


@pytest.mark.parametrize(("unit", "size"), [(1e-6, 1.0), (1e5, 1e-9), (1.0, 1e9), (1.0, 0.0)])
def test_units_the_origin_and_the_size_of_w_do_not_matter(unit, size):
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(0.8 * unit))
    path = hf.transport(H, (Q + 1e4) * unit, P * unit, W * size)
    wanted = hf.transport(GAUSSIAN, Q, P, W).w * size
    np.testing.assert_allclose(path.w, wanted, rtol=0, atol=1e-8 * size)
    assert path.drift < 1e-7


def test_without_a_geodesic_nothing_changes():
    path = hf.transport(GAUSSIAN, Q, 0 * P, W, **FEW)
    assert np.array_equal(path.w[-1], W) and path.drift == 0


@pytest.mark.slow
def test_a_mean_field_in_float32_only_scales_the_momenta():
    H = hf.KernelHamiltonian(GAUSSIAN.kernel, mean_field=True)
    path = hf.transport(H, *(x.astype("float32") for x in (Q, 5 * P, 5 * W)))
    plain = hf.transport(GAUSSIAN, Q, P, W)
    assert path.w.dtype == path.invariants.dtype == "float32"
    np.testing.assert_allclose(path.w / 5, plain.w, atol=1e-3)
    np.testing.assert_allclose(path.invariants, plain.invariants, atol=1e-3)


@pytest.mark.slow
def test_gradients_under_jit_and_vmap_match_finite_differences():
    directions = np.random.default_rng(1).normal(size=(4, *Q.shape))

    def value(x):
        H = hf.KernelHamiltonian(hf.kernels.Gaussian(0.8 + x[0]), nugget=0.01 + x[1])
        start = [given + x[2 + k] * directions[k] for k, given in enumerate([Q, P, W])]
        return jnp.vdot(hf.transport(H, *start, t1=1 + x[5], save="end").w[-1], directions[3])

    nudges = 1e-5 * np.r_[np.eye(6), -np.eye(6)]
    ahead, behind = jax.jit(jax.vmap(value))(nudges).reshape(2, 6)
    gradient = jax.jit(jax.grad(value))(np.zeros(6))
    np.testing.assert_allclose(gradient, (ahead - behind) / 2e-5, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_a_singular_matrix_is_regularised_and_the_cost_is_reported():
    q, p, w = ring(60)
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(0.35))
    path = hf.transport(H, q, p, w, max_steps=200)
    moved = abs(H(path.q[-1], path.w[-1]) / H(q, w) - 1)
    assert 0.99 * moved <= path.drift < 1e-3
    with pytest.warns(hf.HamflowWarning, match="drift by .* smaller ridge"):
        hf.transport(H, q, 5 * p, w, ridge=1.0, max_steps=200)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((GAUSSIAN.kernel, Q, P, W), {}, "needs a Hamiltonian, not a Gaussian"),
        ((GAUSSIAN, Q, P, W[:3]), {}, r"w0 has \(3, 2\)"),
        ((GAUSSIAN, Q, P, W * np.nan), {}, "w0 holds NaN"),
        ((GAUSSIAN, Q, P, W), {"ridge": 0.0}, "ridge must be finite and greater than zero"),
        ((GAUSSIAN, Q, P, W), {"solver": "gauss4", "steps": 4}, "not Hamiltonian.*'rk4'"),
        ((GAUSSIAN, *np.ones((3, 3_000_000, 1))), {}, "fewer control points"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        hf.transport(*arguments, **options)
