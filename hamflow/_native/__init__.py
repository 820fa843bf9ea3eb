"""The kernel sums' C++, which is in `src`.

It offers two modules. `build` compiles the C++, and needs only the standard library. `loading`
gives it to XLA: `native()` tells whether the sums work here, and `target` names a handler.
"""
