"""Keep the digits of a flow that was fitted in float64 while JAX is set to float32.

JAX computes in float32 unless the user sets it otherwise, but registration computes in float64.
Rounding its result would lose the fit for good: at coordinates of 5e6, as on a map, float32 has
steps of 0.5. So such a flow holds NumPy's arrays, which JAX rounds only as it takes them in, and
its methods turn float64 on for as long as they run.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from .._base import checks
from .._base.precision import has_float64, is_tracing
from .._data.shapes import HasPoints

Tree = TypeVar("Tree")
Flow = TypeVar("Flow", bound=HasPoints)
Method = TypeVar("Method", bound=Callable[..., Any])


def with_all_digits(tree: Tree) -> Tree:
    """Flows or arrays that were made in float64, in a form that lasts however JAX is now set."""
    return tree if has_float64() else jax.device_get(tree)


def in_jax_precision(flow: Flow) -> Flow:
    """The flow in float32 if it is in float64 and JAX is not, so that JAX's code can take it in."""
    is_finer = flow.points.dtype == np.float64 and not has_float64()
    return checks.cast(flow, np.float32) if is_finer else flow


def in_own_precision(method: Method) -> Method:
    """Let a method of a float64 flow compute in float64 although JAX is set to float32.

    It then returns NumPy's arrays, since JAX would round its own at their next use. Under `jit`,
    `vmap` or `grad` the caller's setting holds, because all of a trace must have one setting.
    """

    @functools.wraps(method)
    def precise(flow: Any, *arguments: object, **options: object) -> object:
        if flow.points.dtype != np.float64 or has_float64():
            return method(flow, *arguments, **options)
        if is_tracing():
            return method(in_jax_precision(flow), *arguments, **options)
        with jax.enable_x64(True):
            return jax.device_get(method(checks.cast(flow, np.float64), *arguments, **options))

    return cast(Method, precise)
