"""Groups and covariates, from a table of subjects or from the shapes' own table."""

import subprocess
import sys

import numpy as np
import pytest

import hamflow as hf
from hamflow._base.spelling import spelled_as
from hamflow._data.objects import Objects
from hamflow._data.reconcile import reconcile
from hamflow._populations.statistics.covariates import read_covariates
from hamflow._populations.statistics.sizes import size_of, sizes_of
from hamflow.io import Shape

RNG = np.random.default_rng(1)
SQUARE = np.array([[0.0, 0], [2, 0], [2, 2], [0, 2]])


def named(*names):
    return [Shape(SQUARE * (k + 1), name=name) for k, name in enumerate(names)]


@pytest.fixture
def read(tmp_path):
    def read(text, column, names="abc"):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        with spelled_as({"test": "--test", "table": "--table"}):
            (values,) = read_covariates([column], named(*names), table=tmp_path / "t.csv").values()
        return values.tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "subject,sex\nc,m\nspare,\nb,f\na,m\n",
        "sex;who\nm;A.VTK\nf;meshes/b.vtk\nm;C:\\scans\\c.mrk.json\n",
        "Study of 2020\n# a comment\nname\tnote\tSex\na\tleft, worn\tm\nb\t\tf\nc\t3\tm\n",
        '"id" "sex"\n"1" "a" "m"\n"2" "b" "f"\n"3" "c" "m"\n',
        '\ufeffsep=;\n"";"id";"sex";\r\n1;a;m;\r\n2;b;f;\r\n;;;\r\n3;c;m;\r\n',
        "id,full name,sex\na,A B,m\nb,C D,f\nc,E F,m\n",
    ],
    ids=["any order", "files", "title", "R", "Excel", "spaces"],
)
def test_tables_of_words(read, text):
    assert read(text, "sex") == ["m", "f", "m"]


def test_numbers_are_a_covariate_in_any_spelling(read):
    assert read("id;age\na;1,5\nb;−2\nc;1.000,25\nd;NA\n", "age") == [1.5, -2, 1000.25]
    assert read("id,age\na,1e3\nb,.5\nc,7\n", "AGE") == [1000, 0.5, 7]


def test_names_that_are_numbers(read):
    assert read("id,x\n12,0.2\n7.0,0.1\n", "x", ["007", "12"]) == [0.1, 0.2]
    assert read("id,x\n7,0.2\n007,0.1\n", "x", ["007", "7"]) == [0.1, 0.2]
    assert read(",id,x\n1,2,0.2\n2,1,0.1\n", "x", "12") == [0.1, 0.2]  # and not R's row numbers


def test_codes_can_be_groups_and_are_pointed_out(read):
    text = "id,site\n" + "".join(f"{name},{k % 3}\n" for k, name in enumerate("abcdef"))
    assert read(text, "site:group", "abcdef") == [*"012012"]
    assert read(text, "site:number", "abcdef") == [0, 1, 2, 0, 1, 2]
    with pytest.warns(hf.HamflowWarning, match="values 0, 1, 2.*--test site:group"):
        assert read(text, "site", "abcdef") == [0, 1, 2, 0, 1, 2]
    with pytest.warns(hf.HamflowWarning, match="'M' and 'm' are taken for two groups"):
        read("id,sex\na,M\nb,m\nc,f\n", "sex")


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("id,age\na,1\nc,2\n", "abc", "t.csv: the column 'id' lacks the subject 'b'"),
        (",id,age\n1,3,5\n2,1,6\n3,9,7\n", "123", "'id' lacks the subject '2'"),
        ("id,ages\na,1\n", "a", "no column 'age'. Did you mean 'ages'. Choose from id, ages, size"),
        ("id,age\na,1\nb,2\na,3\n", "ab", "line 4: the subject 'a' has 2 rows"),
        ("id,age\na,1\nb,\nc,NA\n", "abc", "no value for the subjects 'b', 'c'"),
        ("id,age\na,1\nb,2\nc,3y\n", "abc", "'c' has '3y'.*--test age:group"),
        ("id,age\nx,1\ny,2\n", "ab", "no column holds the subjects' names, which are 'a', 'b'"),
        ("id,age\n7,1\n", ["07", "007"], "fits both '07' and '007'"),
        ("id,age\na,1\n", "aa", "2 subjects are named 'a'"),
        ("u,v,age\na,b,1\nb,a,2\n", "ab", "either 'u' or 'v'"),
        ("id,age\n", "ab", "needs a header"),
        ("id,age,x\na,1\nb,2,3\n", "ab", "line 2: the row has 2 value"),
    ],
)
def test_a_faulty_table_is_refused_by_name(read, text, names, message):
    with pytest.raises(ValueError, match=message):
        read(text, "age", names)


