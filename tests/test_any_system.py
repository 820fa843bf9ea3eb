"""`shoot` with time, a start time, pytrees and constraints."""

import functools
from typing import NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import hamflow as hf
from hamflow._integration import Repeater, choose_solver, posed
from hamflow.solvers import NAMES, Splitting, resolve

slow = pytest.mark.slow
DRIVEN = hf.problems.driven_pendulum()
T0, T1 = 0.7, 4.7
SPRING = hf.Hamiltonian(lambda q, p: jnp.sum(p * p + q * q) / 2, separable=True)
BALL = hf.Hamiltonian(lambda q, p: p @ p / 2 + q[2], constraint=lambda q: q @ q - 1)
FLOWS = [
    lambda q, p, t, h: (q + h * p, p),
    lambda q, p, t, h: (q, p - h * jnp.sin(q)),
    lambda q, p, t, h: (q, p + h * jnp.cos(2 * t) / 2),
]
SOLVERS = {
    name: resolve(name) for name in NAMES if not name.startswith(("rattle", "leap", "gauss1"))
} | {"strang": Splitting(FLOWS), "own-blanes-moan": Splitting(FLOWS, scheme="blanes-moan")}


@functools.cache
def by_scipy(t0, t1):
    def slope(t, y):
        return y[1], -np.sin(y[0]) + np.cos(2 * t) / 2

    return solve_ivp(slope, (t0, t1), [1.0, 0.0], "DOP853", rtol=3e-14, atol=1e-15).y[:, -1]


@pytest.mark.parametrize(("t0", "t1"), [(0.0, 10.0), (3.0, -2.5)])
def test_a_driven_pendulum_agrees_with_scipy(t0, t1):
    path = hf.shoot(DRIVEN.H, DRIVEN.q0, DRIVEN.p0, t0=t0, t1=t1)
    assert path.t[0] == t0 and path.t[-1] == t1 and path.q.shape == (33, 1)
    for k in (11, 32):
        assert_allclose(np.r_[path.q[k], path.p[k]], by_scipy(t0, float(path.t[k])), atol=1e-8)
    assert path.hamiltonian[11] == pytest.approx(DRIVEN.H(path.q[11], path.p[11], path.t[11]))
    assert np.ptp(path.hamiltonian) > 0.1 and path.drift < 1e-9


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "verlet4" else slow) for n in SOLVERS]
)
def test_each_solver_keeps_its_order_on_a_driven_pendulum(name):
    system, q, p = posed(DRIVEN.H, DRIVEN.q0, DRIVEN.p0, T0)
    solver = choose_solver(SOLVERS[name], 1, system.setting, float)
    repeater, start, errors = Repeater(system, solver), (q, p, None), {}
    for steps in (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024):
        y, _ = repeater.advance(start, repeater.start(start), (T1 - T0) / steps, steps)
        error = np.linalg.norm(np.array([y[0][0], y[1][0]]) - by_scipy(T0, T1))
        if error < 1e-12:
            break
        errors[steps] = error
    order, finest = solver.order(diffrax.ODETerm(None)), max(errors)
    assert np.log2(errors[finest // 2] / errors[finest]) > order - 0.5
    assert abs(system.energy(T1 - T0, y) - system.energy(0.0, start)) < 100 * errors[finest]


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"rtol": 1e-12},
        {"steps": 30, "solver": "verlet4", "adjoint": "reversible"},
        {"steps": 30, "solver": Splitting(FLOWS)},
        {"rtol": 1e-12, "adjoint": "continuous"},
    ],
    ids=["adaptive", "reversible", "splitting", "continuous"],
)
def test_both_times_have_gradients_while_saved_times_stay_put(options):
    def measure(t0, t1):
        path = hf.shoot(DRIVEN.H, [1.0], [0.0], t0=t0, t1=t1, save=[2.01], **options)
        return jnp.sum(path.q[1:, 0] * jnp.array([1, 2])) + path.t[1]

    differences = [
        (measure(T0 + a, T1 + b) - measure(T0 - a, T1 - b)) / 2e-5 for a, b in 1e-5 * np.eye(2)
    ]
    assert_allclose(jax.grad(measure, (0, 1))(T0, T1), differences, atol=1e-6)


def test_a_late_start_costs_float32_no_digits():
    path = hf.shoot(SPRING, np.float32(1), np.float32(0), t0=1e9, t1=1e9 + 2, steps=40)
    assert path.q.dtype == "float32" and path.q[-1] == pytest.approx(np.cos(2), abs=1e-5)


def test_a_kernel_starts_at_any_time():
    H, q, p = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), np.eye(2), np.ones((2, 2))
    late = hf.shoot(H, q, p, t0=5, t1=6, steps=4, save=[5.5])
    assert list(late.t) == [5, 5.5, 6]
    assert_allclose(late.q, hf.shoot(H, q, p, steps=4, save=[0.5]).q)


@slow
def test_a_system_at_rest_does_not_sleep_through_a_push():
    def push(q, p, t):
        return p**2 / 2 - q * jnp.exp(-((t - 61) ** 2))

    path = hf.shoot(hf.Hamiltonian(push, time_dependent=True), 0.0, 0.0, t1=100)
    assert path.p[-1] == pytest.approx(np.sqrt(np.pi), abs=1e-7) and path.drift < 1e-7


class Pair(NamedTuple):
    x: float
    y: float


class Body(eqx.Module):
    centre: jax.Array
    angle: jax.Array


def springs(q, p):
    return sum(jnp.sum(x * x) for x in jax.tree.leaves((q, p))) / 2


