"""Saving and loading fitted models as versioned JSON. Loading a file runs no code from it."""
