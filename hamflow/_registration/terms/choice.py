"""Choose the data term for a source: the one that the options name, or else the usual one."""

import dataclasses
import pkgutil
from collections.abc import Sequence

import numpy as np

from ..._base import checks
from ..._base.spelling import option
from ..._data.objects import Objects
from ..._data.reconcile import reconcile
from ..._data.shapes import Image, Shape
from ..._data.specimens import Item, objects_of
from ..._imaging import pairs, relation
from ..inputs import Unusable
from ..options import Options
from ..targets import Target, aligned_to, prepare_each
from . import TERMS
from .base import DataTerm
from .image_kinds import allows_overlap
from .measures import is_mesh
from .objects import ObjectsTerm

# Each of these losses for images allows for more differences than the one before it.
_EVER_MORE_TOLERANT = ("image", "overlap", "ncc", "mi")


def term_class(loss: str) -> type[DataTerm]:
    """The class of the term for a value of the option `loss`."""
    module, name = TERMS[loss].split(".")
    return pkgutil.resolve_name(f"{__package__}.{module}:{name}")


def is_for_images(loss: object) -> bool:
    """Whether the option `loss` names a loss for images, so that an array must be an image."""
    return (
        isinstance(loss, str) and loss in TERMS and term_class(loss).suits(Image(np.zeros((1, 1))))
    )


def choose_term(
    source: Item, targets: Sequence[Item], options: Options, *, is_template: bool = False
) -> DataTerm:
    """The term that will compare the source with the targets, once it is known to suit the options.

    `is_template` says that the source will change, as the template of an atlas does.
    """
    options.check_objects(list(source) if isinstance(source, Objects) else None)
    if isinstance(source, Objects):
        term: DataTerm = _of_objects(source, targets, options, is_template)
    else:
        term = _of_one(source, targets, options, is_template)
    for name in ("loss_width", "coarse_stages"):
        if getattr(options, name) and not term.has_width:
            loss = "landmarks" if term.is_matched else term.name
            raise ValueError(
                f"The {loss} loss has no width. Leave out {option(name)}, or give {option('loss')}."
            )
    for_images = [name for name in ("mask", "target_mask", "crushing") if name in options.given()]
    if not term.takes_images and (for_images or options.align == "affine"):
        given = option("align", "affine") if options.align == "affine" else option(for_images[0])
        raise ValueError(f"{given} is for images, and the source has none. Leave it out.")
    term.check(term.source, "The source")
    return term


def prepared_for(
    source: Item, items: Sequence[Item | Unusable], options: Options, *, is_template: bool = False
) -> tuple[DataTerm, list[Target | Unusable]]:
    """The term, and each item as its target. Some losses can be chosen only after the alignment."""
    usable = [item for item in items if not isinstance(item, Unusable)]
    term = choose_term(source, usable, options, is_template=is_template)
    role = "subject" if is_template else "target"
    prepared = prepare_each(items, term, role=role)
    aligned = [each.aligned for each in prepared if isinstance(each, Target)]
    better = _with_better_losses(term, aligned)
    if better is not term and term.takes_images:  # shapes are aligned without the loss
        prepared = [aligned_to(x, better) if isinstance(x, Target) else x for x in prepared]
    return better, prepared


def _with_better_losses(term: DataTerm, targets: Sequence[Item]) -> DataTerm:
    """The term itself, unless the aligned targets need another loss and the user has named none."""
    if isinstance(term, ObjectsTerm):
        parts = {
            key: _with_better_losses(part, [objects_of(target)[key] for target in targets])
            for key, part in term.parts.items()
        }
        return term if parts == term.parts else dataclasses.replace(term, parts=parts)
    if term.options.loss is not None or not (name := term.better_loss(targets)):
        return term
    assert not isinstance(term.source, Objects)
    return term_class(name).of(term.source, term.options, is_template=term.is_template)


def _of_one(
    source: Shape | Image, targets: Sequence[Item], options: Options, is_template: bool
) -> DataTerm:
    if isinstance(options.loss, str):
        name = options.loss
    elif isinstance(source, Image):
        name = _loss_for_images(source, targets, options)
    else:
        name = "varifold" if is_mesh(source) and any(map(is_mesh, targets)) else "landmarks"
    return term_class(name).of(source, options, is_template=is_template)


def _loss_for_images(source: Image, targets: Sequence[Item], options: Options) -> str:
    """The loss that suits the source and all the targets, as far as their values alone show it."""
    pairs.require_comparable(source, source, "The source")
    own, found = pairs.prepared(source, options.mask, "mask"), set()
    is_mask = relation.is_mask(own)
    # Masks and drawings have little to correlate, and arrays and PNG files are mostly such.
    is_plain = is_mask or source.affine is None or relation.is_flat(own)
    for target in (each for each in targets if isinstance(each, Image)):
        try:
            pairs.require_comparable(target, source, "")
            image, _ = pairs.in_unit_of(target, source)
            other = pairs.prepared(image, options.target_mask, "target_mask")
        except ValueError:  # which is reported when the target is prepared
            continue
        if (is_plain and relation.are_alike(own, other)) or relation.are_distance_maps(own, other):
            found.add("image")
        elif is_mask and relation.is_mask(other) and allows_overlap(source, options):
            found.add("overlap")
        else:
            found.add("mi" if relation.are_negatives(own, other) else "ncc")
    return max(found, key=_EVER_MORE_TOLERANT.index, default="ncc")


def _of_objects(
    source: Objects, targets: Sequence[Item], options: Options, is_template: bool
) -> ObjectsTerm:
    parts, objects = {}, _in_one_unit(source)
    for key, one in objects.items():
        own = options.for_object(key)
        if isinstance(options.loss, str) and not term_class(options.loss).suits(one):
            own = dataclasses.replace(own, loss=None)  # the loss was meant for the other objects
        if isinstance(one, Image):
            own = dataclasses.replace(own, partial=False)  # and so was this
        others = [objects_of(target)[key] for target in targets if key in objects_of(target)]
        parts[key] = part = _of_one(one, others, own, is_template)
        for name, has in [("loss_width", part.has_width), ("crushing", part.takes_images)]:
            if key in options.by_object().get(name, ()) and not has:
                raise ValueError(
                    f"The {part.name} loss of {key} has no {name.removeprefix('loss_')}. Leave it "
                    f"out of {option(name)}, or give {option('loss')}."
                )
    return ObjectsTerm(source=Objects(objects, source.name), options=options, parts=parts)


def _in_one_unit(source: Objects) -> dict[str, Shape | Image]:
    """The objects in the unit and the order of axes of the first image, or else the first shape."""
    first = max(source, key=lambda key: isinstance(source[key], Image))
    objects, reference = objects_of(source), source[first]
    for key, given in source.items():
        if key == first:
            continue
        if isinstance(given, Image):
            assert isinstance(reference, Image)
            pairs.require_one_space(given, reference, f"The object {key}")
            objects[key], notes = pairs.in_unit_of(given, reference)
        else:
            objects[key], notes, *_ = reconcile(given, reference, key, first)
        if objects[key] is not given:
            checks.warn(f"The source's {key}: {' '.join(notes)}")
    return objects
