"""Checks of the solvers' options and states."""

import jax
import jax.numpy as jnp
import numpy as np

from ._orders import TOLERANCE
from ._trees import Tree


def check_choice(name: str, value: object, choices: tuple[int | str, ...]) -> None:
    """Require one of the choices, and of their type: 2.0 is no order, and True no stage count."""
    plain = value
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        plain = value.item()
    if type(plain) is not type(choices[0]) or plain not in choices:
        allowed = ", ".join(map(repr, choices[:-1]))
        raise ValueError(f"`{name}` must be {allowed} or {choices[-1]!r}; got {value!r}.")


def check_phase_space(solver: object, y: Tree) -> None:
    """Require a state (q, p) or (q, p, z) in which q and p have the same shape."""
    shapes = jax.tree.map(jnp.shape, y)
    if type(y) is not tuple or len(y) not in (2, 3) or shapes[0] != shapes[1]:
        raise ValueError(
            f"{type(solver).__name__} needs the state to be a tuple (q, p) or (q, p, carried) with "
            f"q and p of the same shape; got shapes {shapes}. For any other state, such as the one "
            "that diffrax.BacksolveAdjoint makes, use GaussLegendre."
        )


def check_particles_alone(solver: object, y: Tree) -> None:
    """Require a state (q, p) of two arrays, which carries no points."""
    check_phase_space(solver, y)
    if len(jax.tree.leaves(y)) != 2:
        raise ValueError(
            f"{type(solver).__name__} steps two arrays q and p, and cannot carry points. "
            "Leave them out, or use another solver."
        )


def coefficients_of(name: str, given: object, *, ndim: int) -> np.ndarray:
    """Convert a method's coefficients to an array. A vector holds weights, which must sum to 1."""
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != ndim or not values.size or not np.isfinite(values).all():
        kind = "a list" if ndim == 1 else "a square matrix, with its zeros written out,"
        raise ValueError(f"`{name}` must be {kind} of finite numbers; got {given!r}.")
    if ndim == 1 and abs(values.sum() - 1) > TOLERANCE:
        raise ValueError(
            f"The coefficients `{name}` must sum to 1; they sum to {float(values.sum())!r}. "
            "Give all of them, to full precision."
        )
    return values
