"""A user's distribution of (q, p̄), as a function whose every answer is checked."""

from collections.abc import Callable

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..._base import checks
from ..._base.spelling import option
from ..._data.grids import Points
from .._definitions import Definitions, first_line, names_a_file

Sampler = Callable[[np.random.Generator, int], tuple[ArrayLike, ArrayLike]]
"""A function of (rng, n) that draws n positions and their momenta p̄."""

_CONTRACT = "Return the positions and the momenta as two arrays (q, p), each of the shape (n, d)."


class CheckedSampler:
    """Calls a user's sampler, and raises `ValueError` if it fails or returns the wrong thing."""

    def __init__(self, sampler: Sampler | str) -> None:
        self._sampler = _load(sampler) if isinstance(sampler, str) else sampler
        checks.require_arguments(
            "The sampler",
            self._sampler,
            ("rng", "n"),
            "Give it those two: a NumPy Generator, and the number of particles to draw.",
        )
        self._dim: int | None = None

    def __call__(self, rng: np.random.Generator, n: int) -> tuple[Points, Points]:
        try:
            drawn = self._sampler(rng, n)
        except (Exception, SystemExit) as error:
            raise ValueError(
                f"The sampler failed for n = {n}{_where(error)}: {type(error).__name__}: "
                f"{first_line(error).rstrip('.')}. Correct it: it is called as sampler(rng, n), "
                "with a NumPy Generator."
            ) from error
        positions, momenta = _pair(drawn)
        q, p = _numbers("positions", positions, n), _numbers("momenta", momenta, n)
        if q.shape != p.shape:
            raise ValueError(
                f"The sampler's positions have the shape {q.shape}, and its momenta {p.shape}. "
                f"{_CONTRACT}"
            )
        if self._dim not in (None, q.shape[1]):
            raise ValueError(
                f"The sampler gave points in {self._dim} dimensions, and then in {q.shape[1]}. "
                "Keep d the same for every n."
            )
        self._dim = q.shape[1]
        return q, p


def _load(text: str) -> Callable[..., object]:
    what = "a function of (rng, n)"
    if not names_a_file(text):
        raise ValueError(
            f"{option('sampler', text)} names no Python file. Give FILE.py:NAME, where NAME is "
            f"{what}."
        )
    return Definitions().function(text, what)


def _where(error: BaseException) -> str:
    """Name the line at which the sampler failed, if it is written in Python."""
    inside = error.__traceback__ and error.__traceback__.tb_next
    return f", at line {inside.tb_lineno} of {inside.tb_frame.f_code.co_filename}" if inside else ""


def _pair(drawn: object) -> tuple[object, object]:
    """Return the positions and the momenta that were drawn, as a pair or stacked in one array."""
    if isinstance(drawn, np.ndarray | Array):
        if drawn.ndim == 3 and len(drawn) == 2:
            return drawn[0], drawn[1]
        found = f"one array of the shape {drawn.shape}"
    elif isinstance(drawn, tuple | list):
        if len(drawn) == 2:
            return drawn[0], drawn[1]
        found = f"a {type(drawn).__name__} of {len(drawn)}"
    else:
        found = f"the type {type(drawn).__name__}"
    raise ValueError(f"The sampler returned {found}. {_CONTRACT}")


def _numbers(name: str, value: object, n: int) -> Points:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"The sampler's {name} are not an array of real numbers. {_CONTRACT}")
    if array.ndim != 2 or len(array) != n or not array.size:
        hint = " In one dimension that is (n, 1)." if array.ndim == 1 else ""
        raise ValueError(
            f"The sampler's {name} have the shape {array.shape} for n = {n}. {_CONTRACT}{hint}"
        )
    if (bad := ~np.isfinite(array).all(axis=1)).any():
        raise ValueError(
            f"The sampler's {name} hold NaN or infinity in {bad.sum()} of {n} rows, first in row "
            f"{bad.argmax()}. Make it return finite numbers: look for a division by zero, or a "
            "root or logarithm of a negative number."
        )
    return array.astype(float)
