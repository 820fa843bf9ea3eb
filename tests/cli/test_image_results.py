"""The results for images lie on their targets in other programs, and keep what their files said.

The flows are made by hand, except in the slow test, which runs `register` itself.
"""

import dataclasses
import re
import shutil
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._cli.result_files import write_result
from hamflow._imaging.pairs import in_unit_of
from hamflow._registration.result import Registration

CASES = Path(__file__).parents[1] / "scan_cases"
MANUAL = Path(__file__).parents[2] / "docs/shapes/image-files.md"

pytestmark = pytest.mark.filterwarnings("ignore:.*the sform and the qform")


@pytest.fixture(autouse=True)
def cases(hamflow):
    shutil.copytree(CASES, ".", dirs_exist_ok=True)


def read(name):
    return hf.io.read(name)[0]


def shift(vector):
    """A kernel so wide that it only shifts."""
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1e9))
    return hf.GeodesicFlow(H, np.zeros((1, len(vector))), momenta=[vector], layers=1)


def write_shifted(source, target):
    """The files of a registration that moves the source by several pixels."""
    source = read(source)
    target, _ = in_unit_of(read(target), source)
    flow = shift(
        np.abs(source.affine[:-1, :-1]).max() * np.array([3.3, -2.4, 0.4][: source.values.ndim])
    )
    result = Registration(
        **dict.fromkeys(["objective", "energy", "loss", "min_jacobian", "initial_objective"], 1.0),
        **{"flow": flow, "points": flow.points, "source": source, "target": target},
        **{"status": "converged", "history": np.ones(3), "_stationarity": None, "residual": None},
        _term=None,
        **{"settings": {"loss": "ncc"}, "options": {}},
    )
    write_result(Path("fit"), result)


def warp_as_the_manual_does(source, target):
    (recipe,) = re.findall(r"```python\n(import SimpleITK.*?)```", MANUAL.read_text("utf-8"), re.S)
    exec(recipe, names := {})
    return names["warp_with_simpleitk"](source, target, "fit")


def assert_the_manual_gives_warped(source, target):
    theirs = warp_as_the_manual_does(source, target)
    ours = sitk.ReadImage(*Path("fit").glob("warped.*"))
    assert_allclose(sitk.GetArrayFromImage(theirs), sitk.GetArrayFromImage(ours), atol=0.01)
    assert np.ptp(sitk.GetArrayFromImage(ours)) > 50
    for name in "GetOrigin", "GetSpacing", "GetDirection":
        assert_allclose(getattr(theirs, name)(), getattr(ours, name)(), rtol=1e-5, atol=1e-7)


def assert_forms(path, other):
    ours, theirs = nibabel.load(path), nibabel.load(other)
    assert_array_equal(ours.affine, theirs.affine)
    assert_array_equal(ours.get_qform(), theirs.get_qform())
    assert all(ours.header[code] == theirs.header[code] for code in ("qform_code", "sform_code"))


def assert_all_forms(source, target):
    for name in "warped", "field_source_onto_target":
        assert_forms(f"fit/{name}.nii.gz", target)
    for name in "jacobian_on_source", "field_target_onto_source":
        assert_forms(f"fit/{name}.nii.gz", source)


@pytest.mark.parametrize(
    ("source", "target"),
    [("ct_b_mni.nii.gz", "ct_b_sform.nii.gz"), ("coronal_a.nii.gz", "coronal_b.nii.gz")],
)
def test_each_result_has_the_forms_of_its_grid(source, target):
    write_shifted(source, target)
    assert_all_forms(source, target)
    assert_the_manual_gives_warped(source, target)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair",
    ["ct_a.nii.gz ct_b_sform.nii.gz", "coronal_a.nii.gz coronal_b.nii.gz", "um_a.tif um_b.tif"],
)
def test_the_same_after_a_fit(hamflow, pair):
    hamflow(f"register {pair} --out fit")
    assert_the_manual_gives_warped(*pair.split())
    if ".nii" in pair:
        assert_all_forms(*pair.split())


