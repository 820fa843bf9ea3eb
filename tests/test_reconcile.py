"""Where files meet: what each says of its unit, coordinate system, axes and labels is used."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._data.reconcile import reconcile
from hamflow._data.shapes import Origin, origin_of
from hamflow._registration.options import Options
from hamflow._registration.plan import make_plan
from hamflow._registration.targets import prepare_target
from hamflow._registration.terms.choice import choose_term

X = np.array([[0.5, 0.25, 1.5], [10.5, 1, 0.5], [12, 8.5, 2.5], [4.5, 11, 6], [-2.5, 6.5, 3.75]])
NAMES = ("nasion", "bregma", "lambda", "opisthion", "basion")
RING = np.c_[np.arange(5), np.roll(np.arange(5), -1)]


def file(points=X, name="b", cells=None, **stated):
    return Origin(suffix=".csv", **stated).shape(points, cells, name)


def prepared(source, target, **options):
    return prepare_target(target, choose_term(source, [target], Options(**options)))


@given(
    rows=st.permutations(range(5)),
    columns=st.permutations(range(3)),
    units=st.tuples(*[st.sampled_from([1e-3, 1.0, 25.4, 1000.0])] * 2),
    labels=st.lists(st.text("abä-1", min_size=1), min_size=5, max_size=5, unique=True),
)
def test_the_same_shape_in_other_terms_becomes_the_source_and_goes_back(
    rows, columns, units, labels
):
    source = file(
        X / units[0], cells=RING, unit=units[0], point_names=tuple(labels), axes=(*"xyz",)
    )
    other = file(
        X[rows][:, columns] / units[1],
        cells=np.argsort(rows)[RING],
        unit=units[1],
        point_names=tuple(labels[i].upper() for i in rows),
        axes=tuple("XYZ"[k] for k in columns),
    )
    found = reconcile(other, source, "b", "a", matched=True)
    assert_allclose(found.shape.points, source.points, rtol=1e-14)
    assert_array_equal(found.shape.cells, RING)
    origin = origin_of(found.shape)
    assert origin.point_names == tuple(map(str.upper, labels)) and origin.axes == (*"XYZ",)
    assert origin.unit == pytest.approx(units[0])
    changes = [rows != sorted(rows), columns != sorted(columns), units[0] != units[1]]
    assert len(found.notes) == sum(changes)
    assert_allclose(found.restore([source.points] * 2), [other.points] * 2, rtol=1e-14)


@pytest.mark.parametrize(
    ("own", "theirs", "named"),
    [
        ("F-1 F-3 F-2 F-4 F-9", "F-1 F-2 F-3 F-4 F-5", "F-3, F-2"),
        ("F-1 F-2 F-3 F-4 F-5", "G-1 G-2 G-3 G-4 G-5", None),
        ("F-1 F-3 F-4 F-5 F-6", "F-1 F-2 F-3 F-4 F-5", None),
        ("0 1 2 3 4", "1 2 3 4 5", None),
        ("a b c d e", "a b c d typo", None),
        ("s s s s s", "s s s s s", None),
        ("a b c d e", "", None),
    ],
)
def test_labels_that_do_not_pair_off_keep_their_rows_and_warn_if_displaced(own, theirs, named):
    source, target = (file(point_names=tuple(labels.split())) for labels in (theirs, own))
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = prepared(source, target)
    assert found.given is target and not found.notes
    assert [f"labels {named} in different rows" in str(w.message) for w in caught] == [True] * bool(
        named
    )


@pytest.mark.parametrize(
    ("own", "theirs", "rows"),
    [
        ("a b c d e", "a b d c f", [0, 1, 3, 2, None]),
        ("a c d e f", "a b c d e", [0, None, 1, 2, 3]),
        ("s s t t u", "t t s s v", [2, 3, 0, 1, None]),
    ],
)
def test_labels_that_are_partly_shared_are_matched_and_the_rest_are_missing(own, theirs, rows):
    source, target = (file(point_names=tuple(labels.split())) for labels in (theirs, own))
    with pytest.warns(hf.HamflowWarning, match="count as missing"):
        found = reconcile(target, source, "b", "a", matched=True)
    assert_array_equal(found.shape.points, [[np.nan] * 3 if k is None else X[k] for k in rows])


def test_a_missing_landmark_goes_with_its_label():
    points = X[::-1].copy()
    points[0] = np.nan
    found = prepared(file(point_names=NAMES), file(points, point_names=NAMES[::-1]))
    assert_array_equal(found.aligned.points, np.r_[X[:4], [[np.nan] * 3]])


def test_labels_do_not_matter_where_points_do_not_correspond():
    target = file(X[::-1], point_names=NAMES[::-1])
    assert prepared(file(point_names=NAMES), target, loss="cloud").given is target


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"has_space": True, "ras": True}, "RAS coordinates were converted to LPS in"),
        ({"unit": 1e-3}, "is um, but none is stated in"),
        ({"unit": 25.4}, "is 25.4 mm, but none"),
    ],
)
def test_an_unusual_statement_beside_an_unmarked_file_warns_but_not_beside_an_array(
    stated, message
):
    for pair in [(file(**stated), file()), (file(), file(**stated))]:
        with pytest.warns(hf.HamflowWarning, match=message):
            assert_array_equal(prepared(*pair).given.points, X)
    assert not prepared(file(**stated), hf.io.Shape(X)).notes
    assert not prepared(file(**stated), file(**stated)).notes


def test_a_usual_statement_beside_an_unmarked_file_is_only_noted():
    (note,) = prepared(file(has_space=True, unit=1.0), file()).notes
    assert "in LPS and in mm" in note
    (note,) = prepared(file(), file(axes=(*"zyx",))).notes
    assert "in the order z, y, x" in note
    assert not prepared(file(has_space=True, ras=True), file(has_space=True, axes=(*"xyz",))).notes


def test_control_points_are_converted_and_a_note_is_given_once():
    source = file(unit=1.0)
    options = Options(control_points=file(1000 * X[:2], unit=1e-3))
    term = choose_term(source, [source], options)
    targets = [prepare_target(file(1000 * X, name, unit=1e-3), term) for name in "cd"]
    plan = make_plan(term, targets)
    assert_allclose(plan.control.points, X[:2])
    assert plan.notes_on(targets) == [
        "c, d: converted from um to mm, as in the source.",
        "control_points: converted from um to mm, as in the source.",
    ]


def test_a_curve_of_labelled_points_is_landmarks():
    labelled, plain = file(cells=RING, point_names=NAMES), file(cells=RING)
    pairs = [(labelled, labelled), (labelled, plain), (plain, labelled), (plain, plain)]
    names = [choose_term(source, [target], Options()).name for source, target in pairs]
    assert names == ["landmarks"] * 3 + ["varifold"]


IMAGE = hf.io.Image(np.eye(4, 6))


@pytest.mark.parametrize(("axes", "columns"), [("XY", [1, 0]), ("YX", [0, 1])])
def test_control_points_on_an_image_are_taken_by_the_names_of_their_axes(axes, columns):
    found = reconcile(file(X[:, :2], axes=tuple(axes)), IMAGE, "b", "the source")
    assert_array_equal(found.shape.points, X[:, columns])


@pytest.mark.slow
def test_a_result_holds_its_notes_and_its_target_in_the_sources_terms():
    target = file(X[::-1] / 1000, unit=1000.0, point_names=NAMES[::-1])
    result = hf.register(file(unit=1.0, point_names=NAMES), target, steps=1, solver="euler")
    assert result.distance < 1e-12 and len(result.notes) == 2 and "by label" in result.notes[1]
    assert_allclose(result.target.points, X)
