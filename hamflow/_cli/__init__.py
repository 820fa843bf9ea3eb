"""The `hamflow` command: parse, dispatch, and turn every failure into a message and a status."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from .._atomic import keeping
from .._errors import HamflowWarning, SolveError
from .._spelling import spelled_as
from ._arguments import flag
from ._output import BAD_INPUT, FAILED, INTERRUPTED, say
from ._parser import make_parser

_READING = ("columns", "header", "delimiter", "decimal", "dim", "kind", "ignore")
_RENAMED = {
    "t": "--time",
    "FlowClassifier": "--task classification",
    "hf.plot.registration": "--plot",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return 0 if it is done, 1 if it failed, or 2 for bad input."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # for names and symbols that the terminal lacks
            stream.reconfigure(errors="backslashreplace")
    args = make_parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.simplefilter("default", HamflowWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            with keeping(_paths_read(args)), spelled_as(_flags(args)):
                status = importlib.import_module(f"._{args.command}", __name__).run(args)
            sys.stdout.flush()
            return status or 0
        except BrokenPipeError:  # the reader has gone, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except KeyboardInterrupt:
            say("interrupted")
            return INTERRUPTED
        except Exception as error:
            if os.environ.get("HAMFLOW_TRACEBACK"):
                raise
            message, status = _describe(error)
            say(f"error: {message}")
            return status


def _flags(args: argparse.Namespace) -> dict[str, str]:
    """What the command's user types for each argument that the library's messages may name."""
    return {name: flag(name) for name in [*vars(args), *_READING]} | _RENAMED


def _paths_read(args: argparse.Namespace) -> list[Path]:
    given = [value for name, value in vars(args).items() if name not in ("out", "plot")]
    flat = [item for value in given for item in (value if isinstance(value, list) else [value])]
    return [item for item in flat if isinstance(item, Path)]


def _is_out_of_memory(error: Exception) -> bool:
    jax = sys.modules.get("jax")  # which cannot have raised anything before it is imported
    if jax is not None and isinstance(error, jax.errors.JaxRuntimeError):
        return error.error_code_string == "RESOURCE_EXHAUSTED"
    return isinstance(error, MemoryError)


def _describe(error: Exception) -> tuple[str, int]:
    if _is_out_of_memory(error):
        return "Memory ran out. Use fewer points, or --float32.", FAILED
    if isinstance(error, ValueError):
        return str(error), BAD_INPUT
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}. Check the path.", BAD_INPUT
    if isinstance(error, SolveError):
        return str(error), FAILED
    return (
        f"{type(error).__name__}: {error}\nThis is a fault in hamflow. "
        "Set HAMFLOW_TRACEBACK=1 to see where, and please report it.",
        FAILED,
    )
