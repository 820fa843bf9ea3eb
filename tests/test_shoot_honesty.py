"""Shots that could give a plausible wrong number give the right one, a warning or an error."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest

import hamflow as hf
from hamflow._integration import steps_tried

SPRING = hf.Hamiltonian(lambda q, p: (p**2 + q**2) / 2)
PAIR = np.array([[0.0, 0.0], [1.0, 0.2]]), np.array([[1.0, 0.0], [-1.0, 0.0]])


def magnetic(q, p):
    return ((p[0] + q[1] / 2) ** 2 + (p[1] - q[0] / 2) ** 2) / 2


def test_a_saved_time_that_is_differentiated_is_refused():
    def position(s):
        return hf.shoot(SPRING, 1.0, 0.0, steps=20, save=jnp.array([s])).q[1]

    with pytest.raises(ValueError, match="dense=True"):
        jax.grad(position)(0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"steps": 20},
        {"steps": 21, "solver": "gauss4", "adjoint": "reversible"},
        {"steps": 20, "solver": "tsit5", "adjoint": diffrax.RecursiveCheckpointAdjoint()},
        {},
        {"adjoint": "continuous"},
    ],
    ids=str,
)
def test_a_saved_time_stays_put_when_t1_moves(options):
    def saved(t1):
        path = hf.shoot(SPRING, 1.0, 0.0, t1=t1, save=[0.5], **options)
        return jnp.array([1, 10]) @ path.q[1:] + jnp.array([100, 1000]) @ path.t[1:]

    assert float(jax.grad(saved)(1.0)) == pytest.approx(1000 - 10 * np.sin(1), abs=1e-5)


@pytest.mark.slow
def test_weights_have_a_derivative_in_a_nugget_of_zero():
    def end(nugget):
        H = hf.KernelHamiltonian(hf.kernels.Linear(), nugget=nugget)
        flow = hf.GeodesicFlow(H, PAIR[0], momenta=PAIR[1] / 5, layers=2).to_weights()
        return flow.shoot().q[-1, 0, 0]

    np.testing.assert_allclose(jax.grad(end)(0.0), (end(1e-7) - end(0.0)) / 1e-7, rtol=1e-4)


def test_a_false_declaration_of_separability_is_refused():
    H = hf.Hamiltonian(magnetic, separable=True)
    with pytest.raises(ValueError, match="Leave out separable=True"):
        hf.shoot(H, [0.0, 0.0], [1.0, 0.0], t1=3, steps=300, solver="stormer-verlet")


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["verlet4", "symplectic-euler"])
@pytest.mark.parametrize(
    ("fn", "ok"),
    [
        (magnetic, False),
        (lambda q, p: (p @ p + q @ q) / 2 + 1e-6 * (q @ p) ** 2, False),  # not at the start
        (lambda q, p: ((q + p) @ (q + p) - 2 * q @ p) / 2, True),  # separable to round-off
    ],
)
def test_under_jit_too(fn, ok, solver):
    H = hf.Hamiltonian(fn, separable=True)
    shoot = jax.jit(lambda p: hf.shoot(H, jnp.zeros(2), p, t1=3, steps=30, solver=solver))
    path = shoot(jnp.array([1.0, 0.0]))
    assert bool(path.ok) is ok and bool(np.isfinite(path.q[1:]).any()) is ok


@pytest.mark.slow
def test_a_solver_that_declares_it_is_checked_and_one_that_needs_it_not_is_right():
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
    with pytest.raises(ValueError, match="separable=True"):
        hf.shoot(H, *PAIR, steps=10, solver=hf.solvers.StormerVerlet(separable=True))
    path = hf.shoot(hf.Hamiltonian(magnetic, separable=True), [0.0, 0.0], [1.0, 0.0], t1=3)
    np.testing.assert_allclose(path.q[-1], [np.sin(3), np.cos(3) - 1], atol=1e-7)


def test_a_large_drift_warns_with_its_true_size():
    with pytest.warns(hf.HamflowWarning, match="H drifts by 3100.0%.*more steps"):
        path = hf.shoot(SPRING, 1.0, 0.0, t1=5, steps=5, solver="euler")
    assert float(path.drift) == pytest.approx(2**5 - 1)  # each step doubles H


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0.0, 1e-16, 1e-9])
def test_drift_is_on_the_scale_of_terms_that_cancel(offset):
    H = hf.Hamiltonian(lambda q, p: 1e6 * ((p**2 + q**2) / 2 - 0.5 - offset))
    path = hf.shoot(H, 0.0, 1.0, t1=1e-6, steps=10)
    assert float(path.drift) == pytest.approx(
        float(hf.shoot(SPRING, 0.0, 1.0, steps=10).drift), 1e-3
    )


@pytest.mark.slow
def test_a_kernels_drift_too():
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
    path = hf.shoot(H, [[0.3, 0.0], [0.3 + 2e-8, 0.0]], [[0.0, 1.0], [0.0, -1.0]], steps=10)
    assert 0 <= path.hamiltonian[0] < 1e-15 and path.drift < 1e-13


@pytest.mark.slow
def test_float32_warns_of_far_clusters_in_many_dimensions():
    q, p = np.random.default_rng(0).normal(size=(2, 6, 10)).astype("float32") / 3
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
    near = hf.shoot(H, q, p, steps=5).q[-1]
    np.testing.assert_allclose(near, hf.shoot(H, q.astype(float), p, steps=5).q[-1], atol=1e-5)
    q[3:, 0] += 1000
    with pytest.warns(hf.HamflowWarning, match="500 widths from its centre.*float64"):
        hf.shoot(H, q, p, steps=5, throw=False)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [None, 10])
def test_float32_is_right_in_odd_units_or_refuses(steps):
    def shoot(unit, dtype="float32", run=hf.shoot, **options):
        H = hf.KernelHamiltonian(hf.kernels.Gaussian(unit))
        return run(H, *((unit * x).astype(dtype) for x in PAIR), **options).q[-1] / unit

    right = shoot(1.0, "float64", steps=steps)
    for unit in (1e-14, 1e14):
        np.testing.assert_allclose(shoot(unit, steps=steps), right, atol=1e-4)
    with pytest.raises(ValueError, match="too small for float32"):
        shoot(1e-25, steps=steps)
    with pytest.raises(ValueError, match="too small for float32"):
        shoot(1e-25, run=hf.shoot_layers, layers=4)
    with pytest.raises(hf.SolveError, match="too large for float32"):
        shoot(1e25, steps=steps)
    with pytest.raises(ValueError, match="float32 cannot hold the kernel's width"):
        shoot(1e-50, steps=steps)
    assert np.isnan(shoot(1e-25, steps=steps, throw=False)).all()


def test_a_low_rank_tolerance_that_float32_cannot_meet():
    kernel, x = hf.kernels.LowRankGaussian(1.0, bounds=([0], [1]), tol=1e-7), np.ones((1, 1), "f4")
    with pytest.warns(hf.HamflowWarning, match="float32 cannot meet the kernel's tol=1e-07"):
        hf.GeodesicFlow(hf.KernelHamiltonian(kernel), x)


@pytest.mark.slow
def test_what_cannot_be_refused_under_jit_is_nan():
    ends = jnp.array([[0.0, 0.0], [1.0, 0.0]])

    @jax.jit
    def varifold(cells):
        return hf.losses.Varifold((ends, cells), (ends + 1, [[0, 1]]), width=1.0)(ends)

    assert np.isfinite(varifold(jnp.array([[0, 1]])))
    assert np.isnan(varifold(jnp.array([[0, 2]]))) and np.isnan(varifold(jnp.array([[0, -1]])))

    @jax.jit
    def of_width(width):
        return hf.shoot(hf.KernelHamiltonian(hf.kernels.Gaussian(width)), *PAIR, steps=2)

    path = of_width(np.inf)
    assert of_width(1.0).ok and not path.ok and np.isnan(path.q[-1]).all()

    boxed = hf.KernelHamiltonian(hf.kernels.LowRankGaussian(1.0, bounds=([-1], [1])))
    path = jax.jit(lambda p: hf.shoot(boxed, [[0.0]], p, steps=2, solver="euler"))([[1.5]])
    assert not path.ok and np.isfinite(path.q[1]).all() and np.isnan(path.q[2]).all()


@pytest.mark.slow
@pytest.mark.parametrize("steps", [50, 200])
def test_stiffness_is_named_with_steps_that_work(steps):
    H = hf.Hamiltonian(lambda q, p: (p**2 + 2500 * q**2) / 2)
    with pytest.raises(hf.SolveError, match=r"too stiff.*about 50\. That needs about 550 steps"):
        hf.shoot(
            H, 1.0, 0.0, t1=10, steps=steps, solver=hf.solvers.GaussLegendre(stages=1, newton=False)
        )
    assert hf.shoot(H, 1.0, 0.0, t1=10, steps=550, solver="gauss2").drift < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"steps": 10, "solver": "gauss4"}, {"steps": 10}, {}])
def test_so_is_a_force_that_is_not_finite(options):
    H = hf.Hamiltonian(lambda q, p: p**2 / 2 + jnp.sqrt(q**2))
    with pytest.raises(hf.SolveError, match="not finite at the start") as caught:
        hf.shoot(H, 0.0, 1.0, **options)
    assert "more steps" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("solver", [hf.solvers.StormerVerlet(), hf.solvers.GaussLegendre()])
def test_the_time_of_an_event_has_a_gradient(solver):
    def landing(g):
        event = diffrax.Event(lambda t, y, args, **_: y[0], optimistix.Newton(1e-12, 1e-12))
        term = diffrax.ODETerm(lambda t, y, g: (y[1], -g))
        start = jnp.array(10.0), jnp.array(0.0)
        return diffrax.diffeqsolve(term, solver, 0, 5, 0.1, start, g, event=event).ts[-1]

    assert float(jax.grad(landing)(jnp.array(9.8))) == pytest.approx(-np.sqrt(5 / 9.8**3), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gauss4", "gauss8", "stormer-verlet", "tao4", "projection"])
def test_halving_makes_any_solver_adaptive(name):
    solver = diffrax.HalfSolver(hf.solvers.resolve(name))
    path = hf.shoot(SPRING, 1.0, 0.0, solver=solver, rtol=1e-8)
    np.testing.assert_allclose(path.q, np.cos(path.t), atol=1e-4)


@pytest.mark.slow
def test_an_orbit_that_escapes_stops_and_holds_up_no_other():
    H = hf.Hamiltonian(lambda q, p: (p @ p + q @ q) / 2 + q[0] ** 2 * q[1] - q[1] ** 3 / 3)
    p0 = np.random.default_rng(0).normal(size=(1000, 2)) / 2
    paths = jax.vmap(lambda p: hf.shoot(H, jnp.zeros(2), p, t1=100, save="end", max_steps=3000))(p0)
    is_bound = np.sum(p0**2, axis=1) / 2 < 1 / 6
    assert paths.ok[is_bound].all() and 400 < np.sum(~paths.ok) < 600
    assert steps_tried(paths).max() < 1000


@pytest.mark.parametrize(
    "run",
    [
        lambda H, x, key: hf.shoot(H, x, x, steps=10**9),
        lambda H, x, key: hf.shoot_layers(H, x, x, layers=10**9),
        lambda H, x, key: hf.sample_flow(H.kernel, x, steps=10**9, key=key),
        lambda H, x, key: hf.kernels.RandomFeatures(1000, features=10**9, key=key),
        lambda H, x, key: hf.kernels.RandomFourier(1000, features=10**9, key=key),
    ],
)
def test_an_absurd_size_is_refused_with_its_memory(run):
    with pytest.raises(ValueError, match=r"needs [\d.]+ TB, and this machine has .* fewer"):
        run(hf.KernelHamiltonian(hf.kernels.Linear()), np.ones((1000, 1)), jax.random.key(0))


@pytest.mark.slow
@pytest.mark.parametrize("inner", [diffrax.Heun(), diffrax.ImplicitEuler()], ids=["heun", "euler"])
@pytest.mark.parametrize("options", [{"rtol": 1e-6}, {"steps": 100}], ids=str)
def test_half_steps_of_diffraxs_own_solvers(inner, options):
    solver = diffrax.HalfSolver(inner)
    spring = hf.Hamiltonian(lambda q, p: (p**2 + q**2) / 2)
    path = hf.shoot(spring, 1.0, 0.0, solver=solver, **options)
    assert path.q[-1] == pytest.approx(np.cos(1), abs=2e-3)
    H = hf.KernelHamiltonian(hf.kernels.Linear())
    path = hf.shoot(H, [[1.0]], [[0.5]], solver=solver, **options)
    assert path.q[-1, 0, 0] == pytest.approx(np.exp(0.5), abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("adjoint", [None, diffrax.ForwardMode()], ids=["walk", "diffeqsolve"])
def test_a_first_step_that_overflows_is_only_refused(adjoint):
    H = hf.Hamiltonian(lambda q, p: (1 + q**2) * (1 + p**2) / 2)
    assert hf.shoot(H, 1.0, 0.5, t1=400, solver="tsit5", adjoint=adjoint).drift < 1e-5
