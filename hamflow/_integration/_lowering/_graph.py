"""Flatten a jaxpr into a graph that has only a few kinds of operation.

Calls are inlined, equal work is done once, work that is the same in each round of a loop is moved
out of it, and results that nothing needs are dropped. These operations remain:

- the elementwise functions of `_functions.py`, under the names of JAX's primitives;
- "view", "reshape" and "assemble", which move entries by rules that are known in advance;
- "gather" and "scatter", which move them by indices;
- "reduce" and "dot";
- "iota", and "empty" for memory that is written before it is read;
- "while" and "cond", which hold blocks of further operations.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from ..._base import jaxprs
from ._code import TYPES
from ._functions import ELEMENTWISE, PARAMETERS

# XLA is the faster beyond these sizes, where it has several threads and tuned products of matrices.
_MOST_SUMMED = 2**17  # entries of an array that is reduced
_LONGEST_SHORT_SUM = 16  # terms of a sum in a product that counts as elementwise work
_LARGEST_MATRIX = 2048  # entries of a factor in any other product

_IDENTITIES = frozenset(
    """copy name nonbatchable nondifferentiable_backward optimization_barrier pvary
    reshard sharding_constraint stop_gradient""".split()  # noqa: SIM905
)
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}
_SCANS = {"cumsum": lax.add, "cumprod": lax.mul, "cummax": lax.max, "cummin": lax.min}


class UnsuitedError(Exception):
    """The jaxpr has an operation that is not translated, or that XLA computes faster."""


@dataclasses.dataclass(eq=False)
class Value:
    """An array in the graph.

    Attributes:
        shape: Its shape.
        dtype: The type of its entries.
        block: The block that computes it.
        needs: The values from which it is computed.
        array: Its entries, if it is one of the jaxpr's constants.
        is_constant: Whether it is computed from constants alone.
        is_empty: Whether its entries are left undefined.
        is_buffer: Whether it is updated at places that are known only at run time.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    block: "Block"
    needs: list["Value"] = dataclasses.field(default_factory=list)
    array: np.ndarray | None = None
    is_constant: bool = False
    is_empty: bool = False
    is_buffer: bool = False


@dataclasses.dataclass(eq=False)
class Node:
    """An operation. A "while" has the blocks of its test and its body, a "cond" one per branch."""

    name: str
    inputs: list[Value]
    outputs: list[Value]
    options: Any = None
    blocks: Sequence["Block"] = ()

    def uses(self) -> Iterator[Value]:
        """Yield the inputs, and every value that the blocks read."""
        yield from self.inputs
        for block in self.blocks:
            yield from block.outputs
            for node in block.nodes:
                yield from node.uses()


