"""NIfTI and NRRD: each voxel is where ITK puts it, and comes back as it was."""

import dataclasses
import gzip
import itertools
import sys
import warnings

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
from hamflow._data.shapes import notes_of, origin_of, suffix_of

SUFFIXES = [".nii", ".nii.gz", ".nrrd"]
VALUES = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)


def assert_as_itk(path):
    (image,), (values, points) = io.read(path), as_itk_reads(path)
    assert_allclose(image.values, values)
    assert_allclose(image.points, points.reshape(image.points.shape), rtol=1e-5, atol=1e-5)
    return image


def scaled(steps, start=(0, 0, 0)):
    return nibabel.affines.from_matvec(np.diag(np.array(steps, float)), start)


def nifti(path, values=VALUES, qform=None, sform=None, **fields):
    """Each form is an affine with its code."""
    header = nibabel.Nifti1Header()
    header.set_data_shape(values.shape)
    header.set_data_dtype(values.dtype)
    header.set_qform(*qform or (np.eye(4), 0))
    header.set_sform(*sform or (np.eye(4), 0))
    for name, value in ({"vox_offset": 352} | fields).items():
        header[name] = value
    content = header.binaryblock + bytes(4) + values.tobytes("F")
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def raw_nrrd(path, fields, sizes="2 3 4", encoding="raw", content=bytes(range(24))):
    start = f"NRRD0004\ntype: uchar\ndimension: {len(sizes.split())}\nsizes: {sizes}\n"
    path.write_bytes(f"{start}encoding: {encoding}\n{fields}".strip().encode() + b"\n\n" + content)
    return path


