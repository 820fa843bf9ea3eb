"""Formats of images.

All share `pixels`. Those with a place in space share `numbers`. NIfTI, NRRD and MetaImage also
share `scans` and `extra`, and PNG, JPEG and TIFF share `pictures` and `colours`.
"""
