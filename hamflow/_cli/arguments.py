"""The types of arguments, and the groups of arguments that several commands take."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from .._registration.names import ACTIVATIONS, KERNELS
from .._registration.options import Kind, default_of, described, rows_for

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
"""What `add_subparsers` returns."""

SPECIMEN = "by name, or by index from 0 (write '#3' if a name is a number too)"

_Number = TypeVar("_Number", int, float)
_Value = TypeVar("_Value")
_PAIR = "([^=]+)=([^=,]+)"


def flag(name: str) -> str:
    """The flag for one of the library's arguments: `--max-steps` for `max_steps`."""
    return f"--{name.replace('_', '-')}"


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The named options that the user gave, so that the others keep the library's defaults."""
    return {name: vars(args)[name] for name in names if vars(args)[name] is not None}


def _number(
    kind: type[_Number], need: str, valid: Callable[[_Number], bool]
) -> Callable[[str], _Number]:
    """Make an argparse type for finite, `valid` numbers. `need` describes them in a message."""

    def convert(text: str) -> _Number:
        try:
            value = kind(text)
            if math.isfinite(value) and valid(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"must be {need}, not {text!r}")

    return convert


finite = _number(float, "a finite number", lambda x: True)
positive = _number(float, "a finite number greater than zero", lambda x: x > 0)
not_negative = _number(float, "a finite number that is not negative", lambda x: x >= 0)
# Lengths and prices are squared, and the squares must be within the range of float64.
length = _number(float, "greater than zero: from 1e-150 to 1e150", lambda x: 1e-150 <= x <= 1e150)
price = _number(float, "a number that is not negative, up to 1e150", lambda x: 0 <= x <= 1e150)
positive_price = _number(float, "greater than zero, up to 1e150", lambda x: 0 < x <= 1e150)
count = _number(int, "a whole number, at least 1", lambda n: n >= 1)
whole = _number(int, "a whole number, at least 0", lambda n: n >= 0)


