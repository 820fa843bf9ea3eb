import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import hamflow as hf
from hamflow._imaging.interpolation import cubic

L = hf.losses
RNG = np.random.default_rng(0)


def mesh(seed, d=3, corners=3, cells=30):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(12, d)), np.array([rng.permutation(12)[:corners] for _ in range(cells)])


def by_the_formula(kind, source, target, width):
    def geometry(points, cells):
        v = points[cells]
        edge = v[:, 1] - v[:, 0]
        return v.mean(1), edge if cells.shape[1] == 2 else np.cross(edge, v[:, 2] - v[:, 0]) / 2

    def inner(first, second):
        (c, n), (e, m) = geometry(*first), geometry(*second)
        lengths = np.outer(np.linalg.norm(n, axis=1), np.linalg.norm(m, axis=1))
        last = n @ m.T if kind is L.Current else (n @ m.T) ** 2 / lengths
        return np.sum(np.exp(-cdist(c, e, "sqeuclidean") / (2 * width**2)) * last)

    return inner(source, source) - 2 * inner(source, target) + inner(target, target)


@pytest.mark.parametrize("kind", [L.Varifold, L.Current])
@pytest.mark.parametrize(("d", "corners"), [(2, 2), (3, 3)])
def test_measures_and_their_gradients_match_the_formula(kind, d, corners):
    (x, cells), target = mesh(1, d, corners), mesh(2, d, corners, 25)
    loss = kind((x, cells), hf.io.Shape(*target), width=0.7)
    value, gradient = jax.jit(jax.value_and_grad(loss))(x)
    assert value == pytest.approx(by_the_formula(kind, (x, cells), target, 0.7), rel=1e-12)
    v = RNG.normal(size=x.shape)
    ahead, behind = (by_the_formula(kind, (x + h * v, cells), target, 0.7) for h in (1e-6, -1e-6))
    assert np.vdot(gradient, v) == pytest.approx((ahead - behind) / 2e-6, rel=1e-7)


@pytest.mark.slow
@given(st.integers(0, 999))
def test_a_varifold_ignores_rigid_motion_and_orientation(seed):
    (x, cells), (y, faces) = mesh(seed), mesh(seed + 1)
    turn = Rotation.random(random_state=seed).as_matrix()
    plain = float(L.Varifold((x, cells), (y, faces), width=0.7)(x))
    moved = L.Varifold((x, cells[:, ::-1]), (y @ turn + 1e4, faces), width=0.7)
    assert plain > 0 and moved(x @ turn + 1e4) == pytest.approx(plain, rel=1e-9)


def test_cells_of_no_size_count_for_nothing():
    (x, cells), target = mesh(1), mesh(2)
    with_flat = L.Varifold((x, np.r_[cells, [[0, 0, 1]]]), target, width=0.7)
    value, gradient = jax.jit(jax.value_and_grad(with_flat))(x)
    assert value == pytest.approx(by_the_formula(L.Varifold, (x, cells), target, 0.7))
    assert np.isfinite(gradient).all()


def test_point_cloud_with_gradients_in_the_target_and_the_width():
    x, y, v = RNG.normal(size=(5, 2)), RNG.normal(size=(8, 2)), RNG.normal(size=(8, 2))

    def expected(y, width):
        means = [
            np.mean(np.exp(-cdist(a, b, "sqeuclidean") / (2 * width**2)))
            for a, b in [(x, x), (x, y), (y, y)]
        ]
        return means[0] - 2 * means[1] + means[2]

    both = jax.value_and_grad(
        lambda s: L.PointCloud(jnp.r_[np.nan * y[:1], y + s * v], width=0.5 + s)(x)
    )
    value, slope = jax.jit(both)(0.0)
    assert value == pytest.approx(expected(y, 0.5))
    ahead, behind = (expected(y + h * v, 0.5 + h) for h in (1e-6, -1e-6))
    assert slope == pytest.approx((ahead - behind) / 2e-6)


def test_weighted_and_missing_landmarks_in_sums_with_functions():
    loss = L.Landmarks([[1, 0], [np.nan, np.nan], [0, 2]], weights=[1, 5, 0.5])
    total = sum([np.float64(2) * loss, lambda q: jnp.sum(q + 1)])
    value, gradient = jax.value_and_grad(total)(np.zeros((3, 2), "float32"))
    assert value == 2 * (1 + 2) + 6 and value.dtype == "float32"
    np.testing.assert_array_equal(gradient, np.array([[-4, 0], [0, 0], [0, -4]]) + 1)


def test_interpolation_matches_pillows_bicubic():
    image = RNG.random((9, 7)).astype("float32")
    large = np.asarray(PIL.Image.fromarray(image).resize((21, 27), PIL.Image.Resampling.BICUBIC))
    ours = cubic(image, ((hf.io.Image(large).points - 1) / 3).astype("float32"))
    np.testing.assert_allclose(ours.reshape(27, 21)[6:-6, 6:-6], large[6:-6, 6:-6], atol=1e-5)


@pytest.mark.parametrize("shape", [(8, 9), (6, 7, 8)])
def test_the_image_loss_vanishes_for_the_shift_from_source_to_target(shape):
    pixels = hf.io.Image(np.zeros(shape)).points
    shift = np.array([2.3, 2.8, 3.1])[: len(shape)]

    def quadratic(x):
        return x[:, 0] ** 2 - x[:, 0] * x[:, 1] + 3 * x[:, -1]

    target = quadratic(hf.io.Image(np.zeros(np.add(shape, 6))).points).reshape(np.add(shape, 6))
    source = quadratic(pixels + shift).reshape(shape)
    loss = L.Image(source, target)
    assert loss(pixels + shift) < 1e-20
    assert loss(pixels) == pytest.approx(np.sum((quadratic(pixels) - source.ravel()) ** 2))
    assert loss(pixels - 1e30) == pytest.approx(np.sum((target.flat[0] - source) ** 2))


X, CELLS = mesh(1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.Landmarks([[0, np.nan]]), "NaN or infinite"),
        (lambda: L.Landmarks([[np.nan, np.nan]]), "Every landmark is missing"),
        (lambda: L.Landmarks(X, weights=[1]), r"shape \(12,\)"),
        (lambda: L.Landmarks([[0]], weights=[-1]), "zero or more"),
        (lambda: L.Landmarks(X)(X[:1]), "PointCloud"),
        (lambda: L.Varifold(hf.io.Shape(X), (X, CELLS), width=1), "no segments or triangles"),
        (lambda: L.Varifold((X, CELLS[:, :2]), (X, CELLS), width=1), "a curve and the other"),
        (lambda: L.Varifold((X, CELLS + 1), (X, CELLS), width=1), "indices from 0 to 11"),
        (lambda: L.Current((X, CELLS / 1), (X, CELLS), width=1), "integers"),
        (lambda: L.Current((X, CELLS), (X[:, :2], CELLS), width=1), "2 coordinates"),
        (lambda: L.Varifold((X, CELLS), (X, CELLS), width=1)(X[:5]), "source's points"),
        (lambda: L.PointCloud(X, width=0), "width"),
        (lambda: L.Image(np.zeros((2, 2)), np.zeros((2, 2, 2))), "both 2-D or both 3-D"),
        (lambda: L.Image(np.zeros((2, 2)), np.zeros((2, 2)))(X), "pixels"),
        (lambda: -1 * L.Landmarks(X), "factor"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
