"""What a table says of itself is kept, and goes out as it came in."""

import csv
import dataclasses
import gzip
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._data.shapes import Origin, origin_of, suffix_of
from hamflow.io._names import csv_line
from hamflow.io._numbers import is_number

NAN = [np.nan] * 3
SLICER = (
    "label,{},defined,selected,visible,locked,description\n"
    "nasion,-0.5,-0.25,1.5,1,1,1,0,\nlambda,7.0,0.0,0.0,0,0,1,1,lost\nbasion,2.5,-6.5,3.75,1,1,0,0,\n"
)
BIGWARP = (
    '"Pt-0","true","0.5","1.0","2.0","3.0","4.0","5.0"\n'
    '"ear","false","6.0","7.0","8.0","9.0","1.0","2.0"\n'
    '"Pt-2","true","3.0","4.0","5.0","Infinity","Infinity","Infinity"\n'
)

PIECES = [*"#%=+-@'\",;| .\u00a0", "//", "1", "25", "0.5", "1e3", "NA", "nan", "x", "m", "ü", "कि"]
NAMES = (
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=6)
    .map("".join)
    .map(str.strip)
    .filter(bool)
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.fixture
def read(tmp_path):
    def read(text, suffix=".csv", **options):
        (tmp_path / f"t{suffix}").write_text(text, encoding="utf-8")
        return io.read(tmp_path / f"t{suffix}", **options)

    return read


@pytest.fixture
def written(tmp_path):
    def written(shapes, suffix=".csv"):
        io.write(tmp_path / f"out{suffix}", shapes)
        return (tmp_path / f"out{suffix}").read_text(encoding="utf-8")

    return written


@given(
    names=st.lists(NAMES, min_size=2, max_size=4, unique=True),
    suffix=st.sampled_from([".csv", ".tsv", ".txt", ".csv.gz"]),
    dim=st.integers(1, 4),
    seed=st.integers(0, 1000),
)
def test_shapes_with_awkward_names_come_back(folder, names, suffix, dim, seed):
    rng = np.random.default_rng(seed)
    shapes = [io.Shape(rng.integers(-9, 9, (rng.integers(1, 4), dim)) / 2, name=n) for n in names]
    shapes[seed % 2].points[seed % 3 :: 3][1:] = np.nan
    found = shapes
    for path in (folder / "first.csv", folder / f"second{suffix}"):  # a new table, then its form
        io.write(path, found)
        found = io.read(path)
        assert [shape.name for shape in found] == names
        for shape, again in zip(shapes, found, strict=True):
            assert_array_equal(again.points, shape.points)


@given(
    labels=st.lists(NAMES, min_size=1, max_size=4, unique=True),
    suffix=st.sampled_from([".csv", ".tsv"]),
    count=st.integers(1, 2),
)
def test_awkward_labels_come_back(folder, labels, suffix, count):
    points = np.arange(2 * len(labels)).reshape(-1, 2) / 4
    origin = Origin(suffix=".fcsv", point_names=tuple(labels))
    io.write(folder / f"a{suffix}", [origin.shape(points, name=name) for name in "ab"[:count]])
    shapes = io.read(folder / f"a{suffix}")
    assert [origin_of(shape).point_names for shape in shapes] == [tuple(labels)] * count
    assert_array_equal([shape.points for shape in shapes], [points] * count)


@given(st.lists(NAMES, min_size=1, max_size=4))
def test_lines_of_csv_hold_no_formula_and_come_back(folder, names):
    rows = [["%id", "=1+1", "b"], *([name, k + 0.5, 2] for k, name in enumerate(names))]
    text = "".join(map(csv_line, rows))
    for cell, _, _ in csv.reader(text.splitlines()):
        assert cell[0] not in "=+-@" or is_number(cell)
    (folder / "a.csv").write_text(text, encoding="utf-8")
    records = io.read_records(folder / "a.csv")
    assert records.names == rows[0] and list(records.columns["%id"]) == names


def test_lines_of_csv():
    assert csv_line(["#a", "=1+1", None, -0.5, "Mus 25", "@x"]) == "\"#a\",'=1+1,,-0.5,Mus 25,'@x\n"
    assert list(csv.reader([csv_line([None])])) == [[""]]


