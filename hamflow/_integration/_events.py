"""Events: the times at which a function g of the state passes through zero.

`LoopDriver` reads g and its rate at the end of each step. From two such readings, `allowed_growth`
says whether the step resolved g, and `brackets` isolates the crossings in it. After the run,
`locate` finds each crossing to round-off.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, PyTree

from .._base import checks
from .._base.coordinates import Coordinates
from .._base.precision import call_apart
from .._base.types import Scalar
from ._systems import State

# A step resolves g if the trapezoidal rule on g's rate predicts its change to within this fraction
# of g's size.
_TRAPEZOID_TOL = 0.02
UNRESOLVED_GROWTH = (_TRAPEZOID_TOL / 0.5) ** (1 / 3)
"""The `allowed_growth` at which the rule is off by half of g's size, and crossings may hide."""

# A turning point of the interpolant is checked by a true step if it comes nearer to zero than this
# fraction of g's change over the step.
_NEAR = 0.1
# The search for a turning point ends once g could fall by only this share of its distance from 0.
_CLEAR = 1e-3
_EDGE = (
    0.02  # Each look keeps this share of the bracket from its ends, so that the bracket shrinks.
)
_MAX_ITERATIONS = 100  # Both searches converge far sooner, unless g jumps.


@final
class Event(eqx.Module):
    """A condition for `shoot` to watch for: that `fn(q, p, t)` passes through zero.

    A zero at the very start, to within round-off, does not count as a crossing, so a new shot can
    continue from a terminal event. A jump across zero does count. The times and the states of the
    crossings can be differentiated.

    Args:
        fn: A function of (q, p, t) that returns one number, which varies smoothly along the path.
        direction: 1 to count only crossings at which `fn` rises as the run goes on, −1 to count
            only those at which it falls, and 0 to count both.
        terminal: Whether the first crossing ends the path.
        most: How many crossings to keep. Further crossings are counted, and give a warning.

    Examples:
        A fall from 10 m takes √(20/g).

        >>> H = hf.Hamiltonian(lambda q, p: p**2 / 2 + 9.8 * q)
        >>> ground = hf.Event(lambda q, p, t: q, terminal=True)
        >>> print(f"{hf.shoot(H, 10.0, 0.0, t1=60, event=ground).t[-1]:.4f}")
        1.4286
    """

    fn: Callable[[PyTree[Array], PyTree[Array], Scalar], ArrayLike]
    direction: int = eqx.field(static=True)
    terminal: bool = eqx.field(static=True)
    most: int = eqx.field(static=True)

    def __init__(
        self,
        fn: Callable[[PyTree[Array], PyTree[Array], Scalar], ArrayLike],
        *,
        direction: int = 0,
        terminal: bool = False,
        most: int = 1000,
    ) -> None:
        checks.require_arguments("An event's function", fn, ("q", "p", "t"))
        if direction not in (-1, 0, 1):
            raise ValueError(f"direction must be -1, 0 or 1, not {direction!r}.")
        if terminal not in (False, True):
            raise ValueError(f"terminal must be True or False, not {terminal!r}.")
        self.fn, self.direction, self.terminal = fn, int(direction), bool(terminal)
        self.most = checks.count("most", most)


class EventFunction(eqx.Module):
    """An `Event` as a function g(t, y) of the solver's state and the time since the start.

    Attributes:
        options: The user's event.
        coordinates: Turns the solver's arrays back into the user's q and p.
        t0: The user's time at the start.
        origin: The point that has been subtracted from the positions, if any.
    """

    options: Event
    coordinates: Coordinates
    t0: Scalar
    origin: Array | None

    def __call__(self, t: Scalar, y: State) -> Scalar:
        q = y[0] if self.origin is None else y[0] + self.origin
        tree = self.coordinates.tree
        found = call_apart(self.options.fn, tree(q), tree(y[1]), self.t0 + t)
        if found is None:
            raise ValueError("An event's function must return one real number, and not None.")
        value = jnp.asarray(found)
        if value.size != 1 or not jnp.issubdtype(value.dtype, jnp.floating):
            raise ValueError(
                "An event's function must return one real number that changes sign, such as "
                f"q[0] - 1, and not {value.dtype} of the shape {value.shape}."
            )
        return value.reshape(()).astype(q.dtype)

    def round_off(self, y: State, rate: Scalar, duration: Scalar) -> Scalar:
        """Return how far from zero round-off can put g, at a start y where g is truly zero.

        It allows 16 eps in each entry of y and in the time, weighted by the derivatives of g.
        """
        t = jnp.zeros_like(duration)
        terms = jax.tree.map(lambda g, x: jnp.sum(jnp.abs(g * x)), jax.grad(self, 1)(t, y), y)
        size = sum(jax.tree.leaves(terms)) + jnp.abs(rate) * (1 + jnp.abs(self.t0 / duration))
        return jnp.where(jnp.isfinite(size), 16 * jnp.finfo(duration.dtype).eps * size, 0)


