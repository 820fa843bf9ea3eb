"""The two kinds of Hamiltonian. `_integration` turns them into equations of motion.

The other parts may use the classes, and the functions whose names have no underscore.
"""

import abc
from collections.abc import Callable, Sized
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from . import kernels
from ._base import checks, states
from ._base.coordinates import Coordinates
from ._base.precision import call_apart, in_float64
from ._base.saved import saved_as
from ._base.types import Scalar


class AbstractHamiltonian(eqx.Module):
    """The base of `Hamiltonian` and `KernelHamiltonian`, which `shoot` integrates."""

    separable: eqx.AbstractVar[bool]

    @in_float64("q", "p")
    def __call__(self, q: ArrayLike, p: ArrayLike) -> Scalar:
        """Return the value H(q, p)."""
        q_, p_ = checks.real_arrays(q=q, p=p)
        self._check(q_, p_, None, ("q", "p"))
        return kernels.within_domains("A particle is outside", _compiled_value, self, q_, p_)

    @abc.abstractmethod
    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        """Raise `ValueError` unless H takes this state. `names` are those of q and p."""

    @abc.abstractmethod
    def _value(self, q: Array, p: Array) -> Scalar: ...


def value_of(H: AbstractHamiltonian, q: Array, p: Array) -> Scalar:
    """Return H(q, p) without checking the arguments, for code that is being compiled."""
    return H._value(q, p)


def require_state(H: AbstractHamiltonian, q0: Array, p0: Array, carry: Array | None) -> None:
    """Raise `ValueError` if this Hamiltonian cannot take the initial state."""
    H._check(q0, p0, carry, ("q0", "p0"))


@eqx.filter_jit
def _compiled_value(H: AbstractHamiltonian, q: Array, p: Array) -> Scalar:
    return checks.cast(H, q.dtype)._value(q, p)


@final
class Hamiltonian(AbstractHamiltonian):
    """A Hamiltonian that is given as a function, which JAX differentiates.

    q and p are two arrays of one shape, or two pytrees of one structure. A shot can be
    differentiated with respect to any parameters that `fn` closes over, or that it holds as an
    Equinox module.

    Attributes:
        fn: The function `fn(q, p)`, written in JAX, which returns H as one number.
        separable: Declares that H = T(p) + V(q), which makes the splitting solvers explicit. Only V
            may then depend on time.
        time_dependent: Whether the function also takes the time, as `fn(q, p, t)`.
        constraint: A function c(q) that returns one number or several, which the flow keeps at 0.
            It needs `solver="rattle"`, or a composition of that solver.

    Examples:
        >>> spring = hf.Hamiltonian(lambda q, p: (p @ p + q @ q) / 2, separable=True)
        >>> print(spring([3.0], [4.0]))
        12.5
    """

    fn: Callable[..., ArrayLike]
    separable: bool = eqx.field(static=True, default=False, kw_only=True)
    time_dependent: bool = eqx.field(static=True, default=False, kw_only=True)
    constraint: Callable[[PyTree[Array]], ArrayLike] | None = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        if not callable(self.fn):
            raise ValueError(
                f"Hamiltonian needs a function of (q, p), not a {type(self.fn).__name__}. "
                "For a kernel, use KernelHamiltonian(kernel)."
            )
        names = ("q", "p", "t") if self.time_dependent else ("q", "p")
        remedy = "It takes t if, and only if, you give time_dependent=True."
        checks.require_arguments("The Hamiltonian's function", self.fn, names, remedy)
        if self.constraint is not None:
            checks.require_arguments("The constraint", self.constraint, ("q",))

    @in_float64("q", "p")
    def __call__(
        self, q: PyTree[ArrayLike], p: PyTree[ArrayLike], t: ArrayLike | None = None
    ) -> Scalar:
        """Return the value H(q, p), or H(q, p, t) if H depends on time."""
        if (t is None) == self.time_dependent:
            raise ValueError("Give the time t if, and only if, the Hamiltonian is time_dependent.")
        coordinates, q_, p_ = laid_out(self, q, p, 0.0 if t is None else t, ("q", "p"))
        self._check(q_, p_, None, ("q", "p"))
        system = self, coordinates
        return kernels.within_domains("A particle is outside", _compiled_function, system, q_, p_)

    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        checks.require_momenta(q, p, names)
        if q.size == self.time_dependent:
            raise ValueError(f"{names[0]} is empty. Give at least one coordinate.")
        if z is not None:
            raise ValueError(
                "carry needs a KernelHamiltonian, since only a kernel moves other points."
            )

    def _value(self, q: Array, p: Array) -> Scalar:
        return value_at(self, Coordinates(), 0.0, q, p)


