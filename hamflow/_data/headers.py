"""What the header of an image file says of its grid, as opposed to its values.

A resampled image takes its `GridHeader` from the image whose grid it is put on, so that every
program shows the two in one place. The type of its values and the names of its segments still come
from its own file. `shapes.header_of` gives an image's header, and `shapes.on_grid` applies one.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

NRRD_SIGNS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1), "LAS": (1, -1, 1)}
"""NRRD's anatomical spaces, each with the signs that turn its coordinates into LPS, and back."""


class Plane(NamedTuple):
    """Where a 2-D image lies in space, as a slice on which x, y or z is constant.

    Attributes:
        axis: The axis of the file's array that has the length 1.
        normal: The coordinate that all the pixels share: 0 for x, 1 for y and 2 for z.
        position: The value of that coordinate.
        step: The vector from this slice to where the next one would be.
        stored: Whether the file has the axis of length 1, or only the other two.
    """

    axis: int
    normal: int
    position: float
    step: tuple[float, ...]
    stored: bool


class Forms(NamedTuple):
    """The two affines of a NIfTI header, the qform and the sform, as the file stores them.

    The two may lead to different spaces, such as the scanner's and MNI, and programs differ in
    which one they use. So both are kept, digit for digit.

    Attributes:
        qform_code: NIfTI's number for the space of the qform, or 0 if the file has no qform.
        sform_code: The same for the sform.
        used_code: The code of the form that the image's affine was taken from.
        unit_code: NIfTI's number for the unit of length of both forms.
        pixdim: The handedness of the qform, and then the spacing along the three axes.
        qform: The quaternion's b, c and d, and then the offset.
        sform: The three rows of the matrix, one after another.
        affine: The four rows of the affine that was read from them, in LPS and millimetres. The
            forms are true only of an image that still lies there.
        is_ambiguous: Whether it cannot be foreseen which of the two forms ITK will take.
    """

    qform_code: int
    sform_code: int
    used_code: int
    unit_code: int
    pixdim: tuple[float, ...]
    qform: tuple[float, ...]
    sform: tuple[float, ...]
    affine: tuple[float, ...]
    is_ambiguous: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class GridHeader:
    """All that a file says of its grid, apart from the shape and the affine.

    It holds numbers and a few fixed words, and never free text from the file, so a model may keep
    it. `json.dumps(dataclasses.asdict(header))` stores it, and `from_json` restores it.

    Attributes:
        unit: How many millimetres one unit of the affine is, or None if the file does not say.
        file_unit: The unit that the image was read in, if it has since been converted to `unit`.
        has_space: Whether the file states its coordinate system.
        axes: The names of a slice's two coordinates, such as x and z, or none.
        plane: Where a slice lies in space.
        forms: The forms of a NIfTI file.
        space: The initials of an NRRD file's anatomical space, such as RAS, or nothing.
    """

    unit: float | None = None
    file_unit: float | None = None
    has_space: bool = False
    axes: tuple[str, ...] = ()
    plane: Plane | None = None
    forms: Forms | None = None
    space: str = ""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Restore a header from what `json.loads` gives.

        Raises:
            ValueError: If `stored` is not such a header.
        """
        try:
            plane, forms = stored["plane"], stored["forms"]
            header = cls(
                unit=_unit(stored["unit"]),
                file_unit=_unit(stored["file_unit"]),
                has_space=bool(stored["has_space"]),
                axes=tuple(stored["axes"]),
                plane=None if plane is None else _plane(*plane),
                forms=None if forms is None else _forms(*forms),
                space=stored["space"],
            )
            if header.space not in ("", *NRRD_SIGNS) or not set(header.axes) <= set("xyz"):
                raise ValueError("its space or its axes are not known")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"The header of a grid is damaged ({error}).") from None
        return header


def _unit(millimetres: float | None) -> float | None:
    if millimetres is not None and not 0 < millimetres < math.inf:
        raise ValueError("its unit is not a positive length")
    return millimetres


def _plane(axis: int, normal: int, position: float, step: list[float], stored: bool) -> Plane:
    if not {axis, normal} <= {0, 1, 2}:
        raise ValueError("its plane has no axis")
    return Plane(
        int(axis), int(normal), _numbers([position], 1)[0], _numbers(step, 3), bool(stored)
    )


def _forms(*fields: Any) -> Forms:
    given = Forms(*fields)
    return Forms(
        int(given.qform_code),
        int(given.sform_code),
        int(given.used_code),
        int(given.unit_code),
        _numbers(given.pixdim, 4),
        _numbers(given.qform, 6),
        _numbers(given.sform, 12),
        _numbers(given.affine, 16),
        bool(given.is_ambiguous),
    )


def _numbers(values: Any, length: int) -> tuple[float, ...]:
    numbers = tuple(map(float, values))
    if len(numbers) != length or not all(map(math.isfinite, numbers)):
        raise ValueError(f"it lacks a list of {length} finite numbers")
    return numbers
