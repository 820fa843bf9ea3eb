"""NTSYS, Morphologika, StereoMorph and the two kinds of .pts, which are read and not written."""

import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._data.shapes import notes_of, origin_of, suffix_of

NAN = np.nan
TWO = [[[1.5, 2], [3, -4]], [[5, 6], [7, 8.25]]]
ONE = [[[1.5, 2, 3], [4, 5, -6.25]]]
COUNTS = "[individuals]\n2\n[landmarks]\n2\n[dimensions]\n2\n"


def tag(name, *rows, attributes="rownames=TRUE"):
    return "".join(
        [f"<{name} type=matrix {attributes} >\n", *(f"\t{r}\n" for r in rows), f"</{name}>\n"]
    )


def stereomorph(*elements):
    return f"<shapes type=list>\n{''.join(elements)}</shapes>\n"


# Each has a suffix, the text, the points, the specimens' names and the points' labels.
FILES = {
    "ntsys": (".nts", '"two\n1 2 4 0 dim=2\n1.5 2 3 -4\n5 6 7 8.25\n', TWO, ["f_0", "f_1"], ()),
    "ntsys with labels and broken rows": (
        ".NTS",
        "1 2L 4L 0 DIM = 2\n7 b\nx1 y1 x2 y2\n1.5 2 3\n-4\n\n5 6\n7 8.25\n",
        TWO,
        ["7", "b"],
        (),
    ),
    "ntsys with labels first": (
        ".txt",
        "1 2B 4 0 DIM=2\na 1.5 2 3 -4\nb 5 6 7 8.25\n",
        TWO,
        ["a", "b"],
        (),
    ),
    "ntsys with a point a row": (
        ".nts",
        "1 2E 3 0\n1.5 2 3 a\n4 5 -6.25 b\n",
        ONE,
        ["f"],
        ("a", "b"),
    ),
    "ntsys with a code": (
        ".nts",
        "1 2 3 1 9999 Dim=3\n9999 9999.0 9999\n1.5 2 3\n",
        [[[NAN] * 3, [1.5, 2, 3]]],
        ["f"],
        (),
    ),
    "idav's dta": (
        ".dta",
        "' made by Landmark\n1 1L 6 1 9999 Dim=3\n\na\n\n1.5 2 3\n4 5 -6.25\n",
        ONE,
        ["a"],
        (),
    ),
    "morphologika": (
        ".txt",
        f"' a comment\n{COUNTS}[Names]\nPan 1\n#2\n[labels]\nsex\n[labelvalues]\nf\nm\n"
        "[rawpoints]\n'#1\n1.5 2\n3 -4\n\n'#2\n5 6\n7 8.25\n[wireframe]\n1 2\n",
        TWO,
        ["Pan 1", "#2"],
        (),
    ),
    "bare morphologika": (
        ".txt",
        f"{COUNTS}[rawpoints]\n1.5 2\n3 -4\n5 6\n7 8.25\n",
        TWO,
        ["f_0", "f_1"],
        (),
    ),
    "stereomorph": (
        ".txt",
        stereomorph(tag("landmarks", "beak tip\t1.5\t2\t3", "2\t4\t5\t-6.25", "c\tNA\tNA\tNA")),
        [[*ONE[0], [NAN] * 3]],
        ["f"],
        ("beak tip", "2", "c"),
    ),
    "idav": (
        ".pts",
        "Version 1.0\n2\nS000  1.5 2 3  \nC000-001 4 5 -6.25\n",
        ONE,
        ["f"],
        ("S000", "C000-001"),
    ),
    "elastix": (".pts", "point\n2\n1.5 2\n3 -4\n", TWO[:1], ["f"], ()),
    "elastix as text": (".txt", "point\n2\n1.5 2 3\n4 5 -6.25\n", ONE, ["f"], ()),
}

