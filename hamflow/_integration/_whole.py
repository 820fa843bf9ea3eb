from collections.abc import Callable
from typing import TypeVar

from ._system import System

_Result = TypeVar("_Result")


def as_one_kernel(run: Callable[[], _Result], system: System) -> _Result:
    return run()
