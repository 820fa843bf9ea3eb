"""What the geometric solvers share: diffrax's protocol, compensated summation, dense output."""

import abc
import dataclasses
from collections.abc import Callable
from functools import reduce
from typing import ClassVar, NamedTuple, Self, TypeGuard, final

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import ArrayLike, Bool, Float, Int, PyTree

from .._base.coordinates import Coordinates
from .._base.precision import call_apart
from ._trees import Number, Tree, add, narrowest_dtype, scale, subtract, zeros_like


class SolverState(NamedTuple):
    """What one step of a geometric solver hands to the next. It does not depend on the time."""

    remainder: Tree  # the low digits that rounding has kept out of the state so far
    memory: Tree  # whatever the method keeps, such as a first guess for the next step
    evaluations: Int[Array, ""]  # calls of the field, with iterations but not dense output


class Setting(NamedTuple):
    """What a solver may need to know of a system, beside its field.

    Attributes:
        coordinates: Turns the arrays that the solver steps into the user's q and p.
        separable: Whether H = T(p) + U(q).
        constraint: The function c(q) that the flow keeps at 0, if there is one.
        is_users_own: Whether H is any function of the user's, which may be stiff.
    """

    coordinates: Coordinates = Coordinates()
    separable: bool = False
    constraint: Callable[[Tree], ArrayLike] | None = None
    is_users_own: bool = False

    def violation(self, q: Array) -> Float[Array, " constraints"]:
        """Return the values of the constraint as a vector, for q as solvers hold it."""
        assert self.constraint is not None
        values = ravel_pytree(call_apart(self.constraint, self.coordinates.tree(q)))[0]
        if not values.size or not jnp.issubdtype(values.dtype, jnp.floating):
            raise ValueError(
                "A constraint must return real numbers to keep at 0, as q @ q - 1 does."
            )
        return values.astype(q.dtype)


@final
class Since(diffrax.AbstractTerm):
    """A diffrax term for a field, in the variable s for which t = start + unit·s.

    A step from s = 0 has a length that suffers no round-off, however late in the run it is.
    """

    field: Callable[[Array, Tree], Tree]
    start: Array
    unit: Number = 1.0

    def vf(self, t: Number, y: Tree, args: PyTree) -> Tree:  # type: ignore[override]
        return self.field(self.start + self.unit * t, y)

    def contr(self, t0: Number, t1: Number, **kwargs: object) -> Number:  # type: ignore[override]
        return self.unit * (t1 - t0)

    def prod(self, vf: Tree, control: Number) -> Tree:
        return scale(control, vf)


class Advance(NamedTuple):
    """The outcome of a step or a substep. If it failed, the increment is NaN."""

    increment: Tree
    memory: Tree
    evaluations: int | Int[Array, ""]
    stage_slopes: Tree = None  # for a method with dense output of its own


@dataclasses.dataclass(frozen=True)
class Step:
    """A step of size h from y0, or the substep of size `weight`·h that begins `start`·h into it.

    Increments are kept apart from y0 and added to it last, so that they keep their low digits.

    Attributes:
        field: h f(t + node·h, y), as a function of (node, y).
        t: The time at which the whole step begins.
        h: The size of the whole step.
        y0: The state at which the whole step begins.
        offset: The increment from y0 to the start of this substep.
        start: Where this substep begins, as a fraction of h.
        weight: The size of this substep, as a fraction of h.
    """

    field: Callable[[Array, Tree], Tree]
    t: Number
    h: Float[Array, ""]
    y0: Tree
    offset: Tree
    start: Number = 0.0
    weight: Number = 1.0

    @property
    def dtype(self) -> jnp.dtype:
        return self.h.dtype

    def at(self, increment: Tree) -> Tree:
        """Return the state that lies `increment` from the start of this substep."""
        return add(self.y0, add(self.offset, increment))

    def slope(self, node: Number, y: Tree) -> Tree:
        """Return h f(t, y), for the whole step's h and the t that is `node` into this substep."""
        return self.field(jnp.asarray(self.start + node * self.weight, self.dtype), y)

    def time(self, node: Number) -> Array:
        """Return the time that is the fraction `node` of the way through this substep."""
        return jnp.asarray(self.t + (self.start + node * self.weight) * self.h, self.dtype)

    def part(self, start: Number, weight: Number, increment: Tree) -> "Step":
        """Return the substep that covers the fraction `weight` of this one, from node `start`.

        Its state begins `increment` further on.
        """
        return dataclasses.replace(
            self,
            offset=add(self.offset, increment),
            start=self.start + start * self.weight,
            weight=weight * self.weight,
        )


