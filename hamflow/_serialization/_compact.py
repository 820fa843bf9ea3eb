"""Leave the training rows out of every part of a model that can predict without them."""

import dataclasses
from typing import TypeVar, cast

import jax
import numpy as np

from .. import kernels
from .._base.spelling import option
from .._fitting import Model
from .._flows import AbstractFlow, as_weights, compacted
from .._supervised import Trained
from ..kernels import Warped
from ..losses import Head, with_gram_matrix

Part = TypeVar("Part")


class Compactor:
    """Call it on a model to get the same model without its training rows.

    Args:
        compact: Whether to keep nothing but what predicts. Otherwise a head keeps its error bound
            if it can, and a network stays a flow of its own class.

    Attributes:
        reduced: The class names of the flows and heads that now hold no rows.
        kept: The class names of the flows and heads that cannot predict without their rows.
        has_removed_rows: Whether any part had rows, and now has none.
        warnings: What the user must be told about the error bound.
    """

    def __init__(self, *, compact: bool) -> None:
        self._is_compact = compact
        self._wants_bound = not compact
        self.reduced: list[str] = []
        self.kept: list[str] = []
        self.has_removed_rows = False
        self.warnings: list[str] = []

    def __call__(self, part: Part) -> Part:
        return cast(Part, self._reduce(part))

    def _reduce(self, part: object) -> object:
        if isinstance(part, Trained):
            if part.classes is not None:  # a classifier offers no error bound
                self._wants_bound = False
            kernel, head_kernel = self._in_warps((part.settings.kernel, part.settings.head_kernel))
            settings = dataclasses.replace(part.settings, kernel=kernel, head_kernel=head_kernel)
            return dataclasses.replace(part, model=self(part.model), settings=settings)
        if isinstance(part, Model):
            return Model(self(part.flow), self(part.head))
        smaller: AbstractFlow | Head | None
        if isinstance(part, Head):
            smaller = self._head_without_rows(part)
        elif isinstance(part, AbstractFlow):
            smaller = compacted(part) if self._is_compact else as_weights(part)
        else:
            return part
        (self.kept if smaller is None else self.reduced).append(type(part).__name__)
        self.has_removed_rows |= smaller is not None and len(part.points) > 0
        return self._in_warps(part if smaller is None else smaller)

    def _in_warps(self, tree: Part) -> Part:
        """A warped kernel holds a flow with training rows of its own, so leave those out too."""

        def compact(leaf: object) -> object:
            if isinstance(leaf, Warped):
                return Warped(self._in_warps(leaf.kernel), self(leaf.warp))
            return leaf

        return jax.tree.map(compact, tree, is_leaf=lambda node: isinstance(node, Warped))

    def _head_without_rows(self, head: Head) -> Head | None:
        """The head by its weights, or None if its kernel has no features."""
        if head.alpha is None:
            return None
        if self._wants_bound and head.noise is not None:
            if not len(head.points):
                return head
            if self._may_keep_bound(head, features=head.alpha.shape[-1]):
                return with_gram_matrix(head)
        return Head(head.kernel, head.points[:0], head.coefficients[:0], head.alpha, noise=None)

    def _may_keep_bound(self, head: Head, features: int) -> bool:
        """Whether the file may hold the Gram matrix of the head's features, for the error bound.

        That matrix is a sum of one term for each row. With no more rows than features the terms
        are independent, so it is only another way to write the rows down. With more rows it can
        still determine them, for as long as it has as many distinct entries as they have numbers.
        `scripts/recover_rows.py` measures both cases.
        """
        space, rows = kernels.feature_space(head.kernel), _distinct_rows(head)
        if space is None or not space.has_matrix:
            cause = "which for this kernel needs the training rows"
        elif len(rows) <= features:
            cause = (
                f"from which anyone could recover the {len(rows):,} training rows, since the head "
                f"has as many as {features:,} features"
            )
        else:
            if rows.size <= features * (features + 1) // 2:
                self.warnings.append(
                    f"the file holds no training rows, but with only {len(rows):,} of them, a "
                    "search may recover them from the matrix that gives the error bound. If they "
                    f"are confidential, leave the bound out with {option('compact', True)}."
                )
            return True
        self.warnings.append(
            f"the model was saved without its error bound, {cause}. It predicts the same. Give "
            f"{option('keep_rows', True)} to keep the rows and the bound, or "
            f"{option('compact', True)} to leave both out without this warning."
        )
        return False


def _distinct_rows(head: Head) -> np.ndarray:
    """The distinct points of positive weight. No other row helps to hide them in a Gram matrix."""
    noise = np.broadcast_to(np.asarray(head.noise), len(head.points))
    has_weight = noise * np.finfo(noise.dtype).eps <= noise.min()
    return np.unique(np.asarray(head.points)[has_weight], axis=0)
