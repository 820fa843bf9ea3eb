import os
import subprocess
import sys

import pytest

from hamflow import HamflowWarning, io


def test_a_folder_is_one_collection_in_natural_order(tmp_path):
    for name in ["s10.csv", "S2.txt", "s1.csv", ".hidden.csv", "README.txt", "notes.doc"]:
        (tmp_path / name).write_text("1,2\n")
    with pytest.warns(HamflowWarning, match=r"left out: notes\.doc\.$"):
        assert [shape.name for shape in io.read(tmp_path)] == ["s1", "S2", "s10"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("no.csv", "No such file"), ("a.abc", "'.abc' is not known"), ("void", "no file in")],
)
def test_bad_paths_are_refused(tmp_path, name, message):
    (tmp_path / "a.abc").write_text("1,2")
    (tmp_path / "void").mkdir()
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        io.read(tmp_path / name)


def test_shapes_in_any_mixture_of_formats_are_one_collection(tmp_path):
    markups = '{"markups": [{"controlPoints": [{"position": [1, 2, 3]}]}]}'
    (tmp_path / "a.nts").write_text("1 1 2 0 DIM=2\n1 2\n")
    (tmp_path / "b.json").write_text(markups)
    (tmp_path / "c.pts").write_text("point\n1\n1 2\n")
    (tmp_path / "d.csv").write_text("1,2\n")
    (tmp_path / "report.json").write_text('{"targets": ["markups"]}')
    with pytest.warns(HamflowWarning, match=r"left out: report\.json\.$"):
        assert [shape.name for shape in io.read(tmp_path)] == ["a", "b", "c", "d"]


def test_pictures_are_one_collection_and_give_way_to_their_landmarks(tmp_path):
    for name in "a.png", "b.tiff", "c.tif":
        io.write(tmp_path / name, io.Image([[0, 1], [1, 0]]))
    assert [image.name for image in io.read(tmp_path)] == ["a", "b", "c"]
    (tmp_path / "a.csv").write_text("1,2\n")
    with pytest.warns(HamflowWarning, match="only the .csv files are read, and not a.png, b.tiff"):
        assert [type(item) for item in io.read(tmp_path)] == [io.Shape]


def test_one_subject_in_two_formats_is_not_counted_twice(tmp_path):
    for name in "a.ply", "b.ply", "b.off":
        io.write(tmp_path / name, io.Shape([[0, 0, 0], [1, 0, 0], [0, 1, 1]], [[0, 1, 2]]))
    with pytest.raises(ValueError, match=r"b\.off and b\.ply seem to be one subject"):
        io.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.landmarkAscii", b"x", "Amira"),
        ("a.morphoj", b"x", "MorphoJ project"),
        ("a.XLSX", b"x", "Excel"),
        ("a.hdr", b"x", "NIfTI pair"),
        ("a.nhdr", b"x", "one .nrrd file"),
        ("a.dcm", b"x", "DICOM"),
        ("a.surf.gii", b"x", "GIFTI"),
        ("a.txt", b"# AmiraMesh 3D ASCII 2.0\n\ndefine Markers 1\n@1\n1 2 3\n", "Amira"),
        ("a.txt", b"OFF\n2 0 0\n1.5 2 3\n4 5 6\n", r"a \.off file\. Give it that suffix"),
        ("a.csv", b"PK\x03\x04\x14\0\x06\0", "Excel"),
        ("a.csv", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0", "Excel"),
        ("a.txt", bytes(128) + b"DICM", "DICOM"),
        ("a.txt", b"\x5c\x01" + bytes(342) + b"n+1\0", r"a \.nii file\. Give it that suffix"),
        ("a.csv", b"\n<!DOCTYPE html>\n<p>1,2</p>\n", "web page"),
        ("a.pts", b"version: 1\nn_points: 1\n{\n1 2\n}\n", "iBUG"),
        ("a.txt", b"ply\nformat ascii 1.0\n", r"a \.ply file\. Give it that suffix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, named):
    (tmp_path / name).write_bytes(content)
    for path in tmp_path / name, tmp_path:
        with pytest.raises(ValueError, match=f"{name}: .*{named}"):
            io.read(path)


@pytest.mark.parametrize("header", ["PK,x,y", "OFF x y", "ply,x,y", "point,x,y", "[landmarks],x,y"])
def test_a_header_is_not_taken_for_another_format(tmp_path, header):
    (tmp_path / "a.txt").write_text(f"{header}\near,1.5,2\n".replace(",", " "))
    assert io.read(tmp_path / "a.txt")[0].points.tolist() == [[1.5, 2]]


def test_a_file_past_the_limit_is_refused(tmp_path):
    with open(tmp_path / "big.csv", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match="limit is 1 GiB"):
        io.read(tmp_path / "big.csv")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_instead_of_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(ValueError, match="pipe or a device"):
        io.read(tmp_path / "pipe.csv")


def test_importing_loads_nothing_heavy():
    heavy = {"jax", "matplotlib", "PIL", "nibabel", "nrrd"}
    code = f"import sys, hamflow.io; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
