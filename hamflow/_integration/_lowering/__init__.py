"""Machine code for the whole run of a small system, with the same results as XLA's.

XLA keeps every array in memory and pays for each operation in a loop, which for a small system is
nearly all the time. Here the run's jaxpr becomes one LLVM function instead, with its numbers in
registers. The code knows nothing of solvers: it takes any JAX function that it can translate.

A function passes through these files in order:

1. `_call.py` makes it one JAX primitive, which has rules for derivatives and batches.
2. `_graph.py` flattens its jaxpr into a graph of a few kinds of operation.
3. `_emit.py` writes the graph out. `_arrays.py` decides where each array lives and loops over the
   large ones, `_functions.py` has the elementwise functions, and `_code.py` the instructions.
4. `_machine.py` compiles the text with llvmlite, and hands the result to XLA.
"""

from ._call import as_one_call as as_one_call
