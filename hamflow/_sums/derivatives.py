"""Kernel sums with derivatives that use the kernel's symmetry, and so store nothing of size N×M.

Each first derivative, in either mode, is one of the sums of a `PairSums`. A sum over the sources is
the same sum with the two sets of points exchanged, and the Hessian of H is its own transpose.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Concatenate, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from .._base.types import Points, Scalar
from ._interface import Force, PairSums, Sources, SourceWeights, Velocity, Weights
from .linear_map import is_zero, jvp_of_moving, linear_map

Arrays = Sequence[Array]
Tangents = Sequence[Array | None]
Kernel = TypeVar("Kernel")
Result = TypeVar("Result")
Rebuild = Callable[[Arrays], Kernel]  # the kernel, with these arrays as its parameters
Sum = Callable[Concatenate[Kernel, ...], Result]  # of a kernel and some arrays
Rule = Callable[[Rebuild[Kernel], Arrays, Arrays, Tangents], tuple[Result, Result]]


def differentiated_by(
    rule: Rule[Kernel, Result],
) -> Callable[[Sum[Kernel, Result]], Sum[Kernel, Result]]:
    """Decorate `plain(kernel, *arrays)` with a rule for its tangent along the arrays.

    The rule gets `(rebuild, parameters, arrays, tangents)`, where `rebuild(parameters)` is the
    kernel, and a tangent that is zero is None. It returns the value and its tangent. Tangents of
    the kernel's own parameters do not reach the rule: JAX takes them through `plain`.
    """

    def decorate(plain: Sum[Kernel, Result]) -> Sum[Kernel, Result]:
        @functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
        def call(rebuild: Rebuild[Kernel], parameters: Arrays, arrays: Arrays) -> Result:
            return plain(rebuild(parameters), *arrays)

        def jvp(
            rebuild: Rebuild[Kernel],
            primals: tuple[Arrays, Arrays],
            tangents: tuple[Arrays, Arrays],
        ) -> tuple[Result, Result]:
            parameters, arrays = primals
            own, along = ([None if is_zero(t) else t for t in ts] for ts in tangents)
            terms = []
            if any(t is not None for t in own):
                along_own = filled(own, parameters)
                value, term = jax.jvp(
                    jax.checkpoint(lambda values: plain(rebuild(values), *arrays)),
                    [list(parameters)],
                    [along_own],
                )
                terms.append(term)
            if not terms or any(t is not None for t in along):
                value, term = rule(rebuild, parameters, arrays, along)
                terms.append(term)
            return value, jax.tree.map(lambda *t: sum(t[1:], t[0]), *terms)

        call.defjvp(jvp, symbolic_zeros=True)

        @functools.wraps(plain)
        def function(kernel: Kernel, *arrays: Array) -> Result:
            dynamic, static = eqx.partition(kernel, eqx.is_array)
            parameters, structure = jax.tree.flatten(dynamic)
            return call(
                lambda values: eqx.combine(jax.tree.unflatten(structure, values), static),
                parameters,
                arrays,
            )

        return function

    return decorate


def filled(tangents: Tangents, primals: Arrays) -> list[Array]:
    """The tangents, with zeros in the place of None."""
    zero = jax.custom_derivatives.zero_from_primal
    return [zero(x) if t is None else t for t, x in zip(tangents, primals, strict=True)]


def unless_parameters_move(
    fast: Callable[..., Result], general: Callable[..., Result], kernel: eqx.Module, *arrays: Array
) -> Result:
    """`fast(kernel, *arrays)`, or its equal `general` where the kernel's arrays have tangents."""
    leaves, structure = jax.tree.flatten((kernel, *arrays))

    def on_leaves(function: Callable[..., Result]) -> Callable[..., Result]:
        return lambda *leaves: function(*jax.tree.unflatten(structure, leaves))

    def jvp(primals: Arrays, tangents: Arrays) -> tuple[Result, Result]:
        fixed = all(map(is_zero, tangents[: -len(arrays)]))
        return jvp_of_moving(on_leaves(fast if fixed else general), primals, tangents)

    call = jax.custom_jvp(on_leaves(fast))
    call.defjvp(jvp, symbolic_zeros=True)
    return call(*leaves)


