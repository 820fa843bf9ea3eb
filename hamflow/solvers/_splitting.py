from collections.abc import Callable, Sequence
from functools import partial
from typing import final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from .._base import checks
from .._base.coordinates import Coordinates
from .._base.precision import call_apart
from ._base import AbstractGeometricSolver, Advance, Setting, Step
from ._checks import check_choice, check_particles_alone, coefficients_of
from ._orders import TOLERANCE, order_of_splitting
from ._trees import Number, Tree, add, scale, subtract, zeros_like

SubFlow = Callable[..., tuple[Tree, Tree]]
_Move = Callable[[Tree, Number, Number], Tree]
"""Adds the flow of one part to an increment, given the node in the step and the weight."""

# The first half of each palindrome of steps, which go through the parts forward and back in turn.
_SCHEMES = {
    "strang": (0.5,),
    "blanes-moan": (
        *(0.0792036964311957, 0.1303114101821663, 0.2228614958676077),
        *(-0.3667132690474257, 0.3246481886897062, 0.1096884778767498),
    ),
}
_ORDERS = {"strang": 2, "blanes-moan": 4}


@final
class Splitting(AbstractGeometricSolver):
    """A splitting of H = H₁ + … + Hₙ into parts whose exact flows are known.

    The method is explicit and symplectic, and the named schemes are symmetric. The scheme "strang"
    has order 2, and takes the flows in the order 1, …, n, …, 1. The scheme "blanes-moan" is the
    method S6 of Blanes and Moan (2002), which has order 4 and makes six such passes. `Composition`
    raises either to order 6 or 8.

    A scheme (a, b) of your own takes the first flow for a₁h, the second for b₁h, the first for a₂h,
    and so on. Its `order`, and whether it is `symmetric`, are worked out from the coefficients.
    With more than two flows it keeps that order, as passes through all of them, forward and back.

    Args:
        flows: For each part, a function `flow(q, p, h)` that returns (q, p) after a time h, which
            may be negative. If H depends on time it is `flow(q, p, t, h)`, for the part as it is
            frozen at t. `shoot` checks that the flows' rates add up to Hamilton's equations.
            Without flows, the parts are the T and U of a separable H.
        scheme: "strang", "blanes-moan", or two lists (a, b) that each sum to 1. The list a is as
            long as b, or has one entry more.

    Examples:
        A stiff spring is solved exactly, and a weak force kicks it.

        >>> import jax.numpy as jnp
        >>> def spring(q, p, h):
        ...     cos, sin = jnp.cos(50 * h), jnp.sin(50 * h)
        ...     return cos * q + sin * p / 50, cos * p - 50 * sin * q
        >>> solver = hf.solvers.Splitting([spring, lambda q, p, h: (q, p - h * q**3)])
        >>> H = hf.Hamiltonian(lambda q, p: (p**2 + 2500 * q**2) / 2 + q**4 / 4)
        >>> bool(hf.shoot(H, 1.0, 0.0, t1=10, steps=100, solver=solver).drift < 1e-2)
        True
    """

    flows: tuple[SubFlow, ...] | None
    scheme: str | tuple[tuple[float, ...], ...] = eqx.field(static=True)
    _passes: tuple[float, ...] = eqx.field(static=True, repr=False)
    _order: int = eqx.field(static=True, repr=False)
    _coordinates: Coordinates = eqx.field(repr=False)

    symplectic = True

    def __init__(
        self,
        flows: Sequence[SubFlow] | None = None,
        *,
        scheme: str | tuple[ArrayLike, ArrayLike] = "strang",
    ) -> None:
        if flows is not None and not (
            isinstance(flows, Sequence) and flows and all(map(callable, flows))
        ):
            raise ValueError("`flows` must be a list of functions (q, p, h) -> (q, p).")
        self.flows = None if flows is None else tuple(flows)
        self._coordinates = Coordinates()
        if isinstance(scheme, str):
            check_choice("scheme", scheme, tuple(_SCHEMES))
            self.scheme, self._order = scheme, _ORDERS[scheme]
            self._passes = *_SCHEMES[scheme], *reversed(_SCHEMES[scheme])
        else:
            a, b = _checked_scheme(scheme)
            self.scheme = tuple(a.tolist()), tuple(b.tolist())
            self._order, self._passes = order_of_splitting(a, b), _as_passes(a, b)

    @property
    def symmetric(self) -> bool:
        # A scheme that starts with the second flow has an empty first pass. Once the empty passes
        # at its ends are gone, it must read the same backward, with each pass turned around.
        passes = np.array(self._passes)
        passes = passes[slice(*np.flatnonzero(np.abs(passes) > TOLERANCE)[[0, -1]] + [0, 1])]
        return len(passes) % 2 == 0 and bool(np.abs(passes - passes[::-1]).max() < TOLERANCE)

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return self._order

    def _assumes_separable(self) -> bool:
        return self.flows is None

    def _needs_true_units(self) -> bool:
        return self.flows is not None

    def _adapted(self, setting: Setting) -> "Splitting":
        if self.flows is None and not setting.separable:
            raise ValueError(
                "Without flows of its own, a splitting needs H = T(p) + V(q). Declare that with "
                "hf.Hamiltonian(fn, separable=True), or give hf.solvers.Splitting(flows)."
            )
        if self.flows is None:
            return self
        return eqx.tree_at(lambda each: each._coordinates, self, setting.coordinates)

    def _initial_memory(self, y0: Tree) -> Tree:
        check_particles_alone(self, y0)
        return None

    def _contradicts(self, t: Array, y: Tree, rate: Tree) -> Array:
        if self.flows is None:
            return jnp.array(False)

        def rate_of(flow: SubFlow) -> Tree:
            zero = jnp.zeros_like(t)
            return jax.jvp(lambda h: self._follow(flow, y, t, h), (zero,), (zero + 1,))[1]

        def disagree(k: int) -> Array:
            wanted = self._coordinates.flat(self._coordinates.tree(rate[k]))  # without Ė
            terms = jnp.stack([-wanted, *(part[k] for part in parts)])
            tolerance = jnp.finfo(terms.dtype).eps ** 0.5 * jnp.max(jnp.abs(terms))
            return jnp.any(jnp.abs(terms.sum(axis=0)) > tolerance)

        parts = [rate_of(flow) for flow in self.flows]
        return disagree(0) | disagree(1)

    def _advance(self, step: Step, memory: Tree) -> Advance:
        first, *others = self._moves(step)
        there, back = np.reshape(self._passes, (-1, 2)).T
        joined = there + np.r_[0, back[:-1]]  # the first part ends one pass and starts the next

        def one_pass(done: Tree, row: Array) -> tuple[Tree, None]:
            node, joined, there, back = row
            done = first(done, node, joined)
            for move in others[:-1]:
                done = move(done, node, there)
            for move in others[-1:]:
                done = move(done, node, there + back)
            for move in reversed(others[:-1]):
                done = move(done, node, back)
            return done, None

        rows = np.column_stack([np.cumsum(joined), joined, there, back]).astype(step.dtype)
        done, _ = lax.scan(one_pass, zeros_like(step.y0), jnp.asarray(rows))
        done = first(done, 1.0, float(back[-1]))
        if self._coordinates.time_dependent:
            done = done[0], done[1].at[-1].set(_work(step, done)), *done[2:]
        return Advance(done, None, len(rows))

    def _moves(self, step: Step) -> list[_Move]:
        """Return each part's move. Time passes with the first, and stands still in the others."""

        def along_field(k: int, done: Tree, node: Number, weight: Number) -> Tree:
            change = step.weight * weight * step.slope(node, step.at(done))[k]
            return *done[:k], done[k] + change, *done[k + 1 :]

        def along_flow(flow: SubFlow, done: Tree, node: Number, weight: Number) -> Tree:
            y, h = step.at(done), step.h * step.weight * weight
            return add(done, subtract(self._follow(flow, y, step.time(node), h), y))

        if self.flows is None:
            return [partial(along_field, 0), partial(along_field, 1)]
        moves: list[_Move] = [partial(along_flow, flow) for flow in self.flows]
        if self._coordinates.time_dependent:
            moves.insert(0, lambda done, node, weight: done)
        return moves

    def _follow(self, flow: SubFlow, y: Tree, t: Array, h: Array) -> Tree:
        coordinates = self._coordinates
        given = coordinates.tree(y[0]), coordinates.tree(y[1])
        times = (coordinates.t0 + t, h) if coordinates.time_dependent else (h,)
        names = ("q", "p", "t", "h") if coordinates.time_dependent else ("q", "p", "h")
        checks.require_arguments("Each flow of a splitting", flow, names)
        found = call_apart(flow, *given, *times)
        shapes = jax.tree.map(jnp.shape, given)
        if not isinstance(found, Sequence) or jax.tree.map(jnp.shape, tuple(found)) != shapes:
            raise ValueError(f"Each flow must return (q, p), in the shapes that it gets: {shapes}.")
        q, p = (coordinates.flat(x).astype(h.dtype) for x in found)
        return q, p, *y[2:]


