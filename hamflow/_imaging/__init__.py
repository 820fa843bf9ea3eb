"""Computing with images: interpolation, the pyramid, fields of displacements and resampling."""
