"""What each study hands to `hamflow study`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import _output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]
"""A row of a study's table, by the names of its columns."""


@dataclasses.dataclass(frozen=True)
class Findings:
    """A study's results, in each of the forms that the user may ask for.

    Attributes:
        report: For --json and for study.json.
        tables: The rows of each CSV file, by its name.
        show: Prints them for a person.
        draw: Draws them on an empty figure, and returns that.
        only_saved: What else goes into study.json.
        texts: Further files for the folder, by name.
        pictures: The formats in which the folder gets the diagrams.
    """

    report: dict[str, object]
    tables: Mapping[str, list[Row]]
    show: Callable[[], None]
    draw: Callable[["Figure"], "Figure"]
    only_saved: dict[str, object] = dataclasses.field(default_factory=dict)
    texts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pictures: tuple[str, ...] = (".png",)


def print_rows(rows: list[Row]) -> None:
    _output.print_table(list(rows[0]), (list(row.values()) for row in rows), digits=5)
