"""Hamiltonians, and the vector fields that they make."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from . import _checks
from .kernels._base import AbstractKernel, require_kernel
from .kernels._bounds import refuse_escape

State = tuple[Array, Array, Array | None]
"""Positions, momenta and carried points."""


class Frame(NamedTuple):
    """An origin that leaves the equations as they are, and the sizes to measure errors by."""

    origin: Any = 0.0
    length: Any = 1.0
    momentum: Any = 1.0


class AbstractHamiltonian(eqx.Module):
    """What `shoot` integrates."""

    separable: eqx.AbstractVar[bool]

    def __call__(self, q: ArrayLike, p: ArrayLike) -> Array:
        """H(q, p)."""
        q_, p_ = _checks.real_arrays(q=q, p=p)
        self._check(q_, p_, None, ("q", "p"))
        for box in self.kernel._boxes() if isinstance(self, KernelHamiltonian) else ():
            box._refuse_outside("A particle", q_)
        return _compiled_value(self, q_, p_)

    @abc.abstractmethod
    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        """Refuse a state that this Hamiltonian cannot take."""

    @abc.abstractmethod
    def _value(self, q: Array, p: Array) -> Array: ...

    @abc.abstractmethod
    def _field(self, state: State) -> State:
        """The state's rate of change."""

    def _alpha(self, q: Array, p: Array) -> Array | None:
        return None

    def _frame(self, q: Array, p: Array) -> Frame:
        return Frame()

    def _warn_before_shooting(self) -> None:
        return None

    def _refuse_escape(self, state: State, run: Any) -> None:
        """After a failure, raise if points left the kernel's box. `run(H, q, p)` shoots again."""
        return None


@eqx.filter_jit
def _compiled_value(hamiltonian: AbstractHamiltonian, q: Array, p: Array) -> Array:
    return _checks.cast(hamiltonian, q.dtype)._value(q, p)


@final
class Hamiltonian(AbstractHamiltonian):
    """Any system: `fn(q, p)` returns H for two arrays of one shape.

    `separable=True` declares that H = T(p) + V(q), which makes the splitting solvers explicit.
    Parameters get gradients if `fn` closes over them or is an Equinox module.
    """

    fn: Callable[[Array, Array], ArrayLike]
    separable: bool = eqx.field(static=True, default=False, kw_only=True)

    def __check_init__(self) -> None:
        if not callable(self.fn):
            raise ValueError(
                f"Hamiltonian needs a function of (q, p), not a {type(self.fn).__name__}. "
                "For a kernel, use KernelHamiltonian(kernel)."
            )

    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        _checks.require_momenta(q, p, names)
        if q.size == 0:
            raise ValueError(f"{names[0]} is empty. Give at least one coordinate.")
        if z is not None:
            raise ValueError(
                "carry needs a KernelHamiltonian, since only a kernel moves other points."
            )

    def _value(self, q: Array, p: Array) -> Array:
        value = jnp.asarray(self.fn(q, p))
        if value.size != 1:
            raise ValueError(
                f"The Hamiltonian must return one number, not the shape {value.shape}. "
                "Sum over the coordinates."
            )
        return value.reshape(()).astype(q.dtype)

    def _field(self, state: State) -> State:
        gradient = jax.checkpoint(jax.grad(self._value, (0, 1)), prevent_cse=False)
        in_q, in_p = gradient(state[0], state[1])
        return in_p, -in_q, None


@final
class KernelHamiltonian(AbstractHamiltonian):
    """H = ½ Σ_ij p_iᵀ Γ(q_i, q_j) p_j + (nugget/2) Σ_i |p_i|², for q and p of shape (N, d).

    With `mean_field`, the momenta given and returned are p̄ = N p. H keeps its value.
    """

    kernel: AbstractKernel
    nugget: Array
    mean_field: bool = eqx.field(static=True)
    separable = False

    def __init__(
        self, kernel: AbstractKernel, *, nugget: ArrayLike = 0.0, mean_field: bool = False
    ) -> None:
        require_kernel("KernelHamiltonian", kernel)
        self.kernel = kernel
        self.nugget = _checks.positive("nugget", nugget, or_zero=True)
        self.mean_field = bool(mean_field)

    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        self.kernel._require_points(names[0], q)
        _checks.require_momenta(q, p, names)
        if z is not None:
            self.kernel._require_points("carry", z, like=q)

    def _weight(self, q: Array) -> float:
        """The true momentum for each unit of the one in the state."""
        return 1 / self._count(q)

    def _count(self, q: Array) -> int:
        return len(q) if self.mean_field else 1

    def _value(self, q: Array, p: Array) -> Array:
        p = self._weight(q) * p
        return (self.kernel._energy(q, p) + self.nugget * jnp.sum(p * p)) / 2

    def _field(self, state: State) -> State:
        q, p, z = state
        weight = self._weight(q)
        in_q, in_p = self.kernel._gradient(q, p)
        carried = None if z is None else weight * self.kernel._apply(z, q, p)
        return weight * (in_p + self.nugget * p), -weight * in_q, carried

    def _alpha(self, q: Array, p: Array) -> Array | None:
        return self.kernel._alpha(q, self._weight(q) * p)

    def _refuse_escape(self, state: State, run: Any) -> None:
        if self.kernel._boxes():
            refuse_escape(self, state, run)

    def _frame(self, q: Array, p: Array) -> Frame:
        parts = self.kernel._parts()
        stationary = all(part._is_stationary() for part in parts)
        # A lattice allows only some origins, so it has the first say.
        leading = max(parts, key=lambda part: part._has_tolerance())
        origin = leading._centre(q) if stationary else 0.0
        length = jnp.min(jnp.array([part._length(q) for part in parts], q.dtype))
        momentum = jnp.max(jnp.abs(p))
        return lax.stop_gradient(Frame(origin, length, jnp.where(momentum > 0, momentum, 1)))

    def _warn_before_shooting(self) -> None:
        def is_name(node: Any) -> bool:
            return isinstance(node, str)

        if "relu" in filter(is_name, jax.tree.leaves(self.kernel, is_leaf=is_name)):
            _checks.warn(
                "ReLU makes the force jump, so solvers lose their order and gradients through "
                "the shot are biased at any step count. Use 'softplus' instead."
            )