@given(
    seed=st.integers(0, 2**32),
    dim=st.sampled_from([2, 3]),
    oblique=st.booleans(),
    suffixes=st.tuples(st.sampled_from(SUFFIXES), st.sampled_from(SUFFIXES)),
    dtype=st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f4", "f8"]),
)
def test_what_itk_writes_is_read_and_written_back(
    tmp_path_factory, seed, dim, oblique, suffixes, dtype
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("scan")
    grid = random_grid(rng, dim, oblique)
    values = rng.uniform(0, 127, grid.shape).astype(dtype)
    theirs = sitk.GetImageFromArray(values.T)
    theirs.SetSpacing(grid.spacing.tolist())
    theirs.SetOrigin(grid.affine[:-1, -1].tolist())
    theirs.SetDirection((grid.affine[:-1, :-1] / grid.spacing).ravel().tolist())
    sitk.WriteImage(theirs, path := folder / f"a.b{suffixes[0]}")
    image = assert_as_itk(path)
    assert (image.name, suffix_of(image), origin_of(image).ras) == ("a.b", suffixes[0], False)

    io.write(copy := folder / f"copy{suffixes[1]}", image)
    assert_allclose(assert_as_itk(copy).affine, grid.affine, atol=1e-4)
    assert_array_equal(as_itk_reads(copy)[0], values, strict=True)


@pytest.mark.parametrize(("qcode", "scode"), [*itertools.product([0, 1, 2], [0, 1, 2, 4])])
def test_the_qform_or_the_sform_is_chosen_as_itk_does(tmp_path, qcode, scode):
    qform, sform = scaled([1, 2, 3], [1, 1, 1]), scaled([-1, 2, 3], [7, 8, 9])
    path = nifti(tmp_path / "a.nii", qform=(qform, qcode), sform=(sform, scode))
    with warnings.catch_warnings(record=True, action="always") as caught:
        image = assert_as_itk(path)
    assert any("different places" in str(w.message) for w in caught) == bool(qcode and scode)
    assert origin_of(image).has_space == bool(qcode or scode)


def test_an_oblique_qform_alone(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(10):
        assert_as_itk(nifti(tmp_path / "a.nii", qform=(random_grid(rng, 3).affine, 1)))


@pytest.mark.parametrize(
    "fields",
    [
        {"sform": (scaled([2, 2, 2]), 2)},
        {"qform": (np.eye(4), 1), "pixdim": [1, -4, 2, 3, 1, 1, 1, 1]},
        {"pixdim": [0, 0, 2, 3, 1, 1, 1, 1]},
    ],
)
def test_a_doubtful_spacing_is_that_of_itk_with_a_warning(tmp_path, fields):
    with pytest.warns(HamflowWarning, match="pixdim"):
        assert_as_itk(nifti(tmp_path / "a.nii", **fields))


@pytest.mark.parametrize("code", [1, 2, 3])
def test_units_become_millimetres_and_values_are_scaled(tmp_path, code):
    form = scaled([1, 2, 3], [4, 5, 6]), 1
    fields = {"xyzt_units": code + 8, "scl_slope": 0.5, "scl_inter": -3}
    image = assert_as_itk(nifti(tmp_path / "a.nii", qform=form, **fields))
    assert origin_of(image).unit == 1 and image.values.min() == -3
    io.write(tmp_path / "b.nii", image)
    assert_array_equal(assert_as_itk(tmp_path / "b.nii").values, image.values)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_shear_is_kept(tmp_path, suffix):
    affine = scaled([1, 2, 3])
    affine[1, 2] = 0.5
    io.write(path := tmp_path / f"a{suffix}", io.Image(VALUES, affine=affine))
    assert_array_equal(io.read(path)[0].affine, affine)


def test_nifti_2_and_big_endian(tmp_path):
    header = nibabel.Nifti2Header(endianness=">")
    nibabel.Nifti2Image(VALUES - 0.5, scaled([1, 2, 3]), header).to_filename(tmp_path / "a.nii")
    (image,) = io.read(tmp_path / "a.nii")
    assert_array_equal(image.values, VALUES - 0.5)
    assert_array_equal(image.affine, scaled([-1, -2, 3]))


@pytest.mark.parametrize(
    "fields",
    [
        *(
            f"space: {space}\nspace directions: (0,1,0) (-2,0,0) (0,0,3)\nspace origin: (1,2,3)"
            for space in ["RAS", "right-anterior-superior", "LAS", "LPS", "scanner-xyz"]
        ),
        "",
        "spacings: 2 -3 nan",
        "spacings: 2 3 4\naxis mins: 1 1 1",
        "spacings: 2 3 4\naxis mins: 1 1 1\ncenters: node cell ???",
    ],
)
def test_the_spaces_of_nrrd(tmp_path, fields):
    image = assert_as_itk(raw_nrrd(tmp_path / "a.nrrd", fields))
    assert origin_of(image).has_space == ("origin" in fields and "scanner" not in fields)


@pytest.mark.parametrize("encoding", ["raw", "ascii", "gzip", "bzip2"])
def test_nrrd_keeps_its_unit_in_any_encoding(tmp_path, encoding):
    header = {"encoding": encoding, "space": "LPS", "space directions": np.eye(3) * 2}
    nrrd.write(str(tmp_path / "a.nrrd"), VALUES, header | {"space units": ["um"] * 3})
    io.write(tmp_path / "b.nrrd", io.read(tmp_path / "a.nrrd"))
    image = assert_as_itk(tmp_path / "b.nrrd")
    assert_array_equal(image.values, VALUES)
    assert origin_of(image).unit == 1e-3 and image.affine[0, 0] == 2


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
@pytest.mark.parametrize("axis", range(3))
def test_one_slice_is_2d_and_goes_back_to_its_place(tmp_path, suffix, axis):
    rng = np.random.default_rng(axis)
    for _ in range(4):
        affine = random_grid(rng, 3, oblique=False).affine
        volume = io.Image(VALUES.take([1], axis), affine=affine)
        io.write(path := tmp_path / f"a{suffix}", volume)
        (image,), normal = io.read(path), np.abs(affine[:3, axis]).argmax()
        assert_allclose(image.points, np.delete(volume.points, normal, axis=1), atol=1e-4)
        assert f"the slice at {'xyz'[normal]} = " in notes_of(image)[-1]
        assert io.read(path, dim=3)[0].values.shape == volume.values.shape
        io.write(path, image)
        assert_allclose(as_itk_reads(path)[1].reshape(-1, 3), volume.points, atol=1e-4)


def test_an_oblique_slice_stays_a_volume(tmp_path):
    affine = random_grid(np.random.default_rng(0), 3).affine
    path = nifti(tmp_path / "a.nii", VALUES[:1, ..., None], qform=(affine, 1))
    with pytest.warns(HamflowWarning, match="oblique"):
        (image,) = io.read(path)
    assert image.values.shape == (1, 3, 4)
    assert_allclose(image.affine, scaled([-1, -1, 1]) @ affine, atol=1e-4)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(7, "u1"), (-1, "i2"), (2**24 + 1, "i4"), (2**40 + 1, "f8"), (0.5, "f4"), (1e300, "f8")],
)
def test_new_values_on_a_new_grid_are_exact(tmp_path, suffix, value, dtype):
    (image,) = io.read(nifti(tmp_path / "a.nii"))
    grid = random_grid(np.random.default_rng(0), 3)
    new = dataclasses.replace(image, values=np.full(grid.shape, value), affine=grid.affine)
    io.write(path := tmp_path / f"b{suffix}", new)
    values, points = as_itk_reads(path)
    assert_array_equal(values, new.values.astype(dtype), strict=True)
    assert_allclose(points.reshape(-1, 3), grid.points(), atol=1e-4)


