"""The `hamflow` command: parse, dispatch, and turn every failure into a message and a status."""

import argparse
import importlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from .._base.atomic import WriteError, keeping
from .._base.errors import HamflowWarning, SolveError, is_out_of_memory
from .._base.spelling import spelled_as
from . import _cache, _streams
from ._arguments import flag
from ._output import BAD_INPUT, FAILED, INTERRUPTED, say
from ._parser import make_parser
from .runs import interrupts

_READING = ("columns", "header", "delimiter", "decimal", "dim", "kind", "missing", "ignore")
_RENAMED = {
    "t": "--time",
    "rtol": "--tol",
    "FlowClassifier": "--task classification",
    "hf.plot.registration": "--plot",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return 0 if it is done, 1 if it failed, 2 for bad input, or 130.

    Without `argv` it takes the process to be its own, which it may start again or end.
    """
    if argv is None:
        _streams.leave_ascii_locale()
    with _streams.forgiving() as results, interrupts.handled(), warnings.catch_warnings():
        warnings.simplefilter("default", HamflowWarning)
        warnings.filterwarnings("always", _cache.FAULT)
        warnings.showwarning = _show_warning
        status = _run(argv, results)
        if interrupts.is_asked() and argv is None:
            results.flush()
            os._exit(status)  # an orderly exit would wait for XLA's threads, or crash among them
    return status


def _run(argv: Sequence[str] | None, results: _streams.Forgiving) -> int:
    try:
        args = make_parser().parse_args(argv)
        with keeping(_paths_read(args)), spelled_as(_flags(args)):
            status = importlib.import_module(f".commands.{args.command}", __name__).run(args)
        results.check("standard output")
        return INTERRUPTED if interrupts.is_asked() else status or 0
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if os.environ.get("HAMFLOW_TRACEBACK"):
            raise
        # An interrupt that meets an import or a callback comes out as some other error.
        if isinstance(error, WriteError | SolveError) or not interrupts.is_asked():
            message, status = _describe(error)
            say(f"error: {message}")
            return status
    say(interrupts.account())
    return INTERRUPTED


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if not _cache.mend(str(message)):
        say(f"warning: {message}")


def _flags(args: argparse.Namespace) -> dict[str, str]:
    """What the command's user types for each argument that the library's messages may name."""
    return {name: flag(name) for name in [*vars(args), *_READING]} | _RENAMED


def _paths_read(args: argparse.Namespace) -> list[Path]:
    given = [value for name, value in vars(args).items() if name not in ("out", "plot")]
    flat = [item for value in given for item in (value if isinstance(value, list) else [value])]
    return [item for item in flat if isinstance(item, Path)]


def _describe(error: Exception) -> tuple[str, int]:
    from numpy.linalg import LinAlgError

    if is_out_of_memory(error):
        return "Memory ran out. Use fewer points or --float32, or allow more memory.", FAILED
    if isinstance(error, LinAlgError):
        return f"The linear algebra failed: {error}. Try a larger --nugget or --ridge.", FAILED
    if isinstance(error, OverflowError):
        return "A number is too large to compute with. Rescale the data or the options.", BAD_INPUT
    if isinstance(error, WriteError | SolveError):
        return str(error), FAILED
    if isinstance(error, ValueError):
        return str(error), BAD_INPUT
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}. Check the path.", BAD_INPUT
    if isinstance(error, OSError):
        return f"The system reports: {error}.", FAILED
    return (
        f"{type(error).__name__}: {error}\nThis is a fault in hamflow. "
        "Set HAMFLOW_TRACEBACK=1 to see where, and please report it.",
        FAILED,
    )