def command(commands: Commands, name: str, summary: str) -> argparse.ArgumentParser:
    """Add a command's parser, with the flags that every command has."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--device", choices=["cpu", "gpu"], help="default: a GPU if JAX has one")
    return parser


def list_of(convert: Callable[[str], _Number]) -> Callable[[str], list[_Number]]:
    """Make an argparse type for a list of numbers that are separated by commas."""
    return lambda text: [convert(item) for item in text.split(",")]


def add_dialect(add: Callable[..., argparse.Action]) -> None:
    """Add the options that say how a table is written, by a parser's or group's `add_argument`."""
    add("--header", action=argparse.BooleanOptionalAction, help="whether row 1 names the columns")
    add("--delimiter", metavar="CHAR", help="between cells: a character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, '.' or ','")


def add_table(
    parser: argparse.ArgumentParser, features: int, *, dialect: bool = True, ridge: str = "0.01"
) -> None:
    """Add the options that choose a table's columns, and the network's features and head.

    `features` is the default number of features, for the help.
    """
    group = parser.add_argument_group("the table", "columns go by name, or by position from 0")
    add = group.add_argument
    add("--target", action="append", metavar="COLUMN", help="what to predict; may be repeated")
    add("--ignore", action="append", metavar="A,B", help="columns to leave out")
    add("--inputs", action="append", metavar="A,B", help="the inputs (default: all the rest)")
    add("--task", choices=["regression", "classification"], help="default: from the target")
    add("--activation", type=str.lower, choices=ACTIVATIONS, help="default: tanh")
    add("--features", type=count, metavar="D", help=f"how many the head has (default: {features})")
    add(
        "--ridge",
        type=positive_price,
        metavar="R",
        help=f"the price of the head (default: {ridge})",
    )
    if dialect:
        add_dialect(add)


def add_reading(parser: argparse.ArgumentParser, *, momenta: bool = False) -> None:
    """Add the options of `io.read`, and with `momenta` one for the columns of momenta."""
    group = parser.add_argument_group("reading files", "needed only where a message asks for one")
    add = group.add_argument
    add("--columns", metavar="X,Y", help="a table's coordinates, by name or by position from 0")
    add_dialect(add)
    add("--dim", type=count, metavar="D", help="the points' dimension")
    add("--missing", type=float, metavar="CODE", help="the number that marks a missing landmark")
    add("--kind", choices=["points", "image"], help="what a .npy file holds")
    if momenta:
        add("--momenta-columns", metavar="X,Y", help="--columns for MOMENTA alone")


def add_subject(add: Callable[..., argparse.Action]) -> None:
    """Add --subject, by a parser's or a group's `add_argument`. "none" is read as False."""
    add(
        "--subject",
        type=lambda text: text.lower() != "none" and text,
        metavar="COLUMN",
        help="whose each shape is, if subjects have several visits; 'none' takes all shapes for "
        "unrelated (default: a column of subjects, if the table plainly has one)",
    )


def add_kernel(parser: argparse.ArgumentParser, width: str, kernels: Sequence[str]) -> None:
    add = parser.add_argument
    add("--width", type=length, metavar="W", help=f"w in exp(-r^2/2w^2){width}")
    add(
        "--kernel",
        type=str.lower,
        choices=kernels,
        default="gaussian",
        metavar="K",
        help=f"{', '.join(kernels)} (default: gaussian)",
    )
    add("--nugget", type=price, default=0.0, metavar="R", help="adds R|p|^2/2 to H")


def add_shot(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    """Add the files of a geodesic's points and momenta, with the options that read them and give H.

    If they are `optional`, the command has an example of its own to use in their place.
    """
    add, nargs = parser.add_argument, "?" if optional else None
    add("points", type=Path, nargs=nargs, metavar="POINTS", help="a file of the initial positions")
    add("momenta", type=Path, nargs=nargs, metavar="MOMENTA", help="a momentum for each point")
    add_kernel(parser, "; Deformetrica's kernel width divided by sqrt(2)", KERNELS)
    add("--specimen", metavar="NAME", help=f"which shape to take from a collection: {SPECIMEN}")
    add_reading(parser, momenta=True)


def add_integration(parser: argparse.ArgumentParser, *, tol: str) -> None:
    """Add the options with which a geodesic is integrated. `tol` is the default, for the help."""
    add = parser.add_argument
    add("--mean-field", action="store_true", help="the momenta are N times the plain ones")
    add("--time", type=finite, default=1.0, metavar="T", help="the end time (default: 1)")
    add("--tol", type=positive, help=f"the error allowed in an adaptive step (default: {tol})")
    limit = "give up after N adaptive steps (default: 100000)"
    add("--max-steps", type=count, default=100_000, metavar="N", help=limit)


def add_stepping(parser: argparse.ArgumentParser, *, steps: str, kernel_tol: str) -> None:
    add = parser.add_argument
    add(
        "--kernel-tol",
        type=not_negative,
        metavar="E",
        help="take Gaussians to within E, such as 1e-4, at a cost that is linear in the points; "
        f"0 is exact (default: {kernel_tol})",
    )
    add("--steps", type=count, metavar="N", help=f"take N equal steps (default: {steps})")
    add("--solver", metavar="S", help="such as euler, ralston, rk4, dopri8 or gauss4")
    add("--float32", action="store_true", help="compute in float32, not float64")


def add_method(parser: argparse.ArgumentParser, function: str) -> None:
    """Add a flag for each option that the library's function of this name has in the table."""
    add = parser.add_argument_group("the method").add_argument
    add("--objects", action="store_true", help="A folder is a subject, and its files are objects.")
    add(
        "--surface",
        nargs="?",
        const="",
        metavar="LABEL",
        help="Match the surfaces of segmentations: of this label, of several joined by commas, or "
        "of all but 0.",
    )
    add("--triangles", type=count, metavar="N", help="About how many each such surface keeps.")
    for name, row in rows_for(function).items():
        text = re.sub(r"`(\w+)`", lambda other: flag(other[1]), described(name, function))
        if row.kind == "switch":
            add(flag(name), action="store_true", help=text)
            continue
        convert, metavar = _KINDS[row.kind]
        if row.choices:
            convert = _one_of(row.choices)
        if row.by_object is not None:
            convert = (_by_object if row.by_object == "must" else _or_by_object)(convert)
            pairs = f"NAME={metavar},..."
            metavar = pairs if row.by_object == "must" else f"{metavar}|{pairs}"
        # A command's own default is left to the library, so that --onto can tell what was given.
        default = None if function in row.default_for else default_of(name)
        add(flag(name), type=convert, default=default, metavar=metavar, help=text)


def _lengths(text: str) -> list[float]:
    return [] if text.lower() == "none" else list_of(length)(text)


_KINDS: dict[Kind, tuple[Callable[[str], Any], str]] = {
    "choice": (str, "CHOICE"),
    "name": (str, "NAME"),
    "length": (length, "X"),
    "lengths": (_lengths, "X,...|none"),
    "price": (price, "X"),
    "count": (count, "N"),
    "whole": (whole, "N"),
    "points": (Path, "FILE"),
    "image": (Path, "FILE"),
}
"""For each kind of option, how a flag's text is read, and what the help calls that text."""


def _one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text.lower() not in choices:
            known = ", ".join(choices)
            raise argparse.ArgumentTypeError(f"invalid choice: {text!r} (choose from {known})")
        return text.lower()

    return convert


def _by_object(convert: Callable[[str], _Value]) -> Callable[[str], dict[str, _Value]]:
    def each(text: str) -> dict[str, _Value]:
        if not re.fullmatch(f"{_PAIR}(,{_PAIR})*", text):
            raise argparse.ArgumentTypeError(f"must be NAME=VALUE, or a list of such, not {text!r}")
        return {name: convert(value) for name, value in re.findall(f"(?:^|,){_PAIR}", text)}

    return each


def _or_by_object(convert: Callable[[str], _Value]) -> Callable[[str], _Value | dict[str, _Value]]:
    return lambda text: _by_object(convert)(text) if "=" in text else convert(text)
