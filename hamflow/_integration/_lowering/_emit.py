"""Write a graph out as the text of one LLVM function.

The function is `run(arrays, scratch)`. `arrays` points to the addresses of the inputs and then of
the outputs, and `scratch` to memory for the large arrays in between.

No access can leave its array. Loops have their bounds from the shapes, and the only indices that
come from data, those of a gather or a scatter, are clamped by `_window` before they are used.
"""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ._arrays import (
    ORIGIN,
    AnyArray,
    Formula,
    Index,
    Memory,
    Position,
    Registers,
    Span,
    Stored,
    for_each,
    rows_in,
    tilings,
    whole,
)
from ._code import Code, Terms, Variable
from ._functions import ELEMENTWISE, fold, maximum, minimum, total
from ._graph import Axis, Block, Node, Value, Windows

# Arrays of up to so many rows are kept in registers. The first limit is taken with which the code
# has no more than `_MOST_INSTRUCTIONS`, since LLVM takes about a second for 15,000.
_ROW_LIMITS = 256, 64, 16, 4
_MOST_INSTRUCTIONS = 30_000
_INSTRUCTIONS_OF_A_LOOP = 20
_POLYNOMIALS = frozenset({"sin", "cos", "exp", "expm1", "tanh", "logistic", "log", "log1p"})
_LONGEST_WRITTEN_SUM = 16  # terms, for a sum within a loop
_LEAST_ROWS_FOR_LOADS = 6
_LONGEST_FORMULA = 32  # operations, so that Python's stack stays shallow

_Read = Callable[[Index], Terms]


class Function(NamedTuple):
    """The text of an LLVM module, with the bytes of scratch memory and of each array it takes."""

    text: str
    scratch_bytes: int
    array_bytes: list[int]


def instructions(graph: Block, lanes: int, limit: int = _ROW_LIMITS[0]) -> int:
    """Estimate the length of the code, if arrays of up to `limit` rows are in registers."""
    count = 0
    for node in graph.all_nodes():
        if node.name in ("view", "reshape", "assemble", "empty"):
            continue
        each = 25 if node.name in _POLYNOMIALS else 1
        if node.name == "dot":
            each = 3 * math.prod(node.inputs[0].shape[axis] for axis in node.options[0][0])
        for value in {"reduce": node.inputs, "scatter": node.inputs[2:]}.get(
            node.name, node.outputs
        ):
            rows = rows_in(value.shape, lanes)
            count += each * rows if rows <= limit else each + _INSTRUCTIONS_OF_A_LOOP
    return count


def emit(graph: Block, lanes: int, has_avx512: bool) -> Function:
    """Return the function that computes the graph, with vectors along axes of length `lanes`."""
    fitting = (n for n in _ROW_LIMITS if instructions(graph, lanes, n) <= _MOST_INSTRUCTIONS)
    emitter = _Emitter(Code(lanes, has_avx512), next(fitting, _ROW_LIMITS[-1]))
    code, arrays = emitter.code, []
    for k, value in enumerate([*graph.inputs, *graph.outputs]):
        code.write(
            f"%at{k} = getelementptr ptr, ptr %arrays, i64 {k}\n%a{k} = load ptr, ptr %at{k}"
        )
        arrays.append(Memory(code, f"%a{k}", value.shape, value.dtype, range(len(value.shape))))
    inputs, outputs = arrays[: len(graph.inputs)], arrays[len(graph.inputs) :]
    results = emitter.run(graph, list(map(emitter.at_hand, inputs)))
    for output, result in zip(outputs, results, strict=True):
        emitter.copy(result, output)
    text = code.text("@run(ptr noalias %arrays, ptr noalias align 64 %scratch)")
    sizes = [math.prod(x.shape) * x.dtype.itemsize for x in arrays]
    return Function(text, emitter.scratch_bytes, sizes)


