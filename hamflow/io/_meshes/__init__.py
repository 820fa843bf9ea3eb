"""Formats of curves and surfaces.

A reader makes a `Mesh` of all that its file holds, and `assembly` turns that into a `Shape`, whose
origin keeps the mesh. A writer gets from `restoring` the mesh that still holds for the shape.
"""
