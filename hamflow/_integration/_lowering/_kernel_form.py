"""Which traced code XLA can compile into one kernel for a CPU."""

import functools
import math
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, primitives

MATHEMATICS = frozenset(
    """abs acos acosh add add_any asin asinh atan atan2 atanh cbrt ceil clamp cos cosh div erf exp
    exp2 expm1 floor integer_pow log log1p logistic max min mul neg pow rem round rsqrt sign sin
    sinh sqrt square sub tan tanh""".split()  # noqa: SIM905
)
_REDUCTIONS = frozenset(
    """argmax argmin cummax cumsum reduce_and reduce_max reduce_min reduce_or reduce_prod
    reduce_sum""".split()  # noqa: SIM905
)
ELEMENTWISE = MATHEMATICS | frozenset(
    """and convert_element_type copy eq ge gt is_finite le le_to lt lt_to name ne not or select_n
    select_if_vmap stop_gradient""".split()  # noqa: SIM905
)
CALLS = frozenset(
    {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "remat2"}
)
_OTHERS = frozenset(
    """broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather iota pad reshape rev
    slice split squeeze stack tile transpose unstack
    cond scan while
    nonbatchable nondifferentiable_backward unvmap_all unvmap_any unvmap_max""".split()  # noqa: SIM905
)
# The most entries in an array that is computed on. XLA hands larger sums to a library.
_LARGEST = 2048


class _UnfitError(Exception):
    """The code holds an operation that is not known to compile into one kernel."""

    pass


def kernel_form(traced: ClosedJaxpr) -> ClosedJaxpr | None:
    """Return the computation in a form that compiles as one kernel, or None if it has none.

    It must be small, and hold only operations that are known to work. Products of matrices do not
    work, so they are rewritten as sums.
    """
    try:
        return ClosedJaxpr(_converted(traced.jaxpr), traced.consts)
    except _UnfitError:
        return None


def _converted(jaxpr: Jaxpr) -> Jaxpr:
    return jaxpr.replace(eqns=[_equation(equation) for equation in jaxpr.eqns])


def _equation(equation: JaxprEqn) -> JaxprEqn:
    name = equation.primitive.name
    inputs = [cast(ShapedArray, each.aval) for each in equation.invars]
    if name == "dot_general":
        (summed, shared), dtype = (
            equation.params["dimension_numbers"],
            cast(ShapedArray, equation.outvars[0].aval).dtype,
        )
        product = jax.make_jaxpr(functools.partial(_product, summed, shared, dtype))(*inputs)
        call = {"call_jaxpr": _parameter(product)}
        return equation.replace(primitive=primitives.closed_call_p, params=call)
    if name in MATHEMATICS or name in _REDUCTIONS:
        is_fit = all(x.size <= _LARGEST and x.dtype.kind != "c" for x in inputs)
    elif name == "scatter":  # at one place, which XLA turns into the update of a slice
        is_fit = inputs[1].ndim == 1
    elif "maybe_set" in (name, str(equation.params.get("prim"))):  # the same, in Equinox's loops
        is_fit = all(x.ndim == 0 for x in inputs[3:])
    else:
        is_fit = name in ELEMENTWISE | CALLS | _OTHERS
    if not is_fit:
        raise _UnfitError(name)
    return equation.replace(params={k: _parameter(v) for k, v in equation.params.items()})


def _parameter(value: object) -> object:
    if isinstance(value, ClosedJaxpr):
        return ClosedJaxpr(_converted(value.jaxpr), value.consts)
    if isinstance(value, Jaxpr):
        return _converted(value)
    if type(value) is tuple:
        return tuple(map(_parameter, value))
    return value


_Axes = tuple[tuple[int, ...], tuple[int, ...]]


def _product(summed: _Axes, shared: _Axes, dtype: jnp.dtype, *factors: Array) -> Array:
    """Compute `lax.dot_general` by an elementwise product and a sum."""
    sides, shapes = [], []
    for x, inner, batch in zip(factors, summed, shared, strict=True):
        free = [axis for axis in range(x.ndim) if axis not in (*inner, *batch)]
        shapes.append([[x.shape[axis] for axis in axes] for axes in (batch, free, inner)])
        moved = lax.transpose(x.astype(dtype), (*batch, *free, *inner))
        sides.append(moved.reshape([math.prod(sizes) for sizes in shapes[-1]]))
    total = jnp.sum(sides[0][:, :, None] * sides[1][:, None], axis=-1, dtype=dtype)
    return total.reshape(shapes[0][0] + shapes[0][1] + shapes[1][1])
