"""How a system is stepped."""

import abc
from collections.abc import Callable

import diffrax
import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from .._base.types import Scalar
from ._path import Outcome
from ._system import Field, Frame, State, System

Fractions = Float[Array | np.ndarray, " times"]
"""Saved times, as increasing fractions of the interval from 0 to 1."""

Report = Callable[[Scalar], None]
"""Is told, on the host, which fraction of the interval is done."""


class Driver(eqx.Module):
    """A way to step any `System`, with a way to differentiate the result.

    A driver is an argument of compiled code. Its arrays are traced, so new values of them need no
    compiling. `choose_driver` picks one from a shot's options.
    """

    solver: diffrax.AbstractSolver
    report: Report | None

    @abc.abstractmethod
    def run(
        self, system: System, y0: State, t1: Scalar, fractions: Fractions, frame: Frame
    ) -> tuple[State, Outcome]:
        """Integrate from y0 at t = 0, and raise nothing.

        Returns:
            The states at those fractions of t1, along a first axis; and how the run ended.
        """


def traced_once(system: System) -> Field:
    """The system's field, such that all the stages of a step share one trace of it."""
    return jax.jit(lambda t, y: system.field(t, y))
