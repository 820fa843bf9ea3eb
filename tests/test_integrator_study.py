"""The study of integrators on users' own problems: its scales, its long run and its outputs."""

import dataclasses
import re

import diffrax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from matplotlib.figure import Figure

import hamflow as hf
from hamflow.problems import Problem
from hamflow.studies import IntegratorStudy, integrators

AMPLE = 60  # seconds, which none of these runs needs
SPRING = hf.Hamiltonian(lambda q, p: (q @ q + p @ p) / 2, separable=True)


def spring(**options):
    def exact(t):
        return [np.cos(t)], [-np.sin(t)]

    return Problem(SPRING, [1.0], [0.0], **{"t1": 4.0, "exact": exact} | options)


@pytest.mark.slow
def test_defects_on_the_solar_system_are_round_off_for_symplectic_methods_alone():
    solvers = ["stormer-verlet", "wisdom-holman", "rk4"]
    verlet, planets, rk4 = integrators("outer-solar-system", solvers=solvers, seconds=0).summary
    for key in "symplectic_defect", "reversibility":
        assert max(verlet[key], planets[key]) < 1e-14 < 1e-7 < rk4[key]
    assert 10 < rk4["long_step"] < 4333 / 20  # Jupiter's period is 4,333 days


@pytest.mark.slow
def test_the_defect_is_that_of_the_stability_function_in_any_units():
    """RK4 multiplies a spring's areas by |R(ih)|² = 1 − h⁶/72 + h⁸/576."""
    mass, length = 1e-20, 1e9
    H = hf.Hamiltonian(lambda q, p: (p @ p / mass + mass * q @ q) / 2)
    (row,) = integrators(Problem(H, [length], [0.0], t1=8.0), solvers="rk4", seconds=0).summary
    h = row["defect_step"]
    assert 0.1 < h <= 2 and row["reference_error"] < 1e-11 * length
    assert row["symplectic_defect"] == pytest.approx(h**6 / 72 - h**8 / 576, rel=1e-6)


@pytest.mark.slow
def test_the_long_run_takes_the_step_given_and_a_lost_energy_is_marked(monkeypatch):
    """Euler's method multiplies a spring's energy by 1 + h² in each step."""
    monkeypatch.setattr("hamflow.studies._integrators._methods.STEP_COUNTS", [10, 1000])
    problem = spring(long_step=0.5, long_time=7)
    study = integrators(problem, solvers="euler", seconds=AMPLE, long_step=0.25, long_time=1)
    (row,), (curve,) = study.summary, study.energy
    steps = np.arange(1, 5)
    assert row["long_step"] == 0.25 and curve["t"] == list(0.25 * steps)
    np.testing.assert_allclose(curve["error"], (1 + 0.25**2) ** steps - 1)
    assert row["status"] == "energy lost: off by over 10% at t = 0.5"
    coarse, fine = study.rows
    assert coarse["status"].startswith("energy lost") and fine["status"] == "ok"


@pytest.mark.slow
def test_a_run_without_the_time_to_end_is_marked():
    problem = spring(t1=0.1, long_time=1000)
    study = integrators(problem, solvers=["stormer-verlet", "tsit5-adaptive"], seconds=0)
    for row in study.summary:
        assert "cut short" in row["status"] and (row["long_time"] or 0) < 1000


@pytest.mark.slow
def test_a_driven_pytree_is_measured_against_its_closed_form():
    def H(q, p, t):
        return (p["x"] ** 2 + q["x"] ** 2 + p["y"] @ p["y"]) / 2 - q["x"] * jnp.cos(2 * t)

    def exact(t):
        q = {"x": (np.cos(t) - np.cos(2 * t)) / 3, "y": [t, 0]}
        return q, {"x": (2 * np.sin(2 * t) - np.sin(t)) / 3, "y": [1, 0]}

    driven = hf.Hamiltonian(H, separable=True, time_dependent=True)
    invariants = {"push": lambda q, p: p["y"]}
    problem = Problem(driven, *exact(0.0), t1=3.0, exact=exact, invariants=invariants, long_time=9)
    problems = [problem, dataclasses.replace(problem, exact=None, name="unsolved")]
    study = integrators(problems[0], solvers=["verlet4", "tsit5-adaptive"], seconds=AMPLE)
    verlet, adaptive = study.summary
    assert verlet["status"] == adaptive["status"] == "ok"
    assert verlet["measured_order"] == pytest.approx(4, abs=0.2)
    assert max(verlet["symplectic_defect"], verlet["reversibility"]) < 1e-14
    assert max(verlet["energy_error"], adaptive["energy_error"]) < 1e-6
    assert verlet["invariant_error"] == 0 and adaptive["long_time"] == 9
    unsolved = integrators(problems[1], solvers="verlet4", seconds=0)
    assert unsolved.rows[0]["error"] == pytest.approx(study.rows[0]["error"], abs=1e-11)