class Crossings(NamedTuple):
    """The crossings that a driver has found. Entries past `number` mean nothing.

    Their times are fractions of the interval. `may_have_missed` is true if some step was too long
    to resolve the event's function, and could not be shortened.
    """

    fractions: Float[Array, " most"]
    states: State
    number: Int[Array, ""]
    may_have_missed: Bool[Array, ""]

    def up_to(self, stop: Scalar) -> "Crossings":
        """Drop the crossings that the last step met after a terminal event at `stop`."""
        is_late = (jnp.arange(len(self.fractions)) < self.number) & (self.fractions > stop)
        return self._replace(number=self.number - jnp.sum(is_late, dtype=self.number.dtype))


def first_of(terminal: Sequence[Crossings]) -> tuple[Scalar, State]:
    """Return the fraction and the state of the earliest terminal event, or 2 if there was none."""
    firsts = [(jnp.where(c.number > 0, c.fractions[0], 2), c.states) for c in terminal]
    return functools.reduce(
        lambda a, b: jax.tree.map(lambda x, y: jnp.where(a[0] <= b[0], x, y), a, b), firsts
    )


class Reading(NamedTuple):
    """The value of the event's function at one end of a step, and its rate of change there."""

    value: Scalar
    rate: Scalar


class Bracket(NamedTuple):
    """A part of a step: two step sizes, and the values of the event's function after them."""

    low: Scalar
    high: Scalar
    at_low: Scalar
    at_high: Scalar


def allowed_growth(before: Reading, after: Reading, h: Scalar) -> Scalar:
    """Return the factor by which a step of size h could grow and still resolve g.

    A factor under 1 means that the step was too long. The error of the trapezoidal rule grows as
    h³, hence the cube root.
    """
    first, last = h * before.rate, h * after.rate
    error = jnp.abs(after.value - before.value - (first + last) / 2)
    size = jnp.max(jnp.abs(jnp.stack([before.value, after.value, first, last])))
    return jnp.where(error > 0, jnp.cbrt(_TRAPEZOID_TOL * size / error), jnp.inf)


class _Search(NamedTuple):
    """The search for a place within a step at which g is on the other side of zero.

    The readings have g's sign at the end of the step divided out, and times are shares of the step.
    """

    goes_on: Bool[Array, ""]
    looks: Array
    low: Scalar
    high: Scalar
    at_low: Reading
    at_high: Reading
    next: Scalar  # where to look next
    last: Scalar  # where the last look was
    found: Scalar  # what it found


def brackets(
    before: Reading,
    after: Reading,
    h: Scalar,
    read_after: Callable[[Scalar], Reading],
    is_kept: Bool[Array, ""],
) -> tuple[Bracket, Bracket]:
    """Split a step into two parts with at most one crossing each. The first is usually empty.

    g may cross zero and come back within one step. So `read_after` takes a shortened step to where
    the cubic Hermite interpolant of the two readings turns, if that is near zero or beyond it. And
    if g heads for zero at the start and away from it at the end, its turning point is closed in on,
    however sharp it is, until g has crossed or clearly stays away.
    """
    side = jnp.sign(after.value)

    def oriented(reading: Reading) -> Reading:
        return Reading(side * reading.value, side * h * reading.rate)

    (start, first), (end, last) = oriented(before), oriented(after)
    # The cubic is start + first·s + square·s² + cube·s³ for s from 0 to 1, lowest at `turn`.
    square, cube = 3 * (end - start) - 2 * first - last, first + last - 2 * (end - start)
    turn = -first / (square + jnp.sqrt(square**2 - 3 * cube * first))
    lowest = start + turn * (first + turn * (square + turn * cube))
    is_near = (turn > 0) & (turn < 1) & (lowest < _NEAR * jnp.maximum(-first, last))
    may_dip, meeting = _valley(0, 1, oriented(before), oriented(after))

    def look(search: _Search) -> _Search:
        here = search.next
        reading = lax.stop_gradient(oriented(read_after(here * h)))
        low, high, at_low, at_high = jax.tree.map(
            lambda a, b: jnp.where(reading.rate < 0, a, b),
            (here, search.high, reading, search.at_high),
            (search.low, here, search.at_low, reading),
        )
        may_dip, meeting = _valley(low, high, at_low, at_high)
        goes_on = may_dip & (reading.value > 0) & (search.looks < _MAX_ITERATIONS)
        ends = low, high, at_low, at_high
        return _Search(goes_on, search.looks + 1, *ends, meeting, here, reading.value)

    # A loop of mostly no rounds. Unlike a `cond`, it is skipped under `vmap` too.
    zero, goes_on = jnp.zeros_like(h), is_kept & (start >= 0) & (is_near | may_dip)
    ends = zero, zero + 1, oriented(before), oriented(after)
    search = _Search(goes_on, jnp.int32(0), *ends, jnp.where(is_near, turn, meeting), zero, start)
    search = lax.while_loop(lambda search: search.goes_on, look, lax.stop_gradient(search))
    middle, value = search.last * h, jnp.where(search.looks > 0, side * search.found, before.value)
    return Bracket(zero, middle, before.value, value), Bracket(middle, h, value, after.value)


