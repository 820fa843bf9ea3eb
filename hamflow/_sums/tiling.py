"""Sums over all pairs of two sets of points, a tile at a time, so that no N×M array exists.

If the points are on a mesh of devices, each device takes its own share of them first.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.extend.backend
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh, PartitionSpec

PAIRS = 2**20
"""Pairs in a tile: enough to keep all cores busy, and few enough to stay in their shared cache."""

# The most sources in a tile. Its other side has as many targets as `PAIRS` allows.
_COLUMNS = 2**12
# A GPU's tile is this many times as large: it has no cache to fit in, and a launch costs more.
_ACCELERATOR_FACTOR = 32

# Trees of arrays. Those of rows, of points and of weights each share the length of a first axis.
Tree = TypeVar("Tree")
Fixed = TypeVar("Fixed")
Rows = TypeVar("Rows")
Sources = TypeVar("Sources")
Weights = TypeVar("Weights")
Result = TypeVar("Result")

matmul = functools.partial(jnp.matmul, precision="highest")
"""The matrix product in full precision, which some GPUs do not give by default."""


def by_device(on_cpu: Callable[[], Result], elsewhere: Callable[[], Result]) -> Result:
    """Call `on_cpu` in code that is compiled for a CPU, and `elsewhere` in any other code."""
    if _has_only_cpus():  # tracing both would double the wait for nothing
        return on_cpu()
    return lax.platform_dependent(cpu=on_cpu, default=elsewhere)


def _has_only_cpus() -> bool:
    return set(jax.extend.backend.backends()) == {"cpu"}


def sized_for_device(tiled: Callable[[int], Result], on_cpu: int) -> Result:
    """`tiled(size)`, with the size of a tile that suits the device."""
    return by_device(lambda: tiled(on_cpu), lambda: tiled(_ACCELERATOR_FACTOR * on_cpu))


def is_shared(rows: object) -> bool:
    """Whether these arrays' rows will be shared among several devices."""
    return _mesh(rows) is not None


def is_spread(tree: object) -> bool:
    """Whether any array of the tree is on several devices, or a mesh of several is in use."""
    arrays = [x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array)]
    return jax.sharding.get_abstract_mesh().size > 1 or any(len(x.devices()) > 1 for x in arrays)


def _mesh(tree: object) -> AbstractMesh | None:
    """The mesh in use, or that of the arrays, if there is one whose devices can share them."""
    ambient = jax.sharding.get_abstract_mesh()
    if ambient.manual_axes:  # this is already one device's share
        return None
    meshes = [ambient, *(jax.typeof(x).sharding.mesh for x in jax.tree.leaves(tree))]
    return next((m for m in meshes if m.are_all_axes_auto and 1 < m.size <= _length(tree)), None)


def _on_each_device(
    function: Callable[[Fixed, Rows], Result],
    mesh: AbstractMesh,
    fixed: Fixed,
    rows: Rows,
    out: PartitionSpec,
) -> Result:
    """Call `function(fixed, share)` on each device, with that device's share of the rows.

    `fixed` is passed as an argument, since JAX cannot differentiate a loop in what such code closes
    over.
    """
    arrays, rest = eqx.partition(fixed, eqx.is_array)
    return jax.shard_map(
        lambda arrays, share: function(eqx.combine(arrays, rest), share),
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec(mesh.axis_names)),
        out_specs=out,
        check_vma=False,
    )(arrays, rows)


def _padded(tree: Tree, length: int, mode: str) -> Tree:
    extra = length - _length(tree)
    if not extra:
        return tree
    return jax.tree.map(lambda x: jnp.pad(x, [(0, extra)] + [(0, 0)] * (x.ndim - 1), mode), tree)


def _length(tree: object) -> int:
    return len(jax.tree.leaves(tree)[0])


