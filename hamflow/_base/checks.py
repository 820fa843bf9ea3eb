"""Turn what users pass into arrays, and refuse what cannot be right.

Values that are being traced cannot be inspected. An invalid one becomes NaN, so that it fails
the computation instead of giving a plausible result.
"""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import PRNGKeyArray, PyTree

from .errors import warn as warn
from .labelled import column_labels, has_mask, in_order_of, unmasked

Tree = TypeVar("Tree")

# The arguments that hold momenta, each with those that may hold the points on which they sit.
_SITS_ON = {"p": ("y", "q"), "p0": ("q0",), "w0": ("q0",), "momenta": ("control_points", "points")}


@runtime_checkable
class _Typed(Protocol):
    """An array of any library, as opposed to a list or a Python number."""

    @property
    def dtype(self) -> object: ...


@jax.tree_util.register_static
class Name(str):
    """A string that is part of a module's structure, so that plain `jit` and `vmap` take it."""


def concrete(value: object) -> np.ndarray | None:
    """The value as a NumPy array, or None under `jit` and `vmap`, where it is not known.

    Use the result only for checks. Under `grad` the value is known, but the result has no
    derivative.
    """
    if isinstance(value, jax.core.Tracer):
        value = value.to_concrete_value()
    if isinstance(value, jax.Array) and not value.is_fully_addressable:  # other processes hold some
        value = jax.device_put(value, NamedSharding(value.sharding.mesh, PartitionSpec()))  # type: ignore[attr-defined]
    return None if value is None else np.asarray(unmasked(value))


