"""Formats of landmarks: each module is one, except `common`, which holds what they share."""
