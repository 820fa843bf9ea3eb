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
from ._posed import first_line

_Kind = TypeVar("_Kind")


def names_a_file(text: str) -> bool:
    return text.lower().endswith(".py") or ".py:" in text.lower()


def split(text: str) -> tuple[Path, str]:
    """FILE and NAME, which is empty if there is none."""
    file, _, name = (text, "", "") if text.lower().endswith(".py") else text.rpartition(":")
    return Path(file).expanduser(), name


class Definitions:
    """Runs each file once, as `python FILE` would, except that it is not `__main__`."""

    def __init__(self) -> None:
        self._modules: dict[Path, types.ModuleType] = {}

    def load(self, text: str, kind: type[_Kind], what: str) -> _Kind:
        """The object of that name, or what a function of that name returns. `what` is its kind."""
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
        """The function of that name, which is not called. `what` describes it."""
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
