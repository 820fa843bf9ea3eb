"""The solvers that are made for particular systems, on the problems that they are known for."""

import diffrax
import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import hamflow as hf
from hamflow._integration import steps_tried
from hamflow.solvers import (
    Composition,
    GaussLegendre,
    Rattle,
    Splitting,
    VariableSteps,
    WisdomHolman,
)

slow = pytest.mark.slow
KEPLER, SOLAR = hf.problems.kepler(), hf.problems.outer_solar_system()
MASSES = np.array([1.0, 0.1, 0.03])
PLANETS = (
    np.array([[0, 0], [1, 0], [0, 2.5]]),
    MASSES[:, None] * np.array([[0, 0], [0.1, 1], [-0.6, 0]]),
)
PLANE = np.array([0.8, 0.1]), np.array([0.3, 0.9])
SPHERE = np.array([0.6, 0, -0.8]), np.array([0.4, 1, 0.3])


def shot(problem, **options):
    return hf.shoot(problem.H, problem.q0, problem.p0, **{"t1": problem.t1} | options)


def planets(masses):
    def energy(q, p):
        pairs = [(0, 1), (0, 2), (1, 2)]
        pull = sum(masses[i] * masses[j] / jnp.linalg.norm(q[i] - q[j]) for i, j in pairs)
        return jnp.sum(p * p / (2 * masses[:, None])) - pull

    return hf.Hamiltonian(energy)


def quartic(a, separable=False):
    return hf.Hamiltonian(lambda q, p: (p @ p + q @ q) / 2 + a * (q @ q) ** 2, separable=separable)


def parts(a):
    def turn(q, p, h):
        return jnp.cos(h) * q + jnp.sin(h) * p, jnp.cos(h) * p - jnp.sin(h) * q

    return [turn, lambda q, p, h: (q, p - h * 4 * a * (q @ q) * q)]


def ball(a, separable):
    def energy(q, p):
        return p @ p / 2 * (1 if separable else 1 + q[0] ** 2 / 3) + a * q[2]

    return hf.Hamiltonian(energy, separable=separable, constraint=lambda q: q @ q - 1)


# Each makes H, a solver and a start from a parameter that is about 1.
CASES = {
    "newton": lambda a: (quartic(a), GaussLegendre(stages=1, newton=True), PLANE),
    "gauss10": lambda a: (quartic(a), GaussLegendre(stages=5), PLANE),
    "strang": lambda a: (quartic(a), Splitting(parts(a)), PLANE),
    "blanes-moan": lambda a: (quartic(a), Splitting(parts(a), scheme="blanes-moan"), PLANE),
    "strang6": lambda a: (quartic(a), Composition(Splitting(parts(a)), order=6), PLANE),
    "blanes-moan4": lambda a: (quartic(a, True), Splitting(scheme="blanes-moan"), PLANE),
    "wisdom-holman": lambda a: (planets(a * MASSES), WisdomHolman(a * MASSES), PLANETS),
    "wisdom-holman4": lambda a: (
        planets(a * MASSES),
        Composition(WisdomHolman(a * MASSES)),
        PLANETS,
    ),
    "rattle": lambda a: (ball(a, False), Rattle(), SPHERE),
    "rattle4": lambda a: (ball(a, True), Composition(Rattle()), SPHERE),
}


def by_scipy(H, q0, p0, t1):
    """With a constraint's force found from its second derivative in time."""

    @jax.jit
    def slope(y):
        def free(y):
            in_q, in_p = jax.grad(H.fn, (0, 1))(*y.reshape(2, *q0.shape))
            return jnp.stack([in_p, -in_q]).ravel()

        if H.constraint is None:
            return free(y)
        normal = jnp.r_[0, 0, 0, jax.grad(H.constraint)(y[:3])]
        of_rate = jax.grad(lambda y: jax.grad(H.constraint)(y[:3]) @ free(y)[:3])(y)
        return free(y) - normal * (of_rate @ free(y)) / (of_rate @ normal)

    start = np.r_[q0.ravel(), p0.ravel()]
    return solve_ivp(lambda t, y: slope(y), (0, t1), start, "DOP853", rtol=3e-14, atol=1e-15).y[
        :, -1
    ]


def end(H, solver, q, p, **options):
    path = hf.shoot(H, q, p, solver=solver, save="end", throw=False, **options)
    return jnp.r_[path.q[-1].ravel(), path.p[-1].ravel()]


