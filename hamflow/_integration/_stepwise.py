"""Runge–Kutta steps that the host takes one at a time, for the shots of a fit and after it.

`integrate` compiles a whole shot, and compiles it again for each number of steps, each list of
times and each set of carried points. That takes a second or two, and a registration needs a dozen
such shots. Here only one step is compiled, with its length and its coefficients as data, so the
same code serves them all. The price is a call from Python for each step, and nothing can be traced.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from .._base.recent import RecentlyCompiled
from ._systems import ParticleSystem, State

Tree = TypeVar("Tree")

Rates = Callable[[Callable[[Array], Array], Array], Array]
"""The rate of change of a carried array, from the velocity field and the array."""

_MOST_STAGES = 4
_MOST_EXTRAPOLATED = 4  # results; a longer table would amplify round-off, and gain little
_GAIN_OF_A_RESULT = 4  # the least factor by which the finest result is taken to lower the error


class Scheme(NamedTuple):
    """An explicit method in which each stage needs only the one before it:

    k_i = f(y + h·nodes_i·k_{i−1}),    y ← y + h Σ weights_i·k_i
    """

    nodes: tuple[float, ...]
    weights: tuple[float, ...]


SCHEMES = {
    "euler": Scheme((0,), (1,)),
    "midpoint": Scheme((0, 1 / 2), (0, 1)),
    "rk4": Scheme((0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}
"""The solvers of `shoot` that can be taken stepwise, by their names."""

Table = Float[Array, "3 stages"]
"""A step as data: h·nodes, h·weights, and 1 for each stage that is used. Zeros fill each row."""


@functools.lru_cache(256)
def _table(scheme: Scheme, h: float, dtype: np.dtype) -> np.ndarray:
    table = np.zeros((3, _MOST_STAGES), dtype)
    for i, (node, weight) in enumerate(zip(*scheme, strict=True)):
        table[:, i] = h * node, h * weight, 1
    return table


def _plus(y: Tree, factor: Array, k: Tree) -> Tree:
    return jax.tree.map(lambda y, k: y + factor * k, y, k)


def _count(table: Table) -> Array:
    return jnp.sum(table[2]).astype(jnp.int32)


def _advance(rate: Callable[[Array, Tree], Tree], y: Tree, table: Table) -> tuple[Tree, Tree]:
    """One step, where `rate(i, state)` is stage i's field. It also returns all the k_i."""

    def stage(i: Array, so_far: tuple[Tree, Tree, Tree]) -> tuple[Tree, Tree, Tree]:
        k, change, ks = so_far
        k = rate(i, _plus(y, table[0, i], k))
        return k, _plus(change, table[1, i], k), jax.tree.map(lambda a, x: a.at[i].set(x), ks, k)

    zeros = jax.tree.map(jnp.zeros_like, y)
    room = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(_MOST_STAGES, *x.shape)), y)
    _, change, ks = lax.fori_loop(jnp.int32(0), _count(table), stage, (zeros, zeros, room))
    return jax.tree.map(jnp.add, y, change), ks


def _at_stage(i: Array, y: Tree, ks: Tree, table: Table) -> Tree:
    """The state at which stage i of a step from y took the field. The first node is 0."""
    return _plus(y, table[0, i], jax.tree.map(lambda x: x[jnp.maximum(i - 1, 0)], ks))


@final
class SideBySide(eqx.Module):
    """Independent sets of particles, which lie along the second axis of each array."""

    each: ParticleSystem

    def field(self, t: Array, y: State) -> State:
        return jax.vmap(self.each.field, (None, 1), 1)(t, y)


Particles = ParticleSystem | SideBySide


def _field(system: Particles, y: State) -> State:
    return system.field(jnp.zeros((), y[0].dtype), y)


@RecentlyCompiled
@jax.default_matmul_precision("highest")  # a GPU would otherwise drop digits
def _step(system: Particles, y: State, table: Table) -> tuple[State, State]:
    return _advance(lambda _, state: _field(system, state), y, table)


@RecentlyCompiled
@jax.default_matmul_precision("highest")
def _step_back(system: Particles, y: State, ks: State, table: Table, in_end: State) -> State:
    """The gradient in the start of a step, from the gradient in its end."""

    def stage(done: Array, so_far: tuple[State, State]) -> tuple[State, State]:
        in_later_stages, in_start = so_far
        i = _count(table) - 1 - done
        _, pull = jax.vjp(functools.partial(_field, system), _at_stage(i, y, ks, table))
        (in_stage,) = pull(_plus(in_later_stages, table[1, i], in_end))
        in_k_before = jax.tree.map(lambda x: table[0, i] * x, in_stage)
        return in_k_before, jax.tree.map(jnp.add, in_start, in_stage)

    first = jax.tree.map(jnp.zeros_like, y), in_end
    return lax.fori_loop(jnp.int32(0), _count(table), stage, first)[1]


