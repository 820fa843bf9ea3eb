"""The lattice of `_lattice.py` in JAX, for other devices and for where the C++ is missing.

XLA needs arrays whose sizes do not depend on the data, so it cannot hold only the nodes near
points, as the C++ does. Instead the empty stretches of each axis are closed up, and the box that
is left is laid out in a flat array, with strides that are themselves data. Arrays of a few sizes
are compiled, and each sum takes the smallest that holds its box. Points that are too scattered for
the largest are summed exactly.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from jaxtyping import Float, Int

from .._base import checks
from .._base.types import Points
from . import tiling
from ._interface import (
    Force,
    Formula,
    HostPoints,
    PairSums,
    Sizes,
    Sources,
    SourceWeights,
    Velocity,
    Weights,
)

Result = TypeVar("Result")
Nodes = Float[Array, "nodes m"]

# The nodes for each point in the arrays that are compiled. In 3-D and at tol=1e-4, the largest
# holds a box with one point in every 16 cubic widths.
_NODES_FOR_A_POINT = (4, 32, 256)
_LEAST_NODES, _MOST_ENTRIES = 2**15, 2**27
_TOUCHED_AT_ONCE = 2**17  # nodes under the splines of a piece of the points, on a CPU


class _Placed(NamedTuple):
    """Where points lie: the first node of each one's spline, and its distance past that node."""

    first: Int[Array, " n"]
    fractions: Points