def is_traced(tree: PyTree) -> bool:
    """Whether any transformation, even `grad`, is tracing a leaf of the tree."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def untraced(tree: Tree) -> Tree | None:
    """The tree with its JAX arrays converted to NumPy, or None if any value is not known."""

    def value(leaf: object) -> object:
        if isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return None if isinstance(leaf, jax.core.Tracer) else leaf  # NumPy has no such type
        return concrete(leaf) if eqx.is_array(leaf) else leaf

    leaves, structure = jax.tree.flatten(tree)
    known = list(map(value, leaves))
    return None if any(x is None for x in known) else jax.tree.unflatten(structure, known)


def has_failed(tree: PyTree) -> bool:
    """Whether any array in the tree is known to hold a NaN or an infinity."""
    flags = [concrete(jnp.isfinite(x).all()) for x in jax.tree.leaves(tree) if eqx.is_array(x)]
    return any(flag is not None and not flag for flag in flags)


def nan_unless(good: Array | bool, x: Array) -> Array:
    """x where `good` holds, and NaN elsewhere. Unlike a selection, it makes gradients NaN too.

    `good` is one flag, or has a flag for each index of the leading axes of x.
    """
    return x * along(jnp.where(good, 1, jnp.nan).astype(x.dtype), x)


def along(factors: Array, x: Array) -> Array:
    """Add trailing axes to `factors`, so that they broadcast over the leading axes of x."""
    return factors.reshape(factors.shape + (1,) * (x.ndim - factors.ndim))


def cast(tree: Tree, dtype: DTypeLike) -> Tree:
    """Give every floating array in `tree` the type `dtype`."""
    return jax.tree.map(lambda x: jnp.asarray(x, dtype) if eqx.is_inexact_array(x) else x, tree)


def without_gradient(tree: Tree) -> Tree:
    """Apply `stop_gradient` to every array in the tree."""
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if eqx.is_array(x) else x, tree)


def real_arrays(*, missing_rows: bool = False, **named: object) -> list[Any]:
    """Convert the named values to finite arrays of one floating type, in order. None stays None.

    Floating arrays set the type. Lists and integers follow them, or else JAX's default.
    With `missing_rows`, a row may also be NaN throughout, or masked. Momenta in a data frame are
    matched to a data frame of their points by its labels.
    """
    given = {name: value for name, value in named.items() if value is not None}
    arrays = {}
    for name, value in given.items():
        if points := next((other for other in _SITS_ON.get(name, ()) if other in given), None):
            value = in_order_of(value, given[points])
        _warn_of_axes(name, value)
        arrays[name] = _real(name, unmasked(value, whole_rows=True) if missing_rows else value)
    typed = [
        array.dtype
        for name, array in arrays.items()
        if isinstance(named[name], np.ndarray | Array | _Typed)
        and jnp.issubdtype(array.dtype, jnp.floating)
    ]
    wanted = np.dtype("float32" if typed and all(t.itemsize < 8 for t in typed) else "float64")
    dtype = jax.dtypes.canonicalize_dtype(wanted)
    if typed and dtype != wanted:
        warn(
            "The input is float64, but JAX is set to compute in float32. Call "
            "jax.config.update('jax_enable_x64', True) first, or pass float32 arrays."
        )
    for name, array in arrays.items():
        _require_finite(name, array, dtype, missing_rows)
    return [jnp.asarray(arrays[name], dtype) if name in arrays else None for name in named]


def _warn_of_axes(name: str, value: object) -> None:
    """Point out a data frame with y before x. Arrays have no names that it could be matched to."""
    axes = column_labels(value)
    letters = "".join(axes).casefold()
    if len(axes) == len(letters) and "".join(sorted(letters)) in {"xy", "xyz"} - {letters}:
        warn(
            f"{name} has the columns {', '.join(axes)}, and they are taken in that order. Put them "
            "in the order of your other points, and give .to_numpy() to confirm it."
        )


def _real(name: str, value: object) -> Array | np.ndarray:
    if has_mask(value):
        raise ValueError(
            f"{name} has masked values, and none may be missing here. Remove or replace them."
        )
    if not isinstance(value, jax.Array):
        value = unmasked(value)
        try:
            value = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        except (TypeError, ValueError):
            raise ValueError(
                f"{name} is not a rectangular array of numbers. Give every row the same length."
            ) from None
    if not (jnp.issubdtype(value.dtype, jnp.floating) or jnp.issubdtype(value.dtype, jnp.integer)):
        raise ValueError(f"{name} must hold real numbers, but its type is {value.dtype}.")
    return _on_automatic_axes(name, value) if isinstance(value, jax.Array) else value


def _on_automatic_axes(name: str, x: Array) -> Array:
    """Move x from a mesh with explicit axes to the same mesh with automatic axes.

    Solvers reshape and pad freely, which JAX allows only where it chooses the shardings itself.
    """
    if AxisType.Explicit not in jax.typeof(x).sharding.mesh.axis_types:
        return x
    if isinstance(x, jax.core.Tracer) or jax.sharding.get_abstract_mesh().explicit_axes:
        raise ValueError(
            f"{name} is sharded over explicit axes, and hamflow needs automatic ones. Make the "
            "mesh with jax.sharding.Mesh(jax.devices(), 'particles')."
        )
    given = x.sharding
    assert isinstance(given, NamedSharding)
    return jax.device_put(
        x, NamedSharding(Mesh(given.mesh.devices, given.mesh.axis_names), given.spec)
    )


def _require_finite(
    name: str, array: Array | np.ndarray, dtype: DTypeLike, missing_rows: bool = False
) -> None:
    if not isinstance(array, jax.core.Tracer) and isinstance(array, jax.Array):
        devices: list[Any] = list(array.sharding.device_set)
        elsewhere = len(devices) > 1 or devices[0].platform != "cpu"
        if elsewhere and concrete(jnp.isfinite(array).all()):  # one flag comes to the host, not all
            return
    values = concrete(array)
    if values is None:
        return
    with np.errstate(over="ignore"):
        good = np.isfinite(values.astype(dtype, copy=False))
    if missing_rows and values.ndim == 2:
        good |= np.isnan(values).all(axis=1, keepdims=True)
    if not good.all():
        where = f", first in row {np.argwhere(~good)[0, 0]} (from 0)" if good.ndim else ""
        raise ValueError(
            f"{name} holds NaN or infinite values in {np.dtype(dtype)}{where}. "
            "Remove or replace them."
        )


def require_points(
    name: str, x: Array, *, dim: int | None = None, empty: bool = False, images: bool = False
) -> None:
    """Refuse anything but points of the shape (N, d).

    `dim` fixes d, `empty` allows N = 0, and `images` also allows the shape (N, H, W, C).
    """
    if x.size == 0 and not (empty and x.ndim >= 2 and all(x.shape[1:])):
        raise ValueError(f"{name} has no points: its shape is {x.shape}. Give at least one.")
    if x.ndim != 2 and not (images and x.ndim == 4):
        remedy = (
            "Use reshape(-1, 1) for points on a line, or reshape(1, -1) for one point."
            if x.ndim < 2
            else "Use jax.vmap for a batch, or reshape(N, -1) to flatten each point."
        )
        raise ValueError(f"{name} must have the shape (N, d), not {x.shape}. {remedy}")
    if dim is not None and x.shape[1] != dim:
        raise ValueError(
            f"{name} has {x.shape[1]} coordinates a point, where {dim} are needed. "
            "Give all points in one dimension."
        )


def require_like(name: str, x: Array, like: Array) -> None:
    """Refuse x unless each of its points has the shape of a point of `like`. It may have none."""
    if like.ndim == 2:
        require_points(name, x, dim=like.shape[1], empty=True)
    elif x.shape[1:] != like.shape[1:]:
        wanted = ", ".join(map(str, like.shape[1:]))
        raise ValueError(f"{name} must be images of the shape (N, {wanted}), not {x.shape}.")


def require_momenta(q: Array, p: Array, names: tuple[str, str] = ("q", "p")) -> None:
    """Refuse momenta that do not pair off with the positions."""
    if q.shape != p.shape:
        raise ValueError(
            f"{names[0]} has the shape {q.shape} and {names[1]} has {p.shape}. "
            "Give one momentum for each point, in the same dimension."
        )


def scalar(name: str, value: object, dtype: DTypeLike) -> Array:
    """Convert one finite number to an array. A concrete number stays concrete under `jit`."""
    array = _real(name, value)
    if array.ndim != 0:
        raise ValueError(f"{name} must be one number, but its shape is {array.shape}.")
    _require_finite(name, array, dtype)
    if isinstance(array, jax.core.Tracer):
        return array.astype(dtype)
    return np.asarray(array, dtype)  # type: ignore[return-value]


def held(value: ArrayLike) -> Array:
    """Convert numbers that a kernel or a solver will hold to floating point.

    They stay with NumPy unless they came from JAX. JAX's first array starts its threads, and a
    process that is forked after that hangs, so merely making an object must not make one. There
    they are in float64 however JAX is set, since a shot may be.
    """
    if isinstance(value, jax.Array) or is_traced(value):
        return jnp.asarray(value, float)
    return np.array(value, float)  # type: ignore[return-value]


def parameter(name: str, value: object) -> Array:
    """Convert finite numbers as `held` does, and refuse any others."""
    array = held(_real(name, value))
    _require_finite(name, array, array.dtype)
    return array


def positive(name: str, value: object, *, or_zero: bool = False) -> Array:
    """Convert a positive number to an array, which has a gradient and causes no retracing."""
    array = _real(name, value)
    need = "zero or more" if or_zero else "greater than zero"
    if array.ndim != 0:
        raise ValueError(f"{name} must be one number, {need}, but its shape is {array.shape}.")
    number = concrete(array)
    if number is not None and not (
        np.isfinite(number) and (number > 0 or (or_zero and number == 0))
    ):
        raise ValueError(f"{name} must be finite and {need}, not {number}.")
    array = held(array)
    if number is None:
        array = nan_unless(jnp.isfinite(array) & (array >= 0 if or_zero else array > 0), array)
    return array


def fraction(name: str, value: ArrayLike, dtype: DTypeLike) -> Array:
    """Convert a number from 0 to 1 to an array, and refuse any other."""
    array = scalar(name, value, dtype)
    number = concrete(array)
    if number is None:
        return nan_unless((array >= 0) & (array <= 1), array)
    if not 0 <= number <= 1:
        raise ValueError(
            f"{name} must be from 0 to 1, where the weights are defined, not {number}."
        )
    return array


def count(name: str, value: Any, *, least: int = 1) -> int:
    """Convert a whole number that is at least `least` to a Python integer, and refuse any other."""
    try:
        number = None if has_mask(value) else operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or not least <= number < 2**31 - 1:
        static = ", and static under jit" if isinstance(value, jax.core.Tracer) else ""
        raise ValueError(
            f"{name} must be a whole number from {least} to about 2e9{static}, not {value!r}."
        )
    return number


def key(value: object) -> PRNGKeyArray:
    """Accept one JAX random key, be it typed or a pair of uint32, and refuse anything else."""
    if isinstance(value, jax.Array | np.ndarray):
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) and value.shape == ():
            return jnp.asarray(value)
        if value.shape == (2,) and value.dtype == "uint32":
            return jnp.asarray(value)
    raise ValueError(f"key must be one random key, such as jax.random.key(0), not {value!r}.")


def not_negative(name: str, value: Any) -> float:
    """Convert a finite number that is zero or more to a Python float, and refuse any other."""
    try:
        number = float(unmasked(value))
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be a finite number, zero or more, not {value!r}.")
    return number


def require_arguments(
    what: str, function: Callable[..., object], names: tuple[str, ...], remedy: str = ""
) -> None:
    """Refuse a function that cannot be called with these arguments, in order."""
    wanted = f"({', '.join(names)})"
    if not callable(function):
        raise ValueError(f"{what} must be a function of {wanted}, not a {type(function).__name__}.")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # it is compiled, and does not say
        return
    try:
        signature.bind(*names)
    except TypeError:
        found = ", ".join(signature.parameters)
        raise ValueError(
            f"{what} must take {wanted}, but it takes ({found}). {remedy}".strip()
        ) from None
