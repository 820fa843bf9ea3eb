"""The kernel sums' C++: `src` holds it, `build` compiles it, and `loading` gives it to XLA."""
