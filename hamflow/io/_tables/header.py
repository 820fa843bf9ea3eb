"""What the names of a table's columns say."""

import re
from collections.abc import Sequence

# In order of preference.
SPECIMEN = ("specimen", "subject", "individual", "ind", "shape", "sample", "case", "patient")
LANDMARK = ("landmark", "lm", "point", "pt", "vertex", "node", "marker")
EITHER = ("id", "name", "file", "filename", "image", "label")
COUNTER = ("", "index", "idx", "i", "n", "no", "nr", "num", "number", "row", "rownames", "unnamed0")
OTHER = ("group", "class", "species", "sex", "side", "type")
LABELS = frozenset(SPECIMEN + LANDMARK + EITHER + COUNTER + OTHER)


def _bare(name: str) -> str:
    """A name without its case, its unit and its punctuation."""
    return re.sub(r"[(\[][^()\[\]]*[)\]]\s*$|[\W_]", "", name.casefold())


def role(name: str) -> str:
    """The word by which a label column is known: "Specimen ID" gives "specimen"."""
    bare = _bare(name)
    stem = re.sub(r"(?:id|name|label|no|nr|num|number|index|s)$", "", bare)
    return stem if stem in SPECIMEN + LANDMARK + OTHER else bare


def is_axis(name: str) -> bool:
    """Whether `name` is a usual one for the only coordinate of a 1-D table."""
    return re.fullmatch(r"[xqp]\d?", _bare(name)) is not None


def is_ras(names: Sequence[str]) -> bool:
    """Whether these are the coordinates of a table that Slicer exported in RAS."""
    return [_bare(name) for name in names] == ["r", "a", "s"]


def axis_groups(names: Sequence[str]) -> dict[str, list[int]]:
    """Columns whose names differ only by x, y and perhaps z, keyed by what they share."""
    bare = [_bare(name) for name in names]
    if bare[:4] in (["label", *"lps"], ["label", *"ras"]):
        return {"": [1, 2, 3]}
    found: dict[str, dict[str, int]] = {}
    for column, name in enumerate(bare):
        for axis, rest in ((name[:1], name[1:]), (name[-1:], name[:-1])):
            if axis in ("x", "y", "z"):
                found.setdefault(rest, {}).setdefault(axis, column)
    return {
        rest: [axes[axis] for axis in "xyz" if axis in axes]
        for rest, axes in found.items()
        if "x" in axes and "y" in axes
    }


def are_one_family(names: Sequence[str]) -> bool:
    """Whether the names differ only by a number, as q1 and q2 do."""
    stems = {_bare(name).rstrip("0123456789") for name in names}
    return len(stems) == 1 and "" not in stems


def are_all_known(names: Sequence[str]) -> bool:
    """Whether there are axes among the names, and nothing else but labels."""
    axes = {column for group in axis_groups(names).values() for column in group}
    return bool(axes) and all(i in axes or role(name) in LABELS for i, name in enumerate(names))
