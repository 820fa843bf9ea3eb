"""Compute in float64 unless the user chose otherwise, although JAX's own default is float32.

JAX remembers its conversion of each NumPy array for as long as any traced code holds the result,
and forgets for which setting it was made. After a trace in one setting, a trace in the other would
get indices of the wrong type, or numbers rounded to float32. So code that may be traced in both
holds only copies of the user's arrays, which `fresh` and `call_apart` make.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, get_opaque_trace_state, jaxpr_as_fun

_Tree = TypeVar("_Tree")
_Function = TypeVar("_Function", bound=Callable[..., Any])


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
    their next use. Under `jit`, `vmap` or `grad`, JAX's setting holds.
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
            with jax.enable_x64(True):
                return jax.device_get(function(*fresh(arguments), **fresh(options)))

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
    traced, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
    constants = [np.array(x) if isinstance(x, np.ndarray) else x for x in traced.consts]
    results = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))()
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