def split(tree: Tree, most: int, mode: str) -> Tree:
    """Cut the first axis into equal pieces of at most `most`, padding the last."""
    length = _length(tree)
    pieces = -(-length // most)
    size = -(-length // pieces)
    whole = _padded(tree, pieces * size, mode)
    return jax.tree.map(lambda x: x.reshape(pieces, size, *x.shape[1:]), whole)


def map_rows(tile: Callable[[Rows], Result], rows: Rows, most: int) -> Result:
    """Compute `tile(rows)` on at most `most` rows at a time. Reverse mode recomputes each tile."""
    length = _length(rows)
    if length <= most:
        return tile(rows)
    pieces = lax.map(jax.checkpoint(tile, prevent_cse=False), split(rows, most, "edge"))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:length], pieces)


def sum_blocks(
    block: Callable[[Sources, Weights], Result], points: Sources, weights: Weights, most: int
) -> Result:
    """`block(points, weights)`, which is linear in the weights, as a sum over short blocks."""
    if _length(points) <= most:
        return block(points, weights)
    blocks = split(points, most, "edge"), split(weights, most, "constant")
    shapes = jax.eval_shape(block, *jax.tree.map(lambda x: x[0], blocks))
    term = jax.checkpoint(block, prevent_cse=False)

    def add(total: Result, piece: tuple[Sources, Weights]) -> tuple[Result, None]:
        return jax.tree.map(jnp.add, total, term(*piece)), None

    return lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), blocks)[0]


def on_shares(function: Callable[[Fixed, Rows], Result], fixed: Fixed, rows: Rows) -> Result:
    """`function(fixed, rows)`, which gives one result a row, with each device taking some rows."""
    if (mesh := _mesh(rows)) is None:
        return function(fixed, rows)
    length = _length(rows)
    whole = _padded(rows, length + -length % mesh.size, "edge")
    results = _on_each_device(function, mesh, fixed, whole, PartitionSpec(mesh.axis_names))
    return jax.tree.map(lambda x: x[:length], results)


def map_shared(
    tile: Callable[[Fixed, Rows], Result], fixed: Fixed, rows: Rows, most: int
) -> Result:
    """Compute `tile(fixed, rows)` as `map_rows` does, with the rows shared among the devices.

    `most` is the size of a tile on a CPU.
    """

    def each(fixed: Fixed, rows: Rows) -> Result:
        return sized_for_device(
            lambda most: map_rows(functools.partial(tile, fixed), rows, most), most
        )

    return on_shares(each, fixed, rows)


def sum_shared(
    block: Callable[[Fixed, Sources, Weights], Result],
    fixed: Fixed,
    points: Sources,
    weights: Weights,
    most: int,
) -> Result:
    """`sum_blocks` of `block(fixed, points, weights)`. Only its results cross between devices."""
    if (mesh := _mesh((points, weights))) is None:
        return sized_for_device(
            lambda most: sum_blocks(functools.partial(block, fixed), points, weights, most), most
        )

    def each(fixed: Fixed, share: tuple[Sources, Weights]) -> Result:
        return lax.psum(sum_shared(block, fixed, share[0], share[1], most), mesh.axis_names)

    length = _length(points) + -_length(points) % mesh.size
    whole = _padded(points, length, "edge"), _padded(weights, length, "constant")
    return _on_each_device(each, mesh, fixed, whole, PartitionSpec())


def sum_pairs(
    tile: Callable[[Rows, Sources, Weights], Result],
    rows: Rows,
    points: Sources,
    weights: Weights,
    per_pair: int = 1,
) -> Result:
    """`tile(rows, points, weights)`: one result a row, linear in the weights of the points.

    `per_pair` is how many numbers the tile holds for each pair.
    """
    pairs = max(PAIRS // per_pair, 1)
    columns = min(_length(points), _COLUMNS, pairs)

    def strip(fixed: tuple[Sources, Weights], some: Rows) -> Result:
        return sum_blocks(functools.partial(tile, some), fixed[0], fixed[1], columns)

    return map_shared(strip, (points, weights), rows, pairs // columns)
