"""Which way a sum takes, and what happens where the native code cannot."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hamflow as hf
from hamflow._native import build
from hamflow._sums import tiling

K = hf.kernels


def lowered(kernel, count, d, platform="cpu"):
    def loss(p, q):
        return jnp.sum(hf.shoot(hf.KernelHamiltonian(kernel), q, p, steps=1, solver="euler").p)

    x = jax.ShapeDtypeStruct((count, d), "float64")
    return jax.jit(jax.grad(loss)).trace(x, x).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("kernel", "count", "d", "expected"),
    [
        (K.Gaussian(1.0), 100_000, 3, {"pairs"}),
        (K.Matern(1.0) + K.Cauchy(1.0), 16, 1, {"pairs"}),
        (K.Gaussian(1.0, 1e-4), 100_000, 3, {"lattice"}),
        (K.Gaussian(1.0, 1e-4), 50, 3, {"pairs"}),
        (K.Gaussian(1.0, 1e-4), 5000, 4, set()),
        (K.DivergenceFree(1.0), 50, 2, set()),
    ],
)
def test_the_way_follows_the_kernel_and_the_sizes(instruction_sets, kernel, count, d, expected):
    text, best = lowered(kernel, count, d), instruction_sets[-1]
    assert {way for way in ("pairs", "lattice") if f"hamflow_{way}_{best}" in text} == expected


def test_another_device_gets_tiles_of_its_own_size(monkeypatch):
    monkeypatch.setattr(tiling, "_has_only_cpus", lambda: False)
    text = lowered(K.Gaussian(1.0), 16_384, 3, "cuda")
    assert "custom_call" not in text and "8192x4096xf64" in text and "256x4096xf64" not in text


@pytest.mark.slow
def test_another_device_gets_a_lattice_too(monkeypatch):
    monkeypatch.setattr(tiling, "_has_only_cpus", lambda: False)
    many, few = (lowered(K.Gaussian(1.0, 1e-4), count, 2, "cuda") for count in (16_384, 500))
    assert "hamflow_lattice" not in many + few
    assert "stablehlo.scatter" in many and "stablehlo.sort" in many and "stablehlo.sort" not in few


@pytest.fixture
def copy(tmp_path):
    """The package without its libraries, and a way to run the command from it."""
    ignored = shutil.ignore_patterns("sums-*", "__pycache__")
    shutil.copytree(Path(hf.__file__).parent, tmp_path / "hamflow", ignore=ignored)
    np.savetxt(tmp_path / "q.txt", [[0.0, 0.0]])
    np.savetxt(tmp_path / "p.txt", [[1.0, 2.0]])

    def run(line, native="1"):
        environment = os.environ | {"HAMFLOW_NATIVE": native, "XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "hamflow", *line.split(), "--json"]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    return run


@pytest.mark.slow
def test_without_a_library_the_command_works_and_says_so_once(copy):
    report, messages = copy("shoot q.txt p.txt --width 1 --steps 1")
    assert report["q"] == [pytest.approx([1, 2])]
    assert messages.count("pure JAX") == 1 and "not built" in messages


@pytest.mark.slow
def test_a_damaged_library_is_named(copy, tmp_path):
    (tmp_path / "hamflow/_native" / build.library_name("baseline")).write_text("damaged")
    assert "does not load" in copy("versions")[0]["sums"]


@pytest.mark.slow
def test_turning_the_native_code_off_needs_no_note(copy):
    assert "pure JAX" not in copy("shoot q.txt p.txt --width 1 --steps 1", native="0")[1]


def test_the_versions_name_the_sums_in_use(instruction_sets, capsys):
    hf.show_versions()
    lines = dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines())
    assert lines["sums"] == f"native, {instruction_sets[-1]}"
    assert (lines["jax"], lines["hamflow"]) == (jax.__version__, hf.__version__)


def test_a_compiler_that_fails_is_reported_and_leaves_the_old_library(tmp_path, monkeypatch):
    (old := tmp_path / build.library_name("baseline")).write_text("old")
    monkeypatch.setattr(build, "system_compiler", lambda: [sys.executable, "-c", "exit('no')"])
    with pytest.raises(build.BuildError, match="no\n"):
        build.build(tmp_path)
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "old"
