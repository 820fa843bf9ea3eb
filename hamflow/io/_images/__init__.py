"""Formats of images.

All of them share `pixels`. NIfTI, NRRD and MetaImage also share `scans`, and PNG, JPEG and TIFF
share `pictures`.
"""
