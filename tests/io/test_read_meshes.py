import struct

import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._data.shapes import origin_of

POINTS = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1], [0.5, 2, 3]])
POLYGONS = [[0, 1, 2, 3], [3, 2, 4]]
TRIANGLES = [[0, 1, 2], [0, 2, 3], [3, 2, 4]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("meshes")

    def read(content, suffix, **options):
        (tmp_path / f"m{suffix}").write_bytes(content)
        (shape,) = io.read(tmp_path / f"m{suffix}", **options)
        return shape

    return read


def vtk(key="POLYGONS", cells=POLYGONS, points=POINTS, binary=False, version=3):
    def block(head, values, dtype):
        values = np.ravel(values).astype(dtype)
        body = values.tobytes() if binary else " ".join(map(str, values)).encode()
        return head.encode() + b"\n" + body + b"\n"

    text = f"# vtk DataFile Version {version}.1\n\n{'BINARY' if binary else 'ASCII'}\n".encode()
    text += b"DATASET POLYDATA\n" + block(f"POINTS {len(points)} float", points, ">f4")
    if version == 3:
        flat = [value for cell in cells for value in (len(cell), *cell)]
        return text + block(f"{key} {len(cells)} {len(flat)}", flat, ">i4")
    offsets = np.cumsum([0, *map(len, cells)])
    text += b"METADATA\nINFORMATION 0\n\n"
    text += block(f"{key} {len(offsets)} {offsets[-1]}\nOFFSETS vtktypeint64", offsets, ">i8")
    text += block("CONNECTIVITY vtktypeint64", np.concatenate(cells), ">i8")
    return text + block("POINT_DATA 5\nNORMALS n float", points, ">f4")


def grid(cells, types):
    text = vtk("CELLS", cells).replace(b"POLYDATA", b"UNSTRUCTURED_GRID")
    return text + f"CELL_TYPES {len(types)}\n{' '.join(map(str, types))}\n".encode()


def binary_stl(triangles, count, title=b"x"):
    facets = [struct.pack("<12fH", 0, 0, 0, *np.ravel(corners), 0) for corners in triangles]
    return title.ljust(80) + struct.pack("<I", count) + b"".join(facets)


def polygon(suffix, corners):
    """A file with one polygon."""
    count, rows = len(corners), [" ".join(map(repr, row)) for row in np.asarray(corners).tolist()]
    if suffix == ".obj":
        lines = [*(f"v {row}" for row in rows), " ".join(["f", *map(str, range(1, count + 1))])]
        return "\n".join(lines).encode()
    if suffix == ".vtk":
        head = f"# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS {count} double"
        rows.append(f"POLYGONS 1 {count + 1}")
    else:
        head = f"ply\nformat ascii 1.0\nelement vertex {count}\n"
        head += "".join(f"property double {axis}\n" for axis in "xyz")
        head += "element face 1\nproperty list uchar int vertex_indices\nend_header"
    return "\n".join([head, *rows, " ".join(map(str, [count, *range(count)]))]).encode()


def area_vectors(shape):
    a, b, c = shape.points[shape.cells.T]
    return np.cross(b - a, c - a) / 2


def ply(encoding="ascii"):
    head = (
        f"ply\nformat {encoding} 1.0\nelement vertex 5\nproperty float x\nproperty float y\n"
        "property float z\nelement face 2\nproperty list uchar int vertex_indices\n"
        "property uchar red\nend_header\n"
    ).encode()
    if encoding == "ascii":
        rows = [*POINTS, *([len(face), *face, 9] for face in POLYGONS)]
        return head + "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()
    order = ">" if "big" in encoding else "<"
    faces = [bytes([len(f)]) + np.array(f, order + "i4").tobytes() + b"\x09" for f in POLYGONS]
    return head + POINTS.astype(order + "f4").tobytes() + b"".join(faces)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("version", [3, 5])
@pytest.mark.parametrize(
    ("key", "cells", "expected"),
    [
        ("POLYGONS", POLYGONS, TRIANGLES),
        ("POLYGONS", TRIANGLES, TRIANGLES),
        ("LINES", [[0, 1, 2, 3], [4, 0]], [[0, 1], [1, 2], [2, 3], [4, 0]]),
        ("TRIANGLE_STRIPS", [[0, 1, 3, 2]], [[0, 1, 3], [3, 1, 2]]),
        ("VERTICES", [[0], [1]], None),
    ],
)
def test_vtk_cells(read, binary, version, key, cells, expected):
    shape = read(vtk(key, cells, binary=binary, version=version), ".vtk")
    assert_array_equal(shape.points, POINTS)
    assert_array_equal(shape.cells, expected)


def test_flat_vtk_is_2d_and_repeated_points_keep_their_indices(read):
    content = vtk("LINES", [[0, 1, 2]], [[1, 2, 0], [3, 4, 0], [1, 2, 0]])
    assert read(content, ".vtk").points.tolist() == [[1, 2], [3, 4], [1, 2]]
    assert read(content, ".vtk", dim=3).points.shape == (3, 3)


def test_lines_beside_a_surface_get_a_warning(read):
    with pytest.warns(HamflowWarning, match="lines are not"):
        assert read(vtk() + b"LINES 1 3\n2 0 1\n", ".vtk").cells.tolist() == TRIANGLES


def test_a_mesh_that_slicer_marked_as_ras_is_lps(read):
    shape = read(vtk().replace(b"\n\n", b"\n3D Slicer output. SPACE=RAS\n"), ".vtk")
    assert_array_equal(shape.points, POINTS * [[-1, -1, 1]])


@pytest.mark.parametrize(
    ("cells", "types", "expected"),
    [
        ([[0, 1, 2]], [5], [[0, 1, 2]]),
        ([[4], *POLYGONS], [1, 9, 7], TRIANGLES),
        ([[0, 1, 3, 2]], [8], TRIANGLES[:2]),
        ([[0, 1, 3, 2]], [6], [[0, 1, 3], [3, 1, 2]]),
        ([[0, 1, 2], [4, 0]], [4, 3], [[0, 1], [1, 2], [4, 0]]),
    ],
)
def test_unstructured_grids(read, cells, types, expected):
    shape = read(grid(cells, types), ".vtk")
    assert_array_equal(shape.points, POINTS)
    assert shape.cells.tolist() == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"POINT_DATA 5\nSCALARS a float\nLOOKUP_TABLE default\n1 2", "line 10.*'SCALARS a float'"),
        (b"POINT_DATA 5\nFIELD f 1\na 1 5 variant\n", "unknown type"),
        (b"CELL_DATA 1\nVECTORS a float\n1 2 3", "'a' do not have a row for each of the 2 cells"),
    ],
)
def test_damaged_data_leave_the_geometry_with_a_warning(read, data, message):
    with pytest.warns(HamflowWarning, match=message):
        assert read(vtk() + data, ".vtk").cells.tolist() == TRIANGLES


