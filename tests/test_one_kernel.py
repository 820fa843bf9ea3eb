"""Small runs are compiled as one kernel, and give what they would give without that."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._integration._lowering import _cores, _kernel_form, _whole
from hamflow._integration._lowering._lanes import with_members_last

slow = pytest.mark.slow
HENON = hf.problems.henon_heiles()


def kernels_in(function, *inputs):
    """Those in the program, and those that it has the host start."""
    text = jax.jit(function).lower(*inputs).as_text()
    return text.count("xla_cpu_small_call") + text.count("xla_buffer_python_cpu_callback")


def both_ways(make, *inputs):
    """The result, once it is known to be the same without any kernel; and whether it had one."""
    count, found = kernels_in(make(), *inputs), jax.jit(make())(*inputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_whole, "_MOST_DEVICES", 0)
        assert kernels_in(make(), *inputs) == 0
        expected = jax.jit(make())(*inputs)
    assert np.isfinite(found).all()
    assert_allclose(found, expected, atol=1000 * np.finfo(found.dtype).eps, rtol=0)
    return count > 0


def shooter(potential, **options):
    """Each function that it makes has a new H, and so is compiled anew."""

    def make():
        H = hf.Hamiltonian(lambda q, p: jnp.sum(p * p) / 2 + potential(q))
        return lambda q: hf.shoot(H, q, 0 * q, t1=0.1, **{"steps": 3} | options).q

    return make


def every_function(q):
    special = {
        **dict.fromkeys(["add", "add_any"], lambda x: x + x),
        **{
            name: lambda x, name=name: getattr(lax, name)(x, x * x + 1)
            for name in ["atan2", "div", "max", "min", "mul", "pow", "rem", "sub"]
        },
        "acosh": lambda x: lax.acosh(2 + x),
        "clamp": lambda x: jnp.clip(x, 0, 1) + lax.clamp(0 * x, x, 2 * x),
        "integer_pow": lambda x: x**3,
    }
    names = sorted(_kernel_form.MATHEMATICS)
    total = sum((special.get(name) or getattr(lax, name))(q) for name in names)
    return jnp.sum(q * total) / 10 + jnp.max(q) * jnp.min(q) + jnp.prod(q) + jnp.cumsum(q)[1]


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_function_that_is_vouched_for_compiles(dtype):
    assert both_ways(shooter(every_function), np.array([0.3, 0.4, 0.6], dtype))


WEIGHTS = np.random.default_rng(0).normal(size=(2, 3, 3))


@slow
@pytest.mark.parametrize(
    ("potential", "size", "is_one"),
    [
        (lambda q: q @ jnp.tanh(WEIGHTS[0] @ q + 1) + jnp.linalg.norm(q), 3, True),
        (lambda q: jnp.einsum("bij,bjk,i,k->", WEIGHTS, WEIGHTS * q[None, None], q, q), 3, True),
        (lambda q: jnp.sum(jnp.cos(q[:, None] - q[None])), 45, True),
        (lambda q: jnp.sum(jnp.cos(q[:, None] - q[None])), 46, False),
        (lambda q: jnp.sum(q[np.array([0, 2, 0])] ** 3), 3, False),
        (lambda q: jnp.sort(q)[0] ** 2, 3, False),
        (lambda q: jnp.linalg.slogdet(jnp.diag(q) + 5 * np.eye(3))[1], 3, False),
        (lambda q: jnp.sum(jnp.abs(jnp.fft.fft(q + 1))), 3, False),
    ],
    ids=["layer", "einsum", "pairs", "more pairs", "indices", "sort", "lapack", "fft"],
)
def test_any_potential_runs_whether_or_not_it_can_be_one_kernel(potential, size, is_one):
    assert both_ways(shooter(potential), np.linspace(0.1, 0.5, size)) == is_one


@slow
def test_an_input_that_is_simplified_away_does_no_harm():
    def make():
        def end(q, unused):
            H = hf.Hamiltonian(lambda q, p: p**2 / 2 + q * (1 + 0 * unused))
            return hf.shoot(H, q, 0.0, save="end", event=hf.Event(lambda q, p, t: q)).q

        return end

    assert both_ways(make, 0.1, 3)


@slow
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((300,), {"steps": None, "save": "end"}),
        (
            (40,),
            {"steps": None, "solver": "tsit5", "event": hf.Event(lambda q, p, t: q[0], most=2)},
        ),
        ((9,), {"solver": "gauss10"}),
        ((1,), {}),
        ((3, 25), {}),
    ],
    ids=str,
)
def test_batches_keep_their_order(shape, options):
    def make():
        function = shooter(lambda q: jnp.sum(q**4), **options)()
        for _ in shape:
            function = jax.vmap(function)
        return function

    starts = np.random.default_rng(0).normal(size=(*shape, 2))
    assert both_ways(make, starts)


def spring_end(stiffness, q):
    H = hf.Hamiltonian(lambda q, p: (p**2 + stiffness * q**2) / 2)
    return hf.shoot(H, q, 0 * q, steps=50, save="end").q[-1]


@slow
def test_a_grid_of_members_may_vary_one_input_along_each_axis():
    stiffness, q = np.linspace(1, 2, 7), np.linspace(-1, 1, 11)
    found = jax.vmap(jax.vmap(spring_end, (None, 0)), (0, None))(stiffness, q)
    assert_allclose(found, np.outer(np.cos(stiffness**0.5), q), atol=1e-8)


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_several_large_batches_share_the_cores_from_several_threads(dtype, monkeypatch):
    for module in (_cores, _whole):
        monkeypatch.setattr(module, "usable_cores", lambda: 3)
    q, ends = np.linspace(-1, 1, 20_001, dtype=dtype), jax.vmap(spring_end, (None, 0))
    three = jax.jit(lambda q: [ends(stiffness, q) for stiffness in (1, 4, 9)])

    def run(_):
        with jax.enable_x64(dtype == "float64"):
            assert "xla_buffer_python_cpu_callback" in three.lower(q).as_text()
            return np.asarray(three(q))

    run(0)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(run, range(8)):
            assert found.dtype == dtype
            assert_allclose(found, np.outer(np.cos([1, 2, 3]), q), atol=2e-6)


@slow
def test_a_large_batch_can_be_exported():
    q = np.linspace(-1, 1, 100)
    program = jax.export.export(jax.jit(jax.vmap(lambda q: spring_end(1.0, q))))(q)
    assert_allclose(program.call(q), np.cos(1) * q, atol=1e-8)


def test_reversing_the_axes_changes_no_result():
    def function(x, k):
        cut = lax.dynamic_slice(x, (k, 0, k), (1, 3, 2))
        x = lax.dynamic_update_slice(x, cut**2, (0, 0, k))
        x = jnp.concatenate([x[:, ::-1, :1], jnp.pad(x[..., 1::2], ((0, 0), (0, 0), (1, 0)))], 2)
        total, rows = lax.scan(lambda a, b: (a * b, a + b[:1]), x[0], x.transpose(2, 1, 0)[..., :1])
        total = lax.while_loop(lambda y: y.max() < 9, lambda y: 1 + jnp.abs(y), total)
        either = lax.cond(k > 0, jnp.sin, jnp.cos, rows.sum((0, 1))[None] * WEIGHTS[0, 0, :, None])
        return [total.reshape(2, 6), either, jnp.argmax(rows, 1), x.max(1), x[1] @ rows[0].T]

    inputs = np.random.default_rng(0).normal(size=(2, 3, 4)), 1
    form = _kernel_form.kernel_form(jax.make_jaxpr(function)(*inputs))
    found = jax.jit(with_members_last(form))(*inputs)
    for x, expected in zip(found, jax.jit(function)(*inputs), strict=True):
        assert_allclose(x, expected, strict=True)


@slow
def test_members_that_escape_leave_the_others_as_they_were():
    def end(speed):
        path = hf.shoot(HENON.H, jnp.zeros(2), jnp.r_[0, speed], t1=30, save="end")
        return path.ok, path.q[-1]

    ok, q = jax.vmap(end)(np.tile([0.3, 1.0], 20))
    assert list(ok) == [True, False] * 20 and np.isnan(q[1::2]).all()
    assert_allclose(q[::2], np.tile(end(0.3)[1], (20, 1)), atol=1e-9)


@slow
def test_a_batch_has_gradients_inside_and_outside():
    def end(q):
        return shooter(lambda q: q @ q / 2)()(q)[-1, 0]

    starts, expected = jnp.ones((9, 2)), [[np.cos(0.1), 0]] * 9
    assert_allclose(jax.vmap(jax.grad(end))(starts), expected, atol=1e-8)
    assert_allclose(jax.grad(lambda q: jax.vmap(end)(q).sum())(starts), expected, atol=1e-8)


@slow
@pytest.mark.parametrize("steps", [None, 40])
def test_a_shot_of_constants_inside_a_gradient_and_its_hessian(steps):
    H = hf.Hamiltonian(lambda q, p: (p**2 + q**2) / 2)

    def end(q):
        return hf.shoot(H, q, 0.0, steps=steps, save="end").q[-1]

    assert_allclose(jax.jit(jax.hessian(lambda q: end(1.0) * end(q) ** 2))(2.0), 2 * np.cos(1) ** 3)
