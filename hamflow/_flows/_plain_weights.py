"""From the weights and biases of a plain network to α."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from .._base import checks
from ._weighted import AbstractWeightedFlow

Flow = TypeVar("Flow", bound=AbstractWeightedFlow)


def alpha_of(
    blank: Flow, plain: Callable[[Flow], tuple[Array, Array]], weights: Array, biases: Array
) -> Array:
    """The α for which `plain` gives these, in a flow like `blank`.

    `plain` only moves and scales the entries of α, so its transpose undoes it but for the scales.
    """
    (zero,) = blank.parameters()
    scales, transpose = jax.vjp(lambda alpha: plain(blank.with_parameters([alpha])), zero + 1)
    if (weights.shape, biases.shape) != (wanted := tuple(x.shape for x in scales)):
        raise ValueError(
            f"For this kernel, weights and biases must have the shapes {wanted[0]} and "
            f"{wanted[1]}, not {weights.shape} and {biases.shape}. Stack the layers along the "
            "first axis, each with a row for each output."
        )
    is_held = jnp.all((scales[1] != 0) | (biases == 0))
    if (known := checks.concrete(is_held)) is not None and not known:
        raise ValueError(
            "This kernel has no constant feature, so its layers have no biases. Give zeros, or "
            "use hf.kernels.Activation."
        )
    return checks.nan_unless(is_held, transpose((weights, biases))[0] / transpose(scales)[0])