class AbstractGeometricSolver(diffrax.AbstractSolver[SolverState]):
    """A fixed-step method, defined by the increment that it makes in a step.

    Increments are added by compensated summation. A step that does not converge, or that leaves
    the finite numbers, returns `diffrax.RESULTS.nonlinear_divergence`.
    """

    term_structure: ClassVar[PyTree[type]] = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Callable[..., diffrax.AbstractLocalInterpolation]] = (
        diffrax.ThirdOrderHermitePolynomialInterpolation
    )

    @property
    @abc.abstractmethod
    def symplectic(self) -> bool:
        """Whether a step keeps dq ∧ dp."""

    @property
    @abc.abstractmethod
    def symmetric(self) -> bool:
        """Whether a step of −h, from a fresh `init`, undoes a step of h."""

    @abc.abstractmethod
    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        """The order of convergence."""

    @abc.abstractmethod
    def _initial_memory(self, y0: Tree) -> Tree:
        """Return the memory before the first step, or raise if the method cannot take y0."""

    @abc.abstractmethod
    def _advance(self, step: Step, memory: Tree) -> Advance:
        """Take one step."""

    def _advance_composed(self, step: Step, memory: Tree, weights: tuple[float, ...]) -> Advance:
        """Take one step as substeps whose sizes are these fractions of it."""

        def substep(done: Advance, span: Array) -> tuple[Advance, None]:
            new = self._advance(step.part(span[0], span[1], done.increment), done.memory)
            increment = add(done.increment, new.increment)
            return Advance(increment, new.memory, done.evaluations + new.evaluations), None

        spans = np.column_stack([np.cumsum(weights) - weights, weights]).astype(step.dtype)
        nothing = Advance(zeros_like(step.y0), memory, jnp.zeros((), int))
        return lax.scan(substep, nothing, jnp.asarray(spans))[0]

    def _dense_info(self, step: Step, y1: Tree, advance: Advance) -> dict[str, Tree]:
        """Return the arguments of `interpolation_cls`. Under `jit` they are free unless used."""
        return {"y0": step.y0, "y1": y1, "k0": step.slope(0.0, step.y0), "k1": step.slope(1.0, y1)}

    def _adapted(self, setting: Setting) -> Self:
        """Return this method fitted to a system: explicit, for instance, if H is separable."""
        return self

    def _assumes_separable(self) -> bool:
        return False

    def _keeps_constraint(self) -> bool:
        return False

    def _needs_true_units(self) -> bool:
        """Whether it uses more than the field, so that the state and time must not be rescaled."""
        return False

    def _contradicts(self, t: Array, y: Tree, rate: Tree) -> Bool[Array, ""]:
        """Return whether the method's own masses or flows disagree with the field's `rate` at y."""
        return jnp.array(False)

    def init(
        self, terms: diffrax.AbstractTerm, t0: Number, t1: Number, y0: Tree, args: PyTree
    ) -> SolverState:
        return SolverState(zeros_like(y0), self._initial_memory(y0), jnp.zeros((), int))

    def step(
        self,
        terms: diffrax.AbstractTerm,
        t0: Number,
        t1: Number,
        y0: Tree,
        args: PyTree,
        solver_state: SolverState,
        made_jump: Bool[ArrayLike, ""],
    ) -> tuple[Tree, None, dict[str, Tree], SolverState, diffrax.RESULTS]:
        h = jnp.asarray(terms.contr(t0, t1), narrowest_dtype(y0))

        @jax.jit  # so that the field is traced once, however many loops and rules call it
        def field(node: Array, y: Tree) -> Tree:
            return terms.vf_prod(t0 + node * (t1 - t0), y, args, h)

        t = terms.start + terms.unit * t0 if isinstance(terms, Since) else t0
        step = Step(field, t, h, y0, solver_state.remainder)
        with jax.default_matmul_precision("highest"):  # a GPU would otherwise drop digits
            advance = self._advance(step, solver_state.memory)

        # Kahan's summation: what rounding drops from this sum is added again in the next step.
        increment = add(advance.increment, solver_state.remainder)
        y1 = add(y0, increment)
        remainder = lax.stop_gradient(subtract(increment, subtract(y1, y0)))
        evaluations = solver_state.evaluations + advance.evaluations

        finite = reduce(jnp.logical_and, [jnp.isfinite(y).all() for y in jax.tree.leaves(y1)])
        result = diffrax.RESULTS.where(
            finite, diffrax.RESULTS.successful, diffrax.RESULTS.nonlinear_divergence
        )
        state = SolverState(remainder, advance.memory, evaluations)
        return y1, None, self._dense_info(step, y1, advance), state, result

    def func(self, terms: diffrax.AbstractTerm, t0: Number, y0: Tree, args: PyTree) -> Tree:
        return terms.vf(t0, y0, args)


def is_geometric(solver: object) -> TypeGuard[AbstractGeometricSolver]:
    """Return whether the solver itself is geometric, and does not merely wrap such a solver.

    `isinstance` cannot tell, because diffrax lets a wrapper pass for the solver that it wraps.
    """
    return issubclass(type(solver), AbstractGeometricSolver)
