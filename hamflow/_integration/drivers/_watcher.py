"""One event as `LoopDriver` follows it. Times and step sizes are fractions of the interval."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._base import checks
from ..._base.types import Scalar
from .. import _events
from .._events import Bracket, Crossings, EventFunction, Reading
from .._systems import State, System
from ._recording import Round, Write, blank_table, recording_loop
from ._steps import Stepper

# An event's function is seen only at the ends of steps, so a long step could span whole
# oscillations of it. With an event, steps therefore start short and grow slowly.
FIRST_STEP_WITH_EVENT = 1e-4
MOST_GROWTH_WITH_EVENT = 3.0


class Watched(NamedTuple):
    """What the loop knows of an event so far."""

    reading: Reading  # the event's function at the present time
    crossed: Array  # the number of crossings
    may_have_missed: Array


class _Bracketed(NamedTuple):
    """Where a step with a crossing began, and the part of the step that holds the crossing."""

    time: Array
    y: State
    bracket: Bracket


class Watcher:
    """Notes the steps in which an event's function crosses zero, and later finds each crossing."""

    def __init__(self, event: EventFunction, system: System, stepper: Stepper) -> None:
        self._event, self._system, self._stepper = event, system, stepper
        self._capacity = 1 if event.options.terminal else event.options.most

    def table(self, y: State) -> _Bracketed:
        """Return an empty table for the writes of `step`."""
        zero = jnp.zeros_like(self._stepper.duration)
        return blank_table(self._capacity, _Bracketed(zero, y, Bracket(*[zero] * 4)))

    def start(self, y: State) -> Watched:
        """A start within round-off of zero counts as exactly zero, and so as no crossing."""
        duration = self._stepper.duration
        value, rate = self.read(jnp.zeros_like(duration), y)
        noise = lax.stop_gradient(self._event.round_off(y, rate, duration))
        reading = Reading(jnp.where(abs(value) <= noise, 0, value), rate)
        return Watched(reading, jnp.zeros((), int), jnp.array(False))

    def read(self, time: Scalar, y: State) -> Reading:
        duration = self._stepper.duration
        t = time * duration
        slope = jax.tree.map(lambda k: duration * k, self._system.rate(t, y))
        return lax.stop_gradient(Reading(*jax.jvp(self._event, (t, y), (duration, slope))))

    def step(
        self, old: Watched, reading: Reading, time: Scalar, y: State, h: Scalar, is_kept: Array
    ) -> tuple[Watched, list[Write]]:
        """Note the crossings in a step of size h from (time, y), which ended with this reading."""
        options = self._event.options
        reading = jax.tree.map(lambda a, b: jnp.where(is_kept, a, b), reading, old.reading)

        def read_after(part: Scalar) -> Reading:
            return self.read(time + part, self._stepper.shortened(time, y, part))

        closed = checks.without_gradient(eqx.filter_closure_convert(read_after, h))
        count, writes = old.crossed, []
        for bracket in _events.brackets(old.reading, reading, h, closed, is_kept):
            is_due = is_kept & _events.is_crossed(bracket, options.direction)
            stop = jnp.minimum(count + is_due, self._capacity)
            writes.append(Write(count, stop, _Bracketed(time, y, bracket)))
            count += is_due
        count = jnp.minimum(count, 1) if options.terminal else count
        return old._replace(reading=reading, crossed=count), writes

    def located(self, last: Watched, table: _Bracketed) -> Crossings:
        """Find the time and the state of each noted crossing within its step."""
        stepper = self._stepper

        def locate(k: Array) -> Round:
            time, y, bracket = jax.tree.map(lambda x: x[k], table)

            def value_after(h: Scalar) -> Scalar:
                return self._event((time + h) * stepper.duration, stepper.shortened(time, y, h))

            h = _events.locate(value_after, bracket)
            crossing = time + h, stepper.shortened(time, y, h)
            return Round(k + 1, {"found": [Write(k, k + 1, crossing)]}, jnp.array(True))

        count, none = jnp.minimum(last.crossed, self._capacity), jnp.zeros_like(last.crossed)
        tables = {"found": jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), table[:2])}
        _, filled = recording_loop(lambda k: k < count, locate, none, tables, self._capacity)
        times, states = filled["found"]
        return Crossings(times, states, last.crossed, last.may_have_missed)
