"""What a mesh file held goes out again with the moved points. VTK writes and reads the evidence."""

import dataclasses
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sample_meshes import (
    COLOURS,
    OBJ,
    PLY,
    POINTS,
    STL,
    SURFACE,
    TRIANGLES,
    TURN,
    array,
    arrays_of,
    as_grid,
    cells_of,
    contents,
    core,
    file,
    moved,
    opened,
    points_of,
    polydata,
    rich,
    save,
    support,
    with_normals,
)

from hamflow import HamflowWarning, io
from hamflow._data.shapes import origin_of

NAMES = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"]), min_size=1, max_size=8)
NAMES |= st.sampled_from(["a b", "%20", '"<&>', "METADATA", "POINTS", "binary", "x", "SPACE=RAS"])


@pytest.mark.parametrize("is_grid", [False, True])
@pytest.mark.parametrize("version", [42, 51])
@pytest.mark.parametrize("encoding", ["ASCII", "Binary"])
def test_legacy_files_keep_everything(tmp_path, encoding, version, is_grid):
    mesh = as_grid(rich()) if is_grid else rich()
    steps = f"SetFileTypeTo{encoding}", ("SetFileVersion", version), ("SetHeader", "é SPACE=LPS")
    path = save(tmp_path / "a.vtk", mesh, *steps)
    assert io.read(path)[0].cells.tolist() == TRIANGLES
    result = opened(out := moved(path))
    assert out.read_bytes().splitlines()[1:3] == path.read_bytes().splitlines()[1:3]
    assert result.GetClassName() == mesh.GetClassName()
    assert_array_equal(points_of(result), POINTS @ TURN)
    assert contents(result) == contents(rich(turned=True))


def test_padded_lines_change_no_text(tmp_path):
    path = save(tmp_path / "a.vtk", rich())
    path.write_bytes(path.read_bytes().replace(b"\n", b" \r\n"))
    assert contents(opened(moved(path))) == contents(rich(turned=True))


ENCODINGS = [
    ["SetDataModeToAscii"],
    ["SetDataModeToBinary", "SetByteOrderToBigEndian"],
    *(
        [*mode, f"SetCompressorTypeTo{compressor}", f"SetHeaderTypeToUInt{bits}"]
        for mode in (["SetDataModeToBinary"], ["EncodeAppendedDataOn"], ["EncodeAppendedDataOff"])
        for compressor in ("None", "ZLib", "LZMA")
        for bits in (32, 64)
    ),
]


