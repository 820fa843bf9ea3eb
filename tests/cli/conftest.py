import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

import hamflow as hf
from hamflow._cli import main
from hamflow._registration.registrar import Registrar


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise ValueError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)

    @property
    def options(self):
        """Those that `register` says it is using."""
        return re.search("using (.*), with", self.err)[1]


@pytest.fixture(autouse=True)
def signals_are_heard():
    """Tests that run in the background, or under `nohup`, inherit signals that are ignored."""
    usual = {"SIGINT": signal.default_int_handler, "SIGHUP": signal.SIG_DFL}
    before = {s: signal.signal(s, usual[s.name]) for s in signal.Signals if s.name in usual}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def hamflow(capsys, monkeypatch, tmp_path):
    """Run the command in this process, which keeps its compiled code, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EQX_ON_ERROR", "raise")
    monkeypatch.setattr("hamflow._cli.runtime._use_cache", lambda: None)
    monkeypatch.setattr("hamflow._base.progress._SILENCE", 1e9)  # or a busy machine would add lines

    def run(line, *paths, status=0):
        try:
            found = main([*line.split(), *map(str, paths)])
        except SystemExit as stop:
            found = stop.code
        jax.config.update("jax_enable_x64", True)
        outcome = Outcome(found, *capsys.readouterr())
        assert outcome.status == status and "fault in hamflow" not in outcome.err, outcome.err
        return outcome

    return run


@pytest.fixture
def spawn(hamflow, tmp_path_factory):
    """Start the command as a process, in the folder of `hamflow`. All share the command's cache."""
    cache = tmp_path_factory.getbasetemp() / "cache"
    base = os.environ | {
        "XDG_CACHE_HOME": str(cache),
        "PYTHONPATH": str(Path(hf.__file__).parents[1]),
    }
    del base["EQX_ON_ERROR"], base["TF_CPP_MIN_LOG_LEVEL"]  # set by this process
    base = {name: value for name, value in base.items() if not re.match("JAX_.*CACHE", name)}
    started = []

    def start(line, *, prelude=None, env=None, **streams):
        run = f"{prelude}\nimport hamflow.__main__"
        program = ["-m", "hamflow"] if prelude is None else ["-c", run]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [sys.executable, *program, *line.split()]
        started.append(
            subprocess.Popen(command, env=base | (env or {}), encoding="utf-8", **streams)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def specimens(hamflow):
    """An ellipse in x.csv, and four bent ones, a to d, in many.csv."""
    angles = np.arange(8) * np.pi / 4
    x = np.c_[2 * np.cos(angles), np.sin(angles)]
    shapes = [
        hf.io.Shape(x + 0.15 * np.sin(2 * x[:, ::-1] + k), name=name)
        for k, name in enumerate("abcd", 1)
    ]
    hf.io.write("x.csv", hf.io.Shape(x))
    hf.io.write("many.csv", shapes)
    return shapes


@pytest.fixture
def fits(monkeypatch):
    """The names of the targets that are fitted. `fits.before[name]` is called ahead of one."""

    class Fits(list):
        pass

    def fit(self, target, callback):
        seen.append(target.label)
        seen.before.pop(target.label, lambda: None)()
        return real(self, target, callback)

    seen, real = Fits(), Registrar.fit
    seen.before = {}
    monkeypatch.setattr(Registrar, "fit", fit)
    return seen


@pytest.fixture
def contents():
    """All that a user sees in a folder."""

    def read(folder):
        files = (file.relative_to(folder) for file in Path(folder).rglob("*") if file.is_file())
        return {f.as_posix(): (folder / f).read_bytes() for f in files if f.parts[0] != ".hamflow"}

    return read


@pytest.fixture
def state(hamflow):
    """Three points in q.txt, and their momenta in p.txt."""
    q, p = (
        np.array([[0.5, 0.25], [1.5, -0.5], [-0.75, 1.25]]),
        np.array([[1, 0.5], [-1, 0], [0.5, -1]]),
    )
    np.savetxt("q.txt", q)
    np.savetxt("p.txt", p)
    return q, p


@pytest.fixture
def planned(hamflow, monkeypatch):
    """Run `register` up to its first fit, and interrupt it there, before anything is compiled."""

    def interrupt(*_):
        raise KeyboardInterrupt

    def run(line):
        with monkeypatch.context() as patch:
            patch.setattr(Registrar, "fit", interrupt)
            patch.setattr(Registrar, "compile_assessment", lambda *_, **__: None)
            return hamflow(line, status=130)

    return run