@slow
@pytest.mark.parametrize("name", CASES)
def test_order(name):
    H, solver, start = CASES[name](1.0)
    steps, exact = {2: 64, 4: 24, 6: 12, 10: 6}[solver.order(None)], by_scipy(H, *start, 2.0)
    coarse, fine = (
        np.linalg.norm(end(H, solver, *start, t1=2, steps=n) - exact) for n in (steps, 2 * steps)
    )
    assert np.log2(coarse / fine) == pytest.approx(solver.order(None), rel=0.1)


@slow
@pytest.mark.parametrize("name", CASES)
def test_gradients_and_the_symplectic_defect_of_a_large_step(name):
    q0, p0 = CASES[name](1.0)[2]

    @jax.jit
    def step(x):
        H, solver, _ = CASES[name](x[-1])
        q, p = x[:-2].reshape(2, *q0.shape)
        if H.constraint is not None:
            q = q / jnp.linalg.norm(q)
            p = p - (p @ q) * q
        return jnp.stack([jnp.r_[q.ravel(), p.ravel()], end(H, solver, q, p, t1=x[-2], steps=1)])

    x = np.r_[q0.ravel(), p0.ravel(), 0.3, 1.0]
    before, after = jacobian = jax.jit(jax.jacrev(step))(x)
    differences = [(step(x + dx) - step(x - dx)) / 2e-6 for dx in 1e-6 * np.eye(len(x))]
    assert_allclose(jacobian, np.stack(differences, axis=-1), atol=1e-7)
    J = np.kron([[0, 1], [-1, 0]], np.eye(q0.size))
    forms = [M[:, :-2].T @ J @ M[:, :-2] for M in (before, after)]
    assert np.abs(after - before).max() > 0.1 and np.abs(forms[1] - forms[0]).max() < 1e-12


@slow
@pytest.mark.parametrize("name", ["newton", "blanes-moan", "wisdom-holman4", "rattle"])
def test_float32_under_vmap(name):
    H, solver, (q, p) = CASES[name](1.0)
    speeds = np.float32([p, 0 * p + p / 2])
    found = jax.vmap(lambda p: end(H, solver, np.float32(q), p, t1=0.5, steps=100))(speeds)
    assert found.dtype == "float32"
    assert_allclose(found[1], by_scipy(H, q, p / 2, 0.5), atol=2e-4)


@slow
def test_the_reversible_adjoint_follows_the_solvers_own_parameters():
    def measure(a, adjoint):
        H, solver, start = CASES["wisdom-holman"](a)
        return end(H, solver, *start, steps=5, adjoint=adjoint)[2]

    found, expected = (jax.grad(measure)(1.0, each) for each in ("reversible", "checkpoint"))
    assert_allclose(found, expected, rtol=1e-10)


@slow
def test_the_classic_problems_meet_their_published_figures():
    stars = hf.problems.pleiades()
    path = shot(stars, rtol=1e-13, save="end")
    assert_allclose((path.q[-1], path.p[-1]), stars.reference, atol=1e-10, rtol=0)
    path = shot(hf.problems.figure_eight(), rtol=1e-12, save="end")
    assert_allclose((path.q[-1], path.p[-1]), (path.q[0], path.p[0]), atol=1e-8, rtol=0)
    ring = hf.problems.toda()
    path = shot(ring, t1=5000, steps=100_000, solver="verlet8", save="end")
    eigenvalues = jax.vmap(ring.invariants["Lax eigenvalues"])(path.q, path.p)
    assert_allclose(eigenvalues[1], eigenvalues[0], atol=1e-8, rtol=0)
    path = shot(SOLAR, steps=1200, solver=SOLAR.solvers["wisdom-holman8"], save="end")
    assert_allclose(path.q[-1], SOLAR.reference[0], atol=1e-8, rtol=0)


@slow
def test_wisdom_holman_gains_on_leapfrog_by_the_planets_smallness():
    drifts = [
        shot(SOLAR, steps=2000, solver=s).drift
        for s in (SOLAR.solvers["wisdom-holman"], "leapfrog")
    ]
    assert drifts[0] < drifts[1] / 300


@slow
def test_one_kepler_step_is_exact_on_any_conic_for_any_time():
    step = jax.jit(
        lambda p, t: end(KEPLER.H, WisdomHolman([1, 1]), np.r_[1.0, 0], p, t1=t, steps=1)
    )

    @hypothesis.given(st.floats(-3, 3), st.floats(0.4, 3), st.floats(-30, 30))
    @hypothesis.example(0.0, 2**0.5, 30.0)
    @hypothesis.example(-3.0, 30.0, 1e4)
    def check(outward, across, t):
        p = np.array([outward, across])
        exact = solve_ivp(pull, (0, t), [1, 0, *p], "DOP853", rtol=1e-13, atol=1e-14).y[:, -1]
        assert_allclose(step(p, t), exact, atol=1e-7, rtol=1e-9)

    def pull(t, y):
        return np.r_[y[2:], -y[:2] / np.hypot(*y[:2]) ** 3]

    check()