class _Emitter:
    """Writes the code for each node, and keeps track of where the values are."""

    def __init__(self, code: Code, limit: int) -> None:
        self.code, self.scratch_bytes, self._limit = code, 0, limit
        self._arrays: dict[Value, AnyArray] = {}  # the values that are still to be used
        self._ending: set[Value] = set()  # those that the present node uses once, and last
        self._tables: dict[bytes, str] = {}

    def run(self, block: Block, inputs: Sequence[AnyArray]) -> list[AnyArray]:
        """Write the block's nodes, and return its outputs."""
        uses = [collections.Counter(node.uses()) for node in block.nodes]
        users = collections.Counter(block.outputs)
        for node, used in zip(block.nodes, uses, strict=True):
            # A use within a loop counts twice, so that no formula is computed in each round.
            users.update(dict.fromkeys(used, 2 if node.blocks else 1))
        last = {value: k for k, used in enumerate(uses) for value in used if value.block is block}
        last |= dict.fromkeys(block.outputs, len(uses))
        self._arrays.update(zip(block.inputs, inputs, strict=True))
        for k, (node, used) in enumerate(zip(block.nodes, uses, strict=True)):
            ending = [value for value in used if last.get(value) == k]
            self._ending = {value for value in ending if used[value] == 1}
            for value, array in zip(node.outputs, self._node(node), strict=True):
                self._arrays[value] = self._settled(array) if users[value] > 1 else array
            for value in ending:
                self._arrays.pop(value, None)
        outputs = list(map(self._array, block.outputs))
        for value in [*block.inputs, *block.outputs]:
            if value.block is block:
                self._arrays.pop(value, None)
        return outputs

    # Places

    def _is_small(self, shape: Sequence[int]) -> bool:
        return rows_in(shape, self.code.lanes) <= self._limit

    def _array(self, value: Value) -> AnyArray:
        if value.array is None:
            return self._arrays[value]
        if self._is_small(value.shape):
            return Registers(self.code.constant(value.array, value.dtype))
        return self._table(value.array)

    def _table(self, array: np.ndarray) -> Memory:
        """Return a constant array in the program's own memory."""
        order = self._order(array.shape)
        data = array.transpose(order).tobytes()
        if data not in self._tables:
            self._tables[data] = name = f"@table{len(self._tables)}"
            text = "\\" + data.hex("\\") if data else ""
            self.code.declare(f'{name} = private constant [{len(data)} x i8] c"{text}", align 64')
        return Memory(self.code, self._tables[data], array.shape, array.dtype, order)

    def _order(self, shape: Sequence[int]) -> list[int]:
        """Return a layout in which the lanes of a vector lie side by side."""
        along = shape.index(self.code.lanes) if self.code.lanes in shape else None
        return sorted(range(len(shape)), key=lambda axis: axis == along)

    def _scratch(self, like: Value | AnyArray, order: Sequence[int] | None = None) -> Memory:
        name = f"%s{self.scratch_bytes}"
        self.code.write(f"{name} = getelementptr i8, ptr %scratch, i64 {self.scratch_bytes}")
        self.scratch_bytes += 64 * (math.prod(like.shape) * like.dtype.itemsize // 64 + 1)
        order = self._order(like.shape) if order is None else order
        return Memory(self.code, name, like.shape, like.dtype, order, is_scratch=True)

    def _new(self, like: Value) -> Stored:
        if self._is_small(like.shape):
            return Registers(self.code.constant(np.zeros(like.shape), like.dtype))
        return self._scratch(like)

    def _over(self, shape: Sequence[int], body: Callable[[Index], None], *, at_once: bool) -> None:
        """Write `body` for all the entries of an array, either at once or in loops over tiles."""
        if 0 in shape:
            return
        if at_once:
            return body(whole(shape))
        for spans in tilings(shape, self.code.lanes):
            for_each(self.code, spans, body)

    def copy(
        self, source: AnyArray, target: Stored, places: Sequence[Axis] | None = None
    ) -> Stored:
        """Write the source into the target, or into the part of it that `places` describe."""

        def move(index: Index) -> None:
            target.write(index if places is None else _along(places, index), source.read(index))

        at_once = isinstance(source, Registers) or self._is_small(source.shape)
        self._over(source.shape, move, at_once=at_once)
        return target

    def _terms(self, array: AnyArray) -> Terms:
        """Return all the entries of a small array."""
        if isinstance(array, Registers):
            return array.terms
        if 0 in array.shape:
            return self.code.constant(np.zeros(array.shape), array.dtype)
        return _spread(array.read(whole(array.shape)), array.shape)

    def at_hand(self, array: AnyArray) -> AnyArray:
        """Return the array in registers, if it is small."""
        return Registers(self._terms(array)) if self._is_small(array.shape) else array

    def _addressable(self, array: AnyArray) -> Memory | Formula:
        """Return the array in a form that can be read at positions found at run time."""
        if not isinstance(array, Registers):
            return array
        terms, handles = array.terms, array.terms.handles
        if handles.size and (handles == handles.flat[0]).all():
            one = terms.moved(handles.flat[0])
            return Formula(lambda index: one, array.shape, array.dtype, array.buffers, 0)
        if (known := terms.known()) is not None:
            return self._table(known)
        if array not in self.code.known:
            self.code.known[array] = self.copy(array, self._scratch(array))
        return self.code.known[array]

    def _settled(self, array: AnyArray) -> AnyArray:
        """Return the array in a form that computes nothing when it is read."""
        is_costly = isinstance(array, Formula) and array.cost
        return self.copy(array, self._scratch(array)) if is_costly else array

    def _writable(self, value: Value, ending: set[Value]) -> Memory:
        """Return the value in memory that may be overwritten: its own, if nothing else reads it."""
        array = self._array(value)
        if isinstance(array, Memory) and array.is_scratch and value in ending:
            others = (each for other, each in self._arrays.items() if other is not value)
            if not any(array.pointer in each.buffers for each in others):
                return array
        memory = self._scratch(value)
        if not value.is_empty:
            self.copy(array, memory)
        return memory

    # Operations

    def _node(self, node: Node) -> Sequence[AnyArray]:
        if node.name == "while":
            return self._while(node)
        if node.name == "cond":
            return self._cond(node)
        [result], inputs = node.outputs, list(map(self._array, node.inputs))
        match node.name:
            case "empty":
                return [self._new(result)]
            case "iota":
                return [self._formula(result, [], lambda at: at[node.options].terms(self.code))]
            case "view":
                return [self._view(result, inputs[0], node.options)]
            case "reshape":
                return [self._reshape(result, inputs[0])]
            case "assemble":
                target = self._new(result)
                for part, places in zip(inputs, node.options, strict=True):
                    if isinstance(target, Registers) and 0 not in part.shape:
                        part = Registers(self._terms(part))
                    self.copy(part, target, places)
                return [target]
            case "gather":
                return [self._gather(node, *inputs)]
            case "scatter":
                return [self._scatter(node, *inputs)]
            case "reduce":
                return [self._reduce(result, inputs[0], *node.options)]
            case "dot":
                return [self._dot(result, inputs, *node.options)]
        function, parameters = ELEMENTWISE[node.name], [node.options] * (node.options is not None)

        def compute(index: Index, *arrays: AnyArray) -> Terms:
            entries = {array: array.read(index) for array in dict.fromkeys(arrays)}
            return function(*(entries[array] for array in arrays), *parameters)

        if self._is_small(result.shape):
            found = function(*map(self._terms, inputs), *parameters)
            return [Registers(_spread(found.astype(result.dtype), result.shape))]
        return [self._formula(result, inputs, compute, cost=1)]

    def _formula(
        self,
        result: Value,
        inputs: Sequence[AnyArray],
        compute: Callable[..., Terms],
        cost: int = 0,
    ) -> AnyArray:
        """Return the array whose entries are `compute(index, *inputs)`."""
        if not self._is_small(result.shape):
            inputs = list(map(self._addressable, inputs))

        def read(index: Index) -> Terms:
            return compute(index, *inputs).astype(result.dtype)

        cost += sum(array.cost for array in set(inputs) if isinstance(array, Formula))
        buffers = frozenset[object]().union(*(array.buffers for array in inputs))
        formula = self.at_hand(Formula(read, result.shape, result.dtype, buffers, cost))
        return self._settled(formula) if cost > _LONGEST_FORMULA else formula

    def _view(self, result: Value, x: AnyArray, axes: Sequence[Axis]) -> AnyArray:
        if math.prod(result.shape) > math.prod(x.shape):  # each entry is read several times
            x = self._settled(x)
        return self._formula(result, [x], lambda index, x: x.read(_along(axes, index)))

    def _reshape(self, result: Value, x: AnyArray) -> AnyArray:
        if isinstance(x, Registers) and self._is_small(result.shape):
            return Registers(x.terms.moved(x.terms.handles.reshape(result.shape)))
        # The lanes stay side by side if the axes on either side of them are reshaped apart.
        old, new, lanes = x.shape, result.shape, self.code.lanes
        orders: tuple[Sequence[int], Sequence[int]] = range(len(old)), range(len(new))
        before = [math.prod(each[: each.index(lanes)]) for each in (old, new) if lanes in each]
        if len(before) == 2 and before[0] == before[1]:
            orders = self._order(old), self._order(new)
        if not (isinstance(x, Memory) and list(x.order) == list(orders[0])):
            x = self.copy(x, self._scratch(x, orders[0]))
        assert isinstance(x, Memory)
        return self.at_hand(Memory(self.code, x.pointer, new, x.dtype, orders[1], x.is_scratch))

    def _window(
        self, windows: Windows, shape: Sequence[int], indices: AnyArray, index: Index
    ) -> tuple[list[Position], Terms]:
        """Return where these entries of the windows lie in the operand, and if they fit there."""
        places = [ORIGIN if axis is None else index[axis] for axis in windows.axes]
        fits = self.code.constant(True, bool)
        for k, axis in enumerate(windows.moved):
            which = [*(index[each] for each in windows.counted), ORIGIN.scaled(1, k)]
            start = indices.read(which).astype("i8")
            last = start.like(shape[axis] - windows.sizes[axis])
            inside = minimum(maximum(start, start.like(0)), last)
            places[axis] = places[axis].plus(Position.of(inside))
            if not windows.clips:
                fits = inside.equals(start) if k == 0 else fits & inside.equals(start)
        return places, fits

    def _gather(self, node: Node, x: AnyArray, indices: AnyArray) -> AnyArray:
        [result], windows = node.outputs, node.options
        target, x = self._new(result), self._settled(x)
        if isinstance(target, Memory):
            indices = self._addressable(indices)
        if not _is_known(indices):
            x = self._addressable(x)

        def move(index: Index) -> None:
            places, fits = self._window(windows, x.shape, indices, index)
            entries = x.read(places)
            target.write(index, entries if windows.clips else fits.select(entries, windows.other))

        self._over(result.shape, move, at_once=isinstance(target, Registers))
        return target

    def _scatter(self, node: Node, x: AnyArray, indices: AnyArray, updates: AnyArray) -> AnyArray:
        windows, is_small = node.options, self._is_small(updates.shape)
        target: Stored
        if is_small and self._is_small(x.shape) and _is_known(indices):
            target = Registers(self._terms(x).moved(self._terms(x).handles.copy()))
        else:
            target = self._writable(node.inputs[0], self._ending)

        def update(index: Index) -> None:
            places, fits = self._window(windows, x.shape, indices, index)
            entries = updates.read(index)
            if windows.other == "add" or not windows.clips:
                present = target.read(places)
                entries = fits.select(present + entries if windows.other else entries, present)
            target.write(places, entries)

        # Different windows may overlap, so they are taken in turn.
        singly = [axis for axis in windows.counted if axis not in windows.axes]
        if 0 in updates.shape:
            return target
        if is_small:
            spans = [
                Span(0, *((n, 1) if k in singly else (1, n))) for k, n in enumerate(updates.shape)
            ]
            for_each(self.code, spans, update, written_out=True)
            return target
        indices, updates = self._addressable(indices), self._addressable(updates)
        for spans in tilings(updates.shape, self.code.lanes, singly):
            for_each(self.code, spans, update)
        return target

    def _reduce(self, result: Value, x: AnyArray, name: str, axes: Sequence[int]) -> AnyArray:
        if self._is_small(x.shape) and 0 not in x.shape:
            found = fold(ELEMENTWISE[name], self._terms(x), axes)
            return self.at_hand(Registers(found.moved(found.handles.reshape(result.shape))))
        x, kept = self._addressable(x), [axis for axis in range(len(x.shape)) if axis not in axes]
        order = np.argsort([*kept, *axes])

        def term(index: Index) -> Terms:
            return x.read([index[axis] for axis in order])

        return self._sum(result, [x.shape[axis] for axis in axes], term, name)

    def _dot(
        self,
        result: Value,
        factors: Sequence[AnyArray],
        summed: Sequence[Sequence[int]],
        shared: Sequence[Sequence[int]],
    ) -> AnyArray:
        """Multiply as `lax.dot_general` does. The result has the shared axes, and then the rest."""
        lengths = [factors[0].shape[axis] for axis in summed[0]]
        sources, free = [], iter(range(len(shared[0]), len(result.shape)))
        for x, inner, batch in zip(factors, summed, shared, strict=True):
            known = {axis: len(result.shape) + k for k, axis in enumerate(inner)}
            known |= {axis: k for k, axis in enumerate(batch)}
            sources.append([known[k] if k in known else next(free) for k in range(len(x.shape))])
        is_small = all(self._is_small(x.shape) for x in (result, *factors)) and 0 not in lengths
        factors = [self._settled(x if is_small else self._addressable(x)) for x in factors]
        spreads = self.code.lanes in result.shape and self.code.lanes in lengths
        if spreads and rows_in(result.shape, self.code.lanes) >= _LEAST_ROWS_FOR_LOADS:
            # Each entry of a vector is spread over all the lanes. A load does that for nothing,
            # but later than a shuffle, which matters unless there is other work to do meanwhile.
            factors = [x if _is_known(x) else self._addressable(x) for x in factors]

        def term(index: Index) -> Terms:
            pairs = zip(factors, sources, strict=True)
            a, b = (x.read([index[k] for k in axes]).astype(result.dtype) for x, axes in pairs)
            return a * b

        if not is_small:
            return self._sum(result, lengths, term, "add")
        return Registers(self._short_sum(whole(result.shape), result.shape, lengths, term, "add"))

    def _short_sum(
        self, index: Index, tile: Sequence[int], lengths: Sequence[int], term: _Read, name: str
    ) -> Terms:
        """Combine `term(index + more)` over further axes of these lengths, without a loop."""
        combine, lanes = ELEMENTWISE[name], self.code.lanes
        if lanes in tile or lanes not in lengths:
            places = ([ORIGIN.scaled(1, k) for k in each] for each in np.ndindex(*lengths))
            return _spread(total(combine, [term([*index, *more]) for more in places]), tile)
        terms = term([*_widened(index, len(lengths)), *whole(lengths)])
        shape = (*tile, *lengths)
        found = fold(combine, _spread(terms, shape), range(len(tile), len(shape)))
        return found.moved(found.handles.reshape(tile))

    def _sum(self, result: Value, lengths: Sequence[int], term: _Read, name: str) -> AnyArray:
        """Combine `term` over further axes of these lengths, in loops over the result's tiles."""
        code, combine, target = self.code, ELEMENTWISE[name], self._scratch(result)
        neutral = code.constant(_neutral(name, result.dtype), result.dtype)

        def long_sum(index: Index, tile: Sequence[int], spans: Sequence[Span]) -> Terms:
            shape = (*tile, *(span.width for span in spans))
            partial, outer = Variable.holding(_spread(neutral, shape)), _widened(index, len(spans))
            for_each(
                code, spans, lambda at: partial.set(combine(partial.get(), term([*outer, *at])))
            )
            found = fold(combine, partial.get(), range(len(tile), len(shape)))
            return found.moved(found.handles.reshape(tile))

        def compute(tile: Sequence[int], index: Index) -> None:
            if 0 in lengths:
                found = _spread(neutral, tile)
            elif math.prod(lengths) <= _LONGEST_WRITTEN_SUM:
                found = self._short_sum(index, tile, lengths, term, name)
            else:
                kinds = tilings(lengths, None if code.lanes in tile else code.lanes)
                found = total(combine, [long_sum(index, tile, spans) for spans in kinds])
            target.write(index, found)

        # If the terms have lanes that the result lacks, the vectors lie along the sum.
        lanes = None if code.lanes in lengths and code.lanes not in result.shape else code.lanes
        for spans in tilings(result.shape, lanes):
            for_each(code, spans, functools.partial(compute, [span.width for span in spans]))
        return self.at_hand(target)

    # Control flow

    def _needs_memory(self, value: Value) -> bool:
        return value.is_buffer or not self._is_small(value.shape)

    def _load(self, homes: Sequence[Memory | Variable]) -> list[AnyArray]:
        return [home if isinstance(home, Memory) else Registers(home.get()) for home in homes]

    def _assign(self, homes: Sequence[Memory | Variable], arrays: Sequence[AnyArray]) -> None:
        """Give each home its array, all at once, although the arrays may read the homes."""
        changed = {
            home.pointer
            for home, array in zip(homes, arrays, strict=True)
            if isinstance(home, Memory) and array is not home
        }
        moves = []
        for home, array in zip(homes, arrays, strict=True):
            if isinstance(home, Variable):
                home.set(self._terms(array))
            elif array is not home:
                is_safe = changed.isdisjoint(array.buffers)
                moves.append((array if is_safe else self.copy(array, self._scratch(array)), home))
        for array, home in moves:
            self.copy(array, home)

    def _while(self, node: Node) -> list[AnyArray]:
        (test, body), ending = node.blocks, self._ending
        homes = [
            self._writable(first, ending)
            if self._needs_memory(last)
            else Variable.holding(self._terms(self._array(first)))
            for first, last in zip(node.inputs, node.outputs, strict=True)
        ]
        for first in ending.intersection(node.inputs):  # its memory may now be the loop's
            self._arrays.pop(first, None)
        state: list[AnyArray] = []

        def goes_on() -> Terms:
            state.extend(self._load(homes))
            # The test may not overwrite the state, which the body reads after it.
            self._arrays.update(zip(node.outputs, state, strict=True))
            [flag] = self.run(test, state)
            for last in node.outputs:
                del self._arrays[last]
            return self._terms(flag)

        with self.code.loop(goes_on):
            self._assign(homes, self.run(body, state))
        return state

    def _cond(self, node: Node) -> list[AnyArray]:
        which, *operands = map(self._array, node.inputs)
        chosen = self._terms(which)
        homes: list[Memory | Variable] = []
        for value in node.outputs:
            if self._needs_memory(value):
                homes.append(self._scratch(value))
            else:
                homes.append(
                    Variable.holding(self.code.constant(np.zeros(value.shape), value.dtype))
                )
        for k, branch in enumerate(node.blocks):
            with self.code.when(chosen.equals(k)):
                self._assign(homes, self.run(branch, operands))
        return self._load(homes)


def _along(axes: Sequence[Axis], index: Index) -> list[Position]:
    return [(ORIGIN if k is None else index[k]).scaled(step, start) for k, start, step in axes]


def _widened(index: Index, count: int) -> list[Position]:
    """Add axes after the index's own, for it to broadcast with the index of `count` more."""
    more = (..., *[None] * count)
    return [Position(fixed[more], moving and moving[more]) for fixed, moving in index]


def _spread(terms: Terms, shape: Sequence[int]) -> Terms:
    return terms if terms.shape == shape else terms.moved(np.broadcast_to(terms.handles, shape))


def _is_known(array: AnyArray) -> bool:
    return isinstance(array, Registers) and bool((array.terms.handles < 0).all())


def _neutral(name: str, dtype: np.dtype) -> float:
    """Return the number that changes nothing when it is combined by this function."""
    if name not in ("max", "min") or dtype.kind == "b":
        return {"mul": 1, "and": -1, "min": 1}.get(name, 0)
    if dtype.kind == "f":
        return -np.inf if name == "max" else np.inf
    return np.iinfo(dtype).min if name == "max" else np.iinfo(dtype).max
