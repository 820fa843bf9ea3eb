"""With no options, a shot of a user's own H is right in any units, whatever lies in its way."""

import itertools
import re

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._integration import steps_tried
from hamflow._integration._inertia import is_affine_in_momenta

slow = pytest.mark.slow
PENDULUM = hf.Hamiltonian(lambda q, p: p**2 / 2 - jnp.cos(q), separable=True)
FREE = hf.Hamiltonian(lambda q, p: p @ p / 2)
KERNEL = hf.KernelHamiltonian(hf.kernels.Gaussian(width=0.7))
POINTS, MOMENTA = np.random.default_rng(0).normal(size=(2, 4, 2))


def logarithmic(low, high):
    return st.floats(np.log(low), np.log(high)).map(np.exp)


@pytest.mark.parametrize(
    "name", [pytest.param("solar", marks=slow), pytest.param("pleiades", marks=slow), "comet"]
)
def test_the_classic_problems_end_within_1e_7(name):
    make = {"solar": hf.problems.outer_solar_system, "pleiades": hf.problems.pleiades}.get(name)
    problem = make() if make else hf.problems.kepler(eccentricity=0.99)
    t1 = problem.t1 if make else 200 * np.pi
    truth = problem.reference or problem.exact(t1)
    assert_allclose(
        hf.shoot(problem.H, problem.q0, problem.p0, t1=t1).q[-1], truth[0], rtol=0, atol=1e-8
    )


def test_a_smooth_orbit_may_be_long():
    path = hf.shoot(PENDULUM, 1.0, 0.0, t1=1e5)
    m = np.sin(0.5) ** 2
    exact = 2 * np.arcsin(m**0.5 * scipy.special.ellipj(scipy.special.ellipk(m) - 1e5, m)[0])
    assert_allclose(path.q[-1], exact, atol=1e-7)


def test_a_run_out_of_steps_is_told_to_raise_the_limit_first():
    with pytest.raises(hf.SolveError, match=r"used up its 50 steps at .*\. Raise max_steps"):
        hf.shoot(PENDULUM, 1.0, 0.0, t1=1e3, max_steps=50)


# Forces and events that are easily passed over


def test_a_particle_bounces_off_a_barrier_that_it_cannot_climb():
    H = hf.Hamiltonian(lambda q, p: p**2 / 2 + jnp.exp(-(q**2)))
    assert_allclose(hf.shoot(H, -29.0, 1.0, t1=58).q[-1], -29.278, atol=1e-3)


BARRIERS = {
    "gaussian": lambda x: jnp.exp(-(x**2)),
    "compact": lambda x: jnp.maximum(1 - x**2, 0) ** 3,
}


@pytest.mark.parametrize(
    ("barrier", "solver", "dtype"),
    [
        ("gaussian", None, "float64"),
        pytest.param("compact", None, "float64", marks=slow),
        pytest.param("gaussian", None, "float32", marks=slow),
        pytest.param("gaussian", "dopri8", "float64", marks=slow),
    ],
)
def test_nothing_tunnels_from_up_to_500_widths_away(barrier, solver, dtype):
    @jax.jit
    def end(distance, width, speed, duration):
        H = hf.Hamiltonian(lambda q, p: p**2 / 2 + speed**2 * BARRIERS[barrier](q / width))
        t1 = duration * (distance + 5) * width / speed
        return hf.shoot(H, -distance * width, speed, t1=t1, solver=solver, save="end").p[-1] / speed

    @settings(max_examples=300)
    @given(st.floats(6, 500), logarithmic(1e-3, 1e3), logarithmic(1e-3, 1e3), logarithmic(2, 100))
    def check(distance, width, speed, duration):
        found = end(*np.array([distance, width, speed, duration], dtype))
        assert_allclose(found, -1, atol=1e-6 if dtype == "float64" else 1e-2)

    check()


@slow
def test_a_weak_field_does_not_hide_a_barrier():
    def end(distance):
        H = hf.Hamiltonian(lambda q, p: p**2 / 2 + jnp.exp(-(q**2)) + 1e-4 * q)
        return hf.shoot(H, -distance, 1.0, t1=2 * distance, save="end").p[-1]

    assert (jax.vmap(end)(np.linspace(10, 500, 400)) < 0).all()