FILLER = "".join(f"comment TextureFile {'t' * 50}_{n}.png\n" for n in range(9))
ONE_VERTEX = "element vertex 1\nproperty float x\nproperty float y\n{}end_header\n1 2 {}\n"


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (
            ".ply",
            f"ply\nformat ascii 1.0\n{FILLER}comment SPACE=RAS\n".encode()
            + ONE_VERTEX.format("property float z\n", 3).encode(),
        ),
        (".obj", "# SPACE=RAS\nv 1 2 3\n".encode("utf-16")),
        (".obj", b"v 1 2 3\n" * 100 + b"# 3D Slicer output. SPACE=RAS"),
        (
            ".vtk",
            vtk(points=[[1, 2, 3]] * 5).replace(b"\n\n", b"\n" + b"t" * 600 + b" SPACE=RAS\n"),
        ),
        (".vtk", vtk(points=[[1, 2, 3]] * 5) + b"FIELD f 1\nSPACE 1 1 string\nRAS\n"),
        (".stl", binary_stl([[[1, 2, 3]] * 3], 1, b"3D Slicer output. SPACE=RAS")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_mark_of_ras_is_found_wherever_it_is(read, suffix, content):
    shape = read(content, suffix)
    assert shape.points[0].tolist() == [-1, -2, 3]
    assert origin_of(shape).has_space and origin_of(shape).ras


def test_ras_in_two_dimensions(read):
    content = "ply\nformat ascii 1.0\ncomment SPACE=RAS\n" + ONE_VERTEX.format("", "")
    assert read(content.encode(), ".ply").points.tolist() == [[-1, -2]]


def test_only_a_marked_file_has_a_space(read):
    assert not origin_of(read(b"v 1 2 3", ".obj")).has_space
    origin = origin_of(read(b"# SPACE=LPS\nv 1 2 3", ".obj"))
    assert origin.has_space and not origin.ras
    with pytest.warns(HamflowWarning, match="marked both.*taken to be LPS"):
        assert read(b"# SPACE=LPS\n# SPACE=RAS\nv 1 2 3", ".obj").points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("comment", "unit"),
    [
        ("vertex coordinates are measured in units, where 1 unit = 1000.0 mm", 1000),
        ("1 unit = 2,5 cm", 25),
        ("File units = meters", 1000),
        ("Units: µm", 1e-3),
        ("exported; UNITS=Inches", 25.4),
        ("thickness unit: mm", None),
        ("units: m/s", None),
        ("units may vary", None),
        ("1 unit = 0 mm", None),
    ],
)
def test_a_unit_is_noted_and_the_numbers_stay(read, comment, unit):
    shape = read(f"# {comment}\nv 0 0.001 0.001\n".encode(), ".obj")
    assert shape.points.tolist() == [[0, 0.001, 0.001]]
    assert origin_of(shape).unit == unit


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".vtk"])
@pytest.mark.parametrize(
    ("outline", "area"),
    [
        ([[0, 0], [2, 1], [4, 0], [2, 3]], 4),
        ([[0, 0], [1, 0], [2, 0], [3, 0], [3, 2], [2, 2], [2, 1], [1, 1], [1, 2], [0, 2]], 5),
        ([[0, 0], [3, 0], [3, 3], [0, 3], [0, 0], [1, 1], [1, 2], [2, 2], [2, 1], [1, 1]], 8),
    ],
    ids=["dart", "U", "ring"],
)
def test_a_polygon_that_is_not_convex_is_covered_once(read, suffix, outline, area):
    for start in range(len(outline)):
        corners = np.insert(np.roll(outline, start, axis=0), 2, 1, axis=1)
        areas = area_vectors(read(polygon(suffix, corners), suffix))[:, 2]
        assert areas.min() >= 0 and areas.sum() == area


