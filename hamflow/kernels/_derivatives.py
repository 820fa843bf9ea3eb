"""Kernel sums with derivatives that use the kernel's symmetry, and so store nothing of size N×M.

Everything is made of a kernel's two tiled sums over rows,

    _sum(x, y, p)     = v,       v_i = Σ_j Γ(x_i, y_j) p_j
    _pull(x, a, y, p) = (v, g),  g_i = ∂(a_i·v_i)/∂x_i.

A sum over columns is the same sum with the two sets of points exchanged.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from ._linear_map import linear_map

Arrays = Sequence[Array]
Rebuild = Callable[[Arrays], Any]
Tangents = Sequence[Array | None]


def _differentiated_by(rule: Callable[..., tuple[Any, Any]]) -> Callable[..., Callable[..., Any]]:
    """Decorate `plain(kernel, *arrays)` with a rule for its tangent along the arrays.

    The rule gets `(rebuild, parameters, arrays, tangents)`, with None for a tangent that is zero.
    Tangents of the kernel's own parameters go through `plain`.
    """

    def decorate(plain: Callable[..., Any]) -> Callable[..., Any]:
        @functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
        def call(rebuild: Rebuild, parameters: Arrays, arrays: Arrays) -> Any:
            return plain(rebuild(parameters), *arrays)

        def jvp(rebuild: Rebuild, primals: Any, tangents: Any) -> tuple[Any, Any]:
            parameters, arrays = primals
            own, along = ([None if type(t) is SymbolicZero else t for t in ts] for ts in tangents)
            terms = []
            if any(t is not None for t in own):
                along_own = _filled(own, parameters)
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
        def function(kernel: Any, *arrays: Array) -> Any:
            dynamic, static = eqx.partition(kernel, eqx.is_array)
            parameters, structure = jax.tree.flatten(dynamic)
            return call(
                lambda values: eqx.combine(jax.tree.unflatten(structure, values), static),
                parameters,
                arrays,
            )

        return function

    return decorate


def _filled(tangents: Tangents, primals: Arrays) -> list[Array]:
    zero = jax.custom_derivatives.zero_from_primal
    return [zero(x) if t is None else t for t, x in zip(tangents, primals, strict=True)]


# Compiled, so that the stages of a step and the rules of `linear_map` share one trace of each.
@eqx.filter_jit
def _sum(kernel: Any, x: Array, y: Array, p: Array) -> Array:
    return kernel._sum(x, y, p)


@eqx.filter_jit
def _pull(kernel: Any, x: Array, a: Array, y: Array, p: Array) -> tuple[Array, Array]:
    return kernel._pull(x, a, y, p)


@eqx.filter_jit
def _hessian(kernel: Any, q: Array, p: Array, dq: Array, dp: Array) -> tuple[Array, Array]:
    return jax.jvp(lambda q, p: kernel._pull(q, p, q, p)[::-1], (q, p), (dq, dp))[1]


def _apply_rule(rebuild: Rebuild, parameters: Arrays, arrays: Arrays, along: Tangents) -> Any:
    def forward(fixed: Arrays, tangents: Arrays) -> Arrays:
        plain = functools.partial(_sum, rebuild(fixed[3:]))
        return [jax.jvp(plain, list(fixed[:3]), list(tangents))[1]]

    def backward(fixed: Arrays, cotangents: Arrays) -> Arrays:
        kernel, (x, y, p), (a,) = rebuild(fixed[3:]), fixed[:3], cotangents
        in_p, in_y = _pull(kernel, y, p, x, a)
        return [_pull(kernel, x, a, y, p)[1], in_y, in_p]

    (tangent,) = linear_map(forward, backward, [*arrays, *parameters], _filled(along, arrays))
    return apply(rebuild(parameters), *arrays), tangent


@_differentiated_by(_apply_rule)
def apply(kernel: Any, x: Array, y: Array, p: Array) -> Array:
    """Σ_j Γ(x_i, y_j) p_j."""
    return _sum(kernel, x, y, p)


def _gradient_rule(rebuild: Rebuild, parameters: Arrays, arrays: Arrays, along: Tangents) -> Any:
    def hessian(fixed: Arrays, tangents: Arrays) -> Arrays:
        return _hessian(rebuild(fixed[2:]), *fixed[:2], *tangents)

    # A Hessian is its own transpose.
    tangent = linear_map(hessian, hessian, [*arrays, *parameters], _filled(along, arrays))
    return gradient(rebuild(parameters), *arrays), tuple(tangent)


@_differentiated_by(_gradient_rule)
def gradient(kernel: Any, q: Array, p: Array) -> tuple[Array, Array]:
    """The gradient of ½ Σ_ij p_iᵀ Γ(q_i, q_j) p_j in q and in p."""
    return _pull(kernel, q, p, q, p)[::-1]


def _dot(gradients: Arrays, tangents: Tangents) -> Any:
    pairs = zip(gradients, tangents, strict=True)
    return sum(jnp.sum(g * t) for g, t in pairs if t is not None)


def _energy_rule(rebuild: Rebuild, parameters: Arrays, arrays: Arrays, along: Tangents) -> Any:
    in_q, in_p = gradient(rebuild(parameters), *arrays)
    return jnp.sum(arrays[1] * in_p), 2 * _dot((in_q, in_p), _filled(along, arrays))


@_differentiated_by(_energy_rule)
def energy(kernel: Any, q: Array, p: Array) -> Array:
    """Σ_ij p_iᵀ Γ(q_i, q_j) p_j."""
    return jnp.sum(p * _sum(kernel, q, q, p))


def _pairing_rule(rebuild: Rebuild, parameters: Arrays, arrays: Arrays, along: Tangents) -> Any:
    pull = eqx.filter_checkpoint(_pull)
    kernel, (x, a, y, p) = rebuild(parameters), arrays
    in_a, in_x = pull(kernel, x, a, y, p)
    tangent = _dot((in_x, in_a), _filled(along[:2], arrays[:2]))
    if any(t is not None for t in along[2:]):
        tangent += _dot(pull(kernel, y, p, x, a)[::-1], along[2:])
    return jnp.sum(a * in_a), tangent


@_differentiated_by(_pairing_rule)
def pairing(kernel: Any, x: Array, a: Array, y: Array, p: Array) -> Array:
    """Σ_ij a_iᵀ Γ(x_i, y_j) p_j."""
    return jnp.sum(a * _sum(kernel, x, y, p))
