import meshio
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io

POINTS = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1], [0.5, 2, 3]])
POLYGONS = [[0, 1, 2, 3], [3, 2, 4]]
TRIANGLES = [[0, 1, 2], [0, 2, 3], [3, 2, 4]]


@pytest.fixture
def read(tmp_path):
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
        (".vtk", vtk().replace(b"0.5", b"nan"), "line 6.*only some"),
        (".vtk", vtk()[:-3], "line 7.*ends after 8 of the 9"),
        (".vtk", vtk(binary=True)[:-3], "line 7.*ends within"),
        (".vtk", vtk().replace(b"POLYGONS 2", b"POLYGONS 3"), "line 7.*3 cells"),
        (".vtk", vtk(cells=[[0, 1, 5]]), "line 7.*point 5"),
        (".vtk", vtk(version=5).replace(b"0 4 7", b"0 8 7"), "OFFSETS"),
        (".vtk", vtk().replace(b"POLYDATA", b"UNSTRUCTURED_GRID"), "line 4.*Extract Surface"),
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
