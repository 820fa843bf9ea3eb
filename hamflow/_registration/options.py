"""The one table of the options of `register`, `atlas` and `regress`.

Each field of `Options` is a row. The functions' keywords and docstrings, the commands' flags and
help, and the manual's list are all made from these rows, so a new option is added only here. This
module must not import JAX, since `hamflow --help` reads it.
"""

import dataclasses
import inspect
import math
import numbers
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from .._base.errors import some
from .._base.spelling import option
from .._data.shapes import Image, Shape
from .names import SHAPE_KERNELS
from .terms import TERMS

if TYPE_CHECKING:
    import diffrax
    import optax

Function = TypeVar("Function", bound=Callable[..., object])
Kind = Literal[
    "choice", "switch", "length", "lengths", "price", "count", "whole", "points", "image", "name"
]

READING = ("columns", "header", "delimiter", "decimal", "dim", "missing")
"""The options of `io.read`, which the functions also take and pass on."""

_EVALUATIONS = 1000
_FROM_DATA = "from the data"


class Row(NamedTuple):
    """What users are told about one option, and what values it takes.

    Attributes:
        kind: The kind of value, which decides how it is checked and how a flag's text is read.
        meaning: What the option does, in whole sentences. Other options are named in backticks.
        chosen: What happens by default, if the default is None.
        choices: The names that the option accepts. With the kind "name", they bind only the flag,
            since Python may also give an object.
        by_object: Whether a dictionary "may" or "must" give a value for each object's name.
        only_for: The one function that has the option, if not all do.
        default_for: The functions that have a default of their own, with those defaults.
    """

    kind: Kind
    meaning: str
    chosen: str = "none"
    choices: Sequence[str] = ()
    by_object: Literal["may", "must"] | None = None
    only_for: str | None = None
    default_for: Mapping[str, object] = {}


def _row(kind: Kind, meaning: str, *, default: object = None, **more: Any) -> Any:
    return dataclasses.field(default=default, metadata={"row": Row(kind, meaning, **more)})


