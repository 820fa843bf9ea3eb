"""The arguments of `hamflow regress`."""

import re
from pathlib import Path

from ._arguments import Commands, add_method, add_reading, command, finite, list_of


def add_regress(commands: Commands) -> None:
    parser = command(commands, "regress", "fit a geodesic through shapes at given times")
    # As from Python 3.14 on. Before that, a list such as -5,0,5 is taken for an unknown flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = parser.add_argument
    add("input", type=Path, nargs="+", metavar="INPUT", help="files, collections or folders")
    when = parser.add_mutually_exclusive_group(required=True).add_argument
    when("--times", type=list_of(finite), metavar="T,...", help="one for each subject, in order")
    when("--time", metavar="COLUMN", help="the column of times, of --table or of the shapes' table")
    add("--table", type=Path, metavar="FILE", help="with a header, and a row for each subject")
    add("--predict", type=list_of(finite), default=[], metavar="T,...", help="more times to give")
    add("--template", type=Path, metavar="FILE", help="the shape to start from (default: chosen)")
    add_method(parser, align="none")
    add("--out", type=Path, metavar="DIR", help="for the shapes, the model, tables and a figure")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg")
    add_reading(parser)
