"""Compile the whole run of a small system as one kernel.

XLA's CPU runtime pays an overhead for each operation in a loop, which for a small system is nearly
all the time. A call that is marked as small becomes one native function instead. The mark is
experimental, and XLA fails on a marked call that holds an operation which it cannot compile so.
Hence `kernel_form` checks the code first. Code that fails the check runs unmarked, and so do all
derivatives.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from ..._base.resources import usable_cores
from .._systems import System
from . import _cores
from ._kernel_form import kernel_form
from ._lanes import with_members_last

_Result = TypeVar("_Result")
_Function = Callable[..., list[Array]]

_FIRST_UNTRIED_JAX = (0, 13)  # Run scripts/random_systems.py on a newer JAX before raising this.
_MOST_DEVICES = 1  # With several devices, XLA may put transfers between them into the marked call.
# The numbers of batch members to step together in vector registers. The largest that passes
# `kernel_form` is taken.
_LANES = (32, 8, 1)
# A smaller batch stays on one core, since starting the threads takes about 1 ms.
_LEAST_FOR_THREADS = 64
# Members differ in their numbers of steps, so several shares even out the load.
_SHARES_OF_A_CORE = 4


def as_one_kernel(run: Callable[[], _Result], system: System) -> _Result:
    """Return `run()`, compiled as one kernel if the system is the user's own and small enough.

    `run` returns a pytree of arrays, and may close over traced arrays.
    """
    if not (system.is_users_own and _is_available()):
        return run()
    traced, shapes = jax.make_jaxpr(run, return_shape=True)()

    inputs = [x for x in traced.consts if isinstance(x, jax.core.Tracer)]

    def plain(*inputs: Array) -> list[Array]:
        given = iter(inputs)
        values = [next(given) if isinstance(x, jax.core.Tracer) else x for x in traced.consts]
        return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, values))()

    if (form := kernel_form(jax.make_jaxpr(plain)(*inputs))) is None:
        outputs = plain(*inputs)
    else:
        outputs = _call_kernel(inputs, plain=plain, single=jaxpr_as_fun(form))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _is_available() -> bool:
    is_alone = jax.default_backend() == "cpu" and jax.device_count() <= _MOST_DEVICES
    return is_alone and jax.__version_info__ < _FIRST_UNTRIED_JAX


def _marked(function: _Function, *inputs: Array) -> list[Array]:
    """Call the function with the mark that makes XLA compile it as one kernel."""

    @jax.jit
    def kernel(*inputs: Array) -> list[Array]:
        # XLA aborts if its simplifications leave an input unused. So every result depends on every
        # input, through a condition that never holds and that it does not see through.
        dummy = jnp.cos(sum(x.ravel()[0].astype("float32") for x in inputs if x.size))
        outputs = function(*(x if x.size else jnp.zeros(x.shape, x.dtype) for x in inputs))
        return [jnp.where(dummy > 2, dummy.astype(x.dtype), x) for x in outputs]

    outputs = kernel(*lax.optimization_barrier(inputs))  # constants would be folded in
    return set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")  # type: ignore[return-value]


@eqx.filter_custom_jvp
def _call_kernel(inputs: list[Array], *, plain: _Function, single: _Function) -> list[Array]:
    """Run the marked code `single`. Derivatives and batches start from the unmarked `plain`."""

    @custom_vmap
    def one(*inputs: Array) -> list[Array]:
        return _marked(single, *inputs)

    @one.def_vmap
    def batch(size: int, are_batched: list[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        outputs = _ensemble(plain, size, are_batched)(*inputs)
        return outputs, [True] * len(outputs)

    return one(*inputs)


@_call_kernel.def_jvp
def _call_kernel_jvp(
    primals: tuple, tangents: tuple, *, plain: _Function, single: _Function
) -> tuple[list[Array], list[Array | None]]:
    values, changes = eqx.filter_jvp(lambda inputs: plain(*inputs), primals, tangents)
    return _batched_alike(values, primals[0]), changes


@jax.custom_jvp
def _batched_alike(values: list[Array], inputs: list[Array]) -> list[Array]:
    """Return the values, batched under `vmap` whenever any input is.

    Every result of `_call_kernel` is batched so, and JAX requires its JVP rule to match.
    """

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


def _ensemble(plain: _Function, size: int, are_batched: Sequence[bool]) -> _Function:
    """Return `vmap(plain)` run in small groups, so that a slow member holds up only its group."""

    def mapped(size: int) -> _Function:
        if (
            size == 1
        ):  # `vmap` would turn the update of a slice into a scatter, which XLA cannot take
            return functools.partial(_cores.in_turn, plain, are_batched)
        return jax.vmap(plain, [0 if flag else None for flag in are_batched], axis_size=size)

    @custom_vmap
    def members(*inputs: Array) -> list[Array]:
        for lanes in (count for count in _LANES if count <= size):
            shapes = [
                jax.ShapeDtypeStruct((lanes, *x.shape[1:]), x.dtype) if is_batched else x
                for x, is_batched in zip(inputs, are_batched, strict=True)
            ]
            if (group := kernel_form(jax.make_jaxpr(mapped(lanes))(*shapes))) is not None:
                return _in_groups(with_members_last(group), lanes, size, are_batched, inputs)
        return mapped(size)(*inputs)

    @members.def_vmap
    def nested(outer: int, flags: list[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        def flat(x: Array, has_outer: bool, has_inner: bool) -> Array:
            if not (has_outer or has_inner):
                return x
            x = x if has_outer else x[None]
            x = x if has_inner else x[:, None]
            return jnp.broadcast_to(x, (outer, size, *x.shape[2:])).reshape(total, *x.shape[2:])

        total, either = outer * size, list(map(operator.or_, flags, are_batched))
        outputs = _ensemble(plain, total, either)(*map(flat, inputs, flags, are_batched))
        return [x.reshape(outer, size, *x.shape[1:]) for x in outputs], [True] * len(outputs)

    return members


def _in_groups(
    group: _Function, lanes: int, size: int, are_batched: Sequence[bool], inputs: Sequence[Array]
) -> list[Array]:
    """Run a batch of `size` members in groups of `lanes`, on all the cores if it is large.

    A share is the run of groups that one thread takes at a time. Copies of the last member fill up
    the last share.
    """
    groups, cores = math.ceil(size / lanes), usable_cores()
    is_shared = size >= _LEAST_FOR_THREADS and cores > 1
    length = math.ceil(groups / (_SHARES_OF_A_CORE * cores)) if is_shared else groups
    layout = (math.ceil(groups / length), length, lanes)[0 if is_shared else 1 :]
    members = jnp.minimum(jnp.arange(math.prod(layout)), size - 1).reshape(layout)

    def share(*inputs: Array) -> list[Array]:
        return _marked(functools.partial(_cores.in_turn, group, are_batched), *inputs)

    pairs = zip(inputs, are_batched, strict=True)
    inputs = [x[members] if is_batched else x for x, is_batched in pairs]
    results = _cores.on_all_cores(share, are_batched, *inputs) if is_shared else share(*inputs)
    return [x.reshape(members.size, *x.shape[len(layout) :])[:size] for x in results]