@pytest.mark.parametrize("suffix", [".vtp", pytest.param(".vtu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("steps", ENCODINGS, ids="-".join)
def test_xml_files_in_every_encoding_keep_everything(tmp_path, steps, suffix):
    mesh = as_grid(rich()) if suffix == ".vtu" else rich()
    path = save(tmp_path / f"a{suffix}", mesh, ("SetBlockSize", 48), *steps)
    assert io.read(path)[0].cells.tolist() == TRIANGLES
    result = opened(moved(path))
    assert_array_equal(points_of(result), POINTS @ TURN)
    assert contents(result) == contents(rich(turned=True))


@pytest.mark.parametrize("count", [4096, 5000])  # the points fill whole blocks, or do not
def test_arrays_of_many_blocks(tmp_path, count):
    points = np.random.default_rng(0).normal(size=(count, 3))
    out = moved(save(tmp_path / "a.vtp", polydata({}, points)))
    assert_array_equal(points_of(opened(out)), points @ TURN)
    assert_array_equal(io.read(out)[0].points, points @ TURN)


def test_pieces_make_one_shape(tmp_path):
    path = save(tmp_path / "a.vtp", rich(), "SetDataModeToAscii", ("SetNumberOfPieces", 2))
    assert io.read(path)[0].cells.max() == 11
    cells, on_points, on_cells, _ = contents(opened(moved(path, points=np.r_[POINTS, POINTS] + 1)))
    assert (cells, on_points) == contents(opened(path))[:2]
    assert on_cells["region"][0] == [-1, -1, 2, 3, 2, 3, 4, 4]  # vertices, polygons, strips


@pytest.mark.parametrize(("old", "new"), [(".vtk", ".vtp"), (".vtp", ".vtu"), (".vtp", ".vtk")])
def test_data_cross_between_vtk_formats(tmp_path, old, new):
    out = moved(save(tmp_path / f"a{old}", rich()), new)
    assert contents(opened(out)) == contents(rich(turned=True))


@settings(max_examples=15)
@given(
    names=st.lists(NAMES, min_size=1, max_size=3, unique=True),
    values=st.lists(st.floats(allow_subnormal=False), min_size=6, max_size=6),
    dtype=st.sampled_from(["f8", "i1", "u2", "i4", "u8"]),
    suffixes=st.lists(st.sampled_from([".vtk", ".vtp", ".vtu"]), min_size=1, max_size=3),
    binary=st.booleans(),
)
def test_any_names_and_values_survive_any_chain_of_formats(
    tmp_path_factory, names, values, dtype, suffixes, binary
):
    folder, mesh = tmp_path_factory.mktemp("chain"), polydata()
    for name in names:
        mesh.GetPointData().AddArray(array(name, np.array(values).view(dtype).reshape(6, -1)))
    mesh.GetCellData().AddArray(array(names[0], (names * 4)[:4]))
    is_text = not binary and dtype != "f8"  # VTK rounds what it writes as text
    path = save(folder / "a.vtk", mesh, "SetFileTypeToASCII" if is_text else "SetFileTypeToBinary")
    for suffix in suffixes:
        shape = dataclasses.replace(io.read(path)[0], name=names[-1])
        io.write(path := folder / f"b{suffix}", shape)
    assert_array_equal(io.read(path)[0].points, POINTS)
    np.testing.assert_equal(contents(opened(path)), contents(mesh))


@settings(max_examples=15)
@given(names=st.lists(NAMES | st.just("vertex_index"), min_size=1, max_size=3, unique=True))
def test_any_names_become_distinct_properties_of_ply(tmp_path_factory, names):
    folder, mesh = tmp_path_factory.mktemp("names"), polydata({"Polys": TRIANGLES})
    for index, name in enumerate(names):
        mesh.GetPointData().AddArray(array(name, np.arange(6.0) + index))
        mesh.GetCellData().AddArray(array(name, np.arange(4) + index))
    out = moved(save(folder / "a.vtk", mesh), ".ply")
    assert_array_equal(points_of(opened(out)), POINTS @ TURN)
    cells, *data, _ = contents(opened(moved(out, ".vtp")))
    assert cells == cells_of(mesh)
    for found, expected in zip(data, contents(mesh)[1:], strict=False):
        assert [each[0] for each in found.values()] == [each[0] for each in expected.values()]


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".vtu", ".obj"])
def test_polylines_stay_whole(tmp_path, suffix):
    mesh = polydata({"Lines": [[0, 1, 2, 3], [4, 5, 0]]})
    assert cells_of(opened(moved(save(tmp_path / "a.vtk", mesh), suffix))) == cells_of(mesh)


def test_lines_beside_a_surface_go_out_with_their_data(tmp_path):
    mesh = polydata({"Lines": [[4, 5, 0]], "Polys": [[0, 1, 2, 3]]})
    mesh.GetCellData().AddArray(array("part", [7, 8]))
    with pytest.warns(HamflowWarning, match="lines are not"):
        assert contents(opened(moved(save(tmp_path / "a.vtk", mesh)))) == contents(mesh)
        text = moved(tmp_path / "a.vtk", ".ply").read_text()
    assert text.endswith("\n4 0 1 2 3 8\n4 5 7\n5 0 7\n")


def test_a_lookup_table_is_kept(tmp_path):
    mesh, table = polydata(), core.vtkLookupTable()
    table.SetNumberOfTableValues(3)
    table.Build()
    mesh.GetPointData().SetScalars(array("t", np.arange(6.0)))
    mesh.GetPointData().GetScalars().SetLookupTable(table)
    path = save(tmp_path / "a.vtk", mesh)
    found = [opened(p).GetPointData().GetScalars().GetLookupTable() for p in (path, moved(path))]
    assert_array_equal(*(support.vtk_to_numpy(each.GetTable()) for each in found))


@pytest.mark.parametrize("encoding", ["ASCII", "Binary"])
@pytest.mark.parametrize("suffixes", [[".ply"], [".vtk"], [".vtp", ".ply"], [".obj", ".ply"]])
def test_colours_are_kept_in_every_format_that_has_them(tmp_path, encoding, suffixes):
    mesh = polydata({"Polys": SURFACE["Polys"]})
    mesh.GetPointData().AddArray(array("RGB", COLOURS))
    path = save(tmp_path / "a.ply", mesh, ("SetArrayName", "RGB"), f"SetFileTypeTo{encoding}")
    for suffix in suffixes:
        path = moved(path, suffix)
    result = opened(path)
    assert cells_of(result) == cells_of(mesh)
    assert_array_equal(support.vtk_to_numpy(result.GetPointData().GetScalars()), COLOURS)


@pytest.mark.parametrize(("suffix", "template"), [(".ply", PLY), (".obj", OBJ), (".stl", STL)])
def test_only_the_coordinates_change(tmp_path, suffix, template):
    path = file(tmp_path, f"a{suffix}", template.format(3.0))
    out = moved(path, points=2 * io.read(path)[0].points)
    assert out.read_text("utf-8") == template.format(6.0)


def test_a_binary_stl_keeps_its_title_and_attributes(tmp_path):
    facets = [struct.pack("<12fH", 0, 0, 1, *POINTS[t].ravel(), t[2]) for t in TRIANGLES]
    title = b"COLOR=\xff\0\x80\xff".ljust(80) + struct.pack("<I", 4)
    out = moved(file(tmp_path, "a.stl", title + b"".join(facets)))
    data = out.read_bytes()
    assert data.startswith(title) and data[132::50] == bytes([2, 3, 4, 5])
    assert_array_equal(points_of(opened(out)), POINTS @ TURN)


@pytest.mark.parametrize("first", [".vtk", ".vtp", ".ply", ".obj", ".stl"])
@pytest.mark.parametrize("space", ["RAS", "LPS"])
def test_the_space_and_the_unit_reach_every_format(tmp_path, first, space):
    text = f"# SPACE={space}\n# 1 unit = 1000.0 mm\nv 1 2 3\nv 4 5 6\nv 7 8 0\nf 1 2 3\n"
    (shape,) = io.read(file(tmp_path, "a.obj", text))
    for suffix in (first, first, ".vtu"):
        io.write(path := tmp_path / f"b{suffix}", shape)
        assert points_of(opened(path))[0].tolist() == [1, 2, 3]
        origin = origin_of(shape := io.read(path)[0])
        assert (origin.has_space, origin.ras, origin.unit) == (True, space == "RAS", 1000)
    assert opened(path).GetFieldData().GetAbstractArray("SPACE").GetValue(0) == space


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".ply", ".obj", ".stl"])
def test_a_header_never_states_a_unit_that_the_shape_has_lost(tmp_path, suffix):
    path = moved(file(tmp_path, "a.obj", "# units: cm\nv 1 2 3\nv 4 5 6\nv 7 8 0\nf 1 2 3"), suffix)
    (shape,) = io.read(path)
    io.write(path, dataclasses.replace(origin_of(shape), unit=1.0).shape(shape.points, shape.cells))
    assert origin_of(io.read(path)[0]).unit == 1
    assert b"10.0 mm" not in path.read_bytes() and b"units: cm" not in path.read_bytes()


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".ply"])
@pytest.mark.parametrize("title", ["plain", "SPACE=RAS"])
def test_normals_follow_the_surface_and_keep_their_side(tmp_path, suffix, title):
    mesh = with_normals({key: SURFACE[key] for key in ("Polys", "Strips")})
    out = moved(save(tmp_path / "a.vtk", mesh, ("SetHeader", title)), suffix)
    up = [0, 1 if "RAS" in title else -1, 0]  # in the file's own system
    normals = support.vtk_to_numpy(opened(out).GetPointData().GetNormals())
    assert_allclose(-normals, [up] * 6)
    io.write(tmp_path / "b.vtp", io.read(out))
    assert arrays_of(opened(tmp_path / "b.vtp").GetCellData())["Normals"][0] == up * 3


