"""Which leaves of a model an optimiser may change."""

import equinox as eqx
import jax
from jaxtyping import PyTree

from ..kernels import AbstractKernel
from ._base import AbstractFlow
from ._compact import CompactFlow

_PACKAGE = __name__.partition(".")[0]


def trainable(model: PyTree) -> PyTree[bool]:
    """Return a filter for `eqx.partition` that selects the arrays which an optimiser may change.

    Within hamflow's objects it selects only each flow's weights or momenta. Points, nuggets,
    kernels' widths, random features and fitted heads therefore stay fixed. In the rest of the
    model, such as an `eqx.nn.Linear`, it selects every floating-point array.

    Examples:
        >>> import equinox as eqx, jax
        >>> flow = hf.LayerFlow(hf.KernelHamiltonian(hf.kernels.Activation()), dim=2, layers=8)
        >>> weights, rest = eqx.partition(flow, hf.trainable(flow))
        >>> [leaf.shape for leaf in jax.tree.leaves(weights)]
        [(8, 2, 3)]
    """
    return jax.tree.map(_selected, model, is_leaf=_is_ours)


def _is_ours(node: object) -> bool:
    """Whether the node is of one of hamflow's classes, or of a user's subclass such as a kernel."""
    return any(kind.__module__.startswith(f"{_PACKAGE}.") for kind in type(node).__mro__)


def _selected(node: PyTree) -> PyTree[bool]:
    if not _is_ours(node):
        return eqx.is_inexact_array(node)
    nothing = jax.tree.map(lambda _: False, node)
    if not _parameters(node):
        return nothing
    return eqx.tree_at(_parameters, nothing, replace_fn=lambda _: True)


def _parameters(node: PyTree) -> list[PyTree]:
    """The parameters of a flow, or of the flow in a `Model`."""
    if isinstance(node, CompactFlow):
        return _parameters(node._network)
    if isinstance(node, AbstractFlow):
        return jax.tree.leaves(node.parameters())
    children = eqx.tree_flatten_one_level(node)[0] if isinstance(node, eqx.Module) else []
    flows = [child for child in children if isinstance(child, AbstractFlow)]
    return [] if isinstance(node, AbstractKernel) else [x for f in flows for x in _parameters(f)]
