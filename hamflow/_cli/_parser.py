"""The command's arguments. This imports nothing heavy, so that --help is instant."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._version import __version__

KERNELS = [
    *["gaussian", "matern12", "matern32", "matern52", "cauchy"],
    *["linear", "tanh", "sigmoid", "softplus", "relu"],
]
_SPECIMEN = "by name, or by index from 0 (write '#3' if a name is a number too)"


def _number(kind: type, need: str, valid: Callable[[Any], bool]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            value = kind(text)
            if math.isfinite(value) and valid(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"must be {need}, not {text!r}")

    return convert


_finite = _number(float, "a finite number", lambda x: True)
_positive = _number(float, "a finite number greater than zero", lambda x: x > 0)
_not_negative = _number(float, "a finite number that is not negative", lambda x: x >= 0)
_count = _number(int, "a whole number, at least 1", lambda n: n >= 1)
_whole = _number(int, "a whole number, at least 0", lambda n: n >= 0)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hamflow",
        description="Shoot geodesics and register shapes with Hamiltonian flows of kernels.",
        epilog="Exit status: 0 done, 1 the computation failed, 2 bad input.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hamflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add in (_demo, _shoot, _register, _apply, _info, _study):
        add(commands)
    return parser


def _command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    return parser


def _add_reading(parser: argparse.ArgumentParser, *, momenta: bool = False) -> None:
    group = parser.add_argument_group("reading files", "needed only where a message asks for one")
    add = group.add_argument
    add("--columns", metavar="X,Y", help="a table's coordinates, by name or by position from 0")
    add("--header", action=argparse.BooleanOptionalAction, help="whether row 1 names the columns")
    add("--delimiter", metavar="CHAR", help="between cells: a character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, '.' or ','")
    add("--dim", type=_count, metavar="D", help="the points' dimension")
    add("--kind", choices=["points", "image"], help="what a .npy file holds")
    if momenta:
        add("--momenta-columns", metavar="X,Y", help="--columns for MOMENTA alone")


def _add_kernel(parser: argparse.ArgumentParser, width: str, kernels: list[str]) -> None:
    add = parser.add_argument
    add("--width", type=_positive, metavar="W", help=f"w in exp(-r^2/2w^2){width}")
    add(
        "--kernel",
        type=str.lower,
        choices=kernels,
        default="gaussian",
        metavar="K",
        help=f"{', '.join(kernels)} (default: gaussian)",
    )
    add("--nugget", type=_not_negative, default=0.0, metavar="R", help="adds R|p|^2/2 to H")


def _add_stepping(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_argument
    add("--steps", type=_count, metavar="N", help=f"take N equal steps (default: {default})")
    add("--solver", metavar="S", help="such as euler, ralston, rk4, dopri8 or gauss4")
    add("--float32", action="store_true", help="compute in float32, not float64")


def _demo(commands: Any) -> None:
    parser = _command(commands, "demo", "register one shape to another, and draw the result")
    parser.add_argument(
        "--out", type=Path, default="hamflow-demo", metavar="DIR", help="default: hamflow-demo"
    )


def _shoot(commands: Any) -> None:
    parser = _command(commands, "shoot", "integrate the geodesic of points and their momenta")
    add = parser.add_argument
    add("points", type=Path, metavar="POINTS", help="the positions")
    add("momenta", type=Path, metavar="MOMENTA", help="one momentum for each point")
    _add_kernel(parser, "; Deformetrica's kernel width divided by sqrt(2)", KERNELS)
    add("--mean-field", action="store_true", help="the momenta are N times the plain ones")
    add("--time", type=_finite, default=1.0, metavar="T", help="the end time (default: 1)")
    _add_stepping(parser, "adaptive")
    add("--tol", type=_positive, help="the error allowed in an adaptive step (default: 1e-9)")
    add("--max-steps", type=_count, default=100_000, metavar="N", help="of the adaptive solver")
    add("--carry", type=Path, metavar="FILE", help="more points, or a mesh, for the flow to move")
    add("--specimen", metavar="NAME", help=f"which to take from a collection: {_SPECIMEN}")
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a folder for all results, a .npz for the whole path, a .json, "
        "or a file of points for the end points",
    )
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg, or a .gif to animate")
    _add_reading(parser, momenta=True)


def _register(commands: Any) -> None:
    parser = _command(commands, "register", "find the geodesic from a source to each target")
    add = parser.add_argument
    chosen = " (default: from the data)"
    add("source", type=Path, metavar="SOURCE", help="landmarks, a curve, a surface or an image")
    add("target", type=Path, nargs="+", metavar="TARGET", help="files, collections or folders")
    _add_kernel(parser, chosen, KERNELS[:5])
    add(
        "--coarse-width",
        type=_positive,
        metavar="W",
        help="add a Gaussian this wide to the kernel, to move the shape as a whole "
        "(default: only without --width, and if a target lies far off)",
    )
    add(
        "--loss",
        type=str.lower,
        choices=["landmarks", "varifold", "current", "cloud", "image"],
        help="what to match" + chosen,
    )
    add(
        "--loss-width", type=_positive, metavar="S", help="of a varifold, current or cloud" + chosen
    )
    add("--nu", type=_not_negative, help="the price of deformation" + chosen)
    add(
        "--align",
        choices=["none", "rigid", "similarity"],
        default="none",
        help="first remove position and orientation, or those and size (default: none)",
    )
    add("--source-specimen", metavar="NAME", help=f"{_SPECIMEN} (default: the first)")
    add("--target-specimen", metavar="NAME", action="append", help="may be repeated (default: all)")
    control = parser.add_mutually_exclusive_group().add_argument
    control("--control-points", type=Path, metavar="FILE", help="where the momenta sit")
    control("--control-spacing", type=_positive, metavar="D", help="thin them to one in each D")
    add(
        "--max-evaluations",
        type=_count,
        default=1000,
        metavar="N",
        help="from each start, for each target (default: 1000)",
    )
    add("--tol", type=_positive, help="the relative change at which to stop")
    add("--optimizer", choices=["lbfgs", "levenberg-marquardt"], default="lbfgs")
    add("--restarts", type=_whole, default=0, metavar="N", help="further starts, at random")
    add("--seed", type=_whole, default=0, help="of the restarts (default: 0)")
    _add_stepping(parser, "as many as the true geodesic needs")
    add("--out", type=Path, metavar="DIR", help="for the model, the warped source and the report")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg; one for each target")
    _add_reading(parser)


def _apply(commands: Any) -> None:
    parser = _command(commands, "apply", "warp points, a mesh or an image with a saved model")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.npz from register")
    add("points", type=Path, metavar="POINTS", help="a file or a folder of what to warp")
    add("--inverse", action="store_true", help="go from the target's space to the source's")
    add("--time", type=_finite, default=1.0, metavar="T", help="how far to go (default: 1)")
    add("--specimen", metavar="NAME", help=f"{_SPECIMEN} (default: all)")
    add("--out", type=Path, metavar="PATH", help="a file, in the format of its suffix, or a folder")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg")
    _add_reading(parser)


def _info(commands: Any) -> None:
    parser = _command(commands, "info", "show what hamflow reads from a file or a folder")
    parser.add_argument("file", type=Path, metavar="FILE", help="shapes, an image or a model")
    _add_reading(parser)


def _study(commands: Any) -> None:
    summary = "measure how methods compare"
    study = commands.add_parser("study", help=summary, description=f"{summary.capitalize()}.")
    studies = study.add_subparsers(dest="study", required=True, metavar="STUDY")
    parser = _command(studies, "integrators", "compare solvers, and name the cheapest")
    add = parser.add_argument
    add("points", type=Path, nargs="?", metavar="POINTS", help="your own, as for shoot")
    add("momenta", type=Path, nargs="?", metavar="MOMENTA", help="one for each point")
    add(
        "--problem",
        action="append",
        metavar="NAME,...",
        help="of kepler, pendulum, double-pendulum, henon-heiles, peakons, linear, head-on, "
        "landmarks and tanh-mean-field (default: landmarks,kepler)",
    )
    add(
        "--solver",
        action="append",
        metavar="NAME,...",
        help="such as rk4,gauss8,tsit5-adaptive (default: twelve of all kinds)",
    )
    add("--accuracy", type=_positive, default=1e-8, metavar="E", help="wanted (default: 1e-8)")
    add("--seconds", type=_positive, default=1.0, metavar="S", help="for each test (default: 1)")
    _add_kernel(parser, ", for POINTS", KERNELS)
    add("--time", type=_finite, metavar="T", help="the end time for POINTS (default: 1)")
    add("--specimen", metavar="NAME", help=f"which to take from a collection: {_SPECIMEN}")
    add("--out", type=Path, metavar="DIR", help="for the tables, as CSV and JSON, and the diagrams")
    add("--plot", type=Path, metavar="FILE", help="the diagrams, as .png, .pdf or .svg")
    _add_reading(parser, momenta=True)