@dataclasses.dataclass(kw_only=True)
class Options:
    """What the user asks of a registration, checked. None leaves a choice to the data term."""

    loss: str | Mapping[str, str] | None = _row(
        "choice",
        "How the moved source is compared with a target.",
        chosen="varifold for meshes, or lenient if their areas differ; landmarks for other "
        "points; image for masks, for distance maps and for arrays of one brightness, overlap for "
        "masks that differ much, mi for another contrast, and ncc for other images",
        choices=tuple(TERMS),
        by_object="may",
    )
    align: str = _row(
        "choice",
        "What is removed first, and not counted in the distance: position and orientation (rigid), "
        "size as well (similarity), or for images any affine map.",
        default="none",
        choices=("none", "rigid", "similarity", "affine"),
        default_for={"atlas": "rigid"},
    )
    mirror: str = _row(
        "choice",
        "Whether `align` may take the source's mirror image, as for a bone from the other side of "
        "the body. With auto it does so only if that fits clearly better, and never for a volume.",
        default="auto",
        choices=("auto", "never", "always"),
    )
    kernel: str = _row("choice", "The flow's kernel.", default="gaussian", choices=SHAPE_KERNELS)
    width: float | None = _row(
        "length",
        "The kernel's width w in exp(-r^2/2w^2), in the source's unit. It is the finest scale on "
        "which the flow bends space.",
        chosen=_FROM_DATA,
    )
    coarse_width: float | None = _row(
        "length",
        "The width of a second, wider kernel, which moves whole regions together.",
        chosen="four widths for images; for shapes, only without `width` and if a target lies far "
        "off",
    )
    loss_width: float | Mapping[str, float] | None = _row(
        "length",
        "The scale at which meshes, clouds or images are compared. Images are reduced to voxels "
        "of a quarter of it.",
        chosen=_FROM_DATA,
        by_object="may",
    )
    weights: Mapping[str, float] | None = _row(
        "price",
        "The factor of each named object's loss in the objective.",
        chosen="so that each object is matched about as closely as it would be alone",
        by_object="must",
    )
    crushing: float | Mapping[str, float] | None = _row(
        "price",
        "For images, the price of crushing a voxel or of drawing it out into a thread, as a "
        "multiple of what a mismatch can cost there.",
        chosen="10 with the loss ncc, 3 with overlap, and otherwise 0",
        by_object="may",
    )
    partial: bool = _row(
        "switch",
        "A target may be cut or broken, and so match only a part of the source.",
        default=False,
    )
    mask: Image | None = _row(
        "image",
        "An image in the source's space. Where it is 0, the images are not compared.",
        only_for="register",
    )
    target_mask: Image | None = _row(
        "image",
        "An image in the targets' space. Where it is 0, the images are not compared.",
        only_for="register",
    )
    coarse_stages: Sequence[float] | None = _row(
        "lengths",
        "The loss's widths in short fits that go first, from the widest.",
        chosen="for images, four and two times the loss's width, and more for masks that differ "
        "much; for meshes and clouds, from the data, but none if `loss_width` is given",
    )
    nu: float | None = _row(
        "price",
        "The price of deformation. A higher price is stiffer. Coarse stages choose their own.",
        chosen=_FROM_DATA,
    )
    nugget: float = _row(
        "price",
        "Adds nugget*|p|^2/2 to H, which lets each control point slip from the flow.",
        default=0.0,
    )
    control_points: Shape | None = _row(
        "points",
        "Where the momenta sit.",
        chosen="the source's points, thinned if there are over 2,000; for an image, a grid",
    )
    control_spacing: float | None = _row(
        "length",
        "Thins the control points to one in each cube of this side.",
        chosen="as for `control_points`",
    )
    kernel_tol: float | None = _row(
        "price",
        "Takes Gaussians to within this tolerance where that is faster, at a cost that is linear "
        "in the points. 0 keeps them exact.",
        chosen="the faster of exact and 1e-4, or 3e-3 for images",
    )
    steps: int | None = _row(
        "count",
        "Makes the flow the map of this many equal steps.",
        chosen="as many as the true geodesic needs",
    )
    solver: "str | diffrax.AbstractSolver | None" = _row(
        "name", "The solver, such as euler, rk4, dopri8 or gauss4.", chosen="as for a shot"
    )
    float32: bool = _row("switch", "Computes in float32, not float64.", default=False)
    optimizer: "str | optax.GradientTransformation | None" = _row(
        "name",
        "The method of the search. Python also takes an optimiser from optax.",
        chosen="lbfgs; if a registration of up to 400 coordinates of landmarks does not converge, "
        "levenberg-marquardt then starts again",
        choices=("lbfgs", "levenberg-marquardt"),
    )
    max_evaluations: int | None = _row(
        "count",
        "The most evaluations of one fit from each start, with its coarse stages. If you give it, "
        "no other optimiser starts again.",
        chosen=f"{_EVALUATIONS}",
    )
    tol: float | None = _row(
        "length",
        "The relative change of the objective at which a fit stops.",
        chosen="1e-6 for landmarks, or 1e-4 in float32 and in a regression; 5e-3 for images; "
        "1e-3 for the rest",
    )
    restarts: int = _row("whole", "How many further starts are made, at random.", default=0)
    seed: int = _row("whole", "The seed of random choices.", default=0)

    def __post_init__(self) -> None:
        for name, row in ROWS.items():
            value = getattr(self, name)
            if value is None and default_of(name) is None:
                continue
            if isinstance(value, Mapping) and row.by_object:
                value = {k: _checked(name, row, v) for k, v in value.items() if v is not None}
            elif row.by_object == "must":
                raise ValueError(
                    f"{option(name)} must give a number for each of some objects' names, as in "
                    f"{option(name, {'marks': 10})}."
                )
            else:
                value = _checked(name, row, value)
            setattr(self, name, value)
        if self.mirror == "always" and self.align == "none":
            raise ValueError(
                f"A mirror is part of the alignment, so {option('mirror', 'always')} needs one. "
                f"Give {option('align', 'rigid')} too."
            )
        if self.control_points is not None and self.control_spacing is not None:
            raise ValueError(
                f"Give {option('control_points')} or {option('control_spacing')}, not both."
            )

    @property
    def budget(self) -> int:
        """The number of evaluations that one start may take."""
        return self.max_evaluations or _EVALUATIONS

    @property
    def dtype(self) -> str:
        """The name of the floating type to compute in."""
        return "float32" if self.float32 else "float64"

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {name: value for name, value in vars(self).items() if value != default_of(name)}

    def by_object(self) -> dict[str, Mapping[str, Any]]:
        """The options that were given as dictionaries, with a value for each of some objects."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Mapping)}

    def for_object(self, key: str) -> Self:
        """The options of one object alone, with its own value in the place of each dictionary."""
        own: dict[str, Any] = {name: each.get(key) for name, each in self.by_object().items()}
        own["weights"] = None  # which belong to the sum, and not to its parts
        return dataclasses.replace(self, **own)

    def check_objects(self, keys: Sequence[str] | None) -> None:
        """Refuse options for other objects than these. None stands for a single shape or image."""
        for name, values in self.by_object().items():
            if keys is None:
                raise ValueError(
                    f"{option(name, values)} is for several objects. Give subjects as "
                    f"dictionaries, or as folders with {option('objects', True)}."
                )
            if unknown := [str(key) for key in values if key not in keys]:
                raise ValueError(
                    f"{option(name)}: there is no object {some(unknown)}. The objects are "
                    f"{some(keys)}."
                )


ROWS: dict[str, Row] = {field.name: field.metadata["row"] for field in dataclasses.fields(Options)}


def rows_for(function: str) -> dict[str, Row]:
    """The rows of the options that this function has, and its command with it."""
    return {name: row for name, row in ROWS.items() if row.only_for in (None, function)}


def default_of(name: str, function: str = "register") -> Any:
    """The value that an option has in this function if it is not given."""
    return ROWS[name].default_for.get(function, getattr(Options, name))


def described(name: str, function: str) -> str:
    """An option's meaning and its default, as the help, the docstrings and the manual give them."""
    row, default = ROWS[name], default_of(name, function)
    sentences = [row.meaning]
    if row.choices:
        sentences.append(f"It is one of {', '.join(row.choices)}.")
    if row.by_object == "may":
        sentences.append("It may differ between objects.")
    in_words = row.chosen if default is None else "off" if default is False else default
    return f"{' '.join(sentences)} Default: {in_words}."