def _valley(
    low: Scalar | float, high: Scalar | float, at_low: Reading, at_high: Reading
) -> tuple[Bool[Array, ""], Scalar]:
    """Return whether a positive g may reach zero between two readings, and where to look for that.

    The place is where the two tangents meet, which for the distance to a small target is almost
    exactly the closest approach. g counts as clear of zero only once the gentler of the two slopes,
    kept up across the whole bracket, would hardly lower it. That leaves room for a g that dips more
    steeply in between, as the logarithm of a distance does.
    """
    width = high - low
    way = (at_high.value - at_low.value - at_high.rate * width) / (at_low.rate - at_high.rate)
    drop = jnp.minimum(-at_low.rate, at_high.rate) * width
    is_valley = (at_low.rate < 0) & (at_high.rate > 0) & (low + _EDGE * width > low)
    may_dip = is_valley & (drop > _CLEAR * jnp.minimum(at_low.value, at_high.value))
    return may_dip, low + jnp.clip(way, _EDGE * width, (1 - _EDGE) * width)


def is_crossed(bracket: Bracket, direction: int) -> Bool[Array, ""]:
    """Return whether g reaches zero in the bracket, in the `direction` of an `Event`."""
    rises = (bracket.at_low < 0) & (bracket.at_high >= 0)
    falls = (bracket.at_low > 0) & (bracket.at_high <= 0)
    return {1: rises, -1: falls, 0: rises | falls}[direction]


def locate(value_after: Callable[[Scalar], Scalar], bracket: Bracket) -> Scalar:
    """Return the step size h in the bracket for which `value_after(h)` is zero.

    Its derivatives are those of the exact root, by the implicit function theorem.
    """
    return _root(eqx.filter_closure_convert(value_after, bracket.low), lax.stop_gradient(bracket))


@eqx.filter_custom_jvp
def _root(value_after: Callable[[Scalar], Scalar], bracket: Bracket) -> Scalar:
    """Find the root by the Illinois variant of false position."""
    enough = 2 * jnp.finfo(bracket.high.dtype).eps * bracket.high

    def is_open(state: tuple[Bracket, Array]) -> Array:
        (older, newer, _, at_newer), count = state
        return (jnp.abs(newer - older) > enough) & (at_newer != 0) & (count < _MAX_ITERATIONS)

    def narrow(state: tuple[Bracket, Array]) -> tuple[Bracket, Array]:
        (older, newer, at_older, at_newer), count = state
        length = newer + (older - newer) * (at_newer / (at_newer - at_older))
        value = value_after(length)
        is_same_side = (value > 0) == (at_newer > 0)
        kept = jnp.where(is_same_side & (length != newer), older, newer)
        at_kept = jnp.where(is_same_side, at_older / 2, at_newer)
        return Bracket(kept, length, at_kept, value), count + 1

    return lax.while_loop(is_open, narrow, (bracket, jnp.zeros((), jnp.int32)))[0].high


@_root.def_jvp
def _root_jvp(primals: tuple, tangents: tuple) -> tuple[Scalar, Scalar]:
    length, value_after = _root(*primals), primals[0]
    if not jax.tree.leaves(tangents[0]):
        return length, jnp.zeros_like(length)
    _, slope = jax.jvp(value_after, (length,), (jnp.ones_like(length),))
    _, change = eqx.filter_jvp(lambda f: f(length), (value_after,), tangents[:1])
    return length, jnp.zeros_like(length) if change is None else -change / slope
