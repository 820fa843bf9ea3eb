"""Writing landmarks and reading them again loses no name, label, unit, point or gap."""

import csv
import json
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hamflow import io
from hamflow._data.shapes import Origin, origin_of

AWKWARD = ["=1+1", "-X tip", "'-x", "#a", '"', 'a,"b', "LM=3", "12", "NA", "nan", "Müller", "किताब"]
LETTERS = string.punctuation + " aZ01é−＝\u00a0\u0301\u200f頭🦴"
ANY_LETTERS = LETTERS + "\0\t\r\n\x1a\u2028\ufeff"  # which a format of lines cannot hold
TEXT = st.sampled_from(AWKWARD) | st.text(LETTERS, max_size=8)
NAMES = TEXT.map(str.strip).filter(bool)
POINT = st.just([np.nan] * 3) | st.lists(st.floats(-1e300, 1e300), min_size=3, max_size=3)


@st.composite
def shapes(draw, names=NAMES, labels=TEXT):
    points = draw(st.lists(POINT.filter(lambda point: point != [-1] * 3), min_size=1, max_size=4))
    origin = Origin(
        suffix=".csv",
        ras=draw(st.booleans()),
        unit=draw(st.sampled_from([None, 1.0, 1e-3, 10.0, 25.4])),
        point_names=tuple(draw(labels) for _ in points),
    )
    return origin.shape(np.array(points), name=draw(names))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("round_trips")


def again(path, given):
    io.write(path, given)
    return io.read(path, missing=np.nan)


@given(st.lists(shapes(), min_size=1, max_size=3))
def test_tps_keeps_names_and_points(folder, given):
    found = again(folder / "a.tps", given)
    assert [shape.name for shape in found] == [shape.name for shape in given]
    for new, old in zip(found, given, strict=True):
        assert_array_equal(new.points, old.points)
    first = (folder / "a.tps").read_bytes()
    again(folder / "a.tps", found)
    assert (folder / "a.tps").read_bytes() == first


@given(
    st.lists(shapes(st.text(ANY_LETTERS, min_size=1), st.text(ANY_LETTERS)), min_size=1, max_size=3)
)
def test_markups_keep_any_text_and_the_unit(folder, given):
    found = again(folder / "a.mrk.json", given)
    stored = json.loads((folder / "a.mrk.json").read_text())["markups"]
    for new, old, markup in zip(found, given, stored, strict=True):
        before, after = origin_of(old), origin_of(new)
        assert_array_equal(new.points, old.points)
        assert (new.name, after.unit, after.ras) == (old.name, before.unit, before.ras)
        labels = tuple(control["label"] for control in markup["controlPoints"])
        assert labels == after.point_names == before.point_names


@given(shapes())
def test_labels_pass_through_both_of_slicers_formats(folder, given):
    labels, shape = origin_of(given).point_names, given
    for suffix in ".fcsv", ".fcsv", ".mrk.json", ".fcsv":
        (shape,) = again(folder / f"a{suffix}", shape)
        assert_array_equal(shape.points, given.points)
        assert (origin_of(shape).point_names, origin_of(shape).ras) == (
            labels,
            origin_of(given).ras,
        )
    rows = (folder / "a.fcsv").read_text("utf-8").split("\n")[3:-1]
    assert tuple(row[11] for row in csv.reader(rows)) == labels  # the field that Slicer shows
