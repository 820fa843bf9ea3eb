"""A while loop that fills tables as it goes, with a reverse mode for any number of steps.

Reverse mode needs the state before each step, last to first, and the number of steps is not known
in advance. So the states go on a tape of a few levels. Write the number of a step in base R. The
state before it is kept at the level given by the count of zeros at the end of that number, in the
slot given by the digit before them. Each level thus holds the latest R states at its own spacing.
Going back past a multiple of R, the lower levels are filled again by repeating the steps from the
state before at that level. A run of up to Rᵏ steps repeats each at most k − 1 times.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

_State = TypeVar("_State")
Tables = Mapping[str, PyTree[Array]]
"""By their names, pytrees of arrays that each have a first axis of rows."""

# The bases R to try, each with the bytes that its tape may take. A batch has a tape for each
# member, so only a small state gets the largest base.
_BASES = (256, 2**22), (64, 2**28), (8, 2**28), (2, math.inf)


class Write(eqx.Module):
    """Fill the rows of a table from `start` up to `stop`. No row is written twice.

    Each row gets `for_row(entry, row)`, which is the entry itself by default.
    """

    start: Array
    stop: Array
    entry: PyTree[Array]
    for_row: Callable[..., PyTree] = eqx.field(static=True, default=lambda x, row: x)


class Round(NamedTuple):
    """What one round of the loop returns.

    Attributes:
        state: The next state.
        writes: For each table, what to write in it.
        counts: If false, the round has changed nothing that has a derivative. Reverse mode then
            skips it, so that a rejected step which overflowed cannot make the gradient NaN.
    """

    state: PyTree[Array]
    writes: Mapping[str, Sequence[Write]]
    counts: Array


def blank_table(rows: int, entry: PyTree[Array]) -> PyTree[Array]:
    """Return a table of zeros, whose rows are like the entry."""
    return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), entry)


def recording_loop(
    goes_on: Callable[[_State], Array],
    body: Callable[[_State], Round],
    first: _State,
    tables: Tables,
    most: int,
) -> tuple[_State, Tables]:
    """Repeat `body` while `goes_on` holds, which must be for at most `most` rounds.

    Returns:
        The last state, and the tables. Under `as_one_call` they have derivatives in both modes.
    """
    first = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), first)

    def step(state: _State) -> Round:
        """Take a round, or stand still if this member of a batch is done."""
        is_active, (following, writes, counts) = goes_on(state), body(state)
        writes = {
            name: [dataclasses.replace(w, stop=jnp.where(is_active, w.stop, w.start)) for w in each]
            for name, each in writes.items()
        }
        return Round(_where(is_active, following, state), writes, is_active & counts)

    closed = [eqx.filter_closure_convert(function, first) for function in (goes_on, step)]
    return _loop((closed[1], first), closed[0], tables, most)


_Inputs = tuple[Callable[[PyTree], Round], PyTree]  # one round, and the first state
_Test = Callable[[PyTree], Array]


@eqx.filter_custom_vjp
def _loop(inputs: _Inputs, goes_on: _Test, tables: Tables, most: int) -> tuple[PyTree, Tables]:
    return _forward(inputs, goes_on, tables, None)[0]


@_loop.def_fwd
def _loop_forward(
    perturbed: PyTree[bool], inputs: _Inputs, goes_on: _Test, tables: Tables, most: int
) -> tuple[tuple[PyTree, Tables], tuple["_Tape", Array]]:
    return _forward(inputs, goes_on, tables, _Tape.empty(inputs[1], most))


def _forward(inputs: _Inputs, goes_on: _Test, tables: Tables, tape: "_Tape | None") -> PyTree:
    """Run the loop. Return the last state with the tables, and the tape with the round count."""
    step, first = inputs

    def body(carry: PyTree) -> PyTree:
        (state, tables), (tape, count) = carry
        following, writes, _ = step(state)
        tables = dict(tables)
        for name, each in writes.items():
            for write in each:
                tables[name] = _written(tables[name], write)
        return (following, tables), (tape and tape.keep(count, state), count + 1)

    # All members of a batch go round together, so that no table has to be selected as a whole.
    start = (first, tables), (tape, jnp.uint32(0))
    return lax.while_loop(lambda carry: eqxi.unvmap_any(goes_on(carry[0][0])), body, start)


@_loop.def_bwd
def _loop_backward(
    residuals: tuple["_Tape", Array],
    cotangents: tuple[PyTree, Tables],
    perturbed: PyTree[bool],
    inputs: _Inputs,
    goes_on: _Test,
    tables: Tables,
    most: int,
) -> _Inputs:
    (tape, count), (step, first) = residuals, inputs
    moving, fixed = eqx.partition(step, perturbed[0])
    in_last, in_tables = map(_filled, cotangents, (first, tables))

    def go_back(carry: PyTree) -> PyTree:
        tape, done, in_state, in_moving = carry
        tape, state = tape.before(done, count, lambda state: step(state).state)
        reals, rest = eqx.partition(state, eqx.is_inexact_array)

        def differentiable(reals: PyTree, moving: PyTree) -> tuple[PyTree, Round]:
            found = eqx.combine(moving, fixed)(eqx.combine(reals, rest))
            entries = {name: [w.entry for w in each] for name, each in found.writes.items()}
            return eqx.filter((found.state, entries), eqx.is_inexact_array), found

        _, pull, found = jax.vjp(differentiable, reals, moving, has_aux=True)
        in_entries = {
            name: [_pulled_back(in_tables[name], write) for write in each]
            for name, each in found.writes.items()
        }
        earlier, more = pull((in_state, in_entries))
        pulled = earlier, jax.tree.map(jnp.add, in_moving, more)
        return tape, done - 1, *_where(found.counts, pulled, (in_state, in_moving))

    start = tape, count, in_last, jax.tree.map(jnp.zeros_like, moving)
    *_, in_first, in_moving = lax.while_loop(lambda carry: carry[1] > 0, go_back, start)
    return in_moving, in_first


class _Tape(eqx.Module):
    """The states that reverse mode keeps, as the module's docstring describes."""

    slots: PyTree[Array]
    base: int = eqx.field(static=True)
    levels: int = eqx.field(static=True)

    @classmethod
    def empty(cls, state: PyTree[Array], most: int) -> "_Tape":
        size = sum(x.nbytes for x in jax.tree.leaves(state))
        for base, room in _BASES:
            base = min(base, most)
            levels = next(count for count in range(1, 33) if base**count >= most)
            if base * levels * size <= room:
                break
        slots = jax.tree.map(lambda x: lax.empty((base * levels, *x.shape), x.dtype), state)
        return cls(slots, base, levels)

    def _place(self, number: Array) -> tuple[Array, Array]:
        """Return the slot of the state before this step, and the spacing of its level."""
        slot, spacing = number % self.base, jnp.ones_like(number)
        for level in range(1, self.levels):
            power = self.base**level
            higher = level * self.base + number // power % self.base, jnp.full_like(number, power)
            slot, spacing = _where(number % power == 0, higher, (slot, spacing))
        return slot, spacing

    def keep(self, number: Array, state: PyTree[Array]) -> "_Tape":
        slot = self._place(number)[0]
        slots = jax.tree.map(lambda stack, x: _with_row(stack, x, slot), self.slots, state)
        return _Tape(slots, self.base, self.levels)

    def before(
        self, done: Array, count: Array, step: Callable[[PyTree], PyTree]
    ) -> tuple["_Tape", PyTree[Array]]:
        """Return the state before the last of `done` steps, going back from `count` of them."""
        number = done - jnp.where(done == count, 1, self._place(done)[1])
        slot = self._place(number)[0]
        state = jax.tree.map(lambda stack: _row(stack, slot), self.slots)
        if self.levels == 1:
            return self, state

        def repeat(carry: PyTree) -> PyTree:
            tape, state, number = carry
            state = step(state)
            return tape.keep(number + 1, state), state, number + 1

        return lax.while_loop(lambda carry: carry[2] + 1 < done, repeat, (self, state, number))[:2]


