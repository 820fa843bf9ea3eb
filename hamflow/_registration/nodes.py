"""An image among the points of a flow: the grid of nodes that the flow moves in its place."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from .._data.grids import transformed
from .._data.objects import Objects
from .._data.shapes import Image, Shape, grid_of
from .._data.specimens import Item, consecutive
from .._imaging.pyramid import foreground, moments

_SAMPLE = 2000


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Nodes(Shape):
    """The points that stand for `image`. To all that only moves points, they are a shape."""

    image: Image


def leaves_of(item: Item) -> dict[str, Shape | Image]:
    """A subject's shapes and images by name. A lone one has the name ""."""
    return dict(item) if isinstance(item, Objects) else {"": item}


def with_leaves(item: Item, leaves: dict[str, Shape | Image]) -> Item:
    """The item with some of its leaves replaced."""
    if isinstance(item, Objects):
        return Objects(dict(item) | leaves, item.name)
    return leaves.get("", item)


def images_of(item: Item) -> dict[str, Image]:
    """Those of its leaves that are images, or that stand for one."""
    leaves = leaves_of(item).items()
    found = {key: leaf.image if isinstance(leaf, Nodes) else leaf for key, leaf in leaves}
    return {key: leaf for key, leaf in found.items() if isinstance(leaf, Image)}


def as_given(item: Item) -> Item:
    """The item with each image in the place of its nodes."""
    return with_leaves(item, dict(images_of(item))) if images_of(item) else item


def without_images(item: Item) -> Item | None:
    """Its shapes alone, if it has any."""
    shapes = {key: leaf for key, leaf in leaves_of(item).items() if key not in images_of(item)}
    if not shapes:
        return None
    return Objects(shapes, item.name) if isinstance(item, Objects) else item


def are_nodes(item: Item) -> Bool[np.ndarray, " n"]:
    """Which of its points stand for images."""
    leaves = leaves_of(item).values()
    return np.concatenate([np.full(len(leaf.points), isinstance(leaf, Nodes)) for leaf in leaves])


def voxels_of(item: Item) -> Float[np.ndarray, " voxels"]:
    """The values of all its images in turn."""
    return np.concatenate([[], *(image.values.ravel() for image in images_of(item).values())])


def with_voxels(item: Item, voxels: Float[np.ndarray, " voxels"]) -> Item:
    """An item of nodes and shapes, whose images have these values."""
    images, leaves = images_of(item), leaves_of(item)
    for key, rows in consecutive({k: image.values.size for k, image in images.items()}).items():
        values = voxels[rows].reshape(images[key].values.shape)
        image = dataclasses.replace(images[key], values=values)
        leaves[key] = Nodes(leaves[key].points, name=image.name, image=image)
    return with_leaves(item, leaves)


def extent_of(image: Image) -> tuple[Float[np.ndarray, " d"], float]:
    """The centre of its content, and the RMS distance from that."""
    return moments(foreground(image), grid_of(image))


def sketched(item: Item) -> Item:
    """The item with a cloud in the place of each image, which shows where its content lies."""
    clouds: dict[str, Shape | Image] = {}
    for key, image in images_of(item).items():
        voxels = np.flatnonzero(foreground(image))
        voxels = np.random.default_rng(0).choice(voxels if len(voxels) else [0], _SAMPLE)
        indices = np.stack(np.unravel_index(voxels, image.values.shape), axis=1)
        clouds[key] = Shape(transformed(indices, grid_of(image).affine), name=image.name)
    return with_leaves(item, clouds) if clouds else item