def test_max_step_finds_a_pulse_that_the_default_steps_may_miss():
    def energy(q, p, t):
        return (p**2 + q**2) / 2 - q * jnp.exp(-(((t - 3.21) / 1e-4) ** 2)) / (1e-4 * np.pi**0.5)

    path = hf.shoot(hf.Hamiltonian(energy, time_dependent=True), 1.0, 0.0, t1=10, max_step=1e-3)
    assert_allclose(path.q[-1], np.cos(10) + np.sin(10 - 3.21), atol=1e-7)


@pytest.mark.parametrize("H", [FREE, pytest.param(KERNEL, marks=slow)], ids=["own", "kernel"])
def test_max_step_bounds_the_steps_in_either_direction(H):
    q, p = (POINTS, MOMENTA / 100) if H is KERNEL else (POINTS[0], MOMENTA[0])
    assert 200 <= steps_tried(hf.shoot(H, q, p, t1=-2, max_step=0.01)) <= 202
    assert steps_tried(hf.shoot(H, q, p, t1=-2, max_step=np.inf)) < 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_step": 0}, "max_step must be"),
        ({"max_step": 0.1, "steps": 3}, "one or the other"),
        (
            {"max_step": 0.1, "solver": hf.solvers.VariableSteps("gauss4", lambda q, p: 1.0)},
            "timescale",
        ),
        ({"solver": hf.solvers.GaussLegendre(newton=True)}, "Newton"),
    ],
)
def test_options_that_conflict_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hf.shoot(PENDULUM, 1.0, 0.0, **options)


GAPS = {
    "distance": lambda squared, radius: jnp.sqrt(squared) - radius,
    "square": lambda squared, radius: squared - radius**2,
    "logarithm": lambda squared, radius: jnp.log(radius**2 / squared),
}


