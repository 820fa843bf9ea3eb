"""Generated machine code computes each operation as XLA or NumPy does, at any size."""

import ctypes
import mmap
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from hamflow._integration._lowering import _emit, _functions, _graph, _machine, as_one_call

pytestmark = pytest.mark.skipif(not _machine.is_available(), reason="needs the native code")
RNG = np.random.default_rng(1)
SPECIAL = [0.0, 1.0, -1.0, 0.5, np.inf, -np.inf, np.nan, 1e-30, -1e30, 3e38, 88.0, -200.0, 2e3]


def generated(function):
    """The function as machine code. It fails if XLA has had to compile the function instead."""

    def call(*inputs):
        lowered = jax.jit(lambda *x: as_one_call(lambda: function(*x), is_small=True)).lower(
            *inputs
        )
        assert "hamflow_program" in lowered.as_text()
        return lowered.compile()(*inputs)

    return call


def assert_like_xla(function, *inputs):
    found, expected = generated(function)(*inputs), jax.jit(function)(*inputs)
    for k, (x, y) in enumerate(zip(found, expected, strict=True)):
        if y.dtype.kind != "f":
            assert_array_equal(x, y, strict=True, err_msg=f"result {k}")
            continue
        tolerance = 200 * np.finfo(y.dtype).eps
        assert_allclose(x, y, rtol=tolerance, atol=tolerance, strict=True, err_msg=f"result {k}")


@pytest.fixture(params=[256, 1], ids=["registers", "memory"])
def row_limit(request, monkeypatch):
    monkeypatch.setattr(_emit, "_ROW_LIMITS", (request.param,))


@pytest.mark.parametrize(
    ("function", "exact", "low", "high"),
    [
        (jnp.sin, np.sin, -1e3, 1e3),
        (jnp.cos, np.cos, -1e11, 1e11),
        (jnp.exp, np.exp, -700, 709.7),
        (jnp.expm1, np.expm1, -2, 2),
        (jnp.tanh, np.tanh, -25, 25),
        (lax.logistic, scipy.special.expit, -40, 40),
        (jnp.log, np.log, 0, 1e300),
        (jnp.log, np.log, 0.5, 2),
        (jnp.log1p, np.log1p, -1, 3),
        (lax.rsqrt, lambda x: 1 / np.sqrt(x), 0, 1e10),
    ],
)
def test_vector_functions_are_within_a_few_units_of_the_last_place(function, exact, low, high):
    x = RNG.uniform(low, high, (8, 2000)) * 10.0 ** -RNG.choice([0, 0, 0, 1, 3, 12], (8, 2000))
    truth = exact(x.astype(np.longdouble))
    assert (
        np.max(
            np.abs(np.asarray(generated(function)(x)) - truth)
            / np.spacing(np.abs(truth).astype(float))
        )
        < 4
    )


def test_huge_angles_are_reduced_exactly():
    x = np.r_[1.0, 2.0**40 + 3, -1e22, 1e200, 5e15, 0.1, np.finfo(float).max, 7]
    assert_allclose(
        generated(lambda x: [jnp.sin(x), jnp.cos(x)])(x), [np.sin(x), np.cos(x)], atol=1e-15
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(13,), (13, 8)])
def test_every_elementwise_function_treats_nan_and_infinity_as_xla_does(dtype, shape):
    binary = "add sub mul div rem max min pow atan2 eq ne lt le gt ge".split()  # noqa: SIM905
    others = "add_any and or xor not clamp integer_pow select_n"
    others += " bitcast_convert_type convert_element_type"
    unary = sorted(set(_functions.ELEMENTWISE) - {*binary, *others.split()})

    def function(x, y):
        found = [getattr(lax, name)(x) for name in unary] + [getattr(lax, n)(x, y) for n in binary]
        found += [x**3, x**-2, x**0, x**-1.5, x**0.5, x**2.0, 0 * x, x - x, jnp.round(x)]
        found += [
            y / jnp.sqrt(x),
            jnp.sqrt(x) ** -3,
            lax.clamp(y, x, y + 1),
            (x - y) ** 2,
            (y - x) ** 2,
        ]
        return [
            *found,
            x.astype("i4"),
            x.astype("u1"),
            x.astype("f4"),
            ~(x > y) ^ (x > 0) | (y > 0),
        ]

    x = np.resize(SPECIAL, shape).astype(dtype)
    assert_like_xla(function, x, RNG.permutation(x.ravel()).reshape(shape))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_table_is_searched_as_in_xla(dtype):
    x = np.array([*SPECIAL, -0.0, -0.5, 0.7], dtype)

    def function(x, table):
        places = [jnp.searchsorted(table, x, side) for side in ("left", "right")]
        return [*places, jnp.interp(x, table[4:9], table[4:9] ** 2)]

    assert_like_xla(function, x, np.sort(x))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32"])
