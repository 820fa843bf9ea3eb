"""Where an array lives, and how code goes over its entries.

A small array is in `Registers`, and code is written out for each of its rows. A large one is in
`Memory`, and code loops over its tiles. A `Formula` is a large array that is computed where it is
read, so that a chain of operations takes one loop. All three are read by the same kind of `Index`,
so each operation is written once for arrays of any size.
"""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ._code import TYPES, Code, Row, Terms, Variable, type_name

_MOST_ROWS_IN_A_TILE = 4  # Short axes, such as that of x, y and z, are written out up to this.


class Position(NamedTuple):
    """Integers along one axis: a part that is known in advance, plus a part found at run time."""

    fixed: np.ndarray
    moving: Terms | None = None

    @classmethod
    def of(cls, terms: Terms) -> "Position":
        known = terms.known()
        return cls(np.zeros((), int), terms) if known is None else cls(known)

    def plus(self, other: "Position") -> "Position":
        if self.moving is None or other.moving is None:
            return Position(self.fixed + other.fixed, self.moving or other.moving)
        return Position(self.fixed + other.fixed, self.moving + other.moving)

    def scaled(self, step: int, start: int = 0) -> "Position":
        return Position(start + step * self.fixed, self.moving and self.moving * step)

    def terms(self, code: Code) -> Terms:
        fixed = code.constant(self.fixed, "i8")
        return fixed if self.moving is None else self.moving + fixed


ORIGIN = Position(np.zeros((), int))

Index: TypeAlias = Sequence[Position]
"""A position for each axis. The positions broadcast together, as in NumPy's advanced indexing."""


@dataclasses.dataclass(eq=False)
class Registers:
    """An array that is read and written only at positions that are known in advance."""

    terms: Terms
    buffers = frozenset[object]()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.terms.shape

    @property
    def dtype(self) -> np.dtype:
        return self.terms.dtype

    def read(self, index: Index) -> Terms:
        return self.terms[self._places(index)]

    def write(self, index: Index, terms: Terms) -> None:
        *places, handles = np.broadcast_arrays(*self._places(index), terms.handles)
        self.terms.handles[tuple(places)] = handles if places else handles.item()

    @staticmethod
    def _places(index: Index) -> tuple[np.ndarray, ...]:
        assert all(position.moving is None for position in index)
        return tuple(position.fixed for position in index)


@dataclasses.dataclass(eq=False)
class Memory:
    """An array at an address. A boolean takes a byte there, as in XLA.

    Attributes:
        code: The code that reads and writes it.
        pointer: The name of the address.
        shape: Its shape.
        dtype: The type of its entries.
        order: Its axes, from the slowest in memory to the fastest.
        is_scratch: Whether the code owns the memory, and so may overwrite it.
    """

    code: Code
    pointer: str
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Sequence[int]
    is_scratch: bool = False

    @property
    def buffers(self) -> frozenset[object]:
        return frozenset([self.pointer])

    def read(self, index: Index) -> Terms:
        loaded: dict[tuple[str, int], Row] = {}

        def load(address: str, row: Row) -> Row:
            if (key := (address, len(row))) not in loaded:
                kind, size = type_name(self._stored, len(row)), self._stored.itemsize
                loaded[key] = self.code.assign(
                    f"load {kind}, ptr {address}, align {size}", len(row)
                )
            return loaded[key]

        handles = self._visit(index, np.zeros((), int), load)
        return Terms(self.code, handles, self._stored).astype(self.dtype)

    def write(self, index: Index, terms: Terms) -> None:
        def store(address: str, row: Row) -> Row:
            kind, text = type_name(self._stored, len(row)), self.code.operand(row, self._stored)
            self.code.write(f"store {kind} {text}, ptr {address}, align {self._stored.itemsize}")
            return row

        self._visit(index, terms.astype(self._stored).handles, store)

    @property
    def _stored(self) -> np.dtype:
        return np.dtype("u1") if self.dtype.kind == "b" else self.dtype

    def _visit(
        self, index: Index, handles: np.ndarray, access: Callable[[str, Row], Row]
    ) -> np.ndarray:
        """Call `access(address, row)` on each contiguous row, and on each other entry."""
        offset, stride = ORIGIN, 1
        for axis in reversed(self.order):
            offset, stride = offset.plus(index[axis].scaled(stride)), stride * self.shape[axis]
        moving = offset.moving or self.code.constant(0, "i8")

        def address(base: int, fixed: int) -> str:
            pointer = self.pointer
            for step in self.code.operand((base,), moving.dtype), str(fixed):
                if step != "0":
                    line = f"getelementptr {TYPES[self._stored]}, ptr {pointer}, i64 {step}"
                    pointer = self.code.operand(self.code.once(line), moving.dtype)
            return pointer

        def visit(bases: Row, fixed: Row, row: Row) -> Row:
            if len(set(bases)) == 1 and fixed == tuple(range(fixed[0], fixed[0] + len(row))):
                return access(address(bases[0], fixed[0]), row)
            each = zip(bases, fixed, row, strict=True)
            return tuple(access(address(base, n), (handle,))[0] for base, n, handle in each)

        arrays = np.broadcast_arrays(moving.handles, offset.fixed, handles)
        return self.code.by_rows(visit, *arrays, axis=self.code.lane_axis(arrays[1], arrays[2]))


