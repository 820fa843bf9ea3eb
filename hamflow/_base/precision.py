"""Compute in float64 unless the user chose otherwise, although JAX's own default is float32.

JAX remembers its conversion of each NumPy array for as long as any traced code holds the result,
and forgets for which setting it was made. After a trace in one setting, a trace in the other would
get indices of the wrong type, or numbers rounded to float32. So the code that hamflow keeps holds
only copies of the user's arrays, which `fresh` and `call_apart` make. And if the user's own code
holds such a conversion, `call_apart` makes JAX forget it.
"""

import contextvars
import functools
import gc
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, get_opaque_trace_state, jaxpr_as_fun

_Tree = TypeVar("_Tree")
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Whether JAX computes in float64 only because `in_float64` has set it so.
_is_switched = contextvars.ContextVar("is_switched", default=False)
# The hashes of arrays that are in float32 by the user's choice, and not by a stale conversion.
_truly_narrow: set[int] = set()


class _WrittenForFloat32(BaseException):
    """A user's function would fail or change in float64. No handler of its errors may take this."""


def has_float64() -> bool:
    """Whether JAX is set to compute in float64."""
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def is_tracing() -> bool:
    """Whether the caller is under `jit`, `vmap` or `grad`. All of a trace must have one setting."""
    present = get_opaque_trace_state()
    with jax.core.eval_context():
        return present != get_opaque_trace_state()


def in_float64(*names: str) -> Callable[[_Function], _Function]:
    """Make a function compute in float64, unless the arguments of these names are in float32.

    If JAX is set to float32, the result then holds NumPy's arrays, since JAX would round its own at
    their next use. Under `jit`, `vmap` or `grad`, JAX's setting holds. It also holds if a function
    of the user's turns out to be written for float32.
    """

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def precise(*arguments: object, **options: object) -> object:
            if has_float64() or is_tracing():
                return function(*arguments, **options)
            given = signature.bind(*arguments, **options).arguments
            leaves = jax.tree.leaves([given.get(name) for name in names])
            types = [np.dtype(x.dtype) for x in leaves if eqx.is_array(x)]
            sizes = [dtype.itemsize for dtype in types if jnp.issubdtype(dtype, jnp.floating)]
            if sizes and max(sizes) < 8:
                return function(*arguments, **options)
            token = _is_switched.set(True)
            try:
                with jax.enable_x64(True):
                    return jax.device_get(function(*fresh(arguments), **fresh(options)))
            except _WrittenForFloat32:
                pass
            finally:
                _is_switched.reset(token)
            gc.collect()  # The abandoned trace may still hold conversions to float64.
            return function(*arguments, **options)

        return cast(_Function, precise)

    return decorate


def fresh(tree: _Tree) -> _Tree:
    """The tree with new objects in the place of its NumPy arrays. No data is copied."""
    leaves, structure = jax.tree.flatten(tree)
    if not any(type(x) is np.ndarray for x in leaves):
        return tree
    return jax.tree.unflatten(structure, [x.view() if type(x) is np.ndarray else x for x in leaves])


def call_apart(function: Callable[..., _Tree], *arguments: Any) -> _Tree:
    """Call a user's function on arrays, and hold none of the NumPy arrays that it closes over."""
    trace = _trace_switched if _is_switched.get() else _trace
    traced, shapes = trace(lambda: function(*arguments))
    constants = [np.array(x) if isinstance(x, np.ndarray) else x for x in traced.consts]
    results = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))()
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _trace(run: Callable[[], _Tree]) -> tuple[ClosedJaxpr, _Tree]:
    return jax.make_jaxpr(lambda: run(), return_shape=True)()  # a new function is never cached


def _trace_switched(run: Callable[[], _Tree]) -> tuple[ClosedJaxpr, _Tree]:
    """Trace in float64 a function that the user otherwise runs in float32."""
    for is_retry in False, True:
        try:
            with jax.disable_jit():  # or a function under the user's `jit` would keep this trace
                found = _trace(run)
        except TypeError as error:
            if is_retry or "int32" not in str(error):  # which a stale array of indices causes
                raise _WrittenForFloat32 from None
        else:
            if any(map(_depends_on_float32, found[0].eqns)):
                raise _WrittenForFloat32
            narrow = {
                hash(np.asarray(x).tobytes())
                for x in found[0].consts
                if isinstance(x, np.ndarray) and x.dtype == np.float32
            }
            if is_retry or narrow <= _truly_narrow:
                _truly_narrow.update(narrow)
                break
            del found
        jax.clear_caches()
        gc.collect()
    return found


def _depends_on_float32(equation: JaxprEqn) -> bool:
    """Whether it rounds to float32, or draws random numbers, which differ between the settings."""
    if equation.primitive.name == "convert_element_type":
        old: Any = equation.invars[0].aval
        is_wide = old.dtype == np.float64 and not old.weak_type
        return is_wide and equation.params["new_dtype"] == np.float32
    return equation.primitive.name == "random_bits"
