"""Populations: atlases, their statistics, geodesic regression and parallel transport."""
