"""Choose among subjects in ways that do not depend on their order."""

import collections
import hashlib
from collections.abc import Hashable, Sequence

import numpy as np
from jaxtyping import Float

from ..._data.shapes import Image
from ..._data.specimens import Item, objects_of, present, shapes_of
from ..._imaging.content import as_clouds


def fixed_order(items: Sequence[Item]) -> list[int]:
    """The items' indices, sorted by content. A sum in this order rounds alike for any listing."""
    keys = list(map(_digest, items))
    return sorted(range(len(items)), key=keys.__getitem__)


def _digest(item: Item) -> bytes:
    total = hashlib.sha256()
    for leaf in objects_of(item).values():
        total.update(
            np.nan_to_num(leaf.values if isinstance(leaf, Image) else leaf.points).tobytes()
        )
    return total.digest()


def typical(items: Sequence[Item], *, align: str, are_landmarks: bool) -> int:
    """The index of a subject from which to start: one of the usual kind and of middling form.

    Form is judged by the spread along the principal axes, which needs no alignment.
    `are_landmarks` says that the points of meshes correspond; otherwise only bare points may.
    """
    order, items = fixed_order(items), list(map(as_clouds, items))
    kinds = {i: _kind(items[i], counts_meshes=are_landmarks) for i in order}
    counts = collections.Counter(kinds.values())
    # Clouds all differ in their numbers of points, so the kind without those breaks the tie.
    loose = collections.Counter(_kind(item, counts_points=False) for item in items)

    def standing(i: int) -> tuple[int, int, int, float]:
        """Higher for a subject of a commoner kind, with more objects and fewer missing points."""
        usual = loose[_kind(items[i], counts_points=False)]
        return usual, len(shapes_of(items[i])), counts[kinds[i]], float(present(items[i]).mean())

    best = max(map(standing, order))
    first = next(i for i in order if standing(i) == best)
    like = _kind(items[first], counts_points=False)
    chosen = [
        i for i in order if standing(i) == best and _kind(items[i], counts_points=False) == like
    ]
    forms = np.array([_form(items[i], align) for i in chosen])
    return chosen[np.argmin(np.linalg.norm(forms - np.median(forms, axis=0), axis=1))]


def _kind(item: Item, *, counts_points: bool = True, counts_meshes: bool = False) -> Hashable:
    """What subjects must share to be of one kind: their objects, dimension, cells and sizes."""
    return frozenset(
        (
            key,
            part.points.shape[1],
            0 if part.cells is None else part.cells.shape[1],
            len(part.points) if counts_points and (part.cells is None or counts_meshes) else 0,
        )
        for key, part in shapes_of(item).items()
    )


def _form(item: Item, align: str) -> Float[np.ndarray, " features"]:
    """A few numbers for a subject's form, without what the alignment will remove."""
    parts = [part for _, part in sorted(shapes_of(item).items())]
    features = []
    for points in (part.points[present(part)] for part in parts):
        x = points if len(points) else np.zeros((1, points.shape[1]))
        spread = np.atleast_2d(np.cov(x.T, bias=True))
        features.append(np.sqrt(np.abs(np.linalg.eigvalsh(spread))))
        if align == "none":
            features.append(x.mean(axis=0))
    form = np.concatenate(features)
    return form / (np.linalg.norm(form) or 1.0) if align == "similarity" else form
