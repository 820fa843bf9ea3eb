from collections.abc import Callable
from typing import ClassVar, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from .._base import checks
from .._base.coordinates import Coordinates
from .._base.precision import call_apart
from ._base import AbstractGeometricSolver, Setting, SolverState, is_geometric
from ._names import resolve
from ._trees import Number, Tree, narrowest_dtype


@final
class VariableSteps(diffrax.AbstractWrappedSolver[SolverState]):
    """A symmetric solver whose steps follow the motion, and still keep the energy error bounded.

    The steps are about rtol^(1/order)·τ, for the time scale τ(q, p) that you give. They are chosen
    by Hairer and Söderlind's rule, which is the same when time is reversed:

        1/h′ = 1/h − d(log τ)/dt,    at the point between the steps h and h′

    So the method is reversible, though not symplectic, and no step is ever rejected. Nothing
    estimates the error, and `rtol` only sets the size of the steps. Leave out `steps` in `shoot`.

    Args:
        solver: A symmetric solver, or its name.
        timescale: The function τ(q, p): the time in which the motion changes, such as |q|^1.5 about
            a point mass. It must be positive and smooth, and the same for p and −p.

    Examples:
        >>> comet = hf.problems.kepler(eccentricity=0.99)
        >>> solver = hf.solvers.VariableSteps("verlet8", lambda q, p: (q @ q) ** 0.75)
        >>> bool(hf.shoot(comet.H, comet.q0, comet.p0, t1=100, solver=solver).drift < 1e-9)
        True
    """

    solver: AbstractGeometricSolver  # type: ignore[misc]
    timescale: Callable[[Tree, Tree], ArrayLike]
    _coordinates: Coordinates = eqx.field(repr=False)

    term_structure: ClassVar[PyTree[type]] = diffrax.AbstractTerm

    def __init__(
        self, solver: str | AbstractGeometricSolver, timescale: Callable[[Tree, Tree], ArrayLike]
    ) -> None:
        base = resolve(solver)
        if not is_geometric(base) or not base.symmetric:
            raise ValueError(
                f"Variable steps need a symmetric solver, which {type(base).__name__} is not. "
                "Use one such as 'verlet8' or 'gauss8'."
            )
        checks.require_arguments("`timescale`", timescale, ("q", "p"))
        self.solver, self.timescale, self._coordinates = base, timescale, Coordinates()

    def controller(self, rtol: ArrayLike) -> diffrax.AbstractStepSizeController:
        """Return the `stepsize_controller` to give `diffrax.diffeqsolve`, with `dt0=None`."""
        return _DensityController(self, jnp.asarray(rtol) ** (1 / self.order(None)))

    @property
    def interpolation_cls(self) -> Callable[..., diffrax.AbstractLocalInterpolation]:  # type: ignore[override]
        return self.solver.interpolation_cls

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return self.solver.order(terms)

    def init(
        self, terms: diffrax.AbstractTerm, t0: Number, t1: Number, y0: Tree, args: PyTree
    ) -> SolverState:
        return self.solver.init(terms, t0, t1, y0, args)

    def step(
        self,
        terms: diffrax.AbstractTerm,
        t0: Number,
        t1: Number,
        y0: Tree,
        args: PyTree,
        solver_state: SolverState,
        made_jump: ArrayLike,
    ) -> tuple[Tree, Array, dict[str, Tree], SolverState, diffrax.RESULTS]:
        """Take the wrapped solver's step, and return d(log τ)/dt in the place of its error."""
        y1, _, dense, state, result = self.solver.step(terms, t0, t1, y0, args, solver_state, False)
        return y1, self._log_timescale(terms, t1, y1, args)[1], dense, state, result

    def func(self, terms: diffrax.AbstractTerm, t0: Number, y0: Tree, args: PyTree) -> Tree:
        return self.solver.func(terms, t0, y0, args)

    def _adapted(self, setting: Setting) -> "VariableSteps":
        solver = VariableSteps(self.solver._adapted(setting), self.timescale)
        return eqx.tree_at(lambda each: each._coordinates, solver, setting.coordinates)

    def _log_timescale(
        self, terms: diffrax.AbstractTerm, t: Number, y: Tree, args: PyTree
    ) -> tuple[Array, Array]:
        """Return log τ and its rate, in the unit of time that the terms use."""
        unit = jnp.asarray(terms.contr(0.0, 1.0), narrowest_dtype(y))

        def logarithm(y: Tree) -> Array:
            found = call_apart(self.timescale, *map(self._coordinates.tree, y[:2]))
            value = jnp.asarray(found, unit.dtype)
            if value.size != 1:
                raise ValueError(f"`timescale` must return one number, not {value.shape}.")
            return jnp.log(value.reshape(()))

        value, rate = jax.jvp(logarithm, (y,), (terms.vf_prod(t, y, args, unit),))
        return value - jnp.log(jnp.abs(unit)), rate


@final
class _DensityController(diffrax.AbstractStepSizeController):
    """Applies Hairer and Söderlind's rule. Its state is the density of the steps, 1/h."""

    solver: VariableSteps
    share: Array  # of the time scale, in a step

    def wrap(self, direction: ArrayLike) -> "_DensityController":
        return self

    def init(  # type: ignore[override]
        self,
        terms: diffrax.AbstractTerm,
        t0: Array,
        t1: Array,
        y0: Tree,
        dt0: Array | None,
        args: PyTree,
        *unused: object,
    ) -> tuple[Array, Array]:
        logarithm, rate = self.solver._log_timescale(terms, t0, y0, args)
        density = jnp.exp(-logarithm) / self.share.astype(rate.dtype) - rate / 2
        return t0 + 1 / density, density

    def adapt_step_size(  # type: ignore[override]
        self,
        t0: Array,
        t1: Array,
        y0: Tree,
        y1_candidate: Tree,
        args: PyTree,
        y_error: Array,
        error_order: ArrayLike,
        controller_state: Array,
    ) -> tuple[Array, Array, Array, bool, Array, diffrax.RESULTS]:
        density = controller_state - y_error
        end = t1 + 1 / density
        results = diffrax.RESULTS
        result = results.where(end > t1, results.successful, results.dt_min_reached)
        return t1 > t0, t1, end, False, density, result
