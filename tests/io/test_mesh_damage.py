"""A damaged mesh file gives a message that names it, or a shape that can be written again."""

import dataclasses
import random
import struct
import warnings
import zlib

import pytest
from numpy.testing import assert_array_equal
from sample_meshes import OBJ, PLY, STL, as_grid, file, model, polydata, rich, save, with_normals
from test_read_fuzzed import damaged

from hamflow import HamflowWarning, io


def raw_vtp(header, blocks, count=1):
    return (
        (
            '<VTKFile type="PolyData" header_type="UInt64" compressor="vtkZLibDataCompressor">'
            f'<PolyData><Piece NumberOfPoints="{count}"><Points><DataArray type="Float32" '
            'NumberOfComponents="3" format="appended" offset="0"/></Points></Piece></PolyData>'
            '<AppendedData encoding="raw">_'
        ).encode()
        + struct.pack(f"<{len(header)}Q", *header)
        + blocks
    )


POINT, MANY = zlib.compress(bytes(12)), zlib.compress(bytes(10**5))
NESTED = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (raw_vtp([1, 12, 12, len(POINT)], POINT, 10**15), "3 values, and 3000000000000000"),
        (raw_vtp([1, 12 * 10**10, 0, len(POINT)], POINT, 10**10), "more than the limit"),
        (raw_vtp([2**60, 12, 12], POINT), "cannot be decoded"),
        (raw_vtp([1, 12, 12, len(MANY)], MANY), "cannot be decoded"),
        (raw_vtp([1, 12, 12, len(POINT)], POINT[:-1] + b"?"), "cannot be decoded"),
        (raw_vtp([], b"").replace(b"ZLib", b"LZ4"), "vtkLZ4DataCompressor.*with vtkZLib"),
        (raw_vtp([], b"").replace(b"PolyData", b"ImageData"), "ImageData.*Extract Surface"),
        (raw_vtp([], b"")[:99], "not VTK's XML"),
        (f'<!DOCTYPE a [<!ENTITY e0 "lol">{NESTED}]><a>&e9;</a>', "not VTK's XML"),
    ],
    ids=range(9),
)
def test_false_sizes_and_unknown_forms_of_xml_are_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"a\.vtp.*{message}"):
        io.read(file(tmp_path, "a.vtp", content))


def test_volume_cells_are_refused_by_name(tmp_path):
    grid = as_grid(polydata())
    grid.InsertNextCell(model.VTK_WEDGE, 6, range(6))
    with pytest.raises(ValueError, match=r"a\.vtu.*wedges.*Extract Surface"):
        io.read(save(tmp_path / "a.vtu", grid))


def seeds(folder):
    mesh = rich()
    mesh.GetPointData().SetNormals(with_normals().GetPointData().GetNormals())
    plain = "SetCompressorTypeToNone"
    return {
        "text.vtk": lambda path: save(path, mesh),
        "binary.vtk": lambda path: save(path, mesh, "SetFileTypeToBinary"),
        "grid.vtk": lambda path: save(path, as_grid(mesh), ("SetFileVersion", 42)),
        "text.vtp": lambda path: save(path, mesh, "SetDataModeToAscii"),
        "base64.vtp": lambda path: save(path, mesh, "SetDataModeToBinary"),
        "raw.vtp": lambda path: save(path, mesh, "EncodeAppendedDataOff", plain),
        "appended.vtu": lambda path: save(path, as_grid(mesh), plain),
        "a.ply": lambda path: file(folder, path.name, PLY.format(1)),
        "a.obj": lambda path: file(
            folder, path.name, OBJ.format(1) + "vn 0 0 1\nf 1//1 2//1 3//1 1"
        ),
        "a.stl": lambda path: file(folder, path.name, STL.format(1)),
    }


@pytest.mark.parametrize("rounds", [8, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", seeds(None))
def test_damage_gives_a_message_or_a_shape_that_can_be_written(tmp_path, name, rounds):
    path, rng, refused = tmp_path / name, random.Random(rounds), 0
    seed = seeds(tmp_path)[name](path).read_bytes()
    for _ in range(rounds):
        path.write_bytes(content := damaged(seed, rng))
        with warnings.catch_warnings(action="error"):
            warnings.simplefilter("ignore", HamflowWarning)
            try:
                (shape,) = io.read(path, dim=3)
            except ValueError as error:
                assert str(error).startswith(str(path)), content
                refused += 1
                continue
            shape = dataclasses.replace(shape, points=shape.points / 2)
            for suffix in (path.suffix, rng.choice([".vtk", ".vtp", ".vtu"])):
                io.write(out := tmp_path / f"out{suffix}", shape)
                assert_array_equal(io.read(out, dim=3)[0].points, shape.points, repr(content))
    assert refused
