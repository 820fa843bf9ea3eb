"""Principal components of the subjects' momenta, in the kernel's metric."""

import dataclasses
import operator
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ... import kernels
from ..._base import checks
from ..._base.types import Points, Vectors
from ..._data.shapes import real_array
from ..._data.specimens import FlowPoints, Item, images_of, with_objects, without_images
from ..._flows import GeodesicFlow, has_control_points
from ..._hamiltonians import KernelHamiltonian, momentum_scale
from ..._imaging.resampling import resample
from .permutations import Gram

Stack = Float[np.ndarray, "subjects m d"]

_LEAST_SKEW = 1e-3  # the sign of a smaller skew may be due to round-off


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Components:
    """The principal components of a population: the main ways in which its subjects differ.

    `Atlas.pca` returns them, with the largest first. Each subject is represented by the initial
    momenta p that take the template to it, and momenta are compared in the kernel's metric, ⟨p, p′⟩
    = pᵀKp′. Subject i has the momenta `mean + Σₖ scores[i, k] modes[k]`, apart from directions that
    move nothing.

    Components count from 0 here, and from PC1 in pictures and tables. The sign of each is chosen so
    that the longer tail of its scores is on the positive side.

    Attributes:
        explained: Each component's fraction of the total variance, of shape (k,).
        variances: The variance of each component's scores, of shape (k,).
        scores: Each subject's coordinates along the components, of shape (subjects, k). The
            distance between two rows is the distance between those subjects' momenta.
        modes: Each component as momenta on the m control points, of shape (k, m, d). They are
            orthonormal in the kernel's metric.
        mean: The subjects' mean momenta, of shape (m, d). The scores are measured from it.
        names: The subjects' names, in the order of the rows of `scores`.
        template: The shape or the image that the momenta move.

    Examples:
        >>> boxes = [[[-w, -1], [w, -1], [w, 1], [-w, 1]] for w in (0.8, 0.9, 1.0, 1.3)]
        >>> components = hf.atlas([hf.io.Shape(box) for box in boxes]).pca()
        >>> print(components.explained[0].round(2), components.scores[:, 0].argsort())
        1.0 [0 1 2 3]
        >>> components.shape(0, 2.0).points.shape
        (4, 2)
    """

    explained: Float[np.ndarray, " k"]
    variances: Float[np.ndarray, " k"]
    scores: Float[np.ndarray, "subjects k"]
    modes: Float[np.ndarray, "k m d"]
    mean: Float[np.ndarray, "m d"]
    names: tuple[str, ...]
    template: Item
    _flow_points: FlowPoints = dataclasses.field(kw_only=True)
    _flow: GeodesicFlow = dataclasses.field(kw_only=True)
    _mode_velocities: Float[np.ndarray, "k m d"] = dataclasses.field(kw_only=True)

    def __repr__(self) -> str:
        shares = [f"{share:.1%}" for share in self.explained[:5]]
        shares += ["…"] if len(self.explained) > 5 else []
        return f"Components({len(self.names)} subjects, explained=[{', '.join(shares)}])"

    def shape(self, k: int, deviations: float) -> Item:
        """Deform the template along one mode, and return the new shape or image.

        The template is shot with the momenta `deviations * sqrt(variances[k]) * modes[k]`.

        Args:
            k: The index of the component, from 0.
            deviations: How far to go, in standard deviations of the component's scores. It may be
                negative.
        """
        return shot_template(self._flow_points, self._flow, flow_along(self, k, deviations).momenta)

    def series(
        self, k: int, *, deviations: float = 2.0, frames: int = 17
    ) -> tuple[Float[np.ndarray, "frames n d"], Float[np.ndarray, " frames"]]:
        """Deform the template along one mode in equal steps, to make an animation.

        Images have no points, and are left out. Use `shape` to warp them.

        Args:
            k: The index of the component, from 0.
            deviations: The series runs from minus this many standard deviations to plus as many.
            frames: The number of shapes in the series.

        Returns:
            The template's points in each frame, and each frame's number of standard deviations.
                `io.write_series` takes the two as its frames and its times.
        """
        steps = deviations * np.linspace(-1, 1, checks.count("frames", frames, least=2))
        ends = np.stack([_ends(flow_along(self, k, step)) for step in steps.tolist()])
        return np.concatenate([ends[:, :0], *self._flow_points.of_shapes(ends).values()], 1), steps

    def scores_of(self, momenta: ArrayLike) -> Float[np.ndarray, "*subjects k"]:
        """Project further momenta on the components: score k is (p − mean)ᵀ K modes[k].

        Args:
            momenta: Momenta on the same control points, of shape (m, d) or (subjects, m, d), such
                as those of `Atlas.project`.

        Returns:
            The scores, of shape (k,) or (subjects, k).
        """
        given = real_array(momenta, "momenta")
        stack = _checked(self._flow, given[None] if given.ndim == 2 else given)
        scores = _products(stack - self.mean, self._mode_velocities)
        return scores[0] if given.ndim == 2 else scores


