"""The C++ in `src`: the kernel sums, and the handler that runs the machine code of small systems.

It offers two modules. `build` compiles the C++, and needs only the standard library. `loading`
gives it to XLA: `native()` tells whether the sums work here, and `target` names a handler.
"""
