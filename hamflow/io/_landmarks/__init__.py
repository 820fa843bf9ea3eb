"""Formats of landmarks: each module is one."""
