"""Meshes with data on them, and VTK to write and to open their files. Without it, tests skip."""

import dataclasses

import numpy as np
import pytest

from hamflow import io

core = pytest.importorskip("vtkmodules.vtkCommonCore")
model = pytest.importorskip("vtkmodules.vtkCommonDataModel")
legacy = pytest.importorskip("vtkmodules.vtkIOLegacy")
xml = pytest.importorskip("vtkmodules.vtkIOXML")
ply = pytest.importorskip("vtkmodules.vtkIOPLY")
geometry = pytest.importorskip("vtkmodules.vtkIOGeometry")
support = pytest.importorskip("vtkmodules.util.numpy_support")

POINTS = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1], [0.5, 2, 1], [2, 2, 1]])
SURFACE = {"Verts": [[5]], "Polys": [[0, 1, 2, 3], [3, 2, 4]], "Strips": [[2, 1, 5]]}
TRIANGLES = [[0, 1, 2], [0, 2, 3], [3, 2, 4], [2, 1, 5]]
TURN = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # rows times this: z becomes -y
COLOURS = np.uint8(np.arange(18).reshape(6, 3) * 15)


def array(name, values):
    values = np.asarray(values)
    if values.dtype.kind in "Ub":
        result = core.vtkBitArray() if values.dtype == bool else core.vtkStringArray()
        for value in values.tolist():
            result.InsertNextValue(value)
    else:
        result = support.numpy_to_vtk(values, deep=True)
    result.SetName(name)
    return result


def polydata(cells=SURFACE, points=POINTS):
    mesh, held = model.vtkPolyData(), core.vtkPoints()
    held.SetData(array("Points", points))
    mesh.SetPoints(held)
    for key, rows in cells.items():
        block = model.vtkCellArray()
        for row in rows:
            block.InsertNextCell(len(row), row)
        getattr(mesh, f"Set{key}")(block)
    return mesh


def as_grid(mesh):
    grid = model.vtkUnstructuredGrid()
    grid.SetPoints(mesh.GetPoints())
    for index in range(mesh.GetNumberOfCells()):
        grid.InsertNextCell(mesh.GetCellType(index), mesh.GetCell(index).GetPointIds())
    for key in ("PointData", "CellData", "FieldData"):
        getattr(grid, f"Get{key}")().ShallowCopy(getattr(mesh, f"Get{key}")())
    return grid


def rich(*, turned=False):
    """A surface with data of every role and type; or with the data that it has once `moved`."""
    turn = TURN if turned else np.eye(3)
    mesh, noise = polydata(), np.random.default_rng(0).normal(size=(6, 9))
    on_points, on_cells = mesh.GetPointData(), mesh.GetCellData()
    on_points.SetScalars(array("wall thickness", np.float32([0.1, 2, 3, 4, 5, 6e-9])))
    on_points.SetVectors(array("flow", np.round(noise[:, :3], 3) @ turn))
    on_points.GetVectors().SetComponentName(1, "to the side")
    on_points.SetTensors(array("strain", np.round(noise, 3) @ np.kron(turn, turn)))
    on_points.SetTCoords(array("uv", np.float32(POINTS[:, :2] / 2)))
    on_points.AddArray(array("id", 2**62 + np.arange(6)))
    on_points.AddArray(array("seen", np.arange(6) % 2 == 0))
    on_points.AddArray(array("site", ["ear", "", "left eye", "Müller", "x" * 70, "100%"]))
    on_cells.SetScalars(array("paint", COLOURS[:4]))
    on_cells.AddArray(array("region", np.int16([-1, 2, 3, 4])))
    mesh.GetFieldData().AddArray(array("age", [3.5, 7]))
    return mesh


