"""Signals, closed pipes, a damaged cache, and failures that must get the right status."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hamflow as hf
from hamflow._cli import bars, runtime
from hamflow._cli.runs import interrupts

SHOOT = "shoot q.txt p.txt --width 1 --steps 10"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and pipes")

# Tells the test when one compiled call, which would take hours, has begun.
ENDLESS = """
import sys, threading
import jax
from hamflow._cli.commands import shoot
from hamflow._cli.runs import interrupts
def endless(*_):
    loop = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 2, jax.numpy.cos, x))
    compiled = loop.lower(0.0).compile()
    with interrupts.keeping_the_best() as evaluated:
        if {has_a_point}:
            evaluated()
        threading.Timer(0.3, print, ["computing"], dict(file=sys.stderr)).start()
        compiled(0.0).block_until_ready()
shoot._shoot = endless
"""


def wait_for(process, words):
    assert any(words in line for line in process.stderr)


@posix
@pytest.mark.slow
@pytest.mark.parametrize("has_a_point", [False, True])
def test_a_long_compiled_call_is_left_truthfully(spawn, state, has_a_point):
    process = spawn(f"{SHOOT} --out out", prelude=ENDLESS.format(has_a_point=has_a_point))
    wait_for(process, "computing")
    process.send_signal(signal.SIGTERM)
    if has_a_point:
        wait_for(process, "Press Ctrl-C again")
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(interrupts._GRACE + 0.5)
        process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    *progress, last = process.stderr.read().splitlines()
    assert last == "hamflow: interrupted; no file was written"
    assert all(line.startswith("working [") or not line.strip() for line in progress)
    assert sorted(os.listdir()) == ["p.txt", "q.txt"]


@posix
@pytest.mark.slow
@pytest.mark.parametrize("names", [["SIGTERM"], ["SIGHUP"], ["SIGINT", "SIGINT"]])
def test_a_signal_in_training_keeps_the_best_model(hamflow, monkeypatch, names):
    def evaluated_and_signalled(description, evaluated):
        counts = iter(range(10_000))

        def signalling():
            if next(counts) == 3:
                for name in names:
                    signal.raise_signal(signal.Signals[name])
            evaluated()

        return real(description, signalling)

    real = bars.for_fit
    monkeypatch.setattr(bars, "for_fit", evaluated_and_signalled)
    monkeypatch.setattr(interrupts, "_GRACE", np.inf)  # this process is not to be ended
    x = np.random.default_rng(0).normal(size=(40, 3))
    np.savetxt("t.csv", np.c_[x, np.sin(3 * x[:, 0])], delimiter=",")
    handlers = [signal.getsignal(signal.Signals[name]) for name in names]
    line = "train t.csv --target 3 --layers 1 --features 8 --out m.npz --json"
    report = hamflow(line, status=130).json
    assert (report["status"], report["evaluations"]) == ("interrupted", 4)
    assert hamflow("info m.npz --json").json["model"]["objective"] == report["objective"]
    assert handlers == [signal.getsignal(signal.Signals[name]) for name in names]


@posix
def test_an_ignored_signal_stays_ignored(hamflow, monkeypatch):
    monkeypatch.setattr(
        "hamflow._cli.commands.versions.run", lambda _: signal.raise_signal(signal.SIGHUP)
    )
    assert "no file was written" in hamflow("versions", status=130).err
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        hamflow("versions", status=0)
    finally:
        signal.signal(signal.SIGHUP, before)


@posix
@pytest.mark.slow
def test_a_closed_pipe_stops_no_job(spawn, specimens):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("register x.csv many.csv --out fit", stdout=writer, stderr=writer)
    os.close(writer)
    assert process.wait(600) == 0
    assert Path("fit/distances.csv").read_text().count("True,converged") == 4


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_results_that_cannot_be_printed_are_an_error(spawn, state):
    with open("/dev/full", "w") as full:
        process = spawn("info q.txt", stdout=full)
    assert process.wait(60) == 1
    (said,) = process.stderr
    assert "error: standard output: No space left" in said


@pytest.mark.slow
def test_a_truncated_entry_of_the_cache_heals(spawn, state):
    def run():
        process = spawn(SHOOT, prelude=no_progress, env=env)
        return process.communicate(timeout=600)

    env = {"JAX_COMPILATION_CACHE_DIR": "cache", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    # A busy machine would otherwise add a line of progress to what the command says.
    no_progress = "import hamflow._base.progress as progress; progress._SILENCE = 1e9"
    out, _ = run()
    largest = max(Path("cache").iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    assert run() == (out, "") and largest.stat().st_size > 100


def test_the_cache_keeps_what_was_used_last(tmp_path):
    for name, used in [("a-cache", 3), ("b-cache", 1), ("c-cache", 2), ("other", 0)]:
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (used, 0))
    runtime.trim_cache(tmp_path, 25)
    assert sorted(os.listdir(tmp_path)) == ["a-cache", "c-cache", "other"]


@pytest.mark.parametrize(
    "line",
    [
        "register q.txt p.txt --nu 1e308",
        "register q.txt p.txt --width 1e300",
        "register q.txt p.txt --coarse-width 1e-300",
        "register q.txt p.txt --loss cloud --loss-width 1e200",
        "shoot q.txt p.txt --width 1e300",
        "train q.txt --target 1 --ridge 1e308",
        "study depth --nu 1e308",
    ],
)
def test_a_number_beyond_the_arithmetic_is_bad_input(hamflow, state, line):
    assert f"argument {line.split()[-2]}: must be" in hamflow(line, status=2).err


@pytest.mark.parametrize(
    ("fail", "status"), [(lambda _: np.linalg.inv(np.zeros((2, 2))), 1), (lambda _: 1e200**2, 2)]
)
def test_numerical_errors_get_their_status(hamflow, monkeypatch, fail, status):
    monkeypatch.setattr("hamflow._cli.commands.versions.run", fail)
    assert "error: " in hamflow("versions", status=status).err


@pytest.mark.slow
def test_failed_linear_algebra_in_one_target_is_no_bad_input(hamflow, specimens, fits):
    fits.before["b"] = lambda: np.linalg.inv(np.zeros((2, 2)))
    results = hamflow("register x.csv many.csv --json", status=1).json["results"]
    assert [row["converged"] for row in results] == [True, False, True, True]


@posix
@pytest.mark.slow
def test_names_are_kept_under_an_ascii_locale(spawn, specimens):
    named = [hf.io.Shape(specimens[0].points, name=name) for name in ("Müller", "Żak", "c")]
    hf.io.write("größe.csv", named)
    line = "register x.csv größe.csv --target-specimen Müller --target-specimen Żak --out fit"
    process = spawn(line, env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0 and "Müller" in out, err
    assert {file.parent.name for file in Path("fit").glob("*/model.npz")} == {"Müller", "Żak"}
