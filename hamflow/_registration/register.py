"""`register`: from what the user has to a geodesic for each target."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import diffrax
import jax
import numpy as np

from .. import io
from .._base import checks
from .._base.errors import SolveError
from .._flows import with_all_digits
from .inputs import (
    Input,
    all_read,
    is_collection,
    read_control_points,
    read_mask,
    read_source,
    read_targets,
)
from .names import IMAGE_LOSSES
from .options import Options, require_one_of
from .plan import make_plan
from .registrar import Registrar
from .result import Registration
from .targets import Target, prepare_target
from .terms import choose_term

if TYPE_CHECKING:
    import optax

LossName = Literal["landmarks", "varifold", "current", "cloud", "image", "ncc", "mi"]


def register(
    source: Input | Sequence[Input],
    target: Input | Sequence[Input],
    *,
    loss: LossName | Mapping[str, LossName] | None = None,
    align: Literal["none", "rigid", "similarity", "affine"] = "none",
    kernel: str = "gaussian",
    width: float | None = None,
    coarse_width: float | None = None,
    loss_width: float | Mapping[str, float] | None = None,
    weights: Mapping[str, float] | None = None,
    objects: bool = False,
    partial: bool = False,
    mask: Input | None = None,
    target_mask: Input | None = None,
    coarse_stages: Sequence[float] | None = None,
    nu: float | None = None,
    nugget: float = 0.0,
    control_points: Input | None = None,
    control_spacing: float | None = None,
    kernel_tol: float | None = None,
    steps: int | None = None,
    solver: str | diffrax.AbstractSolver | None = None,
    float32: bool = False,
    optimizer: "str | optax.GradientTransformation | None" = None,
    max_evaluations: int | None = None,
    tol: float | None = None,
    restarts: int = 0,
    seed: int = 0,
    callback: Callable[[int, float], object] | None = None,
    source_specimen: str | int | None = None,
    target_specimen: str | int | Sequence[str | int] | None = None,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dim: int | None = None,
    missing: float | None = None,
    kind: Literal["points", "image"] | None = None,
) -> Registration | list[Registration]:
    """Find the geodesic that takes a source to a target, as the command `hamflow register` does.

    It minimises ν E/2 + loss over the initial momenta. What you leave as None is chosen from
    lengths in the data, once for all targets. A fit that has not converged, a map that folds and a
    poor match each give a `HamflowWarning`. A keyboard interrupt keeps the best point so far, and
    ends a list of results there.

    Files that state different units, or that have the same labels or axes in another order, are
    brought to the source's terms. The result's `notes` say so.

    It computes in float64 however JAX is set, and changes none of JAX's options. The result's
    `flow` keeps those digits when it is called or saved.

    Args:
        source: A shape or an image from `hf.io`, an array of points, or the path of a file.
            For several objects in one deformation, a dictionary of shapes, arrays or paths.
        target: The same; or several, as a list, a folder, a file that holds a collection, or an
            (S, N, d) array.
        loss: By default "varifold" for meshes, and "landmarks" for other points. Labelled points
            are landmarks, even on a curve. Images with an affine get "ncc", local correlation, and
            others "image", squared differences; "mi" is mutual information. A dictionary sets it
            by object.
        align: First remove position and orientation ("rigid"), or size too ("similarity"); or for
            images, any "affine" map.
        kernel: "gaussian", "matern12", "matern32", "matern52", "cauchy" or "divergence-free".
        width: The kernel's, in the source's units: the scale on which the flow bends space.
        coarse_width: Add a kernel this wide, to move the shape as a whole. One is chosen only if
            `width` is too, and a target lies far off; or for an image on a pyramid.
        loss_width: The scale at which a varifold, a current or a cloud compares shapes; or images,
            which are reduced to voxels of a quarter of it. It can be a dictionary too.
        weights: The factors of some objects' losses in the objective, by name. The others are
            chosen so that each object is matched about as closely as it would be alone.
        objects: Whether a folder is one subject, whose files are its objects.
        partial: Whether a target may be cut or broken, and so match only a part of the source.
        mask: An image in the source's space. Where it is 0, the images are not compared.
        target_mask: Likewise, in the targets' space.
        coarse_stages: The loss's widths, or the images' blurs in pixels, of short fits that go
            first, in order; `[]` for none. Stages are chosen only if `loss_width` is too.
        nu: ν, the price of deformation.
        nugget: Adds nugget·|p|²/2 to H, which lets each control point slip from the flow.
        control_points: Where the momenta sit: points, a shape or a path. By default they sit on
            the source's points, thinned if those are pixels or over 2,000.
        control_spacing: Thin the source's points to one control point in each cube of this side.
        kernel_tol: Take Gaussians to within this, where that is faster; 0 keeps them exact. The
            default is the faster of exact and 1e-4, or 1e-3 for images on a pyramid.
        steps: Make the flow the map of this many equal steps, and not the true geodesic.
        solver: As in `shoot`.
        float32: Compute in float32.
        optimizer: As in `fit`. The default is "lbfgs". If that does not converge on landmarks with
            up to 400 coordinates in all, "levenberg-marquardt" makes a second start.
        max_evaluations: From each start, for each target, with the coarse stages'. The default is
            1,000, and twice that for a second start. If you give it, there is no second start.
        tol: As in `fit` for landmarks. By default it is 5e-3 for images on a pyramid, or else 1e-3.
        restarts: Further starts, at random.
        seed: The seed of those starts.
        callback: Called after each evaluation with their number, which starts again for each
            target, and the stage's least objective.
        source_specimen: Which of a collection is the source, by name or by index. The default is
            the first.
        target_specimen: Which of the targets to fit: a name or an index, or a list of them.
        columns: For reading files, as in `hf.io.read`.
        header: Likewise.
        delimiter: Likewise.
        decimal: Likewise.
        dim: Likewise.
        missing: Likewise.
        kind: Whether an array or a .npy file holds "points" or an "image". A source of the shape
            (N, d) with d ≤ 3 is taken for points.

    Returns:
        A `Registration`; or for several targets, and for any list or folder of them, a list.

    Raises:
        ValueError: If an option or any target is bad. Nothing has been fitted then.
        SolveError: If a flow or its loss is not finite.

    Examples:
        >>> square = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
        >>> result = hf.register(square, square * [1.2, 1.0])
        >>> result.converged, result.settings["loss"]
        (True, 'landmarks')
        >>> result.warped.points[2].round(2)
        array([1.2, 1. ])
    """
    if kind is not None:
        require_one_of("kind", kind, ("points", "image"))
    read = functools.partial(
        io.read,
        columns=columns,
        header=header,
        delimiter=delimiter,
        decimal=decimal,
        dim=dim,
        missing=missing,
        kind=kind,
    )
    options = Options(
        loss=loss,
        align=align,
        kernel=kernel,
        width=width,
        coarse_width=coarse_width,
        loss_width=loss_width,
        weights=weights,
        partial=partial,
        mask=None if mask is None else read_mask(mask, read, "mask"),
        target_mask=None if target_mask is None else read_mask(target_mask, read, "target_mask"),
        coarse_stages=coarse_stages,
        nu=nu,
        nugget=nugget,
        control_points=None
        if control_points is None
        else read_control_points(control_points, read),
        control_spacing=control_spacing,
        kernel_tol=kernel_tol,
        steps=steps,
        solver=solver,
        float32=float32,
        optimizer=optimizer,
        max_evaluations=max_evaluations,
        tol=tol,
        restarts=restarts,
        seed=seed,
    )
    kind = "image" if loss in IMAGE_LOSSES else kind
    start, _ = read_source(source, read, source_specimen, kind, objects=objects)
    items = all_read(read_targets(target, read, _keys(target_specimen), start))

    with jax.enable_x64(not float32):
        term = choose_term(start, items, options)
        targets = [prepare_target(item, term, align) for item in items]
        plan = make_plan(term, targets, options)
        results = _register_each(Registrar(plan), targets, callback)
    results = for_caller(results)

    if target_specimen is not None:
        return results if np.ndim(target_specimen) else results[0]
    return results if len(items) > 1 or is_collection(target, start) else results[0]


def _keys(specimen: str | int | Sequence[str | int] | None) -> Sequence[str | int] | None:
    if specimen is None:
        return None
    keys: list[str | int] = np.ravel(np.array(specimen, object)).tolist()
    if not keys:
        raise ValueError("target_specimen is empty. Name some targets, or leave it out for all.")
    return keys


def _register_each(
    registrar: Registrar,
    targets: Sequence[Target],
    callback: Callable[[int, float], object] | None,
) -> list[Registration]:
    results: list[Registration] = []
    with concurrent.futures.ThreadPoolExecutor(1) as other_core:
        compiled = other_core.submit(registrar.compile_assessment)
        for target in targets:
            try:
                fitted = registrar.fit(target, callback)
                compiled.result()
                results.append(registrar.assess(target, fitted).result)
            except SolveError as error:
                error.add_note(f"While fitting {target.label}.")
                raise
            except KeyboardInterrupt:
                if not results:
                    raise
                break
            if fitted.status == "interrupted":
                break
    if len(results) < len(targets):
        checks.warn(f"Interrupted: only the first {len(results)} of {len(targets)} have a result.")
    return results


def for_caller(results: Sequence[Registration]) -> list[Registration]:
    """The results in a form that keeps its digits, whichever precision the caller's JAX has."""
    return [
        dataclasses.replace(r, flow=with_all_digits(r.flow), points=with_all_digits(r.points))
        for r in results
    ]