@pytest.mark.parametrize(("axes", "sign"), [("r,a,s", -1), ("l,p,s", 1), ("R,A,S", -1)])
def test_slicer_tables(read, axes, sign):
    (shape,) = read(SLICER.format(axes))
    expected = np.array([[-0.5, -0.25, 1.5], NAN, [2.5, -6.5, 3.75]]) * [sign, sign, 1]
    assert_array_equal(shape.points, expected)
    origin = origin_of(shape)
    assert origin.has_space and origin.ras == (sign < 0)
    assert origin.point_names == ("nasion", "lambda", "basion")


def test_slicer_columns_in_another_order(read):
    (shape,) = read("defined,s,a,r,label\n1,3,2,1,a\n0,,,,b\n")
    assert_array_equal(shape.points, [[-1, -2, 3], NAN])
    with pytest.raises(ValueError, match="line 2: 'defined' is 'maybe'"):
        read("label,r,a,s,defined\na,1,2,3,maybe\n")


def test_defined_follows_the_points(read, written):
    (shape,) = read("label,r,a,s,defined\na,1,2,3,1\nb,0,0,0,0\n")
    text = written(dataclasses.replace(shape, points=[NAN, [4, 5, 6]]))
    assert text == "label,r,a,s,defined\na,0.0,0.0,0.0,0\nb,-4.0,-5.0,6.0,1\n"


def test_bigwarp(read, written):
    moving, fixed = read(BIGWARP)
    assert (moving.name, fixed.name) == ("t_moving", "t_fixed")
    assert_array_equal(moving.points, [[0.5, 1, 2], NAN, [3, 4, 5]])
    assert_array_equal(fixed.points, [[3, 4, 5], NAN, NAN])
    assert written(fixed).startswith("label,x,y,z\nPt-0,3.0,4.0,5.0\near,nan,")


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".csv", SLICER.format("r,a,s")),
        (".csv", SLICER.format("l,p,s")),
        (".csv", BIGWARP),
        (".csv", "index,axis-0,axis-1\n0.0,0.5,1.5\n1.0,2.5,3.5\n"),
        (".csv", "name,x,y\n,(mm),(mm)\na,0.5,1.5\n"),
        (".csv", "'=1+1,x,y\n'@a,0.5,1.5\n"),
        (".txt", "# x y\n0.5 1.5\n"),
        (".txt", "molar 2\t0.5\t1.5\nmolar 1\t2.5\t3.5\n"),
        (".xyz", "0.5 1.5 2.5\n"),
    ],
)
def test_a_table_goes_out_as_it_came(read, written, suffix, text):
    assert written(read(text, suffix), suffix) == text


def test_a_header_never_names_a_unit_that_no_longer_holds(written):
    for unit, header in [(10.0, "x (cm),y (cm)"), (1.0, "x,y")]:
        shape = Origin(suffix=".csv", axes=("x (cm)", "y (cm)"), unit=unit).shape([[1, 2]])
        assert written(shape) == f"{header}\n1.0,2.0\n"


def test_a_formula_in_a_header_goes_out_as_text(read, written):
    assert written(read("x,y,=1+1\n1,2,a\n")) == "x,y,'=1+1\n1.0,2.0,a\n"


def test_axes_and_their_system_outlast_the_form(read, written):
    (shape,) = read("label,r,a,s\nnose,1,2,3\n")
    assert written(dataclasses.replace(shape, points=[[1, 2, 3]] * 2)).startswith("r,a,s\n-1.0,")
    assert written([shape, shape]).startswith("specimen,landmark,r,a,s\nt,nose,1.0,2.0,3.0\n")