def value_at(H: Hamiltonian, coordinates: Coordinates, t: ArrayLike, q: Array, p: Array) -> Scalar:
    """Return H for q and p as solvers hold them, at a time t after the start."""
    times = [jnp.asarray(coordinates.t0 + t, q.dtype)] if H.time_dependent else []
    value = jnp.asarray(call_apart(H.fn, coordinates.tree(q), coordinates.tree(p), *times))
    if value.size != 1:
        raise ValueError(
            f"The Hamiltonian must return one number, not the shape {value.shape}. "
            "Sum over the coordinates."
        )
    return value.reshape(()).astype(q.dtype)


@eqx.filter_jit
def _compiled_function(system: tuple[Hamiltonian, Coordinates], q: Array, p: Array) -> Scalar:
    return value_at(*checks.cast(system, q.dtype), 0.0, q, p)


def laid_out(
    H: Hamiltonian,
    q: PyTree[ArrayLike],
    p: PyTree[ArrayLike],
    t0: ArrayLike,
    names: tuple[str, str] = ("q0", "p0"),
) -> tuple[Coordinates, Array, Array]:
    """Check a user's q and p. Return their `Coordinates`, and both as solvers hold them."""

    def takes_arrays(q: Array, p: Array) -> bool:
        try:
            jax.eval_shape(lambda *x: H.fn(*x), q, p, *[0.0] if H.time_dependent else [])
        except AttributeError:
            return False
        return True

    # A named tuple of numbers is also an array, and counts as one unless H asks for its names.
    if states.are_arrays(q, p) and not (
        states.has_names(q) and not takes_arrays(*checks.real_arrays(q=q, p=p))
    ):
        q_, p_ = checks.real_arrays(**{names[0]: q, names[1]: p})
        checks.require_momenta(q_, p_, names)
    else:
        q_, p_ = states.real_trees(q, p, names)
    leaves, structure = jax.tree.flatten(q_)
    shapes = tuple(leaf.shape for leaf in leaves)
    start = checks.scalar("t0", t0, leaves[0].dtype)
    coordinates = Coordinates(structure, shapes, H.time_dependent, start)
    return coordinates, coordinates.flat(q_), coordinates.flat(p_)


@final
@saved_as("KernelHamiltonian", "kernel", "nugget", "mean_field")
class KernelHamiltonian(AbstractHamiltonian):
    """The Hamiltonian of N particles that interact through a kernel Γ.

        H = ½ Σ_ij p_iᵀ Γ(q_i, q_j) p_j + (nugget/2) Σ_i |p_i|²

    The positions q and the momenta p have the shape (N, d). The flow of H moves the particles along
    a geodesic of the kernel's metric, with the velocity field v(x) = Σ_j Γ(x, q_j) p_j.

    Args:
        kernel: The kernel Γ, from `hf.kernels`.
        nugget: Zero or more. It lets each particle move on its own, apart from the field that
            carries its neighbours, so that parting coincident particles needs no infinite momenta.
        mean_field: Whether the momenta that are given and returned are p̄ = N p, which stay of one
            size as N grows. The value of H and the motion of the particles are the same either way.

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
        self.nugget = checks.positive("nugget", nugget, or_zero=True)
        self.mean_field = bool(mean_field)

    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        kernels.require_points_for(self.kernel, names[0], q)
        checks.require_momenta(q, p, names)
        if z is not None:
            checks.require_like("carry", z, q)

    def _value(self, q: Array, p: Array) -> Scalar:
        p = p * (1 / momentum_scale(self, q))
        return (kernels.sums_of(self.kernel).energy(q, p) + self.nugget * jnp.sum(p * p)) / 2


def momentum_scale(H: KernelHamiltonian, q: Sized) -> int:
    """Return the factor from true momenta to those that H takes: N with `mean_field`, or 1."""
    return len(q) if H.mean_field else 1
