"""Check a target, and bring it to the source's frame, where the momenta of all targets compare."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .. import _checks
from .._flows import align
from .._shapes import Shape
from ._reconcile import reconcile
from ._specimens import Item
from ._terms import DataTerm


class Target(NamedTuple):
    """A target that is ready to be fitted."""

    given: Item
    """In the source's unit, and in its order of axes and of labels."""
    aligned: Item
    """The same in the source's frame."""
    alignment: Float[np.ndarray, "d+1 d+1"] | None
    """The affine map from that frame back to its own, if they differ."""
    notes: tuple[str, ...] = ()
    """What was converted or assumed, from what its file and the source's say of themselves."""

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.given.name or "target"


def prepare_target(item: Item, term: DataTerm, how: str) -> Target:
    """Reconcile an item with the source, align it by one of `ALIGNMENTS`, and warn of obstacles.

    Raises:
        ValueError: If the term cannot compare it with the source.
    """
    name = f"The target {item.name}".rstrip()
    term.check(item, name)
    notes: tuple[str, ...] = ()
    if isinstance(item, Shape):
        item, notes, *_ = reconcile(
            item, term.source, item.name or "the target", "the source", matched=term.is_matched
        )
        term.check(item, name)  # in a new order, other landmarks are missing
    target = Target(item, item, None, notes)
    if how != "none" and isinstance(item, Shape):
        matrix = align(term.source, item, scale=how == "similarity", matched=term.is_matched)
        back = (item.points - matrix[:-1, -1]) @ np.linalg.inv(matrix[:-1, :-1]).T
        target = Target(item, dataclasses.replace(item, points=back), matrix, notes)
    if obstacle := term.obstacle(target.aligned):
        _checks.warn(f"{target.label} {obstacle}")
    return target