def save(path, mesh, *steps):
    """Write with VTK. Each step names a method of the writer, with or without arguments."""
    kind = "PolyData" if mesh.IsA("vtkPolyData") else "UnstructuredGrid"
    if path.suffix == ".ply":
        writer = ply.vtkPLYWriter()
    elif path.suffix == ".vtk":
        writer = getattr(legacy, f"vtk{kind}Writer")()
    else:
        writer = getattr(xml, f"vtkXML{kind}Writer")()
    for method, *arguments in ([step] if isinstance(step, str) else step for step in steps):
        getattr(writer, method)(*arguments)
    writer.SetFileName(str(path))
    writer.SetInputData(mesh)
    assert writer.Write()
    return path


def opened(path):
    reader = {
        ".vtk": legacy.vtkDataSetReader,
        ".vtp": xml.vtkXMLPolyDataReader,
        ".vtu": xml.vtkXMLUnstructuredGridReader,
        ".ply": ply.vtkPLYReader,
        ".obj": geometry.vtkOBJReader,
        ".stl": geometry.vtkSTLReader,
    }[path.suffix]()
    reader.SetFileName(str(path))
    reader.Update()
    return reader.GetOutput()


def points_of(mesh):
    return support.vtk_to_numpy(mesh.GetPoints().GetData())


def cells_of(mesh):
    def corners(cell):
        return cell.GetCellType(), [cell.GetPointId(i) for i in range(cell.GetNumberOfPoints())]

    return [corners(mesh.GetCell(index)) for index in range(mesh.GetNumberOfCells())]


def arrays_of(data):
    """Each array's values, size of a value, names of components and role, by its name."""
    result = {}
    for index in range(data.GetNumberOfArrays()):
        each = data.GetAbstractArray(index)
        result[each.GetName()] = (
            [each.GetValue(i) for i in range(each.GetNumberOfValues())],
            each.GetDataTypeSize(),
            [each.GetComponentName(i) or "" for i in range(each.GetNumberOfComponents())],
            data.IsArrayAnAttribute(index) if data.IsA("vtkDataSetAttributes") else -1,
        )
    return result


def contents(mesh):
    sets = mesh.GetPointData(), mesh.GetCellData(), mesh.GetFieldData()
    return cells_of(mesh), *map(arrays_of, sets)


def moved(path, suffix=None, **changes):
    """Read a file, turn its points, and write it beside itself."""
    (shape,) = io.read(path)
    out = path.with_name(f"out{suffix or path.suffix}")
    io.write(out, dataclasses.replace(shape, **{"points": shape.points @ TURN, **changes}))
    return out


def file(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def with_normals(cells=SURFACE):
    mesh = polydata(cells)
    mesh.GetPointData().SetNormals(array("n", np.float32([[0, 0, -1]] * 6)))  # against the winding
    mesh.GetCellData().AddArray(array("Normals", [[0.0, 0, 1]] * mesh.GetNumberOfCells()))
    return mesh


PLY = """ply
format ascii 1.0
comment TextureFile skin é.png
obj_info scanner 7
element vertex 4
property double x
property double y
property double z
property float Quality
property uchar red
property uchar green
property uchar blue
element face 2
property list uchar int vertex_indices
property list uchar float texcoord
property short material
element camera 1
property float view_px
end_header
{0} 0.0 0.0 0.1 1 2 3
0.0 {0} 0.0 0.2 4 5 6
0.0 0.0 {0} 0.3 7 8 9
{0} 0.0 {0} 0.4 0 0 255
3 0 1 2 6 0.0 0.1 0.2 0.3 0.4 0.5 -1
3 0 2 3 0 4
2.5
"""
OBJ = """# scan 7
mtllib skin.mtl
o head
v {0} 0.0 0.0 1 0 0 # the nose
v 0.0 {0} 0.0 0 1 0
v 0.0 0.0 {0} 0 0 1
vt 0.5 0.25
g left
usemtl skin
f 1/1 2/1 -1/1
g right
f 3 2 \\
  1
"""
SOLID = """solid {1}
facet normal 0.0 0.0 1.0
 outer loop
  vertex 0.0 0.0 {0}
  vertex {0} 0.0 {0}
  vertex 0.0 {0} {0}
 endloop
endfacet
endsolid
"""
STL = SOLID.replace("{1}", "inlet UNITS=cm") + SOLID.replace("{1}", "wall")
