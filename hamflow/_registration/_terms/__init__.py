"""Data terms: for each loss, what it can compare, at which scales, and against what ν."""

from collections.abc import Mapping, Sequence

from ... import _checks
from ..._shapes import Image, Shape, origin_of
from ..._spelling import option
from .._objects import Objects
from .._options import Options
from .._reconcile import reconcile
from .._specimens import Item, parts_of
from ._base import DataTerm as DataTerm
from ._images import ImageTerm
from ._landmarks import LandmarkTerm
from ._measures import CloudTerm, CurrentTerm, VarifoldTerm
from ._partial import for_partial_targets
from ._several import ObjectsTerm as ObjectsTerm

_TERMS = {t.name: t for t in (LandmarkTerm, VarifoldTerm, CurrentTerm, CloudTerm, ImageTerm)}


def choose_term(source: Item, targets: Sequence[Item], options: Options) -> DataTerm:
    """The term that the options name; or else that of images, of meshes, or of landmarks."""
    options.check_objects(list(source) if isinstance(source, Objects) else None)
    if isinstance(source, Objects):
        term: DataTerm = _of_objects(source, targets, options)
    else:
        term = _of_one(source, targets, options.loss_of(""), options)
    has_width = term.has_stages if isinstance(term, ObjectsTerm) else term.has_width
    for argument, is_given, is_known in [
        ("loss_width", options.loss_width is not None, has_width),
        ("coarse_stages", bool(options.coarse_stages), term.has_stages),
    ]:
        if is_given and not is_known:
            name = "landmarks" if term.is_matched else term.name
            raise ValueError(
                f"The {name} loss has no width. Leave out {option(argument)}, "
                f"or give {option('loss')}."
            )
    if options.align != "none" and term.takes_images:
        raise ValueError(f"Images cannot be aligned. Leave out {option('align')}.")
    term.check(term.source, "The source")
    return term


def _of_one(source: Item, targets: Sequence[Item], name: str | None, options: Options) -> DataTerm:
    if name is None and isinstance(source, Image):
        name = "image"
    elif name is None:
        name = "varifold" if _is_mesh(source) and any(map(_is_mesh, targets)) else "landmarks"
    term = _TERMS[name](source)
    return for_partial_targets(term) if options.partial else term


def _of_objects(source: Objects, targets: Sequence[Item], options: Options) -> ObjectsTerm:
    shapes, kinds = _in_one_unit(source), {}
    for key, shape in shapes.items():
        name = options.loss_of(key)
        if options.loss in ("varifold", "current") and not _is_mesh(shape):
            name = None  # it was meant for the meshes
        others = [parts_of(target)[key] for target in targets if key in parts_of(target)]
        kinds[key] = kind = _of_one(shape, others, name, options)
        is_given = isinstance(options.loss_width, Mapping) and key in options.loss_width
        if is_given and not kind.has_width:
            raise ValueError(
                f"The {kind.name} loss of {key} has no width. Leave it out of "
                f"{option('loss_width')}, or give {option('loss')}."
            )
    return ObjectsTerm(Objects(shapes, source.name), kinds, options.partial)


def _in_one_unit(source: Objects) -> dict[str, Shape]:
    """The objects in the unit and the order of axes of the first, whose file may state others."""
    (first, reference), *others = source.items()
    shapes = {first: reference}
    for key, shape in others:
        found = reconcile(shape, reference, key, first)
        shapes[key] = found.shape
        if found.shape is not shape:
            _checks.warn(f"The source's {key}: {' '.join(found.notes)}")
    return shapes


def _is_mesh(item: Item) -> bool:
    """Labelled points are landmarks, even where a curve joins them."""
    if not isinstance(item, Shape) or item.cells is None:
        return False
    origin = origin_of(item)
    return origin is None or not origin.point_names
