"""Geomview's Object File Format (OFF), as text.

A file holds a keyword, the counts of vertices, faces and edges, a line for each vertex, and a line
for each face. Letters before the keyword announce what follows a vertex's coordinates: N a normal,
C a colour, and ST texture coordinates, which come in this order. A face may end with a colour.
"""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Real

from ..._data.shapes import Shape
from .._format import Format
from .._numbers import quoted, to_count, to_floats
from .._source import RECOPY, Source
from . import assembly, cursor, restoring
from .marks import Marks, other_fields
from .mesh import Array, Arrays, Cells, Kind, Mesh
from .rows import columns_as_text, even
from .splitting import plain

# The counts may follow without a space, as they do in many files of the ModelNet collection.
_KEYWORD = re.compile(
    r"(?P<texture>ST)?(?P<data>C?N?|NC)(?P<homogeneous>4)?(?P<has_dim>n)?(?i:OFF)(?P<count>[0-9]*)"
)
_BINARY_MARK = re.compile(rb"\s*\w*OFF[ \t]+BINARY")
_COLOUR_NAMES = {1: "colour_index", 3: "RGB", 4: "RGBA"}  # by the number of values in a colour


class _Line(NamedTuple):
    """A line that holds more than a comment."""

    number: int
    words: list[str]


class _Header(NamedTuple):
    """What the file announces, and how many lines that takes."""

    length: int
    vertex_count: int
    face_count: int
    dim: int
    has_normals: bool
    has_texture: bool


def read(source: Source) -> list[Shape]:
    """All the file's vertices, with its faces, as one shape. A face of two corners is a segment."""
    if _BINARY_MARK.match(source.data):
        raise source.error("binary OFF is not read. Export the mesh as OFF in text, or as .ply.")
    numbered = enumerate((cursor.split_comment(text)[0].split() for text in source.lines), 1)
    lines = [_Line(number, words) for number, words in numbered if words]
    header = _read_header(source, lines)
    body, announced = lines[header.length :], header.vertex_count + header.face_count
    if len(body) != announced:
        raise source.error(
            f"the header announces {header.vertex_count} vertices and {header.face_count} faces, "
            f"but {len(body)} lines follow it. {RECOPY}",
            body[announced].number if len(body) > announced else lines[-1].number,
        )
    points, point_data = _read_vertices(source, body[: header.vertex_count], header)
    blocks = _read_faces(source, body[header.vertex_count :], len(points))
    comments = tuple(comment.strip() for comment in cursor.COMMENT.findall(source.text))
    return assembly.assemble(source, Mesh(points, blocks, point_data, comments=comments))


def _read_header(source: Source, lines: list[_Line]) -> _Header:
    """The keyword is optional, and so is the count of edges, which no program uses."""
    words, length = (lines[0].words, 1) if lines else ([], 0)
    keyword = _KEYWORD.fullmatch(words[0]) if words else None
    if keyword:
        words = [*filter(None, [keyword["count"]]), *words[1:]]
        if keyword["homogeneous"]:
            raise source.error(
                "homogeneous coordinates are not read. Export the mesh as plain OFF."
            )
    needed = 3 if keyword and keyword["has_dim"] else 2
    while keyword and len(words) < needed and length < len(lines):
        words, length = words + lines[length].words, length + 1
    counts = [count for word in words if (count := to_count(word)) is not None]
    if len(counts) != len(words) or len(counts) not in (needed, needed + 1):
        raise source.error(
            f"'OFF' and the counts of vertices and faces should open the file, but here is "
            f"{quoted(' '.join(words))}. Export the mesh again, or correct the suffix.",
            lines[length - 1].number if lines else 1,
        )
    dim = counts.pop(0) if needed == 3 else 3
    if dim not in (2, 3):
        raise source.error(f"the vertices have {dim} dimensions. Export them with 2 or 3.")
    has_normals = bool(keyword and "N" in keyword["data"])
    has_texture = bool(keyword and keyword["texture"])
    return _Header(length, counts[0], counts[1], dim, has_normals, has_texture)


def _read_vertices(
    source: Source, lines: list[_Line], header: _Header
) -> tuple[Float[np.ndarray, "n d"], Arrays]:
    """The coordinates and the data that follow them.

    Numbers that the keyword does not account for are a colour, since programs often omit the C.
    """
    dim = header.dim
    if not lines:
        return np.empty((0, dim)), ()
    width = len(lines[0].words)
    colour_start, colour_end = dim * (1 + header.has_normals), width - 2 * header.has_texture
    for line in lines:
        if len(line.words) != width or colour_end - colour_start not in (0, *_COLOUR_NAMES):
            raise source.error(
                f"{quoted(' '.join(line.words))} has the wrong number of values for a vertex of "
                f"this file. {RECOPY}",
                line.number,
            )
    numbers = [line.number for line in lines]
    words = [word for line in lines for word in line.words]
    values = cursor.numbers(words, source.at_lines(numbers, width)).reshape(-1, width)
    data = _colours(values[:, colour_start:colour_end])
    if header.has_normals:
        normals = np.pad(values[:, dim:colour_start], [(0, 0), (0, 3 - dim)])
        data = (Array("Normals", normals, "Normals"), *data)
    if header.has_texture:
        data = (*data, Array("TCoords", values[:, colour_end:], "TCoords"))
    return assembly.checked_points(values[:, :dim], source.at_lines(numbers)), data


