"""One call of the C++ as a JAX primitive.

XLA computes the same thing wherever the C++ cannot: on other devices, in an exported program, and
where the C++ is missing. Its tiles also give the derivatives of the call itself, which only second
and higher derivatives of a shot need.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._native import loading
from ._dense_lattice import DenseLattice
from ._interface import Family, PairSums, RadialFormula
from ._radial_tiles import RadialTiles
from .linear_map import jvp_of_moving


class Ends(enum.IntEnum):
    """Which ends of each pair receive sums, by the C++'s numbers."""

    TARGETS = 0
    SAME = 1  # the targets are the sources
    BOTH = 2


class Operation(NamedTuple):
    """What a call computes.

    Its arrays are those of the targets and then, unless the ends are the same, of the sources. A
    side has points and weights, and then the tangents of those if there are any. Without a force,
    the targets have no weights. The results are v and any g, for each side that receives them.
    """

    ends: Ends
    force: bool
    tangent: bool

    def weighted(self) -> list[bool]:
        """For each array, whether it holds weights, or else points."""
        targets = [False, True] if self.force else [False]
        sources = [] if self.ends == Ends.SAME else [False, True]
        copies = 2 if self.tangent else 1
        return targets * copies + sources * copies

    def first_source(self) -> int:
        """The place of the sources' points among the arrays."""
        if self.ends == Ends.SAME:
            return 0
        return (2 if self.force else 1) * (2 if self.tangent else 1)


class Handler(NamedTuple):
    """Which function of the C++ to call, and the kernel that it sums.

    Without an `instruction_set`, XLA computes the call even on a CPU. If the call `pays_in_xla`,
    XLA takes a lattice's sum on a lattice too, and otherwise over all pairs.
    """

    name: str
    instruction_set: str | None
    attributes: tuple[tuple[str, int | float], ...]
    profile: Callable[[Array], Array]
    family: Family
    pays_in_xla: bool


_primitive = Primitive("hamflow_native_sum")
_primitive.multiple_results = True


def call(handler: Handler, operation: Operation, parameters: Array, *arrays: Array) -> list[Array]:
    """The results, for matrices of one type. `parameters` is the handler's own array."""
    return _primitive.bind(parameters, *arrays, handler=handler, operation=operation)


def _shapes(*avals: ShapedArray, handler: Handler, operation: Operation) -> list[ShapedArray]:
    """Axes before the last two are a batch, along which arrays of length 1 are repeated."""
    batch = jnp.broadcast_shapes(*(aval.shape[:-2] for aval in avals))
    x, y, p = avals[1], *avals[1 + operation.first_source() :][:2]
    widths = [p.shape[-1], x.shape[-1]] if operation.force else [p.shape[-1]]
    return [
        side.update(shape=(*batch, side.shape[-2], width), weak_type=False)
        for side in ([x, y] if operation.ends == Ends.BOTH else [x])
        for width in widths
    ]


def _in_cpp(*arrays: Array, handler: Handler, operation: Operation) -> Sequence[Array]:
    """The call as it is compiled for a CPU."""
    shapes = _shapes(*map(jax.typeof, arrays), handler=handler, operation=operation)
    return jax.ffi.ffi_call(
        loading.target(handler.name, str(handler.instruction_set)),
        [jax.ShapeDtypeStruct(shape.shape, shape.dtype) for shape in shapes],
    )(
        *arrays,
        **dict(handler.attributes),
        ends=int(operation.ends),
        force=operation.force,
        tangent=operation.tangent,
    )


def _in_tiles(*arrays: Array, handler: Handler, operation: Operation) -> Sequence[Array]:
    """The same results by exact sums, even where the handler is the lattice."""
    return _in_xla(*arrays, handler=handler._replace(pays_in_xla=False), operation=operation)


def _in_xla(*arrays: Array, handler: Handler, operation: Operation) -> Sequence[Array]:
    """The same results by XLA."""
    if arrays[0].ndim > 2:
        (length,) = jnp.broadcast_shapes(*(array.shape[:1] for array in arrays))
        whole = [jnp.broadcast_to(array, (length, *array.shape[1:])) for array in arrays]
        member = functools.partial(_in_xla, handler=handler, operation=operation)
        if handler.pays_in_xla:  # `vmap` would take all the ways between which a lattice chooses
            return jax.lax.map(lambda each: member(*each), whole)
        return jax.vmap(member)(*whole)
    parameters, *rest = arrays
    terms = parameters if handler.name == "pairs" and len(parameters) else None
    way: PairSums = RadialTiles(RadialFormula(handler.profile, handler.family, terms))
    if handler.pays_in_xla:
        design = dict(handler.attributes)
        way = DenseLattice(parameters[0], way, int(design["order"]), design["nodes_per_width"])

    def sums(*values: Array) -> Sequence[Array]:
        if operation.ends == Ends.SAME:
            return way.field(*values)
        if operation.ends == Ends.BOTH:
            return way.at_both_ends(*values)
        return way.velocity_and_force(*values) if operation.force else [way.velocity(*values)]

    if not operation.tangent:
        return list(sums(*rest))
    sides = rest[: operation.first_source()], rest[operation.first_source() :]
    values = [array for side in sides for array in side[: len(side) // 2]]
    tangents = [array for side in sides for array in side[len(side) // 2 :]]
    return list(jax.jvp(sums, values, tangents)[1])


def _lower_for_cpu(
    context: mlir.LoweringRuleContext,
    *arrays: mlir.ir.Value,
    handler: Handler,
    operation: Operation,
) -> Sequence[mlir.ir.Value]:
    """An exported program must run where hamflow's C++ is not installed."""
    is_exported = context.module_context.lowering_parameters.for_export
    lower = mlir.lower_fun(_in_xla if is_exported or handler.instruction_set is None else _in_cpp)
    return lower(context, *arrays, handler=handler, operation=operation)


def _jvp(
    arrays: Sequence[Array], tangents: Sequence[Array], *, handler: Handler, operation: Operation
) -> tuple[Sequence[Array], Sequence[Array]]:
    in_tiles = functools.partial(_in_tiles, handler=handler, operation=operation)
    return call(handler, operation, *arrays), jvp_of_moving(in_tiles, arrays, tangents)[1]


def _batch(
    arrays: Sequence[Array], axes: Sequence[int | None], *, handler: Handler, operation: Operation
) -> tuple[Sequence[Array], list[int]]:
    pairs = zip(arrays, axes, strict=True)
    leading = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    results = call(handler, operation, *leading)
    return results, [0] * len(results)


_primitive.def_impl(jax.jit(_primitive.bind, static_argnames=("handler", "operation")))
_primitive.def_abstract_eval(_shapes)
mlir.register_lowering(_primitive, _lower_for_cpu, platform="cpu")
mlir.register_lowering(_primitive, mlir.lower_fun(_in_xla))
ad.primitive_jvps[_primitive] = _jvp
batching.primitive_batchers[_primitive] = _batch
