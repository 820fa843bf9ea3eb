"""Whatever `save` writes, `load` opens with the same outputs, however the model was changed."""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hamflow as hf
from hamflow._base.saved import SAVED_FORMS
from hamflow._data.shapes import Origin
from hamflow._flows import compacted
from hamflow._supervised import Scaling, Settings, Trained

K, H = hf.kernels, hf.KernelHamiltonian
X, P, Z = np.random.default_rng(0).normal(size=(3, 4, 2)) / 2
KEY = jax.random.key(0)
MIRROR = [np.eye(2), -np.eye(2)]


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape) / 4


def geodesic(kernel, nugget=0.1, **options):
    return hf.GeodesicFlow(
        H(kernel, nugget=nugget), X, momenta=P, steps=1, solver="euler", **options
    )


def network():
    weights = {"alpha": noise(2, 2, 3), "coefficients": noise(2, 4, 2), "momenta": noise(2, 4, 2)}
    return hf.LayerFlow(H(K.Activation("tanh"), nugget=0.1), X, layers=2, **weights)


def model():
    hidden = K.RandomFeatures(2, features=3, key=KEY)
    return hf.Model(network(), hf.losses.Ridge(Z, hidden).head(X))


def trained():
    scaling = Scaling(noise(2), 1 + noise(2))
    options = Settings(kernel=K.Cauchy(1.0))
    return Trained(model(), options, scaling, scaling, None, 1.0, 1.0, "converged", 3, 0.01, 0.01)


def images():
    rem = K.REM(K.Activation("relu"), patch=(2, 1))
    return hf.LayerFlow(H(rem, nugget=0.1), noise(4, 2, 2, 1), layers=1, alpha=noise(1, 1, 3))


MODELS = {
    "radial": lambda: geodesic(K.Gaussian(1.0) + 0.3 * K.Matern(1.1) + K.Cauchy(2.0)),
    "carried": lambda: geodesic(K.Linear(), control_points=Z, alignment=hf.align(X, X + Z / 4)),
    "with a space": lambda: hf.GeodesicFlow(
        H(K.Linear()),
        Origin(suffix=".csv", unit=0.001, axes=("y", "x")).shape(X),
        momenta=P,
        steps=1,
        solver="euler",
    ),
    "low rank": lambda: geodesic(K.LowRankGaussian(2.0, bounds=([-4, -4], [4, 4]), tol=0.01)),
    "symmetric": lambda: geodesic(K.Equivariant(K.DivergenceFree(0.7), group=MIRROR)),
    "chain": lambda: hf.Chain(
        [
            geodesic(K.Gaussian(1.0)),
            hf.FeatureMap(K.RandomFourier(2, features=4, key=KEY), X, alpha=noise(2, 4)),
            geodesic(K.Gaussian(1.0)),
        ]
    ),
    "controlled in float32": lambda: hf.ControlledFlow(
        H(K.Gaussian(1.0), nugget=0.1),
        X.astype("float32"),
        degree=1,
        steps=1,
        coefficients=noise(2, 4, 2).tolist(),
    ),
    "warped head": lambda: hf.Model(
        None, hf.losses.Ridge(Z, K.Warped(K.Gaussian(1.0), network())).head(X)
    ),
    "images": images,
    "compact": lambda: compacted(network()),
    "trained": trained,
}


@functools.cache
def example(name):
    return MODELS[name]()


def outputs(saved):
    if isinstance(saved, Trained):
        return saved.predict(Z)
    takes_images = isinstance(saved, hf.LayerFlow) and saved.points.ndim == 4
    return compiled(saved, jnp.asarray(noise(3, 2, 2, 1) if takes_images else Z))


@eqx.filter_jit
def compiled(saved, z):
    return saved(z)


def tree_of(saved):
    """A `Trained` is no pytree, but its parts are."""
    if isinstance(saved, Trained):
        return {name: vars(saved)[name] for name in ["model", "inputs", "outputs"]}
    return saved


