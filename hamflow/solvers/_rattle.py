from collections.abc import Callable
from typing import NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from .._base.coordinates import Coordinates
from ._base import AbstractGeometricSolver, Advance, Setting, Step
from ._checks import check_choice, check_particles_alone
from ._dense import solve_small
from ._fixed_point import fixed_point
from ._trees import Number, Tree


@final
class Rattle(AbstractGeometricSolver):
    """RATTLE, for any H(q, p) under a constraint c(q) = 0: symplectic, symmetric and of order 2.

        P  = p − (h/2) ∂H/∂q(q, P) − c′(q)ᵀλ
        q′ = q + (h/2) (∂H/∂p(q, P) + ∂H/∂p(q′, P)),    with λ such that c(q′) = 0
        p′ = P − (h/2) ∂H/∂q(q′, P) − c′(q′)ᵀμ,         with μ such that c′(q′) ∂H/∂p(q′, p′) = 0

    Args:
        constraint: The function c, which returns one number or several. `shoot` takes it from the
            `Hamiltonian`, so give it here only for `diffrax.diffeqsolve`.
        separable: Declares that H = T(p) + U(q). The iteration for λ then needs no further
            evaluations of the force.

    Examples:
        >>> ball = hf.Hamiltonian(lambda q, p: p @ p / 2 + q[2], constraint=lambda q: q @ q - 1)
        >>> path = hf.shoot(ball, [1.0, 0, 0], [0, 1.0, 0], t1=5, steps=100, solver="rattle")
        >>> bool(np.allclose(np.linalg.norm(path.q, axis=1), 1))
        True
    """

    constraint: Callable[[Tree], ArrayLike] | None
    separable: bool = eqx.field(static=True)
    _coordinates: Coordinates = eqx.field(repr=False)

    symplectic = True
    symmetric = True

    def __init__(
        self, constraint: Callable[[Tree], ArrayLike] | None = None, *, separable: bool = False
    ) -> None:
        check_choice("separable", separable, (False, True))
        self.constraint, self.separable = constraint, bool(separable)
        self._coordinates = Coordinates()

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return 2

    def _assumes_separable(self) -> bool:
        return self.separable

    def _needs_true_units(self) -> bool:
        return True

    def _keeps_constraint(self) -> bool:
        return True

    def _adapted(self, setting: Setting) -> "Rattle":
        if setting.constraint is None or self.constraint not in (None, setting.constraint):
            raise ValueError(
                "RATTLE takes its constraint from the Hamiltonian. "
                "Give hf.Hamiltonian(fn, constraint=...), and solver='rattle'."
            )
        solver = Rattle(setting.constraint, separable=self.separable or setting.separable)
        return eqx.tree_at(lambda each: each._coordinates, solver, setting.coordinates)

    def _initial_memory(self, y0: Tree) -> Tree:
        check_particles_alone(self, y0)
        if self.constraint is None:
            raise ValueError("Rattle has no constraint. Give it one: Rattle(lambda q: ...).")
        return None

    def _advance(self, step: Step, memory: Tree) -> Advance:
        q, p = step.y0[0] + step.offset[0], step.y0[1] + step.offset[1]
        rest = step.y0[2:]

        def half(node: Number, q: Array, p: Array) -> tuple[Array, Array]:
            """Return the changes of q and p over half of this step, at their rates at (q, p)."""
            dq, dp, *_ = step.slope(node, (q, p, *rest))
            return step.weight / 2 * dq, step.weight / 2 * dp

        first = self._normals(q, p, lambda p: half(0.0, q, p)[0])
        first_kick = half(0.0, q, p)[1]

        def update(x: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            dq, kick, sizes = x
            kick = (
                first_kick if self.separable else half(0.0, q, p + kick + first.impulse(sizes))[1]
            )

            def move(sizes: Array) -> Array:
                middle = p + kick + first.impulse(sizes)
                return half(0.0, q, middle)[0] + half(1.0, q + dq, middle)[0]

            sizes -= first.inverse @ self._violation(q + move(sizes)) / 2
            return move(sizes), kick, sizes

        # c(q′) = 0 fixes the impulse only as far as it moves q′ by more than round-off.
        size = lax.stop_gradient(jnp.max(jnp.abs(p)) + jnp.max(jnp.abs(q)) * first.inertia)
        none = jnp.zeros(len(first.directions), q.dtype)
        (dq, kick, sizes), calls = fixed_point(
            update,
            (jnp.zeros_like(q), first_kick, none),
            lambda x: (q + x[0], size + x[1], size + x[2]),
        )
        end, dp = q + dq, kick + first.impulse(sizes)
        dp += half(1.0, end, p + dp)[1]
        last = self._normals(end, p + dp, lambda p: half(1.0, end, p)[0])

        def along_surface(sizes: Array) -> Array:
            move = half(1.0, end, p + dp + last.impulse(sizes))[0]
            return sizes - last.inverse @ (last.gradients @ move.ravel())

        size = lax.stop_gradient(jnp.max(jnp.abs(p + dp)))
        dp += last.impulse(fixed_point(along_surface, none, lambda x: size + x)[0])
        return Advance((dq, dp, *rest), None, 2 if self.separable else calls + 2)

    def _violation(self, q: Array) -> Float[Array, " constraints"]:
        return Setting(self._coordinates, constraint=self.constraint).violation(q)

    def _normals(self, q: Array, p: Array, move: Callable[[Array], Array]) -> "_Normals":
        gradients = jax.jacrev(self._violation)(q).reshape(-1, q.size)
        directions = gradients / lax.stop_gradient(jnp.abs(gradients).max(axis=1, keepdims=True))

        def response(direction: Array) -> Array:
            return jax.jvp(move, (p,), (direction.reshape(p.shape),))[1].ravel()

        moves = jax.vmap(response)(directions)
        coupling, reach = lax.stop_gradient((gradients @ moves.T, jnp.max(jnp.abs(moves))))
        inverse = solve_small(coupling, jnp.eye(len(moves), dtype=q.dtype))
        # A step of length 0 moves nothing, and gives no impulse.
        inverse, inertia = (jnp.where(reach > 0, x, 0) for x in (inverse, 1 / reach))
        return _Normals(gradients, directions.reshape(-1, *p.shape), inverse, inertia)


class _Normals(NamedTuple):
    """The directions of the constraint's forces at a point, and their effect.

    Attributes:
        gradients: The Jacobian c′.
        directions: Its rows, scaled so that their multipliers are the sizes of impulses.
        inverse: An approximate map from a change of c in half a step to the impulses that make it.
        inertia: About the impulse that moves q by 1 in half a step.
    """

    gradients: Float[Array, "constraints coordinates"]
    directions: Float[Array, "constraints ..."]
    inverse: Float[Array, "constraints constraints"]
    inertia: Float[Array, ""]

    def impulse(self, sizes: Float[Array, " constraints"]) -> Array:
        return jnp.tensordot(sizes, self.directions, 1)
