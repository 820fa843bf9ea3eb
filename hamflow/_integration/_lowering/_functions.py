"""JAX's elementwise primitives, on arrays in registers.

The common transcendental functions are written out as polynomials, so that they work on whole
vectors. They compute in float64 whatever the type, and are within a few units of the last place.
The other functions call the C library for each entry.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ._code import Terms, Variable

# Adding this to a float64 rounds it to a whole number, which then stands in the lowest bits.
_ROUNDER = 1.5 * 2.0**52
# Each constant is a sum of float64 numbers, for the sake of more digits than one of them has.
_HALF_PI = math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33
_LOG_2 = math.log(2), 2.3190468138462996e-17
_LARGEST_ANGLE = 2.0**40  # Beyond it, the three parts of π/2 no longer give every digit.

# Taylor's series, each cut where the next term is under 2⁻⁵³ on the reduced range.
_SIN = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]  # (sin r − r)/r³, in r²
_COS = [(-1) ** k / math.factorial(2 * k) for k in range(1, 9)]  # (cos r − 1)/r², in r²
_EXPM1 = [1 / math.factorial(k) for k in range(2, 14)]  # (exp r − 1 − r)/r², in r
_ATANH = [1 / (2 * k + 1) for k in range(1, 11)]  # (atanh s − s)/s³, in s²


def maximum(a: Terms, b: Terms) -> Terms:
    return _unless_nan(a, (a > b).select(a, b))


def minimum(a: Terms, b: Terms) -> Terms:
    return _unless_nan(a, (a < b).select(a, b))


def _unless_nan(x: Terms, otherwise: Terms) -> Terms:
    return x.differs(x).select(x, otherwise) if x.dtype.kind == "f" else otherwise


def fold(combine: Callable[[Terms, Terms], Terms], x: Terms, axes: Sequence[int]) -> Terms:
    """Reduce x over some axes, which stay with a length of 1."""
    along = x.code.lane_axis(x.handles)
    for axis in sorted(axes, key=lambda axis: axis == along):
        if axis == along and x.dtype.kind == "b":  # LLVM is slow at shuffling booleans
            x = fold(combine, x.astype("i8"), [axis]).astype(bool)
        elif axis == along:  # across the lanes, by halves
            for halving in range(1, x.shape[axis].bit_length()):
                x = combine(x, x.moved(np.roll(x.handles, x.shape[axis] >> halving, axis)))
            x = x.moved(x.handles.take([0], axis))
        else:
            x = total(combine, [x.moved(each) for each in np.split(x.handles, x.shape[axis], axis)])
    return x


def total(combine: Callable[[Terms, Terms], Terms], parts: Sequence[Terms]) -> Terms:
    """Combine the parts in chains of four, and then the chains in pairs.

    Along a chain, each sum fuses with a product. The processor runs several chains at once.
    """
    chains = [functools.reduce(combine, parts[k : k + 4]) for k in range(0, len(parts), 4)]
    while len(chains) > 1:
        chains = [*chains[2:], combine(*chains[:2])]
    return chains[0]


def _polynomial(x: Terms, coefficients: Sequence[float]) -> Terms:
    """Evaluate by Estrin's scheme, whose products do not wait for each other as Horner's do."""
    terms = [x.like(c) for c in coefficients]
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _reduced(x: Terms, period: Sequence[float]) -> tuple[Terms, Terms]:
    """Return r and k such that x = k·period + r. k is an integer, right in its lower 51 bits."""
    rounded = x * (1 / period[0]) + _ROUNDER
    k = rounded - _ROUNDER
    for part in period:
        x = k.apply("fma", -part, x)
    return x, rounded.view("i8")


def _sine(x: Terms, quarter_turns: int) -> Terms:
    """Return sin(x + quarter_turns·π/2). The sine and the cosine of an angle share their work."""
    code, key = x.code, ("angle", x.shape, x.handles.tobytes())
    if key not in code.known:
        angle, is_large = Variable.holding(x), x.apply("abs") > _LARGEST_ANGLE
        with code.when(fold(lambda a, b: a | b, is_large, range(len(x.shape))), is_rare=True):
            angle.set(is_large.select(x.apply("wrap"), x))
        code.known[key] = angle.get()
    r, k = _reduced(code.known[key], _HALF_PI)
    square, k = r * r, k + quarter_turns
    sin, cos = r + r * square * _polynomial(square, _SIN), 1 + square * _polynomial(square, _COS)
    value = (k & 1).equals(0).select(sin, cos)
    return (value.view("i8") ^ ((k & 2) << 62)).view("f8")


def _exponential(x: Terms) -> tuple[Terms, Terms, Terms]:
    """Return e, a and b such that exp x = (1 + e)·a·b.

    a and b are powers of 2. There are two, so that their product overflows and underflows rightly.
    """
    r, k = _reduced((x > 710).select(710, (x < -746).select(-746, x)), _LOG_2)
    k = k - int(np.array(_ROUNDER).view("i8"))
    a, b = (((power + 1023) << 52).view("f8") for power in (k >> 1, k - (k >> 1)))
    return r + r * r * _polynomial(r, _EXPM1), a, b


def _exp(x: Terms) -> Terms:
    e, a, b = _exponential(x)
    return (e * a + a) * b


def _expm1(x: Terms) -> Terms:
    e, a, b = _exponential(x)
    return (x > 40).select(_exp(x), e * (a * b) + (a * b - 1))


def _tanh(x: Terms) -> Terms:
    e = _expm1(2 * (x > 20).select(20, x))  # from 20 on, the result rounds to 1
    return e / (e + 2)


def _log(x: Terms) -> Terms:
    """With x = 2ᵏ·m and m between √½ and √2, log m = 2 atanh((m − 1)/(m + 1))."""
    bits = x.view("i8")
    k = (bits - int(np.array(0.5**0.5).view("i8"))) >> 52
    m = (bits - (k << 52)).view("f8")
    s, power = (m - 1) / (m + 1), k.astype("i4").astype("f8")
    small = power * _LOG_2[1] + 2 * s * (s * s) * _polynomial(s * s, _ATANH)
    value = power * _LOG_2[0] + (2 * s + small)
    value = x.equals(0).select(-np.inf, (x < 0).select(np.nan, value))
    return (x < np.inf).select(value, x)


def _log1p(x: Terms) -> Terms:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return _log(rounded) + lost.equals(lost).select(lost, 0)


def _inverse_root(x: Terms) -> Terms:
    """Return 1/√x. With AVX-512, refining the processor's estimate is far faster than dividing."""
    if not (x.code.has_avx512 and x.dtype == "f8" and x.code.lanes in x.shape):
        return 1 / x.apply("sqrt")
    y = x.apply("estimate")  # which has 14 bits
    e = (-(x * y)).apply("fma", y, 1)
    refined = y + (y * e) * (0.5 + e * (3 / 8 + e * (5 / 16)))  # the series of y/√(1 − e)
    return e.equals(e).select(refined, y)  # at 0 and at infinity, the estimate is exact


