import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._data.shapes import origin_of, suffix_of

COUNTS = {
    "csv/apes.csv": (167, 8, 2, None),
    "csv/digit3.csv": (30, 13, 2, None),
    "csv/mice_outlines.csv": (76, 60, 2, None),
    "tps/dolphin-crania-unscaled.TPS": (77, 28, 2, None),
    "tps/trilobite_cephala_first100.tps": (100, 88, 2, None),
    "tps/sceloporine_maxilla_missing.TPS": (62, 11, 2, None),
    "tps/scallops_LM3.tps": (18, 202, 3, None),
    "slicer/Gorilla_template_LM1.fcsv": (1, 41, 3, None),
    "slicer/Gorilla_template_LM1.mrk.json": (1, 41, 3, None),
    "slicer/4074_S_lm1.fcsv": (1, 55, 3, None),
    "other/RATS.nts": (164, 8, 2, None),
    "other/Pleth1.nts": (1, 12, 2, None),
    "other/landmarks.pts": (1, 624, 3, None),
    "other/psittacus_erithacus_FMNH312899_a2.txt": (1, 7, 3, None),
    "other/Gorilla_template_LM1.json": (1, 41, 3, None),
    "mesh/skull_template.vtk": (1, 150, 2, (144, 2)),
    "mesh/skull_neandertalis.vtk": (1, 196, 2, (190, 2)),
    "mesh/hippo1.vtk": (1, 1195, 3, (2386, 3)),
    "mesh/hippo2.vtk": (1, 1083, 3, (2162, 3)),
    "mesh/human.ply": (1, 127, 3, (250, 3)),
    "mesh/spot_triangulated_reduced.obj": (1, 1645, 3, (3286, 3)),
    "deformetrica/DeterministicAtlas__EstimatedParameters__Momenta.txt": (4, 30, 3, None),
    "deformetrica/control_points.txt": (1, 24, 2, None),
    "deformetrica/momenta.txt": (1, 24, 2, None),
    "deformetrica/grid.vtk": (1, 783, 2, None),
}


@pytest.mark.filterwarnings("ignore:.*trilobite.*SCALE:hamflow.HamflowWarning")
@pytest.mark.parametrize("name", COUNTS)
def test_counts_and_round_trip(data, tmp_path, name):
    shapes = io.read(data / name)
    points, cells = np.array([shape.points for shape in shapes]), shapes[0].cells
    assert (*points.shape, None if cells is None else cells.shape) == COUNTS[name]
    copy = tmp_path / ((data / name).name.split(".")[0] + suffix_of(shapes[0]))
    io.write(copy, shapes)
    again = io.read(copy)
    assert_array_equal([shape.points for shape in again], points)
    assert_array_equal(again[0].cells, cells)
    assert [shape.name for shape in again] == [shape.name for shape in shapes]


def test_ras_and_lps_files_load_equal(data):
    ras, lps = (io.read(data / f"slicer/Gorilla_template_LM1.{s}")[0] for s in ("fcsv", "mrk.json"))
    assert_allclose(ras.points, lps.points, rtol=1e-12)
    assert origin_of(ras).point_names == origin_of(lps).point_names
    assert len(set(origin_of(ras).point_names)) == 41


def test_ntsys_and_idav_agree_with_numpy(data):
    rats = [shape.points.ravel() for shape in io.read(data / "other/RATS.nts")]
    assert_array_equal(rats, np.loadtxt(data / "other/RATS.nts", skiprows=2))
    idav = data / "other/landmarks.pts"
    assert_array_equal(io.read(idav)[0].points, np.loadtxt(idav, skiprows=2, usecols=(1, 2, 3)))


def test_real_scans_agree_with_itk_and_come_back(data, tmp_path):
    files = [*sorted((data / "oasis").glob("*.nii.gz")), data / "other/brain_4mm.nii.gz"]
    images = [*io.read(data / "oasis"), *io.read(files[-1])]
    for file, image in zip(files, images, strict=True):
        assert file.name == image.name + suffix_of(image)
        io.write(tmp_path / file.name, image)
        for theirs in map(sitk.ReadImage, [file, tmp_path / file.name]):
            assert_array_equal(image.values, sitk.GetArrayFromImage(theirs).T)
            for index in np.ndindex((2,) * image.values.ndim):
                point = theirs.TransformIndexToPhysicalPoint(index)
                assert_array_equal((image.affine @ [*index, 1])[:-1], point)


def test_missing_and_coincident_landmarks(data):
    lizards = io.read(data / "tps/sceloporine_maxilla_missing.TPS")
    assert sum(np.isnan(shape.points[:, 0]).sum() for shape in lizards) == 64
    dolphins = io.read(data / "tps/dolphin-crania-unscaled.TPS")
    assert sum(len(np.unique(shape.points, axis=0)) < 28 for shape in dolphins) == 20


def test_two_trilobites_lack_a_scale(data):
    with pytest.warns(HamflowWarning, match="for '[^']+', '[^']+', whose"):
        io.read(data / "tps/trilobite_cephala_first100.tps")
