"""Check a target, and bring it to the source's frame, where the momenta of all targets compare."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._base import checks
from .._base.progress import counted, doing
from .._data.grids import Matrix
from .._data.shapes import Image
from .._data.specimens import Item, faced_outwards, objects_of, pulled_back, with_objects
from .._imaging.pyramid import moved_back
from .inputs import Unusable
from .terms.base import DataTerm

_ASYMMETRY = 0.75  # of the misfit that is left; a lesser one is lost in how specimens differ


class Target(NamedTuple):
    """A target that is ready to be fitted.

    Attributes:
        given: The target in the source's unit, and in the source's order of axes and of labels.
        cleaned: The same without what must not count, such as stray vertices and hot voxels.
        aligned: The cleaned target, moved into the source's frame.
        alignment: The affine map from the source's frame to the target's own, if they differ.
        notes: What was converted or assumed, from what its file and the source's say.
        is_wrong_side: Whether the option `mirror` has forced the side that fits clearly worse.
    """

    given: Item
    cleaned: Item
    aligned: Item
    alignment: Matrix | None
    notes: tuple[str, ...] = ()
    is_wrong_side: bool = False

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
    cleaned = term.cleaned(item)
    target = Target(item, cleaned, cleaned, None, notes)
    if term.options.align == "none" and (obstacle := term.obstacle(cleaned)):
        checks.warn(f"{target.label} {obstacle}")
    return aligned_to(target, term)


def aligned_to(target: Target, term: DataTerm) -> Target:
    """The target in the frame of this term's source, from the side that the options choose."""
    how, mirror = term.options.align, term.options.mirror
    if how == "none":
        return target
    plain = framed(target, term.alignment(target.cleaned, how))
    if mirror != "always" and not term.may_be_mirrored:
        return plain
    mirrored = _in_a_mirror(target, term)
    as_it_is, in_a_mirror = term.misfit(plain.aligned), term.misfit(mirrored.aligned)
    if mirror == "always":
        return mirrored._replace(is_wrong_side=as_it_is < term.clear_gain * in_a_mirror)
    if not in_a_mirror < term.clear_gain * as_it_is:
        return plain
    if in_a_mirror > as_it_is / 2 and not term.takes_images:
        # A small gain shows a side only if the source is far from being its own mirror image.
        source = term.cleaned_source
        own = _in_a_mirror(Target(source, source, source, None), term)
        if term.misfit(own.aligned) < _ASYMMETRY * in_a_mirror:
            return plain
    return mirrored if mirror == "auto" else plain._replace(is_wrong_side=True)


def _in_a_mirror(target: Target, term: DataTerm) -> Target:
    """The target in the source's frame, by the best alignment that mirrors."""
    flip = np.diag([-1.0, *[1.0] * term.points.shape[1]])
    return framed(target, flip @ term.alignment(framed(target, flip).aligned, term.options.align))


def framed(target: Target, matrix: Matrix) -> Target:
    """The target in the frame from which this affine matrix leads to the target's own."""
    back = {
        key: moved_back(one, matrix)
        if isinstance(one, Image)
        else faced_outwards(
            dataclasses.replace(one, points=pulled_back(one.points, matrix)), matrix
        )
        for key, one in objects_of(target.cleaned).items()
    }
    return target._replace(aligned=with_objects(target.cleaned, back), alignment=matrix)
