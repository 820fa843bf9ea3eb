"""The C++ of the kernel sums: `src` holds it, `build` compiles it, and `loading` gives it to XLA."""
