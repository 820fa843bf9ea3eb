"""Run the shares of a batch on all the cores.

XLA runs a kernel on one core, and the kernels of one program one after another. So the kernel for a
share becomes a program of its own, which the host starts from a thread for each core.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import SingleDeviceSharding
from jaxlib.xla_client import make_cpu_client

from ..._base.resources import usable_cores

_Function = Callable[..., list[Array]]


class _Job(NamedTuple):
    share: _Function
    are_split: tuple[bool, ...]


def on_all_cores(share: _Function, are_split: Sequence[bool], *inputs: Array) -> list[Array]:
    """Map `share` over the first axis of the inputs that `are_split`, in a thread per core."""
    return _on_all_cores.bind(*inputs, job=_Job(share, tuple(are_split)))


def in_turn(share: _Function, are_split: Sequence[bool], *inputs: Array) -> list[Array]:
    """Map `share` as `on_all_cores` does, but in a loop on one core."""

    def one(split: list[Array]) -> list[Array]:
        given, pairs = iter(split), zip(inputs, are_split, strict=True)
        return share(*(next(given) if is_split else x for x, is_split in pairs))

    return jax.lax.map(one, list(itertools.compress(inputs, are_split)))


def _in_turn(*inputs: Array, job: _Job) -> list[Array]:
    return in_turn(*job, *inputs)


def _results(*inputs: Array | ShapedArray, job: _Job) -> list[ShapedArray]:
    return jax.make_jaxpr(functools.partial(_in_turn, job=job))(*inputs).out_avals


@functools.cache
def _own_device() -> SingleDeviceSharding:
    """Return a CPU device with threads of its own. JAX's threads may all be waiting for ours."""
    client = make_cpu_client(asynchronous=False, num_devices=1)
    return SingleDeviceSharding(client.devices()[0])  # type: ignore[attr-defined]


def _in_threads(*inputs: Array, job: _Job) -> list[Array]:
    shapes = [
        jax.ShapeDtypeStruct(x.shape[is_split:], x.dtype, sharding=_own_device())
        for x, is_split in zip(inputs, job.are_split, strict=True)
    ]
    program = jax.jit(job.share).lower(*shapes).compile()
    is_wide, cores = jax.config.read("jax_enable_x64"), usable_cores()

    def host(context: object, outputs: list[np.ndarray], *buffers: np.ndarray) -> None:
        outputs, arrays = list(map(np.asarray, outputs)), list(map(np.asarray, buffers))

        def run(k: int) -> None:
            pairs = zip(arrays, job.are_split, strict=True)
            with jax.enable_x64(is_wide):  # which each thread may have set for itself
                results = program(*(x[k] if is_split else x for x, is_split in pairs))
            for output, result in zip(outputs, results, strict=True):
                output[k] = result

        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(run, range(len(outputs[0]))))

    return buffer_callback(host, _results(*inputs, job=job))(*inputs)


def _lower(
    context: mlir.LoweringRuleContext, *inputs: mlir.ir.Value, job: _Job
) -> Sequence[mlir.ir.Value]:
    """Lower to threads, or to a loop for a program that is exported and so cannot call the host."""
    is_exported = context.module_context.lowering_parameters.for_export
    return mlir.lower_fun(_in_turn if is_exported else _in_threads)(context, *inputs, job=job)


_on_all_cores = Primitive("hamflow_on_all_cores")
_on_all_cores.multiple_results = True
_on_all_cores.def_impl(_in_turn)
_on_all_cores.def_abstract_eval(_results)
mlir.register_lowering(_on_all_cores, _lower, platform="cpu")
mlir.register_lowering(_on_all_cores, mlir.lower_fun(_in_turn))
