import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._shapes import notes_of

NAN = np.nan
FCSV = (
    "# CoordinateSystem = {}\na,1,2,3,0,0,0,1,1,1,0,nose,,\r,2,0\nb,0,0,0,0,0,0,1,1,1,0,ear,,,0,0\n"
)


@pytest.fixture
def read(tmp_path):
    def read(text, suffix=".TPS"):
        (tmp_path / f"f{suffix}").write_bytes(text.encode())
        return io.read(tmp_path / f"f{suffix}")

    return read


def markups(*controls, system="LPS"):
    return json.dumps({"markups": [{"coordinateSystem": system, "controlPoints": controls}]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lm = 2\r\n1,5 2\r\n3 4\r\nScale = 0,5\r\n", [[0.75, 1], [1.5, 2]]),
        ("LM=3\n-1 -1\nnan NaN\n-1 -2\nSCALE=2\n", [[NAN, NAN], [NAN, NAN], [-2, -4]]),
        ("LM=1\n-2 -2\nSCALE=0.5\n", [[-1, -1]]),
        ("LM3=2\n1 2 3\n-1 -1 -1\n", [[1, 2, 3], [NAN] * 3]),
        ("LM=1\n1 2\nCURVES=2\nPOINTS=1\n3 4\nPOINTS=1\n5 6\n", [[1, 2], [3, 4], [5, 6]]),
        ("LM=0\nOUTLINES=1\nPOINTS=2\n1 2\n3 4\nCOMMENT=a=b\n", [[1, 2], [3, 4]]),
    ],
)
def test_tps_rules(read, text, expected):
    assert_array_equal(read(text)[0].points, expected)


def test_tps_names_and_sizes(read):
    shapes = read("LM=1\n1 2\nID=a\nLM=2\n1 2\n3 4\nIMAGE=C:\\x\\b.tif\nID=1\nLM=1\n1 2\n")
    assert [(s.name, len(s.points)) for s in shapes] == [("a", 1), ("b", 2), ("f_2", 1)]


@pytest.mark.parametrize("scale", ["", "SCALE=", "SCALE=0.0"])
def test_tps_warning_names_the_unscaled(read, scale):
    with pytest.warns(HamflowWarning, match="for 'b', whose"):
        shapes = read(f"LM=1\n1 2\nID=a\nSCALE=2\nLM=1\n1 2\nID=b\n{scale}\n")
    assert [shape.points.tolist() for shape in shapes] == [[[2, 4]], [[1, 2]]]


@pytest.mark.parametrize(("system", "sign"), [("RAS", -1), ("0", -1), ("LPS", 1), ("1", 1)])
def test_fcsv_is_lps_and_keeps_unplaced_points(read, system, sign):
    (shape,) = read(FCSV.format(system), ".fcsv")
    assert_array_equal(shape.points, [[sign, 2 * sign, 3], [NAN] * 3])
    assert "coordinates are LPS" in notes_of(shape)[0]


def test_fcsv_without_a_system_says_what_it_assumes(read):
    with pytest.warns(HamflowWarning, match="RAS is assumed"):
        assert read("a,1,2,3\n", ".fcsv")[0].points.tolist() == [[-1, -2, 3]]


@pytest.mark.parametrize(("system", "sign"), [("RAS", -1), ("LPS", 1)])
def test_markups_are_lps_and_keep_unplaced_points(read, system, sign):
    unplaced = {"position": "", "positionStatus": "undefined"}
    (shape,) = read(markups(unplaced, {"position": [1, 2, 3]}, system=system), ".mrk.json")
    assert_array_equal(shape.points, [[NAN] * 3, [sign, 2 * sign, 3]])
    assert "coordinates are LPS" in notes_of(shape)[0]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".tps", "LM=3\n1 2\nID=a\n", "line 1: LM=3 is followed by 1"),
        (".tps", "LM=999999999999\n1 2\n", "line 1"),
        (".tps", "LM=1\n1 2\n3 4\n", "line 3"),
        (".tps", "LM=2\n1 2\n3\n", "line 3"),
        (".tps", "LM=-1\n", "line 1.*not a count"),
        (".tps", "LM=0\nID=a\n", "line 1.*no points"),
        (".tps", "LM=1\n1 2\nCURVES=2\nPOINTS=1\n1 2\n", "line 4.*2 curves"),
        (".tps", "LM=1\n1 inf\n", "line 2.*infinite"),
        (".tps", "LM=1\n1 2\nSCALE=-1\n", "line 3: SCALE"),
        (".tps", "hello\n", "LM="),
        (".fcsv", FCSV.format("IJK"), "line 1.*IJK"),
        (".fcsv", FCSV.format("LPS") + "c,1,2,3", "line 4: the row has 4"),
        (".mrk.json", '{\n"markups": [', "line 2"),
        pytest.param(".mrk.json", "[" * 200_000, "too deep", id="deep"),
        (".mrk.json", "[]", "markups"),
        (".mrk.json", markups({"position": [1, 2]}), "control point 0"),
        (".mrk.json", markups({"position": [1, 2, np.inf]}), "finite"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_landmark_files_are_refused(read, suffix, text, message):
    with pytest.raises(ValueError, match=f"f{suffix}.*{message}"):
        read(text, suffix)
