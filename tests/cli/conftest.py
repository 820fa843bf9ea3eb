import json
import re
from typing import NamedTuple

import jax
import numpy as np
import pytest

from hamflow._cli import main
from hamflow._registration import Registrar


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


@pytest.fixture
def hamflow(capsys, monkeypatch, tmp_path):
    """Run the command in this process, which keeps its compiled code, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EQX_ON_ERROR", "raise")
    monkeypatch.setattr("hamflow._cli._runtime._use_cache", lambda: None)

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
