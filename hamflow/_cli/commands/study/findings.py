"""What each study hands back to `hamflow study`, and how its rows are printed."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TextIO

from ... import output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]
"""A row of a study's table, by the names of its columns."""

_DIGITS = 5  # significant digits in printed tables; the files keep all


@dataclasses.dataclass(frozen=True)
class Findings:
    """A study's results, in each of the forms that the user may ask for.

    Attributes:
        report: What --json prints, and study.json holds.
        tables: The rows of each CSV file, by the stem of its name.
        show: Prints the results for a person.
        draw: Draws the results on an empty figure, and returns the figure.
        only_saved: What goes into study.json but is too long to print.
        texts: The text of further files for the folder, by name.
        pictures: The suffixes of the formats in which the folder gets the diagrams.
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
    """A table that is printed a row at a time, while the study is still running.

    The header is printed with the first row. Each column is as wide as any later value of the same
    type can be.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._widths: list[int] = []

    def print(self, row: Row) -> None:
        from tqdm import tqdm

        lines = [[output.cell_text(value, _DIGITS) for value in row.values()]]
        if not self._widths:
            self._widths = [
                max(len(key), len("False " if isinstance(value, int) else "-1.2345e-06"))
                for key, value in row.items()
            ]
            lines.insert(0, list(row))
        with tqdm.external_write_mode():  # clears any progress bar first, and redraws it after
            for line in lines:
                text = " ".join(map(str.ljust, line, self._widths))
                print(text.rstrip(), file=self._stream, flush=True)
