"""The test problems, and the study of integrators."""

import diffrax
import jax.numpy as jnp
import numpy as np
import pytest

import hamflow as hf
from hamflow.problems import NAMES

QUICK = ("kepler", "peakons", "linear")


def test_every_problem_has_a_name():
    functions = {name.replace("_", "-") for name in hf.problems.__all__ if name.islower()}
    assert functions <= set(NAMES)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in NAMES],
)
def test_each_problem_follows_its_solution_and_keeps_its_invariants(name):
    problem = NAMES[name]()
    times = np.linspace(0, problem.t1, 31)
    path = hf.shoot(problem.H, problem.q0, problem.p0, t1=problem.t1, rtol=1e-14, save=times)
    assert problem.name == name and path.drift < 1e-10
    assert np.abs(path.q - problem.q0[None]).max() > 0.3
    if problem.reference is not None:
        np.testing.assert_allclose((path.q[-1], path.p[-1]), problem.reference, atol=1e-6)
    for k in (0, 10, 30):
        if problem.exact is not None:
            np.testing.assert_allclose(
                (path.q[k], path.p[k]), problem.exact(float(path.t[k])), atol=1e-9
            )
        for invariant in problem.invariants.values():
            np.testing.assert_allclose(
                invariant(path.q[k], path.p[k]), invariant(problem.q0, problem.p0), atol=1e-10
            )


def test_the_double_pendulum_has_the_energy_of_two_masses_on_rods():
    angles, rates = np.array([0.7, -1.9]), np.array([0.4, 1.3])
    coupling = np.cos(angles[0] - angles[1])
    velocities = np.cumsum(rates[:, None] * np.c_[np.cos(angles), np.sin(angles)], axis=0)
    expected = np.sum(velocities**2) / 2 + np.sum(np.cumsum(1 - np.cos(angles)))
    momenta = np.array([[2, coupling], [coupling, 1]]) @ rates
    assert hf.problems.double_pendulum().H(angles, momenta) == pytest.approx(expected)


class Broken(diffrax.Heun):
    def step(self, *args):
        raise RuntimeError("out of order")


@pytest.fixture(scope="module")
def problem():
    H = hf.Hamiltonian(lambda q, p: jnp.sum((1 + q**2) * (1 + p**2)) / 2)
    return hf.problems.Problem(H, [1.0], [0.5], t1=4, long_time=400)


@pytest.fixture(scope="module")
def study(problem):
    solvers = [Broken(), "rk4", hf.solvers.GaussLegendre(stages=3), "tsit5-adaptive"]
    return hf.studies.integrators(problem, solvers=solvers, seconds=60)


@pytest.mark.slow
def test_the_study_tells_symplectic_solvers_from_others(study):
    _, rk4, gauss, adaptive = study.summary
    assert rk4["measured_order"] == pytest.approx(4, abs=0.3)
    assert gauss["measured_order"] == pytest.approx(6, abs=0.3)
    assert gauss["symplectic_defect"] < 1e-12 < 1e-5 < rk4["symplectic_defect"]
    assert gauss["reversibility"] < 1e-12 < 1e-5 < rk4["reversibility"]
    assert gauss["energy_growth"] < 2 < 5 < rk4["energy_growth"]
    assert adaptive["status"] == "ok" and adaptive["symplectic_defect"] is None


@pytest.mark.slow
def test_failures_are_marked_rows(study):
    assert study.summary[0]["status"] == study.rows[0]["status"] == "failed: out of order"
    gauss = [row for row in study.rows if row["solver"] == "GaussLegendre"]
    assert {row["status"] for row in gauss} == {"ok"}  # the ladder starts at a stable step
    assert gauss[0]["error"] > 1e-4 and gauss[-1]["error"] < 1e-11


@pytest.mark.slow
def test_a_run_that_diverges_is_marked_and_the_ladder_goes_on(problem, monkeypatch):
    start = "hamflow.studies._integrators._methods.FixedSteps._fewest_stable_steps"
    monkeypatch.setattr(start, lambda self, budget: (1, 0.0))
    solvers = [hf.solvers.GaussLegendre(stages=3)]
    first, *_, last = hf.studies.integrators(problem, solvers=solvers, seconds=60).rows
    assert "diverged" in first["status"] and first["error"] is None
    assert last["error"] < 1e-11


def test_the_cheapest_run_is_accurate_and_none_is_cheaper(study):
    best = study.cheapest(1e-8, cost="evaluations")
    others = [
        r for r in study.rows if r["status"] == "ok" and r["evaluations"] < best["evaluations"]
    ]
    assert best["error"] <= 1e-8 < min(row["error"] for row in others)
    assert study.cheapest(1e-8, symplectic=True)["solver"] == "GaussLegendre"
    assert study.cheapest(1e-18) is None
    assert all(
        r["evaluations"] == 4 * r["steps"]
        for r in study.rows
        if r["solver"] == "rk4" and r["error"]
    )


def test_unknown_names_and_flows_that_blow_up():
    with pytest.raises(ValueError, match="henon-heiles"):
        hf.studies.integrators("sun")
    with pytest.raises(ValueError, match="gauss4"):
        hf.studies.integrators(solvers="rk45")
    with pytest.raises(hf.SolveError, match="stops at t = 1 of 2"):
        hf.studies.integrators(
            hf.problems.Problem(hf.Hamiltonian(lambda q, p: p * q**2), 1, 1, t1=2)
        )
