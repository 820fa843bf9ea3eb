"""The command's arguments. This imports nothing heavy, so that --help is instant."""

import argparse
from pathlib import Path

from .._registration.names import KERNELS
from .._version import __version__
from ._arguments import (
    SPECIMEN,
    Commands,
    add_dialect,
    add_kernel,
    add_method,
    add_reading,
    add_stepping,
    add_table,
    command,
    count,
    finite,
    length,
    positive,
    price,
    whole,
)
from ._parser_atlas import add_atlas
from ._parser_regress import add_regress
from ._parser_studies import add_studies
from ._parser_transport import add_transport


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hamflow",
        description="Shoot geodesics, register shapes, study populations and learn from tables, "
        "with Hamiltonian flows of kernels.",
        epilog="Exit status: 0 done, 1 the computation failed, 2 bad input, 130 interrupted.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hamflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    shapes = _demo, _shoot, _register, _apply, add_atlas, add_regress, add_transport
    for add in (*shapes, _train, _predict, _info, add_studies, _versions):
        add(commands)
    return parser


def _demo(commands: Commands) -> None:
    parser = command(commands, "demo", "register one shape to another, and draw the result")
    parser.add_argument(
        "--out", type=Path, default="hamflow-demo", metavar="DIR", help="default: hamflow-demo"
    )
    parser.add_argument(
        "--spirals",
        action="store_true",
        help="instead, untangle two spirals by 2, 8 and 32 layers and by a continuous flow",
    )


def _shoot(commands: Commands) -> None:
    parser = command(commands, "shoot", "integrate the geodesic of points and their momenta")
    add = parser.add_argument
    add("points", type=Path, metavar="POINTS", help="the positions")
    add("momenta", type=Path, metavar="MOMENTA", help="one momentum for each point")
    add_kernel(parser, "; Deformetrica's kernel width divided by sqrt(2)", KERNELS)
    add("--mean-field", action="store_true", help="the momenta are N times the plain ones")
    add("--time", type=finite, default=1.0, metavar="T", help="the end time (default: 1)")
    add_stepping(parser, steps="adaptive", kernel_tol="exact")
    add("--layers", type=count, metavar="L", help="run a network of L layers, and not the flow")
    add("--tol", type=positive, help="the error allowed in an adaptive step (default: 1e-9)")
    add("--max-steps", type=count, default=100_000, metavar="N", help="of the adaptive solver")
    add("--carry", type=Path, metavar="FILE", help="more points, or a mesh, for the flow to move")
    add("--specimen", metavar="NAME", help=f"which to take from a collection: {SPECIMEN}")
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a folder for all results, a .npz for the whole path, a .json, "
        "or a file of points for the end points",
    )
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg, or a .gif to animate")
    add_reading(parser, momenta=True)


def _register(commands: Commands) -> None:
    parser = command(commands, "register", "find the geodesic from a source to each target")
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="landmarks, a curve, a surface or an image")
    add("target", type=Path, nargs="+", metavar="TARGET", help="files, collections or folders")
    add("--source-specimen", metavar="NAME", help=f"{SPECIMEN} (default: the first)")
    add("--target-specimen", metavar="NAME", action="append", help="may be repeated (default: all)")
    add_method(parser, align="none")
    add("--mask", type=Path, metavar="FILE", help="an image that is 0 where the source is ignored")
    add("--target-mask", type=Path, metavar="FILE", help="likewise, in the targets' space")
    add("--out", type=Path, metavar="DIR", help="for the model, the warped source and the report")
    add("--resume", action="store_true", help="keep the targets that the run in --out finished")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg; one for each target")
    add_reading(parser)


def _apply(commands: Commands) -> None:
    parser = command(commands, "apply", "warp points, a mesh or an image with a saved model")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.npz from register")
    add("points", type=Path, metavar="POINTS", help="a file or a folder of what to warp")
    add("--inverse", action="store_true", help="go from the target's space to the source's")
    add("--time", type=finite, default=1.0, metavar="T", help="how far to go (default: 1)")
    add(
        "--like",
        type=Path,
        metavar="FILE",
        help="an image on whose grid to give warped images (default: the target's, or with "
        "--inverse the source's; for PNG and .npy, their own)",
    )
    add("--labels", action="store_true", help="the images are labels or masks: make no new values")
    add(
        "--fill",
        type=float,
        metavar="VALUE",
        help="the value outside an image (default: its own background)",
    )
    add("--specimen", metavar="NAME", help=f"{SPECIMEN} (default: all)")
    add("--out", type=Path, metavar="PATH", help="a file, in the format of its suffix, or a folder")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg")
    add_reading(parser)


def _train(commands: Commands) -> None:
    parser = command(commands, "train", "fit a residual network and its head to a table")
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="a row for each sample")
    add(
        "--layers",
        type=lambda text: text if text == "continuous" else whole(text),
        metavar="L",
        help="a number, 'continuous', or 0 for the head alone (default: 4)",
    )
    add("--nu", type=price, help="the price of the flow (default: 0.01)")
    add("--loss", choices=["ridge", "log", "hinge", "recovery"], help="default: ridge")
    add("--sample-weight", metavar="COLUMN", help="the column that weighs each row")
    add("--batch-size", type=count, metavar="N", help="take Adam's steps on so many rows each")
    add("--epochs", type=count, metavar="N", help="passes of those (default: 15, or more if small)")
    for flag, whose in [("", "the flow's"), ("head-", "the head's")]:
        add(
            f"--{flag}kernel",
            type=str.lower,
            choices=KERNELS,
            metavar="K",
            help=f"{whose}, as for shoot (default: from --activation)",
        )
        add(f"--{flag}width", type=length, metavar="W", help="its width, in standard deviations")
        add(f"--{flag}nugget", type=price, metavar="R", help="its nugget for each sample")
    add("--standardize", action=argparse.BooleanOptionalAction, help="the columns (default: yes)")
    add("--max-evaluations", type=count, metavar="N", help="default: 2000, or fewer if large")
    add("--tol", type=positive, help="the relative change at which to stop (default: 1e-4)")
    add("--seed", type=whole, default=0, help="of the random features (default: 0)")
    add("--float32", action="store_true", help="compute in float32, not float64")
    add("--out", type=Path, metavar="FILE", help="a .npz for the model, without the rows")
    contents = parser.add_mutually_exclusive_group().add_argument
    contents("--keep-rows", action="store_true", help="save the table's rows in the model too")
    contents("--compact", action="store_true", help="save only what predicts, and no error bound")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg")
    add_table(parser, 256)


def _predict(commands: Commands) -> None:
    parser = command(commands, "predict", "give a trained model's predictions for a table")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from train")
    add("table", type=Path, metavar="TABLE", help="with the model's input columns, in any order")
    add("--std", action="store_true", help="add the error bound of each prediction")
    add("--probabilities", action="store_true", help="add each class's, after train --loss log")
    add("--out", type=Path, metavar="FILE", help="a .csv for the predictions")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg")
    add_dialect(add)


def _info(commands: Commands) -> None:
    parser = command(commands, "info", "show what hamflow reads from a file or a folder")
    parser.add_argument("file", type=Path, metavar="FILE", help="shapes, an image or a model")
    add_reading(parser)


def _versions(commands: Commands) -> None:
    command(commands, "versions", "show the libraries, the devices and the kernel sums in use")
