"""Exponential families. Each declares a cumulant, whose conjugate generates its divergence."""