def _checked_scheme(scheme: object) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(scheme, Sequence | np.ndarray) or len(scheme) != 2:
        names = ", ".join(map(repr, _SCHEMES))
        raise ValueError(f"`scheme` must be {names} or two lists (a, b); got {scheme!r}.")
    a, b = coefficients_of("a", scheme[0], ndim=1), coefficients_of("b", scheme[1], ndim=1)
    if len(a) - len(b) not in (0, 1):
        raise ValueError(
            f"The scheme's a has {len(a)} coefficients and its b has {len(b)}, but they take turns "
            "from a₁ on. To start with the second flow, put a 0 at the start of a."
        )
    return a, b


def _as_passes(a: np.ndarray, b: np.ndarray) -> tuple[float, ...]:
    """Return the sizes α of passes forward and back: a₁ = α₁, b₁ = α₁ + α₂, a₂ = α₂ + α₃, …"""
    passes = [0.0]
    for coefficient in np.column_stack([a[: len(b)], b]).ravel().tolist():
        passes.append(coefficient - passes[-1])
    return tuple(passes[1:])


def _work(step: Step, increment: Tree) -> Array:
    """Return the change of the energy given away, E, which the user's flows do not know.

    It integrates Ė by Simpson's rule, along the cubic Hermite interpolant of the step.
    """
    first, last = (
        step.slope(0.0, step.at(zeros_like(increment))),
        step.slope(1.0, step.at(increment)),
    )
    halfway = add(scale(0.5, increment), scale(step.weight / 8, subtract(first, last)))
    middle = step.slope(0.5, step.at(halfway))
    return step.weight * (first[1][-1] + 4 * middle[1][-1] + last[1][-1]) / 6
