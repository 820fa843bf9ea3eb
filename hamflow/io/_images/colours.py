"""How the transparency and the palette of a picture become one number a pixel."""

import numpy as np
from jaxtyping import Float, Integer, Real

# No photograph or smooth drawing is saved in as few colours as this.
_FEW_COLOURS = 16
# A region that is five pixels wide has this share of its pixels followed by one of the same colour.
# The colours of a photograph, and those on the smoothed edges of a drawing, lie more scattered.
_SOLID_SHARE = 0.8


def flattened(
    inked: Real[np.ndarray, "*grid"], opacity: Float[np.ndarray, "*grid"], white: float
) -> tuple[Float[np.ndarray, "*grid"], str]:
    """Lay a picture on a background against which it stays visible.

    Args:
        inked: The brightness of each pixel times its opacity.
        opacity: From 0, which is transparent, to 1.
        white: The brightness of white.

    Returns:
        The brightness on white if the picture is dark, or else on black; and a note that says so.
    """
    is_dark = bool(inked.sum() < white * opacity.sum() / 2)
    note = f"what is transparent is {'white' if is_dark else 'black'}"
    return inked + is_dark * white * (1 - opacity), note


def are_labels(indices: Integer[np.ndarray, "... w"]) -> bool:
    """Whether these indices into a palette mark regions, and not the shades of a photograph.

    A file does not say which it holds. They are labels if they are few, or if most of them fill
    solid regions.
    """
    counts = np.bincount(indices.ravel())
    if np.count_nonzero(counts) <= _FEW_COLOURS:
        return True
    left, right = indices[..., :-1], indices[..., 1:]
    repeats = np.bincount(left[left == right], minlength=len(counts))
    return bool(np.median(repeats[counts > 0] / counts[counts > 0]) >= _SOLID_SHARE)