@given(st.integers(4, 30), st.integers(0, 2**32), st.sampled_from([1e-30, 1, 1e30]))
def test_any_star_in_any_plane_has_its_area(read, count, seed, scale):
    rng = np.random.default_rng(seed)
    radii, step = rng.uniform(0.05, 1, count), 2 * np.pi / count
    flat = radii * np.array([np.cos(step * np.arange(count)), np.sin(step * np.arange(count))])
    axes = np.linalg.qr(rng.normal(size=(3, 2)))[0]
    shape = read(polygon(".obj", scale * ((axes @ flat).T + 40)), ".obj")
    area = (radii * np.roll(radii, 1)).sum() * np.sin(step) / 2
    assert_allclose(np.linalg.norm(area_vectors(shape), axis=1).sum(), area * scale**2, 1e-5)


def test_a_polygon_that_crosses_itself_gets_a_warning(read):
    with pytest.warns(HamflowWarning, match="1 polygon.* crosses itself"):
        read(polygon(".obj", [[0, 0, 1], [4, 0, 1], [1, 2, 1], [2, 2, 1]]), ".obj")


@pytest.mark.parametrize("count", [1, 3])
def test_a_binary_stl_that_left_its_count_at_zero(read, count):
    shape = read(binary_stl(POINTS[TRIANGLES[:count]], count=0), ".stl")
    assert_array_equal(shape.points[shape.cells], POINTS[TRIANGLES[:count]])


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_polygons_of_different_sizes(read, encoding):
    shape = read(ply(encoding), ".ply")
    assert_array_equal(shape.points, POINTS)
    assert shape.cells.tolist() == TRIANGLES