@dataclasses.dataclass(eq=False)
class Formula:
    """An array whose entries are computed each time that they are read.

    Attributes:
        read: Computes the entries at an index.
        shape: Its shape.
        dtype: The type of its entries.
        buffers: The memory that it reads, which must not be overwritten while it is in use.
        cost: The number of operations that it computes. Merely moving entries costs nothing.
    """

    read: Callable[[Index], Terms]
    shape: tuple[int, ...]
    dtype: np.dtype
    buffers: frozenset[object]
    cost: int


Stored: TypeAlias = Registers | Memory
AnyArray: TypeAlias = Registers | Memory | Formula


class Span(NamedTuple):
    """A part of an axis: some `pieces` of `width` entries each, from `start` on."""

    start: int
    pieces: int
    width: int


def rows_in(shape: Sequence[int], lanes: int) -> int:
    """Return the number of instructions that one operation on such an array takes, written out."""
    return math.prod(shape) // (lanes if lanes in shape else 1)


def tilings(
    shape: Sequence[int], lanes: int | None, singly: Collection[int] = ()
) -> list[list[Span]]:
    """Cover an array by tiles: those that fill vectors, and then any that are left over.

    The result has a span for each axis, for each of the two kinds of tile. Along the axes `singly`,
    a tile has one entry. With `lanes` of None, no tile is a vector.
    """
    free = [axis for axis in range(len(shape)) if axis not in singly]
    long = [axis for axis in free if lanes and shape[axis] >= lanes]
    along = next((axis for axis in long if shape[axis] == lanes), long[-1] if long else None)
    spans, rows = [Span(0, length, 1) for length in shape], 1
    for axis in reversed(free):
        if axis != along and rows * shape[axis] <= _MOST_ROWS_IN_A_TILE:
            spans[axis], rows = Span(0, 1, shape[axis]), rows * shape[axis]
    if along is None or lanes is None:
        return [spans]
    vectors, left = divmod(shape[along], lanes)
    parts = [Span(0, vectors, lanes), Span(vectors * lanes, left, 1)][: 1 + bool(left)]
    return [[*spans[:along], part, *spans[along + 1 :]] for part in parts]


def whole(shape: Sequence[int]) -> list[Position]:
    """Return the index of all the entries of an array."""
    return [Position(each) for each in np.indices(shape, sparse=True)]


def for_each(
    code: Code, spans: Sequence[Span], body: Callable[[Index], None], *, written_out: bool = False
) -> None:
    """Write `body(index)` in loops over the tiles, or once for each tile if it is `written_out`."""
    tile = whole([span.width for span in spans])

    def nest(index: list[Position]) -> None:
        if len(index) == len(spans):
            return body(index)
        start, count, width = spans[len(index)]
        first = tile[len(index)].scaled(1, start)
        if written_out or count <= 1:
            for k in range(count):
                nest([*index, first.scaled(1, k * width)])
            return
        counter = Variable.holding(code.constant(0, "i8"))
        with code.loop(lambda: counter.get() < count * width):
            done = counter.get()
            nest([*index, Position(first.fixed, done)])
            counter.set(done + width)

    nest([])
