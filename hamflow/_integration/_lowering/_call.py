"""A whole run as one JAX primitive, with derivatives of every order and with batches.

The primitive holds a `_Program`, which is a function f with a way to pull cotangents back through
it. Its derivatives are programs too. Write J for the Jacobian of f at x. Then u ↦ J u and c ↦ Jᵀc
are each other's transposes, and the gradient of cᵀJ u with respect to x is the forward derivative
of Jᵀc along u. So one reverse pass of f, which forward mode can differentiate, gives every order.

Only when the primitive is lowered for a CPU does a program become machine code. Anywhere else, and
wherever that is not possible, XLA compiles the same jaxpr.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import AbstractValue, ShapedArray
from jax.extend.core import (
    ClosedJaxpr,
    Effects,
    JaxprEqn,
    Primitive,
    jaxpr_as_fun,
    primitives,
    unmapped_aval,
)
from jax.interpreters import ad, batching, mlir

from ..._native import loading
from . import _emit, _machine
from ._graph import Block, UnsuitedError, graph_of

_Result = TypeVar("_Result")
_Arrays = Sequence[Array]
_Flags = tuple[bool, ...]

# A single run has vectors along any axis of this length, such as that of the default's stages.
_LANES = 8
# A batch has its members in the lanes instead, in groups. A short run, in scalar instructions, gets
# a wide group, so that the processor has several vectors to work on while it waits for each result.
_GROUP, _WIDE_GROUP = 8, 32
_LONGEST_IN_WIDE_GROUPS = 1500
_LEAST_FOR_GROUPS = 6  # With fewer members, most lanes would be idle.
# A longer run than this is too slow to compile in groups, and fills the processor on its own.
_LONGEST_IN_GROUPS = 20_000


def as_one_call(run: Callable[[], _Result], *, is_small: bool, has_loops: bool = False) -> _Result:
    """Return `run()`, computed by machine code of its own if it `is_small` and can be translated.

    `run` returns a pytree of arrays, and may close over traced arrays. With `has_loops`, it calls
    `recording_loop`, which can be differentiated in both modes only within this call.
    """
    if not (has_loops or (is_small and _machine.is_available())):
        return run()
    traced, shapes = jax.make_jaxpr(run, return_shape=True)()
    # The traced values among the constants become the inputs.
    are_traced = [isinstance(x, jax.core.Tracer) for x in traced.consts]
    inputs, constants = _divided(traced.consts, are_traced)
    variables, fixed = _divided(traced.jaxpr.constvars, are_traced)
    jaxpr = traced.jaxpr.replace(constvars=fixed, invars=variables)
    program = _Run(ClosedJaxpr(jaxpr, constants), is_small)
    if has_loops or program.graph is not None:
        outputs = _bind(program, inputs, (False,) * len(inputs))
    else:  # XLA's own reverse mode is faster, since it need not repeat the run
        outputs = jaxpr_as_fun(traced)()
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


class _Program:
    """A function of arrays that forward mode can differentiate, with its reverse pass."""

    def __init__(self, traced: ClosedJaxpr, is_small: bool) -> None:
        self.traced, self.is_small = traced, is_small
        self.are_real = tuple(jnp.issubdtype(y.dtype, jnp.inexact) for y in traced.out_avals)
        self.derivative = functools.cache(functools.partial(_Derivative, self))
        self.machine_code = functools.cache(self._machine_code)

    def __repr__(self) -> str:
        return type(self).__name__

    def push(self, moving: _Flags, inputs: _Arrays, tangents: _Arrays) -> list[Array]:
        """Return J u for the real outputs, given the tangents u of the `moving` inputs."""
        function = _of_some(jaxpr_as_fun(self.traced), inputs, moving, self.are_real)
        return jax.jvp(function, _divided(inputs, moving)[0], list(tangents))[1]

    def pull(self, moving: _Flags, inputs: _Arrays, cotangents: _Arrays) -> list[Array]:
        """Return Jᵀc for the `moving` inputs, given the cotangents c of the real outputs."""
        raise NotImplementedError

    @functools.cached_property
    def graph(self) -> Block | None:
        """The graph for one member, or None if XLA is to compile this program."""
        if not (self.is_small and _machine.is_available()) or self.traced.effects:
            return None
        try:
            return graph_of(self.traced)
        except UnsuitedError:
            return None

    def width_for(self, size: int) -> int:
        """Return how many members of a batch of this size to compute together."""
        assert self.graph is not None
        length = _emit.instructions(self.graph, lanes=1)
        if size < _LEAST_FOR_GROUPS or length > _LONGEST_IN_GROUPS:
            return 1
        return _WIDE_GROUP if size >= _WIDE_GROUP and length <= _LONGEST_IN_WIDE_GROUPS else _GROUP

    def _machine_code(self, width: int, batched: _Flags) -> int | None:
        """Compile for a group of this many members. Return the code's key, or None if it fails."""
        assert self.graph is not None
        if width == 1:
            return _machine.load(self.graph, _LANES)
        pairs = zip(self.traced.in_avals, batched, strict=True)
        types = [unmapped_aval(width, 0, x) if is_batched else x for x, is_batched in pairs]
        group = jax.make_jaxpr(functools.partial(_in_xla, program=self, batched=batched))(*types)
        try:
            return _machine.load(graph_of(group, width), width)
        except UnsuitedError:
            return None


