"""Hamilton's equations as heyoka's expressions, by a translation of the jaxpr of H.

The jaxpr is evaluated on NumPy arrays. An array that depends on the state has the dtype `object`,
and holds expressions and floats. Any other array is computed by JAX as usual.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import heyoka
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from ..._base import jaxprs
from ..._hamiltonians import KernelHamiltonian, momentum_scale
from ._benchmark import Benchmark
from ._trials import Unsuited

Term: TypeAlias = "heyoka.expression | float"

_MOST_TERMS = 100_000  # An H with a larger array is refused, as too long to write out.


def symbolic_equations(bench: Benchmark) -> list[tuple[Term, Term]]:
    """Return pairs of a variable and its rate, in the order of the benchmark's vectors."""
    size = bench.start[0].size
    variables = [heyoka.expression(f"{letter}{i}") for letter in "qp" for i in range(size)]
    y, clock = np.array(variables, object), np.array(heyoka.time, object)
    is_driven = bench.system.setting.coordinates.time_dependent
    if is_driven:  # time takes the place of q's last entry while H is differentiated
        clock = np.array(variables[size - 1], object)
    traced = jax.make_jaxpr(functools.partial(_hamiltonian, bench))(0.0, bench.equations.y0)
    (H,) = _evaluate(traced, [clock, y])
    tensors = heyoka.diff_tensors([heyoka.expression(H.item())], diff_args=variables, diff_order=1)
    gradient = list(tensors.gradient)
    rates = [*gradient[size:], *(-each for each in gradient[:size])]
    if is_driven:
        rates = heyoka.subs(rates, {variables[size - 1]: heyoka.time})
    return list(zip(variables, rates, strict=True))


def _hamiltonian(bench: Benchmark, t: Array, y: Array) -> Array:
    """Return H. For a kernel it is written out pair by pair, since the fast sums are opaque."""
    q, p, _ = bench.equations.state(y)
    H = bench.problem.H
    if not isinstance(H, KernelHamiltonian):
        return bench.system.observe(t, q, p).hamiltonian

    def pair(x: Array, a: Array, z: Array, b: Array) -> Array:
        return jnp.dot(a, jnp.dot(H.kernel.evaluate(x, z), b))

    i, j = np.triu_indices(len(q))
    pairs = np.where(i == j, 1.0, 2.0) * jax.vmap(pair)(q[i], p[i], q[j], p[j])
    return (jnp.sum(pairs) + H.nugget * jnp.sum(p * p)) / (2 * momentum_scale(H, q))


def _is(term: Term, number: float) -> bool:
    return isinstance(term, float) and term == number


def _sum(*terms: Term) -> Term:
    constant = math.fsum(term for term in terms if isinstance(term, float))
    others = [term for term in terms if not isinstance(term, float)]
    return heyoka.sum(others) + constant if others else constant


def _multiply(a: Term, b: Term) -> Term:
    if _is(a, 0) or _is(b, 0):
        return 0.0
    return a**2 if a is b else a * b


def _function(name: str) -> Callable[..., Term]:
    def apply(*terms: Term) -> Term:
        return getattr(heyoka, name)(*map(heyoka.expression, terms))

    return apply


_ELEMENTWISE: dict[str, Callable[..., Term]] = {
    "add": _sum,
    "add_any": _sum,
    "sub": lambda a, b: 0.0 if a is b else a - b,
    "mul": _multiply,
    "div": lambda a, b: 0.0 if _is(a, 0) else a / b,
    "neg": lambda a: -a,
    "pow": lambda a, b: a**b,
    "square": lambda a: a**2,
    "sqrt": lambda a: a**0.5,
    "rsqrt": lambda a: a**-0.5,
    "log1p": lambda a: _function("log")(1.0 + a),
    "expm1": lambda a: _function("exp")(a) - 1.0,
    "logistic": _function("sigmoid"),
    **{name: _function(name) for name in ("exp", "log", "erf", "atan2")},
    **{
        name: _function(name)
        for base in ("sin", "cos", "tan")
        for name in (base, f"a{base}", f"{base}h", f"a{base}h")
    },
}

# These only move entries about. The slice is of the arguments that hold the entries.
_MOVES = {
    **dict.fromkeys(["broadcast_in_dim", "reshape", "squeeze", "transpose", "rev"], slice(1)),
    **dict.fromkeys(["slice", "dynamic_slice", "gather", "split", "unstack", "tile"], slice(1)),
    **dict.fromkeys(["concatenate", "stack", "pad", "copy", "copy_p"], slice(None)),
    "dynamic_update_slice": slice(2),
    "select_n": slice(1, None),
}


