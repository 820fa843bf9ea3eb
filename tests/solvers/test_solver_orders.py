import diffrax
import numpy as np
import pytest
from solver_problems import (
    ECCENTRIC_ORBIT,
    driven,
    exact,
    flat,
    for_separable,
    kepler,
    quick_jit,
    slow_except,
    solve,
)

from hamflow.solvers import (
    Composition,
    GaussLegendre,
    StormerVerlet,
    SymplecticEuler,
    is_symmetric,
    resolve,
)

START = (np.array(0.6), np.array(-0.9), np.array(0.2))
T0, T1 = 0.25, 2.25
FLOOR = 1e-12

NAMED = [
    *("rk4", "symplectic-euler", "symplectic-euler-adjoint", "stormer-verlet", "verlet4"),
    *("gauss2", "gauss4", "gauss6", "gauss8", "tao", "tao4", "tao6", "tao8"),
    *("projection", "projection4", "projection6", "projection8"),
]
SOLVERS = {name: resolve(name) for name in NAMED} | {
    "gauss4-to-6": Composition(GaussLegendre(), order=6),
    "nested": Composition(Composition(StormerVerlet(), scheme="triple-jump"), order=6),
}
SOLVER_CASES = slow_except(
    SOLVERS, "rk4", "symplectic-euler", "verlet4", "gauss8", "tao4", "projection4"
)
SCHEMES = [
    *(("triple-jump", order) for order in (4, 6, 8)),
    *(("suzuki", order) for order in (4, 6, 8)),
    ("yoshida", 6),
    *((name, order) for name in ("kahan-li", "sofroniou-spaletta") for order in (6, 8)),
]


@pytest.fixture(scope="module")
def end():
    return exact(driven, START, T1, T0)


def measured_order(solver, end):
    """The slope over the finest doubling of the steps that stays clear of the reference's error."""
    errors = {}
    for steps in (3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512):
        error = np.linalg.norm(flat(solve(solver, driven, START, T0, T1, steps)) - end)
        if error < FLOOR:
            break
        errors[steps] = error
    finest = max(errors)
    return np.log2(errors[finest // 2] / errors[finest])


@pytest.mark.parametrize("name", SOLVER_CASES)
def test_order_on_a_driven_non_separable_problem_with_a_carried_point(name, end):
    solver = SOLVERS[name]
    assert measured_order(solver, end) == pytest.approx(solver.order(None), abs=0.3)


@pytest.mark.parametrize("name", SOLVER_CASES)
def test_backward_time(name, end):
    solver = SOLVERS[name]
    back = solve(solver, driven, tuple(map(np.array, end)), T1, T0, 512)
    tolerance = 20 * ((T1 - T0) / 512) ** min(solver.order(None), 4)
    np.testing.assert_allclose(flat(back), flat(START), rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", SOLVER_CASES)
def test_symmetric_solvers_and_no_others_retrace_their_steps(name):
    solver = SOLVERS[name]
    steps = 32 if solver.order(None) == 1 else 16  # coarse, but not so that the way back diverges
    there = solve(solver, driven, START, T0, T1, steps)
    miss = np.abs(flat(solve(solver, driven, there, T1, T0, steps)) - flat(START)).max()
    assert miss < 1e-14 if is_symmetric(solver) else miss > 1e-11


def test_each_symplectic_euler_undoes_the_other():
    there = solve(SymplecticEuler(implicit="p"), driven, START, T0, T1, 32)
    back = solve(SymplecticEuler(implicit="q"), driven, there, T1, T0, 32)
    np.testing.assert_allclose(flat(back), flat(START), rtol=0, atol=1e-14)


@pytest.mark.parametrize(("scheme", "order"), slow_except(SCHEMES, ("sofroniou-spaletta", 8)))
def test_order_of_each_scheme(scheme, order, end):
    solver = Composition(StormerVerlet(), order=order, scheme=scheme)
    assert measured_order(solver, end) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize(("scheme", "order"), SCHEMES)
def test_each_scheme_meets_its_order_conditions(scheme, order):
    """The conditions for symmetric compositions of a symmetric method of order 2."""
    g = np.array(Composition(StormerVerlet(), order=order, scheme=scheme).coefficients)

    def before(x):
        return np.cumsum(x) - x / 2

    t = before(g)
    conditions = {
        4: [g**3],
        6: [g**5, g**3 * t**2],
        8: [g**7, g**5 * t**2, g**3 * t * before(g**3), g**3 * t**4],
    }
    assert g.sum() == pytest.approx(1, abs=1e-14)
    np.testing.assert_array_equal(g, g[::-1])
    for level in range(4, order + 1, 2):
        for terms in conditions[level]:
            assert abs(terms.sum()) < 1e-14 * np.abs(terms).sum()


@pytest.mark.parametrize(
    "name", slow_except(["symplectic-euler", "symplectic-euler-adjoint", "verlet4"], "verlet4")
)
def test_separable_versions_take_the_same_steps(name):
    solver = resolve(name)
    general, explicit = (
        flat(solve(each, kepler, ECCENTRIC_ORBIT, 0.0, 1.0, 32))
        for each in (solver, for_separable(solver))
    )
    np.testing.assert_allclose(explicit, general, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("name", "local_order"),
    slow_except(
        [
            ("rk4", 4),
            ("projection4", 4),
            ("gauss2", 3),
            ("gauss4", 4),
            ("gauss6", 5),
            ("gauss8", 6),
        ],
        ("gauss4", 4),
        ("gauss8", 6),
    ),
)
def test_order_of_dense_output_within_one_step(name, local_order):
    solver, term = SOLVERS[name], diffrax.ODETerm(driven)

    @quick_jit
    def inside(h, t):
        state = solver.init(term, T0, T0 + h, START, None)
        info = solver.step(term, T0, T0 + h, START, None, state, False)[2]
        return solver.interpolation_cls(t0=T0, t1=T0 + h, **info).evaluate(t)

    def error(h):
        """The largest error in the step. At a single place it can be as small as round-off."""
        times = T0 + h * np.linspace(0.1, 0.9, 5)
        return max(np.linalg.norm(flat(inside(h, t)) - exact(driven, START, t, T0)) for t in times)

    coarse, fine = error(1 / 16), error(1 / 32)
    assert np.log2(coarse / fine) == pytest.approx(local_order, abs=0.3)


@pytest.mark.parametrize("name", slow_except(["rk4", "verlet4", "gauss8"], "verlet4"))
def test_plain_diffeqsolve_backward_to_times_between_steps(name, end):
    term, saveat = diffrax.ODETerm(driven), diffrax.SaveAt(ts=[1.2345, T0])
    ys = quick_jit(
        lambda y: (
            diffrax.diffeqsolve(
                term, SOLVERS[name], T1, T0, -0.004, y, saveat=saveat, throw=False
            ).ys
        )
    )(tuple(end))
    expected = np.column_stack([exact(driven, START, 1.2345, T0), START])
    np.testing.assert_allclose(ys, expected, rtol=0, atol=1e-8)
