"""The arguments of `hamflow study`."""

import argparse
from pathlib import Path

from .._registration.names import KERNELS
from ._arguments import (
    SPECIMEN,
    Commands,
    add_kernel,
    add_reading,
    add_table,
    command,
    count,
    finite,
    length,
    list_of,
    positive,
    positive_price,
    price,
    whole,
)


def add_studies(commands: Commands) -> None:
    summary = "measure solvers, limits and sensitivity"
    study = commands.add_parser("study", help=summary, description=f"{summary.capitalize()}.")
    studies = study.add_subparsers(dest="study", required=True, metavar="STUDY")
    for make in (_depth, _mean_field, _integrators, _sensitivity):
        add = make(studies).add_argument
        add(
            "--out",
            type=Path,
            metavar="DIR",
            help="for the tables, as CSV and JSON, and the diagrams",
        )
        add("--plot", type=Path, metavar="FILE", help="the diagrams, as .png, .pdf or .svg")


def _add_shot(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("points", type=Path, nargs="?", metavar="POINTS", help="your own, as for shoot")
    add("momenta", type=Path, nargs="?", metavar="MOMENTA", help="one for each point")
    add_kernel(parser, ", for POINTS", KERNELS)
    add("--specimen", metavar="NAME", help=f"which to take from a collection: {SPECIMEN}")
    add_reading(parser, momenta=True)


def _depth(studies: Commands) -> argparse.ArgumentParser:
    parser = command(studies, "depth", "compare L layers with their continuous limit")
    add = parser.add_argument
    add("table", type=Path, nargs="?", metavar="TABLE", help="your own, as for train")
    add("--nu", type=positive_price, help="the price of the flow (default: 1, or 0.1 for a table)")
    add("--layers", type=list_of(count), metavar="L,...", help="default: 2,4,8,...,256")
    add(
        "--kernel",
        type=str.lower,
        choices=KERNELS,
        metavar="K",
        help="the flow's for a table, as for train (default: from --activation)",
    )
    add("--width", type=length, metavar="W", help="its width, in standard deviations")
    add_table(parser, 64)
    return parser


def _mean_field(studies: Commands) -> argparse.ArgumentParser:
    parser = command(studies, "mean-field", "compare N samples with their mean-field limit")
    add = parser.add_argument
    add("table", type=Path, nargs="?", metavar="TABLE", help="your own, as for train")
    add(
        "--sampler",
        metavar="FILE.py:NAME",
        help="in the place of a table: a function of (rng, n) that returns n positions and their "
        "mean-field momenta, each of the shape (n, d)",
    )
    add(
        "--momentum-scale",
        type=positive_price,
        metavar="S",
        help="for the forward flow (default: 1, or less if trained momenta are very noisy)",
    )
    add("--nu", type=positive_price, help="the price of the flow (default: 0.1)")
    add("--sizes", type=list_of(count), metavar="N,...", help="default: 128,256,...,4096")
    add("--seeds", type=count, metavar="K", help="to train at each size; 8K are shot (default: 12)")
    add("--seed", type=whole, help="of the samples (default: 0)")
    add_table(parser, 64)
    return parser


def _sensitivity(studies: Commands) -> argparse.ArgumentParser:
    parser = command(studies, "sensitivity", "measure a shot's chaos and a model's brittleness")
    _add_shot(parser)
    add = parser.add_argument
    add("--problem", metavar="NAME", help="as for integrators (default: henon-heiles-chaotic)")
    add("--time", type=finite, metavar="T", help="the end (default: the problem's, or 1)")
    add("--steps", type=count, metavar="N", help="at least so many (default: enough for 1e-8)")
    add("--table", type=Path, help="your own samples for the model, as for train")
    add("--nu", type=positive_price, help="the price of the model's flow (default: 0.01)")
    add("--layers", type=count, metavar="L", help="of the model (default: 4)")
    add("--nuggets", type=list_of(price), metavar="R,...", help="default: 0,0.001,...,1")
    add("--noise", type=positive, help="in standard deviations of the inputs (default: 0.01)")
    add("--seeds", type=count, metavar="K", help="how many perturbations (default: 4)")
    add("--seed", type=whole, help="of the perturbations (default: 0)")
    add_table(parser, 64, dialect=False)
    return parser


def _integrators(studies: Commands) -> argparse.ArgumentParser:
    parser = command(studies, "integrators", "compare solvers, and name the cheapest")
    _add_shot(parser)
    add = parser.add_argument
    add(
        "--problem",
        action="append",
        metavar="NAME,...",
        help="FILE.py:NAME for your own, or of kepler, outer-solar-system, pleiades, figure-eight, "
        "pendulum, double-pendulum, driven-pendulum, henon-heiles, henon-heiles-chaotic, fput, "
        "toda, charged-particle, peakons, linear, head-on, landmarks and tanh-mean-field "
        "(default: landmarks,kepler)",
    )
    add(
        "--solver",
        action="append",
        metavar="NAME,...",
        help="such as rk4,gauss8,tsit5-adaptive, or FILE.py:NAME for your own "
        "(default: twelve of all kinds, and the problem's own)",
    )
    add("--accuracy", type=positive, default=1e-8, metavar="E", help="wanted (default: 1e-8)")
    add("--seconds", type=positive, default=1.0, metavar="S", help="for each test (default: 1)")
    add("--time", type=finite, metavar="T", help="the end time for POINTS (default: 1)")
    add(
        "--long-time",
        type=positive,
        metavar="T",
        help="the long run's end (default: the problem's)",
    )
    add("--long-step", type=positive, metavar="H", help="its step (default: to suit the problem)")
    add("--long-tol", type=positive, metavar="E", help="its tolerance, if adaptive (default: 1e-9)")
    add("--peers", action="store_true", help="also SciPy, heyoka and REBOUND (needs that extra)")
    return parser
