"""A displacement field means to ITK what it means to us."""

import numpy as np
import pytest
import SimpleITK as sitk
from sample_grids import random_grid

from hamflow import io
from hamflow._data.grids import Grid


@pytest.mark.parametrize("suffix", io.FIELD_SUFFIXES)
@pytest.mark.parametrize("dim", [2, 3])
def test_itk_moves_each_voxel_by_its_vector(tmp_path, suffix, dim):
    rng, path = np.random.default_rng(dim), tmp_path / f"field{suffix}"
    for oblique in [False, False, True, True]:
        grid = random_grid(rng, dim, oblique)
        vectors = rng.normal(size=(*grid.shape, dim))
        io.write_field(path, vectors, grid)
        field = sitk.Cast(sitk.ReadImage(path), sitk.sitkVectorFloat64)
        transform = sitk.DisplacementFieldTransform(field)
        moved = [transform.TransformPoint(x) for x in grid.points().tolist()]
        np.testing.assert_allclose(moved, grid.points() + vectors.reshape(-1, dim), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "vectors", "message"),
    [
        ("a.png", np.zeros((3, 4, 2)), r"needs a \.nii or \.nii\.gz or \.nrrd file"),
        ("a.nii", np.zeros((4, 3, 2)), r"shape \(3, 4, 2\), not \(4, 3, 2\)"),
        ("a.nrrd", np.full((3, 4, 2), np.nan), "NaN"),
    ],
)
def test_a_bad_field_leaves_no_file(tmp_path, name, vectors, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        io.write_field(tmp_path / name, vectors, Grid((3, 4), np.eye(3)))
    assert not list(tmp_path.iterdir())
