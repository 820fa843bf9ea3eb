"""Sums over all pairs of two sets of points, a tile at a time, so that no N×M array exists."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

PAIRS = 2**20
"""Pairs in a tile: enough to keep all cores busy, and few enough to stay in their shared cache."""

_COLUMNS = 2**12

matmul = functools.partial(jnp.matmul, precision="highest")
"""The matrix product in full precision, which some GPUs do not give by default."""


def _length(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def _split(tree: Any, most: int, mode: str) -> Any:
    """Cut the first axis into equal pieces of at most `most`, padding the last."""
    length = _length(tree)
    pieces = -(-length // most)
    size = -(-length // pieces)

    def split(x: Array) -> Array:
        padding = [(0, pieces * size - length)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding, mode).reshape(pieces, size, *x.shape[1:])

    return jax.tree.map(split, tree)


def map_rows(tile: Callable[[Any], Any], rows: Any, most: int) -> Any:
    """`tile(rows)`, computed on at most `most` rows at a time, and again on the way back."""
    length = _length(rows)
    if length <= most:
        return tile(rows)
    pieces = lax.map(jax.checkpoint(tile, prevent_cse=False), _split(rows, most, "edge"))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:length], pieces)


def sum_blocks(block: Callable[[Any, Any], Any], points: Any, weights: Any, most: int) -> Any:
    """`block(points, weights)`, which is linear in the weights, as a sum over short blocks."""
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
    pairs = max(PAIRS // per_pair, 1)
    columns = min(_length(points), _COLUMNS, pairs)
    return map_rows(
        lambda some: sum_blocks(lambda y, w: tile(some, y, w), points, weights, columns),
        rows,
        pairs // columns,
    )
