"""Kernel and metric learning: Bregman projections of a matrix onto constraints on pairs."""