@pytest.mark.parametrize(
    ("text", "point_names", "axes"),
    [
        ("1,2\n3,4\n", (), ()),
        ("b,1,2\na,3,4\n", ("b", "a"), ()),
        (",Y,X\n1,1,2\n2,3,4\n", ("1", "2"), ("X", "Y")),
        ("lm,label,x,y\n1,b,1,2\n2,a,3,4\n", ("b", "a"), ("x", "y")),
        ("name,x,y\nskull,1,2\nskull,3,4\n", (), ("x", "y")),
        ("specimen,lm,x,y\nA,b,1,2\nA,a,3,4\nB,a,1,2\nB,b,3,4\n", ("b", "a"), ("x", "y")),
        ("specimen,bone,x,y\nA,b,1,2\nA,a,3,4\nB,a,1,2\nB,b,3,4\n", ("a", "b"), ("x", "y")),
        (",specimen,x,y\n0,A,1,2\n1,A,3,4\n2,B,1,2\n3,B,3,4\n", (), ("x", "y")),
        ("id,jaw.X,jaw.Y,eye.X,eye.Y\nA,1,2,3,4\n", ("jaw", "eye"), ("X", "Y")),
        ("id,x1,y1,x2,y2\nA,1,2,3,4\n", ("1", "2"), ("x", "y")),
    ],
)
def test_names_of_points_and_axes(read, text, point_names, axes):
    origin = origin_of(read(text)[-1])
    assert (origin.point_names, origin.axes, origin.has_space) == (point_names, axes, False)


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("X (µm),Y (µm)", 1e-3),
        ("x [m],y [m]", 1e3),
        ("x_cm,y_cm", 10),
        ("x,y\nmm,mm", 1),
        *((header, None) for header in ["x,y", "x_m,y_m", "x (px),y (px)", "x (mm),y (cm)"]),
    ],
)
def test_units(read, header, unit):
    (shape,) = read(f"{header}\n1,2\n")
    assert origin_of(shape).unit == unit and shape.points.tolist() == [[1, 2]]


@pytest.mark.parametrize("suffix", [".xyz", ".particles"])
@pytest.mark.parametrize(
    "rows", [[[1, 2, 3], [0.5, 1, 2], [4, 5, 6]], [[k, 9, 0.5] for k in range(5)]]
)
def test_lists_of_points_have_no_header_and_no_index(read, tmp_path, suffix, rows):
    (shape,) = read("".join(" ".join(map(str, row)) + " \n" for row in rows), suffix)
    assert shape.points.tolist() == rows and suffix_of(shape) == suffix
    io.write(tmp_path / f"a{suffix}", read("label,x,y,z\na,1,2,3\n"))
    assert np.loadtxt(tmp_path / f"a{suffix}").tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="holds one shape"):
        io.write(tmp_path / f"a{suffix}", [shape, shape])


def test_colours_in_a_list_of_points(read, written):
    text = "0.5 1.5 2.5 255 0 0\n3.5 4.5 5.5 0 9 0\n"
    with pytest.warns(HamflowWarning, match=r"first three.*columns=\[0, 1, 2\]"):
        (shape,) = read(text, ".xyz")
    assert shape.points.shape == (2, 3) and written(shape, ".xyz") == text


@pytest.mark.parametrize("suffix", [".csv.gz", ".tsv.gz", ".TXT.GZ"])
def test_gzipped_tables(tmp_path, suffix):
    path, content = tmp_path / f"jaw{suffix}", b"X;Y\n0,5;1,5\n2,5;3,5\n"
    path.write_bytes(gzip.compress(content))
    (shape,) = io.read(path)
    assert shape.name == "jaw" and shape.points.tolist() == [[0.5, 1.5], [2.5, 3.5]]
    assert io.read_records(path).numbers(["Y"]).tolist() == [[1.5], [3.5]]
    io.write(out := tmp_path / f"out{suffix_of(shape)}", shape)
    assert gzip.decompress(out.read_bytes()) == content


@pytest.mark.parametrize("read", [io.read, io.read_records])
def test_gzipped_files_that_are_refused(tmp_path, monkeypatch, read):
    monkeypatch.setattr("hamflow.io._source.MAX_BYTES", 400)
    path, whole = tmp_path / "a.csv.gz", gzip.compress(b"1,2\n" * 100)
    for content, message in [
        (whole + gzip.compress(b"\n"), "unpacked, it is over the limit"),
        (whole[:-4], "cut short"),
        (b"1,2\n", "take .gz off"),
        (gzip.compress(b""), "empty"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=rf"a\.csv\.gz: .*{message}"):
            read(path)
    path.write_bytes(whole)
    assert read(path)


def test_file_names_keep_combining_marks():
    names = ["किताब", "कातिब", "தமிழ்", "שָׁלוֹם", "Müller"]
    assert io.safe_file_names(names) == names


@pytest.mark.slow
def test_file_names_are_utf8_in_any_locale(tmp_path):
    code = (
        "import sys; from hamflow import io\n"
        "(name,) = io.safe_file_names(['M\\xfcller'])\n"
        "io.write(path := f'{sys.argv[1]}/{name}.csv', io.Shape([[1, 2]]))\n"
        "assert io.read(path)[0].name == 'M\\xfcller'"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", code, tmp_path], env=os.environ | ascii_only, check=True)
    assert os.listdir(os.fsencode(tmp_path)) == ["Müller.csv".encode()]
