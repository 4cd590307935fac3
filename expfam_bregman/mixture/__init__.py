"""Mixture models and hard clustering."""
