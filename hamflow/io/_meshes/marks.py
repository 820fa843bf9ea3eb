"""What the free text of a mesh file says of its coordinate system and its unit."""

import dataclasses
import math
import re
from collections.abc import Iterable

from ..._data.shapes import Origin
from .mesh import Array, Arrays, Mesh

_MILLIMETRES = {
    r"nm|nanomet(?:er|re)s?": 1e-6,
    r"[uµ]m|microns?|micromet(?:er|re)s?": 1e-3,
    r"mm|millimet(?:er|re)s?": 1.0,
    r"cm|centimet(?:er|re)s?": 10.0,
    r"m|met(?:er|re)s?": 1000.0,
    r"inch(?:es)?": 25.4,
    r"ft|foot|feet": 304.8,
}
# "1 unit = 1000.0 mm", "File units = meters", "units: mm", "UNITS=mm"; not "thickness unit: mm".
_UNIT = re.compile(
    r"(?:^|\b(?:1|file|length|coordinates?) |\b(?=(?-i:UNITS?=)))units? ?[=:]? ?"
    r"(?P<factor>[0-9]{1,20}(?:[.,][0-9]{0,20})?(?:e[-+]?[0-9]{1,3})?)? ?"
    rf"(?P<name>{'|'.join(_MILLIMETRES)})(?![\w/^])",
    re.IGNORECASE | re.MULTILINE,
)
_SPACE = re.compile(r"SPACE=(RAS|LPS)")


@dataclasses.dataclass(frozen=True)
class Marks:
    """Slicer's mark of the coordinate system, and the millimetres in one unit."""

    space: str | None = None
    unit: float | None = None

    @staticmethod
    def of(origin: Origin | None) -> "Marks":
        """What a file must say of a shape with this origin."""
        if origin is None:
            return Marks()
        return Marks("RAS" if origin.ras else "LPS" if origin.has_space else None, origin.unit)

    @staticmethod
    def among(comments: Iterable[str]) -> "Marks":
        """Read the first mark of each kind from these lines."""
        text = "\n".join(" ".join(comment.split()) for comment in comments)
        space, unit = _SPACE.search(text), _UNIT.search(text)
        return Marks(space[1] if space else None, _millimetres(unit) if unit else None)

    def as_fields(self) -> dict[str, str]:
        """The marks by name. Slicer takes a file without SPACE to be in LPS."""
        space = {"SPACE": self.space} if self.space else {}
        return space | ({"UNITS": f"{self.unit!r} mm"} if self.unit else {})

    def comment(self) -> str:
        """A line with the marks, for any header."""
        return " ".join(["hamflow", *map("=".join, self.as_fields().items())])

    def header(self, comments: tuple[str, ...]) -> tuple[str, ...]:
        """Keep the comments if they state these marks, and otherwise replace their marks."""
        if Marks.among(comments) == self:
            return comments
        return (self.comment(), *(line for line in comments if Marks.among([line]) == Marks()))


def _millimetres(unit: re.Match[str]) -> float | None:
    size = next(mm for name, mm in _MILLIMETRES.items() if re.fullmatch(name, unit["name"], re.I))
    size *= float((unit["factor"] or "1").replace(",", "."))
    return size if 0 < size < math.inf else None


def field_comments(fields: Arrays) -> list[str]:
    """Marks in VTK's field data, where Slicer puts that of an XML file, as lines of a header."""
    marks = (a for a in fields if a.name in ("SPACE", "UNITS") and a.is_text and a.values.size)
    return [f"{array.name}={array.values[0, 0]}" for array in marks]


def other_fields(mesh: Mesh) -> list[Array]:
    """The field data that are not marks."""
    return [a for a in mesh.field_data if Marks.among(field_comments((a,))) == Marks()]