def with_momenta(flow: GeodesicFlow, momenta: ArrayLike) -> GeodesicFlow:
    """The flow with other momenta, in its own type."""
    return eqx.tree_at(lambda f: f.momenta, flow, np.asarray(momenta).astype(flow.momenta.dtype))


def shot_template(template: FlowPoints, flow: GeodesicFlow, momenta: ArrayLike) -> Item:
    """The template, with any images, as its flow deforms it with these momenta."""
    flow, specimen = with_momenta(flow, momenta), template.specimen
    warped = {key: resample(flow, image) for key, image in images_of(specimen).items()}
    if without_images(specimen) is None:
        return with_objects(specimen, warped)
    return with_objects(template.moved_to(_ends(flow)), warped)


def _ends(flow: GeodesicFlow) -> Float[np.ndarray, "n d"]:
    """Where the flow takes its points. All calls share one compilation."""
    path = flow.shoot(save="end", carry=flow.points if has_control_points(flow) else None)
    return np.asarray((path.q if path.carried is None else path.carried)[-1], float)


def flow_along(components: Components, k: int, deviations: float) -> GeodesicFlow:
    """The flow that deforms the template by `deviations` standard deviations of mode k."""
    count, flow = len(components.modes), components._flow
    if not 0 <= operator.index(k) < count:
        raise ValueError(
            f"There is no component {k}. "
            + (f"Give one from 0 to {count - 1}." if count else "The subjects do not differ.")
        )
    if not np.isfinite(deviations):
        raise ValueError(f"deviations must be a finite number, not {deviations}.")
    momenta = deviations * np.sqrt(components.variances[k]) * components.modes[k]
    return with_momenta(flow, momenta)


def components_of(
    flow: GeodesicFlow, momenta: ArrayLike, template: FlowPoints, names: Sequence[str]
) -> Components:
    """Find the principal components of the subjects' momenta on the control points of `flow`.

    They come from the eigenvectors of the subjects' centred Gram matrix, so the kernel's own matrix
    is never formed. Components whose variance is lost in round-off are left out. If the subjects do
    not differ, that is all of them.
    """
    stack = _checked(flow, momenta)
    if len(stack) < 2 or len(names) != len(stack):
        raise ValueError(
            f"Components need two subjects or more, each with a name, but there are {len(stack)} "
            f"and {len(names)} names."
        )
    if flow.points.shape != template.points.shape:
        raise ValueError("The flow's points are not the template's. Give the template's own flow.")
    mean = stack.mean(axis=0)
    centred = stack - mean
    velocities = _velocities(flow, centred)
    products = _products(centred, velocities)
    values, vectors = np.linalg.eigh((products + products.T) / 2)

    # Exact sums would give a symmetric matrix, so its asymmetry measures their error.
    eps = float(np.finfo(flow.momenta.dtype).eps)
    offset = np.sum(mean * _velocities(flow, mean[None]))
    noise = np.linalg.norm(products - products.T) + eps * (values[-1] + eps * len(stack) * offset)
    kept = np.flatnonzero(values > 8 * noise)[::-1]
    values, vectors = values[kept], vectors[:, kept]

    weights = vectors / np.sqrt(values)
    mode_velocities = np.tensordot(weights, velocities, (0, 0))
    signs = _signs(vectors, mode_velocities)
    mode_velocities *= signs[:, None, None]
    return Components(
        explained=values / values.sum(),
        variances=values / (len(stack) - 1),
        scores=vectors * np.sqrt(values) * signs,
        modes=np.tensordot(weights * signs, centred, (0, 0)),
        mean=mean,
        names=tuple(names),
        template=template.specimen,
        _flow_points=template,
        _flow=flow,
        _mode_velocities=mode_velocities,
    )


