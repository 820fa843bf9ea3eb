"""A subject that consists of several shapes, which one deformation moves together."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import final

import numpy as np
from jaxtyping import Float

from .._base.spelling import option
from .shapes import Image, Shape, dimension_of


@final
@dataclasses.dataclass(frozen=True, eq=False)
class Objects(Mapping[str, Shape | Image]):
    """Shapes and images by name, as in a dictionary, with the subject's own `name`."""

    shapes: Mapping[str, Shape | Image]
    name: str = ""

    def __post_init__(self) -> None:
        subject = self.name or "A subject"
        if not self.shapes:
            raise ValueError(f"{subject} has no objects. Give at least one shape.")
        dims = {dimension_of(shape): key for key, shape in self.shapes.items()}
        if len(dims) > 1:
            found = " and ".join(f"{key} is {dim}-D" for dim, key in dims.items())
            raise ValueError(
                f"{subject}: {found}, but one deformation moves both. Give {option('dim')} to keep "
                "or drop a z that is all 0."
            )

    def __getitem__(self, key: str) -> Shape | Image:
        return self.shapes[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    @functools.cached_property
    def points(self) -> Float[np.ndarray, "n d"]:
        """Those of all objects in turn."""
        return np.concatenate([shape.points for shape in self.values()])

    @property
    def cells(self) -> None:
        """Only its objects have cells."""
        return None
