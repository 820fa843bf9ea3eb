"""Leave the training rows out of every part of a model that can predict without them."""

import dataclasses
from typing import TypeVar, cast

import jax

from .._fitting import Model
from .._flows import AbstractFlow, without_points
from .._supervised import Trained
from ..kernels import Warped
from ..losses import Head

Part = TypeVar("Part")


class Compactor:
    """Call it on a model. It notes each flow and head that it meets.

    Attributes:
        reduced: The names of the classes of those that now hold no rows.
        kept: The same for those that need theirs.
    """

    def __init__(self) -> None:
        self.reduced: list[str] = []
        self.kept: list[str] = []

    def __call__(self, part: Part) -> Part:
        return cast(Part, self._compact(part))

    def _compact(self, part: object) -> object:
        if isinstance(part, Trained):
            kernel, head_kernel = self._in_warps((part.settings.kernel, part.settings.head_kernel))
            settings = dataclasses.replace(part.settings, kernel=kernel, head_kernel=head_kernel)
            return dataclasses.replace(part, model=self(part.model), settings=settings)
        if isinstance(part, Model):
            return Model(self(part.flow), self(part.head))
        if not isinstance(part, AbstractFlow | Head):
            return part
        smaller = _without_rows(part) if isinstance(part, Head) else without_points(part)
        (self.kept if smaller is None else self.reduced).append(type(part).__name__)
        return self._in_warps(part if smaller is None else smaller)

    def _in_warps(self, tree: Part) -> Part:
        """A warped kernel holds a flow, with training rows of its own."""

        def compact(leaf: object) -> object:
            if isinstance(leaf, Warped):
                return Warped(self._in_warps(leaf.kernel), self(leaf.warp))
            return leaf

        return jax.tree.map(compact, tree, is_leaf=lambda node: isinstance(node, Warped))


def _without_rows(head: Head) -> Head | None:
    if head.alpha is None:
        return None
    return Head(head.kernel, head.points[:0], head.coefficients[:0], head.alpha, noise=None)
