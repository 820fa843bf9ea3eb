"""Grids in every posture, and where SimpleITK puts a file's voxels."""

import numpy as np
import SimpleITK as sitk

from hamflow._data.grids import Grid


def random_grid(rng, dim, oblique=True):
    """Permuted, flipped, anisotropic and off the origin."""
    turn = np.eye(dim)[rng.permutation(dim)] * rng.choice([-1, 1], dim)
    if oblique:
        turn = np.linalg.qr(rng.normal(size=(dim, dim)))[0] @ turn
    affine = np.eye(dim + 1)
    affine[:-1] = np.c_[turn * rng.uniform(0.3, 3, dim), rng.uniform(-50, 50, dim)]
    return Grid(tuple(rng.permutation([3, 4, 5])[:dim].tolist()), affine)


def as_itk_reads(path):
    """The values with the file's fastest axis first, and the point of each."""
    image = sitk.ReadImage(path)
    points = [image.TransformIndexToPhysicalPoint(i) for i in np.ndindex(image.GetSize())]
    return sitk.GetArrayFromImage(image).T, np.reshape(points, (*image.GetSize(), -1))
