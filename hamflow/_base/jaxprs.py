"""The walk over a jaxpr, for code that evaluates one on something other than JAX's arrays."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

_Value = TypeVar("_Value")

# The primitives that only call another jaxpr, each with the parameter that holds it.
_CALLS = {
    **dict.fromkeys(["jit", "checkpoint", "remat2"], "jaxpr"),
    **dict.fromkeys(["closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr"),
}


def evaluate(
    function: ClosedJaxpr | Jaxpr,
    arguments: Sequence[_Value],
    apply: Callable[[JaxprEqn, list[_Value]], Sequence[_Value]],
    constant: Callable[[np.ndarray], _Value],
) -> list[_Value]:
    """Evaluate the jaxpr on values of any kind.

    `apply(equation, inputs)` returns the results of one equation, and `constant` turns each of the
    jaxpr's own arrays into a value.
    """
    jaxpr, arrays = function, []
    if isinstance(function, ClosedJaxpr):
        jaxpr, arrays = function.jaxpr, list(function.consts)
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, array in zip(jaxpr.constvars, arrays, strict=True):
        dtype = type_of(variable).dtype  # NumPy has no type for a random key
        values[variable] = constant(
            np.asarray(array, dtype) if isinstance(dtype, np.dtype) else array
        )

    def read(atom: Var | Literal) -> _Value:
        if isinstance(atom, Literal):
            return constant(np.asarray(atom.val, type_of(atom).dtype))
        return values[atom]

    for equation in jaxpr.eqns:
        results = apply(equation, [read(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def trace(function: Callable[..., object], *arguments: Array) -> tuple[Jaxpr, list[Array]]:
    """Return the function's jaxpr, and the arrays that it closes over, which are its first inputs.

    They become inputs because they may be traced, and `evaluate` takes only known constants.
    """
    traced = jax.make_jaxpr(function)(*arguments)
    variables = [*traced.jaxpr.constvars, *traced.jaxpr.invars]
    return traced.jaxpr.replace(constvars=[], invars=variables), list(traced.consts)


def called(equation: JaxprEqn) -> ClosedJaxpr | Jaxpr | None:
    """Return the jaxpr to which the equation passes its inputs, if that is all that it does."""
    name = equation.primitive.name
    if name == "call_hi_primitive" and all(type_of(y).dtype.kind == "i" for y in equation.outvars):
        # Newer versions of JAX keep `searchsorted` whole until they compile it.
        (operation,) = equation.params.values()
        return jax.make_jaxpr(operation.expand)(*map(type_of, equation.invars))
    return equation.params[_CALLS[name]] if name in _CALLS else None


def scan_counts(equation: JaxprEqn) -> tuple[int, int]:
    """Return how many inputs of a scan are shared by all rounds, and how many are carried."""
    body = equation.params["jaxpr"]
    # The arrays that are scanned over have one more axis than the body's own inputs or results.
    inputs = zip(equation.invars, body.in_avals, strict=True)
    results = zip(equation.outvars, body.out_avals, strict=True)
    whole = sum(type_of(x).ndim == one.ndim for x, one in inputs)
    carried = sum(type_of(y).ndim == one.ndim for y, one in results)
    return whole - carried, carried


def type_of(atom: Var | Literal) -> ShapedArray:
    """Return the shape and the dtype of a jaxpr's variable or literal."""
    return cast(ShapedArray, atom.aval)
