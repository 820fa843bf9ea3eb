"""Check a target, and bring it to the source's frame, where the momenta of all targets compare."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .. import _checks
from .._flows import align
from .._shapes import Shape
from ._specimens import Item
from ._terms import DataTerm


class Target(NamedTuple):
    """A target that is ready to be fitted."""

    given: Item
    aligned: Item
    """The same in the source's frame."""
    alignment: Float[np.ndarray, "d+1 d+1"] | None
    """The affine map from that frame back to its own, if they differ."""

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.given.name or "target"


def prepare_target(item: Item, term: DataTerm, how: str) -> Target:
    """Align an item by one of `ALIGNMENTS`, and warn if it will be hard to reach.

    Raises:
        ValueError: If the term cannot compare it with the source.
    """
    term.check(item, f"The target {item.name}".rstrip())
    target = Target(item, item, None)
    if how != "none" and isinstance(item, Shape):
        matrix = align(term.source, item, scale=how == "similarity", matched=term.is_matched)
        back = (item.points - matrix[:-1, -1]) @ np.linalg.inv(matrix[:-1, :-1]).T
        target = Target(item, dataclasses.replace(item, points=back), matrix)
    if obstacle := term.obstacle(target.aligned):
        _checks.warn(f"{target.label} {obstacle}")
    return target
