"""Compile the whole run of a small system as one kernel.

XLA's CPU runtime pays for each operation in a loop, which for a small system is nearly all the
time. A call that is marked as small becomes one native function instead. The mark is experimental,
and XLA fails on a marked call that holds what it cannot compile so. Hence `_kernel_form` vouches
for the code first, and wherever it does not, the run is left as it was. So are its derivatives.
"""

import math
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from ._kernel_form import kernel_form
from ._system import System

_Result = TypeVar("_Result")
_Function = Callable[..., list[Array]]

_FIRST_UNTRIED_JAX = (0, 13)
_MOST_DEVICES = 1
_LANES = (32, 8, 1)  # members of a batch that step together, in vector registers
# A kernel runs on one core, about as fast as XLA's own operations do on two. It shares those among
# the cores once a batch is large.
_CORES_OF_A_KERNEL = 2
_LARGE_BATCH = 4096


def as_one_kernel(run: Callable[[], _Result], system: System) -> _Result:
    """`run()`, for a function that returns a pytree of arrays and may close over traced ones."""
    if not (system.is_users_own and _is_available()):
        return run()
    traced, shapes = jax.make_jaxpr(run, return_shape=True)()

    inputs = [x for x in traced.consts if isinstance(x, jax.core.Tracer)]

    def plain(*inputs: Array) -> list[Array]:
        given = iter(inputs)
        values = [next(given) if isinstance(x, jax.core.Tracer) else x for x in traced.consts]
        return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, values))()

    single = _vouched(plain, inputs)
    outputs = plain(*inputs) if single is None else _fast(inputs, plain=plain, single=single)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _is_available() -> bool:
    """With several devices, XLA may put transfers between them into the call."""
    is_alone = jax.default_backend() == "cpu" and jax.device_count() <= _MOST_DEVICES
    return is_alone and jax.__version_info__ < _FIRST_UNTRIED_JAX


def _vouched(
    function: _Function, inputs: Sequence[Array | jax.ShapeDtypeStruct]
) -> _Function | None:
    """The function, for inputs like these, in a form that can be one kernel; if there is one."""
    form = kernel_form(jax.make_jaxpr(function)(*inputs))
    return None if form is None else jaxpr_as_fun(form)


def _marked(function: _Function, *inputs: Array) -> list[Array]:
    @jax.jit
    def kernel(*inputs: Array) -> list[Array]:
        # XLA aborts if its simplifications leave an input unused. So every result depends on every
        # input, through a condition that never holds and that it does not see through.
        witness = jnp.cos(sum(x.ravel()[0].astype("float32") for x in inputs if x.size))
        outputs = function(*(x if x.size else jnp.zeros(x.shape, x.dtype) for x in inputs))
        return [jnp.where(witness > 2, witness.astype(x.dtype), x) for x in outputs]

    outputs = kernel(*lax.optimization_barrier(inputs))  # constants would be folded in
    return set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")  # type: ignore[return-value]


@eqx.filter_custom_jvp
def _fast(inputs: list[Array], *, plain: _Function, single: _Function) -> list[Array]:
    @custom_vmap
    def one(*inputs: Array) -> list[Array]:
        return _marked(single, *inputs)

    @one.def_vmap
    def batch(size: int, are_batched: list[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        outputs = _ensemble(plain, size, are_batched)(*inputs)
        return outputs, [True] * len(outputs)

    return one(*inputs)


@_fast.def_jvp
def _fast_jvp(
    primals: tuple, tangents: tuple, *, plain: _Function, single: _Function
) -> tuple[list[Array], list[Array | None]]:
    values, changes = eqx.filter_jvp(lambda inputs: plain(*inputs), primals, tangents)
    return _batched_alike(values, primals[0]), changes


@jax.custom_jvp
def _batched_alike(values: list[Array], inputs: list[Array]) -> list[Array]:
    """The values. Under `vmap` each gets a first axis, as JAX needs them to match `_fast`'s."""

    @custom_vmap
    def same(values: list[Array], inputs: list[Array]) -> list[Array]:
        return values

    @same.def_vmap
    def batch(
        size: int, flags: list[list[bool]], values: list[Array], inputs: list[Array]
    ) -> tuple[list[Array], list[bool]]:
        pairs = zip(values, flags[0], strict=True)
        spread = [x if is_batched else lax.broadcast(x, (size,)) for x, is_batched in pairs]
        return same(spread, inputs), [True] * len(spread)

    return same(values, inputs)


@_batched_alike.defjvp
def _batched_alike_jvp(primals: tuple, tangents: tuple) -> tuple[list[Array], list[Array]]:
    return _batched_alike(*primals), tangents[0]


def _ensemble(plain: _Function, size: int, are_batched: list[bool]) -> _Function:
    """`vmap`, in small groups: a member that takes many steps then holds up only its own."""

    def mapped(function: _Function, flags: list[bool], size: int) -> _Function:
        return jax.vmap(function, [0 if flag else None for flag in flags], axis_size=size)

    @custom_vmap
    def members(*inputs: Array) -> list[Array]:
        is_shared = size >= _LARGE_BATCH and (os.cpu_count() or 1) > _CORES_OF_A_KERNEL
        for lanes in (count for count in _LANES if count <= size and not is_shared):
            together = mapped(plain, are_batched, lanes) if lanes > 1 else plain
            lead = (lanes,) if lanes > 1 else ()
            shapes = [
                jax.ShapeDtypeStruct(lead + x.shape[1:], x.dtype) if is_batched else x
                for x, is_batched in zip(inputs, are_batched, strict=True)
            ]
            if (group := _vouched(together, shapes)) is not None:
                return _in_groups(group, lead, size, are_batched, inputs)
        return mapped(plain, are_batched, size)(*inputs)

    @members.def_vmap
    def nested(outer: int, flags: list[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        outputs = mapped(mapped(plain, are_batched, size), flags, outer)(*inputs)
        return outputs, [True] * len(outputs)

    return members


def _in_groups(
    group: _Function,
    lanes: tuple[int, ...],
    size: int,
    are_batched: list[bool],
    inputs: Sequence[Array],
) -> list[Array]:
    """A loop over the groups. Copies of the last member fill the last of them."""
    layout = (math.ceil(size / math.prod(lanes)), *lanes)
    members = jnp.minimum(jnp.arange(math.prod(layout)), size - 1).reshape(layout)

    def each(*inputs: Array) -> list[Array]:
        def one(k: Array) -> list[Array]:
            pairs = zip(inputs, are_batched, strict=True)
            return group(*(x[k] if is_batched else x for x, is_batched in pairs))

        return lax.map(one, jnp.arange(layout[0]))

    pairs = zip(inputs, are_batched, strict=True)
    results = _marked(each, *(x[members] if is_batched else x for x, is_batched in pairs))
    return [x.reshape(members.size, *x.shape[len(layout) :])[:size] for x in results]
