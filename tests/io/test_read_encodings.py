import pytest
from numpy.testing import assert_array_equal

from hamflow import io

SURFACE = io.Shape([[1.5, -2.25, 3], [3.5, 4, 0.5], [-5.75, 6.5, 1]], [[0, 1, 2]], "crâne")
TEXT = [".csv", ".tps", ".fcsv", ".mrk.json", ".vtk", ".ply", ".obj", ".stl", ".off"]
MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
def read(tmp_path):
    def read(content, suffix=".csv"):
        (tmp_path / f"t{suffix}").write_bytes(content)
        return io.read(tmp_path / f"t{suffix}")

    return read


@pytest.mark.parametrize("suffix", TEXT)
@pytest.mark.parametrize(
    ("mark", "encoding"), [*(("\ufeff", e) for e in MARKED), ("", "utf-8"), ("", "cp1252")]
)
def test_each_text_format_is_read_in_each_encoding(tmp_path, read, suffix, mark, encoding):
    io.write(tmp_path / f"clean{suffix}", SURFACE)
    text = (tmp_path / f"clean{suffix}").read_text("utf-8").replace("hamflow", "crâne")
    (shape,) = read((mark + text).encode(encoding), suffix)
    assert_array_equal(shape.points, SURFACE.points)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("é", "utf-8"), ("頭蓋骨", "utf-8"), ("Šárka’s", "cp1252"), ("череп", "utf-16")],
)
def test_names_keep_their_letters(read, name, encoding):
    text = f"# coding: latin-1\nspecimen,x,y\n{name},1,2\n{name},3,5\n"
    assert [shape.name for shape in read(text.encode(encoding))] == [name]


@pytest.mark.parametrize(
    ("text", "encoding", "points"),
    [
        ("−2.4,4.2\r\n", "utf-8", [[-2.4, 4.2]]),
        ("−2.6\r\n0.2\r\n2.3\r\n", "utf-8", [[-2.6], [0.2], [2.3]]),
        ("é\t3\t4\né1\t1\t7\n", "utf-8", [[3, 4], [1, 7]]),
        ("# ± 0.1 °\r\n-14\r\n", "cp1252", [[-14]]),
        ("# 頭蓋骨、右\n1.5,2\n", "shift_jis", [[1.5, 2]]),
        ("# череп\n1.5,2\n", "cp1251", [[1.5, 2]]),
        ("2", "utf-16", [[2]]),
        ("3.4;2.799\r\n5.8;−1.1\r\n", "utf-8", [[3.4, 2.799], [5.8, -1.1]]),
    ],
)
def test_short_tables_that_look_nothing_like_prose(read, text, encoding, points):
    assert read(text.encode(encoding))[0].points.tolist() == points


@pytest.mark.parametrize("suffix", TEXT)
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_is_refused_and_never_misread(tmp_path, read, suffix, encoding):
    io.write(tmp_path / f"clean{suffix}", SURFACE)
    may_be_binary = suffix in (".vtk", ".ply", ".stl")
    with pytest.raises(ValueError, match=None if may_be_binary else "without a byte-order mark"):
        read((tmp_path / f"clean{suffix}").read_text("utf-8").encode(encoding), suffix)


def test_utf16_that_is_cut_short_is_refused(read):
    with pytest.raises(ValueError, match=r"not text, or is damaged.*Export it as UTF-8"):
        read("1,2\n".encode("utf-16")[:-1])
