import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._base.spelling import spelled_as

FLAGS = {n: f"--{n}" for n in ["columns", "header", "delimiter", "decimal", "dim", "kind"]}
CLEAN = [[1.5, -2.25], [3.5, 4.0], [-5.75, 6.5], [0.5, 8.0]]
BODY = "1.5,-2.25\n3.5,4.0\n-5.75,6.5\n0.5,8.0\n"
COMMAS = BODY.replace(",", ";").replace(".", ",")


def prefixed(cells):
    return "".join(f"{cell},{row}\n" for cell, row in zip(cells, BODY.split(), strict=True))


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return io.read(tmp_path / "t.csv", **options)

    return read


FORMS = {
    "bare": BODY,
    **{h: f"{h}\n{BODY}" for h in ["x,y", "X,Y", "px,py", "q1,q2", "x0,x1", "V1,V2", '"x","y"']},
    "units": "X (mm),Y (mm)\n" + BODY,
    "row of units": "x,y\nmm,mm\n" + BODY,
    "swapped": "y,x\n-2.25,1.5\n4,3.5\n6.5,-5.75\n8,.5",
    "semicolons": BODY.replace(",", ";"),
    "tabs": BODY.replace(",", "\t"),
    "spaces": BODY.replace(",", "   "),
    "comma and space": BODY.replace(",", ", "),
    "decimal commas": "x;y\n" + COMMAS,
    "decimal commas and spaces": COMMAS.replace(";", " "),
    "quoted decimal commas": '"1,5","-2,25"\n"3,5",4\n"-5,75","6,5"\n"0,5",8\n',
    "Excel's hint": "sep=;\n" + COMMAS,
    "CRLF": BODY.replace("\n", "\r\n"),
    "CR": BODY.replace("\n", "\r"),
    "blank rows": "\n,\n" + BODY.replace("\n", "\n \n") + ",\n",
    "trailing commas": "x,y,\n" + BODY.replace("\n", ",\n"),
    "title": "Skull 12 in 2024\n\nx,y\n" + BODY,
    "padded title": "Skull 12,\n" + BODY,
    "settings": "scale,0.5\nx,y\n" + BODY,
    "title with a number": "Landmarks of skull 12\n" + BODY.replace(",", " "),
    "title that could be a header": "Landmark coordinates\n" + BODY.replace(",", " "),
    "comment that could be a header": "# Specimen A\n" + BODY.replace(",", " "),
    "comments": "# 1,2\n% more\n" + BODY + "# end",
    "count": "4\n" + BODY,
    "labels": prefixed(["nose", '"ear, left"', "LM 3", "4a"]),
    "line break in a label": prefixed(['"nose\ntip"', "b", "c", "d"]),
    "index": "Index,x,y\n" + prefixed(range(4)),
    "index with other names": "id,a,b\n" + prefixed(range(4)),
    "pandas": ",0,1\n" + prefixed(range(4)),
    "R": '"V1" "V2"\n' + prefixed(['"1"', '"2"', '"3"', '"4"']).replace(",", " "),
    "savetxt": "# i,x,y\n" + prefixed(range(4)),
    "hashes": "#,x,y\n" + prefixed(["#1", "#2", "#3", "#4"]),
    "true minus": BODY.replace("-", "−"),
    "Fortran": BODY.replace("1.5", "0.15D+01"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result(read, form):
    (shape,) = read(FORMS[form])
    assert shape.points.tolist() == CLEAN


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 0], [1, 0]],
        [[0, 0], [1, 0], [2, 1]],
        [[0, 1], [1, 0], [2, 2]],
        [[0, 0, 0], [1, 0, 0], [2, 1, 0]],
        [[1, 2, 3], [4, 5, 6], [7, 8, 9]],
        [[0, 0], [1, 0], [1, 1], [0, 1]],
        [[0], [1], [2], [3], [4]],
        [[0, 1, 2]],
        [[7]],
        np.random.default_rng(0).integers(0, 256, (5, 784)).tolist(),
    ],
)
@pytest.mark.parametrize("delimiter", ", ")
def test_small_honest_files_read_plainly(read, rows, delimiter):
    assert read("\n".join(delimiter.join(map(str, r)) for r in rows))[0].points.tolist() == rows


