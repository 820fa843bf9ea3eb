"""Events: the times at which a function of the state passes through zero."""

from collections.abc import Callable
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, PyTree

from .._base import checks
from .._base.coordinates import Coordinates
from .._base.types import Scalar
from ._system import State


@final
class Event(eqx.Module):
    """Something for `shoot` to watch for: that `fn(q, p, t)` passes through zero.

    A zero at the very start, to round-off, is no crossing; so a shot can go on from a terminal
    event. A jump across zero is one. The times and states of crossings have gradients.

    Args:
        fn: Returns one number, which varies smoothly along the path.
        direction: 1 for crossings at which it rises as the run goes on, −1 for those at which it
            falls, and 0 for both.
        terminal: Whether the first crossing ends the path.
        most: How many crossings to keep. More are counted, and warned of.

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


class Level(eqx.Module):
    """An event's function of the solvers' own state, and of the time since the start."""

    event: Event
    coordinates: Coordinates
    t0: Scalar
    origin: Array | None

    def __call__(self, t: Scalar, y: State) -> Scalar:
        q = y[0] if self.origin is None else y[0] + self.origin
        tree = self.coordinates.tree
        found = self.event.fn(tree(q), tree(y[1]), self.t0 + t)
        if found is None:
            raise ValueError("An event's function must return one real number, and not None.")
        value = jnp.asarray(found)
        if value.size != 1 or not jnp.issubdtype(value.dtype, jnp.floating):
            raise ValueError(
                "An event's function must return one real number that changes sign, such as "
                f"q[0] - 1, and not {value.dtype} of the shape {value.shape}."
            )
        return value.reshape(()).astype(q.dtype)

    def round_off(self, y: State, rate: Scalar, length: Scalar) -> Scalar:
        """How far from zero it can be at a start that lies on it, given its rate there."""
        t = jnp.zeros_like(length)
        terms = jax.tree.map(lambda g, x: jnp.sum(jnp.abs(g * x)), jax.grad(self, 1)(t, y), y)
        size = sum(jax.tree.leaves(terms)) + jnp.abs(rate) * (1 + jnp.abs(self.t0 / length))
        return jnp.where(jnp.isfinite(size), 16 * jnp.finfo(length.dtype).eps * size, 0)


class Crossings(NamedTuple):
    """Where they are, as fractions of the interval. Entries past their `number` mean nothing."""

    fractions: Float[Array, " most"]
    states: State
    number: Int[Array, ""]
    may_have_missed: Bool[Array, ""]


class Reading(NamedTuple):
    """The level at one end of a step, and its rate."""

    value: Scalar
    rate: Scalar


class Bracket(NamedTuple):
    """Two lengths of a step, and the levels after them."""

    low: Scalar
    high: Scalar
    at_low: Scalar
    at_high: Scalar


_UNRESOLVED = 0.02  # the error of the trapezoidal rule for the level, over its size
ROOM_WHEN_LOST = (_UNRESOLVED / 0.5) ** (1 / 3)
"""With less `room_to_grow`, the level is too fast for a step to show its crossings."""

_NEAR = 0.1  # of the level's change in a step: a turn so near to zero is looked at
_MAX_ITERATIONS = 100


def room_to_grow(before: Reading, after: Reading, h: Scalar) -> Scalar:
    """By what factor a step could grow and still follow the level. Under 1, it was too long."""
    first, last = h * before.rate, h * after.rate
    error = jnp.abs(after.value - before.value - (first + last) / 2)
    size = jnp.max(jnp.abs(jnp.stack([before.value, after.value, first, last])))
    return jnp.where(error > 0, jnp.cbrt(_UNRESOLVED * size / error), jnp.inf)


def brackets(
    before: Reading, after: Reading, h: Scalar, level_after: Callable[[Scalar], Scalar]
) -> tuple[Bracket, Bracket]:
    """The step in two parts, each with at most one crossing. The first is usually empty.

    The level may cross and come back within a step. So where Hermite's cubic turns near zero or
    beyond it, a shortened step shows the true level.
    """
    side = jnp.sign(after.value)
    start, end = side * before.value, side * after.value
    first, last = side * h * before.rate, side * h * after.rate
    square, cube = 3 * (end - start) - 2 * first - last, first + last - 2 * (end - start)
    turn = -first / (square + jnp.sqrt(square**2 - 3 * cube * first))
    lowest = start + turn * (first + turn * (square + turn * cube))
    is_near = (start >= 0) & (turn > 0) & (turn < 1) & (lowest < _NEAR * jnp.maximum(-first, last))

    def look(_: tuple[Array, Scalar, Scalar]) -> tuple[Array, Scalar, Scalar]:
        return jnp.array(False), turn * h, lax.stop_gradient(level_after(turn * h))

    # A loop of at most one round. Unlike a `cond`, it is skipped under `vmap` too.
    zero = jnp.zeros_like(h)
    _, middle, level = lax.while_loop(lambda x: x[0], look, (is_near, zero, before.value))
    return Bracket(zero, middle, before.value, level), Bracket(middle, h, level, after.value)


def is_crossed(bracket: Bracket, direction: int) -> Bool[Array, ""]:
    """Whether the level reaches zero in it, from the side that counts."""
    rises = (bracket.at_low < 0) & (bracket.at_high >= 0)
    falls = (bracket.at_low > 0) & (bracket.at_high <= 0)
    return {1: rises, -1: falls, 0: rises | falls}[direction]


def locate(level_after: Callable[[Scalar], Scalar], bracket: Bracket) -> Scalar:
    """The length of step after which the level is zero, with its exact derivatives."""
    return _root(eqx.filter_closure_convert(level_after, bracket.low), lax.stop_gradient(bracket))


@eqx.filter_custom_jvp
def _root(level_after: Callable[[Scalar], Scalar], bracket: Bracket) -> Scalar:
    """By the Illinois form of false position."""
    enough = 2 * jnp.finfo(bracket.high.dtype).eps * bracket.high

    def is_open(state: tuple[Bracket, Array]) -> Array:
        (older, newer, _, at_newer), count = state
        return (jnp.abs(newer - older) > enough) & (at_newer != 0) & (count < _MAX_ITERATIONS)

    def narrow(state: tuple[Bracket, Array]) -> tuple[Bracket, Array]:
        (older, newer, at_older, at_newer), count = state
        length = newer + (older - newer) * (at_newer / (at_newer - at_older))
        level = level_after(length)
        is_same_side = (level > 0) == (at_newer > 0)
        kept = jnp.where(is_same_side & (length != newer), older, newer)
        at_kept = jnp.where(is_same_side, at_older / 2, at_newer)
        return Bracket(kept, length, at_kept, level), count + 1

    return lax.while_loop(is_open, narrow, (bracket, jnp.zeros((), jnp.int32)))[0].high


@_root.def_jvp
def _root_jvp(primals: tuple, tangents: tuple) -> tuple[Scalar, Scalar]:
    length, level_after = _root(*primals), primals[0]
    if not jax.tree.leaves(tangents[0]):
        return length, jnp.zeros_like(length)
    _, slope = jax.jvp(level_after, (length,), (jnp.ones_like(length),))
    _, change = eqx.filter_jvp(lambda f: f(length), (level_after,), tangents[:1])
    return length, jnp.zeros_like(length) if change is None else -change / slope
