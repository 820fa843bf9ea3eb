"""The `hamflow` command: parse, dispatch, and turn every failure into a message and a status.

Each command is a module of `commands`. They share `arguments` for flags, `inputs` and `tables` for
reading, `runtime` for starting JAX, `output` and `bars` for what they print and write, and `runs`
for the output folder, resuming and signals.
"""

import argparse
import importlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from .._base.atomic import WriteError, keeping
from .._base.errors import HamflowWarning, SolveError, is_out_of_memory
from .._base.progress import showing
from .._base.spelling import spelled_as
from .._version import __version__
from . import runtime, streams
from .arguments import flag
from .output import BAD_INPUT, FAILED, INTERRUPTED, say
from .runs import interrupts

# The modules of `commands`, in the order in which --help lists them.
_COMMANDS = (
    *("demo", "shoot", "register", "apply", "atlas", "regress", "transport"),
    *("train", "predict", "info", "study", "versions"),
)
# Options of the readers, which messages may name even under a command that lacks the flag.
_READING = ("columns", "header", "delimiter", "decimal", "dim", "kind", "missing", "ignore")
# The library's names whose flags are spelt otherwise.
_RENAMED = {
    "t": "--time",
    "rtol": "--tol",
    "FlowClassifier": "--task classification",
    "hf.plot.registration": "--plot",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status.

    The status is 0 if it is done, 1 if the computation failed, 2 for bad input, and 130 if it was
    interrupted. Without `argv`, the arguments are the process's own, and the command may then
    restart the process in UTF-8 mode, or end it at once after a signal.
    """
    if argv is None:
        streams.leave_ascii_locale()
    with streams.forgiving() as results, interrupts.handled(), warnings.catch_warnings():
        warnings.simplefilter("default", HamflowWarning)
        warnings.filterwarnings("always", runtime.CACHE_FAULT)
        warnings.showwarning = _show_warning
        status = _run(argv, results)
        if interrupts.is_asked() and argv is None:
            results.flush()
            os._exit(status)  # an orderly exit would wait for XLA's threads, or crash among them
    return status


def make_parser() -> argparse.ArgumentParser:
    """Make the parser of all the commands. This does not import JAX."""
    parser = argparse.ArgumentParser(
        prog="hamflow",
        description="Shoot geodesics, register shapes, study populations and learn from tables, "
        "with Hamiltonian flows of kernels.",
        epilog="Exit status: 0 done, 1 the computation failed, 2 bad input, 130 interrupted.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hamflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in _COMMANDS:
        _module_of(name).add_parser(commands)
    return parser


def _module_of(command: str) -> ModuleType:
    # Imported this late so that a Ctrl-C during the import meets the command's own handler.
    return importlib.import_module(f".commands.{command}", __name__)


def _run(argv: Sequence[str] | None, results: streams.Forgiving) -> int:
    try:
        args = make_parser().parse_args(argv)
        runtime.choose_device(args.device)
        with keeping(_paths_read(args)), spelled_as(_flags(args)), showing():
            status = _module_of(args.command).run(args)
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
    if not runtime.mend_cache(str(message)):
        say(f"warning: {message}")


def _flags(args: argparse.Namespace) -> dict[str, str]:
    """The flag that the user types for each argument that the library's messages may name."""
    return {name: flag(name) for name in [*vars(args), *_READING]} | _RENAMED


def _paths_read(args: argparse.Namespace) -> list[Path]:
    """Every path among the arguments but the outputs. No command may overwrite these."""
    given = [value for name, value in vars(args).items() if name not in ("out", "plot")]
    flat = [item for value in given for item in (value if isinstance(value, list) else [value])]
    return [item for item in flat if isinstance(item, Path)]


def _describe(error: Exception) -> tuple[str, int]:
    """The message and the exit status for an error."""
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
