"""What `fit` needs from a flow."""

import abc
from collections.abc import Callable
from typing import Self

import equinox as eqx
import numpy as np
from jax import Array

Metric = Callable[[Array], Array]
"""Turns a gradient into a change of the parameters: the inverse of a metric on them."""


class AbstractFlow(eqx.Module):
    """A deformation whose parameters `fit` can choose."""

    @abc.abstractmethod
    def _parameters(self) -> Array: ...

    @abc.abstractmethod
    def _with(self, parameters: Array) -> Self: ...

    @abc.abstractmethod
    def _end(self) -> Array:
        """Where the flow takes its points; NaN if it fails."""

    @abc.abstractmethod
    def _energy(self) -> Array:
        """E."""

    @abc.abstractmethod
    def _metric(self) -> Metric: ...

    @abc.abstractmethod
    def _random_change(self, rng: np.random.Generator) -> Array:
        """A change of the parameters that is large enough to reach another minimum."""

    def _approximation(self, level: int) -> Self | None:
        """The flow to search with, finer with each level; None past the finest."""
        return self if level == 0 else None

    def _exact(self) -> Self:
        """The flow that this one stands for, without an error of discretisation."""
        return self
