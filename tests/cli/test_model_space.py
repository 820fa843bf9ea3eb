"""A model knows its unit, its axes and its region, and keeps the digits that were fitted."""

import json
import shutil
from pathlib import Path

import jax
import nibabel
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf

TESTS = Path(__file__).parents[1]
QUICK = {"steps": 2, "solver": "euler", "max_evaluations": 30}
X = np.array([[0.0, 0, 0], [10, 0, 0], [0, 20, 0], [0, 0, 30], [10, 10, 10]])
SHIFT = np.array([1.0, 2, 3])


@pytest.fixture
def cases(hamflow):
    for folder in ("space_cases", "scan_cases", "io/pictures"):
        shutil.copytree(TESTS / folder, ".", dirs_exist_ok=True)


def read(file, **options):
    (item,) = hf.io.read(file, **options)
    return item


def shift_of(source, by):
    """A flow that knows the space of `source`, and moves everything near it by one vector."""
    matrix = np.eye(len(by) + 1)
    matrix[:-1, -1] = by
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(10.0))
    return hf.GeodesicFlow(H, source, steps=1, solver="euler", alignment=matrix)


def rows(points, delimiter=",", start=""):
    return "".join(start + delimiter.join(map(str, point)) + "\n" for point in points.tolist())


def markups(points, unit, **more):
    controls = [{"position": point} for point in points.tolist()]
    markup = {"type": "Fiducial", "coordinateUnits": unit, "controlPoints": controls} | more
    return json.dumps({"markups": [markup]})


@pytest.mark.slow
def test_the_inverse_takes_a_target_in_microns_to_the_source_in_millimetres(hamflow, cases):
    hamflow("register source_mm.mrk.json target_um.mrk.json --out fit")
    said = hamflow("apply fit/model.npz target_um.mrk.json --inverse --out back.mrk.json")
    assert "converted from um to mm" in said.err
    (back,) = json.loads(Path("back.mrk.json").read_text())["markups"]
    assert back["coordinateUnits"] == "mm"
    assert_allclose([point["position"] for point in back["controlPoints"]], X, atol=0.02)
    assert hamflow("info fit/model.npz --json").json["model"]["unit"] == "mm"


IN_MICRONS = {
    "names.csv": "X (µm),Y (µm),Z (µm)\n" + rows(1000 * X),
    "ends.csv": "x_um,y_um,z_um\n" + rows(1000 * X),
    "row.tsv": "x\ty\tz\num\tum\tum\n" + rows(1000 * X, "\t"),
    "marks.mrk.json": markups(1000 * X, "um"),
    "mesh.obj": "# units: um\n" + rows(1000 * X, " ", "v ") + "f 1 2 3\nf 3 4 5\n",
}


@pytest.mark.parametrize("name", IN_MICRONS)
@pytest.mark.parametrize(("unit", "per_mm"), [("mm", 1), ("m", 1e-3)])
def test_a_converted_file_states_its_new_unit(name, unit, per_mm, hamflow):
    Path("source.csv").write_text(f"x ({unit}),y ({unit}),z ({unit})\n" + rows(per_mm * X))
    Path(name).write_text(IN_MICRONS[name], encoding="utf-8")
    flow = shift_of(read("source.csv"), per_mm * SHIFT)
    hf.io.write(f"moved_{name}", hf.apply(flow, read(name)))
    moved = read(f"moved_{name}")
    assert_allclose(moved.points, per_mm * (X + SHIFT))
    # If the file still said microns, it would be converted a second time.
    assert_allclose(hf.apply(flow, moved, inverse=True).points, per_mm * X, atol=1e-12)