def test_normals_without_a_surface_are_turned_too(tmp_path):
    path = save(tmp_path / "a.vtk", with_normals({"Lines": [[0, 1, 2]]}))
    on_points, on_cells = contents(opened(moved(path)))[1:3]
    assert (on_points["n"][0], on_cells["Normals"][0]) == ([0, 1, 0] * 6, [0, -1, 0])
    cloud = "".join(f"vn 0 0 1\nv {x} {y} {z}\n" for x, y, z in POINTS)
    assert moved(file(tmp_path, "a.obj", cloud)).read_text().count("vn 0.0 -1.0 0.0") == 6
    with pytest.warns(HamflowWarning, match="normals are not written"):
        assert "vn" not in moved(file(tmp_path, "a.obj", cloud + "v 1 2 3\n")).read_text()


def test_a_sharp_edge_of_an_obj_stays_sharp(tmp_path):
    text = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nvt 0 0\nvn 0 0 1\nf 1/1/-1 2/1/1 3/1/1\n"
    text += "vn 0 \\\n1 0\nf 1/1/-1 4/1/-1 \\\n2/1/2\n"
    result = opened(moved(file(tmp_path, "a.obj", text)))
    normals = support.vtk_to_numpy(result.GetPointData().GetNormals())
    for (_, corners), old in zip(cells_of(result), [[0, 0, 1], [0, 1, 0]], strict=True):
        assert_allclose(normals[corners], [old @ TURN] * 3)


