"""Events, against closed forms and SciPy."""

import diffrax
import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import ellipk

import hamflow as hf
from hamflow.solvers import NAMES, Splitting, VariableSteps

slow = pytest.mark.slow
SPRING = hf.Hamiltonian(lambda q, p: (p * p + q * q) / 2, separable=True)
GROUND = hf.Event(lambda q, p, t: q, terminal=True)
LANDING = np.sqrt(20 / 9.8)


def position(q, p, t):
    return q


def fall(g, height=10.0, speed=0.0, event=GROUND, t1=5.0, **options):
    H = hf.Hamiltonian(lambda q, p: p**2 / 2 + g * q, separable=True)
    return hf.shoot(H, height, speed, t1=t1, event=event, **options)


def test_a_fall_ends_at_the_ground_with_its_times_spread_over_the_way():
    path = fall(9.8)
    assert path.ok and path.events.count == 1 and path.events.t[0] == path.t[-1]
    assert_allclose(path.t, np.linspace(0, LANDING, 33), atol=1e-10)
    assert_allclose(path.q, 10 - 4.9 * path.t**2, atol=1e-10)


@slow
@pytest.mark.parametrize(
    "options",
    [{"save": "end"}, {"steps": 7, "solver": "leapfrog"}, {"adjoint": "forward"}],
    ids=str,
)
def test_the_time_of_a_fall_has_its_derivatives(options):
    derivative = jax.jacfwd if options.get("adjoint") else jax.grad

    def landing(g):
        path = fall(g, **options)
        return jnp.stack([path.t[-1], path.events.t[0], path.p[-1], path.q[-1]]) @ weights

    weights = np.array([1.0, 2.0, 4.0, 8.0])  # t, t, −√(20g) and 0
    assert derivative(landing)(9.8) == pytest.approx(3 * -0.0728863 - 2 * LANDING, abs=1e-6)


@slow
def test_the_time_of_a_fall_has_a_second_derivative():
    def landing(g):
        return fall(g, steps=3, solver="leapfrog", save="end").t[-1]

    assert jax.hessian(landing)(9.8) == pytest.approx(0.75 * LANDING / 9.8**2)


@slow
@pytest.mark.parametrize("options", [{"steps": 10}, {"save": [1.0, 1.4, 1.45, 3.0]}], ids=str)
def test_a_terminal_event_takes_the_place_of_later_times(options):
    path = fall(9.8, **options)
    planned = np.r_[0, options["save"], 5] if "save" in options else np.linspace(0, 5, 11)
    assert_allclose(path.t, np.minimum(planned, LANDING), atol=1e-12)
    assert_allclose(path.q, 10 - 4.9 * path.t**2, atol=1e-10)
    missed = fall(9.8, height=1000.0, **options)
    assert missed.events.count == 0 and np.isnan(missed.events.t).all()
    assert_allclose(missed.t, planned)
    assert missed.q[-1] == pytest.approx(1000 - 4.9 * 25)


@slow
@pytest.mark.parametrize("options", [{}, {"steps": 1}], ids=str)
def test_a_way_there_and_back_within_a_step_is_found_and_the_start_is_no_crossing(options):
    @jax.jit
    def crossings(level):
        event = hf.Event(lambda q, p, t: q - level, most=3)
        return fall(2.0, 0.0, 2.0, event, save="end", **options).events.t

    @hypothesis.given(st.floats(1e-4, 0.999))
    def check(half):  # the height is 1 − (t − 1)²
        assert_allclose(crossings(1 - half**2), [1 - half, 1 + half, np.nan], atol=1e-10)

    check()
    assert_allclose(crossings(0.0), [2, np.nan, np.nan])
    assert np.isnan(crossings(1.000001)).all()


