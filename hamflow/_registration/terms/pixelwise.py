"""Plain pictures, compared by their grey values, with every pixel among the flow's points."""

from typing import final

import numpy as np
import scipy  # which loads `ndimage` when that is first used

from ... import losses
from ..._data.shapes import Image
from ..._data.specimens import Item
from ..image_pairs import require_content, require_one_space
from .base import ROUGH_SOFTNESS, DataTerm


@final
class ImageTerm(DataTerm):
    """The sum of squared differences over the source's pixels. Coarse stages blur both images."""

    name = "image"
    takes_images = True

    def loss(
        self, target: Item, scale: float | None, tol: float | None, dtype: str
    ) -> losses.Image:
        pair = (
            scipy.ndimage.gaussian_filter(_values(i), scale or 0) for i in (self.source, target)
        )
        return losses.Image(*(values.astype(dtype) for values in pair))

    def default_nu(self, width: float, scale: float | None, tol: float | None, dtype: str) -> float:
        delta, loss = (scale or 1.0) / 4, self.loss(self.source, scale, tol, dtype)
        cost = np.mean(np.array([loss(points) for points in self._shifted(delta, dtype)]))
        return ROUGH_SOFTNESS * self._share(width) * float(cost) / delta**2

    def gap(self, moved: Item, target: Item) -> None:
        return None

    def travel(self, target: Item) -> float:
        return 0.0

    def check(self, item: Item, name: str) -> None:
        super().check(item, name)
        assert isinstance(item, Image) and isinstance(self.source, Image)
        require_content(item, name)
        require_one_space(item, self.source, name)

    def obstacle(self, target: Item) -> str | None:
        if _values(target).shape != _values(self.source).shape:
            return "differs from the source in size. Pixels are not rescaled to fit."
        return None

    def default_stages(self, width: float, loss_width: float | None, travel: float) -> list[float]:
        return [blur for blur in (width / 2, width / 6) if blur > 1]


def _values(item: Item) -> np.ndarray:
    assert isinstance(item, Image)  # as `check` has found
    return item.values
