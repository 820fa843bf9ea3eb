"""Problems, solvers and samplers that a user has defined in a file, named as FILE.py:NAME."""

import contextlib
import functools
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from .._base.errors import some

_Kind = TypeVar("_Kind")


def first_line(error: BaseException) -> str:
    """Return the first line of an error from the user's code, to quote in our own message."""
    return (str(error).strip() or repr(error)).splitlines()[0]


def names_a_file(text: str) -> bool:
    """Return whether the text has the form FILE.py or FILE.py:NAME."""
    return text.lower().endswith(".py") or ".py:" in text.lower()


def split(text: str) -> tuple[Path, str]:
    """Split FILE.py:NAME into the path and the name, which is empty if there is none."""
    file, _, name = (text, "", "") if text.lower().endswith(".py") else text.rpartition(":")
    return Path(file).expanduser(), name


class Definitions:
    """Looks up objects in a user's Python files.

    Each file is run once, as `python FILE` would run it, except that it is not `__main__`.
    """

    def __init__(self) -> None:
        self._modules: dict[Path, types.ModuleType] = {}

    def load(self, text: str, kind: type[_Kind], what: str) -> _Kind:
        """Return the object that FILE.py:NAME names, or its result if it is a function or class.

        The result must be an instance of `kind`, which `what` describes in error messages.
        """
        file, name = split(text)
        value = self._find(text, kind, what)
        if isinstance(value, types.FunctionType | functools.partial | type):
            with _users_code(file, f"Calling {name}() of {file}"):
                value = value()
        if not isinstance(value, kind):
            raise ValueError(
                f"{text} has the type {type(value).__name__}. Make it {what}, or a function of no "
                "arguments that returns one."
            )
        return value

    def function(self, text: str, what: str) -> Callable[..., object]:
        """Return the function that FILE.py:NAME names. `what` describes it in error messages."""
        value = self._find(text, functools.partial, what)
        if not callable(value):
            raise ValueError(f"{text} has the type {type(value).__name__}. Make it {what}.")
        return value

    def _find(self, text: str, kind: type, what: str) -> object:
        file, name = split(text)
        if file.resolve() not in self._modules:
            self._modules[file.resolve()] = _run(file)
        names = vars(self._modules[file.resolve()])
        if name not in names:
            fitting = [
                key
                for key, value in names.items()
                if isinstance(value, kind)
                or (isinstance(value, types.FunctionType) and value.__module__ == names["__name__"])
            ]
            lack = f"{file} defines no {name!r}" if name else f"{file} needs a name"
            known = f" It has {some(fitting)}." if fitting else ""
            raise ValueError(f"{lack}. Give {file}:NAME, where NAME is {what}.{known}")
        return names[name]


def _run(file: Path) -> types.ModuleType:
    try:
        source = file.read_bytes()
    except OSError as error:
        raise ValueError(f"{file}: {error.strerror}. Check the path.") from None
    module = types.ModuleType(f"_hamflow_user_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # where dataclasses look for it
    with _users_code(file, f"Running {file}"):
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


@contextlib.contextmanager
def _users_code(file: Path, doing: str) -> Iterator[None]:
    """Let the block import the file's neighbours, and report its failure as bad input."""
    sys.path.insert(0, folder := str(file.resolve().parent))
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        where = f" at line {lines[-1]}" if lines else ""
        cause = f"{type(error).__name__}: {first_line(error).rstrip('.')}"
        raise ValueError(f"{doing} failed{where}: {cause}. Correct the file.") from error
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)
