"""`register` and `atlas` on image files, from start to finish."""

import re
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import scipy.ndimage
import SimpleITK as sitk

import hamflow as hf

AFFINE = np.array([[0, -2.0, 0, 30], [1.5, 0, 0, -10], [0, 0, 2.5, 5], [0, 0, 0, 1]])


def save(name, values, affine=AFFINE):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values.astype("float32"), affine), name)


def blobs(amount=0.0, shape=(24, 20, 16)):
    smooth = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1.5)
    at = np.indices(shape)
    reach = np.linalg.norm((at.T / shape - 0.5).T, axis=0)
    values = (1 + smooth / smooth.std() / 4) * (1 - np.tanh(25 * (reach - 0.35)))
    return scipy.ndimage.map_coordinates(values, at + amount * np.sin(np.roll(at, 1, 0) / 4))


@pytest.mark.slow
def test_simpleitk_repeats_a_registration_of_volumes(hamflow):
    save("a.nii.gz", blobs())
    save("b.nii.gz", blobs(1.0)[::-1], AFFINE @ np.c_[np.diag([-1, 1, 1, 0])[:, :3], [23, 0, 0, 1]])
    hamflow("register a.nii.gz b.nii.gz --align rigid --width 8 --coarse-stages none --out fit")
    source, target, ours = map(sitk.ReadImage, ["a.nii.gz", "b.nii.gz", "fit/warped.nii.gz"])
    field = sitk.ReadImage("fit/field_source_onto_target.nii.gz", sitk.sitkVectorFloat64)
    transform, fill = sitk.DisplacementFieldTransform(field), hf.io.read("a.nii.gz")[0].background
    theirs = sitk.Resample(source, target, transform, sitk.sitkLinear, fill)
    before = sitk.Resample(source, target)
    ours, theirs, before, target = map(sitk.GetArrayFromImage, (ours, theirs, before, target))
    assert np.abs(ours - theirs).max() < 0.01 * np.ptp(target)
    assert np.abs(ours - target).mean() < np.abs(before - target).mean() / 3


@pytest.mark.slow
def test_an_atlas_of_images_with_landmarks(hamflow):
    for k, amount in enumerate([-1.0, 0.2, 1.0]):
        save(f"all/s{k}/scan.nii", blobs(amount, (40, 36))[..., None], np.eye(4))
        hf.io.write(f"all/s{k}/marks.csv", hf.io.Shape([[-2.0, -2 - amount], [-37, -33]]))
    line = "atlas all --objects --align none --width 4 --coarse-stages none --json --out atlas"
    assert hamflow(line).json["converged"]
    (template,) = hf.io.read("atlas/template/scan.nii")
    assert np.abs(template.values - blobs(0.07, (40, 36))).mean() < 0.03
    assert {path.name for path in Path("atlas").rglob("*_2.nii")} == {"minus_2.nii", "plus_2.nii"}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("series", "4-D|time series"),
        ("nan", "NaN"),
        ("apart", "does not overlap"),
        ("huge", "limit|at most"),
        ("extra", r"pip install .*\[images\]"),
    ],
)
def test_a_bad_image_is_named(hamflow, monkeypatch, fault, message):
    save("a.nii", values := blobs())
    values = {"series": np.stack([values] * 2, -1), "nan": np.where(values > 1, np.nan, 0)}
    save("b.nii", values.get(fault, blobs()), AFFINE + 500 * (fault == "apart") * np.eye(4, k=3))
    if fault == "huge":
        with open("b.nii", "r+b") as file:
            file.seek(42)  # the sizes of the three axes
            file.write(np.full(3, 30_000, "<i2").tobytes())
    if fault == "extra":
        monkeypatch.setitem(sys.modules, "nibabel", None)
    assert re.search(message, hamflow("register a.nii b.nii --out fit", status=2).err)
    assert not Path("fit").exists()