def test_integers_wrap_and_never_trap(dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 7, limits.min, limits.max, -1]).astype(dtype)

    def function(a, b):
        found = [a + b, a - b, a * b, lax.div(a, b), lax.rem(a, b), a // 3, a % 3, jnp.abs(a), -a]
        return [
            *found,
            a < b,
            jnp.maximum(a, b),
            a.astype("f4"),
            a.astype("i2"),
            a.astype("i8"),
            ~a,
        ]

    assert_like_xla(function, *np.meshgrid(values, values))


def moves(x, k):
    """Everything that rearranges or sums entries, on an array of three axes."""
    a, b, c = x.shape
    cut = lax.dynamic_slice(x, (k[0], k[1], k[2]), (1, b, min(c, 2)))
    padded = lax.pad(x, 7.0, [(1, 0, 0), (-1, 2, 1), (0, 1, 0)])
    rows = np.array([0, b - 1, 0])
    return [
        *(cut, lax.dynamic_update_slice(x, cut**2, (k[2], k[0], k[1])), padded, x.T.reshape(-1)),
        *(x[::-1, ::2], x.reshape(a * b, c), jnp.roll(x, 1, 2), jnp.tile(x[0], (2, 3))),
        *(jnp.stack([x, -x], 1), *jnp.split(x, [1], 1), jnp.unstack(x, axis=2)[-1]),
        *(x[:, rows], x.at[:, rows].add(x[:, :1]), x[k], x.at[k[0]].set(3.0), x.at[k].add(1.0)),
        x.at[:, k].get(mode="fill", fill_value=-5.0),
        x.at[k[0], :, k[1]].set(x[0, :, 0], mode="clip"),
        jnp.take_along_axis(x, jnp.argmax(x, 1, keepdims=True), 1),
        *(
            x.sum(),
            x.sum(1),
            x.max((0, 2)),
            jnp.cos(x).prod(0),
            (x > 1).any(2),
            (x > -2).all((0, 1)),
        ),
        *(
            jnp.cumsum(x, 1),
            lax.cummax(x, 2, reverse=True),
            jnp.argmin(x, 2),
            jnp.arange(c) * x[0, 0],
        ),
        *(x[0] @ x[-1].T, jnp.einsum("abc,adc->bad", x, x), jnp.einsum("abc,abc->b", x, x)),
    ]


def loops(x, k):
    """Loops and branches whose states swap, alias and overwrite each other."""

    def body(state):
        n, a, b, table = state
        before = table[0] + a.sum()
        return n + 1, jnp.roll(b, 1, 0) / 2, a, table.at[n % len(table)].set(before)

    _, a, b, table = lax.while_loop(lambda state: state[0] < 3, body, (0, x, 2 * x, x))
    total, rows = lax.scan(lambda a, b: (a / 2 + b, a[:1] * b), x[0], x, reverse=True)
    none = lax.scan(lambda a, b: (a + b, a), x[0], x[:0])
    either = lax.switch(k[0], [jnp.sin, lambda x: x.at[k[1]].set(0.0), lambda _: x], x)
    uneven = jax.vmap(lambda y: lax.while_loop(lambda y: y.max() < 4, lambda y: 1 + jnp.abs(y), y))(
        x
    )
    return [a, b, table, x + 1, total, rows, *none, either, uneven]


INDICES = st.sampled_from([0, 1, 2, -1, 7, -40, 2**31 - 1, -(2**31)])


@pytest.mark.parametrize("function", [moves, loops])
@pytest.mark.parametrize("shape", [(2, 3, 4), (8, 2, 3), (3, 8, 8), (2, 2, 19)], ids=str)
def test_arrays_are_moved_and_summed_as_xla_does_at_any_index(function, shape, row_limit):
    x = RNG.normal(size=shape)
    ours = jax.jit(lambda *x: as_one_call(lambda: function(*x), is_small=True))
    theirs = jax.jit(function)
    assert "hamflow_program" in ours.lower(x, np.zeros(3, "i4")).as_text()

    @settings(max_examples=25)
    @given(st.lists(INDICES, min_size=3, max_size=3))
    def check(k):
        pairs = zip(ours(x, np.array(k, "i4")), theirs(x, np.array(k, "i4")), strict=True)
        for n, (found, expected) in enumerate(pairs):
            assert_allclose(found, expected, atol=1e-12, strict=True, err_msg=f"result {n}")

    check()


@pytest.mark.slow
@pytest.mark.parametrize("function", [moves, loops])
@pytest.mark.parametrize("members", [3, 11, 70])
def test_each_member_of_a_batch_may_have_indices_of_its_own(function, members, row_limit):
    x, k = RNG.normal(size=(members, 2, 2, 2)), RNG.integers(-4, 4, (members, 3), "i4")
    ours = jax.vmap(lambda *x: as_one_call(lambda: function(*x), is_small=True))(x, k)
    for n, (found, expected) in enumerate(
        zip(ours, lax.map(lambda x: function(*x), (x, k)), strict=True)
    ):
        assert_allclose(found, expected, atol=1e-12, strict=True, err_msg=f"result {n}")


def fenced(size, at_start):
    """Return memory of this size that touches a page at which any access ends the process."""
    page = mmap.PAGESIZE
    pages = size // page + 3
    memory = mmap.mmap(-1, pages * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for fence in start, start + (pages - 1) * page:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), page, 0) == 0
    offset = page if at_start else (pages - 1) * page - size
    return np.frombuffer(memory, "u1", size, offset)


