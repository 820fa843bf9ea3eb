"""Compile the text of a function with llvmlite, and give the machine code to XLA's handler."""

import functools
import hashlib
import threading

import llvmlite.binding as llvm

from ..._native import loading
from ._emit import emit
from ._graph import Block

# XLA may run a program at any later time, so none is ever freed. Each takes about three memory
# mappings, and with this many a process is still far from its limit. Further functions run in XLA.
_MOST_PROGRAMS = 4096

_engines: dict[int, llvm.ExecutionEngine] = {}  # which own the machine code
_lock = threading.Lock()


@functools.cache
def is_available() -> bool:
    """Return whether programs can run here. They need the handler, and a fused multiply-add."""
    if loading.native().instruction_set is None:
        return False
    is_x86 = llvm.get_process_triple().startswith("x86")
    return not is_x86 or _features().get("fma", False)


def load(graph: Block, lanes: int) -> int | None:
    """Make the graph ready to run, and return its key; or None if there is no room for it."""
    function = emit(graph, lanes, _features().get("avx512f", False))
    digest = hashlib.sha256(repr(function).encode()).digest()
    key = int.from_bytes(digest[:8], signed=True)
    with _lock:
        if key not in _engines:
            if len(_engines) >= _MOST_PROGRAMS:
                return None
            _engines[key] = engine = _compiled(function.text)
            address = engine.get_function_address("run")
            loading.add_program(key, address, function.scratch_bytes, function.array_bytes)
    return key


def _features() -> llvm.FeatureMap:
    return llvm.get_host_cpu_features()


def _compiled(text: str) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), _features().flatten(), opt=2, jit=True
    )
    # A context of its own takes the module's types and constants with it when it is freed.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # The text is already inlined and vectorised, so these few passes do all that is left to do.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    engine.remove_module(module)
    return engine
