"""What a NIfTI or NRRD header says comes back, as nibabel, pynrrd and SimpleITK read it."""

import dataclasses
import json
import warnings
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sample_grids import as_itk_reads, random_grid

from hamflow import HamflowWarning, io
from hamflow._data.headers import GridHeader
from hamflow._data.shapes import header_of, in_unit, on_grid

CASES = Path(__file__).parents[1] / "scan_cases"
VALUES = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
FLIP = np.diag([-1.0, -1, 1, 1])
GEOMETRY = [
    *("dim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
]


def read(path):
    """Forms that differ draw a warning, which other tests are about."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*the sform and the qform")
        return io.read(path)[0]


def assert_same_forms(path, other):
    ours, theirs = nibabel.load(path).header, nibabel.load(other).header
    for name in GEOMETRY:
        assert_array_equal(ours[name], theirs[name], name)
    assert_array_equal(ours["pixdim"][:4], theirs["pixdim"][:4])
    assert_array_equal(as_itk_reads(path)[1], as_itk_reads(other)[1])


@pytest.mark.parametrize("name", ["ct_b_mni", "ct_b_sform", "mirror_sform", "coronal_a"])
def test_the_forms_and_their_codes_are_written_back(tmp_path, name):
    io.write(tmp_path / "a.nii", read(CASES / f"{name}.nii.gz"))
    assert_same_forms(tmp_path / "a.nii", CASES / f"{name}.nii.gz")


@given(
    seed=st.integers(0, 2**32),
    codes=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    unit=st.sampled_from(["unknown", "mm", "micron", "meter"]),
    thin=st.sampled_from([None, 0, 1, 2]),
)
def test_any_two_forms_pass_to_an_image_on_their_grid(tmp_path_factory, seed, codes, unit, thin):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("forms")
    qform = random_grid(rng, 3, oblique=thin is None).affine
    theirs = nibabel.Nifti1Image(VALUES if thin is None else VALUES.take([0], thin), None)
    theirs.set_qform(qform, codes[0])
    theirs.set_sform(qform + 8 * np.eye(4, k=3), codes[1])
    theirs.header.set_xyzt_units(unit)
    theirs.header["descrip"] = "Jane Doe"
    theirs.to_filename(folder / "target.nii")

    target = in_unit(read(folder / "target.nii"), 1e-3)  # as for a source in microns
    stored = json.dumps(dataclasses.asdict(header_of(target)))
    header = GridHeader.from_json(json.loads(stored))
    assert {header} == {header_of(target)} and "Jane" not in stored
    io.write(folder / "a.nii", on_grid(io.Image([[0]]), target.values / 7, target.affine, header))
    assert_same_forms(folder / "a.nii", folder / "target.nii")


@pytest.mark.parametrize(
    "damage",
    [{"unit": -1}, {"space": "Jane"}, {"plane": [5, 0, 0, [0, 0, 1], True]}, {"forms": [1, 1]}],
)
def test_a_damaged_stored_header_is_refused(damage):
    with pytest.raises(ValueError, match="header of a grid is damaged"):
        GridHeader.from_json(dataclasses.asdict(GridHeader()) | damage)


def test_a_new_affine_replaces_both_forms_and_keeps_the_space(tmp_path):
    theirs = nibabel.Nifti1Image(VALUES, None)
    theirs.set_sform(np.eye(4), "mni")
    theirs.to_filename(tmp_path / "a.nii")
    affine = random_grid(np.random.default_rng(0), 3).affine
    io.write(tmp_path / "b.nii", dataclasses.replace(read(tmp_path / "a.nii"), affine=affine))
    ours = nibabel.load(tmp_path / "b.nii")
    for form, code in ours.get_qform(coded=True), ours.get_sform(coded=True):
        assert_allclose(form, FLIP @ affine, atol=1e-4)
        assert code == 4


def test_a_mirrored_sform_is_taken_as_itk_and_nibabel_take_it(tmp_path):
    paths, rng = [CASES / "mirror_sform.nii.gz"], np.random.default_rng(0)
    for number, signs in enumerate(2 * [[-1, 1, 1], [1, -1, 1], [1, 1, -1], [-1, -1, 1]]):
        qform = np.diag([*rng.uniform(0.5, 3, 3) * rng.choice([-1, 1], 3), 1]) + np.eye(4, k=3)
        theirs = nibabel.Nifti1Image(VALUES, None)
        theirs.set_qform(qform, 1)
        theirs.set_sform(qform * [*signs, 1], 2)
        paths.append(tmp_path / f"{number}.nii")
        theirs.to_filename(paths[-1])
    for path in paths:
        with pytest.warns(HamflowWarning, match="the sform is used, as ITK does"):
            (image,) = io.read(path)
        assert_allclose(image.affine, FLIP @ nibabel.load(path).affine, atol=1e-4)
        assert_allclose(image.points, as_itk_reads(path)[1].reshape(-1, 3), atol=1e-4)


def test_unused_nifti_axes_may_have_the_length_0(tmp_path):
    content = bytearray(nibabel.Nifti1Image(VALUES, np.eye(4)).to_bytes())
    content[40:56] = np.array([4, 2, 3, 4, 0, 0, 0, 0], np.int16).tobytes()
    (tmp_path / "a.nii").write_bytes(content)
    assert_array_equal(read(tmp_path / "a.nii").values, VALUES)


@pytest.mark.parametrize(
    ("name", "space", "units"),
    [
        ("joined_ras", "right-anterior-superior", None),
        ("microns", "left-posterior-superior", ["um"] * 3),
        ("spaces_in_vectors", "left-posterior-superior", None),
    ],
)
def test_nrrd_as_other_programs_spell_it(tmp_path, name, space, units):
    image, points = read(CASES / f"{name}.nrrd"), as_itk_reads(CASES / f"{name}.nrrd")[1]
    assert_allclose(image.points, points.reshape(-1, 3))
    io.write(tmp_path / "a.nrrd", image)
    header = nrrd.read_header(str(tmp_path / "a.nrrd"))
    assert (header["space"], header.get("space units")) == (space, units)
    assert_array_equal(header["space directions"], np.diag([1, 1, 2]))
    assert_array_equal(as_itk_reads(tmp_path / "a.nrrd")[1], points)


@pytest.mark.parametrize(
    "spelling", ["µm".encode(), "μm".encode(), "µm".encode("latin-1"), b"Micrometers"]
)
def test_microns_are_not_taken_for_metres(tmp_path, spelling):
    content = (CASES / "microns.nrrd").read_bytes().replace(b"microns", spelling)
    (tmp_path / "a.nrrd").write_bytes(content)
    assert header_of(read(tmp_path / "a.nrrd")).unit == 1e-3


@pytest.mark.parametrize(("unit", "millimetres"), [("mm", 1), ("um", 1e-3), ("cm", 10)])
@pytest.mark.parametrize("thin", [None, 0, 1, 2])
@pytest.mark.parametrize("space", ["RAS", "LPS"])
def test_volumes_and_slices_come_back_in_their_place_and_unit(
    tmp_path, space, thin, unit, millimetres
):
    values = VALUES if thin is None else VALUES.take([1], thin)
    affine = random_grid(np.random.default_rng(thin or 3), 3, oblique=thin is None).affine
    fields = {"space directions": affine[:3, :3].T, "space origin": affine[:3, 3]}
    fields |= {"space": space, "space units": [unit] * 3}
    nrrd.write(str(tmp_path / "a.nrrd"), values, fields)
    points = as_itk_reads(tmp_path / "a.nrrd")[1]  # in the file's unit, which ITK ignores
    for suffix in ".nrrd", ".nii":
        io.write(tmp_path / f"b{suffix}", in_unit(read(tmp_path / "a.nrrd"), 1e-6))

    found, header = nrrd.read(str(tmp_path / "b.nrrd"))
    assert_array_equal(found, values)
    assert header["space units"] == [unit] * 3 and header["space"][0] == space[0].lower()
    assert_allclose(np.c_[header["space directions"].T, header["space origin"]], affine[:3])
    assert_allclose(as_itk_reads(tmp_path / "b.nrrd")[1], points)

    io.write(tmp_path / "c.nii", read(tmp_path / "a.nrrd"))
    for path in tmp_path / "b.nii", tmp_path / "c.nii":
        theirs = nibabel.load(path)
        size = {"mm": 1, "micron": 1e-3}[theirs.header.get_xyzt_units()[0]]
        in_ras = affine if space == "RAS" else FLIP @ affine
        assert_array_equal(theirs.dataobj, values)
        assert_allclose(theirs.affine[:3] * size / millimetres, in_ras[:3], atol=1e-4)
        assert_allclose(as_itk_reads(path)[1] / millimetres, points, atol=1e-4)


def test_segments_keep_letters_that_are_not_ascii(tmp_path):
    name = "Segment0_Name:=côte (1, 2) µ".encode()
    content = (CASES / "named.seg.nrrd").read_bytes().replace(b"Segment0_Name:=shell", name)
    (tmp_path / "a.seg.nrrd").write_bytes(content)
    io.write(tmp_path / "b.seg.nrrd", read(tmp_path / "a.seg.nrrd"))
    assert sitk.ReadImage(tmp_path / "b.seg.nrrd").GetMetaData("Segment0_Name") == "côte (1, 2) µ"


def test_segments_describe_only_labels_and_only_in_nrrd(tmp_path):
    image = read(CASES / "named.seg.nrrd")
    io.write(tmp_path / "a.nrrd", dataclasses.replace(image, values=image.values == 1))
    assert nrrd.read_header(str(tmp_path / "a.nrrd"))["Segment1_Extent"] == "0 -1 0 -1 0 -1"
    io.write(tmp_path / "a.nrrd", dataclasses.replace(image, values=image.values / 3))
    assert b"Segment" not in (tmp_path / "a.nrrd").read_bytes()
    with pytest.warns(HamflowWarning, match="cannot hold the names and colours"):
        io.write(tmp_path / "a.nii", image)


def test_a_real_segmentation_is_written_back_with_its_reference_grid(tmp_path, data):
    path = data / "other/Segmentation.seg.nrrd"
    io.write(tmp_path / "a.seg.nrrd", read(path))
    theirs, ours = (nrrd.read_header(str(each)) for each in (path, tmp_path / "a.seg.nrrd"))
    keys = [key for key in theirs if key.startswith("Segment") and not key.endswith("_Extent")]
    assert len(keys) > 50 and all(ours[key] == theirs[key] for key in keys)
