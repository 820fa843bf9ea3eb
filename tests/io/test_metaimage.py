"""MetaImage, against where SimpleITK and VTK put its voxels."""

import sys

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from sample_grids import as_itk_reads, random_grid
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOImage import vtkMetaImageReader

from hamflow import io
from hamflow._data.shapes import Origin, origin_of, suffix_of

VALUES = np.arange(-20, 40, dtype=np.int16).reshape(3, 4, 5)


def saved(path, compress=False, unit=None, values=VALUES):
    image = sitk.GetImageFromArray(values)
    image.SetSpacing([0.5, 2, 3])
    image.SetOrigin([7, -8, 9])
    image.SetDirection([0, -1, 0, 1, 0, 0, 0, 0, 1])
    if unit:
        image.SetMetaData("ITK_VoxelUnits", unit)
    sitk.WriteImage(image, path, compress)
    return path


def assert_as_itk(image, path, unit=1):
    values, points = as_itk_reads(path)
    assert_array_equal(image.values, values)
    assert_allclose(image.points * unit, points.reshape(image.points.shape), atol=1e-12)


@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "two words.mhd"])
@pytest.mark.parametrize("compress", [False, True])
def test_a_file_is_read_as_itk_reads_it(tmp_path, name, compress):
    (image,) = io.read(path := saved(tmp_path / name, compress))
    assert_as_itk(image, path)
    assert suffix_of(image) == ".mha"


@pytest.mark.parametrize("name", ["a.mha", "a.mhd"])
@pytest.mark.parametrize("unit", [None, 1, 1e-3])
@pytest.mark.parametrize("dim", [2, 3])
def test_itk_reads_ours_in_millimetres(tmp_path, name, unit, dim):
    rng = np.random.default_rng(dim)
    grid = random_grid(rng, dim)
    values = rng.integers(999, size=grid.shape)
    image = Origin(suffix=".nrrd", unit=unit).image(values, affine=grid.affine)
    io.write(path := tmp_path / name, image)
    assert list(tmp_path.iterdir()) == [path]
    assert_as_itk(image, path, unit or 1)
    assert origin_of(io.read(path)[0]).unit == (unit and 1)


def test_vtk_reads_ours(tmp_path):
    affine = [[2, 0, 0, 5], [0, 3, 0, 6], [0, 0, 4, 7], [0, 0, 0, 1]]
    io.write(tmp_path / "a.mha", io.Image(VALUES, affine=affine))
    reader = vtkMetaImageReader()
    reader.SetFileName(str(tmp_path / "a.mha"))
    reader.Update()
    volume = reader.GetOutput()
    assert (volume.GetSpacing(), volume.GetOrigin()) == ((2, 3, 4), (5, 6, 7))
    assert_array_equal(vtk_to_numpy(volume.GetPointData().GetScalars()), VALUES.T.ravel())


def test_a_slice_in_microns_goes_back_to_its_plane(tmp_path):
    (image,) = io.read(path := saved(tmp_path / "a.mha", unit="um", values=VALUES[:, :1]))
    assert image.values.shape == (5, 3) and origin_of(image).unit == 1e-3
    io.write(tmp_path / "b.mha", image)
    (values, microns), (written, millimetres) = as_itk_reads(path), as_itk_reads(tmp_path / "b.mha")
    assert_array_equal(written, values)
    assert_allclose(millimetres, microns / 1000)


def test_a_real_slice_comes_back(data, tmp_path):
    (image,) = io.read(path := data / "other/CT_2D_head_fixed.mha")
    io.write(tmp_path / "a.mha", image)
    for file in path, tmp_path / "a.mha":
        assert_array_equal(as_itk_reads(file)[0], image.values)
        assert sitk.ReadImage(file).GetPixelID() == sitk.sitkInt16


@pytest.mark.parametrize("name", ["../a.raw", "{folder}/a.raw", "LIST", "a%d.raw 1 3 1", "b.raw"])
def test_voxels_come_only_from_a_file_beside_the_header(tmp_path, name):
    header = saved(tmp_path / "a.mhd").read_text()
    (path := tmp_path / "inner/a.mhd").parent.mkdir()
    path.write_text(header.replace("a.raw", name.format(folder=tmp_path)))
    with pytest.raises(ValueError, match="not one file in the header's folder"):
        io.read(path)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "cut short"),
        (lambda content: content.replace(b"NDims = 3", b"NDims = -3"), "NDims is not"),
        (lambda content: content[:90], "cut short"),
        (lambda content: content.replace(b"= 5 4 3", b"= 5 4 4"), "cut short"),
        (lambda content: content.replace(b"= 5 4 3", b"= 5000 4000 3000"), "exceed the limit"),
    ],
)
def test_damage_is_refused(tmp_path, compress, damage, message):
    path = saved(tmp_path / "a.mha", compress)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"a\.mha: .*{message}"):
        io.read(path)


def test_a_folder_of_headers_and_data_files_is_one_collection(tmp_path):
    saved(tmp_path / "a.mhd")
    saved(tmp_path / "b.mhd", compress=True)
    assert [image.name for image in io.read(tmp_path)] == ["a", "b"]


def test_a_vector_field_is_refused(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(VALUES, isVector=True), tmp_path / "a.mha")
    with pytest.raises(ValueError, match="several values a voxel"):
        io.read(tmp_path / "a.mha")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (image,) = io.read(path := saved(tmp_path / "a.mha"))
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    for call in lambda: io.read(path), lambda: io.write(path, image):
        with pytest.raises(ValueError, match=r"pip install '\.\[metaimage\]'"):
            call()


SMALL = "NDims = 2\nDimSize = 2 2\nElementType = MET_UCHAR\nBinaryData = {}\nElementDataFile = {}"


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_header_as_editors_save_it(tmp_path, encoding, newline):
    (tmp_path / "crâne.raw").write_bytes(bytes([1, 2, 3, 4]))
    (tmp_path / "a.mhd").write_text(SMALL.format(True, "crâne.raw"), encoding, newline=newline)
    assert io.read(tmp_path / "a.mhd")[0].values.tolist() == [[1, 3], [2, 4]]


def test_voxels_as_text_need_no_last_line_end(tmp_path):
    (tmp_path / "a.mha").write_text(SMALL.format(False, "LOCAL") + "\n1 2\n3 4")
    assert io.read(tmp_path / "a.mha")[0].values.tolist() == [[1, 3], [2, 4]]
