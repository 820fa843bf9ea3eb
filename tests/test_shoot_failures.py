"""Bad input, and flows that fail."""

import re

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hamflow as hf

H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
Q, P = [[0, 0], [1, 0]], [[1, 0], [0, 1]]
EXPLODING = hf.Hamiltonian(lambda q, p: p * q**2)  # q = 1/(1 − t) from q = 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"p0": [[1, 0]]}, r"\(2, 2\) and p0 has \(1, 2\)"),
        ({"q0": [[0, 0], [np.nan, 0]]}, "q0 holds NaN or infinite values.*row 1"),
        ({"p0": [[np.inf, 0], [0, 0]]}, "p0 holds NaN or infinite"),
        ({"q0": [], "p0": []}, "no points"),
        ({"q0": np.zeros((0, 2)), "p0": np.zeros((0, 2))}, "no points"),
        ({"q0": [0, 1], "p0": [0, 1]}, r"reshape\(-1, 1\)"),
        ({"q0": [Q], "p0": [P]}, "vmap"),
        ({"q0": [[0, 0], [1]]}, "rectangular"),
        ({"q0": np.array(Q) * 1j}, "real numbers"),
        ({"carry": [[0, 0, 0]]}, "carry has 3 coordinates"),
        ({"H": hf.kernels.Linear()}, "KernelHamiltonian"),
        ({"H": hf.Hamiltonian(lambda q, p: q * p)}, "one number"),
        ({"H": EXPLODING, "carry": Q}, "carry needs a KernelHamiltonian"),
        ({"t1": np.inf}, "t1 must be finite"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"steps": 2, "rtol": 1e-3}, "one or the other"),
        ({"rtol": -1}, "rtol must be"),
        ({"rtol": 1e-20}, "more than float64 holds"),
        ({"save": "all"}, "'steps', 'end', a count or an array"),
        ({"save": [0.5, 0.2]}, "in order"),
        ({"save": [1.5]}, "beyond"),
        ({"save": [np.nan]}, "in order"),
        ({"solver": "rk45"}, "known solvers are .*tsit5.*gauss4"),
        ({"solver": "leapfrog"}, "number with steps"),
        ({"solver": "rk4"}, "number with steps"),
        ({"solver": diffrax.SemiImplicitEuler(), "steps": 2}, "symplectic-euler"),
        ({"adjoint": "backward"}, "Unknown adjoint"),
        ({"adjoint": "reversible", "steps": 2}, "symmetric"),
        ({"adjoint": "reversible", "steps": 2, "solver": "tao"}, "symmetric"),
        ({"adjoint": "continuous", "steps": 2, "solver": "leapfrog"}, "reversible"),
    ],
)
def test_bad_input_is_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        hf.shoot(**{"H": H, "q0": Q, "p0": P, **changes})


def test_a_negative_nugget_is_refused():
    with pytest.raises(ValueError, match="nugget must be finite and zero or more"):
        hf.KernelHamiltonian(H.kernel, nugget=-0.1)


def test_bad_input_is_refused_under_grad_too():
    with pytest.raises(ValueError, match="p0 holds NaN"):
        jax.grad(lambda p: hf.shoot(H, Q, p).q.sum())(jnp.full((2, 2), jnp.nan))


def test_integers_and_lists_are_accepted_and_follow_the_floating_input():
    floats = hf.shoot(H, np.array(Q, float), np.array(P, float), steps=2)
    np.testing.assert_array_equal(hf.shoot(H, np.array(Q), P, steps=2).q, floats.q)
    assert hf.shoot(H, np.array(Q, "float32"), P, steps=2).q.dtype == "float32"


def test_float64_without_x64_gets_a_warning_under_jit():
    with jax.enable_x64(False), pytest.warns(hf.HamflowWarning, match="jax_enable_x64"):
        single = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        assert jax.jit(lambda: hf.shoot(single, np.array(Q, float), P, steps=2).q)().dtype == "f4"


@pytest.mark.filterwarnings("ignore:H drifts")
def test_relu_gets_a_warning():
    with pytest.warns(hf.HamflowWarning, match="softplus"):
        hf.shoot(hf.KernelHamiltonian(2 * hf.kernels.Activation(jax.nn.relu)), Q, P, steps=1)


