"""Hamiltonians. `_integration` turns them into equations of motion.

The other parts may use the classes, and `value_of`, `require_state` and `momentum_scale`.
"""

import abc
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from . import _checks, kernels
from ._saved import saved_as
from ._types import Points, Scalar


class AbstractHamiltonian(eqx.Module):
    """What `shoot` integrates."""

    separable: eqx.AbstractVar[bool]

    def __call__(self, q: ArrayLike, p: ArrayLike) -> Scalar:
        """H(q, p)."""
        q_, p_ = _checks.real_arrays(q=q, p=p)
        self._check(q_, p_, None, ("q", "p"))
        return kernels.within_domains("A particle is outside", _compiled_value, self, q_, p_)

    @abc.abstractmethod
    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None: ...

    @abc.abstractmethod
    def _value(self, q: Array, p: Array) -> Scalar: ...


def value_of(H: AbstractHamiltonian, q: Array, p: Array) -> Scalar:
    """H(q, p) with no checks, for code that is being compiled."""
    return H._value(q, p)


def require_state(H: AbstractHamiltonian, q0: Array, p0: Array, carry: Array | None) -> None:
    """Refuse a start that this Hamiltonian cannot take."""
    H._check(q0, p0, carry, ("q0", "p0"))


@eqx.filter_jit
def _compiled_value(H: AbstractHamiltonian, q: Array, p: Array) -> Scalar:
    return _checks.cast(H, q.dtype)._value(q, p)


@final
class Hamiltonian(AbstractHamiltonian):
    """Any system: `fn(q, p)` returns H for two arrays of one shape.

    `separable=True` declares that H = T(p) + V(q), which makes the splitting solvers explicit.
    Parameters get gradients if `fn` closes over them or is an Equinox module.

    Examples:
        >>> spring = hf.Hamiltonian(lambda q, p: (p @ p + q @ q) / 2, separable=True)
        >>> print(spring([3.0], [4.0]))
        12.5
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

    def _value(self, q: Array, p: Array) -> Scalar:
        value = jnp.asarray(self.fn(q, p))
        if value.size != 1:
            raise ValueError(
                f"The Hamiltonian must return one number, not the shape {value.shape}. "
                "Sum over the coordinates."
            )
        return value.reshape(()).astype(q.dtype)


@final
@saved_as("KernelHamiltonian", "kernel", "nugget", "mean_field")
class KernelHamiltonian(AbstractHamiltonian):
    """H = ½ Σ_ij p_iᵀ Γ(q_i, q_j) p_j + (nugget/2) Σ_i |p_i|², for q and p of shape (N, d).

    With `mean_field`, the momenta given and returned are p̄ = N p. H keeps its value.

    Args:
        kernel: Γ.
        nugget: Lets each particle move on its own, apart from the field that carries its
            neighbours. That keeps coincident particles from needing infinite momenta.
        mean_field: Whether momenta are scaled by the number of particles.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
        >>> print(H([[0.0, 0.0]], [[3.0, 4.0]]))  # one particle has |p|²/2
        12.5
    """

    kernel: kernels.AbstractKernel
    nugget: Scalar
    mean_field: bool = eqx.field(static=True)
    separable = False

    def __init__(
        self, kernel: kernels.AbstractKernel, *, nugget: ArrayLike = 0.0, mean_field: bool = False
    ) -> None:
        kernels.require_kernel("KernelHamiltonian", kernel)
        self.kernel = kernel
        self.nugget = _checks.positive("nugget", nugget, or_zero=True)
        self.mean_field = bool(mean_field)

    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        kernels.require_points_for(self.kernel, names[0], q)
        _checks.require_momenta(q, p, names)
        if z is not None:
            _checks.require_like("carry", z, q)

    def _value(self, q: Array, p: Array) -> Scalar:
        p = p * (1 / momentum_scale(self, q))
        return (kernels.sums_of(self.kernel).energy(q, p) + self.nugget * jnp.sum(p * p)) / 2


def momentum_scale(H: KernelHamiltonian, q: Points) -> int:
    """The factor from true momenta to those that H takes: N in the mean field, and else 1."""
    return len(q) if H.mean_field else 1
