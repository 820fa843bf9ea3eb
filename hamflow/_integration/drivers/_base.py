"""The interface of the drivers: what each is given, and what it returns."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import diffrax
import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from ..._base.types import Scalar
from .._events import Crossings, EventFunction
from .._path import Outcome
from .._systems import Field, Frame, State, System
from ._tangents import Growth, Tangents

Fractions = Float[Array | np.ndarray, " times"]
"""Saved times, as increasing fractions of the interval. The first is 0 and the last is 1."""

Adjoint = str | diffrax.AbstractAdjoint
"""How to differentiate: "checkpoint", "forward", "reversible", or one of diffrax's adjoints."""


class Tolerances(NamedTuple):
    """What adaptive steps keep to.

    Attributes:
        rtol: The relative error allowed in a step.
        atol: The absolute error allowed, or None to take `rtol` in the system's own units.
        max_step: The longest step, or None for the system's default.
    """

    rtol: Scalar
    atol: Scalar | None
    max_step: Scalar | None


class InitialValueProblem(NamedTuple):
    """A system to integrate from y0 at t = 0, and what to record on the way.

    Attributes:
        system: The equations.
        y0: The state at t = 0.
        duration: The end time. It is negative for a run backward.
        fractions: The times at which to save the state.
        frame: The units in which adaptive steps measure their errors.
        events: The functions whose zeros to find.
        spreads_saves: What a terminal event does to the saved times. If true, `fractions` are taken
            of the time up to the event. If false, the event replaces every saved time after it.
        is_dense: Whether to keep where each step began.
        tangents: Tangent vectors to carry along. A state is then saved at the end of the step that
            passes its time.
    """

    system: System
    y0: State
    duration: Scalar
    fractions: Fractions
    frame: Frame
    events: tuple[EventFunction, ...] = ()
    spreads_saves: bool = False
    is_dense: bool = False
    tangents: Tangents | None = None


class Trajectory(NamedTuple):
    """The result of a driver, in the solvers' coordinates and before any check.

    Attributes:
        states: The saved states, stacked along a first axis. After a failure they mean nothing.
        outcome: How the run ended.
        fractions: The times of `states`. They are the problem's, unless an event ended the run.
        crossings: The zeros of each of the problem's events.
        steps: If the problem is dense, the fractions and the states at which the steps began. Rows
            that are to spare have an infinite fraction.
        growth: If the problem has tangents, their growth up to each saved time.
    """

    states: State
    outcome: Outcome
    fractions: Fractions
    crossings: tuple[Crossings, ...] = ()
    steps: tuple[Array, State] | None = None
    growth: Growth | None = None


class Driver(eqx.Module):
    """A loop around a solver's steps, with a way to differentiate the result.

    A driver is an argument of compiled code. Its arrays are traced, so new tolerances or saved
    times need no compiling.

    Attributes:
        solver: The method of each step.
        adjoint: How the run is differentiated.
        steps: The number of equal steps. With `tolerances`, it is the most steps to try.
        tolerances: The limits on adaptive steps, or None for equal ones.
        report: A function that is called on the host with the fraction of the interval done.
    """

    solver: diffrax.AbstractSolver
    adjoint: Adjoint
    steps: int
    tolerances: Tolerances | None
    report: Callable[[Scalar], None] | None

    @abc.abstractmethod
    def run(self, problem: InitialValueProblem) -> Trajectory:
        """Solve the problem. A failure raises nothing, and shows in the trajectory's `outcome`."""


def jitted_field(system: System) -> Field:
    """Return the system's field under `jit`, so that all stages of a step share one trace of it."""
    return jax.jit(lambda t, y: system.field(t, y))