@pytest.mark.parametrize(
    "q0",
    [
        {"centre": np.array([[1.0, 2.0]]), "more": {"angle": 3}},
        pytest.param((np.array([1.0, 2.0]), 3.0), marks=slow),
        pytest.param(Body(np.float32([1, 2]), np.float32(3)), marks=slow),
    ],
)
def test_a_pytree_comes_back_with_time_first_in_each_leaf(q0):
    p0 = jax.tree.map(lambda x: 0 * x, q0)
    path = hf.shoot(hf.Hamiltonian(springs), q0, p0, steps=20, solver="gauss4")
    assert jax.tree.structure(path.q) == jax.tree.structure(path.p) == jax.tree.structure(q0)
    for start, q, p in zip(*map(jax.tree.leaves, (q0, path.q, path.p)), strict=True):
        assert_allclose(q, np.multiply.outer(np.cos(path.t), start), atol=1e-5)
        assert_allclose(p, np.multiply.outer(-np.sin(path.t), start), atol=1e-5)
    assert hf.Hamiltonian(springs)(q0, p0) == 7


def test_a_named_tuple_is_an_array_unless_its_names_are_used():
    named = hf.Hamiltonian(lambda q, p: (p.x**2 + p.y**2) / 2 + q.y)
    assert hf.shoot(named, Pair(0, 0), Pair(1, 0), steps=1).q.y[-1] == pytest.approx(-0.5)
    assert hf.shoot(SPRING, Pair(0, 0), Pair(1, 0), steps=4).q.shape == (5, 2)


@slow
def test_pytrees_have_gradients_and_batches():
    def end(q0):
        return hf.shoot(hf.Hamiltonian(springs), q0, {"a": 0.0, "b": [0, 0]}).q["b"][-1, 0]

    found = jax.jit(jax.vmap(jax.grad(end)))({"a": jnp.ones(3), "b": jnp.ones((3, 2))})
    assert_allclose(found["b"], [[np.cos(1), 0]] * 3, atol=1e-8)


@pytest.mark.parametrize(
    ("do", "message"),
    [
        (lambda: hf.Hamiltonian(lambda q, p, t: q), r"take \(q, p\), but .*time_dependent=True"),
        (lambda: hf.Hamiltonian(lambda q, p: q, time_dependent=True), r"take \(q, p, t\), but"),
        (lambda: hf.Hamiltonian(springs, constraint=springs), r"constraint must take \(q\)"),
        (lambda: DRIVEN.H(1.0, 0.0), "Give the time t"),
        (lambda: hf.shoot(SPRING, {"a": 1}, {"b": 1}), "q0 has the structure.*'a'.*'b'"),
        (lambda: hf.shoot(SPRING, {"a": 1}, [1]), "q0 has the structure"),
        (lambda: hf.shoot(SPRING, {"a": [1, 2]}, {"a": 1}), r"q0\['a'\] has the shape \(2,\)"),
        (lambda: hf.shoot(SPRING, {"a": 1}, {"a": np.nan}), r"p0\['a'\] holds NaN"),
        (lambda: hf.shoot(SPRING, [[1, 2], [3]], [[1, 2], [3]]), "not a rectangular array"),
        (lambda: hf.shoot(SPRING, {}, {}), "q0 is empty"),
        (lambda: hf.shoot(SPRING, 1, 0, t0=np.inf), "t0 holds NaN or infinite"),
        (lambda: hf.shoot(SPRING, 1, 0, t0=2, t1=3, save=[1]), "in order from 2 towards t1 = 3"),
        (lambda: hf.shoot(SPRING, 1, 0, steps=2, solver="rattle"), "constraint from the Hamil"),
        (lambda: hf.shoot(BALL, [1, 0, 0], [0, 1, 0], solver="dopri8"), "ignore .* constraint"),
        (lambda: hf.shoot(BALL, [1, 0, 0], [0, 1, 0]), "Rattle takes fixed steps"),
        (lambda: hf.shoot(BALL, [0.7071, 0.7071, 0], [0, 0, 1], steps=2), "q0 is off the const"),
        (lambda: hf.shoot(BALL, [1, 0, 0], [0.001, 1, 0], steps=2), "p0 leads off the const"),
    ],
)
def test_bad_input_is_named(do, message):
    with pytest.raises(ValueError, match=message):
        do()


@slow
def test_a_kinetic_energy_that_changes_with_time_is_not_separable():
    H = hf.Hamiltonian(lambda q, p, t: (1 + t) * p**2 + q**2, time_dependent=True, separable=True)
    with pytest.raises(ValueError, match="or in p and t"):
        hf.shoot(H, 1.0, 1.0, steps=10, solver="leapfrog")


@slow
def test_a_start_off_the_constraint_is_nan_under_jit():
    path = jax.jit(lambda q: hf.shoot(BALL, q, jnp.zeros(3), steps=2))(jnp.ones(3))
    assert not path.ok and np.isnan(path.q[-1]).all()


def test_float32_warns_when_it_cannot_hold_the_time():
    with pytest.warns(hf.HamflowWarning, match="too few digits of the time"):
        hf.shoot(DRIVEN.H, *np.float32([1, 0]), t0=1e6, t1=1e6 + 1, steps=9, throw=False)


@slow
@pytest.mark.parametrize("event", [None, hf.Event(lambda q, p, t: q[2] - 5)], ids=["scan", "walk"])
def test_a_saved_time_on_the_grid_stays_put_under_a_constraint(event):
    def momenta(t1):
        options = {"steps": 10, "solver": "rattle4", "save": [0.3], "event": event}
        return hf.shoot(BALL, [1.0, 0, 0], [0, 1.0, 0], t1=t1, **options, adjoint="forward").p[1]

    assert_allclose(jax.jvp(momenta, (1.0,), (1.0,))[1], 0, atol=1e-4)
