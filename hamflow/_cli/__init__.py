"""The `hamflow` command: parse, dispatch, and turn every failure into a message and a status."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from .._atomic import keeping
from .._errors import HamflowWarning, SolveError
from ._output import BAD_INPUT, FAILED, say
from ._parser import make_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return 0 if it is done, 1 if it failed, or 2 for bad input."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # for names and symbols that the terminal lacks
            stream.reconfigure(errors="backslashreplace")
    args = make_parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.simplefilter("default", HamflowWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            with keeping(_paths_read(args)):
                status = importlib.import_module(f"._{args.command}", __name__).run(args)
            sys.stdout.flush()
            return status or 0
        except BrokenPipeError:  # the reader has gone, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except KeyboardInterrupt:
            say("interrupted")
            return 130
        except Exception as error:
            if os.environ.get("HAMFLOW_TRACEBACK"):
                raise
            message, status = _describe(error)
            say(f"error: {message}")
            return status


def _paths_read(args: argparse.Namespace) -> list[Path]:
    given = [value for name, value in vars(args).items() if name not in ("out", "plot")]
    flat = [item for value in given for item in (value if isinstance(value, list) else [value])]
    return [item for item in flat if isinstance(item, Path)]


def _describe(error: Exception) -> tuple[str, int]:
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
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
