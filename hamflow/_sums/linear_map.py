"""A linear map whose transpose is given by hand.

JAX transposes a tiled sum into products with transposed tiles, which are several times slower
than the sum itself. `jax.custom_vjp` would avoid that but forbids forward mode. A `custom_jvp`
whose tangent is this primitive has both modes, to any order.
"""

from collections.abc import Callable, Sequence
from typing import TypedDict, TypeVar, Unpack

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import AbstractValue
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Map = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]
Result = TypeVar("Result")


class _Parameters(TypedDict):
    forward: Map
    backward: Map
    split: int  # how many of the arguments are fixed


_primitive = Primitive("hamflow_linear_map")
_primitive.multiple_results = True


def linear_map(
    forward: Map, backward: Map, fixed: Sequence[Array], vectors: Sequence[Array]
) -> list[Array]:
    """`forward(fixed, vectors)`, linear in `vectors`, whose transpose is `backward(fixed, ·)`.

    Both functions take and return sequences of arrays. Neither may close over a traced value: pass
    any such value in `fixed`, in which the result can be differentiated too.
    """
    return _primitive.bind(*fixed, *vectors, forward=forward, backward=backward, split=len(fixed))


def _run(*args: Array, forward: Map, backward: Map, split: int) -> list[Array]:
    return list(forward(args[:split], args[split:]))


def _shapes(*avals: AbstractValue, **params: Unpack[_Parameters]) -> list[AbstractValue]:
    return jax.make_jaxpr(lambda *args: _run(*args, **params))(*avals).out_avals


def is_zero(tangent: object) -> bool:
    """Whether JAX knows that a tangent is zero, in the rule of a primitive or of a `custom_jvp`."""
    return isinstance(tangent, ad.Zero | SymbolicZero)


def jvp_of_moving(
    function: Callable[..., Result], args: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Result, Result]:
    """`jax.jvp`, which spends nothing on the arguments whose tangents are known to be zero."""
    moving = [i for i, tangent in enumerate(tangents) if not is_zero(tangent)]

    def at(*values: Array) -> Result:
        moved = dict(zip(moving, values, strict=True))
        return function(*(moved.get(i, arg) for i, arg in enumerate(args)))

    return jax.jvp(at, [args[i] for i in moving], [tangents[i] for i in moving])


def _jvp(
    args: Sequence[Array], tangents: Sequence[Array], **params: Unpack[_Parameters]
) -> tuple[list[Array], list[Array]]:
    split = params["split"]
    fixed, vectors = args[:split], args[split:]
    terms = []
    if not all(map(is_zero, tangents[split:])):
        along = map(ad.instantiate_zeros, tangents[split:])
        terms.append(_primitive.bind(*fixed, *along, **params))
    if not all(map(is_zero, tangents[:split])):
        moved = jvp_of_moving(lambda *at: _run(*at, *vectors, **params), fixed, tangents[:split])
        terms.append(moved[1])
    return _primitive.bind(*args, **params), jax.tree.map(lambda *t: sum(t[1:], t[0]), *terms)


def _transpose(
    cotangents: Sequence[Array], *args: Array, forward: Map, backward: Map, split: int
) -> list[Array | None]:
    cotangents = [ad.instantiate_zeros(c) for c in cotangents]
    pulled = linear_map(backward, forward, args[:split], cotangents)
    wanted = [ad.is_undefined_primal(arg) for arg in args[split:]]
    return [None] * split + [v if w else None for v, w in zip(pulled, wanted, strict=True)]


def _batch(
    args: Sequence[Array], axes: Sequence[int | None], *, forward: Map, backward: Map, split: int
) -> tuple[list[Array], list[int]]:
    pairs = list(zip(args, axes, strict=True))
    size = next(arg.shape[axis] for arg, axis in pairs if axis is not None)
    vectors = [
        jnp.broadcast_to(v, (size, *v.shape)) if axis is None else jnp.moveaxis(v, axis, 0)
        for v, axis in pairs[split:]
    ]

    def batched(function: Map) -> Map:
        return lambda fixed, v: jax.vmap(function, (tuple(axes[:split]), 0))(tuple(fixed), v)

    results = linear_map(batched(forward), batched(backward), args[:split], vectors)
    return results, [0] * len(results)


_primitive.def_impl(_run)
_primitive.def_abstract_eval(_shapes)
mlir.register_lowering(_primitive, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
