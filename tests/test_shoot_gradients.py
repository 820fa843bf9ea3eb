"""Derivatives of shots against finite differences, and the memory that they take."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._integration.drivers import _scan

K = hf.kernels
RNG = np.random.default_rng(0)
Q, P, Z = RNG.normal(size=(5, 2)), 0.6 * RNG.normal(size=(5, 2)), RNG.normal(size=(3, 2))
INPUTS = tuple(map(jnp.asarray, (Q, P, Z, 0.9, 0.1, 0.8)))
DIRECTIONS = tuple(jnp.asarray(RNG.normal(size=x.shape)) for x in INPUTS)


def make_loss(**options):
    def loss(q, p, z, width, nugget, t1):
        H = hf.KernelHamiltonian(K.Gaussian(width), nugget=nugget)
        path = hf.shoot(H, q, p, carry=z, t1=t1, **options)
        return sum(jnp.mean(jnp.sin(x)) for x in (path.q, path.p, path.carried, path.hamiltonian))

    return loss


def central_difference(f, x, direction, h=1e-5):
    return np.asarray(f(x + h * direction) - f(x - h * direction)) / (2 * h)


def assert_gradient_matches_differences(value_and_grad, inputs, directions, atol=1e-8):
    gradients = value_and_grad(*inputs)[1]
    for i, direction in enumerate(directions):

        def along(x, i=i):
            return value_and_grad(*inputs[:i], x, *inputs[i + 1 :])[0]

        expected = central_difference(along, inputs[i], direction)
        assert np.vdot(gradients[i], direction) == pytest.approx(expected, abs=atol), i


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"rtol": 1e-12},
        {"rtol": 1e-12, "adjoint": "continuous", "save": "end"},
        {"steps": 3},
        {"steps": 4, "solver": "implicit-midpoint", "adjoint": "reversible"},
    ],
    ids=str,
)
def test_reverse_mode_in_every_input(options):
    both = jax.jit(jax.value_and_grad(make_loss(**options), range(6)))
    assert_gradient_matches_differences(both, INPUTS, DIRECTIONS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"solver": "tsit5"},
        {"solver": "heun", "adjoint": diffrax.RecursiveCheckpointAdjoint()},
        {"solver": "implicit-midpoint", "adjoint": "continuous"},
        {"solver": "stormer-verlet", "adjoint": "reversible"},
    ],
    ids=str,
)
def test_other_ways_back_through_fixed_steps(options):
    def loss(q, t1):
        H = hf.Hamiltonian(lambda q, p: (1 + q**2) * (1 + p**2) / 2)
        return hf.shoot(H, q, 0.5, t1=t1, steps=4, save="end", **options).q[-1]

    both = jax.jit(jax.value_and_grad(loss, (0, 1)))
    assert_gradient_matches_differences(both, (0.3, 0.8), (1.0, 1.0))


@pytest.mark.parametrize("options", [{"steps": 3}, {"rtol": 1e-12, "adjoint": "forward"}], ids=str)
def test_forward_mode(options):
    loss = make_loss(**options)

    @jax.jit
    def along(s):
        return jax.jvp(
            loss, [x + s * v for x, v in zip(INPUTS, DIRECTIONS, strict=True)], list(DIRECTIONS)
        )

    assert float(along(0.0)[1]) == pytest.approx(
        central_difference(lambda s: along(s)[0], 0.0, 1), abs=1e-8
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"steps": 3, "solver": "ralston"}, {"rtol": 1e-11, "solver": "tsit5"}], ids=str
)
def test_hessian_vector_products(options):
    loss = make_loss(save="end", **options)
    gradient = jax.grad(lambda p: loss(Q, p, *INPUTS[2:]))
    both = jax.jit(lambda p: jax.jvp(gradient, (p,), (DIRECTIONS[1],)))
    expected = central_difference(lambda p: both(p)[0], INPUTS[1], DIRECTIONS[1])
    assert_allclose(both(INPUTS[1])[1], expected, atol=1e-7)


KERNELS = {
    "gaussian": K.Gaussian(0.7),
    "cauchy": K.Cauchy(0.7),
    "matern12": K.Matern(0.7, smoothness=0.5),
    "matern32": K.Matern(0.7, smoothness=1.5),
    "matern52": K.Matern(0.7, smoothness=2.5),
    "features": 0.2 * K.Linear()
    + 0.2 * K.Activation("softplus")
    + 0.2 * K.RandomFeatures(2, features=3, key=jax.random.key(0))
    + K.RandomFourier(2, features=4, key=jax.random.key(1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_coincident_particles(name):
    H = hf.KernelHamiltonian(KERNELS[name])
    q = np.r_[Q[:4], Q[:1]]

    def loss(q, p):
        path = hf.shoot(H, q, p, steps=2, solver="ralston", carry=q[:1], save="end")
        return jnp.sum(jnp.sin(path.q[-1] + 2 * path.p[-1])) + jnp.sum(path.carried[-1] ** 2)

    both = jax.jit(jax.value_and_grad(loss, (0, 1)))
    assert np.isfinite(both(q, P)[1]).all()
    if name != "matern12":  # Matérn 3/2 has no third derivative, so its differences err by O(h)
        atol = 1e-2 if name == "matern32" else 1e-6
        assert_gradient_matches_differences(both, (q, P), DIRECTIONS[:2], atol)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"adjoint": "continuous"},
        {"steps": 50, "solver": "gauss6", "adjoint": "reversible", "save": [0.3, 0.515]},
    ],
    ids=str,
)
def test_a_parameter_that_the_hamiltonian_closes_over(options):
    def end(stiffness):
        H = hf.Hamiltonian(lambda q, p: (stiffness * q**2 + p**2) / 2)
        return jnp.sum(hf.shoot(H, 1.0, 0.0, **{"save": [0.3, 0.515], **options}).q)

    t = np.array([0.3, 0.515, 1.0])
    assert jax.grad(end)(4.0) == pytest.approx(np.sum(-np.sin(2 * t) * t / 4), abs=1e-7)


@pytest.mark.slow
def test_adaptive_steps_resolve_the_linearisation_at_an_equilibrium():
    H = hf.Hamiltonian(lambda q, p: p**2 / 2 - jnp.cos(q))
    slope = jax.jit(jax.grad(lambda p: hf.shoot(H, 0.0, p, t1=10, save="end").q[-1]))
    assert_allclose([slope(0.0), slope(1e-9)], np.sin(10), atol=1e-7)


@pytest.mark.slow
def test_a_continuous_adjoint_that_runs_out_of_steps_on_its_way_back_says_so():
    H = hf.Hamiltonian(lambda q, p: p * (1 + 1e-30 * jnp.sin(30 * q)))

    def end(q):
        options = {"solver": "dopri8", "max_step": np.inf, "max_steps": 4, "save": "end"}
        return 1e30 * hf.shoot(H, q, 1.0, adjoint="continuous", **options).p[-1]

    with pytest.warns(hf.HamflowWarning, match="way back"):
        assert np.isnan(jax.grad(end)(0.0))


@pytest.mark.slow
def test_kernels_may_close_over_parameters_and_read_their_width():
    def end(kernel):
        return hf.shoot(hf.KernelHamiltonian(kernel), Q, P, steps=1, solver="heun").q[-1, 0, 0]

    def own(a):
        class Normalised(K.AbstractRadialKernel):
            def profile(self, s):
                return a * jnp.exp(-s / 2) / self.width**2

        class Plain(K.AbstractKernel):
            width: tuple = (1, 1)

            def evaluate(self, x, y):
                return jnp.exp(-jnp.sum((x - y) ** 2) / (2 * a**2))

        return end(Normalised(a) + Plain())

    expected = jax.jit(jax.value_and_grad(lambda a: end((1 / a + 1) * K.Gaussian(a))))(0.7)
    assert_allclose(jax.jit(jax.value_and_grad(own))(0.7), expected, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("save", ["steps", "end", [0.2, 0.5]])
def test_recomputing_steps_gives_the_same_gradient(save, monkeypatch):
    def gradient():
        H = hf.Hamiltonian(lambda q, p: p**2 / 2 - jnp.cos(q))  # a new one, to be traced anew
        return jax.grad(lambda q: jnp.sum(hf.shoot(H, q, 0.5, steps=11, save=save).q ** 2))(1.0)

    stored = float(gradient())
    for memory in (500, 0):  # bytes: enough for the steps but not their stages, and for neither
        monkeypatch.setattr(_scan, "_STAGE_BYTES", memory)
        assert gradient() == pytest.approx(stored, rel=1e-13)


def scratch_bytes(H, n, **options):
    def loss(q, p):
        return jnp.sum(hf.shoot(H, q, p, save="end", **options).q[-1] ** 2)

    x = jax.ShapeDtypeStruct((n, 3), float)
    return jax.jit(jax.grad(loss, 1)).lower(x, x).compile().memory_analysis().temp_size_in_bytes


class Own(K.AbstractKernel):
    def evaluate(self, x, y):
        return jnp.exp(-jnp.sum((x - y) ** 2))


@pytest.mark.parametrize("kernel", [K.Gaussian(1.0), Own()], ids=["gaussian", "own"])
def test_no_array_has_a_number_for_each_pair(kernel):
    n = 20_000
    assert scratch_bytes(hf.KernelHamiltonian(kernel), n, steps=10, solver="ralston") < n * n / 4


@pytest.mark.slow
def test_reversible_memory_does_not_grow_with_the_steps():
    H = hf.KernelHamiltonian(K.Gaussian(1.0))
    few, many = (
        scratch_bytes(H, 50, steps=steps, solver="implicit-midpoint", adjoint="reversible")
        for steps in (100, 10_000)
    )
    assert many <= 1.2 * few
    assert scratch_bytes(H, 50, steps=10_000, solver="implicit-midpoint") > 5 * many


def test_a_reversible_gradient_that_cannot_retrace_a_chaotic_flow_says_so():
    def energy(q, p):  # The quartic term bounds the orbit, so that the steps always resolve it.
        return jnp.sum(p**2 / 2 + q**4 / 400) + jnp.prod(q) ** 2 / 2

    H = hf.Hamiltonian(energy, separable=True)

    def end(q):
        options = {"solver": "stormer-verlet", "adjoint": "reversible", "save": "end"}
        return hf.shoot(H, q, jnp.array([1.0, 0.3]), t1=300, steps=24000, **options).q[-1, 0]

    with pytest.warns(hf.HamflowWarning, match="chaotic"):
        assert np.isnan(jax.grad(end)(jnp.array([0.5, 1.0]))).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"steps": 3},
        {"adjoint": "reversible", "solver": "gauss2", "steps": 3},
    ],
    ids=["default", "equal-steps", "reversible"],
)
def test_a_shot_and_its_gradient_hold_no_callback_that_would_keep_them_out_of_a_cache(options):
    H, q = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), np.array([[0.0, 0.0], [1.0, 0.5]])
    slope = jax.jit(jax.value_and_grad(lambda p: hf.shoot(H, q, p, **options).q[-1].sum()))
    assert "callback" not in slope.lower(q).as_text()
