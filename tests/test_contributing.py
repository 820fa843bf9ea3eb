"""Make each addition that CONTRIBUTING.md shows to a copy of the package, and then use it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hamflow

GUIDE = (Path(__file__).parent.parent / "CONTRIBUTING.md").read_text(encoding="utf-8")

KERNEL = """
import jax
import numpy as np

import hamflow as hf

jax.config.update("jax_enable_x64", True)
kernel = hf.kernels.Multiquadric(width=4.0)
assert np.allclose(kernel.apply([[3.0]], [[0.0]], [[1.0]]), 0.8)
flow = hf.GeodesicFlow(hf.KernelHamiltonian(kernel), [[0.0], [3.0]], steps=4)
result = hf.fit(flow, hf.losses.Landmarks([[1.0], [3.0]]), nu=1e-6)
hf.io.save("flow.npz", result.flow)
again = hf.io.load("flow.npz")
assert type(again.H.kernel) is type(kernel) and np.allclose(again([[0.0]]), 1, atol=1e-3)
"""

LOSS = """
import jax
import numpy as np

import hamflow as hf

jax.config.update("jax_enable_x64", True)
loss = hf.losses.Centre(np.array([1.0]))
assert np.allclose(loss([[2.0], [6.0]]), 9)
flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), [[0.0]], steps=1)
for optimizer in "lbfgs", "levenberg-marquardt":
    assert np.allclose(hf.fit(flow, 2.0 * loss, nu=4.0, optimizer=optimizer).points, 0.5)
"""

TERM = """
import json
from pathlib import Path

import numpy as np

import hamflow as hf
from hamflow._cli import main


def ellipse(width, count):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.c_[width * np.cos(angles), np.sin(angles)]


def width_of(shape):
    return np.abs(shape.points[:, 0]).max()


widths, quick = [1.0, 1.2, 1.4], {"steps": 2, "solver": "rk4", "align": "none", "width": 1.0}
clouds = [ellipse(width, count) for width, count in zip(widths, [24, 28, 24])]
subjects = [{"rim": cloud, "tips": [[-w, 0], [w, 0]]} for w, cloud in zip(widths, clouds)]
for shapes, loss, rim in [
    (clouds, "chamfer", lambda shape: shape),
    (subjects, {"rim": "chamfer"}, lambda subject: subject["rim"]),
]:
    result = hf.register(shapes[0], shapes[2], loss=loss, **quick)
    assert abs(width_of(rim(result.warped)) - 1.4) < 0.05 and "chamfer" in str(result.settings)
    atlas = hf.atlas(shapes, loss=loss, template=shapes[0], **quick)
    assert abs(width_of(rim(atlas.template)) - 1.2) < 0.05
    trend = hf.regress(shapes, [0, 1, 2], loss=loss, **quick)
    assert abs(width_of(rim(trend(1.5))) - 1.3) < 0.05

np.savetxt("a.txt", clouds[0])
np.savetxt("b.txt", clouds[2])
assert main("register a.txt b.txt --loss chamfer --steps 2 --solver rk4 --out fit".split()) == 0
assert json.loads(Path("fit/report.json").read_text())["settings"]["loss"] == "chamfer"
"""

FORMAT = """
from pathlib import Path

from hamflow import io
from hamflow._cli import main
from hamflow._data.shapes import suffix_of


def refusal(function, *arguments):
    try:
        function(*arguments)
    except ValueError as error:
        return str(error)
    return ""


shape = io.Shape([[1, 2], [3.5, 4]])
io.write("data/a.toy", shape)
io.write("data/b.TOY.txt", shape)
assert Path("data/b.TOY.txt").read_text() == "toy\\n1.0 2.0\\n3.5 4.0\\n"
found = [(s.name, suffix_of(s), s.points.tolist()) for s in io.read("data")]
assert found == [("a", ".toy", [[1, 2], [3.5, 4]]), ("b", ".toy.txt", [[1, 2], [3.5, 4]])]
assert main(["info", "data/a.toy"]) == 0

Path("bad.toy").write_text("toy\\n1 2\\n3 x\\n")
Path("empty").mkdir()
Path("a.unknown").write_text("1 2")
assert "bad.toy, line 3: 'x' is not a number" in refusal(io.read, "bad.toy")
assert "holds one shape, not 2" in refusal(io.write, "two.toy", [shape, shape])
assert ".toy" in refusal(io.read, "empty")
assert ".toy" in refusal(io.read, "a.unknown")
assert ".toy" in refusal(io.write, "a.unknown", shape)
assert ".toy" not in refusal(io.write, "a.csv", io.Image([[0, 1]]))
assert all(".toy" in s for s in (io.READ_SUFFIXES, io.WRITE_SUFFIXES, io.SHAPE_SUFFIXES))
"""


@pytest.mark.parametrize(
    ("part", "use"),
    [
        pytest.param("kernels", KERNEL, marks=pytest.mark.slow),
        pytest.param("losses", LOSS, marks=pytest.mark.slow),
        pytest.param("_registration", TERM, marks=pytest.mark.slow),
        ("io", FORMAT),
    ],
    ids=["kernel", "loss", "data term", "format"],
)
def test_an_addition_is_one_file_and_one_line(tmp_path, part, use):
    shutil.copytree(Path(hamflow.__file__).parent, tmp_path / "hamflow")
    pattern = rf"```python\n# (hamflow/{part}/\S+)\n(.*?)# In (\S+): ([^\n]*)\n```"
    file, code, registry, line = re.search(pattern, GUIDE, re.S).groups()
    (tmp_path / file).write_text(code, "utf-8")
    lines = (tmp_path / registry).read_text("utf-8").splitlines()
    start = r'"\w+": ' if line.endswith('Term",') else re.escape(line[:3])
    alike = next(k for k, old in enumerate(lines) if re.match(start, old.strip()))
    (tmp_path / registry).write_text("\n".join([*lines[:alike], line, *lines[alike:]]), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", use], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