@pytest.mark.parametrize(
    ("gap", "steps"),
    [
        ("distance", None),
        *(
            pytest.param(*x, marks=slow)
            for x in [("square", None), ("logarithm", None), ("distance", 3)]
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The event's function jumps")
def test_no_ball_is_missed_whose_radius_is_over_a_millionth_of_the_flight(gap, steps):
    @jax.jit
    def crossings(centre, radius, t1):
        ball = hf.Event(lambda q, p, t: GAPS[gap](jnp.sum((q - centre) ** 2), radius), most=2)
        return hf.shoot(FREE, [0.0, 0], [1.0, 0], t1=t1, steps=steps, event=ball, save="end").events

    @settings(max_examples=400)
    @given(
        st.floats(0.01, 0.99),
        logarithmic(1e-6, 5e-3),
        st.floats(0.001, 1.5),
        logarithmic(1e-2, 1e4),
    )
    def check(place, radius, offset, t1):
        events = crossings(t1 * np.array([place, offset * radius]), t1 * radius, t1)
        if offset < 0.999:
            half = radius * np.sqrt(1 - offset**2)
            assert_allclose(events.t / t1, [place - half, place + half], rtol=0, atol=1e-6 * radius)
        elif offset > 1.001:
            assert events.count == 0

    check()


@slow
def test_a_terminal_ball_stops_a_flight_of_any_length():
    ball = hf.Event(lambda q, p, t: jnp.linalg.norm(q) - 1, terminal=True)
    for t1 in range(200, 1501, 100):
        assert_allclose(
            hf.shoot(FREE, [-100, 0.5], [1, 0], t1=t1, event=ball).t[-1], 100 - 0.75**0.5
        )
    assert_allclose(
        hf.shoot(FREE, [-21.8, -0.5], [1, 0], t1=100, event=ball).t[-1], 20.934, atol=1e-3
    )


# Forces that are not smooth, and motions that are tiny


@slow
def test_jumps_and_kinks_in_the_force_cost_no_accuracy():
    """A ball in V = |q| has the period 4√2, and one between two springs the period 4 + 2π."""
    wedge = hf.Hamiltonian(lambda q, p: p**2 / 2 + jnp.abs(q))
    assert_allclose(hf.shoot(wedge, 1.0, 0.0, t1=50 * 4 * 2**0.5).p[-1], 0, atol=1e-7)
    walls = hf.Hamiltonian(lambda q, p: p**2 / 2 + jnp.maximum(jnp.abs(q) - 1, 0) ** 2 / 2)
    assert_allclose(hf.shoot(walls, 0.0, 1.0, t1=50 * (4 + 2 * np.pi)).q[-1], 0, atol=1e-7)


@slow
@pytest.mark.parametrize("solver", [None, "dopri8"])
def test_a_force_may_be_switched_on_at_any_time(solver):
    @jax.jit
    def end(q, t0, delay):
        def energy(q, p, t):
            return (p**2 + q**2) / 2 - q * jnp.maximum(t - (t0 + delay), 0)

        H = hf.Hamiltonian(energy, time_dependent=True)
        return hf.shoot(H, q, 0.0, t0=t0, t1=t0 + 1, solver=solver, save="end").q[-1]

    for q, t0, delay in itertools.product([0.0, 1.0], [0.0, -0.5, 1e3], [0.0, 1e-9, 0.37, 0.5]):
        exact = q * np.cos(1) + 1 - delay - np.sin(1 - delay)
        assert_allclose(end(q, t0, delay), exact, atol=1e-8, err_msg=str((q, t0, delay)))


@slow
def test_a_motion_may_start_as_a_high_power_of_time():
    H = hf.Hamiltonian(lambda q, p, t: p**2 / 2 - q * t**10, time_dependent=True)
    assert_allclose(hf.shoot(H, 0.0, 0.0).q[-1], 1 / 132, rtol=1e-13)


@slow
def test_float32_gets_past_jumps_in_the_force():
    start = np.float32([1, 0])
    ball = hf.Hamiltonian(lambda q, p: p**2 / 2 + 9.81 * q + 1e3 * jnp.maximum(-q, 0))
    assert hf.shoot(ball, *start, t1=10).drift < 5e-3

    def energy(q, p, t):
        return (p**2 + q**2) / 2 - q * jnp.sign(jnp.sin(2 * t))

    H = hf.Hamiltonian(energy, time_dependent=True)
    ends = [hf.shoot(H, *x, t1=200, throw=False).q[-1] for x in (start, start.astype(float))]
    assert_allclose(*ends, atol=5e-3)


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("solver", [None, "dopri8"])
def test_no_collision_is_taken_for_a_jump_in_the_force(dtype, solver):
    def is_ok(t1):
        H = hf.Hamiltonian(lambda q, p: p**2 / 2 - 1 / jnp.abs(q))
        return hf.shoot(H, *np.array([1, 0], dtype), t1=t1, solver=solver, save="end").ok

    assert not jax.vmap(is_ok)(np.geomspace(1.2, 1000, 5000, dtype=dtype)).any()


@slow
def test_a_force_that_is_switched_on_late_does_not_hide_a_collision():
    H = hf.Hamiltonian(
        lambda q, p, t: p**2 / 2 - jnp.maximum(t - 1, 0) / jnp.abs(q), time_dependent=True
    )
    with pytest.raises(hf.SolveError, match="blew up at t = 2"):
        hf.shoot(H, 1.0, 0.0, t1=5)


@pytest.mark.parametrize("solver", [None, pytest.param("dopri8", marks=slow)])
def test_a_vibration_at_the_level_of_round_off_takes_few_steps(solver):
    H = hf.Hamiltonian(lambda q, p: (p**2 + (q - 1) ** 2) / 2)
    for size in 1e-6, 1e-10, 1e-13, 1e-15:
        path = hf.shoot(H, 1 + size, 0.0, t1=20, solver=solver, throw=False)
        assert_allclose(path.q[-1] - 1, size * np.cos(20), atol=1e-14 + 1e-7 * size)
        assert steps_tried(path) < 1000


@slow
def test_a_light_fast_body_is_followed_as_closely_as_a_heavy_one():
    masses = np.array([1.0, 1e-25])
    H = hf.Hamiltonian(lambda q, p: jnp.sum(p**2 / masses + masses * np.array([1, 900]) * q**2) / 2)
    assert_allclose(hf.shoot(H, [1.0, 1.0], [0, 0], t1=50).q[-1], np.cos([50, 1500]), atol=1e-10)


# Units and types


@pytest.mark.parametrize(
    ("solver", "dtype", "error"),
    [
        (None, "float64", 1e-11),
        *(
            pytest.param(*x, marks=slow)
            for x in [(None, "float32", 5e-3), ("dopri8", "float64", 1e-5)]
        ),
    ],
)
def test_no_unit_of_mass_or_length_changes_the_orbit(solver, dtype, error):
    @jax.jit
    def end(mass, length):
        def energy(q, p):
            return (p / mass) @ p / 2 - mass * length**2 / jnp.linalg.norm(q / length)

        q, p = length * jnp.array([0.4, 0], dtype), mass * length * jnp.array([0, 2], dtype)
        path = hf.shoot(hf.Hamiltonian(energy), q, p, t1=20 * np.pi, solver=solver, save="end")
        return path.q[-1] / length, steps_tried(path)

    for units in [(1, 1), (1e-3, 1), (1e-9, 1e3), (1e7, 1e-5)]:
        assert_allclose(end(*np.array(units, dtype))[0], [0.4, 0], atol=error)
    scaled = np.array([2.0**-20, 2.0**9], dtype)  # which changes no digit
    assert_array_equal(*(np.r_[end(*x)] for x in (scaled, np.ones(2, dtype))))


def test_lists_are_computed_in_float64_although_jax_is_set_to_float32():
    H = hf.problems.kepler().H
    with jax.enable_x64(False):
        path = hf.shoot(H, [0.4, 0], [0, 2], t1=200 * np.pi)
        assert_allclose(path.q[-1], [0.4, 0], atol=1e-9)
        assert 0 < path.drift < 1e-12 and H([0.4, 0], [0, 2]) == 2 - 1 / 0.4
        assert H(np.float32([0.4, 0]), [0, 2]).dtype == "float32"
        assert jax.eval_shape(lambda: hf.shoot(H, [0.4, 0], [0, 2]).q).dtype == "float32"


@slow
@pytest.mark.parametrize(
    "run", [hf.shoot, hf.shoot_layers, lambda H, q, p: hf.transport(H, q, p, p[::-1], steps=4)]
)
def test_points_on_a_map_keep_their_digits_and_the_kernel_keeps_its_width(run):
    def moves():
        H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=0.7))
        return run(H, (POINTS + np.array([5e5, 5e6])).tolist(), (MOMENTA / 4).tolist()).q

    with jax.enable_x64(False):
        found = moves()
    assert_array_equal(found, moves())


@slow
@pytest.mark.parametrize("settings", [(False, True, False), (True, False)])
def test_the_arrays_that_h_closes_over_serve_both_settings_of_jax(settings):
    (i, j), stiffness = np.triu_indices(2, 1), np.array([0.1])
    H = hf.Hamiltonian(lambda q, p: p @ p / 2 + jnp.sum(stiffness * (q[i] - q[j]) ** 2) / 4)
    for is_wide in settings:
        with jax.enable_x64(is_wide):
            end = hf.shoot(H, jnp.array([1.0, -1]), jnp.zeros(2), t1=9).q[-1, 0]
        assert_allclose(end, np.cos(9 * 0.1**0.5), atol=1e-13 if is_wide else 1e-5)


@slow
@pytest.mark.parametrize("has_indices", [False, True])
def test_a_function_under_the_users_own_jit_serves_both_settings_in_any_order(has_indices):
    stiffness, first = np.array([0.1]), np.array([0]) if has_indices else slice(1)
    energy = jax.jit(lambda q, p: (p @ p + jnp.sum(stiffness * q[first] ** 2)) / 2)
    with jax.enable_x64(False):
        for t1 in 9.0, 10.0:
            assert jax.grad(energy)(jnp.ones(1), jnp.ones(1)) == np.float32(0.1)
            end = hf.shoot(hf.Hamiltonian(energy), [1.0], [0.0], t1=t1).q[-1]
            assert_allclose(end, np.cos(t1 * 0.1**0.5), atol=1e-13)
            assert jnp.asarray(stiffness).dtype == "float32"


@slow
@pytest.mark.parametrize(
    "potential",
    [
        lambda q: jax.random.uniform(jax.random.key(0)) * q,
        lambda q: jax.lax.mul(np.float32(0.3), q),
        lambda q: 0.3 * q.astype("float32"),
    ],
    ids=["random", "strict", "rounded"],
)
def test_an_h_that_is_written_for_float32_stays_in_it(potential):
    with jax.enable_x64(False):
        end = hf.shoot(hf.Hamiltonian(lambda q, p: p**2 / 2 + potential(q)), 0, 0, steps=2).p[-1]
        assert end.dtype == "float32"
        assert_allclose(end, -potential(jnp.float32(1)), rtol=1e-6)


# Derivatives


@slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"event": hf.Event(lambda q, p, t: q, terminal=True)},
        {"solver": "verlet4", "steps": 200, "adjoint": "reversible"},
    ],
    ids=["adaptive", "event", "reversible"],
)
def test_a_batch_of_pendulums_has_derivatives_in_both_modes(options):
    def loss(q):
        paths = jax.vmap(lambda q: hf.shoot(PENDULUM, q, 0.0, t1=3, save="end", **options))(q)
        return jnp.sum(paths.p[:, -1] + paths.t[:, -1])

    q, compiled = np.array([0.5, 1.0, 2.0]), jax.jit(loss)
    differences = [(compiled(q + d) - compiled(q - d)) / 2e-6 for d in 1e-6 * np.eye(3)]
    assert_allclose(jax.grad(loss)(q), differences, atol=1e-8)
    assert_allclose(jax.jacfwd(loss)(q), differences, atol=1e-8)