def _integer_power(x: Terms, exponent: int) -> Terms:
    if exponent < 0:
        return 1 / _integer_power(x, -exponent)
    if exponent < 2:
        return x if exponent else x.like(1)
    half = _integer_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _power(x: Terms, y: Terms) -> Terms:
    """Return xʸ. The small whole and half powers, which most potentials have, need no library."""
    known = y.known()
    if known is None or np.ptp(known) != 0 or 2 * known.flat[0] not in range(-16, 17):
        return x.apply("@pow", y)
    exponent = float(known.flat[0])
    if exponent.is_integer():
        return _integer_power(x, int(exponent))
    x = x.equals(-np.inf).select(np.inf, x)  # C's pow ignores the signs of infinity and of 0
    root = x.apply("sqrt") if exponent > 0 else _inverse_root(x)
    return _integer_power(root.apply("abs"), int(abs(2 * exponent)))


def _divide(a: Terms, b: Terms) -> Terms:
    return a / b if a.dtype.kind == "f" else b.equals(0).select(-1, _whole("quotient", a, b))


def _remainder(a: Terms, b: Terms) -> Terms:
    return a.apply("rem", b) if a.dtype.kind == "f" else b.equals(0).select(a, _whole("rem", a, b))


def _whole(name: str, a: Terms, b: Terms) -> Terms:
    """Divide integers, but never by 0 or with an overflow, at which the processor would trap."""
    traps = b.equals(0)
    if a.dtype.kind == "i" and not ((known := b.known()) is not None and (known > 0).all()):
        traps |= b.equals(-1) & a.equals(np.iinfo(a.dtype).min)
    return a.apply(name, traps.select(1, b))


def _choose(which: Terms, *cases: Terms) -> Terms:
    if which.dtype.kind == "b":
        return which.select(cases[-1], cases[0])
    chosen = cases[0]
    for k, case in enumerate(cases[1:], 1):
        chosen = (which >= k).select(case, chosen)
    return chosen


def _in_float64(function: Callable[..., Terms]) -> Callable[..., Terms]:
    return lambda *xs: function(*(x.astype("f8") for x in xs)).astype(xs[0].dtype)


def _instruction(name: str) -> Callable[..., Terms]:
    return lambda x, *others: x.apply(name, *others)


_LIBRARY = "acos acosh asin asinh atan atan2 atanh cbrt cosh erf erfc exp2 sinh tan"
_TRANSCENDENTAL: dict[str, Callable[..., Terms]] = {
    "sin": functools.partial(_sine, quarter_turns=0),
    "cos": functools.partial(_sine, quarter_turns=1),
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "logistic": lambda x: 1 / (1 + _exp(-x)),
    "log": _log,
    "log1p": _log1p,
    "pow": _power,
    **{name: _instruction(f"@{name}") for name in _LIBRARY.split()},
}

ELEMENTWISE: dict[str, Callable[..., Terms]] = {
    **{name: _in_float64(function) for name, function in _TRANSCENDENTAL.items()},
    **{name: _instruction(name) for name in ("add", "sub", "mul", "sqrt", "floor", "ceil")},
    **{name: _instruction(name) for name in ("and", "or", "xor", "eq", "ne", "lt", "le")},
    "add_any": Terms.__add__,
    "gt": Terms.__gt__,
    "ge": Terms.__ge__,
    "neg": Terms.__neg__,
    "not": lambda x: x ^ -1,
    "div": _divide,
    "rem": _remainder,
    "max": maximum,
    "min": minimum,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "abs": lambda x: x.apply("abs") if x.dtype.kind == "f" else (x < 0).select(-x, x),
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x)),
    "is_finite": lambda x: x.apply("abs") < np.inf,
    "square": lambda x: x * x,
    "rsqrt": _inverse_root,
    "integer_pow": _integer_power,
    "round": lambda x, to_even: x.apply("roundeven" if to_even else "round"),
    "select_n": _choose,
    "bitcast_convert_type": Terms.view,
    "convert_element_type": lambda x: x,  # every result is converted to the primitive's type
}
"""The function for each primitive. It takes the operands, and then any parameter that it has."""

PARAMETERS = {"integer_pow": "y", "round": "rounding_method", "bitcast_convert_type": "new_dtype"}
"""The name of that parameter, for the primitives that have one."""
