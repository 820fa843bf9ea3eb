"""Divergence-free, equivariant and REM kernels."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from learning_problems import KEY, K, slope
from numpy.testing import assert_allclose

import hamflow as hf

RNG = np.random.default_rng(0)
TURNS = np.array(
    [[[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in np.arange(3) * 2 * np.pi / 3]
)
DIHEDRAL = np.r_[TURNS, TURNS * [1, -1]]
IMAGES, MOMENTA = RNG.normal(size=(2, 3, 4, 6, 2))


@pytest.mark.parametrize("d", [2, 3])
def test_divergence_free_sums_match_the_formula(d):
    x, y, p = RNG.normal(size=(3, 6, d))
    z = (x[:, None] - y[None]) / 0.8
    s = (z**2).sum(axis=2)[..., None, None]
    blocks = (z[..., None] * z[..., None, :] + (d - 1 - s) * np.eye(d)) * np.exp(-s / 2) / (d - 1)
    kernel = K.DivergenceFree(0.8)
    assert_allclose(kernel.apply(x, y, p), np.einsum("ijab,jb->ia", blocks, p), atol=1e-14)
    assert_allclose(kernel.evaluate(x[0], y[1]), blocks[0, 1], atol=1e-14)


@pytest.mark.slow
def test_a_divergence_free_flow_keeps_volume():
    q, p, z = RNG.normal(size=(3, 6, 3))
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(K.DivergenceFree(0.8)), q, momenta=p)
    assert_allclose(flow.jacobian_determinant(z), 1, atol=1e-8)
    path = flow.shoot(steps=40)
    assert path.drift < 1e-5 and np.abs(path.q[-1] - q).max() > 1


@pytest.mark.slow
@pytest.mark.parametrize("base", [K.Gaussian(0.8), K.Activation("tanh")], ids=["gauss", "tanh"])
def test_an_equivariant_flow_commutes_with_its_group(base):
    kernel, (q, p, z) = K.Equivariant(base, group=DIHEDRAL), RNG.normal(size=(3, 4, 2))
    pairs = itertools.product(DIHEDRAL, repeat=2)
    mean = sum(np.asarray(base.apply(z @ g.T, q @ h.T, p @ h.T)) @ g for g, h in pairs) / 36
    assert_allclose(kernel.apply(z, q, p), mean, atol=1e-14)
    orbit = np.concatenate([z @ g.T for g in DIHEDRAL])
    path = hf.shoot(hf.KernelHamiltonian(kernel), q, 4 * p, carry=orbit, steps=20)
    ends = np.asarray(path.carried[-1]).reshape(6, 4, 2)
    assert_allclose(ends, [ends[0] @ g.T for g in DIHEDRAL], atol=1e-12)
    assert path.drift < 1e-5 and np.abs(ends[0] - z).max() > 0.05


def explicit_rem(k, x, y, p, patch, stride):
    """The mean over pairs of shifts of gᵀ R k(Pgx, Pg′y) R g′ p, as it is defined."""
    shifts = list(
        itertools.product(*(range(0, n, s) for n, s in zip(x.shape[1:3], stride, strict=True)))
    )
    rows, columns = (np.arange(side) - (side - 1) // 2 for side in patch)

    def patches(images, shift):
        return np.roll(images, np.negative(shift), (1, 2))[:, rows][:, :, columns].reshape(
            len(images), -1
        )

    v = np.zeros((*x.shape[:3], p.shape[3]))
    for g, h in itertools.product(shifts, repeat=2):
        v[:, g[0], g[1]] += k(patches(x, g), patches(y, h)) @ p[:, h[0], h[1]]
    return v / len(shifts) ** 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patch", "stride"), [((3, 3), (1, 1)), ((2, 5), (2, 3)), ((4, 1), (1, 2))]
)
def test_the_convolution_is_the_mean_over_the_group(patch, stride):
    x = IMAGES[:2] + 0.3
    for base, k in [
        (K.Activation("tanh"), lambda a, b: np.tanh(a) @ np.tanh(b).T + 1),
        (K.Cauchy(3.0), lambda a, b: 1 / (1 + ((a[:, None] - b[None]) ** 2).sum(2) / 9)),
    ]:
        found = K.REM(base, patch=patch, stride=stride).apply(x, IMAGES, MOMENTA)
        assert_allclose(found, explicit_rem(k, x, IMAGES, MOMENTA, patch, stride), atol=1e-14)


@pytest.mark.slow
def test_a_rem_shot_and_its_gradient_are_those_of_the_patches():
    """A function of the user's is not convolved, so it gives the same kernel the long way."""

    def measure(activation):
        kernel = 20.0 * K.REM(K.Activation(activation), patch=(2, 3), stride=(1, 2))

        def value(q, p):
            path = hf.shoot(hf.KernelHamiltonian(kernel), q, p, steps=1, solver="ralston")
            return jnp.sum(jnp.sin(path.q[-1]) * path.p[-1])

        return jax.jit(jax.value_and_grad(value, (0, 1)))

    ours = measure("tanh")
    (value, gradients), (expected, slopes) = (
        ours(IMAGES, MOMENTA),
        measure(lambda x: jnp.tanh(x))(IMAGES, MOMENTA),
    )
    assert_allclose(value, expected, rtol=1e-12)
    assert_allclose(gradients, slopes, atol=1e-11)
    assert_allclose(
        np.vdot(gradients[0], MOMENTA),
        slope(lambda q: ours(q, MOMENTA)[0], IMAGES, MOMENTA),
        rtol=1e-7,
    )


