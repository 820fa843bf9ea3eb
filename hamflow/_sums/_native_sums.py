"""The base class of the ways to sum that are one call of `_native_call`."""

import abc
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._base.types import Points, Scalar
from .._native import loading
from . import _native_call, tiling
from ._interface import (
    Force,
    Formula,
    PairSums,
    RadialFormula,
    Sizes,
    Sources,
    SourceWeights,
    Velocity,
    Weights,
)
from ._native_call import Ends, Handler, Operation

MOST_COLUMNS = 6
"""The most columns of weights in one call of the C++. A varifold in 3-D has this many."""


class NativeSums(PairSums):
    """Sums by the C++, for a built-in profile in one to three dimensions."""

    is_native = True

    formula: RadialFormula
    instruction_set: str | None = eqx.field(
        static=True, default_factory=lambda: loading.native().instruction_set
    )

    @classmethod
    def supports(cls, formula: Formula, sizes: Sizes) -> bool:
        return (
            isinstance(formula, RadialFormula)
            and formula.family is not None
            and 1 <= sizes.dimensions <= 3
            and sizes.columns > 0
            and sizes.dtype in (np.float32, np.float64)
            and not (cls.is_native and loading.native().instruction_set is None)
        )

    def _pays_in_xla(self, sizes: Sizes) -> bool:
        """Whether XLA has a way to follow this one that is faster than its tiles."""
        return False

    @abc.abstractmethod
    def _handler(self, dtype: np.dtype) -> tuple[str, dict[str, int | float], ArrayLike]:
        """The name of the function of the C++, its attributes, and its array of parameters."""

    def velocity(self, x: Points, y: Sources, p: SourceWeights) -> Velocity:
        return self._at_targets([x], [y, p], force=False, tangent=False)[0]

    def velocity_and_force(
        self, x: Points, a: Weights, y: Sources, p: SourceWeights
    ) -> tuple[Velocity, Force]:
        v, g = self._at_targets([x, a], [y, p], force=True, tangent=False)
        return v, g

    def velocity_tangent(
        self, x: Points, y: Sources, p: SourceWeights, dx: Points, dy: Sources, dp: SourceWeights
    ) -> Velocity:
        return self._at_targets([x, dx], [y, p, dy, dp], force=False, tangent=True)[0]

    def at_both_ends(
        self, x: Points, a: Weights, y: Sources, p: SourceWeights
    ) -> tuple[Array, ...]:
        if tiling.is_shared(x) or tiling.is_shared(y):
            return super().at_both_ends(x, a, y, p)
        return tuple(self._call(Operation(Ends.BOTH, True, False), [x, a, y, p]))

    def field(self, q: Points, p: Weights) -> tuple[Velocity, Force]:
        return self._among_themselves([q, p], tangent=False)

    def hessian_product(
        self, q: Points, p: Weights, dq: Points, dp: Weights
    ) -> tuple[Velocity, Force]:
        return self._among_themselves([q, p, dq, dp], tangent=True)

    def energy(self, q: Points, p: Weights) -> Scalar:
        return jnp.sum(p * self.field(q, p)[0])

    def _among_themselves(self, side: list[Array], *, tangent: bool) -> tuple[Velocity, Force]:
        """The field of `[q, p]`, or its tangent for `[q, p, dq, dp]`."""
        if tiling.is_shared(side):
            v, g = self._at_targets(side, side, force=True, tangent=tangent)
        else:
            v, g = self._call(Operation(Ends.SAME, True, tangent), side)
        return v, g

    def _at_targets(
        self, targets: list[Array], sources: list[Array], *, force: bool, tangent: bool
    ) -> list[Array]:
        """On a mesh of devices, each takes its share of the targets, and all the sources."""
        operation = Operation(Ends.TARGETS, force, tangent)
        return tiling.on_shares(
            lambda fixed, share: fixed[0]._call(operation, [*share, *fixed[1]]),
            (self, sources),
            targets,
        )

    def _call(self, operation: Operation, arrays: Sequence[Array]) -> list[Array]:
        """The operation's results on one device, for weights of any number of columns."""
        dtype = jnp.result_type(*arrays)
        arrays = [jnp.asarray(array, dtype) for array in arrays]
        name, attributes, parameters = self._handler(dtype)
        profile, family = self.formula.profile, self.formula.family
        assert family is not None
        x, (y, p) = arrays[0], arrays[operation.first_source() :][:2]
        pays = self._pays_in_xla(Sizes(len(x), len(y), x.shape[1], p.shape[1], dtype))
        instruction_set = self.instruction_set if self.is_native else None
        handler = Handler(name, instruction_set, tuple(attributes.items()), profile, family, pays)

        def call(*arrays: Array) -> list[Array]:
            return _native_call.call(handler, operation, jnp.asarray(parameters, dtype), *arrays)

        columns = p.shape[1]
        if columns <= 3 or columns == MOST_COLUMNS:
            return call(*arrays)

        # Other numbers of columns go in groups of the most, as a batch. Their forces add up.
        groups = -(-columns // MOST_COLUMNS)

        def grouped(weights: Array) -> Array:
            padded = jnp.pad(weights, [(0, 0), (0, groups * MOST_COLUMNS - columns)])
            return padded.reshape(len(weights), groups, MOST_COLUMNS)

        weighted = operation.weighted()
        arrays = [grouped(x) if flag else x for x, flag in zip(arrays, weighted, strict=True)]
        results = jax.vmap(call, [1 if flag else None for flag in weighted], 1)(*arrays)
        return [
            result.sum(axis=1)
            if operation.force and k % 2
            else result.reshape(len(result), groups * MOST_COLUMNS)[:, :columns]
            for k, result in enumerate(results)
        ]
