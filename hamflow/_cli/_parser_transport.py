"""The arguments of `hamflow transport`."""

from pathlib import Path

from .._registration.names import KERNELS
from ._arguments import (
    SPECIMEN,
    Commands,
    add_kernel,
    add_reading,
    command,
    count,
    finite,
    positive,
)


def add_transport(commands: Commands) -> None:
    parser = command(
        commands, "transport", "carry a change along a geodesic, to apply it to another shape"
    )
    add = parser.add_argument
    add("points", type=Path, metavar="POINTS", help="the positions")
    add("momenta", type=Path, metavar="MOMENTA", help="those of the geodesic to follow")
    add("moved", type=Path, metavar="MOVED", help="the momenta to transport, at the same points")
    add_kernel(parser, "; Deformetrica's kernel width divided by sqrt(2)", KERNELS)
    add("--mean-field", action="store_true", help="the momenta are N times the plain ones")
    add("--time", type=finite, default=1.0, metavar="T", help="the end time (default: 1)")
    add(
        "--ridge",
        type=positive,
        metavar="R",
        help="the part of the kernel matrix's norm below which it is not inverted (default: 1e-7)",
    )
    add("--steps", type=count, metavar="N", help="take N equal steps (default: adaptive)")
    add("--solver", metavar="S", help="such as ralston, rk4 or dopri8")
    add("--tol", type=positive, help="the error allowed in an adaptive step (default: 1e-9)")
    add("--max-steps", type=count, default=100_000, metavar="N", help="of the adaptive solver")
    add(
        "--carry",
        type=Path,
        metavar="FILE",
        help="a shape to take along the geodesic, and then to change by the transported momenta",
    )
    add("--specimen", metavar="NAME", help=f"which to take from a collection: {SPECIMEN}")
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a folder for all results, a .json, or a file of points for the transported momenta "
        "or, with --carry, for the changed shape",
    )
    add_reading(parser, momenta=True)
