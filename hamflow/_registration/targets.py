"""Check a target, and bring it to the source's frame, where the momenta of all targets compare."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from .._base import checks
from .._base.progress import counted, doing
from .._data.grids import Matrix
from .._data.shapes import Image
from .._data.specimens import Item, objects_of, pulled_back, with_objects
from .._imaging.pyramid import moved_back
from .inputs import Unusable
from .terms.base import DataTerm


class Target(NamedTuple):
    """A target that is ready to be fitted.

    Attributes:
        given: The target in the source's unit, and in the source's order of axes and of labels.
        aligned: The same, moved into the source's frame.
        alignment: The affine map from the source's frame to the target's own, if they differ.
        notes: What was converted or assumed, from what its file and the source's say.
    """

    given: Item
    aligned: Item
    alignment: Matrix | None
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The specimen's name, which may be empty."""
        return self.given.name

    @property
    def label(self) -> str:
        """What messages call the target."""
        return self.name or "target"


@doing("preparing and aligning")
def prepare_each(
    items: Sequence[Item | Unusable], term: DataTerm, *, role: str = "target"
) -> list[Target | Unusable]:
    """Each item as a `Target`, or else why it cannot be one. Messages call it by its `role`."""
    prepared: list[Target | Unusable] = []
    for item in counted(items):
        try:
            prepared.append(
                item if isinstance(item, Unusable) else prepare_target(item, term, role)
            )
        except ValueError as error:
            prepared.append(Unusable(item.name, error))
    return prepared


def prepare_target(item: Item, term: DataTerm, role: str = "target") -> Target:
    """Reconcile an item with the source, align it as the options ask, and warn of obstacles.

    Raises:
        ValueError: If the term cannot compare the item with the source.
    """
    name = f"The {role} {item.name}".rstrip()
    term.check(item, name)
    item, notes = term.reconciled(item, item.name or f"the {role}")
    term.check(item, name)  # in a new order, other landmarks are missing
    target = aligned_to(Target(item, item, None, notes), term)
    if obstacle := term.obstacle(target.aligned):
        checks.warn(f"{target.label} {obstacle}")
    return target


def aligned_to(target: Target, term: DataTerm) -> Target:
    """The target in the frame of this term's source."""
    how = term.options.align
    return target if how == "none" else framed(target, term.alignment(target.given, how))


def framed(target: Target, matrix: Matrix) -> Target:
    """The target in the frame from which this affine matrix leads to the target's own."""
    back = {
        key: moved_back(one, matrix)
        if isinstance(one, Image)
        else dataclasses.replace(one, points=pulled_back(one.points, matrix))
        for key, one in objects_of(target.given).items()
    }
    return target._replace(aligned=with_objects(target.given, back), alignment=matrix)
