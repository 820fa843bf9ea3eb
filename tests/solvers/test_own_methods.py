"""Methods that a user enters: by coefficients, by a tableau, or as a diffrax solver."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow.solvers import Composition, RungeKutta, Splitting

XI, LAMBDA, CHI = 0.1786178958448091, -0.2123418310626054, -0.06626458266981849
PEFRL = [XI, CHI, 1 - 2 * (CHI + XI), CHI, XI], [0.5 - LAMBDA, LAMBDA, LAMBDA, 0.5 - LAMBDA]
RUTH = [7 / 24, 3 / 4, -1 / 24], [2 / 3, -2 / 3, 1]
R = 6**0.5
RADAU = [
    [(88 - 7 * R) / 360, (296 - 169 * R) / 1800, (-2 + 3 * R) / 225],
    [(296 + 169 * R) / 1800, (88 + 7 * R) / 360, (-2 - 3 * R) / 225],
    [(16 - R) / 36, (16 + R) / 36, 1 / 9],
]
IIIA = [[0, 0, 0], [5 / 24, 1 / 3, -1 / 24], [1 / 6, 2 / 3, 1 / 6]]
IIIB = [[1 / 6, -1 / 6, 0], [1 / 6, 1 / 3, 0], [1 / 6, 5 / 6, 0]]
THREE_EIGHTHS = (
    [[0, 0, 0, 0], [1 / 3, 0, 0, 0], [-1 / 3, 1, 0, 0], [1, -1, 1, 0]],
    [1 / 8, 3 / 8, 3 / 8, 1 / 8],
)
KEPLER = hf.problems.kepler(eccentricity=0.3)


class Leapfrog(diffrax.AbstractSolver):
    """As diffrax's manual shows a solver to be written."""

    term_structure = diffrax.ODETerm
    interpolation_cls = diffrax.LocalLinearInterpolation
    symmetric = True

    def order(self, terms):
        return 2

    def init(self, terms, t0, t1, y0, args):
        return None

    def func(self, terms, t0, y0, args):
        return terms.vf(t0, y0, args)

    def step(self, terms, t0, t1, y0, args, solver_state, made_jump):
        (q, p), h = y0, t1 - t0
        p += h / 2 * terms.vf(t0, (q, p), args)[1]
        q += h * terms.vf(t0, (q, p), args)[0]
        p += h / 2 * terms.vf(t1, (q, p), args)[1]
        return (q, p), None, {"y0": y0, "y1": (q, p)}, None, diffrax.RESULTS.successful


METHODS = {  # each with its order, and whether it is symplectic and symmetric
    "pefrl": (Splitting(scheme=PEFRL), 4, True, True),
    "ruth": (Splitting(scheme=RUTH), 3, True, False),
    "kick first": (Splitting(scheme=([0, 1], [0.5, 0.5])), 2, True, True),
    "euler": (Splitting(scheme=([1], [1])), 1, True, False),
    "radau": (RungeKutta(RADAU, RADAU[-1]), 5, False, False),
    "lobatto": (RungeKutta(IIIA, IIIA[-1], a_p=IIIB, b_p=IIIA[-1]), 4, True, True),
    "lobatto A": (RungeKutta(IIIA, IIIA[-1]), 4, False, True),
    "three eighths": (RungeKutta(*THREE_EIGHTHS), 4, False, False),
}


@pytest.mark.parametrize("name", METHODS)
def test_the_coefficients_tell_the_order_and_the_geometry(name):
    solver, *known = METHODS[name]
    assert [solver.order(None), solver.symplectic, solver.symmetric] == known


def test_the_order_of_published_tableaus():
    for solver, order in (diffrax.Tsit5(), 5), (diffrax.Dopri8(), 8):
        b = solver.tableau.b_sol
        a = [np.pad(row, (0, len(b) - len(row))) for row in ([], *solver.tableau.a_lower)]
        assert RungeKutta(a, b).order(None) == order


@pytest.mark.slow
def test_the_study_finds_each_methods_order_and_geometry():
    methods = {name: METHODS[name] for name in ("pefrl", "radau", "lobatto", "lobatto A")} | {
        "own": (Leapfrog(), 2, True, True),
        "own, composed": (Composition(Leapfrog(), order=4), 4, True, True),
        "pefrl, composed": (Composition(METHODS["pefrl"][0], order=6), 6, True, True),
        "kvaerno": (diffrax.Kvaerno5(), 5, False, False),
    }
    solvers = {name: entry[0] for name, entry in methods.items()}
    for row in hf.studies.integrators(KEPLER, solvers=solvers, long_time=10).summary:
        _, order, symplectic, symmetric = methods[row["solver"]]
        assert row["measured_order"] == pytest.approx(order, abs=0.35), row
        assert (row["symplectic"], row["symmetric"]) == (symplectic, symmetric), row
        assert (row["symplectic_defect"] < 1e-11) == symplectic, row
        assert (row["reversibility"] < 1e-11) == symmetric, row