class _Run(_Program):
    """The function that was given. Its loops may have rules for reverse mode alone."""

    def __init__(self, traced: ClosedJaxpr, is_small: bool) -> None:
        def without_rule(equation: JaxprEqn) -> JaxprEqn:
            if equation.primitive is not primitives.custom_vjp_call_p:
                return equation
            body = {"call_jaxpr": equation.params["call_jaxpr"]}
            return equation.replace(primitive=primitives.closed_call_p, params=body)

        plain = traced.jaxpr.replace(eqns=list(map(without_rule, traced.jaxpr.eqns)))
        super().__init__(ClosedJaxpr(plain, traced.consts), is_small)
        self._with_rules = traced

    def pull(self, moving: _Flags, inputs: _Arrays, cotangents: _Arrays) -> list[Array]:
        function = _of_some(jaxpr_as_fun(self._with_rules), inputs, moving, self.are_real)
        return list(jax.vjp(function, *_divided(inputs, moving)[0])[1](list(cotangents)))


class _Derivative(_Program):
    """The map (x, u) ↦ J u of another program, or if it `is_transposed`, the map (x, c) ↦ Jᵀc."""

    def __init__(self, original: _Program, moving: _Flags, is_transposed: bool) -> None:
        self.original, self.moving, self.is_transposed = original, moving, is_transposed
        count, inputs = len(moving), original.traced.in_avals
        vectors = _divided(inputs, moving)[0]
        if is_transposed:
            vectors = _divided(original.traced.out_avals, original.are_real)[0]
        linear = original.pull if is_transposed else original.push
        traced = jax.make_jaxpr(lambda *x: linear(moving, x[:count], x[count:]))(*inputs, *vectors)
        super().__init__(traced, original.is_small)

    @property
    def transposed(self) -> "_Derivative":
        return self.original.derivative(self.moving, not self.is_transposed)

    def pull(self, moving: _Flags, inputs: _Arrays, cotangents: _Arrays) -> list[Array]:
        count, found = len(self.moving), []
        x, vectors = inputs[:count], inputs[count:]
        if any(moving[:count]):
            u, c = (cotangents, vectors) if self.is_transposed else (vectors, cotangents)
            reverse = self.original.derivative(moving[:count], True)
            found += reverse.push(self.moving + (False,) * len(c), [*x, *c], u)
        if any(moving[count:]):
            pulled = jaxpr_as_fun(self.transposed.traced)(*x, *cotangents)
            found += _divided(pulled, moving[count:])[0]
        return found


def _divided(items: Sequence[_Result], flags: Sequence[bool]) -> tuple[list, list]:
    """Return the items whose flags are set, and the others."""
    others = (not flag for flag in flags)
    return list(itertools.compress(items, flags)), list(itertools.compress(items, others))


def _of_some(
    function: Callable[..., _Arrays], inputs: _Arrays, moving: _Flags, wanted: _Flags
) -> Callable[..., list[Array]]:
    """Return the `wanted` outputs as a function of the `moving` inputs, with the others held."""

    def restricted(*values: Array) -> list[Array]:
        given = iter(values)
        outputs = function(
            *(next(given) if flag else x for x, flag in zip(inputs, moving, strict=True))
        )
        return _divided(outputs, wanted)[0]

    return restricted


# The primitive. If any input is `batched` along its first axis, then so is every output.

_primitive = Primitive("hamflow_run")
_primitive.multiple_results = True


def _bind(program: _Program, inputs: _Arrays, batched: Sequence[bool]) -> list[Array]:
    return _primitive.bind(*inputs, program=program, batched=tuple(batched))


def _size(inputs: Sequence[Array | ShapedArray], batched: _Flags) -> int | None:
    return next((x.shape[0] for x in itertools.compress(inputs, batched)), None)


def _types(
    *inputs: ShapedArray, program: _Program, batched: _Flags
) -> tuple[list[AbstractValue], Effects]:
    size, outputs = _size(inputs, batched), program.traced.out_avals
    return [
        y if size is None else unmapped_aval(size, 0, y) for y in outputs
    ], program.traced.effects


def _in_xla(*inputs: Array, program: _Program, batched: _Flags) -> list[Array]:
    function = jaxpr_as_fun(program.traced)
    if any(batched):
        function = jax.vmap(function, [0 if flag else None for flag in batched])
    return function(*inputs)


