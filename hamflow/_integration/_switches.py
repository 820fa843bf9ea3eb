"""Finds the switches in a function's code, and evaluates the function with some of them held.

A switch is an operation that chooses between smooth formulas, such as a comparison, `abs`, `max` or
`floor`. Its *choice* is a number that says which formula applies. Its *margin* is a smooth function
that passes through zero where the choice changes. If a choice is held, its formula continues past
that place, so the two formulas can be compared at one point.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxpr_as_fun
from jaxtyping import Float

from .._base import jaxprs

PerSwitch = Float[Array, " switches"]

_ORDERS = {"lt", "le", "gt", "ge", "lt_to", "le_to"}
_EQUALITIES = {"eq", "ne"}
_EXTREMES = {"reduce_max": 1, "argmax": 1, "reduce_min": -1, "argmin": -1}
# For each way to round, how far below and above the result its input may lie.
_CELLS = {"floor": (0, 1), "ceil": (-1, 0), "round": (-0.5, 0.5)}
_OTHERS = {"abs", "sign", "max", "min", "clamp", "rem", "atan2"}
_SWITCHES = {*_ORDERS, *_EQUALITIES, *_EXTREMES, *_CELLS, *_OTHERS}
# The operations on single numbers whose slope can be infinite or NaN.
_STEEP = {"sqrt", "rsqrt", "cbrt", "log", "log1p", "pow", "integer_pow", "div", "mul", "exp"}
_STEEP |= {"asin", "acos", "acosh", "atanh", "atan2"}


class Switched(NamedTuple):
    """A function's results, and the state of its switches.

    Attributes:
        results: What the function returns.
        choices: What each switch would choose for the inputs that reach it, if it were free.
        margins: The margins of the choices that were made.
    """

    results: list[Array]
    choices: PerSwitch
    margins: PerSwitch


def evaluate(function: Callable[..., Array], *arguments: Array, held: PerSwitch | None) -> Switched:
    """Call the function with each switch held at its entry of `held`.

    A switch is free if its entry is NaN, and all switches are free if `held` is None.
    """
    jaxpr, constants = jaxprs.trace(function, *arguments)
    inputs = [*map(jnp.asarray, constants), *arguments]
    return _walk(jaxpr, inputs, held, jnp.result_type(*arguments))


def has_switches(function: ClosedJaxpr | Jaxpr) -> bool:
    """Return whether `evaluate` would find a switch in this code."""
    return any(
        _is_switch(equation) or any(map(has_switches, _bodies(equation)))
        for equation in function.eqns
    )


def _is_switch(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name == "convert_element_type":
        may_switch = jnp.issubdtype(equation.params["new_dtype"], jnp.integer)
    else:
        may_switch = name in _SWITCHES
    if not may_switch:
        return False
    first = jaxprs.type_of(equation.invars[0])
    return first.size > 0 and jnp.issubdtype(first.dtype, jnp.floating)


def _bodies(equation: JaxprEqn) -> Sequence[ClosedJaxpr | Jaxpr]:
    """Return the code inside the equation that is searched for switches."""
    name, body = equation.primitive.name, jaxprs.called(equation)
    if name == "cond":
        return equation.params["branches"]
    if name == "scan":
        return [equation.params["jaxpr"]]
    # A function with its own derivative may need that rule, unless it only clips, as ReLU does.
    if body is None or (name.startswith("custom_") and not _only_clips(body)):
        return []
    return [body]


def _only_clips(function: ClosedJaxpr | Jaxpr) -> bool:
    return has_switches(function) and all(
        _only_clips(body)
        if (body := jaxprs.called(equation)) is not None
        else equation.primitive.name in ("max", "min")
        for equation in function.eqns
    )


def _walk(
    function: ClosedJaxpr | Jaxpr, inputs: Sequence[Array], held: PerSwitch | None, dtype: jnp.dtype
) -> Switched:
    walk = _Walk(held, dtype)
    results = jaxprs.evaluate(function, inputs, walk.apply, jnp.asarray)
    return Switched(results, jnp.concatenate(walk.choices), jnp.concatenate(walk.margins))


class _Walk:
    """One pass through a jaxpr, which numbers the switches in the order in which it meets them."""

    def __init__(self, held: PerSwitch | None, dtype: jnp.dtype) -> None:
        self.held, self.dtype = held, dtype
        self.choices, self.margins = [jnp.zeros(0, dtype)], [jnp.zeros(0, dtype)]

    def apply(self, equation: JaxprEqn, inputs: list[Array]) -> Sequence[Array]:
        name, bodies = equation.primitive.name, _bodies(equation)
        if name in _STEEP and jnp.issubdtype(inputs[0].dtype, jnp.floating):
            inputs = _without_steep_entries(equation, inputs)
        if _is_switch(equation):
            result, margin = self._switch(equation, inputs)
            self.margins.append(jnp.broadcast_to(margin, result.shape).ravel().astype(self.dtype))
            return [result.astype(jaxprs.type_of(equation.outvars[0]).dtype)]
        if bodies and name not in ("scan", "cond"):
            return jaxprs.evaluate(bodies[0], inputs, self.apply, jnp.asarray)
        if not any(map(has_switches, bodies)):
            return _unchanged(equation, inputs)
        results, choices, margins = (self._scan if name == "scan" else self._cond)(equation, inputs)
        self.choices.append(choices.ravel())
        self.margins.append(margins.ravel())
        return results

    def _next_held(self, *shape: int) -> Array:
        """Return the entries of `held` for the next switches."""
        if self.held is None:
            return jnp.full(shape, jnp.nan, self.dtype)
        start = sum(map(len, self.choices))
        return self.held[start : start + math.prod(shape)].reshape(shape)

    def _choose(self, free: Array) -> Array:
        """Record the free choice of a switch, and return the choice that it is to make."""
        free, held = lax.stop_gradient(free.astype(self.dtype)), self._next_held(*free.shape)
        self.choices.append(free.ravel())
        return jnp.where(jnp.isnan(held), free, held)

    def _switch(self, equation: JaxprEqn, inputs: list[Array]) -> tuple[Array, Array]:
        """Return the result of one switch and its margin."""
        name, x, y = equation.primitive.name, inputs[0], inputs[-1]
        (free,) = _unchanged(equation, inputs)
        if name in _ORDERS:
            return self._choose(free), x - y
        if name in _EQUALITIES:
            # The same formula applies on both sides of an equality, so its margin is never zero.
            return self._choose(free), jnp.ones_like(x)
        if name in _EXTREMES:
            axes, sign = equation.params["axes"], _EXTREMES[name]
            rows = sign * jnp.moveaxis(x, axes, range(-len(axes), 0)).reshape(*free.shape, -1)
            index = self._choose(jnp.argmax(rows, -1))
            is_best = jnp.arange(rows.shape[-1], dtype=self.dtype) == index[..., None]
            best, second = jnp.sum(rows, -1, where=is_best), jnp.where(is_best, -jnp.inf, rows)
            return index if name.startswith("arg") else sign * best, best - jnp.max(second, -1)
        match name:
            case "sign":
                return self._choose(free), x
            case "abs":
                return jnp.where(self._choose(x >= 0), x, -x), x
            case "max" | "min":
                return jnp.where(self._choose(free == x), x, y), x - y
            case "clamp":
                low, x, high = inputs
                side = self._choose(jnp.sign(x - free))
                nearer = jnp.where(x - low < high - x, low, high)
                return jnp.where(side < 0, low, jnp.where(side > 0, high, x)), x - nearer
            case "atan2":  # The angle jumps by 2π where its sine, x, changes sign and y < 0.
                turns = self._choose(free > 0) - (free > 0)
                return free + jnp.where(y < 0, 2 * math.pi * turns, 0), x
            case "rem":
                count = jnp.round((x - free) / y)
                chosen = self._choose(count)
                return free + (count - chosen) * y, _within_cell(name, x / y, chosen)
        chosen = self._choose(free)
        return chosen, _within_cell(name, x, chosen)

    def _count(self, body: ClosedJaxpr) -> int:
        """Return the number of switches in the body of a scan or in a branch."""
        walk = functools.partial(_walk, body, held=None, dtype=self.dtype)
        return len(jax.eval_shape(walk, body.in_avals).choices)

    def _scan(self, equation: JaxprEqn, inputs: list[Array]) -> Switched:
        body, length = equation.params["jaxpr"], equation.params["length"]
        shared, carried = jaxprs.scan_counts(equation)

        def once(carry: list[Array], given: tuple[list[Array], Array]) -> tuple[list, Switched]:
            found = _walk(body, [*inputs[:shared], *carry, *given[0]], given[1], self.dtype)
            return found.results[:carried], found._replace(results=found.results[carried:])

        given = inputs[shared + carried :], self._next_held(length, self._count(body))
        first, reverse = inputs[shared : shared + carried], equation.params["reverse"]
        last, found = lax.scan(once, first, given, reverse=reverse)
        return found._replace(results=last + found.results)

    def _cond(self, equation: JaxprEqn, inputs: list[Array]) -> Switched:
        """Run one branch. The switches of the other branches get choices and margins of NaN."""
        branches = equation.params["branches"]
        counts = list(map(self._count, branches))
        held = self._next_held(sum(counts))

        def run(k: int) -> Switched:
            start, end = sum(counts[:k]), sum(counts[: k + 1])
            results, *parts = _walk(branches[k], inputs[1:], held[start:end], self.dtype)
            gaps = start, len(held) - end
            return Switched(results, *(jnp.pad(x, gaps, constant_values=jnp.nan) for x in parts))

        return lax.switch(inputs[0], [functools.partial(run, k) for k in range(len(branches))])


def _within_cell(name: str, x: Array, rounded: Array) -> Array:
    """Return how far x is inside the interval that the operation rounds to this whole number."""
    toward_zero = jnp.where(rounded > 0, 0, -1), jnp.where(rounded < 0, 0, 1)
    below, above = _CELLS.get(name, toward_zero)
    return jnp.minimum(x - (rounded + below), (rounded + above) - x)


def _unchanged(equation: JaxprEqn, inputs: Sequence[Array]) -> list[Array]:
    """Evaluate the equation as JAX does."""
    variables = [Var(x.aval) for x in equation.invars]
    # An empty trace supplies the debugging information that JAX requires of every jaxpr.
    alone = jax.make_jaxpr(lambda: None)().jaxpr.replace(
        invars=variables, outvars=equation.outvars, eqns=[equation.replace(invars=[*variables])]
    )
    return jaxpr_as_fun(ClosedJaxpr(alone, []))(*inputs)


def _without_steep_entries(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """Return the inputs, with no derivative at entries where the equation's slope is not finite.

    A margin often has such entries, as with the distance from each atom to itself. They never
    cross, but in reverse mode their slopes times zero would make every derivative NaN.
    """
    fixed = lax.stop_gradient(inputs)
    is_real = [jnp.issubdtype(x.dtype, jnp.floating) for x in inputs]
    reals = [x for x, flag in zip(fixed, is_real, strict=True) if flag]
    _, (slope,) = jax.jvp(
        lambda x: _unchanged(equation, x + fixed[len(x) :]),
        [reals],
        [list(map(jnp.ones_like, reals))],
    )
    return [jnp.where(jnp.isfinite(slope), x, same) for x, same in zip(inputs, fixed, strict=True)]
