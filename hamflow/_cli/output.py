"""Print and write what a command has found.

Results go to standard output and to files. Notes, warnings and errors go to standard error, so that
the results can be piped.
"""

import argparse
import contextlib
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from .._base.atomic import WriteError, refuse_inputs, replacing
from .._base.errors import some
from .._base.progress import doing, make_way
from .._base.record import SIGNATURE, Json
from .._version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
NUGGET_NOTE = (
    "note: a nugget moves the control points alone, so what `apply` gives for them falls short of "
    "the warped source of `register`"
)

_NUMBERS = re.compile(r"(-?[\d.]+(e[-+]\d+)?(,? |$))+")  # a printed list, which is no formula


@runtime_checkable
class _Array(Protocol):
    """An array or a scalar of NumPy or JAX, recognised without importing JAX."""

    def tolist(self) -> list[list[float]]: ...


def say(message: str) -> None:
    """Print a note, a warning or an error on standard error."""
    make_way()
    if "tqdm" in sys.modules:  # tqdm clears any progress bar first, and redraws it after
        sys.modules["tqdm"].tqdm.write(f"hamflow: {message}", file=sys.stderr)
    else:
        print(f"hamflow: {message}", file=sys.stderr)


def plain(value: object) -> Json:
    """Convert a value to JSON's types. A number that is not finite becomes null."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return plain(value.tolist()) if isinstance(value, _Array) else str(value)


def listed(points: _Array) -> list[list[float] | None]:
    """Convert points to lists of coordinates, with None for a missing point."""
    return [None if math.isnan(row[0]) else row for row in points.tolist()]


def with_version(report: Mapping[str, object]) -> dict[str, object]:
    """The report, with the version of hamflow that made it."""
    return {"hamflow": __version__, **report}


def print_json(value: object) -> None:
    print(json.dumps(plain(value)))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode(errors="backslashreplace"))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(plain(value), indent=2) + "\n")


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The text of a CSV file in which a spreadsheet takes no cell for a formula.

    None becomes an empty cell.
    """
    from ..io import csv_line

    return "".join(csv_line(map(plain, row)) for row in [header, *rows])


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, as_csv(header, rows))


@contextlib.contextmanager
def or_else(print_results: Callable[[], None]) -> Iterator[None]:
    """If the block cannot write its files, print the results so that the work is not lost."""
    try:
        yield
    except WriteError:
        print_results()
        raise


def cell_text(value: object, digits: int) -> str:
    """The text of a value in a printed table, safe to paste into a spreadsheet."""
    from ..io import safe_cell

    if (cell := plain(value)) is None:
        return "-"
    if isinstance(cell, float):
        return f"{cell:.{digits}g}"
    return str(cell) if _NUMBERS.fullmatch(str(cell)) else safe_cell(str(cell))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 6) -> None:
    """Print a table in aligned columns, with floats rounded to `digits` significant digits."""
    lines = [[cell_text(value, digits) for value in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(w) for cell, w in zip(line, widths, strict=True)).rstrip())


def print_facts(header: Sequence[str], facts: Mapping[str, object]) -> None:
    """Print a line for each fact, apart from those that are None or an empty list."""
    rows = []
    for key, fact in facts.items():
        value = plain(fact)
        if value not in (None, []):
            rows.append(
                [key, some(list(map(str, value)), 12) if isinstance(value, list) else value]
            )
    print_table(header, rows)


def print_points(points: _Array) -> None:
    """Print one point a line, in full precision and in a form that hamflow can read back."""
    for row in points.tolist():
        print(*row)


def new_figure(width: float = 7, height: float = 6) -> "Figure":
    """Make a figure without pyplot, so that no screen is needed. The size is in inches."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


@doing("drawing")
def save_figure(figure: "Figure", path: Path) -> None:
    from matplotlib import rc_context

    # Fix the layout first: with a layout engine, `savefig` would draw everything twice.
    if (layout := figure.get_layout_engine()) is not None:
        layout.execute(figure)
        figure.set_layout_engine(None)
    # The signature keeps a figure that is saved among the subjects from being read as one of them.
    suffix = path.suffix.lower()
    signed: dict[str, Any] = {}
    if suffix == ".png":
        signed = {"metadata": {"Comment": SIGNATURE}}
    elif suffix in (".jpg", ".jpeg"):
        signed = {"pil_kwargs": {"comment": SIGNATURE}}
    # PDFs get TrueType fonts, since journals refuse matplotlib's default, Type 3.
    with replacing(path) as scratch, rc_context({"pdf.fonttype": 42}):
        figure.savefig(scratch, dpi=130 if suffix == ".png" else 300, **signed)


def check_destination(
    path: Path | None, option: str, *, suffixes: Sequence[str] | None = None
) -> None:
    """Refuse, before any work is done, a place that cannot be written.

    The path must be a file with one of `suffixes`, or a folder if there are none. `option` is the
    flag that gave it.
    """
    if path is None:
        return
    if suffixes is not None and not path.name.lower().endswith(tuple(suffixes)):
        raise ValueError(f"{option} {path}: the name must end in one of {', '.join(suffixes)}.")
    if path.exists() and path.is_dir() != (suffixes is None):
        need = "folder" if suffixes is None else "file"
        raise ValueError(f"{option} {path}: this exists and is not a {need}. Choose another name.")
    refuse_inputs(path)
    home = path.absolute() if suffixes is None else path.absolute().parent
    existing = next(folder for folder in (home, *home.parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise ValueError(f"{option} {path}: {existing} is not a folder that can be written to.")


def check_drawable(args: argparse.Namespace, dim: int) -> None:
    """Refuse --plot for shapes of a dimension that cannot be drawn."""
    if args.plot is not None and dim > 3:
        raise ValueError("Shapes in more than 3 dimensions cannot be drawn. Leave out --plot.")


def check_file_or_folder(out: Path | None, suffixes: Sequence[str]) -> bool:
    """Check an --out that may be a file with one of `suffixes`, and tell whether it is a folder."""
    is_folder = out is not None and (out.is_dir() or not out.suffix)
    check_destination(out, "--out", suffixes=None if is_folder else suffixes)
    return is_folder