def test_a_converted_box_keeps_its_size(hamflow):
    Path("source.mrk.json").write_text(markups(X, "mm"))
    box = {"type": "ROI", "center": [1000, 0, 0], "size": [2000, 4000, 6000]}
    Path("box.mrk.json").write_text(markups(np.array([[1000, 0, 0]]), "um", **box))
    moved = hf.apply(shift_of(read("source.mrk.json"), SHIFT), read("box.mrk.json"))
    with pytest.warns(hf.HamflowWarning, match="cannot bend"):
        hf.io.write("moved.mrk.json", moved)
    (found,) = json.loads(Path("moved.mrk.json").read_text())["markups"]
    assert_allclose([found["center"], found["size"]], [[2, 2, 3], [2, 4, 6]])


def test_a_call_that_could_not_tell_of_a_conversion_is_refused(cases):
    flow = shift_of(read("source_mm.mrk.json"), SHIFT)
    with pytest.raises(
        ValueError, match=r"is in um, but the flow was fitted in mm\. Call hf.apply"
    ):
        flow(read("target_um.mrk.json"))
    with pytest.raises(ValueError, match="different units"):
        hf.Chain([flow, shift_of(read("target_um.mrk.json"), SHIFT)])
    with pytest.raises(ValueError, match="the model does not know its own"):
        hf.apply(shift_of(X, SHIFT), [read("source_mm.mrk.json"), read("target_um.mrk.json")])


def test_points_far_outside_the_deformed_region_get_a_warning():
    flow = shift_of(X, SHIFT)
    hf.apply(flow, hf.io.Shape(X + 25))
    with pytest.warns(hf.HamflowWarning, match="far outside .* 4 of 5 in far"):
        hf.apply(flow, hf.io.Shape(1000 * X, name="far"))


def test_a_table_headed_x_y_is_taken_by_name_for_a_model_of_pixels(hamflow):
    flow = shift_of(hf.io.Image(np.zeros((6, 8))), [1.0, 0.0])  # one row down
    hf.io.save("model.npz", flow)
    Path("named.csv").write_text("X,Y\n5,2\n")
    hamflow("apply model.npz named.csv --out moved.csv")
    assert Path("moved.csv").read_text() == "X,Y\n5.0,3.0\n"
    Path("plain.txt").write_text("2 5\n")
    assert hamflow("apply model.npz plain.txt --json").json["points"] == [[3, 5]]


@pytest.mark.slow
def test_the_tables_of_a_registration_of_pixels_name_their_columns_rightly(hamflow):
    down, across = np.mgrid[:12, :30]
    for name, centre in [("a", 14), ("b", 16)]:
        blob = np.exp(-((down - 6) ** 2 + (across - centre) ** 2) / 12)
        hf.io.write(f"{name}.png", hf.io.Image(blob))
    hamflow("register a.png b.png --out fit")
    assert Path("fit/momenta.csv").read_text().startswith("specimen,y1,x1,")
    (x, _), (along_x, along_y) = (
        read(f"fit/{table}.csv", columns=None).points.T for table in ("control_points", "momenta")
    )
    assert np.ptp(x) > 20 and along_x.sum() > 10 * abs(along_y.sum())


@pytest.mark.slow
def test_a_screens_resolution_is_no_spacing(hamflow, cases):
    first = hamflow("register dpi72_a.jpg dpi72_b.jpg --out fit --json").json
    (moved,) = hamflow("apply fit/model.npz pixels.csv --json").json["points"]
    assert_allclose(moved, [20.05, 21.94], atol=0.05)
    # The pair at 72 dpi once gave 1.1, which is this distance times 25.4 / 72.
    assert first["results"][0]["distance"] == pytest.approx(1.1 * 72 / 25.4, rel=0.05)
    second = hamflow("register dpi72_a.jpg dpi96_b.jpg --json").json
    assert second["results"][0]["distance"] == first["results"][0]["distance"]


@pytest.mark.slow
def test_a_mask_without_a_calibration_takes_that_of_its_picture(hamflow, cases):
    result = hf.register("um_a.tif", "um_b.tif", **QUICK)
    values = tifffile.imread("um_a.tif")
    tifffile.imwrite("plain.tif", values)
    assert_allclose(hf.resample(result.flow, read("plain.tif")).values, result.warped.values)
    tifffile.imwrite("cut.tif", values[1:])
    with pytest.raises(ValueError, match="has no calibration"):
        hf.resample(result.flow, read("cut.tif"))
    hf.io.write("in_mm.nii.gz", read("um_a.tif"))  # NIfTI is read in millimetres
    found = hf.resample(result.flow, read("in_mm.nii.gz"))
    assert_allclose(found.values, result.warped.values, atol=0.01)