def perturbed(saved, seed, share, size):
    """About this share of the leaves, each with noise of this size."""
    rng = np.random.default_rng(seed)

    def perturb(leaf):
        if not eqx.is_inexact_array(leaf) or rng.random() > share:
            return leaf
        moved = np.asarray(np.asarray(leaf) + size * rng.normal(size=leaf.shape), leaf.dtype)
        return moved if isinstance(leaf, np.ndarray) else jnp.asarray(moved)

    tree = jax.tree.map(perturb, tree_of(saved))
    return dataclasses.replace(saved, **tree) if isinstance(saved, Trained) else tree


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_model_with_perturbed_leaves_comes_back_whole_or_is_refused(name, tmp_path):
    file, written = tmp_path / "model.npz", []
    hf.io.save(file, example(name), keep_rows=True)

    @settings(max_examples=10)
    @given(st.integers(0, 2**32), st.sampled_from([0.3, 1]), st.sampled_from([1e-8, 0.01, 1]))
    def check(seed, share, size):
        changed, before = perturbed(example(name), seed, share, size), file.read_bytes()
        try:
            hf.io.save(file, changed, keep_rows=True)
        except ValueError as error:
            assert "not valid (in flow" in str(error) and file.read_bytes() == before
            return
        again = hf.io.load(file)
        again = hf.estimators.trained_of(again) or again
        assert_array_equal(outputs(again), outputs(changed))
        if name != "compact":  # which gains coefficients of zero for its nugget
            leaves = (jax.tree.leaves(tree_of(saved)) for saved in (again, changed))
            assert all(np.array_equal(a, b) for a, b in zip(*leaves, strict=True))
        written.append(file.read_bytes() != before)

    check()
    assert any(written)


@pytest.mark.slow
def test_the_examples_hold_every_saved_class(tmp_path):
    headers = ""
    for name in MODELS:
        hf.io.save(tmp_path / "model.npz", example(name), keep_rows=True)
        with np.load(tmp_path / "model.npz") as archive:
            headers += str(archive["header"])
    assert [form.name for form in SAVED_FORMS.values() if f'"{form.name}"' not in headers] == []


@pytest.mark.slow
def test_a_flow_from_ones_own_optax_loop(tmp_path):
    start = flow = geodesic(K.Gaussian(1.0))
    optimizer = optax.adam(0.01)
    state = optimizer.init(eqx.filter(flow, eqx.is_inexact_array))
    slope = eqx.filter_jit(eqx.filter_grad(lambda flow: jnp.sum((flow(X) - Z) ** 2)))
    for _ in range(3):
        updates, state = optimizer.update(slope(flow), state)
        flow = eqx.apply_updates(flow, updates)
    assert np.abs(flow.control_points - start.control_points).min() > 0.01
    hf.io.save(tmp_path / "model.npz", flow)
    assert_array_equal(hf.io.load(tmp_path / "model.npz")(X), flow(X))
    with pytest.warns(hf.HamflowWarning, match="control points were moved off its points"):
        hf.fit(flow, hf.losses.Landmarks(Z), nu=1.0, tol=0.1)


@pytest.mark.parametrize(
    ("where", "value", "cause"),
    [
        (lambda f: f.H.nugget, -0.008, r"in flow\.H, a KernelHamiltonian: nugget .* not -0.008"),
        (lambda f: f.H.kernel.kernel.width, -1.0, r"flow\.H\.kernel\.kernel, a Gaussian: width"),
        (lambda f: f.H.kernel.group, 1.01 * np.array(MIRROR), "not orthogonal"),
        (lambda f: f.alignment, np.eye(3) + 0.01, "the last row"),
        (lambda f: f.momenta, P * np.nan, "momenta holds NaN"),
        (lambda f: f.momenta, P[:2], "one momentum for each point"),
    ],
)
def test_an_invalid_model_is_refused_and_the_earlier_file_stays(tmp_path, where, value, cause):
    flow = geodesic(K.Equivariant(K.Gaussian(1.0), group=MIRROR), alignment=np.eye(3))
    (tmp_path / "model.npz").write_bytes(b"earlier")
    with pytest.raises(ValueError, match=f"not saved.*{cause}.*eqx.partition"):
        hf.io.save(tmp_path / "model.npz", eqx.tree_at(where, flow, value))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.slow
def test_parts_that_are_valid_alone_but_do_not_fit_are_refused(tmp_path):
    wrong = K.RandomFeatures(3, features=3, key=KEY)
    for flow in geodesic(K.Linear()), network():
        with pytest.raises(ValueError, match=r"not saved.*made with dim=3"):
            hf.io.save(tmp_path / "model.npz", eqx.tree_at(lambda f: f.H.kernel, flow, wrong))


@pytest.mark.slow
def test_a_nugget_that_was_clipped_to_zero(tmp_path):
    flow = eqx.tree_at(lambda flow: flow.H.nugget, network(), jnp.zeros(()))
    hf.io.save(tmp_path / "model.npz", flow)
    assert_array_equal(hf.io.load(tmp_path / "model.npz").shoot().q, flow.shoot().q)
