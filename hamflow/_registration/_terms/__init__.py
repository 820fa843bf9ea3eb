"""Data terms: for each loss, what it can compare, at which scales, and against what ν."""

from collections.abc import Sequence

import numpy as np

from ... import _checks
from ..._shapes import Image, origin_of
from ..._spelling import option
from .._options import Options
from .._specimens import Item, present
from ._base import DataTerm as DataTerm
from ._images import ImageTerm
from ._landmarks import LandmarkTerm
from ._measures import CloudTerm, CurrentTerm, VarifoldTerm

_TERMS = {t.name: t for t in (LandmarkTerm, VarifoldTerm, CurrentTerm, CloudTerm, ImageTerm)}


def choose_term(source: Item, targets: Sequence[Item], options: Options) -> DataTerm:
    """The term that the options name; or else that of images, of meshes, or of landmarks."""
    if options.loss is not None:
        name = options.loss
    elif isinstance(source, Image):
        name = "image"
    elif _is_mesh(source) and any(map(_is_mesh, targets)):
        name = "varifold"
    else:
        name = "landmarks"
    term = _TERMS[name](source)
    for argument, is_given, is_known in [
        ("loss_width", options.loss_width is not None, term.has_width),
        ("coarse_stages", bool(options.coarse_stages), term.has_stages),
    ]:
        if is_given and not is_known:
            raise ValueError(
                f"The {name} loss has no width. Leave out {option(argument)}, "
                f"or give {option('loss')}."
            )
    if options.align != "none" and term.takes_images:
        raise ValueError(f"Images cannot be aligned. Leave out {option('align')}.")
    term.check(source, "The source")
    if missing := int(np.sum(~present(source))):
        _checks.warn(f"{missing} of the source's landmarks are missing, and are not matched")
    return term


def _is_mesh(item: Item) -> bool:
    """Labelled points are landmarks, even where a curve joins them."""
    origin = origin_of(item)
    return item.cells is not None and not (origin is not None and origin.point_names)
