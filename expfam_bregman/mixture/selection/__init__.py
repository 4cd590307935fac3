"""Which noise model, and how many components."""