def _evaluate(function: ClosedJaxpr | Jaxpr, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    return jaxprs.evaluate(function, arguments, _apply, np.asarray)


def _apply(equation: JaxprEqn, inputs: list[np.ndarray]) -> list[np.ndarray]:
    name, options = equation.primitive.name, equation.params
    if any(jaxprs.type_of(result).size > _MOST_TERMS for result in equation.outvars):
        raise Unsuited("H has too many terms to write out")
    if _is_decay(equation) and inputs[0].dtype == object:
        return [_each(lambda a: _function("exp")(-a), inputs[0])]
    if (function := jaxprs.called(equation)) is not None:
        return _evaluate(function, inputs)
    if name == "cond" and inputs[0].dtype != object:
        return _evaluate(options["branches"][int(inputs[0])], inputs[1:])
    if not any(x.dtype == object for x in inputs):
        return _bind(equation, inputs)
    if name in _MOVES:
        return _move(equation, inputs, _MOVES[name])
    terms = [x if x.dtype == object else x.astype(float).astype(object) for x in inputs]
    if name in _ELEMENTWISE:
        return [_each(_ELEMENTWISE[name], *terms)]
    if name == "integer_pow":
        return [_each(lambda a: a ** options["y"], *terms)]
    if name == "convert_element_type" and options["new_dtype"] == np.float64:
        return terms
    if name == "reduce_sum":
        return [_reduce(terms[0], options["axes"])]
    if name == "cumsum" and not options["reverse"]:
        return [np.cumsum(terms[0], options["axis"])]
    if name == "dot_general":
        return [_dot(terms[0], terms[1], *options["dimension_numbers"])]
    raise Unsuited(f"H uses {name}, which has no translation for heyoka")


def _is_decay(equation: JaxprEqn) -> bool:
    """Return whether the equation is the kernels' own exp(−x), which works on the bits of x."""
    if equation.primitive.name != "custom_jvp_call" or len(equation.invars) != 1:
        return False
    function = equation.params["call_jaxpr"]
    if function.jaxpr.debug_info.func_name != "decay":
        return False
    x = np.full(function.in_avals[0].shape, 0.7)
    return np.allclose(jaxpr_as_fun(function)(x)[0], np.exp(-x), rtol=1e-14, atol=0)


def _bind(equation: JaxprEqn, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    result = equation.primitive.bind(*map(jnp.asarray, inputs), **equation.params)
    return [np.asarray(x) for x in (result if equation.primitive.multiple_results else [result])]


def _move(equation: JaxprEqn, inputs: list[np.ndarray], held: slice) -> list[np.ndarray]:
    """Apply a primitive that only rearranges entries: let JAX rearrange their indices instead."""
    pool: list[Term] = []
    numbered = list(inputs)
    for k in range(len(inputs))[held]:
        x = inputs[k]
        numbered[k] = len(pool) + np.arange(x.size, dtype=float).reshape(x.shape)
        pool += (x if x.dtype == object else x.astype(float)).ravel().tolist()
    if any(x.dtype == object for x in numbered):
        raise Unsuited("H has an index that depends on the state")
    return [_each(lambda k: pool[int(k)], x) for x in _bind(equation, numbered)]


def _each(function: Callable[..., Term], *arrays: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _reduce(x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    x = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    result = np.empty(x.shape[: x.ndim - len(axes)], object)
    for index in np.ndindex(result.shape):
        result[index] = _sum(*x[(*index, ...)].ravel())
    return result


def _dot(
    a: np.ndarray, b: np.ndarray, summed: Sequence[Sequence[int]], shared: Sequence[Sequence[int]]
) -> np.ndarray:
    """Compute `dot_general`, with both factors laid out as (shared, a's, b's, summed) axes."""
    own = [
        [k for k in range(x.ndim) if k not in (*summed[side], *shared[side])]
        for side, x in enumerate((a, b))
    ]
    a, b = (x.transpose([*shared[k], *own[k], *summed[k]]) for k, x in enumerate((a, b)))
    first, middle = len(shared[0]), len(shared[0]) + len(own[0])
    last = middle + len(own[1])
    a, b = (
        np.expand_dims(a, tuple(range(middle, last))),
        np.expand_dims(b, tuple(range(first, middle))),
    )
    if np.broadcast(a, b).size > _MOST_TERMS:
        raise Unsuited("H has too many terms to write out")
    return _reduce(_each(_multiply, a, b), range(last, a.ndim))
