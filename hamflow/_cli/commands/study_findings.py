"""What each study hands to `hamflow study`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TextIO

from .. import output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]
"""A row of a study's table, by the names of its columns."""

_DIGITS = 5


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
    output.print_table(list(rows[0]), (list(row.values()) for row in rows), digits=_DIGITS)


class GrowingTable:
    """Prints each row as it comes, in columns that suit the first. That brings the header."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._widths: list[int] = []

    def print(self, row: Row) -> None:
        from tqdm import tqdm

        lines = [[output.cell_text(value, _DIGITS) for value in row.values()]]
        if not self._widths:
            self._widths = [max(len(key), _width(value)) for key, value in row.items()]
            lines.insert(0, list(row))
        with tqdm.external_write_mode():  # which clears and redraws any bar
            for line in lines:
                text = " ".join(map(str.ljust, line, self._widths))
                print(text.rstrip(), file=self._stream, flush=True)


def _width(value: object) -> int:
    """Room for any value of this kind."""
    return len("False " if isinstance(value, int) else "-1.2345e-06")