@slow
def test_adaptive_steps_follow_a_level_that_varies_faster_than_the_state():
    rotor = hf.Hamiltonian(lambda q, p: p**2 / 2)
    path = hf.shoot(rotor, 0.1, 1.0, t1=1000, event=hf.Event(lambda q, p, t: jnp.sin(q)))
    assert path.events.count == 318
    assert_allclose(path.events.t[:318], np.pi * np.arange(1, 319) - 0.1, atol=1e-9)
    jump = hf.Event(lambda q, p, t: jnp.where(t < 0.3, -1.0, 1.0), terminal=True)
    assert hf.shoot(rotor, 0.0, 1.0, save="end", event=jump).t[-1] == pytest.approx(0.3, abs=1e-12)


EXTRA = {
    "kvaerno5": diffrax.Kvaerno5(),
    "splitting": Splitting([lambda q, p, h: (q + h * p, p), lambda q, p, h: (q, p - h * q)]),
}


@slow
@pytest.mark.parametrize(
    ("solver", "steps"),
    [
        *((name, 20_000) for name in ("euler", "symplectic-euler")),
        *((name, 400) for name in ("rk4", "verlet8", "gauss4", "projection", "tao4", *EXTRA)),
        *((solver, None) for solver in ("tsit5", "kvaerno5")),
        (VariableSteps("verlet8", lambda q, p: 1 + q * q), None),
        (diffrax.HalfSolver(NAMES["gauss4"]()), None),
    ],
    ids=lambda x: x if isinstance(x, str | int) else type(x).__name__,
)
def test_every_kind_of_solver_finds_crossings_backward_from_any_start(solver, steps):
    solver = EXTRA.get(solver, solver) if isinstance(solver, str) else solver
    event = hf.Event(position, direction=1, most=3)
    path = hf.shoot(SPRING, 1.0, 0.0, t0=1, t1=-11, event=event, steps=steps, solver=solver)
    expected = [1 - 1.5 * np.pi, 1 - 3.5 * np.pi, np.nan]
    assert_allclose(path.events.t, expected, atol=2e-3 if steps else 1e-6)
    assert_allclose(path.events.q, [0, 0, np.nan], atol=1e-13)
    assert_allclose(path.q, np.cos(path.t - 1), atol=0.02 if steps else 1e-6)


@slow
def test_a_section_of_henon_heiles_agrees_with_scipy_under_jit_and_vmap():
    def slope(t, y):
        return y[2], y[3], -y[0] - 2 * y[0] * y[1], -y[1] - y[0] ** 2 + y[1] ** 2

    def section(y):
        event = hf.Event(lambda q, p, t: q[0], most=40)
        return hf.shoot(hf.problems.henon_heiles().H, y[:2], y[2:], t1=100, event=event).events

    starts = np.random.default_rng(0).uniform(-0.2, 0.2, (9, 4))
    found = jax.jit(jax.vmap(section))(starts)
    for k, start in enumerate(starts):
        peer = solve_ivp(
            slope, (0, 100), start, "DOP853", events=lambda t, y: y[0], rtol=1e-12, atol=1e-13
        )
        count = len(peer.t_events[0])
        assert found.count[k] == count > 20 and np.isnan(found.q[k, count:]).all()
        assert_allclose(found.t[k, :count], peer.t_events[0], atol=1e-7, rtol=0)
        assert_allclose(np.c_[found.q[k], found.p[k]][:count], peer.y_events[0], atol=1e-7, rtol=0)


@slow
def test_crossings_beyond_most_are_counted_and_warned_of():
    def events(q0):
        return hf.shoot(SPRING, q0, 0.0, t1=20, event=hf.Event(position, most=2)).events

    for run, q0 in (events, 1.0), (jax.jit(jax.vmap(events)), jnp.ones(2)):
        with pytest.warns(hf.HamflowWarning, match="happened 6 times, and only the first 2"):
            found = jax.block_until_ready(run(q0))
            jax.effects_barrier()
        assert np.all(found.count == 6)
        assert_allclose(found.t.ravel()[:2], [np.pi / 2, 1.5 * np.pi], atol=1e-8)


