"""LLVM's instructions, written as text, for arrays whose entries are all in registers.

`Terms` is such an array. It holds a handle for each entry, so moving entries about is NumPy's
indexing and costs no instruction. An operation is computed row by row. A row is one entry, or a
vector of them if the array has an axis as long as `Code.lanes`.

Nothing here changes a value by more than rounding, so NaN and infinity spread as they do in XLA.
In particular 0·x and x − x are computed, and are not taken to be 0.
"""

import contextlib
import dataclasses
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

TYPES = {
    np.dtype(bool): "i1",
    np.dtype("f4"): "float",
    np.dtype("f8"): "double",
    **{np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
}

# A handle of 0 or more is a register's number times `_MOST_LANES`, plus a lane of that register.
# A negative handle is the complement of a constant's number.
_MOST_LANES = 64

Row: TypeAlias = tuple[int, ...]
_Operand: TypeAlias = "Terms | float"

# For each operation, NumPy's function for constants, and the instruction for floating-point, signed
# and unsigned operands. A name that starts with "@" is that of a function.
_OPERATIONS: dict[str, tuple[Callable[..., Any] | None, str, str, str]] = {
    "add": (np.add, "fadd contract", "add", "add"),
    "sub": (np.subtract, "fsub contract", "sub", "sub"),
    "mul": (np.multiply, "fmul contract", "mul", "mul"),
    "div": (np.divide, "fdiv", "", ""),
    "quotient": (None, "", "sdiv", "udiv"),
    "rem": (np.fmod, "frem", "srem", "urem"),
    "neg": (np.negative, "fneg", "", ""),
    "and": (np.bitwise_and, "", "and", "and"),
    "or": (np.bitwise_or, "", "or", "or"),
    "xor": (np.bitwise_xor, "", "xor", "xor"),
    "left": (np.left_shift, "", "shl", "shl"),
    "right": (np.right_shift, "", "ashr", "lshr"),
    "eq": (np.equal, "fcmp oeq", "icmp eq", "icmp eq"),
    "ne": (np.not_equal, "fcmp une", "icmp ne", "icmp ne"),
    "lt": (np.less, "fcmp olt", "icmp slt", "icmp ult"),
    "le": (np.less_equal, "fcmp ole", "icmp sle", "icmp ule"),
    "abs": (np.abs, "@llvm.fabs", "", ""),
    "sqrt": (np.sqrt, "@llvm.sqrt", "", ""),
    "floor": (np.floor, "@llvm.floor", "", ""),
    "ceil": (np.ceil, "@llvm.ceil", "", ""),
    "round": (None, "@llvm.round", "", ""),
    "roundeven": (np.rint, "@llvm.roundeven", "", ""),
    "fma": (None, "@llvm.fma", "", ""),
    "wrap": (None, "@wrap", "", ""),
    "select": (np.where, "", "", ""),
}
_COMMUTING = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne"})

# The angle between −π and π that equals a very large one, by the C library. It is a function of its
# own, so that the rare case adds little code.
_WRAP = """define internal {T} @wrap.{suffix}({T} %x) cold noinline {{
  %sin = call {T} @llvm.sin.{suffix}({T} %x)
  %cos = call {T} @llvm.cos.{suffix}({T} %x)
  %angle = call {T} @llvm.atan2.{suffix}({T} %sin, {T} %cos)
  ret {T} %angle
}}
declare {T} @llvm.sin.{suffix}({T})
declare {T} @llvm.cos.{suffix}({T})
declare {T} @llvm.atan2.{suffix}({T}, {T})"""


def _operator(name: str, *, swaps: bool = False) -> Callable[["Terms", _Operand], "Terms"]:
    def apply(self: "Terms", other: _Operand) -> "Terms":
        pair = self, self.like(other)
        return self.code.apply(name, *(pair[::-1] if swaps else pair))

    return apply


@dataclasses.dataclass(frozen=True, eq=False)
class Terms:
    """An array of constants and of values in registers. Arithmetic on it writes instructions."""

    code: "Code"
    handles: np.ndarray
    dtype: np.dtype

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swaps=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swaps=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("left"), _operator("right")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swaps=True)
    __le__, __ge__ = _operator("le"), _operator("le", swaps=True)
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> "Terms":
        return self.apply("neg") if self.dtype.kind == "f" else 0 - self

    def __getitem__(self, index: Any) -> "Terms":
        return self.moved(self.handles[index])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.handles.shape

    def moved(self, handles: ArrayLike) -> "Terms":
        """Return the array that has these handles, and this array's type."""
        return Terms(self.code, np.asarray(handles), self.dtype)

    def like(self, other: _Operand) -> "Terms":
        """Turn a number into a constant of this array's type."""
        return other if isinstance(other, Terms) else self.code.constant(other, self.dtype)

    def known(self) -> np.ndarray | None:
        """Return the entries if they are all constants."""
        return self.code.values(self.handles, self.dtype) if (self.handles < 0).all() else None

    def apply(self, name: str, *others: _Operand) -> "Terms":
        return self.code.apply(name, self, *map(self.like, others))

    def select(self, if_true: _Operand, if_false: _Operand) -> "Terms":
        """Choose between two arrays by this one. One of the two may be a number."""
        typed = if_true if isinstance(if_true, Terms) else if_false
        assert isinstance(typed, Terms)
        return self.code.apply("select", self, typed.like(if_true), typed.like(if_false))

    def astype(self, dtype: DTypeLike) -> "Terms":
        if self.dtype == dtype:
            return self
        if np.dtype(dtype).kind == "b":
            return self.differs(0)
        return self.code.apply("convert", self, dtype=np.dtype(dtype))

    def view(self, dtype: DTypeLike) -> "Terms":
        """Return the same bits as another type of the same size."""
        return self.code.apply("bitcast", self, dtype=np.dtype(dtype))