def _on_cpu(*inputs: Array, program: _Program, batched: _Flags) -> list[Array]:
    """Call the machine code on each group of members, or else leave the program to XLA."""
    size, key, width = _size(inputs, batched), None, 1
    if program.graph is not None and size != 0:
        width = program.width_for(size or 1)
        key = program.machine_code(width, batched if width > 1 else ())
    if key is None:
        return _in_xla(*inputs, program=program, batched=batched)
    groups = -(-(size or 1) // width)
    leading = () if size is None else (groups * width,)

    def filled(x: Array) -> Array:
        """Fill the last group up with copies of the last member."""
        return jnp.concatenate(
            [x, jnp.broadcast_to(x[-1:], (groups * width - len(x), *x.shape[1:]))]
        )

    types = [jax.ShapeDtypeStruct((*leading, *y.shape), y.dtype) for y in program.traced.out_avals]
    call = jax.ffi.ffi_call(loading.program_target(), types)
    arrays = (filled(x) if flag else x for x, flag in zip(inputs, batched, strict=True))
    outputs = call(_ballast(), *arrays, key=np.int64(key), groups=np.int64(groups))
    return [y if size is None else y[:size] for y in outputs]


def _ballast() -> Array:
    """Return an array that costs a thousand operations, for the call to take and to ignore.

    XLA counts no operations in a call. It runs a program of under a thousand on Python's own
    thread, where Ctrl-C would have to wait until the shot had ended.
    """
    return jax.lax.optimization_barrier(jnp.float32(1)) * jnp.arange(1024, dtype="float32")


def _lower_for_cpu(
    context: mlir.LoweringRuleContext, *inputs: mlir.ir.Value, program: _Program, batched: _Flags
) -> Sequence[mlir.ir.Value]:
    """An exported program must run without this process's machine code, so XLA compiles it."""
    is_exported = context.module_context.lowering_parameters.for_export
    lower = mlir.lower_fun(_in_xla if is_exported else _on_cpu)
    return lower(context, *inputs, program=program, batched=batched)


def _jvp(
    inputs: _Arrays, tangents: _Arrays, *, program: _Program, batched: _Flags
) -> tuple[list[Array], list[Array | ad.Zero]]:
    outputs, moving = (
        _bind(program, inputs, batched),
        tuple(type(u) is not ad.Zero for u in tangents),
    )
    arguments = [*inputs, *_divided(tangents, moving)[0]]
    flags = [*batched, *_divided(batched, moving)[0]]
    changes = iter(_bind(program.derivative(moving, False), arguments, flags))
    pairs = zip(outputs, program.are_real, strict=True)
    return outputs, [
        next(changes) if is_real else ad.Zero(jax.typeof(y).to_tangent_aval())
        for y, is_real in pairs
    ]


def _transpose(
    cotangents: _Arrays, *inputs: Array, program: _Derivative, batched: _Flags
) -> list[Array | None]:
    count, is_batch = len(program.moving), any(batched)
    arguments = [*inputs[:count], *map(ad.instantiate_zeros, cotangents)]
    pulled = _bind(program.transposed, arguments, batched[:count] + (is_batch,) * len(cotangents))
    return [None] * count + [
        None if not ad.is_undefined_primal(x) else c.sum(0) if is_batch and not flag else c
        for x, c, flag in zip(inputs[count:], pulled, batched[count:], strict=True)
    ]


def _batch(
    inputs: _Arrays, axes: Sequence[int | None], *, program: _Program, batched: _Flags
) -> tuple[list[Array], list[int]]:
    """Add an axis to the batch. Nested batches become one, so that they fill the lanes."""
    are_new = tuple(axis is not None for axis in axes)
    inputs = [x if k is None else jnp.moveaxis(x, k, 0) for x, k in zip(inputs, axes, strict=True)]
    if not any(batched):
        outputs = _bind(program, inputs, are_new)
        return outputs, [0] * len(outputs)
    outer = _size(inputs, are_new)
    inner = next(x.shape[new] for x, new, old in zip(inputs, are_new, batched, strict=True) if old)
    assert outer is not None

    def joined(x: Array, is_new: bool, is_old: bool) -> Array:
        if not (is_new or is_old):
            return x
        x = x if is_new else x[None]
        x = x if is_old else x[:, None]
        return jnp.broadcast_to(x, (outer, inner, *x.shape[2:])).reshape(
            outer * inner, *x.shape[2:]
        )

    either = [new or old for new, old in zip(are_new, batched, strict=True)]
    outputs = _bind(program, list(map(joined, inputs, are_new, batched)), either)
    return [y.reshape(outer, inner, *y.shape[1:]) for y in outputs], [0] * len(outputs)


_primitive.def_impl(_in_xla)
_primitive.def_effectful_abstract_eval(_types)
mlir.register_lowering(_primitive, _lower_for_cpu, platform="cpu")
mlir.register_lowering(_primitive, mlir.lower_fun(_in_xla))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
