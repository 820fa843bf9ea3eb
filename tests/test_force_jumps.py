"""Derivatives of default shots through jumps in the force, against closed forms and differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hamflow as hf


def bounced(q0, p0, slope, t):
    """The closed form of q(t) for H = p²/2 + slope·|q|, between the first two passes through 0."""
    speed = jnp.sqrt(p0**2 + 2 * slope * q0)
    since = t - (p0 + speed) / slope
    return -speed * since + slope * since**2 / 2


def end_of(potential, q0, p0, t1, **options):
    H = hf.Hamiltonian(lambda q, p: jnp.sum(p**2) / 2 + jnp.sum(potential(q)))
    return hf.shoot(H, q0, p0, t1=t1, save="end", **options).q[-1]


def differences(function, x, h=1e-5):
    function = jax.jit(function)
    columns = [(function(x + h * e) - function(x - h * e)) / (2 * h) for e in np.eye(len(x))]
    return np.stack(columns, -1)


def in_a_well(x, shape=jnp.abs, **options):
    return end_of(lambda q: x[2] * shape(q), x[0], x[1], x[3], **options)


START = np.array([1.0, 0.3, 1.2, 2.5])
EXACT = jax.grad(lambda x: bounced(*x))

SPELLINGS = {
    "where": lambda q: jnp.where(q > 0, q, -q),
    "maximum": lambda q: jnp.maximum(q, -q),
    "minimum": lambda q: q - 2 * jnp.minimum(0, q),
    "max": lambda q: jnp.max(jnp.stack([q, -q, q / 2 - 1])),
    "argmin": lambda q: jnp.stack([q, -q])[jnp.argmin(jnp.stack([-q, q]))],
    "sign": lambda q: q * jnp.sign(q),
    "heaviside": lambda q: q * (2 * jnp.heaviside(q, 0.5) - 1),
    "relu": lambda q: jax.nn.relu(q) + jax.nn.relu(-q),
    "clamp": lambda q: 2 * lax.clamp(0.0, q, 9.0) - q,
    "twice": lambda q: jnp.abs(q) * jnp.sign(q) ** 2 + jnp.where(q < 0, -q, q) - jnp.abs(q),
    "floor": lambda q: q * (2 * jnp.floor(q / 10) + 1),
    "round": lambda q: 5 - jnp.abs(q + 5 - 10 * jnp.round(q / 10 + 0.5)),
    "integer": lambda q: q * jnp.array([-1.0, 1.0])[(q / 10 + 1).astype(int)],
    "remainder": lambda q: 5 - jnp.abs(q % 10 - 5),
    "angle": lambda q: 5 - 5 / np.pi * jnp.abs(jnp.angle(-jnp.exp(0.2j * np.pi * q))),
    "table": lambda q: jnp.interp(q, jnp.array([-9.0, -4, 0, 5, 9]), jnp.array([9.0, 4, 0, 5, 9])),
    "cond": lambda q: lax.cond(q > -5, jnp.abs, lambda q: jnp.maximum(-q, 0), q),
    "map": lambda q: lax.map(jnp.abs, jnp.stack([q, q])) / 2,
}


def test_the_gradient_through_a_kink_is_the_closed_forms():
    np.testing.assert_allclose(jax.grad(in_a_well)(START), EXACT(START), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_way_to_write_a_kink_gives_one_gradient(name):
    found = jax.jvp(lambda x: in_a_well(x, SPELLINGS[name]), (START,), (START[::-1],))
    np.testing.assert_allclose(found, [bounced(*START), EXACT(START) @ START[::-1]], rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype, options, tol",
    [
        (np.float64, {}, 1e-10),
        (np.float32, {}, 1e-4),
        (np.float64, {"solver": "dopri8"}, 1e-5),
        (np.float64, {"event": hf.Event(lambda q, p, t: q)}, 1e-10),
    ],
)
def test_a_batch_has_the_gradients_of_its_members(dtype, options, tol):
    starts = START * np.random.default_rng(0).uniform(0.9, 1.1, (9, 4))
    total = jax.jit(jax.grad(lambda x: jax.vmap(lambda x: in_a_well(x, **options))(x).sum()))
    np.testing.assert_allclose(total(starts.astype(dtype)), jax.vmap(EXACT)(starts), atol=tol)


@pytest.mark.slow
def test_crossings_at_one_instant_are_kept_apart():
    found = jax.jacrev(lambda q0: end_of(jnp.abs, q0, jnp.zeros(3), 2.5))(jnp.ones(3))
    np.testing.assert_allclose(found, jax.grad(bounced)(1.0, 0, 1, 2.5) * np.eye(3), atol=1e-10)


@pytest.mark.slow
def test_more_crossings_at_one_instant_than_can_be_examined_give_nan():
    found = jax.grad(lambda q0: end_of(jnp.abs, q0, jnp.zeros(65), 2.5).sum())(jnp.ones(65))
    assert np.isnan(found).all()


@pytest.mark.slow
def test_a_pulse_has_derivatives_in_its_own_times_and_in_the_shots():
    def shot(x):
        def energy(q, p, t):
            return (p**2 + q**2) / 2 - q * ((t > x[0]) & (t < x[1]))

        H = hf.Hamiltonian(energy, time_dependent=True)
        return hf.shoot(H, 1.0, 0.0, t0=x[2], t1=x[3], throw=False).q[-1]

    def exact(x):
        return jnp.cos(x[3] - x[2]) + jnp.cos(x[3] - x[1]) - jnp.cos(x[3] - x[0])

    x = np.array([1.0, 2.3, 0.2, 4.0])
    np.testing.assert_allclose(jax.grad(shot)(x), jax.grad(exact)(x), rtol=1e-9)


@pytest.mark.slow
def test_atoms_with_a_cutoff_agree_with_differences():
    """The distance from each atom to itself has no derivative, and must not spoil the others."""

    def shot(x):
        def potential(q):
            gaps = q[:, None] - q[None]
            squares = jnp.sum(gaps**2, -1) + jnp.eye(3)
            is_near = (jnp.linalg.norm(gaps, axis=-1) < x[6]) & ~jnp.eye(3, dtype=bool)
            return jnp.where(is_near, 2 * (squares**-6 - squares**-3 - x[6] ** -12 + x[6] ** -6), 0)

        return end_of(potential, x[:6].reshape(3, 2), -0.3 * x[:6].reshape(3, 2), 2.0).ravel()

    x = np.array([-1.0, 0.1, 1.1, 0.0, 0.2, 1.6, 1.5])
    np.testing.assert_allclose(jax.jacrev(shot)(x), differences(shot, x, 1e-6), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("start", [[1.0, 0.2, -0.3, 0.9], [0.3, 0.1 + 0.2, 0.7, 0.7]])
def test_switches_inside_a_smooth_function_change_nothing(start):
    """The second motion runs along the diagonal, where round-off alone changes the choices."""

    def hidden(q):
        low, high = jnp.where(q[0] < q[1], q, q[::-1])
        return (low**2 + high**2) ** 2 + jax.nn.logsumexp(q)

    def plain(q):
        return (q @ q) ** 2 + jnp.log(jnp.sum(jnp.exp(q)))

    found, expected = (
        jax.jacrev(lambda x, V=V: end_of(V, x[:2], x[2:], 5.5))(np.array(start))
        for V in (hidden, plain)
    )
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.slow
def test_second_derivatives_are_right_at_an_elastic_wall_and_nan_at_a_jump():
    def shot(x):
        return end_of(lambda q: x[2] * jnp.maximum(q, 0) ** 2 / 2, x[0], x[1], 1.5)

    def exact(x):
        frequency = jnp.sqrt(x[2])
        return x[1] / frequency * jnp.sin(frequency * (1.5 + x[0] / x[1]))

    x = np.array([-1.0, 1.3, 2.0])
    np.testing.assert_allclose(jax.hessian(shot)(x), jax.hessian(exact)(x), atol=1e-4)
    assert np.isnan(jax.hessian(in_a_well)(START)).all()


@pytest.mark.slow
def test_a_contact_whose_formula_ends_at_the_switch_agrees_with_differences():
    def shot(x):
        return end_of(lambda q: jnp.maximum(q, 0) ** 2.5, x[0], x[1], 4.0)

    x = np.array([-1.0, 1.3])
    np.testing.assert_allclose(jax.grad(shot)(x), differences(shot, x), rtol=1e-6)


@jax.custom_jvp
def sine_on_the_host(x):
    return jax.pure_callback(np.sin, x, jnp.where(x > -50, x, 0), vmap_method="expand_dims")


sine_on_the_host.defjvps(lambda change, _, x: jnp.cos(x) * change)
KEY = jax.random.key(0)
BESIDE_A_KINK = {
    "a random constant": lambda q: q @ jax.random.normal(KEY, (2,)) / 9,
    "a solve": lambda q: q @ jnp.linalg.solve(jnp.eye(2) * (9 + q @ q), q),
    "a callback": lambda q: jnp.sum(sine_on_the_host(q)) / 9,
    "a sort": lambda q: jnp.sum(jnp.sort(q) ** 2),
    "an empty array": lambda q: jnp.sum(jnp.abs(q[:0])) + jnp.max(q[:0], initial=0),
    "one candidate": lambda q: jnp.max(q[:1]) ** 2,
    "softplus": lambda q: jnp.sum(jax.nn.softplus(q)) / 9,
    "powers": lambda q: (2 + q[0] ** 2) ** jnp.asarray(2) / 50 + 1.1 ** q[1] + jnp.sinc(q[1]) / 9,
    "a loop": lambda q: lax.fori_loop(0, 3, lambda k, x: jnp.sin(x) + jnp.abs(x) / 9, q[0]),
    "a kernel": lambda q: hf.kernels.Matern(1.0).evaluate(q, q * 0 + 3).sum(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BESIDE_A_KINK)
def test_other_code_beside_a_kink_keeps_its_derivatives(name):
    def shot(x):
        H = hf.Hamiltonian(
            lambda q, p: p["x"] @ p["x"] / 2 + jnp.abs(q["x"][0]) + BESIDE_A_KINK[name](q["x"])
        )
        return hf.shoot(H, {"x": x}, {"x": -x}, t1=1.5, save="end").q["x"][-1].sum()

    x = np.array([0.6, -0.4])
    np.testing.assert_allclose(jax.grad(shot)(x), differences(shot, x), rtol=1e-6)