@pytest.mark.slow
def test_rem_layers_are_a_convolutional_resnet_and_can_be_shot():
    H = hf.KernelHamiltonian(24.0 * K.REM(K.Activation("tanh")))
    loss = hf.losses.Landmarks(IMAGES + 0.2 * MOMENTA)
    result = hf.fit(hf.LayerFlow(H, IMAGES, layers=2), loss, nu=1.0, tol=1e-12)
    x = IMAGES
    for filters, biases in zip(*map(np.asarray, result.flow.weights_and_biases()), strict=True):
        channels = [
            sum(
                scipy.ndimage.correlate(np.tanh(x[..., a]), filters[None, ..., a, b], mode="wrap")
                for a in range(2)
            )
            for b in range(2)
        ]
        x = x + np.stack(channels, axis=3) + biases
    assert_allclose(result.points, x, atol=1e-13)
    assert_allclose(
        hf.shoot_layers(H, IMAGES, result.flow.momenta[0], layers=2).q[-1], x, atol=1e-5
    )
    assert np.abs(x - IMAGES).max() > 0.05


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: K.Equivariant(K.Linear(), group=2 * TURNS), "Matrix 0 .* not orthogonal"),
        (lambda: K.Equivariant(K.Linear(), group=TURNS[:2]), "not a group: the product of 1 and 1"),
        (lambda: K.Equivariant(K.Linear(), group=np.r_[TURNS, TURNS]), "0 and 3 .* are equal"),
        (lambda: K.Equivariant(K.Linear(), group=TURNS).apply([[1]], [[1]], [[1]]), "acts on 2"),
        (
            lambda: K.REM(K.Linear(), patch=5).apply(IMAGES, IMAGES, IMAGES),
            "larger than the images",
        ),
        (lambda: K.REM(K.Linear(), stride=4).apply(IMAGES, IMAGES, IMAGES), "must divide"),
        (lambda: hf.sample_flow(K.REM(K.Linear()), IMAGES[..., 0], key=KEY), "one channel"),
        (
            lambda: hf.LayerFlow(hf.KernelHamiltonian(K.REM(K.Linear())), IMAGES)(IMAGES[:, :3]),
            "4, 6, 2",
        ),
        (lambda: hf.shoot(hf.KernelHamiltonian(K.DivergenceFree(1)), [[0]], [[1]]), "two or more"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