@slow
def test_wisdom_holman_takes_a_force_that_changes_with_time():
    H = hf.Hamiltonian(
        lambda q, p, t: KEPLER.H.fn(q, p) + q[0] * jnp.sin(t) / 50, time_dependent=True
    )
    solver = Composition(WisdomHolman([1, 1]), order=6)
    path = hf.shoot(H, *PLANE, t0=1, t1=3, steps=40, solver=solver)
    assert_allclose(path.q[-1], hf.shoot(H, *PLANE, t0=1, t1=3, rtol=1e-12).q[-1], atol=1e-9)
    assert path.drift < 1e-9


@slow
def test_implicit_midpoint_takes_long_steps_on_the_stiff_chain():
    chain = hf.problems.fput()
    path = shot(chain, t1=200, steps=1000, solver="implicit-midpoint", throw=False)  # hω = 10
    assert path.ok and path.drift < 0.05
    middle = (path.q[1:] + path.q[:-1]) / 2, (path.p[1:] + path.p[:-1]) / 2
    force = -jax.vmap(jax.grad(chain.H.fn))(*middle)
    assert_allclose(np.diff(path.p, axis=0), 0.2 * force, atol=1e-12)
    assert not shot(chain, steps=25, solver=GaussLegendre(stages=1, newton=False), throw=False).ok


@slow
@pytest.mark.parametrize(("size", "unit"), [(3, 1.0), (3, 1e-9), (100, 1.0)])
def test_stiff_steps_and_their_gradients_are_cayleys_transform(size, unit):
    stiffness = 600 * (2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1))
    H = hf.Hamiltonian(lambda q, p: (p @ p / unit**2 + unit**2 * q @ stiffness @ q) / 2)
    A = 0.1 * np.block([[0 * stiffness, np.eye(size)], [-stiffness, 0 * stiffness]])
    M = np.linalg.matrix_power(np.linalg.solve(np.eye(2 * size) - A, np.eye(2 * size) + A), 5)
    q0 = np.random.default_rng(0).normal(size=size)

    def first(q):
        return unit * end(H, "implicit-midpoint", q / unit, 0 * q, steps=5)[0]

    value, gradient = jax.value_and_grad(first)(q0)
    assert_allclose(value, M[0, :size] @ q0, atol=1e-11)
    assert_allclose(gradient, M[0, :size], atol=1e-10)


@slow
@pytest.mark.parametrize("stages", [6, 16])
def test_gauss_with_many_stages_is_pades_approximant(stages):
    z, k = 1.5j * stages, np.arange(stages + 1)
    weights = scipy.special.comb(stages, k) / scipy.special.perm(2 * stages, k)
    expected = (weights @ (-z) ** k / (weights @ z**k)) ** 3
    found = end(
        quartic(0), GaussLegendre(stages=stages), np.ones(1), np.zeros(1), t1=4.5 * stages, steps=3
    )
    assert_allclose(found, [expected.real, expected.imag], atol=1e-11)


@slow
def test_variable_steps_keep_a_comets_energy_at_a_fraction_of_the_cost():
    comet, t1 = hf.problems.kepler(eccentricity=0.99), 2000 * np.pi
    # Its error peaks at the nearest points, so those are where it is read.
    nearest = hf.Event(lambda q, p, t: q @ p, most=2001)
    solver = comet.solvers["verlet8-variable"]
    path = shot(comet, t1=t1, solver=solver, rtol=1e-6, event=nearest, save="end")
    count = int(path.events.count)
    errors = np.abs(jax.vmap(comet.H.fn)(path.events.q, path.events.p)[:count] + 0.5)
    assert count >= 1999 and errors[-200:].max() < 2 * errors[:200].max() < 1e-5
    fixed = shot(
        comet, t1=t1, solver="verlet8", steps=10 * int(steps_tried(path)), save="end", throw=False
    )
    assert not fixed.drift < 1000 * errors.max()