@pytest.mark.parametrize(
    ("changes", "keeps_point_data"),
    [
        ({"points": POINTS, "cells": TRIANGLES[::-1]}, True),
        ({"cells": None}, True),
        ({"points": POINTS[::-1], "cells": 5 - np.array(TRIANGLES)}, False),
        ({"points": POINTS[:4], "cells": TRIANGLES[:2]}, False),
        ({"points": [*POINTS, [9, 9, 9]]}, False),
    ],
)
def test_data_are_never_put_on_other_points_or_cells(tmp_path, changes, keeps_point_data):
    with pytest.warns(HamflowWarning, match="(region'|more) are not written.*no longer"):
        out = moved(save(tmp_path / "a.vtk", rich()), **changes)
    _, on_points, on_cells, _ = contents(opened(out))
    expected = contents(rich(turned="points" not in changes))[1]
    assert on_points == (expected if keeps_point_data else {}) and not on_cells
    assert_array_equal(io.read(out)[0].cells, changes.get("cells", TRIANGLES))


def test_an_obj_with_other_cells_loses_its_groups_openly(tmp_path):
    path = file(tmp_path, "a.obj", OBJ.format(1))
    with pytest.warns(HamflowWarning, match="groups and texture coordinates are not written"):
        out = moved(path, points=np.eye(3), cells=[[2, 0, 1]])
    assert out.read_text().endswith("v 0.0 0.0 1.0 0.0 0.0 1.0\nf 3 1 2\n")


@pytest.mark.parametrize(("suffix", "name"), [(".ply", "site"), (".obj", "flow"), (".stl", "uv")])
def test_a_format_that_cannot_hold_data_names_them(tmp_path, suffix, name):
    with pytest.warns(HamflowWarning, match=f"'{name}'.*{suffix[1:].upper()} cannot hold them"):
        out = moved(save(tmp_path / "a.vtk", rich()), suffix)
    assert io.read(out)[0].cells.tolist() == TRIANGLES


def test_a_series_has_the_data_in_every_frame_and_replaces_an_older_one(tmp_path):
    (shape,) = io.read(save(tmp_path / "a.vtp", rich()))
    io.write_series(tmp_path / "s", shape, [POINTS] * 3, [0, 1, 2])
    file(tmp_path / "s", "path_007.vtk", "not of the series")
    io.write_series(tmp_path / "s", shape, [POINTS, POINTS + 1], [0, 1])
    names = ["path.vtk.series", "path_000.vtk", "path_001.vtk", "path_007.vtk"]
    assert sorted(path.name for path in (tmp_path / "s").iterdir()) == names
    for time in (0, 1):
        frame = opened(tmp_path / "s" / names[1 + time])
        assert contents(frame) == contents(rich())
        assert_array_equal(points_of(frame), POINTS + time)
