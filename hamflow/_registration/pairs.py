"""Register every shape to every other, with one choice of settings."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from .inputs import Input, all_usable, read_source, read_targets, split_keywords
from .run import register
from .terms.choice import is_for_images


def registered_distances(
    shapes: Input | Sequence[Input],
    *,
    skip_failures: bool,
    objects: bool = False,
    kind: Literal["points", "image"] | None = None,
    **options: Any,
) -> Float[np.ndarray, "shapes shapes"]:
    """The matrix of `geometry.distances`, for shapes without correspondence."""
    method, read = split_keywords("register", options, kind)
    first, _ = read_source(
        shapes, read, None, "image" if is_for_images(method.loss) else kind, objects=objects
    )
    items = all_usable(read_targets(shapes, read, None, first))
    energies, settled = np.zeros((len(items),) * 2), options
    for k, source in enumerate(items if items[1:] else []):
        others = [j for j in range(len(items)) if j != k]
        results = register(
            source, [items[j] for j in others], skip_failures=skip_failures, **settled
        )
        assert isinstance(results, list)
        if len(results) < len(others) or any(r and r.status == "interrupted" for r in results):
            raise KeyboardInterrupt
        energies[k, others] = [result.energy if result else np.nan for result in results]
        if settled is options:
            # A fit that needed a second optimiser has that among its options, and others have not.
            settled = min((r.options for r in results if r), key=len, default=options)
    return np.sqrt(np.maximum(energies + energies.T, 0) / 2)
