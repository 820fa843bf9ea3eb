"""Lay a batch out so that its members lie side by side in a vector register.

`vmap` puts the members along the first axis, and a CPU's vectors run along the last. So the batched
code is run with the axes of every array reversed.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from ._kernel_form import CALLS, ELEMENTWISE


def with_members_last(traced: ClosedJaxpr) -> Callable[..., list[Array]]:
    """Return the traced function, with the axes of its inner arrays reversed.

    The code must have passed `kernel_form`. The inputs and the results keep their layout.
    """
    return lambda *inputs: [y.T for y in _run(traced, *map(jnp.transpose, inputs))]


def _run(traced: ClosedJaxpr, *inputs: Array) -> list[Array]:
    """Evaluate the jaxpr on inputs whose axes are reversed, and return results reversed alike."""
    jaxpr = traced.jaxpr
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    values.update(zip(jaxpr.constvars, map(_reversed, traced.consts), strict=True))

    def read(atom: Var | Literal) -> Array:
        return _reversed(atom.val) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _reversed(x: Array) -> Array:
    return jnp.transpose(x) if jnp.ndim(x) > 1 else x


def _retraced(traced: ClosedJaxpr) -> ClosedJaxpr:
    inputs = [x.update(shape=x.shape[::-1]) for x in traced.in_avals]
    return jax.make_jaxpr(functools.partial(_run, traced))(*inputs)


def _apply(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """Apply one equation to reversed arrays. A primitive with no rule here is transposed back."""
    name, params = equation.primitive.name, equation.params

    def bind(inputs: list[Array], **changes: object) -> list[Array]:
        results = equation.primitive.bind(*inputs, **(params | changes))
        return results if equation.primitive.multiple_results else [results]

    def mirrored(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
        return tuple(rank - 1 - axis for axis in reversed(axes))

    rank = jnp.ndim(inputs[0]) if inputs else 0
    match name:
        case _ if name in ELEMENTWISE:
            return bind(inputs)
        case _ if name in CALLS:
            body = params.get("jaxpr") or params["call_jaxpr"]
            return _run(ClosedJaxpr(body, []) if type(body) is Jaxpr else body, *inputs)
        case "while":
            return _loop(inputs, **params)
        case "cond":
            return bind(inputs, branches=tuple(map(_retraced, params["branches"])))
        case "scan":  # which keeps its own axis first
            body = params["jaxpr"]
            pairs = zip(inputs, body.in_avals, strict=True)
            inputs = [jnp.moveaxis(x, -1, 0) if jnp.ndim(x) > one.ndim else x for x, one in pairs]
            pairs = zip(bind(inputs, jaxpr=_retraced(body)), body.out_avals, strict=True)
            return [jnp.moveaxis(y, 0, -1) if y.ndim > one.ndim else y for y, one in pairs]
        case "broadcast_in_dim":
            shape, kept = params["shape"], params["broadcast_dimensions"]
            return [lax.broadcast_in_dim(inputs[0], shape[::-1], mirrored(kept, len(shape)))]
        case "transpose":
            return bind(inputs, permutation=mirrored(params["permutation"], rank))
        case "squeeze" | "rev":
            return bind(inputs, dimensions=mirrored(params["dimensions"], rank))
        case "reduce_and" | "reduce_max" | "reduce_min" | "reduce_or" | "reduce_sum":
            return bind(inputs, axes=mirrored(params["axes"], rank))
        case "concatenate":
            return bind(inputs, dimension=rank - 1 - params["dimension"])
        case "slice" | "pad":
            return bind(inputs, **{k: v and v[::-1] for k, v in params.items()})
        case "dynamic_slice":
            return bind([inputs[0], *inputs[:0:-1]], slice_sizes=params["slice_sizes"][::-1])
        case "dynamic_update_slice":
            return bind([*inputs[:2], *inputs[:1:-1]])
    return [_reversed(y) for y in bind([_reversed(x) for x in inputs])]


def _loop(
    inputs: list[Array],
    *,
    cond_jaxpr: ClosedJaxpr,
    body_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[Array]:
    """Run a while loop. If each member has its own condition, members that are done stand still."""
    count = cond_nconsts + body_nconsts

    def goes_on(state: list[Array]) -> Array:
        return _run(cond_jaxpr, *inputs[:cond_nconsts], *state)[0]

    def body(state: list[Array]) -> list[Array]:
        following = _run(body_jaxpr, *inputs[cond_nconsts:count], *state)
        if not cond_jaxpr.out_avals[0].ndim:
            return following
        moves, pairs = goes_on(state), zip(following, state, strict=True)
        return [lax.select(jnp.broadcast_to(moves, old.shape), new, old) for new, old in pairs]

    return lax.while_loop(lambda state: jnp.any(goes_on(state)), body, inputs[count:])