@final
class DenseLattice(PairSums):
    """Sums the lattice's kernel. Only forward mode is fast, which is all that `_native_call` needs.

    Attributes:
        taps: The half C_0, C_1, … of the filter.
        exact: What sums points that are too scattered.
        order: The order of the B-spline.
        nodes_per_width: 1/h.
    """

    taps: Float[Array, " taps"]
    exact: PairSums
    order: int = eqx.field(static=True)
    nodes_per_width: float = eqx.field(static=True)

    name = "a dense lattice"

    @classmethod
    def supports(cls, formula: Formula, sizes: Sizes) -> bool:
        """It is never chosen itself, but is what a call of the lattice becomes without the C++."""
        return False

    @classmethod
    def cost(cls, formula: Formula, sizes: Sizes, points: HostPoints | None = None) -> float:
        return float("inf")

    def velocity(self, x: Points, y: Sources, p: SourceWeights) -> Velocity:
        def read(nodes: Nodes, offsets: Array, at: _Placed) -> Velocity:
            return self._in_pieces(lambda some: self._read(nodes, offsets, some), at)

        return self._sum(x, y, p, read, lambda: self.exact.velocity(x, y, p))

    def velocity_and_force(
        self, x: Points, a: Weights, y: Sources, p: SourceWeights
    ) -> tuple[Velocity, Force]:
        def read(nodes: Nodes, offsets: Array, at: _Placed) -> tuple[Velocity, Force]:
            def piece(some: tuple[_Placed, Weights]) -> tuple[Velocity, Force]:
                (first, fractions), weights = some
                v, pull = jax.vjp(
                    lambda t: self._read(nodes, offsets, _Placed(first, t)), fractions
                )
                return v, self.nodes_per_width * pull(weights)[0]

            return self._in_pieces(piece, (at, a))

        return self._sum(x, y, p, read, lambda: self.exact.velocity_and_force(x, a, y, p))

    def _sum(
        self,
        x: Points,
        y: Sources,
        p: SourceWeights,
        read: Callable[[Nodes, Array, _Placed], Result],
        exactly: Callable[[], Result],
    ) -> Result:
        """Spread and convolve in the smallest array that will do, and `read` it at the targets."""
        places = self.nodes_per_width * (y if x is y else jnp.concatenate([x, y]))
        # If the points are constants, XLA would sort them as it compiles, which takes seconds.
        below = lax.optimization_barrier(jnp.floor(lax.stop_gradient(places)))
        indices = _closed_up(
            jnp.where(jnp.isfinite(below), below, 0), self.order + len(self.taps) - 1
        )
        # Past each row is room for the filter's reach, so that no row feels the next.
        sides = indices.max(axis=0) + self.order + len(self.taps) - 1
        strides = jnp.cumprod(jnp.append(sides[1:], 1)[::-1], dtype=indices.dtype)[::-1]
        placed = _Placed(
            jnp.sum(indices * strides[None], axis=1, dtype=indices.dtype), places - below
        )
        targets = jax.tree.map(lambda rows: rows[: len(x)], placed)
        sources = jax.tree.map(lambda rows: rows[len(rows) - len(y) :], placed)
        along = (jnp.arange(self.order, dtype=strides.dtype) * stride for stride in strides)
        offsets = functools.reduce(lambda a, b: (a[:, None] + b[None]).ravel(), along)

        def in_an_array(size: int) -> Result:
            nodes = self._spread(sources, p, offsets, size)
            nodes, _ = lax.scan(
                lambda a, stride: (self._convolved(a, stride), None), nodes, strides
            )
            return read(nodes, offsets, targets)

        wanted = (max(each * len(places), _LEAST_NODES) for each in _NODES_FOR_A_POINT)
        sizes = sorted({min(size, _MOST_ENTRIES // p.shape[1]) for size in wanted})
        volume = jnp.prod(sides.astype(places.dtype))  # which an integer might not hold
        ways: list[Callable[[], Result]] = [functools.partial(in_an_array, size) for size in sizes]
        found = lax.switch(jnp.sum(volume >= jnp.array(sizes, volume.dtype)), [*ways, exactly])
        return jax.tree.map(functools.partial(checks.nan_unless, jnp.isfinite(y).all()), found)

    def _weights(self, fractions: Points) -> Float[Array, "n touched"]:
        """Each point's B-spline at the nodes that it touches."""
        t, pieces = fractions.T[..., None], _pieces(self.order).astype(fractions.dtype)
        along = functools.reduce(lambda total, row: total * t + row, pieces[:, None, None])
        return functools.reduce(
            lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), along
        )

    def _spread(self, sources: _Placed, p: SourceWeights, offsets: Array, size: int) -> Nodes:
        def add(nodes: Nodes, some: tuple[_Placed, SourceWeights]) -> tuple[Nodes, None]:
            (first, fractions), weights = some
            shares = self._weights(fractions)[..., None] * weights[:, None]
            touched = nodes.at[first[:, None] + offsets[None]]
            return touched.add(shares, mode="promise_in_bounds"), None

        def in_pieces_of(touched: int) -> Nodes:
            most = max(touched // len(offsets), 1)
            pieces = tiling.split(sources, most, "edge"), tiling.split(p, most, "constant")
            return lax.scan(add, jnp.zeros((size, p.shape[1]), p.dtype), pieces)[0]

        return tiling.sized_for_device(in_pieces_of, _TOUCHED_AT_ONCE)

    def _convolved(self, nodes: Nodes, stride: Array) -> Nodes:
        """Convolve along the axis that has this stride. The array wraps round, into empty nodes."""
        twice, size = jnp.concatenate([nodes, nodes]), len(nodes)
        total = self.taps[0] * nodes
        for k in range(1, len(self.taps)):
            later, earlier = (
                lax.dynamic_slice_in_dim(twice, at, size) for at in (k * stride, size - k * stride)
            )
            total += self.taps[k] * (later + earlier)
        return total

    def _read(self, nodes: Nodes, offsets: Array, at: _Placed) -> Velocity:
        touched = nodes.at[at.first[:, None] + offsets[None]].get(mode="promise_in_bounds")
        return jnp.einsum("nk,nkm->nm", self._weights(at.fractions), touched, precision="highest")

    def _in_pieces(self, function: Callable[..., Result], rows: object) -> Result:
        each = self.order ** jax.tree.leaves(rows)[1].shape[1]
        return tiling.sized_for_device(
            lambda touched: tiling.map_rows(function, rows, max(touched // each, 1)),
            _TOUCHED_AT_ONCE,
        )


@functools.cache
def _pieces(order: int) -> Float[np.ndarray, "powers nodes"]:
    """The B-spline at each node that a point touches, as a polynomial in the point's fraction."""
    spline = scipy.interpolate.BSpline.basis_element(np.arange(order + 1.0))
    starts = np.arange(order)[::-1]
    return np.array([spline(starts, nu=k) / math.factorial(k) for k in starts])


def _closed_up(nodes: Points, reach: int) -> Int[Array, "n d"]:
    """Number the nodes of each axis from 0, with each gap cut to the kernel's `reach`."""
    order = jnp.argsort(nodes, axis=0)
    rising = jnp.take_along_axis(nodes, order, axis=0)
    gaps = jnp.minimum(jnp.diff(rising, axis=0, prepend=rising[:1]), reach).astype(jnp.int32)
    numbers = jnp.cumsum(gaps, axis=0, dtype=jnp.int32)
    return jnp.put_along_axis(numbers, order, numbers, axis=0, inplace=False)