def documented(function: Function) -> Function:
    """Add the table's options to the docstring of a function that takes them as `**options`."""
    name = function.__name__
    entries = (f"{key}: {described(key, name)}" for key in rows_for(name))
    wrapped = (textwrap.fill(entry, 92, subsequent_indent="    ") for entry in entries)
    section = textwrap.indent("\n".join(wrapped), "    ")
    text = inspect.cleandoc(function.__doc__ or "")
    function.__doc__ = text.replace("\nRaises:", f"\nKeyword Args:\n{section}\n\nRaises:")
    return function


def with_keywords(function: Function) -> Function:
    """Show each option in the signature in the place of `**options`, for help and completion."""
    *own, _ = (signature := inspect.signature(function)).parameters.values()
    defaults = {name: default_of(name, function.__name__) for name in rows_for(function.__name__)}
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in (defaults | dict.fromkeys(READING)).items()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords])
    return function


def require_one_of(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a value that is none of the choices for the option of this name."""
    if not (np.isscalar(value) and value in choices):
        known = ", ".join(map(repr, choices))
        raise ValueError(f"{option(name)} must be one of {known}, not {value!r}.")


def _checked(name: str, row: Row, value: Any) -> object:
    """The value as a plain Python one, if it is of the row's kind."""
    from .._base import checks  # which imports JAX
    from .._fitting import checked_seed

    match row.kind:
        case "choice" | "switch":
            require_one_of(name, value, row.choices or (False, True))
        case "length":
            return _positive(name, value)
        case "lengths" if np.ndim(value) != 1:
            raise ValueError(
                f"{option(name)} must be a list of widths, or [] for none, not {value!r}."
            )
        case "lengths":
            return [_positive(name, each) for each in value]
        case "price":
            return checks.not_negative(option(name), value)
        case "whole" if name == "seed":  # which may be larger than any count
            return checked_seed(value)
        case "count" | "whole":
            return checks.count(option(name), value, least=int(row.kind == "count"))
    return value


def _positive(name: str, value: float) -> float:
    is_number = np.ndim(value) == 0 and isinstance(np.asarray(value).item(), numbers.Real)
    if not (is_number and 0 < value < math.inf):
        raise ValueError(f"{option(name)} must be a finite number above zero, not {value!r}.")
    return float(value)
