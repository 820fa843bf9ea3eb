"""Each subject gets its own value, whether a table, a dictionary or a pandas index names it."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hamflow as hf
from hamflow._cli import main
from hamflow._populations.statistics.covariates import read_covariates, read_subjects
from hamflow._populations.statistics.permutations import permutation_test
from hamflow._populations.statistics.values import as_column, by_name
from hamflow.io import Shape

ANGLES = np.arange(6) * np.pi / 3
HEXAGON = np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def ages(table, names):
    subjects = [Shape(HEXAGON, name=name) for name in names]
    return read_covariates(["age"], subjects, table=table)["age"].tolist()


@pytest.fixture
def read(tmp_path):
    def read(text, names):
        (tmp_path / "t.csv").write_text(text)
        return ages(tmp_path / "t.csv", names.split())

    return read


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("participant_id\tage\nsub-02\t2\nsub-01\t1\n", "sub-01_hemi-L_marks sub-02_hemi-L_marks"),
        ("who,age\nsub-10,2\nsub-1,1\n", "sub-1_left sub-10_left"),
        ("who,age\nsub-2,2\nsub-1,1\n", "aligned_SUB-01 aligned_SUB-02"),
        ("file,age\nsub-02_T1w.nii.gz,2\nsub-01_T1w.nii.gz,1\n", "sub-01 sub-02"),
        ("id,age\na,9\na_post,2\na_pre,1\n", "a_pre_left a_post_left"),
        ("id,age\n12,2\n7,1\n", "skull_007 skull_012"),
        ("sex,who,age\nF,b2,2\nM,a1,1\nM,c3,3\n", "a1_M b2_F"),
        ("id,visit,age\na,ses-2,2\na,ses-1,1\nb,ses-1,3\n", "a_ses-1_left a_ses-2_left"),
        ("id,visit,age\n1,1,9\n1,2,1\n2,1,2\n2,2,9\n", "1_2 2_1"),
        ("file,subject,age\ns_v1,s,2\ns_v0,s,1\n", "s_v0 s_v1"),
    ],
)
def test_a_name_with_a_head_or_a_tail_finds_its_row(read, text, names):
    assert read(text, names) == [1, 2]


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("id,age\nsub-10,1\nsub-2,2\n", "sub-1_L sub-2_L", "lacks the subject 'sub-1_L'"),
        ("id,age\nsub-1,1\nsub-2,2\n", "sub-10_L sub-2_L", "lacks the subject 'sub-10_L'"),
        ("id,age\nm_7,1\nm_8,2\n", "m_7.5 m_8_L", "lacks the subject 'm_7.5'"),
        ("id,age\na,1\nb,2\n", "a_to_b", "'a_to_b' fits the rows 'a', 'b'"),
        ("id,age\na_pre,1\na_post,2\n", "a", "'a' fits the rows 'a_pre', 'a_post'"),
        ("id,age\na,1\n", "a_pre a_post", "'a' fits both 'a_pre' and 'a_post'"),
        ("id,age\n1,1\n2,2\n", "sub-07_ses-1 sub-08_ses-2", "no column holds"),
        (",age\n1,1\n2,2\n", "scan_1 scan_2", "no column holds"),
    ],
)
def test_a_name_never_takes_the_row_of_another(read, text, names, message):
    with pytest.raises(ValueError, match=message):
        read(text, names)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(0, 120), min_size=2, max_size=12, unique=True),
    st.sampled_from(["{}", "{}_hemi-L", "run-1_{}", "x.{}.ses-10"]),
)
def test_every_number_finds_itself(numbers, pattern):
    series = pd.Series({f"sub-{number}": number for number in range(121)})
    names = [pattern.format(f"sub-{number}") for number in numbers]
    assert as_column(series, names, "values").tolist() == numbers


def test_a_shuffled_index_gives_the_p_of_the_ordered_values():
    names, x = [*"abcdefgh"], np.arange(8.0) + np.random.default_rng(0).normal(0, 0.3, 8)
    series = pd.Series(np.arange(8.0), names)
    right, shuffled = (
        permutation_test(np.outer(x, x), values, names=names, permutations=99)
        for values in (series.to_numpy(), series.sample(frac=1, random_state=1))
    )
    assert shuffled == right and right.p < 0.05


def test_which_indexes_name_the_subjects():
    def ordered(index, names):
        return list(by_name(pd.Series([1, 2], index), names, "values"))

    assert ordered([102, 101], ["101", "102"]) == [2, 1]
    assert ordered(pd.Index([1, 0], name="id"), ["0", "1"]) == [2, 1]
    assert ordered(pd.MultiIndex.from_tuples([("A", 9), ("A", 7)]), ["A_7", "A_9"]) == [2, 1]
    assert ordered([1, 0], ["0", "1"]) == ordered([5, 3], ["a", "b"]) == [1, 2]  # a sorted frame
    assert ordered(["b", "a"], ["#0", "#1"]) == [1, 2]  # arrays have no names
    with pytest.raises(ValueError, match="values lacks the subject c in its index"):
        ordered(["b", "a"], ["a", "c"])
    with pytest.raises(ValueError, match="'a' has 2 rows"):
        ordered(["a", "a"], ["a"])


def test_a_data_frame_is_a_table():
    frame = pd.DataFrame({"id": ["b", "c", "a"], "age": [2, 3, 1]})
    assert ages(frame, ["a_L", "b_L"]) == ages(frame.set_index("id"), "ab") == [1, 2]
    assert ages(frame.astype({"age": "category"}), "ab") == ["1", "2"]
    with pytest.raises(ValueError, match="missing or infinite value for 'b'"):
        ages(frame.assign(age=[None, 3, 1]), "ab")


def test_several_visits_in_the_shapes_own_table_are_found(tmp_path):
    (tmp_path / "t.csv").write_text(
        "subject,age,sex,x1,y1,x2,y2\nA,7,Male,0,0,1,0\nA,9,MALE,0,0,2,0\nB,7,female,0,0,3,0\n"
    )
    shapes = hf.io.read(tmp_path / "t.csv")
    with pytest.warns(hf.HamflowWarning, match="3 shapes are of only 2 subjects"):
        assert read_subjects(None, shapes, None) == ["A", "A", "B"]
    found = read_covariates(["sex"], shapes)
    assert found["sex"].tolist() == ["Male", "Male", "female"]


def test_masked_covariates_and_times_are_refused():
    with pytest.raises(ValueError, match="missing or infinite value for 'b'"):
        as_column(np.ma.masked_equal([1, -999, 3], -999), "abc", "values")
    with pytest.raises(ValueError, match="missing or infinite value for 'c'"):
        as_column(np.ma.masked_equal(["f", "m", "?"], "?"), "abc", "values")
    with pytest.raises(ValueError, match="times has masked values"):
        hf.regress([HEXAGON, 2 * HEXAGON], np.ma.masked_equal([1, -999], -999))


@pytest.mark.slow
def test_a_regression_through_visits(tmp_path, capsys):
    rows = [
        (subject, age, k, *point)
        for subject in "AB"
        for age in (7, 14, 30)
        for k, point in enumerate(HEXAGON * [1 + age / 50, 1], 1)
    ]
    file = tmp_path / "visits.csv"
    pd.DataFrame(rows, columns=["subject", "age", "landmark", "x", "y"]).to_csv(file, index=False)
    assert main(["regress", str(file), "--time", "age", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    times = {row["name"]: row["time"] for row in report["results"]}
    assert times == {f"{subject}_{age}": age for subject in "AB" for age in (7, 14, 30)}
    assert report["r2"] == pytest.approx(0.9999, abs=1e-4)
    with pytest.warns(hf.HamflowWarning, match="6 shapes are of only 2 subjects"):
        trend = hf.regress(file, pd.Series(times).sort_values())
    assert trend.times.tolist() == [7, 14, 30] * 2
