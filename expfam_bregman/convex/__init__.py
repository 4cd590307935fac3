"""Convex analysis: Legendre functions and their divergences. Nothing here knows probability."""
