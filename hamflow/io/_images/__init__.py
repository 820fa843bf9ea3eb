"""Formats of images.

All share `pixels`. Those with a place in space share `numbers`; NIfTI and NRRD also `scans` and
`extra`; and PNG, JPEG and TIFF `pictures`.
"""
