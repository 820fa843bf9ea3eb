"""Check a target, and bring it to the source's frame, where the momenta of all targets compare."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._base import checks
from .._data.shapes import Image
from .._data.specimens import Item, pulled_back
from .._imaging.pyramid import moved_back
from .nodes import leaves_of, with_leaves
from .terms import DataTerm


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


def prepare_target(item: Item, term: DataTerm, how: str, *, role: str = "target") -> Target:
    """Reconcile an item with the source, align it by one of `ALIGNMENTS`, and warn of obstacles.

    Messages call it by its `role`.

    Raises:
        ValueError: If the term cannot compare it with the source.
    """
    name = f"The {role} {item.name}".rstrip()
    term.check(item, name)
    item, notes = term.reconciled(item, item.name or f"the {role}")
    term.check(item, name)  # in a new order, other landmarks are missing
    target = aligned_to(Target(item, item, None, notes), term, how)
    if obstacle := term.obstacle(target.aligned):
        checks.warn(f"{target.label} {obstacle}")
    return target


def aligned_to(target: Target, term: DataTerm, how: str) -> Target:
    """The target in the frame of this term's source."""
    if how == "none":
        return target
    return framed(target, term.alignment(target.given, how))


def framed(target: Target, matrix: Float[np.ndarray, "d+1 d+1"]) -> Target:
    """The target in the frame from which this affine matrix leads to its own."""
    back = {
        key: moved_back(leaf, matrix)
        if isinstance(leaf, Image)
        else dataclasses.replace(leaf, points=pulled_back(leaf.points, matrix))
        for key, leaf in leaves_of(target.given).items()
    }
    return target._replace(aligned=with_leaves(target.given, back), alignment=matrix)