@eqx.filter_jit
def _sum(method: str, sums: PairSums, *arrays: Array) -> PyTree[Array]:
    """One of the sums, by its name. Under `jit`, all stages and rules share one trace of it."""
    return getattr(sums, method)(*arrays)


def _apply_rule(
    rebuild: Rebuild[PairSums], parameters: Arrays, arrays: Arrays, along: Tangents
) -> tuple[Array, Array]:
    def forward(fixed: Arrays, tangents: Arrays) -> Arrays:
        return [_sum("velocity_tangent", rebuild(fixed[3:]), *fixed[:3], *tangents)]

    def backward(fixed: Arrays, cotangents: Arrays) -> Arrays:
        (x, y, p), (a,) = fixed[:3], cotangents
        _, in_x, in_p, in_y = _sum("at_both_ends", rebuild(fixed[3:]), x, a, y, p)
        return [in_x, in_y, in_p]

    (tangent,) = linear_map(forward, backward, [*arrays, *parameters], filled(along, arrays))
    return apply(rebuild(parameters), *arrays), tangent


@differentiated_by(_apply_rule)
def apply(sums: PairSums, x: Points, y: Sources, p: SourceWeights) -> Velocity:
    """Σ_j Γ(x_i, y_j) p_j: the velocity at each point x_i."""
    return _sum("velocity", sums, x, y, p)


def _gradient_rule(
    rebuild: Rebuild[PairSums], parameters: Arrays, arrays: Arrays, along: Tangents
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    def hessian(fixed: Arrays, tangents: Arrays) -> Arrays:
        return _sum("hessian_product", rebuild(fixed[2:]), *fixed[:2], *tangents)[::-1]

    in_q, in_p = linear_map(hessian, hessian, [*arrays, *parameters], filled(along, arrays))
    return gradient(rebuild(parameters), *arrays), (in_q, in_p)


@differentiated_by(_gradient_rule)
def gradient(sums: PairSums, q: Points, p: Weights) -> tuple[Force, Velocity]:
    """∂H/∂q and ∂H/∂p, for H = ½ Σ_ij p_iᵀ Γ(q_i, q_j) p_j."""
    return _sum("field", sums, q, p)[::-1]


def _dot(gradients: Arrays, tangents: Tangents) -> Scalar:
    """The derivative along the tangents, of which at least one is not None."""
    pairs = zip(gradients, tangents, strict=True)
    first, *rest = (jnp.sum(g * t) for g, t in pairs if t is not None)
    return sum(rest, first)


def _energy_rule(
    rebuild: Rebuild[PairSums], parameters: Arrays, arrays: Arrays, along: Tangents
) -> tuple[Array, Array]:
    in_q, in_p = gradient(rebuild(parameters), *arrays)
    return jnp.sum(arrays[1] * in_p), 2 * _dot((in_q, in_p), filled(along, arrays))


@differentiated_by(_energy_rule)
def energy(sums: PairSums, q: Points, p: Weights) -> Scalar:
    """Σ_ij p_iᵀ Γ(q_i, q_j) p_j: the squared norm of the velocity field, or 2H."""
    return _sum("energy", sums, q, p)


def _pairing_rule(
    rebuild: Rebuild[PairSums], parameters: Arrays, arrays: Arrays, along: Tangents
) -> tuple[Array, Array]:
    sources_move = any(t is not None for t in along[2:])
    method = "at_both_ends" if sources_move else "velocity_and_force"
    in_a, in_x, *at_sources = eqx.filter_checkpoint(_sum)(method, rebuild(parameters), *arrays)
    tangent = _dot((in_x, in_a), filled(along[:2], arrays[:2]))
    if sources_move:
        tangent += _dot(at_sources[::-1], along[2:])
    return jnp.sum(arrays[1] * in_a), tangent


@differentiated_by(_pairing_rule)
def pairing(sums: PairSums, x: Points, a: Weights, y: Sources, p: SourceWeights) -> Scalar:
    """Σ_ij a_iᵀ Γ(x_i, y_j) p_j: the inner product of the fields of (x, a) and (y, p)."""
    return jnp.sum(a * _sum("velocity", sums, x, y, p))
