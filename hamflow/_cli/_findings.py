"""What each study hands to `hamflow study`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TextIO

from . import _output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]
"""A row of a study's table, by the names of its columns."""

_DIGITS = 5
_WIDTH = len("-1.2345e-06")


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
    _output.print_table(list(rows[0]), (list(row.values()) for row in rows), digits=_DIGITS)


def print_next_row(row: Row, stream: TextIO, *, is_first: bool) -> None:
    """A row of a table whose later rows are not known yet. The first brings the header."""
    from tqdm import tqdm

    cells = [
        "-" if value is None else f"{value:.{_DIGITS}g}" if isinstance(value, float) else str(value)
        for value in row.values()
    ]
    widths = [max(len(key), _WIDTH) for key in row]
    with tqdm.external_write_mode():  # which clears and redraws any bar
        for line in [list(row), cells] if is_first else [cells]:
            text = " ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
            print(text.rstrip(), file=stream, flush=True)
