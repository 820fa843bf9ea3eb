"""Geodesic regression: one geodesic through shapes that have times."""