FAILING = [
    {},
    {"steps": 200},
    {"steps": 200, "save": "end"},
    {"steps": 200, "save": "end", "adjoint": "continuous"},
]


@pytest.mark.parametrize("options", FAILING, ids=str)
def test_a_blow_up_raises_with_the_time_reached(options):
    with pytest.raises(hf.SolveError, match=r"blew up.*smaller momenta") as caught:
        hf.shoot(EXPLODING, 1.0, 1.0, t1=2, **options)
    assert float(re.search(r"t = (\S+) of 2", str(caught.value))[1]) == pytest.approx(1, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("options", FAILING[:2], ids=str)
def test_under_jit_a_failure_is_nan_and_spares_the_rest_of_a_batch(options):
    def end(q):
        path = hf.shoot(EXPLODING, q, 1.0, t1=2, **options)
        return path.q[-1], path

    (value, path), slope = jax.jit(jax.vmap(jax.value_and_grad(end, has_aux=True)))(
        jnp.array([1, 0.25])
    )
    assert path.ok.tolist() == [False, True]
    assert np.isnan(value[0]) and np.isnan(slope[0])
    assert (value[1], slope[1]) == pytest.approx((0.5, 4))
    early = np.array(path.t[0] < 0.7)
    np.testing.assert_allclose(path.q[0, early], 1 / (1 - path.t[0, early]), rtol=1e-5)


def test_a_failure_raises_under_grad_and_not_with_throw_false():
    with pytest.raises(hf.SolveError):
        jax.grad(lambda q: hf.shoot(EXPLODING, q, 1.0, t1=2, steps=200).q[-1])(1.0)
    assert not hf.shoot(EXPLODING, 1.0, 1.0, t1=2, steps=200, throw=False).ok


@pytest.mark.slow
def test_running_out_of_steps():
    with pytest.raises(hf.SolveError, match=r"used up its 3 steps at t = \d.*max_steps"):
        hf.shoot(H, Q, P, t1=50, max_steps=3)


def test_colliding_peakons_stop_at_their_collision():
    peakons = hf.KernelHamiltonian(hf.kernels.Matern(1.0, smoothness=0.5))
    speed = np.sqrt(1 - np.exp(-2))
    with pytest.raises(hf.SolveError) as caught:
        hf.shoot(peakons, [[-1], [1]], [[1], [-1]], t1=5)
    reached = float(re.search(r"t = (\S+) of", str(caught.value))[1])
    assert reached == pytest.approx(np.arccosh(np.e) / speed, abs=1e-3)


def test_an_implicit_step_that_diverges_asks_for_more_steps():
    H, plain = hf.Hamiltonian(lambda q, p: q**2 + p**2), hf.solvers.GaussLegendre(newton=False)
    with pytest.raises(hf.SolveError, match=r"did not converge at t = 0 of 30\. Take more steps"):
        hf.shoot(H, 1, 0, t1=30, steps=2, solver=plain)


@pytest.mark.slow
def test_steps_that_only_newtons_method_can_take_are_warned_of_unless_it_was_asked_for():
    H, asked = hf.Hamiltonian(lambda q, p: q**2 + p**2), hf.solvers.GaussLegendre(newton=True)
    with pytest.warns(hf.HamflowWarning, match="stiff: .* rate of about 2, .*newton=True"):
        warned = hf.shoot(H, 1, 0, t1=30, steps=2, solver="gauss4")
    assert warned.q[-1] == hf.shoot(H, 1, 0, t1=30, steps=2, solver=asked).q[-1]


def test_a_kernel_with_a_corner_is_named_as_a_cause():
    class Laplace(hf.kernels.AbstractKernel):
        def evaluate(self, x, y):
            return jnp.exp(-jnp.linalg.norm(x - y))

    with pytest.raises(hf.SolveError, match="square root"):
        hf.shoot(hf.KernelHamiltonian(Laplace()), Q, P, steps=1)


def test_invalid_traced_input_gives_ok_false():
    def ok(width, p):
        return hf.shoot(hf.KernelHamiltonian(hf.kernels.Gaussian(width)), Q, p, steps=1).ok

    p = jnp.array(P, float)
    assert [jax.jit(ok)(*x) for x in [(1.0, p), (-1.0, p), (1.0, p * jnp.nan)]] == [1, 0, 0]
