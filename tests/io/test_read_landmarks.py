import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._data.shapes import notes_of, origin_of, suffix_of

NAN = np.nan
FCSV = (
    "# CoordinateSystem = {}\na,1,2,3,0,0,0,1,1,1,0,nose,,\r,2,0\nb,0,0,0,0,0,0,1,1,1,0,ear,,,0,0\n"
)
VERSION = "# Markups fiducial file version = 5.0\n"
COLUMNS = "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"


@pytest.fixture
def read(tmp_path):
    def read(text, suffix=".TPS"):
        (tmp_path / f"f{suffix}").write_bytes(text.encode())
        return io.read(tmp_path / f"f{suffix}")

    return read


@pytest.fixture
def written(tmp_path):
    def written(shapes, suffix):
        io.write(tmp_path / f"out{suffix}", shapes)
        return (tmp_path / f"out{suffix}").read_text("utf-8")

    return written


def markups(*controls, system="LPS", **more):
    markup = {"coordinateSystem": system, "controlPoints": controls, **more}
    return json.dumps({"markups": [markup]})


def placed(*points):
    return [{"position": point} for point in points]


def moved(shape, by):
    return dataclasses.replace(shape, points=shape.points + np.array(by))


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


@pytest.mark.parametrize(
    ("text", "system", "sign"),
    [(VERSION + "1,1,2,3,0,0,0,1,1,1,0,a,,\n", "LPS", 1), ("a,1,2,3\n", "RAS", -1)],
)
def test_fcsv_without_a_system_is_read_as_slicer_reads_it(read, text, system, sign):
    """vtkMRMLMarkupsStorageNode starts in LPS, and rows with no version are Slicer 3's, in RAS."""
    with pytest.warns(HamflowWarning, match=f"{system} is assumed"):
        (shape,) = read(text, ".fcsv")
    assert shape.points.tolist() == [[sign, 2 * sign, 3]]
    assert origin_of(shape).point_names == ("a",) and not origin_of(shape).has_space


def test_fcsv_keeps_its_labels_and_statuses(read, written):
    header = VERSION + "# CoordinateSystem = LPS\n" + COLUMNS
    rows = "1,{},2.0,3.0,0,0,0,1,1,1,0,-X tip,=a,,2,1\n2,7,8,9,0,0,0,1,1,1,0, b ,,,3,0\n"
    (shape,) = read(header + rows.format(1), ".fcsv")
    assert origin_of(shape).point_names == ("-X tip", " b ") and origin_of(shape).has_space
    assert written(moved(shape, [1, 0, 0]), ".fcsv") == header + rows.format(2.0)
    swapped = written(dataclasses.replace(shape, points=shape.points[::-1]), ".fcsv")
    assert [row.split(",")[14] for row in swapped.splitlines()[3:]] == ["0", "2"]


@pytest.mark.parametrize("ending", ["3,0", "3.0,0.0", "3,0,", "3"])
def test_a_status_is_heeded_as_a_spreadsheet_saves_it(read, ending):
    (shape,) = read(f"# CoordinateSystem = LPS\n1,0,0,0,0,0,0,1,1,1,0,a,,,{ending}\n", ".fcsv")
    assert np.isnan(shape.points).all()


@pytest.mark.parametrize(
    ("line", "count", "message"),
    [("#2,4,5,6,1,1", 1, "is a comment"), ("Skull 7,,,,,", 2, "read as a missing point")],
)
def test_fcsv_neither_drops_nor_invents_a_point_in_silence(read, line, count, message):
    with pytest.warns(HamflowWarning, match=f"line 3: .*{message}"):
        text = f"# CoordinateSystem = 0\n# color = 0.4,1,1,1\n{line}\na,1,2,3,1,1\n"
        assert len(read(text, ".fcsv")[0].points) == count


def test_slicer_3_rows_get_no_version_which_would_change_their_meaning(read, written):
    with pytest.warns(HamflowWarning, match="RAS is assumed"):
        shapes = read("# name = F\n# columns = label,x,y,z,sel,vis\nnose,1,2,3,1,1\n", ".fcsv")
    assert written(shapes, ".fcsv") == (
        "# name = F\n# CoordinateSystem = RAS\n# columns = label,x,y,z,sel,vis\n"
        "nose,1.0,2.0,3.0,1,1\n"
    )


def test_an_empty_tps_specimen_is_left_out_by_name(read):
    with pytest.warns(HamflowWarning, match="no points are left out: 'b'") as caught:
        shapes = read("LM=1\n1 2\nID=a\nSCALE=2\nLM=0\nIMAGE=b.jpg\nID=1\nLM=1\n3 4\nSCALE=2\n")
    assert [shape.name for shape in shapes] == ["a", "f_2"] and len(caught) == 1


def test_an_empty_markup_is_left_out_by_name(read):
    text = json.dumps({"markups": [{"name": "box"}, {"controlPoints": placed([1, 2, 3])}]})
    with pytest.warns(HamflowWarning, match="no points are left out: 'box'"):
        assert [shape.name for shape in read(text, ".mrk.json")] == ["f_1"]


