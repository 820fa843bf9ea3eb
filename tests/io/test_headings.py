"""Headers of several rows, as spreadsheets, pandas and DeepLabCut write them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io

POINTS = np.random.default_rng(0).normal(size=(3, 2, 2)).round(3)
WRENS = "wren_a,Shore,F,2.5,1250.5\nwren_b,Upland,M,3.25,1310.25\nwren_c,Shore,M,1.5,990.75\n"
NAMES = "specimen,site,sex,age,mass\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "t.csv"


@pytest.mark.parametrize("words", [True, False])
@pytest.mark.parametrize(
    "top",
    [
        "Details,,,Values,\n" + NAMES,
        "Details,,,Values\n" + NAMES,
        ",,,Values,\n" + NAMES,
        "Details,Details,Details,Values,Values\n" + NAMES,
        "Wrens of 2020\nDetails,,,Values,\n" + NAMES + ",,,years,g\n",
        "specimen,Details,,Values,\n,site,sex,age,mass\n",
        "specimen,Details,,age,mass\n,site,sex,,\n",
        ",Details,Details,Values,Values\n,site,sex,age,mass\nspecimen,,,,\n",
        "specimen,Details,Details,age,mass\n"
        "Unnamed: 0_level_1,site,sex,Unnamed: 3_level_1,Unnamed: 4_level_1\n",
        NAMES + ",,,years,g\n",
        NAMES + "-,-,-,(a),[oz]\n",
        NAMES + ",,,moons,grains\n",
    ],
)
def test_a_table_of_samples(file, top, words):
    file.write_text(top + WRENS)
    table = io.read_records(file, words=words)
    assert table.names == ["specimen", "site", "sex", "age", "mass"]
    assert table.numbers(["age"]).ravel().tolist() == [2.5, 3.25, 1.5]


def test_a_table_of_words_alone(file):
    file.write_text("Details,,Where\nspecimen,sex,site\na,f,shore\nb,m,shore\n")
    assert io.read_records(file, words=True).names == ["specimen", "sex", "site"]
    for text in (",sex\na,m\nb,f\n", "id,,sex\na,worn,m\nb,,m\n"):  # no first row is a heading
        file.write_text(text)
        assert io.read_records(file, words=True).columns["sex"][0] == "m"


def test_names_that_repeat_take_their_band(file):
    file.write_text("id,before,,after,\n,mass,length,mass,length\na,1,2,3,4\nb,5,6,7,8\n")
    table = io.read_records(file)
    assert table.names == ["id", "before_mass", "before_length", "after_mass", "after_length"]


def comes_back(file, names):
    shapes = io.read(file)
    assert [shape.name for shape in shapes] == names
    assert_array_equal([shape.points for shape in shapes], POINTS)
    io.write(file.with_name("back.csv"), shapes)
    assert file.with_name("back.csv").read_text() == file.read_text()


@pytest.mark.parametrize("points", [["nose", "tail"], [1, 2]])
@pytest.mark.parametrize("axes_first", [False, True])
@pytest.mark.parametrize("levels", [None, ["landmark", "axis"]])
def test_the_multiindex_of_pandas(file, points, axes_first, levels):
    columns = pd.MultiIndex.from_product([points, ["x", "y"]], names=levels)
    table = pd.DataFrame(POINTS.reshape(3, 4), pd.Index([*"abc"], name="specimen"), columns)
    (table.swaplevel(axis=1).sort_index(axis=1) if axes_first else table).to_csv(file)
    comes_back(file, [*"abc"])


@pytest.mark.parametrize("animals", [[], [["mouse1"]]])
def test_deeplabcut(file, animals):
    levels = [["DLC_resnet50"], *animals, ["nose", "tail"], ["x", "y", "likelihood"]]
    names = ["scorer", *["individuals"] * len(animals), "bodyparts", "coords"]
    values = np.dstack([POINTS, np.full((3, 2), 0.99)]).reshape(3, 6)
    pd.DataFrame(values, columns=pd.MultiIndex.from_product(levels, names=names)).to_csv(file)
    comes_back(file, [*"012"])


def test_merged_cells_over_the_axes_and_a_row_of_units(file):
    rows = [
        f"{name},{','.join(map(str, p.ravel()))}\n" for name, p in zip("abc", POINTS, strict=True)
    ]
    file.write_text("specimen,nose,,tail,\n,x,y,x,y\n,mm,mm,mm,mm\n" + "".join(rows))
    comes_back(file, [*"abc"])


def test_a_first_row_of_missing_points_is_no_heading(file):
    file.write_text("bodyparts,a,a,b,b\ncoords,x,y,x,y\nimg0.png,,,,\nimg1.png,1,2,3,4\n")
    blank, placed = io.read(file)
    assert np.isnan(blank.points).all() and placed.points.tolist() == [[1, 2], [3, 4]]


def test_a_first_row_without_a_name_is_no_heading(file):
    file.write_text("bodyparts,a,a,b,b\ncoords,x,y,x,y\n,1,2,3,4\n,5,6,7,8\n,2,3,4,5\n")
    assert [shape.points[0, 0] for shape in io.read(file)] == [1, 5, 2]


@pytest.mark.parametrize("words", [True, False])
def test_a_row_of_totals_is_no_sample(file, words):
    file.write_text(NAMES + WRENS + "Total,,,7.25,3551.5\n")
    with pytest.warns(HamflowWarning, match="sums up the others"):
        table = io.read_records(file, words=words)
    assert table.numbers(["age"]).ravel().tolist() == [2.5, 3.25, 1.5]
