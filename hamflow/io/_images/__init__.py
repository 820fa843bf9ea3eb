"""Formats of images. They share `pixels`."""
