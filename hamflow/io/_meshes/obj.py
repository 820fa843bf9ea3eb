"""Wavefront OBJ. A shape goes back into its own file's text, so all the rest of that is kept."""

import dataclasses
import functools
import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from ..._data.shapes import Shape, origin_of
from .._format import Format
from .._numbers import format_rows, quoted, to_floats
from .._source import RECOPY, Source
from . import assembly, restoring
from .cursor import COMMENT, encoded, numbers, split_comment
from .directions import turned_normals
from .jacobians import Jacobians
from .marks import Marks, other_fields
from .mesh import Array, Arrays, Cells, Kind, Mesh
from .restoring import jacobians_since
from .rows import as_text
from .splitting import plain

_KEYWORD = re.compile(r"[a-z][a-z_0-9]*")
_OBJ_ONLY = re.compile(r"^[ \t]*(?:vt|g|usemtl)[ \t]", re.MULTILINE | re.IGNORECASE)
_HAS_NORMALS = re.compile(r"(?:^|[\r\n])[ \t]*vn[ \t]", re.IGNORECASE)
_NORMAL = re.compile(r"([^/]*/[^/]*/)(-?[0-9]{1,18})")  # a corner such as 7/3/2 or 7//2
_UNATTACHED = (
    "the points have moved, and the file does not say which normal belongs to which. Estimate them "
    "again from the result"
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class _ObjOrigin(assembly.MeshOrigin):
    text: str

    @property
    def has_directions(self) -> bool:
        """OBJ's normals are not among the mesh's arrays, since they belong to corners."""
        return _HAS_NORMALS.search(self.text) is not None


def read(source: Source) -> list[Shape]:
    """All the file's vertices, with its faces or lines, as one shape."""
    coordinates: list[str] = []
    colours: list[str] = []
    lines: list[int] = []
    cells: dict[str, list[tuple[int, int, list[str]]]] = {"f": [], "l": []}
    for number, words in _statements(source.lines):
        key = words[0].lower()
        if key in ("v", "f", "l") and len(words) < (3 if key == "l" else 4):
            raise source.error(f"{quoted(' '.join(words))} has too few values. {RECOPY}", number)
        if key == "v":
            coordinates += words[1:4]
            lines.append(number)
            if len(words) == 7:
                colours += words[4:]
        elif key in cells:
            cells[key].append((number, len(lines), words[1:]))
        elif not _KEYWORD.fullmatch(key) or (key[0] in "vf" and key[1:2].isdigit()):
            raise source.error(f"{quoted(words[0])} is not an OBJ statement. {RECOPY}", number)
    points = assembly.points_from(source, coordinates, lines)
    blocks = (
        Cells(Kind.LINES, *_indices(source, cells["l"], len(points))),
        Cells(Kind.POLYGONS, *_indices(source, cells["f"], len(points))),
    )
    point_data = _colours(colours) if colours and len(colours) == points.size else ()
    comments = tuple(comment.strip() for comment in COMMENT.findall(source.text))
    mesh = Mesh(points, blocks, point_data, comments=comments)
    return assembly.assemble(source, mesh, functools.partial(_ObjOrigin, text=source.text))


def _statements(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Each statement's last line and its words. A backslash continues a statement."""
    words: list[str] = []
    for number, text in enumerate(lines, 1):
        text = split_comment(text)[0].rstrip()
        words += text.removesuffix("\\").split()
        if words and (not text.endswith("\\") or number == len(lines)):
            yield number, words
            words = []


def _indices(
    source: Source, cells: list[tuple[int, int, list[str]]], count: int
) -> tuple[Int[np.ndarray, " cells"], Int[np.ndarray, " indices"]]:
    """The cells' sizes and indices. OBJ counts from 1, or back from the latest vertex."""
    sizes = np.array([len(corners) for _, _, corners in cells], dtype=int)
    fail = source.at_lines(np.repeat([line for line, _, _ in cells], sizes).tolist())
    values = to_floats([c.partition("/")[0] for _, _, corners in cells for c in corners], fail)
    before = np.repeat([seen for _, seen, _ in cells], sizes)
    values = np.where(values < 0, values + before, values - 1)
    return sizes, assembly.checked_indices(values, count, fail, base=1)


def _colours(words: list[str]) -> Arrays:
    """The colours that follow the coordinates, from 0 to 1 or to 255, for other formats to hold."""
    try:
        values = np.array(words, np.float64).reshape(-1, 3)
    except ValueError:
        return ()
    if not ((values >= 0) & (values <= 255)).all():
        return ()
    levels = np.rint(values * 255 if values.max() <= 1 else values)
    return (Array("RGB", levels.astype(np.uint8), "Scalars"),)


def write(shape: Shape, suffix: str) -> bytes:
    """Vertices, then faces or lines."""
    mesh, origin = restoring.complete(shape, restoring.mesh_of(shape, suffix)), origin_of(shape)
    if isinstance(origin, _ObjOrigin):
        if restoring.is_intact(origin, shape):
            return encoded(_rewritten(origin, mesh, restoring.is_reversed(origin, shape)))
        if _OBJ_ONLY.search(origin.text):
            restoring.warn("The groups and texture coordinates", restoring.REPLACED)
    colours = [array for array in mesh.point_data if array.is_colours][:1]
    lost = [a for a in (*mesh.point_data, *mesh.cell_data) if a not in colours]
    restoring.warn_of_format([*lost, *other_fields(mesh)], mesh, "OBJ")
    vertices = np.hstack([mesh.points, *(array.values[:, :3] / 255 for array in colours)])
    parts = [f"# {Marks.of(origin).comment()}\n", format_rows(vertices, "v ")]
    parts += [_cell_lines(plain(block), "f ", 3) for block in mesh.surface]
    parts += [_cell_lines(block, "l ", 2) for block in mesh.of_kind(Kind.LINES)]
    return encoded("".join(parts))


def _cell_lines(block: Cells, prefix: str, fewest: int) -> str:
    whole = block.sizes >= fewest
    return as_text((block.sizes[whole], block.indices[np.repeat(whole, block.sizes)] + 1), prefix)


def _rewritten(origin: _ObjOrigin, mesh: Mesh, is_reversed: bool) -> str:
    """The file's own text, with the points of `mesh`, and normals that are true of those."""
    lines = re.split(r"\r\n|\r|\n", origin.text)
    statements = list(_statements(lines))

    def of_key(key: str) -> list[tuple[int, list[str]]]:
        return [(number, words) for number, words in statements if words[0].lower() == key]

    edits = {
        number: " ".join(["v", *map(repr, point), *words[4:]])
        for (number, words), point in zip(of_key("v"), mesh.points.tolist(), strict=True)
    }
    if (normals := of_key("vn")) and (origin.carried or restoring.has_moved(origin, mesh.points)):
        edits |= _normal_edits(normals, of_key("f"), mesh, jacobians_since(origin, mesh.points))
    for number, words in of_key("f") if is_reversed else []:
        key, *corners = edits[number].split() if number in edits else words
        edits[number] = " ".join([key, *corners[:1], *corners[:0:-1]])

    marks_hold = mesh.comments == origin.mesh.comments
    result = [] if marks_hold else [f"# {comment}" for comment in mesh.comments]
    start = len(result)  # of the statement in `result`, which may take several lines
    for number, line in enumerate(lines, 1):
        code, comment = split_comment(line)
        comment = comment if marks_hold else ""
        if number in edits:
            edited = f"{edits[number]} {comment}".strip()
            result[start:] = [edited] if edited else []
        else:
            result.append(code + comment)
        if not code.rstrip().endswith("\\"):
            start = len(result)
    return "\n".join(result)


def _normal_edits(
    normals: list[tuple[int, list[str]]],
    faces: list[tuple[int, list[str]]],
    mesh: Mesh,
    jacobians: Jacobians,
) -> dict[int, str]:
    """The lines that change as the normals are turned. Those that cannot be turned are emptied."""
    lines = [number for number, _ in normals]
    words = [word for _, statement in normals for word in [*statement[1:], "", "", ""][:3]]
    try:
        values = numbers(words, lambda _, why: ValueError(why)).reshape(-1, 3)
    except ValueError:
        return {}  # damaged normals go back as they came, as does all else that is not understood
    corners = [corner for _, statement in faces for corner in statement[1:]]
    matches = [_NORMAL.fullmatch(corner) for corner in corners]
    if not any(matches):  # as in a scanner's cloud, whose normals are in the order of its vertices
        if len(values) != len(jacobians):
            restoring.warn("The normals", _UNATTACHED)
            return dict.fromkeys(lines, "")
        rows = format_rows(turned_normals(values, jacobians) + 0.0, "vn ").splitlines()
        return dict(zip(lines, rows, strict=True))

    # Corners share a new normal if they shared a normal and a vertex, so sharp edges stay sharp.
    (polygons,) = mesh.surface
    above = np.repeat(np.searchsorted(lines, [number for number, _ in faces]), polygons.sizes)
    old = np.array([int(match[2]) if match else 0 for match in matches])
    old = np.where(old < 0, old + above, old - 1)  # a negative index counts back from its face
    old = np.where((old >= 0) & (old < len(values)), old, len(values))
    pairs, groups = np.unique(np.stack([polygons.indices, old], 1), axis=0, return_inverse=True)
    values = np.vstack([values, np.zeros(3)])  # for the corners that name no normal of the file
    turned = turned_normals(values[pairs[:, 1]], jacobians[pairs[:, 0]])
    renumbered = (
        f"{match[1]}{group + 1}" if match else corner
        for corner, match, group in zip(corners, matches, groups.ravel().tolist(), strict=True)
    )
    edits = {n: " ".join(["f", *(next(renumbered) for _ in face[1:])]) for n, face in faces}
    edits[faces[0][0]] = format_rows(turned + 0.0, "vn ") + edits[faces[0][0]]
    return dict.fromkeys(lines, "") | edits


FORMAT = Format(suffixes=(".obj",), read=read, write_shape=write)