@pytest.mark.slow
def test_a_constrained_pendulum_has_the_reference_of_the_elliptic_functions():
    H = hf.Hamiltonian(
        lambda q, p: p @ p / 2 + q[1], separable=True, constraint=lambda q: q @ q - 1
    )
    problem = Problem(H, [0.0, -1.0], [1.0, 0.0], t1=3.0, long_time=10)
    study = integrators(problem, solvers=["rattle", "rk4"], seconds=0)
    rattle, rk4 = study.summary
    assert rattle["symplectic_defect"] < 1e-12 and "ignore" in rk4["status"]

    sn, cn, _, _ = scipy.special.ellipj(3.0, 0.25)
    angle = 2 * np.arcsin(sn / 2)
    exact = [np.sin(angle), -np.cos(angle)], cn * np.array([np.cos(angle), np.sin(angle)])
    known = integrators(dataclasses.replace(problem, reference=exact), solvers="rattle", seconds=0)
    assert study.rows[0]["error"] == pytest.approx(known.rows[0]["error"], abs=1e-11)
    with pytest.raises(ValueError, match="off the constraint"):
        integrators(dataclasses.replace(problem, p0=[1.0, 0.1]))


@pytest.mark.slow
def test_variable_steps_have_a_long_run_in_which_the_energy_stays_bounded():
    solver = hf.solvers.VariableSteps("verlet4", lambda q, p: (q @ q) ** 0.75)
    problem = dataclasses.replace(hf.problems.kepler(eccentricity=0.9), solvers={"mine": solver})
    (row,) = integrators(problem, solvers="mine", seconds=AMPLE, long_tol=1e-4).summary
    assert row["status"] == "ok" and row["long_time"] == pytest.approx(400 * np.pi)
    assert row["energy_growth"] < 2 and row["long_tol"] == 1e-4 and row["long_step"] is None


@pytest.mark.parametrize(
    ("problem", "options", "words"),
    [
        (spring(), {"long_step": 0}, "long_step is 0"),
        (spring(), {"long_step": 100}, "Change long_step or long_time"),
        (spring(), {"long_tol": 0}, "long_tol must be"),
        (spring(exact=lambda t: ([1, 2], [3, 4])), {}, "exact solution .* shapes"),
        (Problem(hf.Hamiltonian(lambda q, p: q.nothing), 1, 1), {}, "start of custom .*nothing"),
        (Problem(hf.Hamiltonian(lambda q, p: q * p, separable=True), 1, 1), {}, "not T"),
        ("kepler", {"solvers": "wisdom-holman"}, "kepler adds verlet8-variable"),
    ],
)
def test_bad_input_is_refused_with_its_cause(problem, options, words):
    with pytest.raises(ValueError, match=words):
        integrators(problem, **options)


@pytest.mark.slow
def test_a_solver_with_steps_of_its_own_is_measured():
    class Mine(diffrax.Heun):
        def step(self, *args, **options):
            return super().step(*args, **options)

    (row,) = integrators(spring(), solvers=Mine(), seconds=0).summary
    assert row["symplectic_defect"] == pytest.approx(row["defect_step"] ** 4 / 4)


@pytest.fixture
def made_up():
    def run(solver, seconds, error, status="ok"):
        costs = {"seconds": seconds, "evaluations": 1e6 * seconds}
        return {"problem": "a$b", "solver": solver, "error": error, "status": status} | costs

    odd = r"_50% \input{x} & $"
    rows = [run("good", 1e-3, 1e-4), run("good", 1e-2, 1e-8), run(odd, 1.0, 1e9, "energy lost")]
    common = {"problem": "a$b", "symplectic": False, "reference_error": 0.0, "peer": False}
    summary = [
        common | {"solver": "good", "status": "cut short: soon", "symplectic_defect": 1.23e-15},
        common | {"solver": odd, "status": "energy lost: at once", "order": 4},
    ]
    energy = [
        {"problem": "a$b", "solver": "good", "t": [1, 2], "error": [1e-9, 1e-8]},
        {"problem": "a$b", "solver": odd, "t": [1, 2, 3], "error": [1, 1e5, 1e9]},
    ]
    return IntegratorStudy(rows=rows, summary=summary, energy=energy, settings={"a\nb": "c\nd"})


def test_the_axes_fit_the_sound_runs_and_the_rest_is_marked(made_up):
    work, _, energy = hf.plot.integrators(made_up, figure=Figure()).axes

    def marked(ax, marker):
        return [x for line in ax.lines if line.get_marker() == marker for x in line.get_xdata()]

    low, high = work.get_ylim()
    assert 1e-9 < low < 1e-8 and 1e-4 < high < 1e-3 and work.get_xlim()[1] > 1
    assert marked(work, "^") == [1.0] and marked(energy, "^") == marked(energy, "x") == [2]
    good, odd = (text.get_text() for text in energy.get_legend().get_texts())
    assert good == "good (cut short)" and odd.endswith("$ (energy lost, off the scale)")


def test_text_stays_text_in_latex(made_up):
    comment, *lines = made_up.latex().splitlines()
    assert comment.startswith("% ") and lines[0].startswith(r"\begin{tabular}")
    good, odd = lines[-4:-2]
    assert r"$1.2 \times 10^{-15}$" in good and good.endswith(r"cut short \\")
    assert odd.startswith(r"\_50\% \textbackslash{}input\{x\} \& \$ & $4$ &")
    assert len(re.findall(r"(?<!\\)&", odd)) == len(re.findall("[lr]", lines[0][15:])) - 1
