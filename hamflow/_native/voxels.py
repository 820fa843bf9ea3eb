"""Call the C++ for images, on NumPy's arrays. `loading.native()` must have found a library.

These calls do not go through XLA, so nothing is compiled for a new size, and nothing can be traced.
"""

import ctypes
import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import loading

_Index = ctypes.c_int64
_Address = ctypes.c_void_p
_Shape = _Index * 3

# Each part of a call starts its own threads. With fewer voxels for each, that would not pay.
_VOXELS_FOR_A_THREAD = 2**14
_MOST_THREADS = 16


class Mismatch(enum.IntEnum):
    """The ways to compare images that the C++ knows, by its numbers for them."""

    SQUARED_DIFFERENCE = 0
    LOCAL_CORRELATION = 1
    MUTUAL_INFORMATION = 2
    OVERLAP = 3


class Constants(NamedTuple):
    """The constants of `losses/_voxels.py`, which explains them."""

    bins: int
    floor: float
    least_growth: float
    free_growth: float
    free_roundness: float


class _Arguments(ctypes.Structure):
    _fields_ = (
        ("mismatch", _Index),
        *((name, _Shape) for name in ("nodes", "voxels", "windows", "target_shape")),
        *((name, _Address) for name in ("source", "weights", "target", "prices")),
        *((name, _Address * 3) for name in ("splines", "window_matrices")),
        *((name, _Address) for name in ("from_target_steps", "to_source_steps")),
        ("bins", _Index),
        *((name, ctypes.c_double) for name in Constants._fields[1:]),
    )


def voxel_loss(
    mismatch: Mismatch,
    nodes: np.ndarray,
    *,
    source: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    prices: np.ndarray | None,
    splines: Sequence[np.ndarray],
    windows: Sequence[np.ndarray],
    from_target_steps: np.ndarray,
    to_source_steps: np.ndarray,
    constants: Constants,
    cores: int,
) -> tuple[float, np.ndarray]:
    """A loss of `losses/_voxels.py`, and its gradient in `nodes`, in the type of the source.

    `nodes` has the shape (d, *grid), and holds the target's indices to which the nodes go.
    """
    dim, dtype, kept = source.ndim, source.dtype, []

    def address(array: np.ndarray | None, shape: Sequence[int]) -> int | None:
        if array is None:
            return None
        if array.shape != tuple(shape):  # the C++ would read past the array's end
            raise ValueError(f"An array of a loss has the shape {array.shape}, and not {shape}.")
        kept.append(np.ascontiguousarray(array, dtype))
        return kept[-1].ctypes.data

    def per_axis(matrices: Sequence[np.ndarray], *sizes: Sequence[int]) -> ctypes.Array[_Address]:
        found = [address(*each) for each in zip(matrices, zip(*sizes, strict=True), strict=True)]
        return (_Address * 3)(*[None] * (3 - dim), *found)

    if min(source.shape) < 2 or target.ndim != dim or len(nodes) != dim:
        raise ValueError(f"Images of the shapes {source.shape} and {target.shape} do not compare.")
    counts = [len(matrix) for matrix in windows]
    has_windows = mismatch == Mismatch.LOCAL_CORRELATION
    arguments = _Arguments(
        mismatch,
        *map(_shape, (nodes.shape[1:], source.shape, counts, target.shape)),
        *(address(array, source.shape) for array in (source, weights)),
        address(target, target.shape),
        address(prices, source.shape),
        per_axis(splines, source.shape, nodes.shape[1:]),
        per_axis(windows, counts, source.shape) if has_windows else (_Address * 3)(),
        *(address(matrix, (dim, dim)) for matrix in (from_target_steps, to_source_steps)),
        *constants,
    )
    loss, gradient = ctypes.c_double(), np.empty(nodes.shape, dtype)
    pointers = ctypes.byref(arguments), _Address(address(nodes, nodes.shape)), ctypes.byref(loss)
    _call("voxel_loss", source, source.size, cores, *pointers, _Address(gradient.ctypes.data))
    return loss.value, gradient


def cubic(voxels: np.ndarray, indices: np.ndarray, cores: int) -> np.ndarray:
    """The image at each row of fractional indices, by Keys's cubic convolution."""
    voxels = np.ascontiguousarray(voxels, float)
    indices = np.ascontiguousarray(indices, float).reshape(len(indices), voxels.ndim)
    values = np.empty(len(indices))
    image = _Address(voxels.ctypes.data), _shape(voxels.shape)
    places = _Address(indices.ctypes.data), _Index(len(indices))
    _call("cubic", voxels, len(indices), cores, *image, *places, _Address(values.ctypes.data))
    return values


def _shape(sizes: Sequence[int]) -> ctypes.Array[_Index]:
    return _Shape(*[1] * (3 - len(sizes)), *sizes)


def _call(name: str, image: np.ndarray, work: int, cores: int, *arguments: object) -> None:
    """Call a function of `voxels.cc` for the type and the dimension of the image."""
    if image.ndim not in (2, 3) or not image.size or image.dtype not in (np.float32, np.float64):
        raise ValueError(f"An array of {image.dtype} of the shape {image.shape} is no image.")
    function = getattr(loading.library(), f"hamflow_{name}")
    function.restype = ctypes.c_bool
    threads = min(cores, _MOST_THREADS, work // _VOXELS_FOR_A_THREAD)
    is_single = ctypes.c_bool(image.dtype == np.float32)
    if not function(is_single, image.ndim, _Index(threads), *arguments):
        raise MemoryError(
            "Out of memory in hamflow's code for images. Use smaller images, or give the process "
            "more memory."
        )
