"""The C++ in `src`: kernel sums, loops over voxels, and a handler for generated machine code.

It offers three modules. `build` compiles the C++, and needs only the standard library. `loading`
gives it to XLA: `native()` tells whether it works here, and `target` names a handler. `voxels`
calls the code for images directly.
"""