@slow
def test_variable_steps_have_their_order_and_gradients_and_work_in_diffrax():
    solver = VariableSteps("verlet4", lambda q, p: (q @ q) ** 0.75)

    @jax.jit
    def final(y, rtol):
        return end(KEPLER.H, solver, y[:2], y[2:], t1=5.0, rtol=rtol)

    y, exact = np.r_[KEPLER.q0, KEPLER.p0], np.concatenate(KEPLER.exact(5.0))
    coarse, fine = (np.linalg.norm(final(y, share**4) - exact) for share in (0.1, 0.05))
    assert np.log2(coarse / fine) == pytest.approx(4, abs=0.2)
    M = jax.jacrev(final)(y, 1e-4)
    differences = [(final(y + dy, 1e-4) - final(y - dy, 1e-4)) / 2e-6 for dy in 1e-6 * np.eye(4)]
    assert_allclose(M, np.transpose(differences), rtol=1e-6, atol=1e-7)
    # It is not symplectic, but its defect falls with its error.
    J = np.kron([[0, 1], [-1, 0]], np.eye(2))
    defects = [np.abs(M.T @ J @ M - J).max() for M in (M, jax.jacrev(final)(y, 0.05**4))]
    assert np.log2(defects[0] / defects[1]) > 3.5
    term = diffrax.ODETerm(lambda t, y, args: (y[1], -y[0] / (y[0] @ y[0]) ** 1.5))
    controller = solver.controller(1e-4)
    for t1 in 5.0, -5.0:
        found = diffrax.diffeqsolve(
            term, solver, 0, t1, None, (y[:2], y[2:]), stepsize_controller=controller
        )
        assert_allclose(np.ravel(found.ys), np.concatenate(KEPLER.exact(t1)), atol=3 * coarse)


@slow
def test_rattle_holds_a_spherical_pendulum_with_bounded_energy():
    path = hf.shoot(ball(1.0, True), *SPHERE, t1=1000, steps=20_000, solver="rattle")
    assert np.abs(np.sum(path.q**2, axis=1) - 1).max() < 1e-12
    assert np.abs(np.sum(path.q * path.p, axis=1)).max() < 1e-12
    errors = np.abs(path.hamiltonian - path.hamiltonian[0])
    assert errors[-2000:].max() < 1.1 * errors[:2000].max() < 1e-3


@slow
@pytest.mark.parametrize(("length", "mass", "angle"), [(1e-6, 1e-20, 1.0), (1e6, 1e9, 0.0)])
def test_rattle_takes_two_rods_in_any_units_even_at_rest(length, mass, angle):
    def rods(q):
        return [q[0] @ q[0] - length**2, jnp.linalg.norm(q[1] - q[0]) / length - 1]

    def energy(q, p):
        return jnp.sum(p * p) / (2 * mass) + mass * length * jnp.sum(q[:, 1])

    q0 = length * np.outer([1, 2], [np.sin(angle), -np.cos(angle)])
    path = hf.shoot(
        hf.Hamiltonian(energy, constraint=rods),
        q0,
        0 * q0,
        steps=50,
        solver="rattle4",
        save=[0.333],
    )
    angles = hf.shoot(hf.problems.double_pendulum().H, [angle] * 2, [0, 0], save=[0.333]).q
    expected = np.cumsum(np.stack([np.sin(angles), -np.cos(angles)], axis=-1), axis=1)
    assert_allclose(path.q / length, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: Splitting(parts(1)[0]), {}, "must be a list of functions"),
        (lambda: Splitting([lambda q, p: (q, p)]), {}, r"must take \(q, p, h\)"),
        (lambda: Splitting([lambda q, p, h: q]), {}, r"must return \(q, p\)"),
        (lambda: Splitting(parts(0.9)), {}, "parts that add up to H"),
        (lambda: Splitting(parts(1)), {"adjoint": diffrax.DirectAdjoint()}, "needs adjoint="),
        (lambda: "blanes-moan4", {}, "separable=True"),
        (lambda: WisdomHolman([1, -1]), {}, "positive numbers"),
        (lambda: WisdomHolman([1, 1, 1]), {}, "one array of 3 rows"),
        pytest.param(lambda: WisdomHolman([1, 2]), {}, "masses of WisdomHolman", marks=slow),
        (lambda: VariableSteps("rk4", jnp.dot), {}, "need a symmetric solver"),
        (lambda: VariableSteps("leapfrog", lambda q: 1), {}, r"must take \(q, p\)"),
        (lambda: VariableSteps("leapfrog", jnp.dot), {}, "chooses its own steps"),
        (lambda: GaussLegendre(stages=0), {}, "whole number from 1"),
    ],
)
def test_a_solver_that_does_not_suit_is_refused(make, options, message):
    with pytest.raises(ValueError, match=message):
        hf.shoot(quartic(1), *PLANE, t1=0.1, steps=2, solver=make(), **options)


@slow
def test_a_time_scale_that_is_not_positive_is_named():
    with pytest.raises(hf.SolveError, match="time scale"):
        hf.shoot(quartic(1), *PLANE, solver=VariableSteps("gauss4", lambda q, p: -q @ q))
