"""Shapes, images and objects; and how two files' labels, units and axes are reconciled."""
