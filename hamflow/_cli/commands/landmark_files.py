"""`--landmarks` and `--correspondences`, which `register` and `atlas` share."""

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ... import io
from ..._data.specimens import Item, dimension_in, shapes_of
from .. import inputs, output
from . import report_page

if TYPE_CHECKING:
    from ..._populations.landmarks import Flows

LANDMARK_FILES = [
    *["landmarks.csv", "landmarks.tps", "landmark_errors.csv"],
    *["correspondences.csv", "correspondences.tps"],
]
_COLUMNS = ["name", "unaligned", "aligned", "deformed", "radius"]


def add_landmarks(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--landmarks",
        type=Path,
        metavar="FOLDER",
        help="of some specimens, under their names: score them, and give them to the others",
    )
    add(
        "--correspondences",
        action="store_true",
        help="write the source's points on every specimen as one table, as --landmarks also does",
    )


class Landmarks:
    """The given landmarks, which are read and checked before anything is fitted.

    Attributes:
        files: The names of the files that `write` may write.
    """

    def __init__(self, args: argparse.Namespace, source: Item, names: Sequence[str]) -> None:
        is_wanted = args.landmarks is not None or args.correspondences
        if is_wanted and args.out is None:
            raise ValueError("--landmarks and --correspondences write files. Give --out DIR.")
        if is_wanted and len(set(names)) < len(names):
            raise ValueError("Several specimens have one name. Give each a name of its own.")
        if args.correspondences and not shapes_of(source):
            raise ValueError("An image has no points to correspond. Leave out --correspondences.")
        self.files, self._known = LANDMARK_FILES * is_wanted, {}
        if args.landmarks is not None:
            from ..._populations.landmarks import read_landmarks

            read = functools.partial(
                inputs.read, args=argparse.Namespace(**vars(args) | {"kind": None})
            )
            self._known = read_landmarks(args.landmarks, names, dimension_in(source), read)

    def write(self, out: Path, source: Item, flows: "Flows") -> list[str]:
        """Write the files of the specimens that were fitted, and return sections for the page."""
        from ..._populations.landmarks import carry_landmarks, correspondences

        if self.files and shapes_of(source):
            _write_both(out / "correspondences", correspondences(source, flows))
        if not (known := {name: one for name, one in self._known.items() if name in flows}):
            if self._known:
                output.say("warning: no specimen with landmarks was fitted, so none are carried")
            return []
        found = carry_landmarks(flows, known)
        _write_both(out / "landmarks", found.shapes)
        if not found.errors:
            return []
        rows = [[name, *(own[key] for key in _COLUMNS[1:])] for name, own in found.errors.items()]
        output.write_csv(out / "landmark_errors.csv", _COLUMNS, rows)
        means = (sum(own[key] for own in found.errors.values()) / len(rows) for key in _COLUMNS[1:])
        output.say(
            "landmarks that are left out in turn are off by {:.3g} before the alignment, {:.3g} "
            "after it and {:.3g} after the flow, at a radius of {:.3g}".format(*means)
        )
        title = "Landmarks: the mean error of each specimen's, when it is left out"
        return [report_page.heading(title), report_page.table(_COLUMNS, rows)]


def _write_both(stem: Path, shapes: Sequence[io.Shape]) -> None:
    io.write(stem.with_suffix(".csv"), shapes)
    if shapes[0].points.shape[1] in (2, 3):
        io.write(stem.with_suffix(".tps"), shapes)
