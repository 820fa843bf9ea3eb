"""`hf.geometry` on the sphere and the hyperbolic plane, whose geometry has closed forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow import geometry

SPHERE = hf.Hamiltonian(lambda q, p: (p[0] ** 2 + (p[1] / jnp.cos(q[0])) ** 2) / 2)
PLANE = hf.Hamiltonian(lambda q, p: q[1] ** 2 * (p @ p) / 2)
KERNEL = hf.KernelHamiltonian(hf.kernels.Gaussian(0.8))
TRIANGLE = np.array([[0, 0], [1, 0], [0.3, 0.9]])
A, B = np.array([[1, 0], [0, 1], [-1, 0.5]]), np.array([[0, 1], [1, 0], [0.5, 0.5]])
seeds = st.integers(0, 2**31)


def on_the_sphere(a, b):
    return np.arccos(
        np.sin(a[0]) * np.sin(b[0]) + np.cos(a[0]) * np.cos(b[0]) * np.cos(a[1] - b[1])
    )


def on_the_plane(a, b):
    return np.arccosh(1 + np.sum(np.subtract(a, b) ** 2) / (2 * a[1] * b[1]))


@pytest.mark.slow
@settings(max_examples=40)
@given(seeds)
def test_distances_meet_their_closed_forms(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform([-1.4, -1.5], [1.4, 1.5], (2, 2))
    assert_allclose(geometry.distance(SPHERE, a, b), on_the_sphere(a, b), rtol=0, atol=1e-8)
    a, b = np.c_[rng.normal(0, 5, 2), np.exp(rng.normal(size=2))]
    assert_allclose(geometry.distance(PLANE, a, b), on_the_plane(a, b), rtol=0, atol=1e-8)


@settings(max_examples=20)
@given(seeds)
def test_curvatures_meet_their_closed_forms(seed):
    rng = np.random.default_rng(seed)
    q, (a, b) = rng.uniform(0.1, 1.4, 2), rng.normal(size=(2, 2))
    assert_allclose([geometry.curvature(H, q, a, b) for H in (SPHERE, PLANE)], [1, -1], atol=1e-8)


@pytest.mark.parametrize("mean_field", [False, True])
def test_landmarks_have_the_curvature_of_riemanns_tensor(mean_field):
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(0.8), mean_field=mean_field)
    assert_allclose(geometry.curvature(H, TRIANGLE, A, B), -0.109975394945648, atol=1e-13)


@pytest.mark.slow
def test_jacobi_fields_and_the_conjugate_point():
    t = np.linspace(0, 4, 9)
    across = geometry.jacobi(PLANE, [0, 1], [0, 1], [0, 0], [1, 0], t1=4, save=9)
    assert_allclose(across.dq[:, 0] / across.path.q[:, 1], np.sinh(t), atol=1e-8)

    def spread(t1):
        return geometry.jacobi(SPHERE, [0, 0], [0, 1], [0, 0], [1, 0], t1=t1, save=9).dq[-1, 0]

    assert_allclose(scipy.optimize.brentq(spread, 2, 4, xtol=1e-12), np.pi, atol=1e-8)
    tilted = hf.problems.Problem(SPHERE, [0.0, 0.0], [0.6, 0.8], t1=7.0)
    assert_allclose(hf.studies.sensitivity(tilted).conjugate_times, [np.pi, 2 * np.pi], atol=1e-8)


@pytest.mark.slow
def test_the_gradient_of_a_distance_agrees_with_finite_differences():
    def distance(width, q0, q1):
        return geometry.distance(hf.KernelHamiltonian(hf.kernels.Gaussian(width)), q0, q1)

    given, h = (0.8, TRIANGLE, TRIANGLE + 0.3 * B), 1e-4
    slopes = jax.jit(jax.grad(distance, (0, 1, 2)))(*given)
    for k, way in enumerate([1.0, A, A]):
        ends = [distance(*given[:k], given[k] + s * way, *given[k + 1 :]) for s in (h, -h)]
        assert_allclose(np.sum(slopes[k] * way), (ends[0] - ends[1]) / (2 * h), atol=1e-6)


@pytest.mark.slow
def test_log_works_under_vmap_and_grad_in_a_dict_and_in_float32():
    H = hf.Hamiltonian(lambda q, p: q["y"] ** 2 * (p["x"] ** 2 + p["y"] ** 2) / 2)

    def upward(y):
        return geometry.log(H, {"x": 0 * y, "y": 1 + 0 * y}, {"x": 0 * y, "y": y})["y"]

    heights = jnp.array([1.0, 2.0, 300.0, -1.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(upward)))(heights)
    assert_allclose(values, [0, np.log(2), np.log(300), np.nan], atol=1e-9)
    assert_allclose(slopes, [1, 1 / 2, 1 / 300, np.nan], rtol=1e-7)
    single = upward(jnp.float32(2))
    assert single.dtype == "float32" and np.isclose(single, np.log(2), rtol=1e-3)


@pytest.mark.slow
def test_the_matrix_is_that_of_the_pairs_either_way_round():
    shapes = TRIANGLE[None] + 0.15 * np.random.default_rng(0).normal(size=(5, 3, 2))
    shapes[4] = shapes[0]
    matrix = geometry.distances(KERNEL, shapes)
    assert_allclose(matrix, geometry.distances(KERNEL, shapes[::-1])[::-1, ::-1], atol=1e-8)
    momenta = geometry.log(KERNEL, shapes[3], shapes[1])
    assert_allclose(hf.shoot(KERNEL, shapes[3], momenta).q[-1], shapes[1], atol=1e-8)
    assert_allclose(matrix[1, 3], np.sqrt(2 * KERNEL(shapes[3], momenta)), atol=1e-8)
    assert matrix[0, 4] == 0
    points = np.array([[0, 1], [9, 1], [0.1, 1.2]])
    expected = [[on_the_plane(a, b) for a in points] for b in points]
    assert_allclose(geometry.distances(PLANE, points), expected, atol=1e-8)
    assert_allclose(jax.jit(lambda x: geometry.distances(PLANE, x))(points), expected, atol=1e-8)


@pytest.mark.slow
def test_shapes_without_correspondence_are_registered_with_one_choice_of_settings():
    def ellipse(count, height):
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        cells = np.c_[np.arange(count), np.roll(np.arange(count), -1)]
        return hf.io.Shape(np.c_[np.cos(angles), height * np.sin(angles)], cells)

    matrix = geometry.distances(None, [ellipse(30, 1.0), ellipse(31, 1.15), ellipse(32, 1.3)])
    assert np.array_equal(matrix, matrix.T) and not matrix.diagonal().any()
    assert matrix[0, 2] == pytest.approx(
        matrix[0, 1] + matrix[1, 2], rel=0.05
    )  # They lie in a row.


@pytest.mark.slow
def test_transport_round_an_octant_of_the_sphere_turns_by_its_area():
    """In the stereographic chart the octant has the corners 0, (1, 0) and (0, 1)."""
    H = hf.Hamiltonian(lambda q, p: (1 + q @ q) ** 2 * (p @ p) / 8)
    corners, w = np.array([[0.0, 0], [1, 0], [0, 1], [0, 0]]), np.array([1.0, 0])
    for here, there in itertools.pairwise(corners):
        w = hf.transport(H, here, geometry.log(H, here, there), w).w[-1]
    assert_allclose(w, [0, 1], atol=1e-8)


@pytest.mark.parametrize(
    "energy",
    [
        lambda q, p: p @ p / 2 + q @ q,  # whose potential is 0 at the point itself
        lambda q, p: p @ p / 2 + q[0] * p[1] + p[0],
        lambda q, p: jnp.sqrt(jnp.sum(p**4)),
    ],
)
def test_an_h_that_is_no_metric_is_refused(energy):
    H = hf.Hamiltonian(energy)
    with pytest.raises(ValueError, match="quadratic in p"):
        geometry.log(H, [0, 0], [1, 0])
    assert np.isnan(jax.jit(lambda q: geometry.curvature(H, q, [1, 0], [0, 1]))(jnp.zeros(2)))


def test_other_bad_input_is_named():
    twins = TRIANGLE[[0, 1, 0]]
    with pytest.raises(ValueError, match=r"0 and 2 .* coincide in q0 and not in q1"):
        geometry.distance(KERNEL, twins, TRIANGLE)
    with pytest.raises(ValueError, match=r"coincide in shapes\[1\] and not in shapes\[0\]"):
        geometry.distances(KERNEL, [TRIANGLE, twins])
    with pytest.raises(ValueError, match="parallel"):
        geometry.curvature(KERNEL, TRIANGLE, A, -0.3 * A)
    with pytest.raises(ValueError, match="Give None for H"):
        geometry.distances(KERNEL, [TRIANGLE, TRIANGLE[:2]])
    with pytest.raises(ValueError, match="in a chart"):
        geometry.log(
            hf.Hamiltonian(lambda q, p: p @ p, constraint=lambda q: q @ q - 1), [1, 0], [0, 1]
        )


@pytest.mark.slow
def test_coincident_landmarks_move_as_one_and_landmarks_on_a_line_cannot_pass():
    pair = geometry.distance(KERNEL, TRIANGLE[:2], TRIANGLE[1:])
    assert_allclose(geometry.distance(KERNEL, TRIANGLE[[0, 1, 0]], TRIANGLE[[1, 2, 1]]), pair)
    with pytest.raises(hf.SolveError, match="pass each other"):
        geometry.log(KERNEL, [[0.0], [1.0]], [[1.0], [0.0]])
