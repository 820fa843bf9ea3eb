"""`hamflow study integrators` on problems and solvers from the user's own files."""

import importlib.util
import json
from pathlib import Path

import jax
import pytest

MINE = """\
import hamflow as hf
import jax.numpy as jnp
from stiffness_beside_mine import K

print("chatter")
H = hf.Hamiltonian(lambda q, p: (K * q @ q + p @ p) / 2, separable=True)
scheme = hf.solvers.StormerVerlet()

def spring():
    return hf.problems.Problem(H, jnp.ones(1), jnp.zeros(1))

def broken():
    return 1 / 0

if __name__ == "__main__":
    raise SystemExit
"""


@pytest.fixture
def mine(hamflow):
    Path("a,b").mkdir()
    Path("a,b/mine.py").write_text(MINE)
    Path("a,b/stiffness_beside_mine.py").write_text("K = 4")
    return "a,b/mine.py"


@pytest.mark.slow
def test_a_problem_and_a_solver_from_a_file(hamflow, mine):
    line = f"study integrators --problem {mine}:spring --solver {mine}:scheme --seconds 0.01"
    outcome = hamflow(f"{line} --long-step 0.125 --long-time 2 --json --out out --plot out/a.svg")
    (row,) = outcome.json["summary"]
    assert (row["problem"], row["solver"], row["long_step"]) == ("spring", "scheme", 0.125)
    assert row["symplectic"] and outcome.err.count("chatter") == 1
    saved = json.loads(Path("out/study.json").read_text())
    assert saved["versions"]["jax"] == jax.__version__ and saved["versions"]["processor"]
    assert saved["settings"]["problems"]["spring"]["long_time"] == 2
    assert "<svg" in Path("out/a.svg").read_text()
    assert f'% "jax": "{jax.__version__}"' in Path("out/summary.tex").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--problem absent.py:x", "absent.py: No such file"),
        ("--problem {}:nothing", "defines no 'nothing'"),
        ("--problem bad.py", "bad.py failed: SyntaxError"),
        ("--problem leaves.py:x", "leaves.py failed at line 2: SystemExit"),
        ("--problem needs.py:x", "No module named 'not_installed'"),
        ("--problem {}:broken", "at line 13: ZeroDivisionError"),
        ("--problem {}:K", "the type int"),
        ("--problem {}:H", "the type Hamiltonian"),
        ("--solver {}:spring", "the type Problem. Make it a diffrax solver"),
    ],
)
def test_a_file_at_fault_is_bad_input(hamflow, mine, arguments, words):
    Path("bad.py").write_text("def (")
    Path("leaves.py").write_text("import sys\nsys.exit(0)")
    Path("needs.py").write_text("import not_installed")
    outcome = hamflow(f"study integrators {arguments.format(mine)} --out out", status=2)
    assert words in outcome.err
    assert not Path("out").exists()


def test_missing_peers_name_their_extra(hamflow, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name in ("heyoka", "rebound") else find(name, *rest),
    )
    assert 'pip install ".[peers]"' in hamflow("study integrators --peers", status=2).err
