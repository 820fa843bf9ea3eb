"""Saving and loading flows."""

import io
import json
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hamflow as hf

K = hf.kernels
Q, P, Z = np.random.default_rng(0).normal(size=(3, 4, 2))
RELEASED = Path(__file__).parent / "models"


def every_kind_of_flow():
    kernel = K.Gaussian(0.7) + 0.3 * K.Matern(1.1, smoothness=2.5) + K.Cauchy(2.0)
    kernel += K.Gaussian(0.9, tol=1e-5)
    kernel += 0.1 * (K.Linear() + K.Activation("softplus"))
    kernel += K.RandomFeatures(2, features=3, key=jax.random.key(1))
    kernel += K.RandomFourier(2, features=4, width=1.5, key=jax.random.key(2))
    return hf.GeodesicFlow(
        hf.KernelHamiltonian(kernel, nugget=0.1, mean_field=True),
        Z,
        control_points=Q,
        momenta=P,
        steps=2,
        solver="euler",
        alignment=hf.align(Q, Z, scale=True),
    )


def simple(**options):
    return hf.GeodesicFlow(hf.KernelHamiltonian(K.Gaussian(1.0)), Q, momenta=P, **options)


@pytest.mark.parametrize("make", [every_kind_of_flow, simple])
def test_a_flow_comes_back_whole(make, tmp_path):
    hf.io.save(tmp_path / "model.npz", make())
    assert eqx.tree_equal(hf.io.load(tmp_path / "model.npz"), make())


def test_a_solver_is_saved_by_its_name(tmp_path):
    hf.io.save(tmp_path / "model.npz", simple(steps=3, solver=hf.solvers.GaussLegendre(stages=3)))
    assert hf.io.load(tmp_path / "model.npz").solver == "gauss6"


@pytest.mark.slow
def test_a_new_process_gives_the_same_output(tmp_path):
    flow = simple(steps=2)
    hf.io.save(tmp_path / "model.npz", flow)
    code = (
        "import jax, hamflow as hf; jax.config.update('jax_enable_x64', True);"
        f"print(hf.io.load('model.npz')({Z.tolist()}).tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    np.testing.assert_allclose(json.loads(output), flow(Z), rtol=1e-14)


def test_a_file_of_format_1_still_opens():
    expected = json.loads((RELEASED / "version-1.json").read_text())
    flow = hf.io.load(RELEASED / "version-1.npz")
    np.testing.assert_allclose(flow(expected["points"]), expected["warped"], rtol=1e-12)


def test_a_file_of_format_3_keeps_its_tolerance():
    expected = json.loads((RELEASED / "version-3.json").read_text())
    flow = hf.io.load(RELEASED / "version-3.npz")
    assert [part.tol for part in hf.kernels.terms_of(flow.H.kernel)] == [1e-7, None]
    np.testing.assert_allclose(flow(expected["points"]), expected["warped"], atol=1e-7)


def edited(tmp_path, change):
    with np.load(RELEASED / "version-1.npz") as archive:
        arrays = dict(archive)
    header = json.loads(str(arrays["header"]))
    change(header, arrays)
    np.savez(tmp_path / "edited.npz", **arrays | {"header": json.dumps(header)})
    return tmp_path / "edited.npz"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda header, _: header.update(version=99, hamflow="9.0"),
            r"newer version.*9\.0.*upgrade",
        ),
        (lambda header, _: header["model"].update(type="Future"), "newer version.*Future"),
        (lambda header, _: header.update(format="other"), "not a hamflow model"),
        (lambda _, arrays: arrays.pop("flow.momenta"), "damaged"),
        (lambda _, arrays: arrays.update({"flow.momenta": P[:2]}), "damaged"),
        (lambda _, arrays: arrays.update({"flow.momenta": P * np.nan}), "damaged"),
        (lambda _, arrays: arrays.update({"flow.H.nugget": -1.0}), "damaged.*nugget"),
        (lambda _, arrays: arrays.update(extra=np.array([{}])), "damaged"),
    ],
)
def test_newer_and_damaged_models_are_refused_by_name(tmp_path, change, message):
    with pytest.raises(ValueError, match=f"edited.npz: .*{message}"):
        hf.io.load(edited(tmp_path, change))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_damage_anywhere_is_refused_or_harmless(tmp_path, place, bits, cut):
    file = tmp_path / "model.npz"
    hf.io.save(file, simple())
    data = bytearray(file.read_bytes())
    data[int(place * len(data))] ^= bits
    file.write_bytes(data[: int(place * len(data))] if cut else data)
    try:
        assert eqx.tree_equal(hf.io.load(file), simple())
    except ValueError as error:
        assert "model.npz" in str(error)


def test_other_files_are_refused(tmp_path):
    buffer = io.BytesIO()
    np.savez(buffer, q=Q)
    (tmp_path / "arrays.npz").write_bytes(buffer.getvalue())
    for name, message in [
        ("arrays.npz", "not a hamflow model"),
        ("none", "No such"),
        (".", "not a file"),
    ]:
        with pytest.raises(ValueError, match=message):
            hf.io.load(tmp_path / name)


def test_code_cannot_be_saved_and_the_earlier_file_stays(tmp_path):
    hf.io.save(tmp_path / "model.npz", simple())
    own = hf.GeodesicFlow(hf.KernelHamiltonian(K.Activation(jnp.sin)), Q)
    with pytest.raises(ValueError, match=r"flow\.H\.kernel\.activation.*no code"):
        hf.io.save(tmp_path / "model.npz", own)
    assert eqx.tree_equal(hf.io.load(tmp_path / "model.npz"), simple())