def test_the_columns_of_a_long_or_a_wide_table(tmp_path):
    long, wide = tmp_path / "long.csv", tmp_path / "wide.csv"
    long.write_text(
        "specimen;sex;mass;landmark;x;y\n"
        "a;f;1,5;p;0,5;0\n;;;q;1;0\n;;;r;0;1\nb;m;2;p;0;0\nb;m;2;q;2;0\nb;m;2;r;0;2\n"
    )
    wide.write_text("id,sex,mass,x1,y1,x2,y2\na,f,1.5,0,0,1,0\nb,m,2,0,0,2,0\n")
    for path in (long, wide):
        found = read_covariates(["Sex", "mass"], hf.io.read(path)[::-1])
        assert {k: v.tolist() for k, v in found.items()} == {"Sex": ["m", "f"], "mass": [2, 1.5]}
    subjects = hf.io.read(long)
    with pytest.raises(ValueError, match=r"varies within the subject 'a'.*'p' and 'q'"):
        read_covariates(["landmark"], subjects)
    with pytest.raises(ValueError, match=r"no column 'age'.*or give table"):
        read_covariates(["age"], subjects)
    both = [Objects({"one": shape, "other": Shape(SQUARE)}, shape.name) for shape in subjects]
    assert read_covariates(["sex"], both)["sex"].tolist() == ["f", "m"]


def test_columns_outlast_a_change_of_units(tmp_path):
    (tmp_path / "a.csv").write_text("id,sex,x1 (mm),y1 (mm),x2 (mm),y2 (mm)\na,f,0,0,10,0\n")
    (tmp_path / "b.csv").write_text("id,sex,x1 (cm),y1 (cm),x2 (cm),y2 (cm)\nb,m,0,0,2,0\n")
    (a,), (b,) = hf.io.read(tmp_path / "a.csv"), hf.io.read(tmp_path / "b.csv")
    converted = reconcile(b, a, "b", "a").shape
    found = read_covariates(["sex", "size"], [a, converted])
    assert found["sex"].tolist() == ["f", "m"]
    assert found["size"] == pytest.approx([50**0.5, 200**0.5])


def test_size_is_the_centroid_size_unless_a_table_has_one(read):
    assert read("id,x\nz,1\n", "size") == pytest.approx(8**0.5 * np.array([1, 2, 3]))
    assert read("id,size\na,big\nb,small\nc,big\n", "size") == ["big", "small", "big"]


def test_a_mesh_has_one_size_however_it_is_cut():
    far = 1e6
    line = Shape(far + np.array([[0, 0], [0.1, 0], [0.2, 0], [3, 0]]), [[0, 1], [1, 2], [2, 3]])
    assert size_of(line) == pytest.approx(3 / 12**0.5)
    fan = np.vstack([SQUARE, [0.1, 0.3]]) @ [[0.6, 0, 0.8], [0, 1, 0]] + far
    for cells in ([[0, 1, 2], [0, 2, 3]], [[k, (k + 1) % 4, 4] for k in range(4)]):
        assert size_of(Shape(fan, cells)) == pytest.approx((2 * 4 / 12) ** 0.5)
    pair = Objects({"a": line, "b": Shape(far + np.array([[1.5, 4]]))}, "pair")
    assert size_of(pair) == pytest.approx((9 / 12 / 2 + 2**2) ** 0.5)


def test_missing_landmarks_and_denser_clouds_leave_the_size():
    points = RNG.normal(size=(8, 3))
    points[0] *= 10
    broken = 2 * points
    broken[0] = np.nan
    sizes = sizes_of([Shape(points), Shape(broken), Shape(3 * points)])
    assert sizes / sizes[0] == pytest.approx([1, 2, 3])
    assert np.ptp(sizes_of([Shape(points), Shape(np.tile(points, (3, 1)))])) < 1e-12


def test_real_tables(data):
    apes = read_covariates(["group"], hf.io.read(data / "csv/apes.csv"))["group"]
    assert np.unique(apes, return_counts=True)[1].tolist() == [30, 29, 26, 28, 24, 30]
    jaws = named("13_5b", "09_4i")
    found = read_covariates(["GroupId:group", "Gender"], jaws, table=data / "mandibles/groups.csv")
    assert (found["GroupId"].tolist(), found["Gender"].tolist()) == (["1", "-1"], [-1, 1])


def test_a_table_is_checked_without_waiting_for_jax():
    code = "import sys, hamflow._populations.statistics.covariates; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
