"""A user's blocks as one block whose arrays have a first axis over the layers."""

import types
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

Block = Callable[[Array], Array]
"""An Equinox module that takes one sample, and returns an array of the same shape."""

_REMEDY = "Make all the blocks alike, or join a BlockFlow of each kind in an hf.Chain."


def stacked(blocks: Sequence[Block]) -> tuple[PyTree[Array], PyTree]:
    """The blocks' arrays, stacked, and all else that they hold, which they must have in common."""
    is_listed = isinstance(blocks, Sequence) and len(blocks) > 0
    if not (is_listed and all(map(callable, blocks))):
        raise ValueError(
            "BlockFlow needs a list of Equinox modules that can be called, one for each layer."
        )
    for k, block in enumerate(blocks[1:], 1):
        if difference := _difference(blocks[0], block):
            raise ValueError(f"Blocks 0 and {k} differ in structure: {difference}. {_REMEDY}")
    if not any(map(eqx.is_inexact_array, jax.tree.leaves(blocks[0]))):
        raise ValueError(
            f"The block, a {type(blocks[0]).__name__}, shows no weights. Make it an eqx.Module "
            "whose fields hold them as arrays. Copy a PyTorch module's weights into one."
        )
    arrays = [jax.tree.leaves(eqx.filter(block, eqx.is_array)) for block in blocks]
    first, rest = eqx.partition(blocks[0], eqx.is_array)
    together = [jnp.stack(each) for each in zip(*arrays, strict=True)]
    return jax.tree.unflatten(jax.tree.structure(first), together), rest


def _difference(first: Block, other: Block) -> str | None:
    """A clause on the first thing in which two blocks differ, apart from their arrays' values."""
    if type(first) is not type(other):
        return f"one is a {type(first).__name__} and one a {type(other).__name__}"
    own, theirs = (
        {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(block)}
        for block in (first, other)
    )
    if lone := sorted(own.keys() ^ theirs.keys()):
        return f"only one has block{lone[0]}"
    for name, leaf in own.items():
        if eqx.is_array(leaf) and eqx.is_array(theirs[name]):
            if leaf.shape != theirs[name].shape:
                return f"block{name} has the shapes {leaf.shape} and {theirs[name].shape}"
        elif not _are_same(leaf, theirs[name]):
            return f"block{name} is {leaf!r} and {theirs[name]!r}, and only arrays may differ"
    if len({jax.tree.structure(first), jax.tree.structure(other)}) > 1:
        return "a static field, such as a padding or a stride, has two values"
    return None


def _are_same(first: object, other: object) -> bool:
    """Whether two values are equal. A lambda is a new object in each block, but has one code."""
    if isinstance(first, types.FunctionType) and isinstance(other, types.FunctionType):
        own, theirs = (
            (f.__code__, f.__defaults__, [cell.cell_contents for cell in f.__closure__ or ()])
            for f in (first, other)
        )
        return bool(eqx.tree_equal(own, theirs))
    return bool(eqx.tree_equal(first, other))
