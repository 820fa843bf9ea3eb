"""SciPy, heyoka and REBOUND in the study of integrators."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hamflow as hf
from hamflow._cli import main
from hamflow.problems import NAMES, Gravity, Problem
from hamflow.studies._integrators._benchmark import Benchmark

heyoka = pytest.importorskip("heyoka")
pytest.importorskip("rebound")
pytestmark = pytest.mark.slow


def study_of(problem, **options):
    """hamflow's own solver fails at once, which saves compiling it."""
    study = hf.studies.integrators(problem, solvers="rk4-adaptive", peers=True, **options)
    return study, {row["solver"]: row for row in study.summary if row["peer"]}


@pytest.mark.parametrize("name", ["kepler", "figure-eight"])
def test_each_peer_reaches_the_solution(name):
    study, peers = study_of(name, seconds=60, long_time=7)
    assert list(peers)[:3] == ["SciPy DOP853", "heyoka", "REBOUND IAS15"]
    if name == "figure-eight":  # which has three equal masses
        for splitting in "REBOUND SABA", "REBOUND WHFast":
            assert peers.pop(splitting)["status"].startswith("skipped: it needs one body")
    for label, row in peers.items():
        assert row["status"] == "ok" and row["energy_error"] < 1e-6 and row["long_time"] == 7
        errors = [run["error"] for run in study.rows if run["solver"] == label and run["error"]]
        assert min(errors) < 1e-10
    assert peers["heyoka"]["compile_seconds"] > 0 and {"heyoka", "rebound"} <= set(study.versions)
    assert study.cheapest(1e-6) is None and study.cheapest(1e-6, peers=True)["solver"] in peers
    assert_gradients_agree(study)


def assert_gradients_agree(study):
    for library in "hamflow", "diffrax Dopri8", "heyoka":
        rows = [row for row in study.gradients if row["library"] == library]
        assert rows[0]["error"] > 1e-10 > min(row["error"] or 1 for row in rows), rows


def test_the_splittings_take_the_star_at_any_place_in_the_list():
    m, (i, j) = np.array([1e-3, 1, 3e-4]), np.triu_indices(3, 1)

    def energy(q, p):
        pairs = m[i] * m[j] / jnp.linalg.norm(q[i] - q[j], axis=1)
        return jnp.sum(p**2 / (2 * m[:, None])) - jnp.sum(pairs)

    q, v = np.array([[[0, 2.2], [0, 0], [1, 0]], [[-0.66, 0], [0, 0], [0, 1]]])
    problem = Problem(hf.Hamiltonian(energy), q, m[:, None] * v, t1=10, gravity=Gravity(m))
    study, peers = study_of(problem, long_time=10)
    for label in "REBOUND SABA", "REBOUND WHFast":
        assert peers[label]["status"] == "ok" and peers[label]["energy_error"] < 1e-10
        assert any(
            r["solver"] == label and r["steps"] < 200 and r["error"] < 1e-9 for r in study.rows
        )
    assert_gradients_agree(study)


def test_the_command_times_gradients_of_an_h_that_depends_on_time(tmp_path, capsys):
    options = "--problem driven-pendulum --solver rk4 --long-time 1 --peers --out"
    assert main(["study", "integrators", *options.split(), str(tmp_path)]) == 0
    times = r"A gradient to 1e-08: hamflow \S+ ms, diffrax Dopri8 \S+ ms, heyoka \S+ ms"
    assert re.search(times, capsys.readouterr().out)
    assert (tmp_path / "gradients.csv").read_text().startswith("problem,library,tol,seconds,error")


def test_a_peer_that_cannot_take_a_problem_says_why():
    H = hf.Hamiltonian(lambda q, p: p @ p / 2 + jnp.abs(q[0]) ** 3)
    problem = Problem(H, [1.0], [0.0])
    _, peers = study_of(problem, seconds=0)
    assert peers["heyoka"]["status"].startswith("skipped: H uses abs")
    assert peers["REBOUND IAS15"]["status"].startswith("skipped: it takes only point masses")

    wrong = dataclasses.replace(hf.problems.figure_eight(), gravity=Gravity([1, 1, 1.001]))
    assert "does not describe" in study_of(wrong, seconds=0)[1]["REBOUND IAS15"]["status"]


def assorted(q, p, t):
    x, matrix = q["x"], np.arange(6.0).reshape(3, 2) / 5
    return (
        p["x"] @ p["x"] / 2
        + jnp.einsum("ij,kj,ik->", p["y"], p["y"], jnp.eye(2) + 0.1)
        + jnp.linalg.norm(matrix @ q["y"]) * jnp.cos(t)
        + jnp.sum(jnp.tanh(x[np.array([2, 0])]) * jax.nn.sigmoid(jnp.diff(x)))
        + jnp.mean(jnp.where(np.array([True, False, True]), jnp.cumsum(x), jnp.log1p(x**2)))
        + jnp.cross(x, p["x"])[2] / (2 + jnp.arctan2(x[0], x[1])) ** 1.5
    )


def mixed():
    q, p = ({"x": k + np.arange(3.0), "y": k * np.eye(2) + 0.3} for k in (0.5, 0.2))
    return Problem(hf.Hamiltonian(assorted, time_dependent=True), q, p)


@pytest.mark.parametrize(
    "make",
    [mixed, lambda: hf.problems.landmarks(points=3)]
    + [NAMES[name] for name in ("fput", "toda", "charged-particle", "linear", "pleiades")],
)
def test_the_translation_has_the_field_that_jax_finds(make):
    from hamflow.studies._integrators._symbolic import symbolic_equations

    problem = make()
    bench = Benchmark(dataclasses.replace(problem, t1=0.01, exact=None, reference=None))
    variables, rates = zip(*symbolic_equations(bench), strict=True)
    y = bench.equations.y0 + np.random.default_rng(0).uniform(0, 0.1, len(variables))
    found = heyoka.cfunc(list(rates), list(variables), compact_mode=True)(y, time=0.7)
    np.testing.assert_allclose(found, bench.equations.field(0.7, y), rtol=1e-11, atol=1e-13)
