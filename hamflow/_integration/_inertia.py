"""Find out from its code whether a velocity is an affine function of the momenta alone.

It is so for the usual H = p·M⁻¹p/2 + V(q), and collocation can then skip half of its sums. The test
follows the degree of each array in p through the jaxpr, and so errs only on the safe side.
"""

import enum
from collections.abc import Callable

from jax import Array
from jax.extend.core import JaxprEqn

from .._base import jaxprs

# The primitives that are linear in all their operands together, if any indices are constant.
_LINEAR = frozenset(
    """add add_any broadcast_in_dim concatenate copy cumsum dynamic_slice dynamic_update_slice
    gather neg pad reduce_sum reshape rev scatter-add scatter_add slice split squeeze stack sub
    transpose unstack""".split()  # noqa: SIM905
)


class _Degree(enum.IntEnum):
    CONSTANT = 0
    AFFINE = 1
    OTHER = 2


def is_affine_in_momenta(velocity: Callable[[Array, Array, Array], Array], *example: Array) -> bool:
    """Return whether `velocity(t, q, p)` is certainly a + B p, with constant a and B."""
    jaxpr, constants = jaxprs.trace(velocity, *example)
    degrees = [_Degree.CONSTANT] * len(constants) + [_Degree.OTHER] * 2 + [_Degree.AFFINE]
    return jaxprs.evaluate(jaxpr, degrees, _apply, _constant)[0] <= _Degree.AFFINE


def _constant(array: object) -> _Degree:
    return _Degree.CONSTANT


def _apply(equation: JaxprEqn, degrees: list[_Degree]) -> list[_Degree]:
    name, highest = equation.primitive.name, max(degrees, default=_Degree.CONSTANT)
    if (function := jaxprs.called(equation)) is not None:
        return jaxprs.evaluate(function, degrees, _apply, _constant)
    keeps_degree = (
        name in _LINEAR
        or (name in ("mul", "dot_general") and sum(degrees) <= _Degree.AFFINE)
        or (name == "div" and not degrees[1])
        or (name == "integer_pow" and equation.params["y"] == 1)
        or (name == "convert_element_type" and equation.params["new_dtype"].kind == "f")
    )
    return [highest if keeps_degree or not highest else _Degree.OTHER] * len(equation.outvars)