@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")
@pytest.mark.parametrize("function", [moves, loops])
def test_no_index_leads_the_code_outside_its_memory(function, row_limit):
    x = RNG.normal(size=(3, 2, 19))
    graph = _graph.graph_of(jax.make_jaxpr(function)(x, np.zeros(3, "i8")))
    text, scratch_bytes, array_bytes = _emit.emit(graph, 8, has_avx512=False)
    engine = _machine._compiled(text)
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(
        engine.get_function_address("run")
    )
    for at_start in False, True:
        *arrays, scratch = (fenced(size, at_start) for size in [*array_bytes, scratch_bytes])
        addresses = np.array([each.ctypes.data for each in arrays])
        for k in RNG.choice([0, 2, 3, 19, -1, -20, 2**40, -(2**63), 2**63 - 1], (50, 3)):
            arrays[0][:], arrays[1][:] = x.ravel().view("u1"), k.view("u1")
            run(addresses.ctypes.data, scratch.ctypes.data)
        assert_allclose(arrays[2].view(float), jax.jit(function)(x, k)[0].ravel())


def test_a_sum_over_all_ordered_pairs_takes_each_root_once():
    def roots(q):
        return [jnp.sum(jnp.sqrt(1 + jnp.sum((q[:, None] - q[None]) ** 2, axis=-1)))]

    text = _emit.emit(_graph.graph_of(jax.make_jaxpr(roots)(np.ones((5, 3)))), 8, False).text
    assert text.count("call double @llvm.sqrt") == 5 * 6 // 2