@slow
def test_a_default_shot_of_a_kernel_has_both_modes_and_can_be_exported():
    def middle(p):
        return hf.shoot(KERNEL, POINTS, p).q[11, 0, 1]

    assert_allclose(jax.jacfwd(middle)(MOMENTA), jax.grad(middle)(MOMENTA), atol=1e-12)
    program = jax.export.export(jax.jit(middle))(MOMENTA)
    assert_allclose(program.call(MOMENTA), middle(MOMENTA), atol=1e-9)


def test_rattle_asks_a_gpu_for_full_precision():
    H = hf.Hamiltonian(lambda q, p: p @ p / 2 + q[2], constraint=lambda q: q @ q - 1)
    traced = jax.jit(lambda q, p: hf.shoot(H, q, p, steps=5).q).trace(*np.eye(3, dtype="f4")[:2])
    products = re.findall(".*dot_general.*", traced.lower(lowering_platforms=("cuda",)).as_text())
    assert products and all("HIGHEST" in line for line in products)


# Planets


def planets(m, q, v, **options):
    m, (i, j) = np.array(m), np.triu_indices(3, 1)

    def energy(q, p):
        pairs = m[i] * m[j] / jnp.linalg.norm(q[i] - q[j], axis=1)
        return jnp.sum(p**2 / (2 * m[:, None])) - jnp.sum(pairs)

    H = hf.Hamiltonian(energy, separable=True)
    return hf.shoot(H, np.array(q, float), np.array(v) * m[:, None], t1=60, **options)


