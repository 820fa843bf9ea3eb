"""Sums over all pairs of two sets of points, a tile at a time, so that no N×M array exists.

If the points are on a mesh of devices, each device takes its own share of them first.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

PAIRS = 2**20
"""Pairs in a tile: enough to keep all cores busy, and few enough to stay in their shared cache."""

_COLUMNS = 2**12
_ACCELERATOR = 32

matmul = functools.partial(jnp.matmul, precision="highest")
"""The matrix product in full precision, which some GPUs do not give by default."""


def for_device(entries: int) -> int:
    """A tile's size. An accelerator has no cache to fit in, and needs more work for each launch."""
    return entries if jax.default_backend() == "cpu" else _ACCELERATOR * entries


def _mesh(tree: Any) -> Any:
    """The mesh in use, or that of the arrays, if there is one whose devices can share them."""
    ambient = jax.sharding.get_abstract_mesh()
    if ambient.manual_axes:  # this is already one device's share
        return None
    meshes = [ambient, *(jax.typeof(x).sharding.mesh for x in jax.tree.leaves(tree))]
    return next((m for m in meshes if m.are_all_axes_auto and 1 < m.size <= _length(tree)), None)


def _shared(function: Callable[..., Any], mesh: Any, *, summed: bool) -> Callable[..., Any]:
    rows = PartitionSpec(mesh.axis_names)
    results = PartitionSpec() if summed else rows
    return jax.shard_map(function, mesh=mesh, in_specs=rows, out_specs=results, check_vma=False)


def _padded(tree: Any, length: int, mode: str) -> Any:
    extra = length - _length(tree)
    if not extra:
        return tree
    return jax.tree.map(lambda x: jnp.pad(x, [(0, extra)] + [(0, 0)] * (x.ndim - 1), mode), tree)


def _length(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def _split(tree: Any, most: int, mode: str) -> Any:
    """Cut the first axis into equal pieces of at most `most`, padding the last."""
    length = _length(tree)
    pieces = -(-length // most)
    size = -(-length // pieces)
    whole = _padded(tree, pieces * size, mode)
    return jax.tree.map(lambda x: x.reshape(pieces, size, *x.shape[1:]), whole)


def map_rows(tile: Callable[[Any], Any], rows: Any, most: int) -> Any:
    """`tile(rows)`, computed on at most `most` rows at a time, and again on the way back."""
    length = _length(rows)
    if mesh := _mesh(rows):
        each = _shared(lambda rows: map_rows(tile, rows, most), mesh, summed=False)
        results = each(_padded(rows, length + -length % mesh.size, "edge"))
        return jax.tree.map(lambda x: x[:length], results)
    if length <= most:
        return tile(rows)
    pieces = lax.map(jax.checkpoint(tile, prevent_cse=False), _split(rows, most, "edge"))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:length], pieces)


def sum_blocks(block: Callable[[Any, Any], Any], points: Any, weights: Any, most: int) -> Any:
    """`block(points, weights)`, which is linear in the weights, as a sum over short blocks."""
    if mesh := _mesh((points, weights)):

        def share(points: Any, weights: Any) -> Any:
            return lax.psum(sum_blocks(block, points, weights, most), mesh.axis_names)

        length = _length(points) + -_length(points) % mesh.size
        padded = _padded(points, length, "edge"), _padded(weights, length, "constant")
        return _shared(share, mesh, summed=True)(*padded)
    if _length(points) <= most:
        return block(points, weights)
    blocks = _split(points, most, "edge"), _split(weights, most, "constant")
    shapes = jax.eval_shape(block, *jax.tree.map(lambda x: x[0], blocks))
    term = jax.checkpoint(block, prevent_cse=False)

    def add(total: Any, piece: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, term(*piece)), None

    return lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), blocks)[0]


def sum_pairs(
    tile: Callable[[Any, Any, Any], Any], rows: Any, points: Any, weights: Any, per_pair: int = 1
) -> Any:
    """`tile(rows, points, weights)`: one result a row, linear in the weights of the points.

    `per_pair` is how many numbers the tile holds for each pair.
    """
    pairs = max(for_device(PAIRS) // per_pair, 1)
    columns = min(_length(points), _COLUMNS, pairs)
    return map_rows(
        lambda some: sum_blocks(lambda y, w: tile(some, y, w), points, weights, columns),
        rows,
        pairs // columns,
    )
