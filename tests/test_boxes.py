"""A kernel with a box raises `BoundsError` wherever it sits, and the advised box then serves."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf

K = hf.kernels
INSIDE, OUTSIDE = np.array([[0.1], [0.6]]), np.array([[0.1], [3.0]])
P, OUTWARDS = np.array([[0.2], [-0.1]]), np.array([[0.0], [1.8]])

WRAPPERS = {
    "bare": lambda kernel: kernel,
    "equivariant": lambda kernel: K.Equivariant(kernel, group=[[[1.0]], [[-1.0]]]),
    "warped": lambda kernel: K.Warped(kernel, lambda x: 1.25 * x),
    "nested": lambda kernel: 2.0 * K.Warped(kernel + 0.05 * K.Linear(), lambda x: 1.25 * x),
}


def boxed(bounds=([-1.0], [1.0])):
    return K.LowRankGaussian(1.0, bounds=bounds, tol=1e-8)


def lift(kernel, x):
    return hf.FeatureMap(kernel, x, outputs=1, key=jax.random.key(0))


def chain(kernel):
    double = hf.FeatureMap(K.Linear(), INSIDE, alpha=[[2.0]])
    return hf.Chain([double, hf.LayerFlow(hf.KernelHamiltonian(kernel), INSIDE, layers=2)])


USES = {
    "apply": lambda kernel: kernel.apply(INSIDE, OUTSIDE, P),
    "H": lambda kernel: hf.KernelHamiltonian(kernel)(OUTSIDE, P),
    "shoot": lambda kernel: hf.shoot(hf.KernelHamiltonian(kernel), INSIDE, OUTWARDS, steps=8).q,
    "shoot_layers": lambda kernel: hf.shoot_layers(hf.KernelHamiltonian(kernel), OUTSIDE, P).q,
    "layers": lambda kernel: hf.LayerFlow(hf.KernelHamiltonian(kernel), INSIDE)(OUTSIDE),
    "controlled": lambda kernel: hf.ControlledFlow(hf.KernelHamiltonian(kernel), INSIDE)(OUTSIDE),
    "making a map": lambda kernel: lift(kernel, OUTSIDE).alpha,
    "map": lambda kernel: lift(kernel, INSIDE)(OUTSIDE),
    "chain": lambda kernel: chain(kernel)(INSIDE),
    "determinant": lambda kernel: chain(kernel).blocks[1].jacobian_determinant(OUTSIDE),
    "chain's energy": lambda kernel: chain(kernel).energy,
    "chain's inverse": lambda kernel: hf.Chain(chain(kernel).blocks[1:]).inverse(OUTSIDE),
    "fit of a chain": lambda kernel: (
        hf.fit(chain(kernel), hf.losses.Landmarks(2 * INSIDE + 0.1), nu=1.0).points
    ),
    "random": lambda kernel: hf.sample_flow(
        kernel, OUTSIDE, scale=0.1, steps=2, key=jax.random.key(0)
    ),
}
QUICK = [
    ("equivariant", "H"),
    ("warped", "apply"),
    ("bare", "map"),
    ("bare", "chain"),
]
CASES = [
    pytest.param(wrapper, use, marks=[] if (wrapper, use) in QUICK else [pytest.mark.slow])
    for wrapper in WRAPPERS
    for use in USES
]


@pytest.mark.parametrize(("wrapper", "use"), CASES)
def test_leaving_a_box_is_an_error_whose_advice_serves(wrapper, use):
    wrap, run = WRAPPERS[wrapper], USES[use]
    with pytest.raises(hf.BoundsError, match="Give it bounds=") as raised:
        run(wrap(boxed()))
    assert np.isfinite(run(wrap(boxed(raised.value.bounds)))).all()


def test_a_warp_that_brings_points_into_the_box_is_no_error():
    def shrink(x):
        return x / 4

    exact = K.Warped(K.Gaussian(1.0), shrink).apply(OUTSIDE, OUTSIDE, P)
    assert_allclose(K.Warped(boxed(), shrink).apply(OUTSIDE, OUTSIDE, P), exact, atol=1e-7)


@pytest.mark.slow
def test_a_box_in_the_flow_that_warps_a_kernel_is_found():
    warp = hf.LayerFlow(hf.KernelHamiltonian(boxed()), INSIDE, layers=1)
    with pytest.raises(hf.BoundsError):
        hf.shoot(hf.KernelHamiltonian(K.Warped(K.Gaussian(1.0), warp)), OUTSIDE, P, steps=1)


@pytest.mark.slow
def test_a_box_in_a_loss_is_found_through_wrappers():
    loss = hf.losses.Ridge([1.0, 2.0], WRAPPERS["warped"](boxed()))
    with pytest.raises(hf.BoundsError):
        (2.0 * loss + hf.losses.Landmarks(INSIDE))(OUTSIDE)
    with pytest.raises(hf.BoundsError):
        loss.head(INSIDE)(OUTSIDE)