def test_obj_corners_negative_indices_and_continuations(read):
    vertices = "".join(f"v {x} {y} {z} 1 # c\nvn 0 0 1\n" for x, y, z in POINTS)
    shape = read(f"o a\n{vertices}f 1/1/1 2//1 \\\n 3/1 4\nf -2 -3 -1\n".encode(), ".obj")
    assert_array_equal(shape.points, POINTS)
    assert shape.cells.tolist() == TRIANGLES


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")  # meshio's, on ASCII STL
@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".obj", {})] + [(s, {"binary": b}) for s in (".ply", ".stl") for b in (False, True)],
)
def test_meshio_agrees_both_ways(tmp_path, suffix, options):
    theirs, ours = tmp_path / f"theirs{suffix}", tmp_path / f"ours{suffix}"
    meshio.write(theirs, meshio.Mesh(POINTS, [("triangle", np.int32(TRIANGLES))]), **options)
    (shape,) = io.read(theirs)
    assert_array_equal(shape.points, POINTS)
    assert shape.cells.tolist() == TRIANGLES
    io.write(ours, shape)
    mesh = meshio.read(ours)
    assert_array_equal(mesh.points[mesh.cells_dict["triangle"]], POINTS[TRIANGLES])


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".vtk", vtk().replace(b"POINTS 5", b"POINTS 99999999999"), "line 5.*too small"),
        (".vtk", vtk().replace(b"POINTS 5", b"POINTS 4"), "line 6.*count"),
        (".vtk", vtk().replace(b"0.5", b"inf"), "line 6.*infinite"),
        (".vtk", vtk().replace(b"0.5", b"inf"), "line 6.*infinite"),
        (".vtk", vtk()[:-3], "line 7.*ends after 8 of the 9"),
        (".vtk", vtk(binary=True)[:-3], "line 7.*ends within"),
        (".vtk", vtk().replace(b"POLYGONS 2", b"POLYGONS 3"), "line 7.*3 cells"),
        (".vtk", vtk(cells=[[0, 1, 5]]), "line 7.*point 5"),
        (".vtk", vtk(version=5).replace(b"0 4 7", b"0 8 7"), "OFFSETS"),
        (".vtk", vtk().replace(b"POLYDATA", b"STRUCTURED_GRID"), "line 4.*Extract Surface"),
        (".vtk", vtk().replace(b"POLYDATA", b"UNSTRUCTURED_GRID"), "line 7.*out of place"),
        (".vtk", grid([[0, 1, 2, 4]], [10]), "tetrahedra.*Extract Surface"),
        (".vtk", grid([[0, 1, 2, 3, 4]], [71]), "cells of type 71.*Extract Surface"),
        (".vtk", grid([[0, 1, 2, 3]], [5]), "cell 0 has the wrong number"),
        (".vtk", grid(TRIANGLES, [5, 5]), "3 cells and 2 types"),
        (".vtk", grid(TRIANGLES, [5] * 3).partition(b"CELL_TYPES")[0], "3 cells and 0 types"),
        (".ply", ply().replace(b"float y", b"float x"), "line 5.*'x' is here twice"),
        (".stl", bytes(134), "announces 0"),
        (".stl", binary_stl(POINTS[TRIANGLES], count=2), "announces 2"),
        (".stl", binary_stl(POINTS[TRIANGLES], count=0)[:-1], "announces 0"),
        (".ply", ply()[:-5], "line 7.*2 rows"),
        (".ply", ply("binary_big_endian")[:-1], "line 7.*2 rows"),
        (".ply", ply().replace(b"face 2", b"face 1"), "line 17.*more data"),
        (".ply", ply().replace(b"vertex 5", b"vertex 99999999999"), "line 3.*too small"),
        (".ply", ply()[:60], "PLY header"),
        (".obj", b"v 0 0 0\nv 1 0", "line 2.*too few"),
        (".obj", b"v 0 0 0\nv 1 0 0\nf 1 2 0", "line 3.*point 0"),
        (".obj", b"hello world", "no points"),
        (".stl", bytes(80) + b"\xff" * 4 + bytes(50), "announces 4294967295"),
        (".stl", b"solid\nfacet\nouter loop\nvertex 0 0 0\n", "line 4.*endsolid"),
        (".stl", b"solid\nvertex 0 0 0\nendloop\nendsolid", "line 3.*1 corner"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_meshes_are_refused(read, suffix, content, message):
    with pytest.raises(ValueError, match=f"m{suffix}.*{message}"):
        read(content, suffix)