def test_fields_work_even_if_itk_takes_the_other_of_two_mirrored_forms():
    qform = np.array([[0, 0, 2, 5], [1.5, 0, 0, 6], [0, 1, 0, 7], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(np.random.default_rng(0).uniform(0, 200, (8, 9, 10)), None)
    image.set_qform(qform, 1)
    image.set_sform(qform * [-1, -1, -1, 1], 2)
    image.to_filename("a.nii.gz")
    with pytest.warns(hf.HamflowWarning, match="ITK may take either"):
        assert_allclose(read("a.nii.gz").affine, np.diag([-1, -1, 1, 1]) @ image.get_sform())
    write_shifted("a.nii.gz", "a.nii.gz")
    assert_forms("fit/warped.nii.gz", "a.nii.gz")
    theirs = sitk.GetArrayFromImage(warp_as_the_manual_does("a.nii.gz", "a.nii.gz"))
    assert_allclose(theirs.T, read("fit/warped.nii.gz").values, atol=0.01)


def write_slice(name, unit, thin, normal, position):
    """A slice of 12 × 15 pixels of 2 × 3 microns, in RAS."""
    values = np.expand_dims(np.random.default_rng(position).uniform(20, 200, (12, 15)), thin)
    steps = np.insert(np.delete(np.eye(3), normal, 1) * [2, -3], thin, np.eye(3)[normal], 1)
    affine = nibabel.affines.from_matvec(steps, np.insert([5.0, 7], normal, position))
    affine[:3] *= {"um": 1, "mm": 1e-3}[unit]
    if name.endswith(".nrrd"):
        fields = {"space directions": affine[:3, :3].T, "space origin": affine[:3, 3]}
        nrrd.write(name, values, fields | {"space": "RAS", "space units": [unit] * 3})
    else:
        image = nibabel.Nifti1Image(values, affine)
        image.header.set_xyzt_units({"um": "micron"}.get(unit, unit))
        image.to_filename(name)


@pytest.mark.parametrize(("thin", "normal"), [(2, 2), (2, 1), (1, 1), (0, 2)])
@pytest.mark.parametrize(
    "files",
    [
        "a.nii um b.nii um",
        "a.nrrd um b.nrrd um",
        "a.nrrd um b.nrrd mm",
        "a.nrrd um b.nii mm",
        "a.nii mm b.nrrd um",
    ],
)
def test_fields_lead_from_one_plane_to_another_in_any_units(files, thin, normal):
    source, source_unit, target, target_unit = files.split()
    write_slice(source, source_unit, thin, normal, position=10)
    write_slice(target, target_unit, thin, normal, position=40)
    write_shifted(source, target)
    assert_the_manual_gives_warped(source, target)
    ours, theirs = sitk.ReadImage(*Path("fit").glob("warped.*")), sitk.ReadImage(target)
    to_millimetres = 1e-3 if files == "a.nii mm b.nrrd um" else 1  # ITK ignores NRRD's unit
    assert_allclose(ours.GetOrigin(), np.multiply(theirs.GetOrigin(), to_millimetres), rtol=1e-5)

    there, back = (
        sitk.DisplacementFieldTransform(sitk.ReadImage(file, sitk.sitkVectorFloat64))
        for file in sorted(Path("fit").glob("field_*"))
    )
    point = ours.TransformIndexToPhysicalPoint(np.insert([6, 7], thin, 0).tolist())
    assert_allclose(back.TransformPoint(there.TransformPoint(point)), point, rtol=1e-5)


@pytest.mark.parametrize("suffix", [".tif", ".mha"])
def test_the_fields_of_pictures_in_microns(suffix):
    for name in "um_a", "um_b":
        image = read(f"{name}.tif")
        hf.io.write(
            f"narrow_{name}{suffix}", dataclasses.replace(image, values=image.values[:, 9:])
        )
    write_shifted(f"narrow_um_a{suffix}", f"narrow_um_b{suffix}")
    assert_the_manual_gives_warped(f"narrow_um_a{suffix}", f"narrow_um_b{suffix}")


def test_a_picture_with_an_origin_stays_a_picture():
    image = read("um_a.tif")
    affine = image.affine + 4 * np.eye(3, k=2)
    hf.io.write("a.tif", dataclasses.replace(image, values=image.values[:, 9:], affine=affine))
    write_shifted("a.tif", "a.tif")
    assert_allclose(read("fit/warped.tif").affine, affine)
    theirs = sitk.GetArrayFromImage(warp_as_the_manual_does("a.tif", "a.tif"))
    assert_allclose(theirs, read("fit/warped.tif").values, atol=0.01)


def test_the_fields_of_a_picture_that_itk_finds_no_spacing_in():
    write_shifted("um_a.tif", "um_b.tif")
    assert_the_manual_gives_warped("um_a.tif", "um_b.tif")


def assert_segments_are_true(path, original):
    (values, ours), theirs = nrrd.read(str(path)), nrrd.read_header(str(original))
    assert not np.array_equal(values, nrrd.read(str(original))[0])
    for segment in [key.removesuffix("_ID") for key in theirs if key.endswith("_ID")]:
        for key in "ID", "Name", "Color", "LabelValue", "Layer":
            assert ours[f"{segment}_{key}"] == theirs[f"{segment}_{key}"]
        voxels = np.argwhere(values == int(ours[f"{segment}_LabelValue"]))
        extent = np.c_[voxels.min(axis=0), voxels.max(axis=0)].ravel()
        assert ours[f"{segment}_Extent"] == " ".join(map(str, extent))


@pytest.mark.parametrize(
    ("name", "vector", "flag"),
    [("organs", [3.3, 1], "--labels"), ("organs", [3.3, 1], ""), ("named", [1, 0, 0], "--labels")],
)
def test_segments_keep_their_names_and_colours(hamflow, name, vector, flag):
    hf.io.save("model.npz", shift(vector))
    assert "warning" not in hamflow(f"apply model.npz {name}.seg.nrrd {flag} --out moved").err
    assert_segments_are_true(f"moved/{name}.seg.nrrd", f"{name}.seg.nrrd")


@pytest.mark.slow
def test_a_real_segmentation_on_another_grid(hamflow, data):
    path = data / "other/Segmentation.seg.nrrd"
    hf.io.save("model.npz", shift([10, 0, 0]))
    affine = read(path).affine @ np.diag([2, 2, 1, 1])
    hf.io.write("like.nrrd", hf.io.Image(np.zeros((64, 64, 34)), affine=affine))
    hamflow("apply model.npz --labels --like like.nrrd --out moved", path)
    assert_segments_are_true("moved/Segmentation.seg.nrrd", path)
    stated = nrrd.read_header("moved/Segmentation.seg.nrrd")["Segmentation_ConversionParameters"]
    numbers = re.search(r"Reference image geometry\|([^|]*);\|", stated)[1].split(";")
    in_ras = np.diag([-1, -1, 1, 1]) @ affine
    assert_allclose(np.array(numbers, float), [*in_ras.ravel(), 0, 63, 0, 63, 0, 33])