@RecentlyCompiled
@jax.default_matmul_precision("highest")
def _step_on(system: Particles, y: State, ks: State, table: Table, changes: State) -> State:
    """The changes of the end of a step, from a batch of changes of its start."""

    def rate(i: Array, changes: State) -> State:
        at = _at_stage(i, y, ks, table)
        field = functools.partial(_field, system)
        return jax.vmap(lambda change: jax.jvp(field, (at,), (change,))[1])(changes)

    return _advance(rate, changes, table)[0]


@RecentlyCompiled
@jax.default_matmul_precision("highest")
def _carry(how: tuple[ParticleSystem, Rates], y: State, ks: State, table: Table, z: Array) -> Array:
    """Take a carried array through a step that the particles have already taken."""
    system, rates = how

    def rate(i: Array, z: Array) -> Array:
        q, p, _ = _at_stage(i, y, ks, table)
        return rates(functools.partial(system.velocity, q, p), z)

    return _advance(rate, z, table)[0]


def with_the_field(velocity: Callable[[Array], Array], points: Array) -> Array:
    """The `Rates` of plain points."""
    return velocity(points)


@final
class Stepper:
    """The compiled steps of one system, whose arrays must have the type of the states."""

    def __init__(self, system: Particles) -> None:
        self.system = system
        self.step, self.step_back = _step.given(system), _step_back.given(system)


@final
class Steps:
    """A shot in steps of the given lengths. It keeps its stages, and so can be gone over again.

    Attributes:
        states: The start, and the state after each step.
    """

    def __init__(
        self, stepper: Stepper, start: State, lengths: Sequence[float], scheme: Scheme
    ) -> None:
        self._stepper, self.states = stepper, [start]
        self._tables = [_table(scheme, h, start[0].dtype) for h in lengths]
        self._ks: list[State] = []
        for table in self._tables:
            state, ks = stepper.step(self.states[-1], table)
            self.states.append(state)
            self._ks.append(ks)

    @staticmethod
    def bytes_of_a_step(state_bytes: int) -> int:
        """The memory that is kept for each step."""
        return (_MOST_STAGES + 1) * state_bytes

    @property
    def first_rates(self) -> tuple[np.ndarray, np.ndarray]:
        """dq/dt and dp/dt at the start."""
        return np.asarray(self._ks[0][0])[0], np.asarray(self._ks[0][1])[0]

    def pull_back(self, gradients: Mapping[int, State]) -> State:
        """The gradient in the start, from the gradients in some of `states`, by their indices."""
        total = gradients[last := max(gradients)]
        for k in reversed(range(last)):
            total = self._stepper.step_back(self.states[k], self._ks[k], self._tables[k], total)
            if k in gradients:
                total = jax.tree.map(np.add, jax.device_get(total), gradients[k])
        return total

    def push_on(self, changes: State) -> State:
        """The changes of the last state, from a batch of changes of the start."""
        step = _step_on.given(self._stepper.system)
        for y, ks, table in zip(self.states, self._ks, self._tables, strict=False):
            changes = step(y, ks, table, changes)
        return changes

    def carry(self, array: np.ndarray, rates: Rates) -> np.ndarray | Array:
        """Move a further array with the particles' field, to the end."""
        step = _carry.given((self._stepper.system, rates))
        moved: np.ndarray | Array = array
        for y, ks, table in zip(self.states, self._ks, self._tables, strict=False):
            moved = step(y, ks, table, moved)
        return moved


def extrapolated(
    shoot: Callable[[int], np.ndarray], counts: Sequence[int], tol: float
) -> np.ndarray | None:
    """The limit of `shoot(n)`, the result of n steps of RK4, or None if the counts do not reach it.

    The error is a series in 1/n⁴, 1/n⁵, …, and each further result removes one more term of it, as
    in Richardson's method. The limit is taken once leaving out the coarsest result would change no
    entry by more than `tol`, and leaving out the finest by no more than a few times `tol`.
    """

    def limit(known: Sequence[tuple[int, np.ndarray]]) -> np.ndarray:
        lengths = np.array([known[-1][0] / count for count, _ in known])
        terms = lengths ** np.array([0, *range(4, 3 + len(known))])[:, None]
        shares = np.linalg.solve(terms, np.eye(len(known))[0]).tolist()
        finest = known[-1][1]  # the differences from it keep an entry that never moved exact
        return finest + sum(s * (x - finest) for s, (_, x) in zip(shares, known, strict=True))

    known: list[tuple[int, np.ndarray]] = []
    for count in counts:
        found = shoot(count)
        known = [*known, (count, found)][-_MOST_EXTRAPOLATED:] if np.isfinite(found).all() else []
        if len(known) < 2:
            continue
        best, *others = map(limit, (known, known[1:], known[:-1]))
        without_coarsest, without_finest = (np.abs(best - other).max(initial=0) for other in others)
        if without_coarsest <= tol and without_finest <= _GAIN_OF_A_RESULT * tol:
            return best
    return None