class Code:
    """The text of one function, as it is being written.

    Attributes:
        lanes: The length of the axes that are computed as vectors.
        has_avx512: Whether the operation "estimate", of 1/√x, may be used.
        known: What has been computed on every way to the present instruction, by any key.
    """

    def __init__(self, lanes: int, has_avx512: bool) -> None:
        assert lanes <= _MOST_LANES
        self.lanes, self.has_avx512 = lanes, has_avx512
        self.known: dict[Hashable, Any] = {}
        self._lines: list[str] = []
        self._variables: list[str] = []
        self._globals: dict[str, None] = {}
        self._widths: list[int] = []  # of the registers
        self._constants: list[float] = []
        self._handles: dict[Hashable, int] = {}  # of the constants
        self._labels = 0

    def text(self, signature: str) -> str:
        """Return the whole module."""
        body = "\n".join([*self._variables, *self._lines])
        rare = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        return "\n".join(
            [f"define void {signature} {{", body, "ret void", "}", *self._globals, rare]
        )

    def write(self, line: str) -> None:
        self._lines.append(line)

    def declare(self, line: str) -> None:
        self._globals[line] = None

    def assign(self, instruction: str, width: int = 1) -> Row:
        """Write an instruction that has a result, and return the handles of its lanes."""
        number = len(self._widths)
        self._widths.append(width)
        self._lines.append(f"%r{number} = {instruction}")
        return tuple(range(number * _MOST_LANES, number * _MOST_LANES + width))

    def once(self, instruction: str, width: int = 1) -> Row:
        """Write an instruction that has no effect, unless its result is at hand."""
        if instruction not in self.known:
            self.known[instruction] = self.assign(instruction, width)
        return self.known[instruction]

    # Constants

    def constant(self, array: ArrayLike, dtype: DTypeLike) -> Terms:
        array = np.asarray(array).astype(dtype)
        handles = [self._constant(value) for value in array.ravel().tolist()]
        return Terms(self, np.array(handles, int).reshape(array.shape), array.dtype)

    def _constant(self, value: float) -> int:
        key = value.hex() if isinstance(value, float) else int(value)  # −0 and 0 differ
        if key not in self._handles:
            self._handles[key] = ~len(self._constants)
            self._constants.append(value)
        return self._handles[key]

    def values(self, handles: ArrayLike, dtype: np.dtype) -> np.ndarray:
        """Return the constants that have these handles."""
        values = [self._constants[~handle] for handle in np.ravel(handles).tolist()]
        return np.array(values, dtype).reshape(np.shape(handles))

    # Rows

    def lane_axis(self, *arrays: np.ndarray) -> int | None:
        """Return the axis to take as a vector: at best, one that is in a vector already."""
        axes = [k for k, length in enumerate(arrays[0].shape) if length == self.lanes]
        if len(axes) > 1:
            for handles in arrays:
                for axis in axes:
                    first = np.moveaxis(handles, axis, -1)[(0,) * (handles.ndim - 1)]
                    if first[0] >= 0 and (np.diff(first) == 1).all():
                        return axis
        return axes[0] if axes else None

    def by_rows(
        self, compute: Callable[..., Row], *arrays: np.ndarray, axis: int | None = -1
    ) -> np.ndarray:
        """Broadcast the arrays together, and gather what `compute` returns for each of their rows.

        `compute` may return one handle for a whole row. The rows lie along `axis`, which by default
        is chosen to suit the arrays.
        """
        if any(x.shape != arrays[0].shape for x in arrays):
            arrays = np.broadcast_arrays(*arrays)
        axis = self.lane_axis(*arrays) if axis == -1 else axis
        laid = [x[..., None] if axis is None else x.swapaxes(axis, -1) for x in arrays]
        width = laid[0].shape[-1]
        rows = zip(*(map(tuple, x.reshape(-1, width).tolist()) for x in laid), strict=True)
        found = [row * (width // len(row)) for row in (compute(*each) for each in rows)]
        handles = np.array(found, int).reshape(laid[0].shape)
        return handles[..., 0] if axis is None else handles.swapaxes(axis, -1)

    def operand(self, row: Row, dtype: np.dtype) -> str:
        """Return the text for a row as one value, and write the instructions that pack it."""
        one, width = TYPES[dtype], len(row)
        if max(row) < 0:
            texts = [_literal(self._constants[~handle], dtype) for handle in row]
            return texts[0] if width == 1 else f"<{', '.join(f'{one} {x}' for x in texts)}>"
        register, lane = divmod(row[0], _MOST_LANES)
        is_run = row[0] >= 0 and lane == 0 and row == tuple(range(row[0], row[0] + width))
        if is_run and self._widths[register] == width:
            return f"%r{register}"
        if (key := (row, one)) not in self.known:
            self.known[key] = self.operand(self._packed(row, dtype), dtype)
        return self.known[key]

    def _packed(self, row: Row, dtype: np.dtype) -> Row:
        one, width, whole = TYPES[dtype], len(row), type_name(dtype, len(row))
        registers, lanes = zip(*(divmod(handle, _MOST_LANES) for handle in row), strict=True)
        source = type_name(dtype, self._widths[registers[0]]) if row[0] >= 0 else one
        if width == 1:
            return self.once(f"extractelement {source} %r{registers[0]}, i32 {lanes[0]}")
        if len(set(registers)) == 1:
            vector = f"%r{registers[0]}"
            if source == one:
                [first, *_] = self.once(
                    f"insertelement {whole} poison, {one} {vector}, i32 0", width
                )
                source, vector = whole, f"%r{first // _MOST_LANES}"
            order = _mask(lanes)
            return self.once(f"shufflevector {source} {vector}, {source} poison, {order}", width)
        is_from_two = len(halves := list(dict.fromkeys(registers))) == 2 and min(row) >= 0
        if is_from_two and self._widths[halves[0]] == (size := self._widths[halves[1]]) > 1:
            pairs = zip(registers, lanes, strict=True)
            order = _mask([lane + size * halves.index(each) for each, lane in pairs])
            line = f"shufflevector {source} %r{halves[0]}, {source} %r{halves[1]}, {order}"
            return self.once(line, width)
        vector = "poison"
        for lane, handle in enumerate(row):
            entry = self.operand((handle,), dtype)
            packed = self.once(f"insertelement {whole} {vector}, {one} {entry}, i32 {lane}", width)
            vector = f"%r{packed[0] // _MOST_LANES}"
        return packed

    # Arithmetic

    def apply(self, name: str, *operands: Terms, dtype: np.dtype | None = None) -> Terms:
        """Apply an operation entry by entry. A name that starts with "@" is the C library's."""
        types = [x.dtype for x in operands]
        result = dtype or (np.dtype(bool) if name in ("eq", "ne", "lt", "le") else types[-1])

        def compute(*rows: Row) -> Row:
            if all(row.count(row[0]) == len(row) for row in rows):
                rows = tuple(row[:1] for row in rows)
            return self._simplified(name, rows, types, result) or self._instruction(
                name, rows, types, result
            )

        axis = None if name.startswith("@") else -1
        return Terms(self, self.by_rows(compute, *(x.handles for x in operands), axis=axis), result)

    def _simplified(
        self, name: str, rows: Sequence[Row], types: Sequence[np.dtype], result: np.dtype
    ) -> Row | None:
        """Return the result if constants among the operands give a cheaper way to it."""
        if name == "add" and result.kind == "f" and rows[0] == rows[1] and max(rows[0]) >= 0:
            return self._scaled(rows[0], np.full(len(rows[0]), 2), result)
        if name == "select" and len(set(rows[0])) == 1 and ("holds", rows[0][0]) in self.known:
            return rows[1]
        if all(max(row) >= 0 for row in rows):
            return None
        pairs = zip(rows, types, strict=True)
        known = [self.values(row, dtype) if max(row) < 0 else None for row, dtype in pairs]
        fold = _OPERATIONS[name][0] if name in _OPERATIONS else None
        if name == "convert" and (types[0].kind != "f" or result.kind == "f"):
            fold = np.asarray
        with np.errstate(all="ignore"):
            if fold is not None and all(values is not None for values in known):
                return tuple(map(self._constant, fold(*known).astype(result).tolist()))
            if name == "div" and known[1] is not None:  # as XLA does too
                return self._scaled(rows[0], 1 / known[1], result)
        for k in (0, 1) if name == "mul" and result.kind == "f" else ():
            if (factors := known[k]) is not None:
                return self._scaled(rows[1 - k], factors, result)
        if name == "select" and known[0] is not None:
            return tuple(np.where(known[0], rows[1], rows[2]).tolist())
        neutral = {"add": 0, "sub": 0, "mul": 1}.get(name)
        for k in () if neutral is None else (1,) if name == "sub" else (1, 0):
            if (values := known[k]) is not None and (values == neutral).all():
                return rows[1 - k]
        return None

    def _scaled(self, row: Row, factors: np.ndarray, dtype: np.dtype) -> Row:
        """Multiply by constants. The halving and doubling in the gradient of x²/2 cancel here."""
        base, earlier = self.known.get(("multiple", row), (row, None))
        if earlier is not None and any({*x.tolist()} <= {0.5, 2} for x in (factors, earlier)):
            row, factors = base, factors * earlier
        if (factors == 1).all():
            return row
        constants = tuple(map(self._constant, factors.astype(dtype).tolist()))
        found = self._instruction("mul", (row, constants), (dtype, dtype), dtype)
        self.known["multiple", found] = row, factors
        return found

    def _instruction(
        self, name: str, rows: Sequence[Row], types: Sequence[np.dtype], result: np.dtype
    ) -> Row:
        if name in _COMMUTING:
            rows = sorted(rows, reverse=True)
        if name == "abs" or (name == "mul" and rows[0] == rows[1]):
            # b − a has the size and the square of a − b. So in a sum over all ordered pairs of
            # points, the costly work on their distance is done once for each two.
            rows = [self.known.get(("mirror", rows[0]), rows[0])] * len(rows)
        if name == "estimate":
            return self._estimate(rows[0], result)
        if (key := (name, result, types[0], *rows)) in self.known:
            return self.known[key]
        width = len(rows[0])
        names = [type_name(dtype, width) for dtype in types]
        texts = [self.operand(row, dtype) for row, dtype in zip(rows, types, strict=True)]
        typed = ", ".join(f"{kind} {text}" for kind, text in zip(names, texts, strict=True))
        verb, target = _verb(name, types[0], result), type_name(result, width)
        if verb.startswith("@"):
            line = f"call {target} {self._function(verb, types, result, width)}({typed})"
        elif verb == "select":
            line = f"select {typed}"
        else:
            line = f"{verb} {names[0]} {', '.join(texts)}"
            line += f" to {target}" if name in ("convert", "bitcast") else ""
        self.known[key] = found = self.assign(line, width)
        is_difference = name == "sub" and result.kind == "f"
        if is_difference and (mirror := self.known.get((*key[:3], rows[1], rows[0]))):
            self.known["mirror", found] = mirror
        return found

    def _estimate(self, row: Row, dtype: np.dtype) -> Row:
        """Return AVX-512's estimate of 1/√x, which it has only for exactly eight numbers."""
        name, kind = "@llvm.x86.avx512.rsqrt14.pd.512", type_name(dtype, 8)
        found: Row = ()
        self.declare(f"declare {kind} {name}({kind}, {kind}, i8)")
        for start in range(0, len(row), 8):
            x = self.operand((8 * row)[start : start + 8], dtype)
            found += self.once(f"call {kind} {name}({kind} {x}, {kind} poison, i8 -1)", 8)
        return found[: len(row)]

    def _function(self, name: str, types: Sequence[np.dtype], result: np.dtype, width: int) -> str:
        """Declare a function for these types, and return its full name."""

        def suffix(dtype: np.dtype) -> str:
            return f"v{width}" * (width > 1) + "fi"[dtype.kind != "f"] + str(8 * dtype.itemsize)

        if name == "@wrap":
            self.declare(_WRAP.format(T=type_name(result, width), suffix=suffix(result)))
            return f"@wrap.{suffix(result)}"
        if name.startswith("@llvm"):
            name += "".join(f".{suffix(dtype)}" for dtype in dict.fromkeys([result, types[0]]))
        arguments = ", ".join(type_name(dtype, width) for dtype in types)
        self.declare(
            f"declare {type_name(result, width)} {name}({arguments}) memory(none) nounwind"
        )
        return name

    # Control flow

    def variable(self, dtype: np.dtype, width: int) -> str:
        """Return the name of a new place on the stack, which LLVM will turn into registers."""
        name = f"%v{len(self._variables)}"
        self._variables.append(f"{name} = alloca {type_name(dtype, width)}")
        return name

    def _label(self) -> str:
        self._labels += 1
        return f"b{self._labels}"

    @contextlib.contextmanager
    def when(self, test: Terms, *, is_rare: bool = False, then: str = "") -> Iterator[None]:
        """Run the instructions that are written within only if `test` holds.

        Afterwards the code goes on at the label `then`, or else as it would have.
        """
        inside, after = self._label(), self._label()
        flag = self.operand((test.handles.item(),), test.dtype)
        self.write(f"br i1 {flag}, label %{inside}, label %{after}" + ", !prof !0" * is_rare)
        self.write(f"{inside}:")
        count = len(self.known)
        self.known["holds", test.handles.item()] = True
        yield
        while len(self.known) > count:  # the code that follows may not have come this way
            self.known.popitem()
        self.write(f"br label %{then or after}\n{after}:")

    @contextlib.contextmanager
    def loop(self, test: Callable[[], Terms]) -> Iterator[None]:
        """Repeat the instructions that are written within, for as long as `test()` holds."""
        head = self._label()
        self.write(f"br label %{head}\n{head}:")
        with self.when(test(), then=head):
            yield


class Variable:
    """A small array that can be assigned to, as the state of a loop is."""

    def __init__(self, code: Code, shape: Sequence[int], dtype: np.dtype) -> None:
        self._code, self._dtype = code, dtype
        self._places = np.arange(int(np.prod(shape))).reshape(shape)
        self._axis = self._places.shape.index(code.lanes) if code.lanes in shape else None
        self._names: dict[Row, str] = {}

    @classmethod
    def holding(cls, first: Terms) -> "Variable":
        variable = cls(first.code, first.shape, first.dtype)
        variable.set(first)
        return variable

    def _pointer(self, places: Row) -> str:
        if places not in self._names:
            self._names[places] = self._code.variable(self._dtype, len(places))
        return self._names[places]

    def get(self) -> Terms:
        def load(places: Row) -> Row:
            kind = type_name(self._dtype, len(places))
            return self._code.assign(f"load {kind}, ptr {self._pointer(places)}", len(places))

        handles = self._code.by_rows(load, self._places, axis=self._axis)
        return Terms(self._code, handles, self._dtype)

    def set(self, terms: Terms) -> None:
        def store(places: Row, row: Row) -> Row:
            kind, text = type_name(self._dtype, len(row)), self._code.operand(row, self._dtype)
            self._code.write(f"store {kind} {text}, ptr {self._pointer(places)}")
            return row

        self._code.by_rows(store, self._places, terms.handles, axis=self._axis)


def type_name(dtype: np.dtype, width: int) -> str:
    """Return LLVM's name for a number of this type, or for a vector of them."""
    return TYPES[dtype] if width == 1 else f"<{width} x {TYPES[dtype]}>"


def _mask(lanes: Sequence[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


def _literal(value: float, dtype: np.dtype) -> str:
    if dtype.kind == "f":  # LLVM reads either type from the bits of a double
        return "0x" + struct.pack(">d", value).hex()
    return str(int(value))


def _verb(name: str, source: np.dtype, result: np.dtype) -> str:
    """Return the instruction or the function that does an operation on operands of a type."""
    if name.startswith("@") or name in ("select", "bitcast"):
        return name
    if name != "convert":
        return str(_OPERATIONS[name][1 + "fiu".find(source.kind.replace("b", "u"))])
    if source.kind == "f":
        if result.kind == "f":
            return "fpext" if result.itemsize > source.itemsize else "fptrunc"
        return "@llvm.fptosi.sat" if result.kind == "i" else "@llvm.fptoui.sat"
    if result.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if source.kind == "b" or result.itemsize > source.itemsize:
        return "sext" if source.kind == "i" else "zext"
    return "trunc" if result.itemsize < source.itemsize else "bitcast"