def test_files_hold_no_time(tmp_path):
    image = io.Image(VALUES, affine=np.eye(4))
    assert suffix_of(image) == ".nii.gz"
    io.write(tmp_path / "a.nii.gz", image)
    io.write(tmp_path / "a.nrrd", image)
    assert (tmp_path / "a.nii.gz").read_bytes()[4:8] == bytes(4)
    header, packed = (tmp_path / "a.nrrd").read_bytes().split(b"\n\n", 1)
    assert b"#" not in header and packed[4:8] == bytes(4)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"values": VALUES.reshape(2, 3, 2, 2)}, r"4-D file \(2 × 3 × 2 × 2\).*one volume"),
        ({"values": VALUES.reshape(3, 4, 1, 1, 2)}, "5-D file .*vector field"),
        ({"values": VALUES.ravel()}, "one axis"),
        ({"values": np.where(VALUES < 2, np.nan, 1)}, "2 of the 24 voxels are NaN.*Replace"),
        ({"values": VALUES * 1j}, "complex128"),
        ({"dim": [3, 513, 512, 512, 1, 1, 1, 1]}, "exceed the limit of 134,217,728"),
        ({"dim": [3, 512, 512, 512, 1, 1, 1, 1]}, "24 of its 134,217,728 bytes"),
        ({"dim": [3, 2, -3, 4, 1, 1, 1, 1]}, "sizes"),
        ({"sform": (scaled([1, 0, 1]), 1)}, "singular"),
        ({"sform": (np.ones((4, 4)), 1)}, "singular"),
        ({"vox_offset": 1e12}, "at byte"),
        ({"magic": b"no"}, "no NIfTI header"),
    ],
)
def test_a_bad_nifti_file_is_refused(tmp_path, fields, message):
    with pytest.raises(ValueError, match=f"a.nii.gz: .*{message}"):
        io.read(nifti(tmp_path / "a.nii.gz", **fields))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["", "2 3 2 2"], "4-D file"),
        (["kinds: vector domain domain"], "vector field"),
        (["space dimension: 2\nspace directions: none (1,0) (0,1)"], "vector field"),
        (["", "9999 9999 9999", "gzip"], "exceed the limit"),
        (["", "2 3 4", "gzip", gzip.compress(bytes(10**6))], "more values than its header"),
        (["data file: other.raw"], "points elsewhere"),
        (["datafile: ../other.raw"], "points elsewhere"),
        (["line skip: 999999999999"], "points elsewhere"),
        (["space: LPS\nspace directions: (1,0,0) (1,0,0) (0,0,1)"], "singular"),
        (['units: "mm" "mm" "um"'], "different units"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_nrrd_file_is_refused(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=f"a.nrrd: .*{message}"):
        io.read(raw_nrrd(tmp_path / "a.nrrd", *arguments))


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".tif"])
def test_a_file_cut_anywhere_is_refused_or_whole(tmp_path, suffix):
    io.write(path := tmp_path / f"a{suffix}", io.Image(VALUES))
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        try:
            (image,) = io.read(path)
        except ValueError as error:
            assert str(error).startswith(str(path))
        else:  # a TIFF file ends in padding
            assert suffix == ".tif" and np.array_equal(image.values, VALUES)


@pytest.mark.parametrize(("suffix", "module"), [(".nii.gz", "nibabel"), (".nrrd", "nrrd")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, suffix, module):
    io.write(path := tmp_path / f"a{suffix}", io.Image(VALUES))
    monkeypatch.setitem(sys.modules, module, None)
    for use in io.read, lambda path: io.write(path, io.Image(VALUES)):
        with pytest.raises(ValueError, match=rf"a{suffix}: .*pip install '\.\[images\]'"):
            use(path)


def test_scans_make_a_collection_but_give_way_to_shapes(tmp_path):
    for name in "s10.nii.gz", "s2.nrrd":
        io.write(tmp_path / name, io.Image(VALUES))
    assert [image.name for image in io.read(tmp_path)] == ["s2", "s10"]
    io.write(tmp_path / "preview.tif", io.Image(VALUES[0]))
    with pytest.warns(HamflowWarning, match="and not preview.tif"):
        assert len(io.read(tmp_path)) == 2
    for name in "a.vtp", "b.csv":
        io.write(tmp_path / name, io.Shape([[1.5, 2, 3]]))
    with pytest.warns(HamflowWarning, match="and not .*s2.nrrd"):
        assert io.files_in(tmp_path) == [tmp_path / "a.vtp", tmp_path / "b.csv"]
    assert len(io.files_in(tmp_path, any_format=True)) == 5