def _over_rows(
    write: Write, visit: Callable[[PyTree, Array, Array], PyTree], first: PyTree
) -> PyTree:
    """Fold `visit(value, row, is_due)` over the rows that any member of a batch writes."""

    def body(carry: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        value, row = carry
        return visit(value, row, row < write.stop), row + 1

    start = first, write.start
    return lax.while_loop(lambda carry: eqxi.unvmap_any(carry[1] < write.stop), body, start)[0]


def _written(table: PyTree[Array], write: Write) -> PyTree[Array]:
    def put(table: PyTree[Array], row: Array, is_due: Array) -> PyTree[Array]:
        entry = jax.tree.map(lambda stack: _row(stack, row), table)
        entry = _where(is_due, write.for_row(write.entry, row), entry)
        return jax.tree.map(lambda stack, x: _with_row(stack, x, row), table, entry)

    return _over_rows(write, put, table)


def _pulled_back(in_table: PyTree[Array], write: Write) -> PyTree[Array]:
    """Return the cotangent of a write's entry, given that of the whole table."""

    def add(total: PyTree[Array], row: Array, is_due: Array) -> PyTree[Array]:
        _, pull = jax.vjp(lambda entry: write.for_row(entry, row), write.entry)
        (more,) = pull(jax.tree.map(lambda stack: _row(stack, row), in_table))
        return _where(is_due, jax.tree.map(jnp.add, total, more), total)

    return _over_rows(write, add, jax.tree.map(jnp.zeros_like, write.entry))


def _row(stack: Array, row: Array) -> Array:
    return lax.dynamic_index_in_dim(stack, row, keepdims=False, allow_negative_indices=False)


def _with_row(stack: Array, x: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(stack, x, row, 0, allow_negative_indices=False)


def _where(flag: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), if_true, if_false)


def _filled(cotangents: PyTree, values: PyTree) -> PyTree:
    """Return a cotangent for each real array among the values, with zeros for any left out."""
    return eqx.combine(
        cotangents, jax.tree.map(jnp.zeros_like, eqx.filter(values, eqx.is_inexact_array))
    )