@dataclasses.dataclass(eq=False)
class Block:
    """A sequence of operations, which may also read the values of the blocks around it."""

    depth: int
    inputs: list[Value] = dataclasses.field(default_factory=list)
    nodes: list[Node] = dataclasses.field(default_factory=list)
    outputs: list[Value] = dataclasses.field(default_factory=list)

    def all_nodes(self) -> Iterator[Node]:
        """Yield the nodes of this block and of the blocks within it."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.all_nodes()


class Axis(NamedTuple):
    """The index `start + step·i` into one array, where i runs along the `axis` of another."""

    axis: int | None
    start: int = 0
    step: int = 1


class Windows(NamedTuple):
    """How a "gather" or a "scatter" places an array of windows within its operand.

    Attributes:
        axes: For each axis of the operand, the axis of the windows that runs along it, or None.
        sizes: The size of one window along each axis of the operand.
        moved: The operand's axes along which the indices give a window's start.
        counted: The axes of the windows that are also the leading axes of the indices.
        clips: Whether a window that sticks out is moved inside. If not, it is left out.
        other: The value that a gather gives for such a window, or how a scatter combines entries.
    """

    axes: tuple[int | None, ...]
    sizes: tuple[int, ...]
    moved: tuple[int, ...]
    counted: tuple[int, ...]
    clips: bool
    other: Any


def graph_of(traced: ClosedJaxpr, members: int = 1) -> Block:
    """Return the graph of a function, which may compute a batch of `members` at once.

    Raises:
        UnsuitedError: If the function is better left to XLA.
    """
    builder = _Builder(members)
    top = builder.block_of(lambda inputs: builder.inline(traced, inputs), traced.in_avals)
    needed, waiting = set(), list(top.outputs)
    while waiting:
        if (value := waiting.pop()) not in needed:
            needed.add(value)
            waiting += value.needs
    _prune(top, needed)
    return top


def _prune(block: Block, needed: set[Value]) -> None:
    """Drop the nodes, and the states of loops, that lead to no needed value."""
    block.nodes = [node for node in block.nodes if not needed.isdisjoint(node.outputs)]
    for node in block.nodes:
        kept = [k for k, value in enumerate(node.outputs) if value in needed]
        if node.name == "while":
            test, body = node.blocks
            for values in node.inputs, node.outputs, test.inputs, body.inputs, body.outputs:
                values[:] = [values[k] for k in kept]
        elif node.name == "cond":
            for values in node.outputs, *(branch.outputs for branch in node.blocks):
                values[:] = [values[k] for k in kept]
            taken = [k for k, value in enumerate(node.inputs[1:]) if value in needed]
            node.inputs[1:] = [node.inputs[1 + k] for k in taken]
            for branch in node.blocks:
                branch.inputs = [branch.inputs[k] for k in taken]
        for inner in node.blocks:
            _prune(inner, needed)


_Values = list[Value]
_Typed = Value | jax.core.ShapedArray | jax.ShapeDtypeStruct | np.ndarray


class _Builder:
    """Adds the equations of jaxprs to a graph."""

    def __init__(self, members: int) -> None:
        self._members = members
        self._open: list[Block] = []
        self._known: dict[Hashable, Value] = {}
        self._roots: dict[Value, tuple[Value, int]] = {}  # the values that are √x to a power

    def inline(self, function: ClosedJaxpr | Jaxpr, inputs: Sequence[Value]) -> _Values:
        return jaxprs.evaluate(function, inputs, self._apply, self._constant)

    def block_of(self, body: Callable[[_Values], _Values], types: Sequence[_Typed]) -> Block:
        block = Block(len(self._open))
        block.inputs = [_value(each, block) for each in types]
        self._open.append(block)
        block.outputs = list(body(block.inputs))
        return self._open.pop()

    def _constant(self, array: np.ndarray) -> Value:
        if not isinstance(array, np.ndarray):
            raise UnsuitedError("a random key")
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._known:
            self._known[key] = _value(array, self._open[0], array=array, is_constant=True)
        return self._known[key]

    def _add(self, name: str, inputs: _Values, result: _Typed, options: Hashable = None) -> Value:
        """Add an operation to the outermost block that has all its inputs, unless it is there."""
        if 0 in result.shape:
            return self._constant(np.zeros(result.shape, result.dtype))
        key = name, result.shape, result.dtype, options, *inputs
        if key not in self._known:
            block = self._open[max((value.block.depth for value in inputs), default=0)]
            output = _value(result, block, needs=inputs)
            output.is_constant = all(value.is_constant for value in inputs)
            output.is_buffer = name == "scatter" and not inputs[1].is_constant
            block.nodes.append(Node(name, inputs, [output], options))
            self._known[key] = output
        return self._known[key]

    def _empty(self, result: _Typed) -> Value:
        output = _value(result, self._open[-1], is_empty=True)
        self._open[-1].nodes.append(Node("empty", [], [output]))
        return output

    def _view(self, x: Value, shape: Sequence[int], axes: Sequence[Axis]) -> Value:
        if tuple(shape) == x.shape and all(each == Axis(k) for k, each in enumerate(axes)):
            return x
        result = jax.ShapeDtypeStruct(shape, x.dtype)
        return self._empty(result) if x.is_empty else self._add("view", [x], result, tuple(axes))

    def _call(self, function: Callable[..., Array], *inputs: Value, **options: Hashable) -> Value:
        """Add an operation that JAX can express by simpler ones."""
        types = tuple(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs)
        return self.inline(_traced(function, types, **options), inputs)[0]

    def _apply(self, equation: JaxprEqn, inputs: _Values) -> _Values:
        name, options = equation.primitive.name, equation.params
        results = [jaxprs.type_of(variable) for variable in equation.outvars]
        if (function := jaxprs.called(equation)) is not None:
            return self.inline(function, inputs)
        if name in _IDENTITIES:
            return inputs
        if name == "while":
            return self._while(inputs, **options)
        if name == "scan":
            return self._scan(equation, inputs, results)
        if name == "cond":
            return self._cond(inputs, results, options["branches"])
        if name == "custom_linear_solve":
            lengths = options["const_lengths"]
            solver = inputs[lengths.matvec + lengths.vecmat :][: lengths.solve]
            return self.inline(options["jaxprs"].solve, solver + inputs[sum(lengths) :])
        if name in ("split", "unstack"):
            return self._parts(inputs[0], results, options["axis"])
        if len(results) != 1:
            raise UnsuitedError(name)
        moved = self._move(name, inputs, results[0], options)
        return [moved or self._compute(name, inputs, results[0], options)]

    def _compute(self, name: str, inputs: _Values, result: _Typed, options: dict) -> Value:
        if name == "convert_element_type" and inputs[0].dtype == result.dtype:
            return inputs[0]
        if name == "bitcast_convert_type" and inputs[0].shape != result.shape:
            raise UnsuitedError("a cast to a type of another size")
        if name in ELEMENTWISE:
            # A primitive may take a scalar or an axis of length 1 for a whole array.
            spread = [self._broadcast(x, result.shape, range(len(x.shape))) for x in inputs]
            return self._elementwise(name, spread, result, options)
        if name.removeprefix("reduce_") in _REDUCTIONS:
            if math.prod(inputs[0].shape) > _MOST_SUMMED * self._members:
                raise UnsuitedError("a long sum")
            how = _REDUCTIONS[name.removeprefix("reduce_")], tuple(options["axes"])
            return self._add("reduce", inputs, result, how) if options["axes"] else inputs[0]
        match name:
            case "dot_general":
                axes = tuple(tuple(map(tuple, pair)) for pair in options["dimension_numbers"])
                length = math.prod(inputs[0].shape[axis] for axis in axes[0][0])
                size = max(math.prod(x.shape) for x in inputs) / self._members
                if size > (_LARGEST_MATRIX if length > _LONGEST_SHORT_SUM else _MOST_SUMMED):
                    raise UnsuitedError("a large product of matrices")
                return self._add("dot", inputs, result, axes)
            case "iota":
                return self._add("iota", [], result, options["dimension"])
            case "empty":
                return self._empty(result)
            case "argmax" | "argmin":
                (axis,), dtype, sign = options["axes"], result.dtype, name.removeprefix("arg")
                return self._call(_first_extreme, *inputs, axis=axis, dtype=dtype, sign=sign)
            case "lt_to" | "le_to":  # by which `searchsorted` and `interp` look up a table
                return self._call(_precedes, *inputs, or_equals=name == "le_to")
            case "unvmap_any" | "unvmap_all" | "unvmap_max":  # as they are outside any batch
                return self._call(getattr(jnp, name.removeprefix("unvmap_")), *inputs)
            case "platform_index":  # by which `jnp.diagonal` and others choose their code
                fit = [each is None or "cpu" in each for each in options["platforms"]]
                return self._constant(np.array(fit.index(True), result.dtype))
            case "select_if_vmap":
                return inputs[1]
            case _ if name in _SCANS:
                axis, reverse = options["axis"], options["reverse"]
                return self._call(_cumulative, *inputs, name=name, axis=axis, reverse=reverse)
        raise UnsuitedError(name)

    def _elementwise(self, name: str, inputs: _Values, result: _Typed, options: dict) -> Value:
        """Add the operation, but divide by a square root through its inverse, as XLA does.

        The gradient of 1/√x has a root and two divisions, which are most of the time of gravity.
        """
        root, power = self._roots.get(inputs[-1], (None, 0))
        power *= {"div": -1, "integer_pow": options.get("y", 0)}.get(name, 0)
        if root is not None and power < 0:
            inverse = self._add("integer_pow", [self._add("rsqrt", [root], root)], root, -power)
            return self._add("mul", [inputs[0], inverse], result) if name == "div" else inverse
        value = self._add(name, inputs, result, options.get(PARAMETERS.get(name)))
        if name == "sqrt":
            self._roots[value] = inputs[0], 1
        elif root is not None and power:
            self._roots[value] = root, power
        return value

    def _move(self, name: str, inputs: _Values, result: _Typed, options: dict) -> Value | None:
        """Add an operation that only moves entries, or return None if it is of another kind."""
        if not inputs:
            return None
        x, shape, rank = inputs[0], result.shape, len(inputs[0].shape)
        match name:
            case "broadcast_in_dim":
                return self._broadcast(x, shape, options["broadcast_dimensions"])
            case "transpose":
                order = list(options["permutation"])
                return self._view(x, shape, [Axis(order.index(k)) for k in range(rank)])
            case "slice":
                starts, steps = options["start_indices"], options["strides"] or [1] * rank
                return self._view(x, shape, list(map(Axis, range(rank), starts, steps)))
            case "rev":
                axes = [Axis(k) for k in range(rank)]
                for k in options["dimensions"]:
                    axes[k] = Axis(k, shape[k] - 1, -1)
                return self._view(x, shape, axes)
            case "reshape" | "squeeze" if name == "squeeze" or options["dimensions"] is None:
                if [n for n in x.shape if n != 1] != [n for n in shape if n != 1]:
                    return self._add("reshape", [x], result)
                long = (k for k, n in enumerate(shape) if n != 1)
                return self._view(x, shape, [Axis(None if n == 1 else next(long)) for n in x.shape])
            case "concatenate":
                along = options["dimension"]
                starts = np.cumsum([0, *(part.shape[along] for part in inputs[:-1])]).tolist()
                places = [tuple(Axis(k, n * (k == along)) for k in range(rank)) for n in starts]
                return self._add("assemble", inputs, result, tuple(places))
            case "stack":
                along = options["axis"]
                axes = [Axis(k) for k in range(rank)]
                places = [(*axes[:along], Axis(None, n), *axes[along:]) for n in range(len(inputs))]
                return self._add("assemble", inputs, result, tuple(places))
            case "pad":
                return self._pad(x, inputs[1], result, options["padding_config"])
            case "tile":
                return self._call(_tiled, x, repeats=tuple(options["reps"]))
            case "dynamic_slice" | "dynamic_update_slice":
                return self._slice_at(inputs, result, is_update="update" in name)
            case "gather" | "scatter" | "scatter-add" | "scatter_add":
                windows = _windows(name, inputs, result, options)
                if 0 in x.shape:
                    return self._constant(np.zeros(shape, result.dtype))
                return self._add(name[:7], inputs, result, windows)
        return None

    def _broadcast(self, x: Value, shape: Sequence[int], kept: Sequence[int]) -> Value:
        pairs = zip(kept, x.shape, strict=True)
        return self._view(x, shape, [Axis(k if n == shape[k] else None) for k, n in pairs])

    def _parts(self, x: Value, results: Sequence[_Typed], along: int) -> _Values:
        """Cut x along an axis, which the parts may or may not keep."""
        parts, start = [], 0
        for result in results:
            keeps_axis = len(result.shape) == len(x.shape)
            axes = [Axis(k) for k in range(len(result.shape))]
            axes[along : along + keeps_axis] = [Axis(along if keeps_axis else None, start)]
            parts.append(self._view(x, result.shape, axes))
            start += result.shape[along] if keeps_axis else 1
        return parts

    def _pad(self, x: Value, fill: Value, result: _Typed, widths: Sequence[Sequence[int]]) -> Value:
        shape, kept, places = [], [], []
        for k, (low, _, between) in enumerate(widths):
            # A negative width cuts entries off.
            targets = low + (between + 1) * np.arange(x.shape[k])
            inside = np.flatnonzero((targets >= 0) & (targets < result.shape[k]))
            first = int(inside[0]) if len(inside) else 0
            shape.append(len(inside))
            kept.append(Axis(k, first))
            places.append(Axis(k, low + (between + 1) * first, between + 1))
        parts = [self._broadcast(fill, result.shape, ()), self._view(x, shape, kept)]
        whole = tuple(Axis(k) for k in range(len(shape)))
        return self._add("assemble", parts, result, (whole, tuple(places)))

    def _slice_at(self, inputs: _Values, result: _Typed, *, is_update: bool) -> Value:
        """Add a dynamic slice as a gather of one window, or its update as a scatter."""
        x, window, starts = inputs[0], inputs[1 : 1 + is_update], inputs[1 + is_update :]
        sizes, axes = (window[0] if is_update else result).shape, tuple(range(len(x.shape)))
        moved = tuple(k for k in axes if sizes[k] != x.shape[k])
        if not moved or 0 in sizes:
            return window[0] if is_update and not moved else self._cut(x, result)
        column = jax.ShapeDtypeStruct((len(moved),), starts[0].dtype)
        places = tuple((Axis(None, n),) for n in range(len(moved)))
        indices = self._add("assemble", [starts[k] for k in moved], column, places)
        windows = Windows(axes, sizes, moved, (), True, None)
        return self._add(
            "scatter" if is_update else "gather", [x, indices, *window], result, windows
        )

    def _cut(self, x: Value, result: _Typed) -> Value:
        return self._view(x, result.shape, [Axis(k) for k in range(len(x.shape))])

    def _loop(
        self, test: Callable[[_Values], _Values], body: Callable[[_Values], _Values], first: _Values
    ) -> _Values:
        blocks = self.block_of(test, first), self.block_of(body, first)
        outputs = []
        for k, (start, following) in enumerate(zip(first, blocks[1].outputs, strict=True)):
            needs = [start, following, *blocks[0].outputs]
            last = _value(start, self._open[-1], needs=needs, is_buffer=following.is_buffer)
            for block in blocks:
                block.inputs[k].needs.append(last)
            outputs.append(last)
        self._open[-1].nodes.append(Node("while", list(first), list(outputs), blocks=blocks))
        return outputs

    def _while(
        self,
        inputs: _Values,
        *,
        cond_jaxpr: ClosedJaxpr,
        body_jaxpr: ClosedJaxpr,
        cond_nconsts: int,
        body_nconsts: int,
    ) -> _Values:
        """Add a loop. If each member of a batch has its own test, the finished ones stand still."""
        count = cond_nconsts + body_nconsts

        def goes_on(state: _Values) -> Value:
            return self.inline(cond_jaxpr, inputs[:cond_nconsts] + state)[0]

        def body(state: _Values) -> _Values:
            following = self.inline(body_jaxpr, inputs[cond_nconsts:count] + state)
            if not cond_jaxpr.out_avals[0].shape:
                return following
            moves = goes_on(state)
            return [
                self._compute("select_n", [moves, old, new], old, {})
                for old, new in zip(state, following, strict=True)
            ]

        return self._loop(lambda state: [self._call(jnp.any, goes_on(state))], body, inputs[count:])

    def _scan(self, equation: JaxprEqn, inputs: _Values, results: Sequence[_Typed]) -> _Values:
        options = equation.params
        function, length = options["jaxpr"], options["length"]
        shared, carried = jaxprs.scan_counts(equation)
        whole = shared + carried
        fixed, first, rows = inputs[:shared], inputs[shared:whole], inputs[whole:]
        stacks = [self._empty(result) for result in results[carried:]]
        if length == 0:
            return first + stacks
        zero, end = (self._constant(np.array(n, np.int32)) for n in (0, length))

        def body(state: _Values) -> _Values:
            done, carry, stacks = state[0], state[1 : 1 + carried], state[1 + carried :]
            following = self._call(_one_more, done)
            k = self._call(lax.sub, end, following) if options["reverse"] else done
            found = self.inline(function, fixed + carry + [self._call(_row, x, k) for x in rows])
            pairs = zip(stacks, found[carried:], strict=True)
            return [following, *found[:carried], *(self._call(_with_row, *x, k) for x in pairs)]

        def test(state: _Values) -> _Values:
            return [self._call(lax.lt, state[0], end)]

        return self._loop(test, body, [zero, *first, *stacks])[1:]

    def _cond(
        self, inputs: _Values, results: Sequence[_Typed], branches: Sequence[ClosedJaxpr]
    ) -> _Values:
        if inputs[0].array is not None:
            return self.inline(branches[inputs[0].array.item()], inputs[1:])
        if any(branch.effects for branch in branches):
            raise UnsuitedError("a side effect")
        blocks = [self.block_of(functools.partial(self.inline, f), inputs[1:]) for f in branches]
        for block in blocks:
            for inner, outer in zip(block.inputs, inputs[1:], strict=True):
                inner.needs.append(outer)
        outputs = [
            _value(result, self._open[-1], needs=[inputs[0], *(each.outputs[k] for each in blocks)])
            for k, result in enumerate(results)
        ]
        self._open[-1].nodes.append(Node("cond", list(inputs), list(outputs), blocks=blocks))
        return outputs


def _value(like: _Typed, block: Block, **facts: Any) -> Value:
    if like.dtype not in TYPES:
        raise UnsuitedError(f"the type {like.dtype}")
    return Value(tuple(like.shape), np.dtype(like.dtype), block, **facts)


def _windows(name: str, inputs: _Values, result: _Typed, options: dict) -> Windows:
    """Translate the dimension numbers of a gather or a scatter, which mirror each other."""
    inner, dropped, moved, shared, shared_in_indices = options["dimension_numbers"]
    shape = (result if name == "gather" else inputs[2]).shape
    counted = tuple(k for k in range(len(shape)) if k not in inner)
    batches, within = dict(zip(shared, shared_in_indices, strict=True)), iter(inner)
    axes = tuple(
        counted[batches[k]] if k in batches else None if k in dropped else next(within)
        for k in range(len(inputs[0].shape))
    )
    sizes = tuple(shape[axis] if axis is not None and axis in inner else 1 for axis in axes)
    modes, other = lax.GatherScatterMode, None if name == "scatter" else "add"
    clips = options["mode"] == modes.CLIP
    if name == "gather":
        clips, other = options["mode"] != modes.FILL_OR_DROP, options["fill_value"]
    elif name == "scatter" and options["update_jaxpr"] and options["update_jaxpr"].eqns:
        raise UnsuitedError("a scatter that applies a function")
    return Windows(axes, sizes, tuple(moved), counted, clips, other)


@functools.lru_cache(maxsize=1024)
def _traced(
    function: Callable[..., Array], types: Sequence[jax.ShapeDtypeStruct], **options: Hashable
) -> ClosedJaxpr:
    with jax.enable_x64(True):  # so that no type is narrowed, whatever the caller's setting
        return jax.make_jaxpr(functools.partial(function, **options))(*types)


def _one_more(count: Array) -> Array:
    return count + 1


def _row(stack: Array, k: Array) -> Array:
    return lax.dynamic_index_in_dim(stack, k, keepdims=False, allow_negative_indices=False)


def _with_row(stack: Array, row: Array, k: Array) -> Array:
    return lax.dynamic_update_index_in_dim(stack, row, k, 0, allow_negative_indices=False)


def _first_extreme(x: Array, *, axis: int, dtype: np.dtype, sign: str) -> Array:
    is_extreme = (x == getattr(jnp, sign)(x, axis, keepdims=True)) | (x != x)
    places = lax.broadcasted_iota(dtype, x.shape, axis)
    return jnp.min(jnp.where(is_extreme, places, x.shape[axis]), axis)


def _precedes(x: Array, y: Array, *, or_equals: bool) -> Array:
    """Compare in the total order of IEEE 754, which also ranks −0 and NaN."""

    def rank(x: Array) -> Array:
        if x.dtype.kind != "f":
            return x
        bits = lax.bitcast_convert_type(x, f"i{x.dtype.itemsize}")
        return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)

    return (lax.le if or_equals else lax.lt)(rank(x), rank(y))


def _cumulative(x: Array, *, name: str, axis: int, reverse: bool) -> Array:
    return lax.associative_scan(_SCANS[name], x, reverse, axis)


def _tiled(x: Array, *, repeats: tuple[int, ...]) -> Array:
    for axis, count in enumerate(repeats):
        x = jnp.concatenate([x] * count, axis)
    return x