def test_a_scheme_takes_its_flows_in_the_stated_order():
    def drift(q, p, h):
        return q + h * p, p

    def kick(q, p, h):
        return q, p - h * jnp.sin(q)

    q, p = 1.0, 0.3
    for a, b in zip(*RUTH, strict=True):
        q, p = kick(*drift(q, p, a / 2), b / 2)
    H = hf.Hamiltonian(lambda q, p: p**2 / 2 - jnp.cos(q), separable=True)
    for flows in [drift, kick], None:
        path = hf.shoot(
            H, 1.0, 0.3, t1=0.5, steps=1, solver=Splitting(flows, scheme=RUTH), throw=False
        )
        assert_allclose([path.q[-1], path.p[-1]], [q, p], rtol=1e-14)


def test_an_explicit_tableau_takes_the_steps_of_its_formula():
    classic = RungeKutta(np.diag([0.5, 0.5, 1], -1), [1 / 6, 1 / 3, 1 / 3, 1 / 6])
    driven = hf.problems.driven_pendulum()
    ours, known = (
        hf.shoot(driven.H, driven.q0, driven.p0, steps=8, solver=s) for s in (classic, "rk4")
    )
    assert_allclose(ours.q, known.q, rtol=1e-13)
    assert ours.stats.evaluations == 32


@pytest.mark.slow
def test_an_implicit_tableau_has_gradients_and_takes_stiff_steps():
    def end(stiffness):
        H = hf.Hamiltonian(lambda q, p: (p**2 + stiffness * q**2) / 2)
        return hf.shoot(H, 1.0, 0.0, steps=20, solver=METHODS["radau"][0], throw=False).q[-1]

    assert_allclose(jax.grad(end)(1.0), -np.sin(1) / 2, rtol=1e-8)
    assert abs(end(1e6)) < 1e-9  # Radau IIA damps what its steps cannot follow.


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"dense": True}, {"save": [-0.25, -1.1]}])
def test_a_solver_of_ones_own_sees_q_and_p_and_the_true_step(options):
    shot = KEPLER.H, KEPLER.q0, KEPLER.p0
    own = hf.shoot(*shot, t1=-3, steps=300, solver=Leapfrog(), **options)
    known = hf.shoot(*shot, t1=-3, steps=300, solver=METHODS["kick first"][0], **options)
    assert_allclose(own.q, known.q, atol=1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RungeKutta(IIIA, [0.5, 0.5]), r"must have the shape \(2, 2\), not \(3, 3\)"),
        (lambda: RungeKutta([[0], [1, 0]], [0.5, 0.5]), "zeros written out"),
        (lambda: RungeKutta(IIIA, [1, 4, 1]), "must sum to 1"),
        (lambda: RungeKutta(IIIA, IIIA[-1], a_p=[[1]], b_p=[1]), "a_p has 1"),
        (lambda: Splitting(scheme=([1], [0.5, 0.5])), "put a 0 at the start"),
        (lambda: Splitting(scheme=[0.2, 0.3, 0.5]), "two lists"),
        (lambda: Composition(METHODS["radau"][0], order=6), "Only a symmetric"),
    ],
)
def test_bad_coefficients_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.slow
def test_the_verdicts_hold_on_256_sites_of_sine_gordon():
    dx = 40 / 256
    H = hf.Hamiltonian(
        lambda q, p: jnp.sum(p * p / 2 + (jnp.roll(q, 1) - q) ** 2 / (2 * dx**2) + 1 - jnp.cos(q)),
        separable=True,
    )
    breather = 4 * np.arctan(1 / np.cosh((np.arange(256) - 128) * dx / 2**0.5))
    problem = hf.problems.Problem(H, breather, np.zeros(256), t1=10.0, long_time=10.0)
    study = hf.studies.integrators(problem, solvers=["gauss4", "verlet4", "rk4"], seconds=0)
    assert all(row["status"] == "ok" for row in study.rows)  # Even the first step is stable.
    assert not any("energy lost" in row["status"] for row in study.summary)
    defects = [row["symplectic_defect"] for row in study.summary]
    assert max(defects[:2]) < 1e-13 and defects[2] > 1e-4
