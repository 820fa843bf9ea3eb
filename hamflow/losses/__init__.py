"""Losses: functions of a flow's end points. They add, `a + b`, and scale, `2.0 * a`."""

from ._base import AbstractLoss
from ._cross_entropy import CrossEntropy
from ._head import Head
from ._hinge import Hinge
from ._image import Image
from ._landmarks import Landmarks
from ._measures import Current, PointCloud, Varifold
from ._ridge import OptimalRecovery, Ridge

# isort: split
# For hamflow's other parts, and not for its users: the kinds of loss, what a fit may ask of any,
# the check of weights, a head without its rows, and the comparison of images on a pyramid.
from ._base import Evaluator as Evaluator
from ._base import Loss as Loss
from ._base import as_loss as as_loss
from ._base import cancellation as cancellation
from ._base import evaluator_of as evaluator_of
from ._base import is_sum_of_squares as is_sum_of_squares
from ._base import of_rows as of_rows
from ._base import remedy_for as remedy_for
from ._base import residuals_of as residuals_of
from ._base import value_of as value_of
from ._head import DesignMatrix as DesignMatrix
from ._head import with_gram_matrix as with_gram_matrix
from ._head_loss import AbstractHeadLoss as AbstractHeadLoss
from ._head_loss import FreeHead as FreeHead
from ._head_loss import checked_weights as checked_weights
from ._head_loss import head_of as head_of
from ._head_loss import reweighted as reweighted
from ._head_loss import row_costs as row_costs
from ._measures import of_first_points as of_first_points
from ._partial import Partial as Partial
from ._partial import WithinTarget as WithinTarget
from ._voxels import Crushing as Crushing
from ._voxels import LocalCorrelation as LocalCorrelation
from ._voxels import MutualInformation as MutualInformation
from ._voxels import Overlap as Overlap
from ._voxels import Pullback as Pullback
from ._voxels import Sparse as Sparse
from ._voxels import SquaredDifference as SquaredDifference
from ._voxels import along_axes as along_axes

__all__ = [
    "AbstractLoss",
    "CrossEntropy",
    "Current",
    "Head",
    "Hinge",
    "Image",
    "Landmarks",
    "OptimalRecovery",
    "PointCloud",
    "Ridge",
    "Varifold",
]


def __dir__() -> list[str]:
    return __all__