@pytest.mark.parametrize(
    ("text", "argument", "flag", "options", "expected"),
    [
        (prefixed(range(4)), "columns=[1, 2]", "--columns 1,2", {"columns": [1, 2]}, CLEAN),
        (prefixed(range(1, 5)), "columns=[1, 2]", "--columns 1,2", {"dim": 2}, CLEAN),
        ("k,a,b\n" + prefixed(range(4)), "columns=", "--columns", {"columns": "A,b"}, CLEAN),
        ("0,1\n" + BODY, "header=True", "--header or", {"header": True}, CLEAN),
        ("0,1\n" + BODY, "header=False", "--no-header", {"header": False}, [[0, 1], *CLEAN]),
        ("1st,2nd\n" + BODY, "header=True", "--header", {"header": True}, CLEAN),
        ("x\n1,5\n2,25\n", "decimal=','", "--decimal ,", {"decimal": ","}, [[1.5], [2.25]]),
        ("1:2\n3:4\n", "delimiter=';'", "--delimiter ';'", {"delimiter": ":"}, [[1, 2], [3, 4]]),
        ("qx,qy,px,py\n1,2,3,4\n", "dim=2", "--dim 2", {"dim": 2}, [[1, 2], [3, 4]]),
    ],
)
def test_the_option_that_a_refusal_names_settles_it(read, text, argument, flag, options, expected):
    with pytest.raises(ValueError) as in_python:
        read(text)
    with spelled_as(FLAGS), pytest.raises(ValueError) as in_the_command:
        read(text)
    assert argument in str(in_python.value) and " --" not in str(in_python.value)
    assert flag in str(in_the_command.value) and argument not in str(in_the_command.value)
    assert read(text, **options)[0].points.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message", "size"),
    [
        ("0,5\n1,7\n2,3\n3,9\n", "looks like an index", (4, 2)),
        ("1,10,20\n2,30,45\n3,50,60\n", "looks like an index", (3, 3)),
        (prefixed([1, 2, 5, 6]), "looks like an index", (4, 3)),
        ("V1,V2,V3\n" + prefixed(range(4)), "looks like an index", (4, 3)),
        ("Specimen A\n5 193\n53 27\n", "is a title", (2, 1)),
        ("Specimen A left\n.5 1 2\n.7 3 4\n", "If it is a label", (2, 3)),
        (prefixed([*"abc", "Total"]), "line 4.*sums up", (4, 2)),
        ("1,234\t5,678\n", "not as thousands", (1, 2)),
        ("1,2\n,\n3,4\n", "line 2: a row of empty cells", (2, 2)),
        ("x,y,depth\n1,2,.5\n3,4,.7\n", "depth are not read", (2, 2)),
        (prefixed("aabb"), "name their column 'specimen'", (4, 2)),
        ("1 2 3\n.5 .5 .5\n.1 .2 .3\n", "Deformetrica's header", (2, 3)),
    ],
)
def test_a_likely_reading_gets_a_warning(read, text, message, size):
    with pytest.warns(HamflowWarning, match=message):
        assert read(text)[0].points.shape == size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no row has numbers"),
        ("1,2\n3\n5,6\n", "line 2: the row has 1"),
        ("1,2\n3,4,5\n5,6\n", "line 2: the row has 3"),
        ("1.5\n" + BODY, "line 1"),
        ("1.5x,2\n" + BODY, "line 1"),
        ("1.5x,2.5y\n" + BODY, "line 1"),
        ("abc,2\n" + BODY, "line 1"),
        ("1.5;2.5\n" + BODY, "line 1"),
        ("x,y\nabc,def\n" + BODY, "line 2: 'abc'"),
        ("#DIV/0!,2\n" + BODY, "line 1"),
        ("nose,1\n" + prefixed("abcd"), "line 1"),
        (BODY + "1,inf\n", "line 5: a coordinate is infinite"),
        (BODY + "1,1e999\n", "line 5: a coordinate is infinite"),
        (BODY + "1,1_0\n", "line 5: '1_0'"),
        (BODY + "1,\n", "line 5: only some"),
        ("x,y\n1,5,2,5\n", "line 2: the row has 4"),
        ("1,5;2\n3.5;4\n", "line 2.*decimal marks"),
        ("2 2 3\n\n.1 .2 .3\n.4 .5 .6\n", "line 1: the header announces 2 × 2"),
        ("specimen,lm,x,y\na,1,0,0\na,1,1,1\n", "line 3.*twice"),
        ("1,2\n\0\0\0", "not text"),
    ],
)
def test_bad_tables_are_refused(read, text, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}"):
        read(text)


