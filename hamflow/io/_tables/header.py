"""What the names of a table's columns say."""

import re
from collections.abc import Sequence
from typing import Literal


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Words that name a column of labels, in order of preference. `EITHER` has those that may name
# the specimens or the landmarks, and `OTHER` those that describe a specimen.
SPECIMEN = _words("specimen subject individual ind shape sample case patient participant")
LANDMARK = _words("landmark lm point pt vertex node marker")
EITHER = _words("id name file filename image label")
# pandas calls its index "Unnamed: 0" once it has read it, and DeepLabCut's stands under "coords".
COUNTER = ("", *_words("index idx i n no nr num number row rownames unnamed0 coords"))
OTHER = _words("group class species sex side type")
LABELS = frozenset(SPECIMEN + LANDMARK + EITHER + COUNTER + OTHER)
VISIT = _words(
    "visit session ses scan wave stage occasion trial replicate rep repeat frame t time timepoint "
    "age date hour day week month year"
)
"""Columns that tell the shapes of one subject apart."""
PIECE = _words("part object curve outline contour segment region structure ring slice")
PARTS = PIECE + _words("row col column i j u v")
"""Columns that divide one shape into pieces, or place its points in a grid."""
SLICER_FLAGS = ("defined", "selected", "visible", "locked")

_MILLIMETRES = {"nm": 1e-6, "um": 1e-3, "μm": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3, "in": 25.4}
_UNIT = re.compile(r"(?:^|[(\[])([nuμmc]?m|in)[)\]]?$|[ _]([nuμmc]m)$")  # x_m and x_in name none


def _bare(name: str) -> str:
    """A name without its case, its unit and its punctuation."""
    return re.sub(r"[(\[][^()\[\]]*[)\]]\s*$|[\W_]", "", name.casefold())


def role(name: str) -> str:
    """The word that says what a column holds: "Specimen ID" gives "specimen"."""
    bare = _bare(name)
    stem = re.sub(r"(?:id|name|label|no|nr|num|number|index|s)$", "", bare)
    return stem if stem in SPECIMEN + LANDMARK + OTHER + VISIT + PIECE else bare


def is_axis(name: str) -> bool:
    """Whether `name` marks a coordinate even without a y beside it, as x, q1 and p2 do."""
    return re.fullmatch(r"[xqp]\d*", _bare(name)) is not None


def label_columns(names: Sequence[str]) -> set[int]:
    """The columns named as labels. An i beside j, or a row beside col, is a coordinate instead."""
    roles = list(map(role, names))
    places = {"i"} if "j" in roles else {"row"} if {"col", "column"} & set(roles) else set()
    return {column for column, word in enumerate(roles) if word in LABELS and word not in places}


def space(names: Sequence[str]) -> Literal["ras", "lps"] | None:
    """The coordinate system that these names of axes state, as Slicer's tables do."""
    bare = list(map(_bare, names))
    return "ras" if bare == [*"ras"] else "lps" if bare == [*"lps"] else None


def unit(names: Sequence[str]) -> float | None:
    """The millimetres in the unit that all the names end in, as "X (µm)" and "x_um" do, or None."""
    ends = (_UNIT.search(name.casefold()) for name in names)
    units = {_MILLIMETRES[end[1] or end[2]] if end else None for end in ends}
    return units.pop() if len(units) == 1 else None


def with_unit(name: str, millimetres: float) -> str:
    """Replace the unit at the end of a name, if it has a unit and the new unit has a symbol."""
    end = _UNIT.search(name.casefold())
    symbol = next((s for s, size in _MILLIMETRES.items() if size == millimetres), None)
    if end is None or symbol is None:
        return name
    start, stop = (len(name) - len(end.string) + place for place in end.span(1 if end[1] else 2))
    if end[2] and len(symbol) == 1:  # x_m names no unit, so it needs brackets
        return f"{name[: start - 1]} ({symbol})"
    return name[:start] + symbol + name[stop:]


def points_and_axes(names: Sequence[str], dim: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What the coordinates of a wide table call its points and axes: nose.X gives nose and X."""
    for pattern in (r"(?P<point>.*?)[\W_]?(?P<axis>[xyz])", r"(?P<axis>[xyz])[\W_]?(?P<point>.*)"):
        matches = [m for name in names if (m := re.fullmatch(pattern, name, re.IGNORECASE))]
        points = [match["point"] for match in matches[::dim]]
        axes = [match["axis"] for match in matches[:dim]]
        expected = [(point, axis) for point in points for axis in axes]
        found = [(match["point"], match["axis"]) for match in matches]
        if len(found) == len(names) and found == expected and all(points):
            return tuple(points), tuple(axes)
    return (), ()


def axis_groups(names: Sequence[str]) -> dict[str, list[int]]:
    """Columns whose names differ only by x, y and perhaps z, keyed by what they share.

    Slicer's r, a, s or l, p, s, and napari's axis-0, axis-1, …, are one group too.
    """
    bare = [_bare(name) for name in names]
    if bare[:4] in (["label", *"lps"], ["label", *"ras"]):
        return {"": [1, 2, 3]}
    found: dict[str, dict[str, int]] = {}
    for column, name in enumerate(bare):
        for axis, rest in ((name[:1], name[1:]), (name[-1:], name[:-1])):
            if axis in ("x", "y", "z"):
                found.setdefault(rest, {}).setdefault(axis, column)
    groups = {
        rest: [axes[axis] for axis in "xyz" if axis in axes]
        for rest, axes in found.items()
        if "x" in axes and "y" in axes
    }
    if groups:
        return groups
    for axes in ("ras", "lps"):
        from_slicer = axes in "".join(n if len(n) == 1 else " " for n in bare) or "defined" in bare
        if from_slicer and all(bare.count(axis) == 1 for axis in axes):
            return {"": [bare.index(axis) for axis in axes]}
    numbered = sorted(name for name in set(bare) if re.fullmatch(r"axis\d", name))
    return {"": list(map(bare.index, numbered))} if len(numbered) > 1 else {}


def are_one_family(names: Sequence[str]) -> bool:
    """Whether the names differ only by a number, as q1 and q2 do."""
    stems = {_bare(name).rstrip("0123456789") for name in names}
    return len(stems) == 1 and "" not in stems


def are_all_known(names: Sequence[str]) -> bool:
    """Whether there are axes among the names, and nothing else but labels."""
    axes = {column for group in axis_groups(names).values() for column in group}
    return bool(axes) and all(i in axes or role(name) in LABELS for i, name in enumerate(names))