@slow
@pytest.mark.parametrize(
    ("dtype", "steps", "tol"), [("float64", None, 1e-7), ("float32", 60, 2e-3)]
)
def test_kernels_have_events_far_from_the_origin_with_carried_points(dtype, steps, tol):
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
    q0, p0 = np.array([[1000, 0], [1003, 0.3]], dtype), np.array([[6, 0], [0, 0]], dtype)
    event = hf.Event(lambda q, p, t: q[1, 0] - 1004, terminal=True)

    def shot(p0):
        return hf.shoot(H, q0, p0, carry=q0[1:], event=event, steps=steps, save="end")

    path = shot(p0)
    assert path.events.q.dtype == dtype and path.q[-1, 1, 0] == pytest.approx(1004, abs=tol)
    assert_allclose(path.events.carried[0], path.q[-1, 1:], atol=tol, rtol=0)
    assert_allclose(hf.shoot(H, q0, p0, t1=path.t[-1]).q[-1], path.q[-1], atol=tol, rtol=0)
    # Twice the momenta take half the time.
    slope = jax.grad(lambda scale: shot(scale * p0).t[-1])(np.ones((), dtype))
    assert slope == pytest.approx(-float(path.t[-1]), rel=10 * tol)


@slow
def test_an_event_under_a_constraint_sees_pytrees_and_has_its_gradient():
    def turn(g):
        H = hf.Hamiltonian(
            lambda q, p: (p["x"] ** 2 + p["y"] ** 2) / 2 + g * q["y"],
            constraint=lambda q: q["x"] ** 2 + q["y"] ** 2 - 1,
        )
        event = hf.Event(lambda q, p, t: p["x"], terminal=True)
        start = {"x": 0.6, "y": -0.8}, {"x": 0, "y": 0}
        path = hf.shoot(H, *start, t1=9, steps=200, solver="rattle4", event=event, save="end")
        return path.t[-1], path.events.q["x"][0]

    (half_period, x), slope = jax.value_and_grad(turn, has_aux=True)(1.0)
    assert half_period == pytest.approx(2 * ellipk(0.1), abs=1e-6) and x == pytest.approx(-0.6)
    assert slope == pytest.approx(-float(half_period) / 2, abs=1e-5)


@pytest.mark.parametrize(
    ("do", "message"),
    [
        (lambda: hf.Event(lambda q, p: q), r"must take \(q, p, t\), but it takes \(q, p\)"),
        (lambda: hf.Event(position, direction=2), "direction must be"),
        (lambda: hf.Event(position, most=0), "most must be"),
        (lambda: fall(1, event=position), "event must be an hf.Event"),
        (lambda: fall(1, event=hf.Event(lambda q, p, t: q < 0)), "one real number .* not bool"),
        (
            lambda: fall(
                1, event=hf.Event(position, most=2**31 - 2), height=np.ones(9), speed=np.ones(9)
            ),
            "Keeping",
        ),
        (lambda: fall(1, adjoint="continuous"), "An event needs adjoint='checkpoint'"),
    ],
)
def test_bad_events_are_named(do, message):
    with pytest.raises(ValueError, match=message):
        do()


@slow
def test_a_level_that_is_not_finite_fails_the_shot():
    with pytest.raises(hf.SolveError, match=r"not finite just after t = 1\.4285"):
        fall(9.8, event=hf.Event(lambda q, p, t: jnp.sqrt(q) + 1))


@slow
def test_a_shot_goes_on_from_a_terminal_event():
    t, q, p = 0.0, 1.0, 0.0
    for k in range(20):
        path = hf.shoot(SPRING, q, p, t0=t, t1=t + 10, event=GROUND, save="end")
        t, q, p = (float(x[-1]) for x in (path.t, path.q, path.p))
        assert t == pytest.approx((k + 0.5) * np.pi)


@slow
def test_fixed_steps_that_cannot_follow_the_level_are_warned_of():
    event = hf.Event(lambda q, p, t: jnp.sin(2 * jnp.pi * t))
    with pytest.warns(hf.HamflowWarning, match="too fast for these steps"):
        fall(0.0, event=event, t1=100, steps=50)