@slow
def test_wisdom_holman_takes_the_bodies_in_any_order():
    m = np.array([1, 1e-3, 3e-4])
    q, v = np.array([[[0, 0, 0], [1, 0, 0], [0, 2.2, 0]], [[0, 0, 0], [0, 1, 0], [-0.66, 0, 0.05]]])
    first = planets(m, q, v, steps=600, solver=hf.solvers.WisdomHolman(m))
    for k in [1, 2, 0], [0, 2, 1]:
        path = planets(m[k], q[k], v[k], steps=600, solver=hf.solvers.WisdomHolman(m[k]))
        assert path.drift < 3e-7
        assert_allclose(path.q, first.q[:, k], atol=1e-10)


@slow
def test_a_mass_of_zero_is_named():
    with pytest.raises(hf.SolveError, match="divides by 0, as it does for a mass of 0"):
        planets([1, 1e-3, 0], np.eye(3), np.eye(3)[::-1])


# The solver itself


@pytest.mark.parametrize(
    ("velocity", "is_affine"),
    [
        (lambda t, q, p: jax.grad(lambda p: jnp.sum(p**2 / np.array([2.0, 3])) + p[0])(p), True),
        (lambda t, q, p: np.ones((2, 2)) @ p[::-1], True),
        (lambda t, q, p: p + q, False),
        (lambda t, q, p: t * p, False),
        (lambda t, q, p: p * p, False),
        (lambda t, q, p: jnp.sign(p), False),
        (lambda t, q, p: p[p.astype(int)], False),
        (lambda t, q, p: 1 / p, False),
    ],
)
def test_only_an_affine_velocity_is_taken_for_one(velocity, is_affine):
    assert is_affine_in_momenta(velocity, 0.0, np.ones(2), np.ones(2)) == is_affine


