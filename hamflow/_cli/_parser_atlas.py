"""The arguments of `hamflow atlas`."""

from pathlib import Path

from ._arguments import Commands, add_method, add_reading, command, count, whole


def add_atlas(commands: Commands) -> None:
    parser = command(commands, "atlas", "estimate a population's mean shape, its modes, and tests")
    add = parser.add_argument
    add("input", type=Path, nargs="+", metavar="INPUT", help="files, collections or folders")
    start = parser.add_mutually_exclusive_group().add_argument
    start(
        "--template", type=Path, metavar="FILE", help="to start from (default: a typical subject)"
    )
    start("--onto", type=Path, metavar="DIR", help="fit new subjects from a finished atlas instead")
    add("--rounds", type=whole, metavar="N", help="how often the template may move (default: 30)")
    add("--out", type=Path, metavar="DIR", help="for the template, the models, tables and figures")
    add("--resume", action="store_true", help="go on from where the run in --out stopped")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg of the modes and scores")

    add = parser.add_argument_group("permutation tests").add_argument
    add(
        "--test",
        action="append",
        default=[],
        metavar="COLUMN",
        help="of --table or of the shapes' own table, or 'size'; may be repeated. "
        "Write COLUMN:group if its numbers stand for groups",
    )
    add("--adjust", action="append", default=[], metavar="COLUMN", help="take out its effect first")
    add("--table", type=Path, metavar="FILE", help="with a header, and a row for each subject")
    add("--permutations", type=count, default=9999, metavar="N", help="default: 9999")
    add_method(parser, align="rigid")
    parser.set_defaults(align=None)  # so that --onto can tell whether it was given
    add_reading(parser)