def test_missing_landmarks_keep_their_index(read):
    assert_array_equal(read("NA,NA\n1,2\nnan,NaN")[0].points, [[np.nan] * 2, [1, 2], [np.nan] * 2])


@pytest.mark.parametrize(
    "text",
    [
        "Specimen ID,group,landmark,x,y\na,f,1,1,2\na,f,2,3,4\nb,f,1,5,6\nb,f,2,7,8",
        "id,x,y\na,1,2\na,3,4\nb,5,6\nb,7,8",
        "skull,lm,x,y\na,nose,1,2\nb,ear,7,8\na,ear,3,4\nb,nose,5,6",
        "specimen,x,y\na,1,2\n,3,4\nb,5,6\n,7,8",
        "id,x1,y1,x2,y2\na,1,2,3,4\nb,5,6,7,8",
        "id,x10,x2,y10,y2\na,3,1,4,2\nb,7,5,8,6",
        "specimen,lm,x,y\na,nose,1,2\nA,ear,3,4\nb,Nose,5,6\nb,EAR,7,8",
        "name,nose.X,ear.X,nose.Y,ear.Y\na,1,3,2,4\nb,5,7,6,8",
    ],
)
def test_long_and_wide_forms(read, text):
    found = [(shape.name, shape.points.tolist()) for shape in read(text)]
    assert found == [("a", [[1, 2], [3, 4]]), ("b", [[5, 6], [7, 8]])]


@pytest.mark.parametrize("absent", [1, 2, 3])
def test_an_absent_row_of_the_long_form_never_shifts_landmarks(read, absent):
    rows = [f"{s},{k},{k},9\n" for s in "ab" for k in (1, 2, 3, 4) if (s, k) != ("a", absent)]
    with pytest.warns(HamflowWarning, match="read as missing"):
        a, _ = read("specimen,landmark,x,y\n" + "".join(rows))
    assert_array_equal(a.points[:, 0], [np.nan if k == absent else k for k in (1, 2, 3, 4)])


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_deformetrica_header(read, dim):
    row = " ".join(["0.5"] * dim) + " \n"
    shapes = read(f"2 3 {dim}\n" + ("\n" + row * 3) * 2)
    assert [shape.points.shape for shape in shapes] == [(3, dim)] * 2


def test_slicer_tables_are_lps(read):
    (shape,) = read("label,r,a,s,defined,selected\nF-1,1,2,3,1,1\n")
    assert shape.points.tolist() == [[-1, -2, 3]]


@pytest.mark.parametrize(
    "options",
    [
        {"columns": ["w"]},
        {"columns": [0, 0]},
        {"columns": [2]},
        {"columns": []},
        {"header": "yes"},
        {"delimiter": ",,"},
        {"decimal": ";"},
        {"dim": 0},
        {"dim": 5},
        {"kind": "mesh"},
    ],
)
def test_bad_options_are_named(read, options):
    (name,) = options
    with pytest.raises(ValueError, match=rf"(?<!-)\b{name}( takes|\.$)"):
        read("x,y\n" + BODY, **options)
    with spelled_as(FLAGS), pytest.raises(ValueError, match=f"--{name}"):
        read("x,y\n" + BODY, **options)


@pytest.mark.parametrize("last", ["Total,-0.25,16.25", "Mean:,-0.06,4.06"])
def test_a_row_that_sums_up_the_rest_is_left_out(read, tmp_path, last):
    with pytest.warns(HamflowWarning, match="line 6: .* sums up the others, and is left out"):
        assert_array_equal(read("name,x,y\n" + prefixed("abcd") + last)[0].points, CLEAN)
    with pytest.warns(HamflowWarning, match="is left out"):
        assert_array_equal(io.read_records(tmp_path / "t.csv").numbers(["x", "y"]), CLEAN)


def test_classes_that_differ_in_case_are_one_unless_they_may_be_genotypes(tmp_path):
    (tmp_path / "t.csv").write_text("x,sex,gene\n1,Male,AaBb\n2,male,aabb\n3,male,AABB\n")
    table = io.read_records(tmp_path / "t.csv")
    assert table.labels("sex").tolist() == ["male"] * 3
    with pytest.warns(HamflowWarning, match="two classes"):
        assert table.labels("gene").tolist() == ["AaBb", "aabb", "AABB"]
