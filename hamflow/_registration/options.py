"""What the user asks of a registration."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import diffrax
import numpy as np

from .._base import checks
from .._base.errors import some
from .._base.spelling import option
from .._data.shapes import Image, Shape
from .._fitting import checked_seed
from .names import ALIGNMENTS, LOSSES, SHAPE_KERNELS

if TYPE_CHECKING:
    import optax


@dataclasses.dataclass(kw_only=True)
class Options:
    """The arguments of `register` that steer the method, checked. It documents them.

    None leaves a choice to the data.
    """

    loss: str | Mapping[str, str] | None = None
    kernel: str = "gaussian"
    width: float | None = None
    coarse_width: float | None = None
    loss_width: float | Mapping[str, float] | None = None
    weights: Mapping[str, float] | None = None
    partial: bool = False
    mask: Image | None = None
    target_mask: Image | None = None
    coarse_stages: Sequence[float] | None = None
    nu: float | None = None
    nugget: float = 0.0
    control_points: Shape | None = None
    control_spacing: float | None = None
    kernel_tol: float | None = None
    steps: int | None = None
    solver: str | diffrax.AbstractSolver | None = None
    float32: bool = False
    optimizer: "str | optax.GradientTransformation | None" = None
    max_evaluations: int | None = None
    tol: float | None = None
    restarts: int = 0
    seed: int = 0
    align: str = "none"

    def __post_init__(self) -> None:
        for name in self.loss.values() if isinstance(self.loss, Mapping) else [self.loss]:
            if name is not None:
                require_one_of("loss", name, LOSSES)
        require_one_of("partial", self.partial, (False, True))
        if isinstance(self.loss_width, Mapping):
            self.loss_width = {k: _positive("loss_width", w) for k, w in self.loss_width.items()}
        elif self.loss_width is not None:
            self.loss_width = _positive("loss_width", self.loss_width)
        if isinstance(self.weights, Mapping):
            name = option("weights")
            self.weights = {key: checks.not_negative(name, w) for key, w in self.weights.items()}
        elif self.weights is not None:
            raise ValueError(
                f"{option('weights')} must give a number for each of some objects' names, as in "
                f"{option('weights', {'marks': 10})}."
            )
        require_one_of("kernel", self.kernel, SHAPE_KERNELS)
        require_one_of("align", self.align, ALIGNMENTS)
        require_one_of("float32", self.float32, (False, True))
        for name in ("width", "coarse_width", "control_spacing", "tol"):
            if (value := vars(self)[name]) is not None:
                setattr(self, name, _positive(name, value))
        for name in ("nu", "kernel_tol"):
            if (value := vars(self)[name]) is not None:
                setattr(self, name, checks.not_negative(option(name), value))
        self.nugget = checks.not_negative(option("nugget"), self.nugget)
        if self.max_evaluations is not None:
            self.max_evaluations = checks.count(option("max_evaluations"), self.max_evaluations)
        self.restarts = checks.count(option("restarts"), self.restarts, least=0)
        self.seed = checked_seed(self.seed)
        if self.coarse_stages is not None:
            self.coarse_stages = _widths("coarse_stages", self.coarse_stages)
        if self.control_points is not None and self.control_spacing is not None:
            raise ValueError(
                f"Give {option('control_points')} or {option('control_spacing')}, not both."
            )

    @property
    def budget(self) -> int:
        """The evaluations that one start may take."""
        return self.max_evaluations or 1000

    @property
    def dtype(self) -> str:
        return "float32" if self.float32 else "float64"

    def loss_of(self, key: str) -> str | None:
        """The loss that was given for this object, or for all."""
        return self.loss.get(key) if isinstance(self.loss, Mapping) else self.loss

    def loss_width_of(self, key: str) -> float | None:
        """Likewise."""
        return self.loss_width.get(key) if isinstance(self.loss_width, Mapping) else self.loss_width

    def check_objects(self, keys: Sequence[str] | None) -> None:
        """Refuse options for other objects than these. None stands for a single shape."""
        for name in ("loss", "loss_width", "weights"):
            if not isinstance(value := vars(self)[name], Mapping):
                continue
            if keys is None:
                raise ValueError(
                    f"{option(name, value)} is for several objects. Give subjects as dictionaries, "
                    f"or as folders with {option('objects', True)}."
                )
            if unknown := [str(key) for key in value if key not in keys]:
                raise ValueError(
                    f"{option(name)}: there is no object {some(unknown)}. The objects are "
                    f"{some(keys)}."
                )

    def given(self) -> dict[str, object]:
        """The options that differ from their defaults."""
        defaults = vars(Options())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


def require_one_of(name: str, value: object, choices: Sequence[object]) -> None:
    if not (np.isscalar(value) and value in choices):
        known = ", ".join(map(repr, choices))
        raise ValueError(f"{option(name)} must be one of {known}, not {value!r}.")


def _positive(name: str, value: float) -> float:
    is_number = np.ndim(value) == 0 and isinstance(np.asarray(value).item(), numbers.Real)
    if not (is_number and 0 < value < math.inf):
        raise ValueError(f"{option(name)} must be a finite number above zero, not {value!r}.")
    return float(value)


def _widths(name: str, values: Sequence[float]) -> list[float]:
    if np.ndim(values) != 1:
        raise ValueError(
            f"{option(name)} must be a list of widths, or [] for none, not {values!r}."
        )
    return [_positive(name, value) for value in values]
