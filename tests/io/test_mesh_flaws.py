"""Meshes as scanners and parallel programs leave them: NaN vertices, ghost cells, spare bytes."""

import dataclasses
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_meshes import array, as_grid, file, opened, points_of, polydata, save, support

from hamflow import HamflowWarning, io

sources = pytest.importorskip("vtkmodules.vtkFiltersSources")

STRIP = np.array([[0, 0, 1], [0, 1, 1], [1, 0, 2], [1, 1, 1], [2, 0, 1], [2, 1, 77.0]])
TRIANGLES = np.array([[0, 1, 2], [2, 1, 3], [2, 3, 4], [4, 3, 5]])


def binary_stl(corners):
    facets = (struct.pack("<12fH", 0, 0, 0, *facet.ravel(), 0) for facet in corners)
    return b"solid a".ljust(80) + struct.pack("<I", len(corners)) + b"".join(facets)


@pytest.mark.parametrize("tail", [b"\0\0", b"\r\n", b"endsolid a\n", bytes(100), b"\x1a" * 77])
def test_bytes_after_the_last_facet_of_stl_are_passed_over(tmp_path, tail):
    (shape,) = io.read(file(tmp_path, "a.stl", binary_stl(STRIP[TRIANGLES]) + tail))
    assert_array_equal(shape.points[shape.cells], STRIP[TRIANGLES])


def test_a_tail_that_could_hold_facets_is_mentioned(tmp_path):
    with pytest.warns(HamflowWarning, match="60 bytes after the 4 triangles"):
        (shape,) = io.read(file(tmp_path, "a.stl", binary_stl(STRIP[TRIANGLES]) + b"x" * 60))
    assert len(shape.cells) == 4


def test_binary_ply_may_be_padded(tmp_path):
    path = save(tmp_path / "a.ply", polydata({"Polys": TRIANGLES.tolist()}, STRIP))
    path.write_bytes(path.read_bytes() + bytes(9))
    assert_array_equal(io.read(path)[0].cells, TRIANGLES)


def check_scan(path):
    """The last vertex is NaN. The rest must be read, moved, and written to every format."""
    with pytest.warns(HamflowWarning, match="1 of the vertices are NaN, so the 1 cell"):
        (shape,) = io.read(path)
    assert_array_equal(shape.points[shape.cells], STRIP[TRIANGLES[:3]])
    for suffix in ".vtk", ".vtp", ".vtu", ".ply", ".obj", ".off", ".stl":
        out = path.with_name(f"out{suffix}")
        io.write(out, dataclasses.replace(shape, points=shape.points + 1))
        if ".stl" in (suffix, path.suffix):
            (again,) = io.read(out)
        else:
            with pytest.warns(HamflowWarning, match="NaN"):
                (again,) = io.read(out)
            assert_array_equal(again.points, shape.points + 1)
        assert_array_equal(again.points[again.cells], STRIP[TRIANGLES[:3]] + 1)


@pytest.mark.parametrize("spelling", ["nan", "-nan(ind)", "1.#QNAN0"])
@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".vtu", ".ply", ".obj", ".off", ".stl"])
def test_cells_at_a_nan_vertex_are_left_out_of_text_files(tmp_path, suffix, spelling):
    io.write(path := tmp_path / f"a{suffix}", io.Shape(STRIP, TRIANGLES))
    path.write_text(path.read_text().replace("77.0", spelling))
    check_scan(path)


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".ply", ".stl"])
def test_cells_at_a_nan_vertex_are_left_out_of_binary_files(tmp_path, suffix):
    points, path = np.r_[STRIP[:5], [[np.nan] * 3]], tmp_path / f"a{suffix}"
    if suffix == ".stl":
        path.write_bytes(binary_stl(points[TRIANGLES]))
    else:
        steps = ["SetFileTypeToBinary"] if suffix == ".vtk" else []
        save(path, polydata({"Polys": TRIANGLES.tolist()}, points), *steps)
    check_scan(path)


def test_a_line_loses_only_the_segments_at_a_nan_vertex(tmp_path):
    text = "v 0 0 0\nv 1 0 0\nv nan nan nan\nv 3 0 0\nv 4 0 0\nl 1 2 3 4 5\n"
    with pytest.warns(HamflowWarning, match="the 2 cell"):
        assert io.read(file(tmp_path, "a.obj", text))[0].cells.tolist() == [[0, 1], [3, 4]]


def test_a_mesh_with_no_whole_cell_is_refused(tmp_path):
    with pytest.raises(ValueError, match="every cell uses a point that is NaN"):
        io.read(file(tmp_path, "a.obj", "v 0 0 0\nv 1 0 0\nv nan nan nan\nf 1 2 3\n"))


def test_a_sphere_in_pieces_with_ghost_cells_is_the_whole_sphere_once(tmp_path):
    from vtkmodules.vtkFiltersParallel import vtkExtractPolyDataPiece
    from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

    sphere, pieces = sources.vtkSphereSource(), vtkExtractPolyDataPiece()
    writer = vtkXMLPolyDataWriter()
    pieces.SetInputConnection(sphere.GetOutputPort())
    writer.SetInputConnection(pieces.GetOutputPort())
    writer.SetNumberOfPieces(3)
    writer.SetGhostLevel(1)
    writer.SetFileName(str(path := tmp_path / "a.vtp"))
    writer.Write()
    assert opened(path).GetNumberOfCells() > 96

    (shape,) = io.read(path)
    centres = shape.points[shape.cells].mean(axis=1)
    assert len(centres) == len(np.unique(centres.round(5), axis=0)) == 96
    io.write(tmp_path / "b.vtp", shape)
    result = opened(tmp_path / "b.vtp")
    assert result.GetNumberOfCells() == 96
    normals = support.vtk_to_numpy(result.GetPointData().GetNormals())
    assert_allclose(normals, 2 * points_of(result), atol=1e-6)


def flagged(name, flags):
    mesh = polydata({"Polys": TRIANGLES.tolist()}, STRIP)
    mesh.GetCellData().AddArray(array(name, np.uint8(flags)))
    mesh.GetCellData().AddArray(array("region", np.int32([1, 2, 3, 4])))
    mesh.GetPointData().AddArray(array("depth", STRIP[:, 2].copy()))
    return mesh


@pytest.mark.parametrize(("name", "flag"), [("vtkGhostType", 1), ("vtkGhostLevels", 2)])
@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".vtu"])
def test_ghost_cells_go_with_their_own_points_and_data(tmp_path, suffix, name, flag):
    mesh = flagged(name, [flag, 0, 0, 0])
    (shape,) = io.read(save(tmp_path / f"a{suffix}", as_grid(mesh) if suffix == ".vtu" else mesh))
    assert_array_equal(shape.points, STRIP[1:])
    assert_array_equal(shape.cells, TRIANGLES[1:] - 1)
    io.write(tmp_path / "b.vtp", shape)
    result = opened(tmp_path / "b.vtp")
    assert_array_equal(result.GetCellData().GetArray("region"), [2, 3, 4])
    assert_array_equal(result.GetPointData().GetArray("depth"), STRIP[1:, 2])


def test_hidden_cells_are_left_out_openly_and_other_flags_change_nothing(tmp_path):
    with pytest.warns(HamflowWarning, match=r"1 cell\(s\) are marked as hidden"):
        (shape,) = io.read(save(tmp_path / "a.vtp", flagged("vtkGhostType", [16, 32, 0, 0])))
    assert_array_equal(shape.cells, TRIANGLES[[0, 2, 3]])