@pytest.mark.slow
def test_a_saved_model_gives_an_image_the_forms_of_its_target(hamflow, cases):
    hf.io.save("model.npz", hf.register("ct_a.nii.gz", "ct_b_mni.nii.gz", **QUICK).flow)
    hamflow("apply model.npz ct_a.nii.gz --out moved.nii.gz")
    found, target = (nibabel.load(name).header for name in ("moved.nii.gz", "ct_b_mni.nii.gz"))
    for form in ("get_qform", "get_sform"):
        (matrix, code), (wanted, wanted_code) = (getattr(h, form)(True) for h in (found, target))
        assert code == wanted_code
        assert_array_equal(matrix, wanted)


@pytest.mark.slow
def test_a_slice_in_another_plane_is_refused(hamflow, cases):
    flow = hf.register("coronal_a.nii.gz", "coronal_b.nii.gz").flow
    nibabel.save(nibabel.Nifti1Image(np.ones((9, 9, 1)), np.eye(4)), "axial.nii.gz")
    with pytest.raises(
        ValueError, match="has the coordinates x and y, but the model moves x and z"
    ):
        hf.resample(flow, read("axial.nii.gz"))


@pytest.mark.slow
def test_a_fibre_turns_with_its_mesh(hamflow, cases):
    hamflow("register source_mm.mrk.json turned.csv --align rigid --out fit")
    hamflow("apply fit/model.npz fibre.vtk --out turned.vtk")
    _, vectors = Path("turned.vtk").read_text().split("VECTORS direction")
    assert_allclose(np.array(vectors.split()[1:7], float), [0, 1, 0] * 2, atol=1e-4)


@pytest.mark.slow
def test_a_model_keeps_its_digits_where_jax_is_set_to_float32(hamflow):
    source = X[:, :2] + [[5e5, 5e6]] + np.arange(5)[:, None]
    target = source + np.sin(np.arange(10)).reshape(5, 2)
    with jax.enable_x64(False):
        result = hf.register(source, target)
        hf.io.save("model.npz", result.flow)
        for flow in (result.flow, hf.io.load("model.npz")):
            assert_allclose(flow(source), result.warped.points, atol=1e-7, rtol=0)
            assert_allclose(flow.inverse(flow(source)), source, atol=1e-5, rtol=0)
    assert_allclose(hf.io.load("model.npz")(source), result.warped.points, atol=1e-7, rtol=0)


@pytest.mark.slow
def test_a_model_with_all_its_digits_still_works_in_float32_code():
    source = X[:, :2] / 10 + np.arange(5)[:, None]
    target = source + 0.2 * np.sin(np.arange(10)).reshape(5, 2)
    with jax.enable_x64(False):
        result = hf.register(source, target)
        flow, x = result.flow, source.astype(np.float32)
        moved = jax.jit(lambda x: flow(x))(x)
        assert moved.dtype == np.float32
        assert_allclose(moved, result.warped.points, atol=1e-5)
        assert_allclose(jax.vmap(flow)(x), moved, atol=1e-5)
        slopes = jax.jacrev(flow)(x[0])
        assert_allclose(np.linalg.det(slopes), flow.jacobian_determinant(x)[0], rtol=1e-4)
        assert_allclose(hf.Chain([flow, flow.sparse()])(x), flow(flow(x)), atol=1e-5)
        again = hf.fit(flow, hf.losses.Landmarks(target.astype(np.float32)), nu=0.01)
        assert_allclose(again.points, target, atol=0.02)
        assert hf.plot.registration(result.source, result.target, result).axes
        assert hf.plot.grid(flow).collections
