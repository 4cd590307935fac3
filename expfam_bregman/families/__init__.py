"""Noise models. Each declares a cumulant, whose conjugate generates its divergence."""
