"""Data terms: for each loss, what it can compare, at which scales, and against what ν."""

from collections.abc import Mapping, Sequence

from ..._base import checks
from ..._base.spelling import option
from ..._data.objects import Objects
from ..._data.reconcile import reconcile
from ..._data.shapes import Image, Shape, origin_of
from ..._data.specimens import Item, parts_of
from ..image_pairs import in_unit_of, require_one_space
from ..nodes import leaves_of
from ..options import Options
from .base import DataTerm as DataTerm
from .images import CorrelationTerm, DifferenceTerm, InformationTerm
from .images import ScanTerm as ScanTerm
from .landmarks import LandmarkTerm
from .measures import CloudTerm, CurrentTerm, VarifoldTerm
from .objects import ObjectsTerm as ObjectsTerm
from .objects import lead_scan as lead_scan
from .objects import scans_of as scans_of
from .partial import for_partial_targets
from .pixelwise import ImageTerm

_TERMS = {t.name: t for t in (LandmarkTerm, VarifoldTerm, CurrentTerm, CloudTerm, ImageTerm)}
_SCANS: dict[str, type[ScanTerm]] = {
    t.name: t for t in (DifferenceTerm, CorrelationTerm, InformationTerm)
}


def choose_term(
    source: Item, targets: Sequence[Item], options: Options, *, is_template: bool = False
) -> DataTerm:
    """The term that the options name; or else that of images, of meshes, or of landmarks.

    `is_template` says that the source will change, as that of an atlas does.
    """
    options.check_objects(list(source) if isinstance(source, Objects) else None)
    if isinstance(source, Objects):
        term: DataTerm = _of_objects(source, targets, options, is_template)
    elif _is_pixelwise(source, options) and not is_template:
        term = _of_one(source, targets, "image", options)
    elif isinstance(source, Image):
        term = _of_image(source, "", options.loss_of(""), options, is_template)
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
    for_images = {
        option("align", "affine"): options.align == "affine",
        option("mask"): options.mask is not None,
        option("target_mask"): options.target_mask is not None,
    }
    if lead_scan(term) is None and any(for_images.values()):
        given = next(name for name, is_given in for_images.items() if is_given)
        raise ValueError(f"{given} is for images, and the source has none. Leave it out.")
    term.check(term.source, "The source")
    return term


def _is_pixelwise(source: Item, options: Options) -> bool:
    """Whether it is a plain picture whose fit needs nothing but `losses.Image`."""
    return (
        isinstance(source, Image)
        and source.affine is None
        and options.loss in (None, "image")
        and options.align == "none"
        and options.mask is options.target_mask is options.loss_width is None
    )


def _of_image(
    image: Image, key: str, name: str | None, options: Options, is_template: bool
) -> DataTerm:
    name = name or ("image" if image.affine is None else "ncc")
    if name not in _SCANS:
        return _TERMS[name](image)  # whose check refuses it
    term = _SCANS[name].of(image, options, key, is_template=is_template)
    return for_partial_targets(term) if options.partial and not key else term


def _of_one(source: Item, targets: Sequence[Item], name: str | None, options: Options) -> DataTerm:
    if name in _SCANS and name not in _TERMS:
        raise ValueError(
            f"The source is not an image, but the loss is '{name}'. Give images, or another "
            f"{option('loss')}; for an array or a .npy file, {option('kind')} says which it is."
        )
    if name is None:
        name = "varifold" if _is_mesh(source) and any(map(_is_mesh, targets)) else "landmarks"
    term = _TERMS[name](source)
    return for_partial_targets(term) if options.partial else term


def _of_objects(
    source: Objects, targets: Sequence[Item], options: Options, is_template: bool
) -> ObjectsTerm:
    shapes, kinds = _in_one_unit(source), {}
    for key, shape in shapes.items():
        name = options.loss_of(key)
        if isinstance(options.loss, str) and not _suits(options.loss, shape):
            name = None  # it was meant for the others
        if isinstance(shape, Image):
            kinds[key] = _of_image(shape, key, name, options, is_template)
            continue
        others = [parts_of(target)[key] for target in targets if key in parts_of(target)]
        kinds[key] = kind = _of_one(shape, others, name, options)
        is_given = isinstance(options.loss_width, Mapping) and key in options.loss_width
        if is_given and not kind.has_width:
            raise ValueError(
                f"The {kind.name} loss of {key} has no width. Leave it out of "
                f"{option('loss_width')}, or give {option('loss')}."
            )
    moved = {key: kind.source for key, kind in kinds.items()}
    return ObjectsTerm(Objects(moved, source.name), kinds, options.partial)  # type: ignore[arg-type]


def _suits(loss: str, item: Shape | Image) -> bool:
    if isinstance(item, Image) or loss in _SCANS:
        return isinstance(item, Image) and loss in _SCANS
    return loss not in ("varifold", "current") or _is_mesh(item)


def _in_one_unit(source: Objects) -> dict[str, Shape | Image]:
    """The objects in the unit and the order of axes of the first image, or else the first shape."""
    first = max(source, key=lambda key: isinstance(source[key], Image))
    leaves, reference = leaves_of(source), leaves_of(source)[first]
    for key, leaf in leaves_of(source).items():
        if key == first:
            continue
        if isinstance(leaf, Image):
            assert isinstance(reference, Image)
            require_one_space(leaf, reference, f"The object {key}")
            leaves[key], notes = in_unit_of(leaf, reference)
        else:
            leaves[key], notes, *_ = reconcile(leaf, reference, key, first)
        if leaves[key] is not leaf:
            checks.warn(f"The source's {key}: {' '.join(notes)}")
    return leaves


def _is_mesh(item: Item) -> bool:
    """Labelled points are landmarks, even where a curve joins them."""
    if not isinstance(item, Shape) or item.cells is None:
        return False
    origin = origin_of(item)
    return origin is None or not origin.point_names
