"""What a path holds beside its states: several events, dense output and counts, and its picture."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import hamflow as hf

SPRING = hf.Hamiltonian(lambda q, p: (q**2 + p**2) / 2, separable=True)
KEPLER = hf.problems.kepler(eccentricity=0.6)


def exact(times):
    return np.array([KEPLER.exact(t) for t in times]).swapaxes(0, 1)


@pytest.mark.slow
def test_a_section_with_a_stop_on_escape_agrees_with_scipy():
    def field(t, state):
        x, y, u, v = state
        return u, v, -x - 2 * x * y, -y - x * x + y * y

    def plane(t, state):
        return state[0]

    def escape(t, state):
        return state[0] ** 2 + state[1] ** 2 - 4

    plane.direction, escape.terminal = 1, True
    start = [0.0, 0.1, 0.6, 0.1]
    options = {"events": [plane, escape], "rtol": 1e-13, "atol": 1e-14}
    expected = scipy.integrate.solve_ivp(field, (1e-9, 500), start, "DOP853", **options)
    events = [
        hf.Event(lambda q, p, t: q[0], direction=1),
        hf.Event(lambda q, p, t: q @ q - 4, terminal=True),
    ]
    H = hf.problems.henon_heiles().H
    path = hf.shoot(H, start[:2], start[2:], t0=1e-9, t1=500, event=events)
    times, states = (x[0][1:] for x in (expected.t_events, expected.y_events))  # less the start
    section, stop = path.events
    assert section.count == len(times) >= 2 and stop.count == 1
    assert_allclose(section.t[: len(times)], times, rtol=0, atol=1e-8)
    assert_allclose(np.c_[section.q, section.p][: len(times)], states, rtol=0, atol=1e-8)
    assert_allclose([stop.t[0], path.t[-1]], expected.t_events[1][0], rtol=0, atol=1e-8)


def test_nothing_counts_after_the_first_terminal_event_even_in_the_same_step():
    def at(time, **options):
        return hf.Event(lambda q, p, t: t - time, **options)

    events = [at(0.7, terminal=True), at(0.55), at(0.6, terminal=True), at(0.65)]
    path = hf.shoot(SPRING, 1.0, 0.0, steps=2, event=events, dense=True)
    assert [int(each.count) for each in path.events] == [0, 1, 1, 0]
    assert_allclose(path.t, [0, 0.5, 0.6])
    assert_allclose(path.at(0.6)[0], path.q[-1])
    with pytest.raises(ValueError, match=r"0\.65 is outside the path, which runs from 0 to 0\.6"):
        path.at([0.3, 0.65])


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "verlet8", "steps": 100},
        pytest.param({}, marks=pytest.mark.slow),
        pytest.param({"solver": "dopri8", "rtol": 1e-8}, marks=pytest.mark.slow),
        pytest.param({"solver": "gauss8", "steps": 60}, marks=pytest.mark.slow),
    ],
)
def test_dense_output_is_within_ten_times_the_error_of_the_steps(options):
    path = hf.shoot(KEPLER.H, KEPLER.q0, KEPLER.p0, t1=-7, dense=True, **options)
    steps = np.unique(path._dense.step_times)
    assert len(steps) == path.stats.steps + 1
    times = np.random.default_rng(0).uniform(-7, 0, 300)
    errors = [np.abs(np.array(path.at(t)) - exact(t)).max() for t in (times, steps)]
    assert errors[0] < 10 * errors[1] < 1e-4


@pytest.mark.slow
def test_a_loss_at_times_that_differ_in_a_batch_has_the_gradient_of_finite_differences():
    def loss(depth, times):
        H = hf.Hamiltonian(lambda q, p: p["a"] ** 2 / 2 - depth * jnp.cos(q["a"]))
        paths = jax.vmap(lambda a: hf.shoot(H, {"a": a}, {"a": 0.0}, t1=5, dense=True))(
            jnp.arange(1.0, 3)
        )
        q, p = jax.vmap(lambda path, t: path.at(t))(paths, times)
        return jnp.sum(q["a"] ** 3 + p["a"])

    times, way = np.random.default_rng(0).uniform(0.1, 4.9, (2, 2, 6))
    in_depth, in_times = jax.jit(jax.grad(loss, (0, 1)))(1.3, times)
    loss, h = jax.jit(loss), 1e-6
    assert_allclose(in_depth, (loss(1.3 + h, times) - loss(1.3 - h, times)) / (2 * h), rtol=1e-7)
    along = (loss(1.3, times + h * way) - loss(1.3, times - h * way)) / (2 * h)
    assert_allclose(np.sum(in_times * way), along, rtol=1e-7)


@pytest.mark.slow
def test_a_long_dense_run_gets_room_and_under_jit_fails_openly():
    def shot(q0):
        return hf.shoot(SPRING, q0, 0.0, t1=40_000, dense=True)

    assert_allclose(shot(1.0).at(39_999.5)[0], np.cos(39_999.5), atol=1e-9)
    short = jax.jit(shot)(1.0)
    assert not short.ok and np.isnan(short.at(39_999.5)[0])
    assert_allclose(short.at(100.0)[0], np.cos(100), atol=1e-12)


@pytest.mark.slow
def test_dense_output_of_a_kernel_and_of_a_constraint():
    H, q0 = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), 1000 + np.eye(2)
    with jax.enable_x64(False):
        q, _ = hf.shoot(H, q0, -np.eye(2), dense=True).at(0.3)
        assert_allclose(q, hf.shoot(H, q0, -np.eye(2), t1=0.3).q[-1], rtol=0, atol=1e-8)
    circle = hf.Hamiltonian(lambda q, p: p @ p / 2, constraint=lambda q: q @ q - 1)
    path = hf.shoot(circle, [1, 0], [0, 1], steps=20, solver="rattle6", dense=True)
    for t in 0.0, 0.5, 0.52:
        force = jax.jacfwd(lambda t: path.at(t)[1])(t)
        assert_allclose(force, [-np.cos(t), -np.sin(t)], atol=1e-7)


def test_the_counts_are_those_of_the_fields_calls():
    calls = []

    def energy(q, p):
        return KEPLER.H.fn(counted(q), p)

    @jax.custom_jvp
    def counted(q):
        return q

    @counted.defjvp
    def _(primals, tangents):
        jax.debug.callback(lambda q: calls.append(1), primals[0])
        return primals[0], tangents[0]

    path = hf.shoot(hf.Hamiltonian(energy), KEPLER.q0, KEPLER.p0, steps=10, solver="rk4", save=3)
    assert_allclose(path.t, [0, 0.5, 1])
    assert tuple(path.stats) == (10, 0, 40) and len(calls) == 40
    rough = hf.shoot(
        KEPLER.H, KEPLER.q0, KEPLER.p0, t1=30, solver="tsit5", rtol=1e-4, max_step=30.0, throw=False
    )
    steps, rejected, evaluations = rough.stats
    assert rejected > 0 and evaluations == 6 * (steps + rejected) + 1
    with pytest.raises(ValueError, match="dense=True"):
        path.at(0.5)
    with pytest.raises(ValueError, match="whole number from 2"):
        hf.shoot(SPRING, 1.0, 0.0, save=1)


def segments(ax):
    lines = [line.get_xydata() for line in ax.lines if line.get_linestyle() != "None"]
    pairs = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    return pairs[np.isfinite(pairs).all(axis=(1, 2))]


@pytest.mark.slow
@pytest.mark.parametrize("periods", [92, 100])  # At 100 the saved states creep along one loop.
def test_no_line_is_drawn_that_the_orbit_does_not_follow(periods):
    shot = KEPLER.H, KEPLER.q0, KEPLER.p0
    sparse = hf.shoot(*shot, t1=2 * np.pi * periods)
    with pytest.warns(hf.HamflowWarning, match="33 times are too few"):
        assert len(segments(hf.plot.orbits(sparse, ax=Figure().add_subplot()))) == 0
    with pytest.warns(hf.HamflowWarning, match="dense=True"):
        ax = hf.plot.path(sparse, momenta=False, ax=Figure().add_subplot())
    (lines,) = (each for each in ax.collections if isinstance(each, LineCollection))
    assert np.isnan(np.diff(lines.get_paths()[0].vertices, axis=0)).all()
    dense = hf.shoot(*shot, t1=2 * np.pi * periods, dense=True)
    middles = segments(hf.plot.orbits(dense, ax=Figure().add_subplot())).mean(axis=1)
    distances = np.linalg.norm(middles, axis=1) + np.linalg.norm(
        middles - np.array([-1.2, 0]), axis=1
    )
    assert len(middles) > 20 * periods
    assert_allclose(distances, 2, atol=0.01)  # from the two foci of the ellipse
