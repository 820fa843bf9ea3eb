"""Formats of curves and surfaces. They share `assembly` and `cursor`."""