def _read_faces(source: Source, lines: list[_Line], point_count: int) -> tuple[Cells, ...]:
    """A block for each kind of cell and each form of colour, which only some faces may have."""
    groups: dict[tuple[Kind, int], list[_Line]] = defaultdict(list)
    for line in lines:
        size = to_count(line.words[0]) or 0
        colour_width = len(line.words) - 1 - size
        if not size or colour_width not in (0, *_COLOUR_NAMES):
            raise source.error(
                f"{quoted(' '.join(line.words))} is not a count of corners followed by so many "
                f"indices. {RECOPY}",
                line.number,
            )
        groups[Kind(min(size - 1, Kind.POLYGONS)), colour_width].append(line)

    blocks = []
    for (kind, width), faces in groups.items():
        sizes = np.array([len(face.words) - 1 - width for face in faces])
        numbers = [face.number for face in faces]
        fail = source.at_lines(np.repeat(numbers, sizes).tolist())
        corners = [word for face in faces for word in face.words[1 : len(face.words) - width]]
        indices = assembly.checked_indices(to_floats(corners, fail), point_count, fail)
        words = [word for face in faces for word in face.words[len(face.words) - width :]]
        colours = to_floats(words, source.at_lines(numbers, width)).reshape(len(faces), width)
        blocks.append(Cells(kind, sizes, indices, _colours(colours)))
    return tuple(blocks)


def _colours(values: Float[np.ndarray, "rows width"]) -> Arrays:
    """Colours from 0 to 1 or to 255 as bytes, which other formats hold too. Other numbers stay."""
    width = values.shape[1]
    if not width:
        return ()
    if width > 1 and ((values >= 0) & (values <= 255)).all():
        values = np.rint(values * 255 if values.max() <= 1 else values).astype(np.uint8)
    elif (values.astype(np.int32) == values).all():
        values = values.astype(np.int32)
    return (Array(_COLOUR_NAMES[width], values, "Scalars"),)


def write(shape: Shape, suffix: str) -> bytes:
    """Vertices with any normals, colours and texture coordinates, then faces with any colours."""
    mesh = restoring.complete(shape, restoring.mesh_of(shape, suffix))
    normals = [array for array in mesh.point_data if array.is_normals][:1]
    texture = [a for a in mesh.point_data if a.role == "TCoords" and a.values.shape[1] == 2][:1]
    colours = _colour_among(mesh.point_data)
    written = [*normals, *colours, *texture]
    vertices = columns_as_text([even(mesh.points), *(even(_stored(array)) for array in written)])

    faces, face_count = [], 0
    for block in mesh.of_kind(*Kind):
        if block.kind == Kind.VERTICES and (block.sizes != 1).any():
            continue  # a face with several corners would be read as a polygon
        cells = block if block.kind == Kind.VERTICES else plain(block)
        columns = [even(_stored(array)) for array in _colour_among(cells.data)]
        written += _colour_among(block.data)
        if len(cells.sizes):
            faces.append(
                columns_as_text([even(cells.sizes), (cells.sizes, cells.indices), *columns])
            )
            face_count += len(cells.sizes)
    lost = [array for array in (*mesh.point_data, *mesh.cell_data) if array not in written]
    restoring.warn_of_format([*lost, *other_fields(mesh)], mesh, "OFF")

    keyword = "ST" * len(texture) + "C" * len(colours) + "N" * len(normals) + "OFF"
    # Simple readers stumble over comments, so a comment that says nothing is left out.
    comments = [f"# {line}\n" for line in mesh.comments if line != Marks().comment()]
    counts = f"{len(mesh.points)} {face_count} 0\n"
    return cursor.encoded("".join([f"{keyword}\n", *comments, counts, vertices, *faces]))


def _colour_among(arrays: Arrays) -> list[Array]:
    """The first array that OFF can hold as a colour, or none."""
    return [
        array
        for array in arrays
        if array.is_colours
        or (array.name == _COLOUR_NAMES.get(array.values.shape[1]) and not array.is_text)
    ][:1]


def _stored(array: Array) -> Real[np.ndarray, "rows components"]:
    """The array's numbers. Colours whose bytes are all 0 or 1 would pass for fractions of 255."""
    is_dark = array.is_colours and array.values.max() == 1
    return array.values / 255 if is_dark else array.values


FORMAT = Format(suffixes=(".off",), read=read, write_shape=write)
