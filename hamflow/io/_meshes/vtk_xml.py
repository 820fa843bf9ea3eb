"""VTK's XML formats: polygonal data (.vtp) and unstructured grids (.vtu)."""

import dataclasses
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from jaxtyping import Int, Real

from ..._data.shapes import Shape, origin_of
from .._format import Format
from .._numbers import quoted
from .._source import RECOPY, Source
from . import assembly, vtk_cells
from .marks import Marks, field_comments, other_fields
from .mesh import Array, Arrays, Cells, Kind, Mesh, joined, stacked
from .vtk_cells import without_ghosts
from .xml_arrays import FILE_ATTRIBUTES, Document, attribute, element_of

_DATASETS = {".vtp": "PolyData", ".vtu": "UnstructuredGrid"}
_SECTIONS = ("Verts", "Lines", "Polys", "Strips")  # in the order of `Kind`


def read(source: Source) -> list[Shape]:
    """The points with their triangles or segments. Several pieces make one shape."""
    document = Document(source)
    kind = document.root.get("type", "")
    dataset = document.root.find(kind) if kind in _DATASETS.values() else None
    if dataset is None:
        raise source.error(
            f"there is no PolyData or UnstructuredGrid: the file's type is {quoted(kind)}. "
            + vtk_cells.EXTRACT
        )
    pieces = [
        without_ghosts(source, _read_piece(document, piece, is_grid=kind != "PolyData"))
        for piece in dataset.findall("Piece")
        if document.count(piece, "NumberOfPoints")
    ]
    blocks, start = [], 0
    for piece in pieces:
        blocks += [dataclasses.replace(b, indices=b.indices + start) for b in piece.blocks]
        start += len(piece.points)
    point_data, partial = stacked([piece.point_data for piece in pieces])
    if partial:
        raise source.error(f"the pieces do not have the same point data. {RECOPY}")
    points = np.concatenate([np.empty((0, 3)), *(piece.points for piece in pieces)])
    fields = _read_data(document, dataset.find("FieldData"), None)
    mesh = Mesh(points, tuple(blocks), point_data, fields)
    return assembly.assemble(source, mesh, binary=document.binary, flatten=True)


def _read_piece(document: Document, piece: Element, is_grid: bool) -> Mesh:
    source, count = document.source, document.count(piece, "NumberOfPoints")
    points = _numbers(document, piece, "Points/DataArray", count, 3).astype(np.float64)
    points = assembly.checked_points(points, lambda _, why: source.error(why))
    sections = ("Cells",) if is_grid else _SECTIONS
    cells = [_read_cells(document, piece, section, count) for section in sections]
    total = sum(len(sizes) for sizes, _ in cells)
    data = _read_data(document, piece.find("CellData"), total)
    if not is_grid:
        blocks = vtk_cells.with_data([Cells(kind, *cells[kind]) for kind in Kind], data)
    elif total:
        types = _numbers(document, piece, "Cells/*[@Name='types']", total).ravel()
        blocks = vtk_cells.grid_blocks(types, *cells[0], data, source.error)
    else:
        blocks = ()
    return Mesh(points, blocks, _read_data(document, piece.find("PointData"), count))


def _numbers(
    document: Document, piece: Element, path: str, rows: int | None, components: int = 1
) -> Real[np.ndarray, "rows components"]:
    """The array at `path`, which the geometry needs."""
    element = piece.find(path)
    array = None if element is None else document.array(element, rows)
    if array is None or array.is_text or array.values.shape[1] != components:
        raise document.source.error(f"the {path.partition('/')[0]} lack their numbers. {RECOPY}")
    return array.values


def _read_cells(
    document: Document, piece: Element, section: str, point_count: int
) -> tuple[Int[np.ndarray, " cells"], Int[np.ndarray, " indices"]]:
    """The size of each cell in a section, and all their indices."""
    count, error = document.count(piece, f"NumberOf{section}"), document.source.error
    offsets = f"{section}/*[@Name='offsets']"
    if not count and piece.find(offsets) is None:
        return joined([])
    ends = _numbers(document, piece, offsets, count).ravel()
    values = _numbers(document, piece, f"{section}/*[@Name='connectivity']", None).ravel()
    sizes = vtk_cells.sizes_between(np.append(0, ends), len(values), error)
    return sizes, assembly.checked_indices(values, point_count, lambda _, why: error(why))


def _read_data(document: Document, section: Element | None, rows: int | None) -> Arrays:
    """The arrays of a section, whose attributes give some of them a role."""
    if section is None:
        return ()
    roles = {name: role for role, name in section.items() if role.isalpha()}
    arrays = []
    for element in section:
        says_rows = rows is None and "NumberOfTuples" in element.attrib
        expected = document.count(element, "NumberOfTuples") if says_rows else rows
        arrays.append(document.array(element, expected, roles.get(element.get("Name", ""), "")))
    return tuple(arrays)


def write(shape: Shape, suffix: str) -> bytes:
    """One piece, with its arrays inline: compressed if the shape came from a binary file."""
    mesh, cell_data, binary = vtk_cells.laid_out(shape, suffix)

    def add(parent: Element, tag: str, arrays: Arrays) -> None:
        roles = {array.role: attribute(array.name) for array in reversed(arrays) if array.role}
        SubElement(parent, tag, roles).extend(element_of(array, binary) for array in arrays)

    def add_cells(tag: str, blocks: list[Cells], *more: Array) -> None:
        sizes, indices = joined(blocks)
        piece.set(f"NumberOf{tag}", str(len(sizes)))
        offsets = Array("offsets", np.cumsum(sizes)[:, None])
        add(piece, tag, (Array("connectivity", indices[:, None]), offsets, *more))

    root = Element("VTKFile", {"type": _DATASETS[suffix], **FILE_ATTRIBUTES})
    dataset = SubElement(root, _DATASETS[suffix])
    if fields := _marked(mesh, Marks.of(origin_of(shape))):
        add(dataset, "FieldData", fields)
    piece = SubElement(dataset, "Piece", NumberOfPoints=str(len(mesh.points)))
    add(piece, "PointData", mesh.point_data)
    add(piece, "CellData", cell_data)
    add(piece, "Points", (Array("Points", mesh.points),))
    if suffix == ".vtu":
        add_cells("Cells", [*mesh.blocks], Array("types", vtk_cells.types_of(mesh.blocks)[:, None]))
    else:
        for kind, tag in zip(Kind, _SECTIONS, strict=True):
            add_cells(tag, mesh.of_kind(kind))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _marked(mesh: Mesh, marks: Marks) -> Arrays:
    """The field data with `marks` among them, since the file has no header for those."""
    if Marks.among(field_comments(mesh.field_data)) == marks:
        return mesh.field_data
    ours = [Array(name, np.array([[text]], object)) for name, text in marks.as_fields().items()]
    return (*ours, *other_fields(mesh))


FORMAT = Format(suffixes=tuple(_DATASETS), read=read, write_shape=write)
