"""Tables in which several columns together tell the shapes apart."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._populations.regression.times import read_times

POINTS = np.random.default_rng(0).normal(size=(6, 4, 2)).round(3)
NAMES = ["A_7", "A_14", "A_30", "B_7", "B_14", "B_30"]


def visits(*names):
    keys = itertools.product("AB", [7, 14, 30], [1, 2, 3, 4])
    rows = [(*key, *point) for key, point in zip(keys, POINTS.reshape(-1, 2), strict=True)]
    return pd.DataFrame(rows, columns=[*(names or ("subject", "age", "landmark")), "x", "y"])


@pytest.fixture
def read(tmp_path):
    def read(table):
        table.to_csv(tmp_path / "t.csv", index=False)
        return io.read(tmp_path / "t.csv")

    return read


def check(shapes, names=NAMES):
    assert [shape.name for shape in shapes] == names
    assert_array_equal([shape.points for shape in shapes], POINTS)


@pytest.mark.parametrize(
    "names",
    [
        ("subject", "age", "landmark"),
        ("Patient ID", "Alter", "LM"),
        ("mouse", "dose", "point"),
        ("id", "visit_no", "landmark"),
        ("mouse", "day", "feature"),
        ("participant_id", "Age (years)", "label"),
    ],
)
def test_visits_are_read_and_come_back_whole(read, tmp_path, names):
    table = visits(*names).assign(sex=["f"] * 12 + ["m"] * 12, sure=np.arange(24) % 5 > 0)
    shapes = read(table)
    check(shapes)
    assert read_times(names[1], shapes, None, "time").tolist() == [7, 14, 30] * 2
    io.write(tmp_path / "back.csv", shapes)
    assert (tmp_path / "back.csv").read_text() == (tmp_path / "t.csv").read_text()


def test_columns_of_which_no_name_is_known_get_a_warning_that_can_be_settled(read):
    with pytest.warns(HamflowWarning, match="told apart by 'Tier', 'Alter'.*'Punkt'"):
        check(read(visits("Tier", "Alter", "Punkt")))
    check(read(visits("Tier", "Alter", "landmark")))


def test_three_columns_may_be_needed(read):
    table = visits().assign(side=(["L"] * 4 + ["R"] * 4 + ["L"] * 4) * 2)
    names = [f"{subject}_{rest}" for subject in "AB" for rest in ("L_7", "R_7", "L_30")]
    check(read(table.replace({"age": {14: 7}})), names)


def test_visits_without_labels_for_their_landmarks(read):
    check(read(visits().drop(columns="landmark")))
    table = visits("subject", "weight", "landmark").drop(columns="landmark")
    table.loc[table.subject == "B", "weight"] += 1
    check(read(table), [*NAMES[:3], "B_8", "B_15", "B_31"])


@pytest.mark.parametrize("name", ["curve", "side"])
def test_the_parts_of_a_shape_are_no_visits(read, name):
    table = visits("subject", name, "tooth").astype({name: str, "tooth": str})
    table[[name, "tooth"]] = "no" + table[[name, "tooth"]]
    assert [len(shape.points) for shape in read(table)] == [12, 12]


def test_merged_cells(read):
    table = visits().astype({"age": str})
    table.loc[table.duplicated(["subject", "age"]), "age"] = ""
    table.loc[table.duplicated("subject"), "subject"] = ""
    shapes = read(table)
    check(shapes)
    assert read_times("age", shapes, None, "time").tolist() == [7, 14, 30] * 2


def test_a_landmark_without_a_row_comes_back_in_its_own_visit(read, tmp_path):
    with pytest.warns(HamflowWarning, match="'A_14' have no row"):
        shapes = read(visits().drop(index=4))
    io.write(tmp_path / "back.csv", shapes)
    assert (tmp_path / "back.csv").read_text().splitlines()[5] == "A,14,1,nan,nan"


def test_a_repeated_row_is_no_visit(read):
    table = visits().assign(note="")
    again = table.iloc[[5]].assign(note="placed again", x=9.0)
    with pytest.raises(ValueError, match="twice"):
        read(pd.concat([table, again]))
    with pytest.raises(ValueError, match="twice"):
        read(pd.concat([table, again]).query("age == 14"))


def test_visits_in_wide_form_keep_their_subject(read, tmp_path):
    keys = pd.DataFrame(itertools.product("AB", [7, 14, 30]), columns=["subject", "age"])
    columns = [f"{axis}{k}" for k in range(1, 5) for axis in "xy"]
    shapes = read(keys.join(pd.DataFrame(POINTS.reshape(6, 8), columns=columns)))
    check(shapes)
    io.write(tmp_path / "back.csv", shapes)
    assert (tmp_path / "back.csv").read_text() == (tmp_path / "t.csv").read_text()


def test_a_renamed_visit_is_written_under_its_new_name(read, tmp_path):
    first, *rest = read(visits())
    io.write(tmp_path / "back.csv", [dataclasses.replace(first, name="C"), *rest])
    check(io.read(tmp_path / "back.csv"), ["C_7", *NAMES[1:]])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.permutations(range(24)), st.permutations(["subject", "age", "landmark", "x", "y"]))
def test_no_order_of_rows_or_columns_changes_a_visit(rows, columns):
    table = visits().iloc[rows][columns]
    shapes = {shape.name: shape.points for shape in io.read_frame(table, "table")}
    first = table[table.subject == table.subject.iloc[0]]
    order = first[first.age == first.age.iloc[0]].landmark.to_numpy() - 1
    assert_array_equal([shapes[name] for name in NAMES], POINTS[:, order])


def test_an_empty_column_of_landmarks_does_not_join_the_visits(read):
    check(read(visits().assign(landmark="")))


def test_a_stray_full_stop_makes_no_new_landmark(read):
    table = visits().assign(landmark=["nose", "ear", "eye", "chin"] * 6)
    table.loc[4, "landmark"] = "nose."
    check(read(table))