def gram_of(flow: GeodesicFlow, momenta: ArrayLike) -> Gram:
    """The subjects' inner products G_kl = p_kᵀ K p_l, with any nugget in K. So G_kk is 2H."""
    stack = _checked(flow, momenta)
    products = _products(stack, _velocities(flow, stack))
    return (products + products.T) / 2


def _checked(flow: GeodesicFlow, momenta: ArrayLike) -> Stack:
    stack = real_array(momenta, "momenta")
    if stack.shape[1:] != flow.momenta.shape or not len(stack):
        raise ValueError(
            f"Each subject's momenta must have the control points' shape, {flow.momenta.shape}, "
            f"but they have {stack.shape[1:]}."
        )
    if not np.isfinite(stack).all():
        raise ValueError("The momenta hold NaN or infinity. Leave out the subjects that failed.")
    return stack


def _velocities(flow: GeodesicFlow, momenta: Stack) -> Stack:
    """K times each subject's momenta. Only one subject at a time is on the device."""
    velocities, q = np.empty_like(momenta), flow.control_points
    for subject, p in enumerate(momenta):
        velocities[subject] = _velocity(flow.H, q, jnp.asarray(p.astype(q.dtype)))
    return velocities


@eqx.filter_jit
def _velocity(H: KernelHamiltonian, q: Points, p: Vectors) -> Vectors:
    """The velocity ∂H/∂p of the control points."""
    return (kernels.sums_of(H.kernel).apply(q, q, p) + H.nugget * p) / momentum_scale(H, q) ** 2


def velocities_at(flow: GeodesicFlow, momenta: Stack) -> Float[np.ndarray, "subjects n d"]:
    """The velocity with which each subject's momenta start to move the flow's points."""
    if not has_control_points(flow):
        return _velocities(flow, momenta)
    x, q = flow.points, flow.control_points
    return np.array([_field(flow.H, x, q, jnp.asarray(p.astype(q.dtype))) for p in momenta])


@eqx.filter_jit
def _field(H: KernelHamiltonian, x: Points, q: Points, p: Vectors) -> Vectors:
    return kernels.sums_of(H.kernel).apply(x, q, p)


def _products(momenta: Stack, velocities: Stack) -> Float[np.ndarray, "subjects others"]:
    return np.tensordot(momenta, velocities, ((1, 2), (1, 2)))


def _signs(
    vectors: Float[np.ndarray, "subjects k"], velocities: Float[np.ndarray, "k m d"]
) -> Float[np.ndarray, " k"]:
    """The sign of each component's skew, which the subjects' order or a rotation cannot change.

    If a component has no skew, as with two subjects, the sign of its largest velocity is used.
    """
    skews = np.sum(vectors**3, axis=0) * np.sqrt(len(vectors))
    peaks = [velocity.flat[np.argmax(np.abs(velocity))] for velocity in velocities]
    return np.sign(np.where(np.abs(skews) > _LEAST_SKEW, skews, peaks))