RESAVED = {
    "as it is": str.encode,
    "by Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "as UTF-16": lambda text: text.encode("utf-16"),
    "by an old Mac": lambda text: text.replace("\n", "\r").encode(),
    "with empty cells": lambda text: text.replace("\n", "\t\t\n").encode(),
    "with decimal commas": lambda text: text.replace(".", ",").encode(),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("morphometrics")

    def read(content, suffix, **options):
        path = folder / f"f{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return io.read(path, **options)

    return read


@pytest.mark.parametrize("name", FILES)
def test_each_form_is_read_however_it_was_saved(read, name):
    suffix, text, points, names, labels = FILES[name]
    for how, resave in RESAVED.items():
        shapes = read(resave(text), suffix)
        assert_array_equal([shape.points for shape in shapes], points, how)
        assert [shape.name for shape in shapes] == names, how
        assert origin_of(shapes[0]).point_names == labels, how


@pytest.mark.parametrize("name", FILES)
def test_results_go_to_a_format_that_is_written(read, tmp_path, name):
    suffix, text, points, _, _ = FILES[name]
    shapes = read(text, suffix)
    io.write(path := tmp_path / f"warped{suffix_of(shapes[0])}", shapes)
    assert_array_equal([shape.points for shape in io.read(path)], points)


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_lost_a_line_of_numbers_is_refused(read, name):
    suffix, text, _, _, _ = FILES[name]
    shorter = "".join(line for line in text.splitlines(keepends=True) if "1.5" not in line)
    if name == "stereomorph":
        shorter = shorter.replace("rownames", "nrow=3 rownames")
    with pytest.raises(ValueError, match=r"line \d+: .*cut short"):
        read(shorter, suffix)


def test_ntsys_without_a_dimension_asks_for_it(read):
    text = "1 2 4 0\n1.5 2 3 -4\n5 6 7 8.25\n"
    with pytest.raises(ValueError, match=r"line 1: the dimension is not stated\. Give dim=2"):
        read(text, ".nts")
    assert_array_equal([shape.points for shape in read(text, ".nts", dim=2)], TWO)


def test_stereomorph_prefers_scaled_landmarks_and_knows_their_unit(read, tmp_path):
    units = "<scaling.units type=character length=1 >cm</scaling.units>\n"
    pixels = tag("landmarks.pixel", "a\t100\t200")
    (shape,) = read(stereomorph(units, pixels, tag("landmarks.scaled", "a\t1\t-2")), ".txt")
    assert shape.points.tolist() == [[1, -2]] and origin_of(shape).unit == 10
    io.write(tmp_path / "a.mrk.json", shape)
    (markup,) = json.loads((tmp_path / "a.mrk.json").read_text())["markups"]
    assert markup["coordinateUnits"][:2] == ["cm", "UCUM"]
    assert markup["controlPoints"][0]["label"] == "a"

    (shape,) = read(stereomorph(units, pixels, tag("landmarks.scaled", "a\tNA\tNA")), ".txt")
    assert shape.points.tolist() == [[100, 200]] and origin_of(shape).unit is None
    assert "in pixels" in notes_of(shape)[0]


def test_stereomorph_names_the_curves_that_it_leaves_out(read):
    curves = "<curves type=list>\n" + tag("tomium", "1\t2\t3", attributes="") + "</curves>\n"
    with pytest.warns(HamflowWarning, match="the curves 'tomium' are not"):
        (shape,) = read(stereomorph(curves, tag("landmarks", "a\t4\t5\t6")), ".txt")
    assert shape.points.tolist() == [[4, 5, 6]]


def test_elastix_indices_are_not_passed_off_as_positions(read):
    with pytest.warns(HamflowWarning, match="indices of voxels"):
        assert read("index\n1\n3 4\n", ".pts")[0].points.tolist() == [[3, 4]]


def test_a_column_headed_point_is_still_a_table(read):
    with warnings.catch_warnings(action="ignore", category=HamflowWarning):
        (shape,) = read("point\n2\n5\n7\n", ".txt", columns=[0])
    assert shape.points.tolist() == [[2], [5], [7]]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".nts", '"only a comment\n', "nothing but comments"),
        (".nts", "3 2 2 0\n1 2 3\n", "line 1.*rectangular matrix"),
        (".nts", "1 1 5 0 DIM=2\n1 2 3 4 5\n", "line 1: 5 columns"),
        (".nts", "1 999999999999 4 0 DIM=2\n1 2 3 4\n", "line 1.*4 words follow"),
        (".nts", "1 1L 4 0 DIM=2\nPan 1\n1 2 3 4\n", "spaces inside labels"),
        (".nts", "1 2 2 1 -9 DIM=2\n1 2\n3 -9\n", "line 3: only some coordinates"),
        (".nts", "1 2 2 0 DIM=2\n1 2\n3 x\n", "line 3: 'x' is not a number"),
        (".txt", "[individuals]\n1\n[rawpoints]\n1 2\n", r"\[landmarks\] is absent"),
        (".txt", f"{COUNTS}[rawpoints]\n'a\n1 2\n'b\n3 4\n5 6\n7 8\n", "line 9.*1 landmark"),
        (".txt", f"{COUNTS}[names]\na\n[rawpoints]\n1 2\n3 4\n5 6\n7 8\n", "line 8.*names"),
        (".txt", f"{COUNTS}[rawpoints]\n1 2\n3 4 5\n6\n7 8\n", "line 9.*3 value"),
        (".txt", COUNTS * 2, "line 7.*a second time"),
        (".txt", stereomorph(), "no landmarks"),
        (".txt", stereomorph(tag("landmarks", "a\t1\t2")) * 2, "line 6: a second file"),
        (".txt", "<shapes type=list>\n<landmarks type=matrix >\n1\t2\n", "line 2.*not closed"),
        (".txt", stereomorph(tag("landmarks", "a\t1\t2", "b\t1")), "line 4.*1 value"),
        (".pts", "Version 1.0\n1\nS000 1 2\n", "line 3.*2 value"),
        (".pts", "2\n1 2 3\n4 5 6\n", "IDAV Landmark's points or elastix's points"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_files_are_refused(read, suffix, text, message):
    with pytest.raises(ValueError, match=f"f{suffix}.*{message}"):
        read(text, suffix)


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 3), st.integers(2, 4), st.integers(2, 3)),
        elements=st.floats(allow_nan=False, allow_infinity=False),
    )
)
def test_every_bit_of_any_specimens_is_read(read, points):
    count, size, dim = points.shape
    rows = "".join(" ".join(map(repr, row)) + "\n" for row in points.reshape(-1, dim).tolist())
    headers = {
        ".nts": f"1 {count} {size * dim} 0 DIM={dim}\n",
        ".txt": f"[individuals]\n{count}\n[landmarks]\n{size}\n[dimensions]\n{dim}\n[rawpoints]\n",
    }
    for suffix, header in headers.items():
        assert_array_equal([s.points for s in read(header + rows, suffix, missing=NAN)], points)
