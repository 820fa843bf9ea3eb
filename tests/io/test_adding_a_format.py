"""A format is one new file and one line in the registry: do just that to a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import hamflow

TOY = """
from ..._shapes import Origin
from .._format import Format
from .._numbers import format_rows


def read(source):
    words = source.text.split()
    if words[0] != "toy":
        raise source.error("the file does not start with 'toy'.", 1)
    points = source.points(words[1:], range(2, 2 + len(words) // 2), dim=2)
    return [Origin(suffix=source.suffix).shape(points, name=source.name)]


def write(shape, suffix):
    return "toy\\n" + format_rows(shape.points)


FORMAT = Format(suffixes=(".toy", ".toy.txt"), read=read, write_shape=write)
"""

USE = """
from pathlib import Path

from hamflow import io
from hamflow._cli import main
from hamflow._shapes import suffix_of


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


def test_a_format_is_one_file_and_one_line(tmp_path):
    copy = tmp_path / "hamflow"
    shutil.copytree(Path(hamflow.__file__).parent, copy)
    (copy / "io/_landmarks/toy.py").write_text(TOY)
    registry, line = copy / "io/_registry.py", '    "._landmarks.tps",\n'
    text = registry.read_text("utf-8").replace(line, line + line.replace("tps", "toy"))
    registry.write_text(text, "utf-8")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", USE], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
