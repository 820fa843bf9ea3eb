"""Shots against reference values, closed forms and conserved quantities."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf

K = hf.kernels
TIGHT = {"rtol": 1e-13, "atol": 1e-13}
ACCURACIES = [(TIGHT, 1e-9), ({}, 1e-6)]
OSCILLATOR = hf.Hamiltonian(lambda q, p: jnp.sum(q**2 + p**2) / 2)


def cloud(seed, n=6, d=2):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)), 0.5 * rng.normal(size=(n, d))


@pytest.mark.parametrize(
    "index", [0, 1, *(pytest.param(k, marks=pytest.mark.slow) for k in (2, 3))]
)
def test_gaussian_reference(reference, index):
    case = reference("gaussian_shoot.json")["cases"][index]
    H = hf.KernelHamiltonian(K.Gaussian(width=case["s"]), nugget=case["nugget"])
    for options, atol in ACCURACIES:

        def objective(p0, options=options):
            path = hf.shoot(H, case["q0"], p0, carry=case["passive0"], **options)
            misfit = jnp.sum((path.q[-1] - np.array(case["Y"])) ** 2)
            return case["nu"] * H(case["q0"], p0) + misfit, path

        (value, path), gradient = jax.value_and_grad(objective, has_aux=True)(jnp.array(case["p0"]))
        ours = {
            "H": path.hamiltonian[-1],
            "q1": path.q[-1],
            "p1": path.p[-1],
            "passive1": path.carried[-1],
            "objective": value,
            "grad_p0": gradient,
        }
        for name, found in ours.items():
            assert_allclose(found, case[name], rtol=0, atol=atol, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("index", range(2))
def test_mean_field_reference(reference, index):
    case = reference("tanh_meanfield.json")["cases"][index]
    H = hf.KernelHamiltonian(K.Activation("tanh"), mean_field=True)
    for options, atol in ACCURACIES:
        path = hf.shoot(H, case["q0"], case["pbar0"], carry=case["passive0"], **options)
        ours = {
            "H": path.hamiltonian[0],
            "q1": path.q[-1],
            "pbar1": path.p[-1],
            "passive1": path.carried[-1],
            "alpha0": path.alpha[0],
            "alpha1": path.alpha[-1],
        }
        for name, found in ours.items():
            assert_allclose(found, case[name], rtol=0, atol=atol, err_msg=name)


def test_mean_field_momenta_are_n_times_the_plain_ones():
    q, p = cloud(0)
    kernel = K.Cauchy(1.0) + K.Linear()
    plain = hf.shoot(hf.KernelHamiltonian(kernel, nugget=0.2), q, p, steps=4, carry=q + 1)
    H = hf.KernelHamiltonian(kernel, nugget=0.2, mean_field=True)
    mean = hf.shoot(H, q, 6 * p, steps=4, carry=q + 1)
    assert_allclose(mean.p, 6 * plain.p, rtol=1e-11)
    assert_allclose(mean.carried, plain.carried, rtol=1e-11)
    assert_allclose(mean.hamiltonian, plain.hamiltonian, rtol=1e-11)
    assert mean.alpha is None


def test_alpha_of_a_sum_of_feature_kernels_gives_h():
    H = hf.KernelHamiltonian(3.0 * K.Linear() + K.Activation("sigmoid"))
    path = hf.shoot(H, *cloud(1), steps=3, t1=0.1)
    assert path.alpha.shape == (4, 2, 5)
    assert_allclose(np.sum(path.alpha**2, axis=(1, 2)) / 2, path.hamiltonian)


def test_linear_kernel_closed_form_and_invariants():
    q, p = cloud(2, d=3)
    path = hf.shoot(hf.KernelHamiltonian(K.Linear()), q, p, **TIGHT)
    A = p.T @ q
    for t, qt, pt in zip(np.array(path.t), path.q, path.p, strict=True):
        flow = scipy.linalg.expm(t * (A - A.T)) @ scipy.linalg.expm(t * A.T)
        assert_allclose(qt, q @ flow.T, atol=1e-9)
        assert_allclose(pt, p @ np.linalg.inv(flow), atol=1e-9)
        assert_allclose(pt @ qt.T, p @ q.T, atol=1e-9)


def test_one_tanh_particle():
    path = hf.shoot(hf.KernelHamiltonian(K.Activation("tanh")), [[0.4]], [[-1.3]], **TIGHT)
    c = -1.3 * np.sqrt(1 + np.tanh(0.4) ** 2)
    exact = np.sinh(np.arcsinh(2**0.5 * np.sinh(0.4)) + 2**0.5 * c * np.array(path.t))
    assert_allclose(2**0.5 * np.sinh(path.q[:, 0, 0]), exact, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("nugget", [0.0, 0.3])
def test_head_on_pair(nugget):
    H = hf.KernelHamiltonian(K.Gaussian(1.0), nugget=nugget)
    path = hf.shoot(H, [[-1], [1]], [[2], [-2]], **TIGHT)

    def slack(z):
        return 1 + nugget - np.exp(-(z**2) / 2)

    gap = float(path.q[-1, 1, 0] - path.q[-1, 0, 0])
    time = scipy.integrate.quad(lambda z: 1 / (2 * np.sqrt(4 * slack(2) * slack(z))), gap, 2)[0]
    assert path.hamiltonian[0] == pytest.approx(4 * slack(2))
    assert time == pytest.approx(1, abs=1e-9)
    assert (gap > 0) == (nugget == 0)


def test_two_peakons():
    H = hf.KernelHamiltonian(K.Matern(1.0, smoothness=0.5))
    path = hf.shoot(H, [[-1], [1]], [[2], [0.5]], **TIGHT)
    assert_allclose(path.q[-1, :, 0], [1.0406606078437297, 2.066834163302237], atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [K.Gaussian(1.0), K.Matern(1.0) + 0.5 * K.Cauchy(2.0)])
@given(seed=st.integers(0, 10**6), nugget=st.floats(0, 1), t1=st.floats(-1.5, 1.5))
def test_conserved_quantities_and_the_way_back(kernel, seed, nugget, t1):
    H = hf.KernelHamiltonian(kernel, nugget=nugget)
    q, p = cloud(seed, d=3)
    path = hf.shoot(H, q, p, t1=t1, **TIGHT)
    spin = np.einsum("tia,tib->tab", path.q, path.p)
    assert path.drift < 1e-9
    assert np.ptp(np.sum(path.p, axis=1), axis=0).max() < 1e-10
    assert np.ptp(spin - spin.transpose(0, 2, 1), axis=0).max() < 1e-9
    assert_allclose(hf.shoot(H, path.q[-1], path.p[-1], t1=-t1, **TIGHT).q[-1], q, atol=1e-9)


@pytest.mark.slow
@given(st.floats(-9, 9), st.floats(-1e4, 1e4))
def test_the_data_scale_and_origin_do_not_change_the_accuracy(exponent, shift):
    q, p = cloud(3, d=3)
    scale = 10.0**exponent
    unit = hf.shoot(hf.KernelHamiltonian(K.Gaussian(1.0)), q, p)
    moved = hf.shoot(hf.KernelHamiltonian(K.Gaussian(scale)), scale * (q + shift), scale * p)
    assert_allclose(moved.q / scale - shift, unit.q, atol=1e-9)


@pytest.mark.slow
def test_a_carried_point_on_a_particle_follows_it_unless_there_is_a_nugget():
    q, p = cloud(4)
    paths = [hf.shoot(hf.KernelHamiltonian(K.Gaussian(1), nugget=r), q, p, carry=q) for r in (0, 1)]
    assert_allclose(paths[0].carried, paths[0].q, atol=1e-12)
    assert np.abs(paths[1].carried - paths[1].q).max() > 0.1


@pytest.mark.slow
def test_zero_momenta_move_nothing_and_drift_is_then_absolute():
    q, p = cloud(4)
    path = hf.shoot(hf.KernelHamiltonian(K.Gaussian(1)), q, 0 * p, carry=q)
    assert_array_equal(path.q, np.broadcast_to(q, (33, 6, 2)))
    assert path.drift == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "order"),
    [
        (None, 4),
        ("euler", 1),
        ("ralston", 2),
        (diffrax.Bosh3(), 3),
        ("dopri5", 5),
        (diffrax.ReversibleHeun(), 2),
        (diffrax.Kvaerno3(), 3),
    ],
)
@pytest.mark.filterwarnings("ignore:H drifts")
def test_fixed_steps_converge_at_their_order_also_between_steps(solver, order):
    times = [-0.333, -0.5]
    errors = []
    for steps in (8, 16):
        path = hf.shoot(OSCILLATOR, 1.0, 0.0, t1=-1, steps=steps, solver=solver, save=times)
        assert_array_equal(path.t, [0, *times, -1])
        errors.append(np.hypot(path.q - np.cos(path.t), path.p + np.sin(path.t)).max())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("adjoint", [None, diffrax.RecursiveCheckpointAdjoint()])
@pytest.mark.parametrize("steps", [1, 7, 49])
@pytest.mark.filterwarnings("ignore:H drifts")
def test_exactly_that_many_steps_are_taken(steps, adjoint):
    path = hf.shoot(OSCILLATOR, 1, 0, t1=0.7, steps=steps, solver="euler", adjoint=adjoint)
    assert_allclose(path.t, np.linspace(0, 0.7, steps + 1))
    assert_allclose(path.q + 1j * path.p, (1 - 0.7j / steps) ** np.arange(steps + 1), atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [None, 40])
@pytest.mark.parametrize(
    ("save", "times"),
    [("end", [0, 2]), ([0, 0.5, 2], [0, 0.5, 2]), ([0.01, 0.02], [0, 0.01, 0.02, 2])],
)
def test_saved_times_include_both_ends(steps, save, times):
    path = hf.shoot(OSCILLATOR, 1, 0, t1=2, steps=steps, save=save)
    assert_array_equal(path.t, times)
    assert_allclose(path.q, np.cos(times), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"steps": 20}, {"steps": 20, "solver": "gauss4"}])
def test_float32_batches_under_jit(options):
    q, p = (np.stack(x) for x in zip(cloud(5), cloud(6), strict=True))
    q, p = (q + 100).astype("float32"), p.astype("float32")
    H = hf.KernelHamiltonian(K.Gaussian(np.float64(1)), nugget=0.1)
    paths = jax.jit(jax.vmap(lambda q, p: hf.shoot(H, q, p, carry=q[:2], **options)))(q, p)
    assert {x.dtype.name for x in (paths.t, paths.q, paths.carried, paths.drift)} == {"float32"}
    assert paths.ok.all() and paths.drift.shape == (2,)
    for i in range(2):
        exact = hf.shoot(H, q[i].astype(float), p[i], carry=q[i, :2])
        assert_allclose(paths.q[i, -1], exact.q[-1], rtol=0, atol=5e-5)


@pytest.mark.filterwarnings("ignore:H drifts")
def test_a_separable_hamiltonian_makes_leapfrog_explicit():
    H = hf.Hamiltonian(OSCILLATOR.fn, separable=True)
    path = hf.shoot(H, 1.0, 0.0, t1=3.0, steps=1, solver="stormer-verlet")
    assert path.q[-1] == pytest.approx(1 - 3.0**2 / 2)
