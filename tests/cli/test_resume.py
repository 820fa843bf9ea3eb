"""Tables are kept current, and `register --resume` gives those of an unbroken run."""

import dataclasses
import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import hamflow as hf
from hamflow._cli.commands import register_files

pytestmark = pytest.mark.slow

REGISTER = "register x.csv many.csv --out fit --json"

# The process signals itself at one place, so that the test does not depend on its speed.
IN_THE_THIRD_FIT = """
import os
from hamflow._registration.registrar import Registrar
real = Registrar.fit
def fit(self, target, callback):
    def signalling(count, value):
        if (target.label, count) == ("c", 3):
            os.kill(os.getpid(), {number})
        callback(count, value)
    return real(self, target, signalling)
Registrar.fit = fit
"""
AMONG_THE_THIRD_TARGETS_FILES = """
import os
real = os.replace
def replace(source, target):
    real(source, target)
    if str(target).endswith("fit/c/model.npz"):
        os.kill(os.getpid(), {number})
os.replace = replace
"""


def statuses():
    return [row["status"] for row in json.loads(Path("fit/report.json").read_text())["results"]]


def tables(files):
    return {name: text for name, text in files.items() if not name.endswith(".npz")}


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_a_killed_run_resumes_to_the_files_of_an_unbroken_one(spawn, specimens, contents):
    def run(line, status=0, **options):
        process = spawn(line, **options)
        out, err = process.communicate(timeout=600)
        assert process.returncode == status, err
        return out, err

    printed, _ = run(REGISTER.replace("fit", "whole"))
    _, said = run(REGISTER, 130, prelude=IN_THE_THIRD_FIT.format(number=int(signal.SIGTERM)))
    assert statuses() == ["converged"] * 2 + ["interrupted"] * 2 and "Add --resume" in said
    assert hf.io.load("fit/c/model.npz").energy > 0
    finished = {name: Path(f"fit/{name}/model.npz").stat().st_ino for name in "ab"}

    prelude = AMONG_THE_THIRD_TARGETS_FILES.format(number=int(signal.SIGKILL))
    run(f"{REGISTER} --resume", -signal.SIGKILL, prelude=prelude)
    out, said = run(f"{REGISTER} --resume")
    assert "2 of 4 targets are finished" in said and "warning" not in said
    assert out == printed and tables(contents("fit")) == tables(contents("whole"))
    assert finished == {name: Path(f"fit/{name}/model.npz").stat().st_ino for name in "ab"}


def test_the_tables_follow_the_targets(hamflow, specimens, fits, monkeypatch):
    monkeypatch.setattr(register_files, "_NEGLIGIBLE", np.inf)
    seen = []
    fits.before = dict.fromkeys("bcd", lambda: seen.append(statuses()))
    hamflow(REGISTER)
    assert seen == [["converged"] * k + ["pending"] * (4 - k) for k in (1, 2, 3)]


def test_costly_tables_wait_their_turn(hamflow, specimens, fits, monkeypatch):
    monkeypatch.setattr(register_files, "_NEGLIGIBLE", 0)
    monkeypatch.setattr(register_files, "_PATIENCE", np.inf)
    seen = []
    fits.before["d"] = lambda: seen.extend(statuses())
    hamflow(REGISTER)
    assert seen == ["converged"] + ["pending"] * 3 and statuses() == ["converged"] * 4


def test_only_what_is_unfinished_or_damaged_is_fitted_again(hamflow, specimens, fits, contents):
    x = hf.io.read("x.csv")[0].points
    hf.io.write("x.csv", hf.io.Shape(np.r_[x[:7], [[np.nan, np.nan]]]))
    twin = dataclasses.replace(specimens[1], name="a")
    hf.io.write("many.tps", [*specimens, twin, hf.io.Shape(x[:3], name="short")])
    line = REGISTER.replace("many.csv", "many.tps") + " --align rigid --resume"
    whole = hamflow(line.replace("fit", "whole"), status=2)
    assert "starts afresh" in whole.err
    fits.before["d"] = interrupt
    hamflow(line, status=130)
    Path("fit/b/model.npz").write_bytes(b"")
    fits.clear()
    assert hamflow(line, status=2).json == whole.json and len(fits) == 3 and fits[:2] == ["b", "d"]
    assert tables(contents("fit")) == tables(contents("whole"))


def test_a_resumed_run_drops_the_one_that_it_displaced(hamflow, specimens, fits):
    hamflow(REGISTER)
    fits.before["c"] = interrupt
    hamflow(f"{REGISTER} --nu 0.1", status=130)
    assert Path("fit/.hamflow/earlier-1/c/model.npz").exists() and not Path("fit/c").exists()
    hamflow(f"{REGISTER} --nu 0.1 --resume")
    assert not Path("fit/.hamflow/earlier-1").exists()


def test_another_run_is_refused_and_the_difference_named(hamflow, specimens, fits, contents):
    first = hamflow(REGISTER)
    before = contents("fit")
    fits.clear()
    moved = dataclasses.replace(specimens[3], points=specimens[3].points + 1e-12)
    hf.io.write("moved.csv", [*specimens[:3], moved])
    hf.io.write("reordered.csv", specimens[::-1])
    for line, named in [
        (f"{REGISTER} --max-evaluations 50", "--max-evaluations (the default there, 50 here)"),
        (f"{REGISTER} --nu 0.5", "0.5 here"),
        (f"{REGISTER} --control-points x.csv", "--control-points"),
        (f"{REGISTER} --plot a.png", "--plot"),
        (REGISTER.replace("x.csv", "many.csv"), "the source"),
        (REGISTER.replace("many", "moved"), "in the targets."),
        (REGISTER.replace("many", "reordered"), "in the targets."),
        ("register x.csv many.csv", "Give that as --out"),
    ]:
        assert named in hamflow(f"{line} --resume", status=2).err.splitlines()[-1]
    assert hamflow(f"{REGISTER} --resume {first.options}").json == first.json
    assert contents("fit") == before and fits == []