def one_step(solver, h):
    term = diffrax.ODETerm(lambda t, y, args: 1 + y**2)  # so that y = tan t
    given = term, 0.3, 0.3 + h, jnp.tan(0.3), None
    y, error, dense, _, _ = solver.step(*given, solver.init(*given), False)
    middle = solver.interpolation_cls(t0=0.3, t1=0.3 + h, **dense).evaluate(0.3 + h / 3)
    return abs(y - jnp.tan(0.3 + h)), error, abs(middle - jnp.tan(0.3 + h / 3))


@slow
@pytest.mark.parametrize("stages", [2, 3, 4])
def test_the_error_its_estimate_and_the_dense_output_have_their_orders(stages):
    solver = hf.solvers.AdaptiveGaussLegendre(stages=stages)
    coarse, fine = (np.array(jax.jit(one_step, static_argnums=0)(solver, h)) for h in (0.12, 0.06))
    assert (np.log2(coarse / fine) > np.array([2 * stages + 1] * 2 + [stages + 2]) - 0.5).all()
    assert coarse[0] < coarse[1]


@slow
def test_the_solver_works_in_diffeqsolve_on_any_equation_and_rejects_steps():
    def field(t, y, args):
        return jnp.stack([y[1], 30 * (1 - y[0] ** 2) * y[1] - y[0]])

    times, start = np.linspace(0, 40, 9), np.array([2.0, 0])
    solution = diffrax.diffeqsolve(
        *(diffrax.ODETerm(field), hf.solvers.AdaptiveGaussLegendre(), 0, 40, 10.0, start),
        stepsize_controller=diffrax.PIDController(1e-14, 1e-14),
        saveat=diffrax.SaveAt(ts=times),
    )
    compiled = jax.jit(lambda t, y: field(t, y, None))
    truth = scipy.integrate.solve_ivp(
        compiled, (0, 40), start, "DOP853", times, rtol=1e-12, atol=1e-12
    )
    assert_allclose(solution.ys, truth.y.T, atol=1e-7)
    assert solution.stats["num_rejected_steps"] > 0


@slow
@pytest.mark.parametrize("options", [{}, {"solver": "gauss4", "steps": 3}])
def test_a_constant_force_has_second_derivatives_in_its_strength(options):
    def height(x):
        H = hf.Hamiltonian(lambda q, p: p**2 / 2 + x[0] * q)
        return hf.shoot(H, 1.0, x[1], t1=x[2], **options).q[-1]

    x = np.array([9.8, 3.0, 0.5])
    exact = jax.hessian(lambda x: x[1] * x[2] - x[0] * x[2] ** 2 / 2)
    assert_allclose(jax.hessian(height)(x), exact(x), atol=1e-12)
