"""No row or column of a table is dropped or invented in silence."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._base.spelling import spelled_as

POINTS = [[0.5, 0.25], [10.5, 1.25], [12.25, 8.5], [4.5, 11.75]]
NAN = [np.nan, np.nan]


@pytest.fixture
def table(tmp_path):
    def table(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return tmp_path / "t.csv"

    return table


def labelled(labels, delimiter=","):
    rows = ([label, *map(str, point)] for label, point in zip(labels, POINTS, strict=True))
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize(
    "names",
    [
        ["A", "#12b", "C"],
        ["%wet", "B", "C"],
        ["A", "B", "//share"],
        ["#ff0000", "#00ff00", "#0000ff"],
        ["11", "#12b", "13"],
    ],
)
def test_specimens_whose_names_start_like_comments(table, names, delimiter):
    rows = [f"{name},{k},{j}.5\n" for k, name in enumerate(names) for j in range(2)]
    text = "#scale,1,2\nspecimen,x,y\n" + "".join(rows) + "# the end\n"
    shapes = io.read(table(text.replace(",", delimiter)))
    assert [shape.name for shape in shapes] == names
    assert [s.points.tolist() for s in shapes] == [[[k, 0.5], [k, 1.5]] for k in range(3)]


@pytest.mark.parametrize("header", ["", "name,x,y\n", "# name,x,y\n", ",0,1\n", "Skull 12\n"])
@pytest.mark.parametrize("labels", [["%a", "b", "c", "#4b"], ["%a", "%b", "%c", "%d"]])
def test_points_whose_labels_start_like_comments(table, header, labels):
    assert io.read(table(header + labelled(labels)))[0].points.tolist() == POINTS


@pytest.mark.parametrize(
    "cells",
    [["red", "#ff0000", "blue", "#ff0000"], ["#f00", "#0f0", "#f00", "#0f0"], [*"abc", "%wet"]],
)
def test_samples_whose_first_cells_start_like_comments(table, cells):
    records = io.read_records(table("kind,a,b\n" + labelled(cells)))
    assert records.labels("kind").tolist() == cells
    assert records.numbers(["a", "b"]).tolist() == POINTS


@pytest.mark.parametrize(("name", "header"), [("%fat", None), ("%fat", True), ("#legs", True)])
def test_a_header_that_starts_like_a_comment(table, name, header):
    records = io.read_records(table(f"{name},mass\n1,2\n3,4\n"), header=header)
    assert records.numbers([name, "mass"]).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "text",
    [
        "# x y\n1 2\n#5.5 6\n# 7 8\n3 4\n",
        "x,y\n1,2\n#5,6\n%7,8\n//9,10\n3,4\n",
        "#5,6\n1,2\n#scale,0.5\n3,4\n",
        "a 1 2\n# c 5 6\n# 5 6\n// May 2020\nb 3 4\n",
        "name,x,y\na,1,2\n##c,5,6\n#checked twice,,\n#see the notes\nb,3,4\n",
        "id,x,y\n1,1,2\n# 2,5,6\n3,3,4\n",
    ],
)
def test_comments_stay_comments(table, text):
    assert io.read(table(text))[0].points.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("read", [io.read, io.read_records])
@pytest.mark.parametrize(
    ("labels", "reading"),
    [
        (["LM1", "#LM2", "LM3", "LM4"], "skipped"),
        (["nose", "# ear", "eye", "chin"], "skipped"),
        (["1", "#2", "3", "4"], "skipped"),
        (["nose", "#ear", "eye", "chin"], "read as data"),
    ],
)
def test_a_row_that_could_be_either_gets_a_warning_whose_remedies_work(
    table, read, labels, reading
):
    def rows(cell):
        found = read(table("name,x,y\n" + labelled([labels[0], cell, *labels[2:]])))
        return len(found[0].points if read is io.read else found.lines)

    with pytest.warns(HamflowWarning, match=f"line 3: .*{labels[1]}.* are {reading}"):
        assert rows(labels[1]) == (3 if reading == "skipped" else 4)
    assert rows(f'"{labels[1]}"') == 4 and rows(f"#{labels[1]}") == 3


def test_a_marked_word_above_a_table_is_likelier_a_comment(table):
    with pytest.warns(HamflowWarning, match="line 1: .*'#version' are skipped"):
        assert io.read(table("#version,2,1\n" + labelled("abcd")))[0].points.tolist() == POINTS


@pytest.mark.parametrize("row", ["#12b,0", "#12b,0,1,2", "#12b,one,two"])
def test_a_damaged_row_of_a_marked_name_is_reported(table, row):
    with pytest.raises(ValueError, match="line 5"):
        io.read(table(f"specimen,x,y\nA,1,2\nA,3,4\n#12b,5,6\n{row}\n"))


def test_a_marked_row_with_no_numbers(table):
    _, b = io.read(table("specimen,x,y\nA,1,2\nA,3,4\n#12b,,\n#12b,5,6\n"))
    assert_array_equal(b.points, [NAN, [5, 6]])
    with pytest.warns(HamflowWarning, match="line 3: .*'%wet' are skipped"):
        io.read(table("specimen,x1,y1,x2,y2\nA,1,2,3,4\n%wet,,,,\n"))


def long_form(heading, labels):
    rows = [f"A,{label},{k},0\n" for k, label in enumerate(labels)]
    return f"specimen,{heading},x,y\n" + "".join(rows) + "".join(rows[:2]).replace("A", "B")


@pytest.mark.parametrize(
    ("heading", "labels"), [("landmark", "123"), ("LM", "012"), ("point", "abc"), ("id", "257")]
)
def test_a_specimen_that_lacks_its_last_landmark(table, heading, labels):
    with pytest.warns(HamflowWarning, match="'B' have no row"):
        _, b = io.read(table(long_form(heading, labels)))
    assert_array_equal(b.points, [[0, 0], [1, 0], NAN])


@pytest.mark.parametrize(("heading", "labels"), [("point", "123"), ("landmark", "012")])
def test_counted_points_may_be_outlines_of_different_lengths(table, heading, labels):
    with pytest.warns(HamflowWarning, match="'B' are read with fewer points.*'vertex'"):
        assert [len(s.points) for s in io.read(table(long_form(heading, labels)))] == [3, 2]
    assert [len(s.points) for s in io.read(table(long_form("vertex", labels)))] == [3, 2]


def test_a_first_point_that_is_missing(table):
    assert_array_equal(io.read(table("name,x,y\nm,,\nb,1,2\n"))[0].points, [NAN, [1, 2]])
    with pytest.warns(HamflowWarning, match="'nose' is skipped as a title"):
        io.read(table("nose,,\near,1,2\n"))


@pytest.mark.parametrize("delimiter", ["\t", ",", ", ", " ; ", " | "])
@pytest.mark.parametrize("form", ["molar {}", "{} left", "upper molar {} b"])
def test_the_number_in_a_label_is_no_coordinate(table, delimiter, form):
    text = labelled([form.format(k) for k in (2, 1, 12345, 7)], delimiter)
    assert io.read(table(text))[0].points.tolist() == POINTS


def test_labels_with_numbers_before_whole_coordinates(table):
    (shape,) = io.read(table("molar 2,100,200\nmolar 1,300,400\n"))
    assert shape.points.tolist() == [[100, 200], [300, 400]]


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (labelled(["a 2", "a 1", "b 1", "c 2"], " "), "column 1 .* index", {"columns": [2, 3]}),
        (labelled(["a 2.5", "b 1.5", "c .5", "d 0.5"], "\t"), "'tab'", {"delimiter": "tab"}),
    ],
)
def test_a_number_that_may_belong_to_the_label(table, text, message, options):
    with pytest.warns(HamflowWarning, match=message):
        io.read(table(text))
    assert io.read(table(text), **options)[0].points.tolist() == POINTS


@pytest.mark.parametrize(
    ("header", "names", "delimiter"),
    [
        ([], ["Mus 25", "Mus 12", "Mus 31"], "\t"),
        (["Id", *(f"RawCoord{k + 1}" for k in range(8))], ["sp0", "sp1", "sp2"], "\t"),
        (['""', *(f'"V{k + 1}"' for k in range(8))], ["sp0", "sp1", "sp2"], ","),
        ([f"X{k + 1}" for k in range(8)], ["1", "2", "3"], " "),
        (["id", *(f"x{k + 1}" for k in range(8))], ["7", "3", "5"], ";"),
    ],
)
def test_a_specimen_a_row_is_never_silently_one_point(table, header, names, delimiter):
    specimens = [np.array(POINTS) + k for k in range(3)]
    rows = [[name, *map(str, s.ravel())] for name, s in zip(names, specimens, strict=True)]
    path = table("\n".join(map(delimiter.join, [header, *rows])))
    with spelled_as({"dim": "--dim"}), pytest.warns(HamflowWarning, match="give --dim 2\\."):
        io.read(path)
    shapes = io.read(path, dim=2)
    assert [shape.name for shape in shapes] == names
    assert_array_equal([shape.points for shape in shapes], specimens)
    assert io.read(path, dim=8)[0].points.shape == (3, 8)


def test_numbered_columns_that_were_sorted_as_text(table):
    order = sorted(range(1, 13), key=str)
    text = ",".join(f"V{k}" for k in order) + "\n" + ",".join(f"{k}.5" for k in order)
    assert io.read(table(text), dim=3)[0].points.ravel().tolist() == [k + 0.5 for k in range(1, 13)]


def test_unsorted_numbers_of_specimens_are_not_silently_a_coordinate(table):
    with pytest.warns(HamflowWarning, match="column 0 .* looks like an index"):
        io.read(table("25,.5,1.5,2.5,3.5\n12,.6,1.6,2.6,3.6\n31,.7,1.7,2.7,3.7\n"))


@pytest.mark.parametrize("header", ["i,j,k", "slice,row,col"])
def test_the_place_of_a_voxel_is_no_index(table, header):
    assert io.read(table(f"{header}\n7,2,3\n4,5,6\n"))[0].points.tolist() == [[7, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("header", ["index,axis-0,axis-1", "index,a,b"])
def test_an_index_that_is_written_with_decimals(table, header):
    text = f"{header}\n" + labelled(["0.0", "1.0", "2.0", "3.0"])
    assert io.read(table(text))[0].points.tolist() == POINTS


def test_the_shapes_of_napari(table):
    rows = [f"{s},path,{k},{s}.5,{k}.5\n" for s, size in enumerate([3, 2]) for k in range(size)]
    a, b = io.read(table("index,shape-type,vertex-index,axis-0,axis-1\n" + "".join(rows)))
    assert len(a.points) == 3 and b.points.tolist() == [[1.5, 0.5], [1.5, 1.5]]


def test_bigwarp_with_its_points_renamed_names_the_option(table):
    path = table("nose,true,1.5,2,3,4\near,true,5.5,6,7,8\n")
    with pytest.warns(HamflowWarning, match=r"columns=\[4, 5\]"):
        io.read(path)
    assert io.read(path, columns=[4, 5])[0].points.tolist() == [[3, 4], [7, 8]]


def test_a_real_file_of_bigwarp(data):
    path = data / "other/landmarks2d-blobs.csv"
    expected = np.loadtxt(path, delimiter=",", quotechar='"', usecols=range(2, 6))
    assert_array_equal(np.hstack([shape.points for shape in io.read(path)]), expected)


SAVES = {
    "Windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "German Excel": lambda text: text.replace(",", ";").replace(".", ",").encode("cp1252"),
    "Unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "padded": lambda text: (text.replace("\n", ",,\n") + ",,\n").encode(),
    "capitals": lambda text: text.upper().encode(),
}
SAMPLES = {
    "marked names": "specimen,x,y\nA,0.5,0\nA,1,1\n#12b,0,1.5\n#12b,2,2\n%ü,3,3\n%ü,4,5\n",
    "numbered labels": labelled(["molar 2", "molar 1", "canine 1", "incisor 2"]),
    "napari": "index,axis-0,axis-1\n" + labelled(["0.0", "1.0", "2.0", "3.0"]),
    "BigWarp": "Pt-0,true,1.5,2,3,4\nPt-1,false,5.5,6,7,8\nPt-2,true,9,1.5,2,3\n",
    "Slicer": "label,r,a,s,defined,description\na,1.5,2,3,1,\nb,0,0,0,0,\n",
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("sample", SAMPLES)
def test_tables_that_were_saved_again_read_the_same(table, sample, save):
    path = table(SAMPLES[sample])
    clean = [shape.points for shape in io.read(path)]
    path.write_bytes(SAVES[save](SAMPLES[sample]))
    assert_array_equal([shape.points for shape in io.read(path)], clean)
