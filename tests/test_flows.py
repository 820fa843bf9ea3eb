import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import hamflow as hf
from hamflow._flows import _kernel_metric

H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
Q, P, Z = np.random.default_rng(0).normal(size=(3, 6, 2))
AFFINE = np.array([[0, -2, 5], [2, 0, 1], [0, 0, 1.0]])


@pytest.mark.slow
@given(st.integers(0, 999), st.floats(-1, 1.5))
def test_the_inverse_undoes_the_flow_at_any_time(seed, t):
    q, p, z = np.random.default_rng(seed).normal(size=(3, 6, 2))
    flow = hf.GeodesicFlow(H, q, momenta=p / 2, alignment=AFFINE)
    assert_allclose(flow.inverse(flow(z, t), t), z, atol=1e-7)


@pytest.mark.slow
def test_a_linear_flow_has_its_closed_form_length_and_determinant():
    flow = hf.GeodesicFlow(
        hf.KernelHamiltonian(hf.kernels.Linear()), Q, momenta=P / 5, alignment=AFFINE
    )
    A = P.T @ Q / 5
    matrix = AFFINE[:2, :2] @ scipy.linalg.expm((A - A.T) / 2) @ scipy.linalg.expm(A.T / 2)
    assert_allclose(flow(Z, t=0.5), Z @ matrix.T + AFFINE[:2, 2], atol=1e-8)
    assert_allclose(flow.jacobian_determinant(Z, t=0.5), np.linalg.det(matrix), rtol=1e-8)
    assert flow.length == pytest.approx(np.linalg.norm(A))


@pytest.mark.slow
def test_determinants_match_differences():
    flow = hf.GeodesicFlow(H, Q, momenta=P)
    columns = [(flow(Z + step) - flow(Z - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    assert_allclose(flow.jacobian_determinant(Z), np.linalg.det(np.stack(columns, 2)), rtol=1e-5)


@pytest.mark.slow
def test_few_steps_can_fold_and_then_have_no_inverse():
    folded, gentle = (
        hf.GeodesicFlow(H, Q, momenta=size * P, steps=1, solver="euler") for size in (3, 0.2)
    )
    assert folded.has_folds() and not gentle.has_folds()
    assert_allclose(gentle(Z), Z + np.exp(-cdist(Z, Q, "sqeuclidean") / 2) @ P * 0.2)
    probes = gentle._probes()
    assert_allclose(gentle.inverse(gentle(probes)), probes, atol=1e-12)
    with pytest.raises(hf.SolveError, match="folds"):
        folded.inverse(probes)


@pytest.mark.slow
def test_a_flow_works_under_jit_vmap_and_grad_in_float32():
    q, p, z = (x.astype("float32") for x in (Q, P / 4, Z))

    def measure(size):
        flow = hf.GeodesicFlow(H, q, momenta=size * p, steps=2, solver="ralston")
        return jnp.sum(flow.inverse(z) ** 2) + jnp.sum(flow.jacobian_determinant(z)) + flow.length

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(measure)))(np.float32([0.98, 1, 1.02]))
    assert values.dtype == "float32"
    assert slopes[1] == pytest.approx(float(values[2] - values[0]) / 0.04, rel=2e-3)


@pytest.mark.parametrize("activation", ["tanh", jnp.sin])
def test_flows_pass_through_plain_jit_and_vmap(activation):
    network = hf.KernelHamiltonian(hf.kernels.Activation(activation))
    flows = jax.vmap(lambda p: hf.GeodesicFlow(network, Q, momenta=p, steps=1, solver="euler"))(
        np.stack([P, 2 * P])
    )
    assert_allclose(
        jax.jit(jax.vmap(lambda flow: flow.energy))(flows), 2 * network(Q, P) * np.array([1, 4])
    )


def test_the_low_rank_metric_is_the_inverse_where_the_kernel_has_low_rank(monkeypatch):
    monkeypatch.setattr(_kernel_metric, "_EXACT", 0)
    monkeypatch.setattr(_kernel_metric, "_RANK", 80)
    q, g = np.random.default_rng(1).random((2, 300, 2))
    q[1] = q[0]
    expected = np.linalg.solve(np.exp(-cdist(q, q, "sqeuclidean") / 2) + 0.01 * np.eye(300), g)
    assert_allclose(hf.GeodesicFlow(H, q).metric(1.0)(g), expected, atol=1e-4)


@given(st.integers(0, 999), st.floats(0.1, 10), st.booleans())
def test_alignment_recovers_a_similarity(seed, scale, matched):
    rng = np.random.default_rng(seed)
    x = rng.exponential(size=(40, 3)) * [3, 2, 1]
    linear = scale * Rotation.random(random_state=seed).as_matrix()
    y = x @ linear.T + 100
    if matched:
        x[0] = y[1] = np.nan
    matrix = hf.align(x, y if matched else rng.permutation(y), scale=True, matched=matched)
    assert_allclose(matrix, np.block([[linear, np.full((3, 1), 100)], [0, 0, 0, 1]]), atol=1e-9)


def test_rigid_alignment_neither_reflects_nor_scales():
    assert np.linalg.det(hf.align(Q, Q * [-3, 3])) == pytest.approx(1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hf.GeodesicFlow(H.kernel, Q), "KernelHamiltonian"),
        (lambda: hf.GeodesicFlow(H, Q, momenta=P[:2]), "one momentum for each"),
        (lambda: hf.GeodesicFlow(H, Q, control_points=[[0, 0, 0]]), "3 coordinates"),
        (lambda: hf.GeodesicFlow(H, Q, solver="leapfrog"), "number with steps"),
        (lambda: hf.GeodesicFlow(H, Q, alignment=np.diag([1, 0, 1])), "is not 0"),
        (lambda: hf.GeodesicFlow(H, Q)([[0.0]]), "1 coordinates"),
        (lambda: hf.align(Q, Q[:3]), "matched=False"),
        (lambda: hf.align(Q, 0 * Q), "two distinct points"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_no_batch_of_jacobians_is_so_large_that_lapack_shares_it_among_threads():
    """Two such calls at once hang a machine with two cores."""
    d, rng = 12, np.random.default_rng(0)
    flow = hf.LayerFlow(H, rng.normal(size=(5, d)), layers=2)
    z = rng.normal(size=(300, d))
    both = jax.jit(lambda z: (flow.inverse(z), flow.jacobian_determinant(z)))
    batches = re.findall(r"lapack_.getrf.*: \(tensor<(\d+)x", both.lower(z).as_text())
    assert batches and max(map(int, batches)) * d**3 < 200_000
    inverse, determinants = both(z)
    assert_allclose(inverse, z)
    assert_allclose(determinants, np.ones(300))