def test_a_missing_point_goes_to_tps_as_geomorph_writes_it(read, written):
    shapes = read("x,y\n-0.5,0.5\nNA,NA\n0.5,-0.5\n", ".csv")
    assert written(shapes, ".tps") == "LM=3\n-0.5 0.5\nNA NA\n0.5 -0.5\nID=f\n"


@pytest.mark.parametrize(("mark", "again"), [("-1.00000", "-1.0"), ("NA", "NA"), ("NaN", "nan")])
def test_tps_keeps_its_own_mark_for_missing_points(read, written, mark, again):
    first, second = read(f"LM=1\n{mark} {mark}\nSCALE=2\nLM=1\n3 4\nSCALE=2\n")
    lost = dataclasses.replace(second, points=first.points)
    assert written([first, lost], ".tps") == f"LM=1\n{again} {again}\nSCALE=2\n" * 2


@pytest.mark.parametrize(
    ("kind", "gap", "cells"),
    [
        ("ClosedCurve", False, [[0, 1], [1, 2], [2, 0]]),
        ("Curve", False, [[0, 1], [1, 2]]),
        ("ClosedCurve", True, [[0, 2], [2, 3], [3, 0]]),
        ("Fiducial", False, None),
    ],
)
def test_curves_have_segments_and_stay_landmarks(read, written, kind, gap, cells):
    controls = placed([0, 0, 1], [1, 0, 1], [0, 1, 1])
    controls[1:1] = [{"positionStatus": "missing"}] * gap
    (shape,) = read(markups(*controls, type=kind), ".mrk.json")
    assert_array_equal(shape.cells, cells)
    assert origin_of(shape).point_names == ("",) * len(controls)
    bare = json.loads(written(io.Shape(shape.points, cells), ".mrk.json"))
    assert bare["markups"][0]["type"] == kind


@pytest.mark.parametrize(("system", "centre"), [("LPS", [2, 4, 7]), ("RAS", [0, 0, 7])])
def test_a_box_moves_with_its_control_point(read, written, system, centre):
    text = markups(*placed([1, 2, 3]), system=system, type="ROI", center=[1, 2, 3], size=[2, 2, 2])
    (shape,) = read(text, ".mrk.json")
    assert json.loads(written(shape, ".mrk.json"))["markups"][0]["center"] == [1, 2, 3]
    with pytest.warns(HamflowWarning, match="keeps its size and orientation"):
        (box,) = json.loads(written(moved(shape, [1, 2, 4]), ".mrk.json"))["markups"]
    assert box["center"] == box["controlPoints"][0]["position"] == centre
    with pytest.raises(ValueError, match="cannot be moved"):
        written(dataclasses.replace(shape, points=np.eye(3)), ".mrk.json")


def test_markups_keep_the_status_of_a_skipped_point(read, written):
    skipped = {"label": "ear", "position": [7, 8, 9], "positionStatus": "missing"}
    (markup,) = json.loads(written(read(markups(skipped), ".mrk.json"), ".mrk.json"))["markups"]
    assert markup["controlPoints"] == [skipped]


@pytest.mark.parametrize(
    ("stated", "unit"), [("um", 1e-3), ("mm", 1), (["cm", "UCUM", "centimeter"], 10), (None, None)]
)
def test_markups_keep_their_numbers_and_their_unit(read, written, stated, unit):
    (shape,) = read(markups(*placed([500, 250, 1500]), coordinateUnits=stated), ".mrk.json")
    assert shape.points.tolist() == [[500, 250, 1500]] and origin_of(shape).unit == unit
    assert json.loads(written(shape, ".mrk.json"))["markups"][0]["coordinateUnits"] == stated


def test_an_unknown_unit_is_pointed_out(read):
    with pytest.warns(HamflowWarning, match="the unit 'furlong' is not known"):
        read(markups(*placed([1, 2, 3]), coordinateUnits="furlong"), ".mrk.json")


@pytest.mark.parametrize(
    ("suffix", "text", "written_as"),
    [
        (".json", markups(*placed([-1, -2, 3]), system="RAS"), ".mrk.json"),
        (".txt", markups(*placed([1, 2, 3])), ".mrk.json"),
        (".csv", VERSION + "# CoordinateSystem = 0\n0,-1,-2,3,0,0,0,1,1,1,0,a,,\n", ".fcsv"),
        (".txt", "LM3=1\n2 4 6\nSCALE=0.5\n", ".tps"),
    ],
    ids=["json", "json as txt", "fcsv as csv", "tps as txt"],
)
def test_formats_are_known_under_plain_suffixes(read, suffix, text, written_as):
    (shape,) = read(text, suffix)
    assert shape.points.tolist() == [[1, 2, 3]] and suffix_of(shape) == written_as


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
        (".mrk.json", markups(), "no .controlPoints"),
        (".json", '{"settings": {}}', "if it holds Slicer's markups"),
        (".mrk.json", markups({"position": [1, 2]}), "control point 0"),
        (".mrk.json", markups({"position": [1, 2, np.inf]}), "finite"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_landmark_files_are_refused(read, suffix, text, message):
    with pytest.raises(ValueError, match=f"f{suffix}.*{message}"):
        read(text, suffix)
